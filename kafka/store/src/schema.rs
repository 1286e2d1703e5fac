//! The brokers' section of the cluster's state.

use std::collections::BTreeMap;
use std::convert::Infallible;

use serde::{Deserialize, Serialize};
use tailrace_wire::{
    Boot, ClusterState, Epoch, Level, NodeId, Objection, Refusal, Section, ServiceRequest, Verdict,
};

use crate::{SLOTS, SlotId};

/// Where one process of a node takes Kafka's clients.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub boot: Boot,
    pub host: String,
    pub port: u16,
}

/// The epoch is the fencing token for the slot's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment(pub NodeId, pub Epoch);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Brokers {
    pub listeners: BTreeMap<NodeId, Listener>,
    pub slots: [Option<Assignment>; SLOTS],
    pub last_epoch: Epoch,
}

impl Section for Brokers {
    const NAME: &'static str = "kafka";
    const EMPTY: &'static Self =
        &Self { listeners: BTreeMap::new(), slots: [None; SLOTS], last_epoch: Epoch(0) };

    fn is_sound(&self) -> bool {
        let is_sound = |&Assignment(node, epoch): &Assignment| {
            self.listeners.contains_key(&node) && epoch <= self.last_epoch
        };
        self.slots.iter().flatten().all(is_sound)
    }
}

impl Brokers {
    pub fn of(state: &ClusterState) -> &Self {
        state.sections.get()
    }

    pub fn node_of(&self, slot: SlotId) -> Option<NodeId> {
        self.slots[slot.index()].map(|Assignment(node, _)| node)
    }

    pub fn slot_count(&self, node: NodeId) -> usize {
        SlotId::all().filter(|&slot| self.node_of(slot) == Some(node)).count()
    }

    /// Those that a client may be sent to.
    pub fn live(state: &ClusterState) -> impl Iterator<Item = (NodeId, &Listener)> {
        let all = Self::of(state).listeners.iter().map(|(&node, listener)| (node, listener));
        all.filter(|&(node, listener)| state.knows(node, listener.boot) && !state.is_down(node))
    }
}

/// A broker asks to be given slots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration(pub NodeId, pub Listener);

impl ServiceRequest for Registration {
    type Section = Brokers;
    type Wait = Infallible;

    fn judge(&self, state: &ClusterState) -> Result<Verdict<Infallible>, Objection> {
        let Self(node, listener) = self;
        if state.level < Level::KAFKA {
            let text = "the cluster's level has no Kafka yet: run `tailrace cluster upgrade`";
            return Err(Objection(Refusal::NeedsLevel, text.into()));
        }
        if !state.knows(*node, listener.boot) {
            let text = "the controller has yet to hear of this process";
            return Err(Objection(Refusal::Revised, text.into()));
        }
        let is_met = Brokers::of(state).listeners.get(node) == Some(listener);
        Ok(if is_met { Verdict::Met } else { Verdict::Open })
    }
}
