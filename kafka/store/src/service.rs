//! What the log knows of Kafka's brokers.

use tailrace_client_machines::prefix;
use tailrace_wire::scope::{Access, Belonging, Scope};
use tailrace_wire::{ClusterState, LogService, NodeId, Sections};

use crate::Brokers;

#[derive(Debug)]
pub struct KafkaService;

impl LogService for KafkaService {
    fn is_sound(&self, state: &ClusterState) -> bool {
        state.sections.check::<Brokers>().is_some()
    }

    /// Its section says only who serves. All that a backup needs is in the log.
    fn is_unused(&self, _: &ClusterState) -> bool {
        true
    }

    /// The last broker keeps its slots, and does not hold a drain up for that.
    fn role_of(&self, state: &ClusterState, node: NodeId) -> Option<&'static str> {
        let has_successor =
            Brokers::live(state).any(|(other, _)| other != node && !state.is_draining(other));
        (has_successor && Brokers::of(state).slot_count(node) > 0).then_some("a Kafka broker")
    }

    /// The slots' streams have every team's groups, so only a marker is anybody's.
    fn belonging<'a>(&self, _: &'a ClusterState, name: &'a str) -> Option<Belonging<'a>> {
        prefix::marked(name).map(|topic| Belonging::Named(topic, Access::Read))
    }

    fn show(&self, state: &ClusterState, _: &Scope, sections: &mut Sections) {
        sections.set(Brokers::of(state));
    }

    fn has_outlived(&self, _: &ClusterState, _: &str) -> bool {
        false
    }
}
