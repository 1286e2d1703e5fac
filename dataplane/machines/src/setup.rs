//! What a role is made from.

use std::sync::Arc;

use tailrace_wire::memory::MemoryBudget;
use tailrace_wire::{Boot, ClusterMap, ClusterState, Incarnation, NodeId, Services};

use crate::Tuning;

#[derive(Clone, Debug)]
pub struct Setup {
    pub node: NodeId,
    pub incarnation: Incarnation,
    pub boot: Boot,
    /// Its state is the founding one. Roles are idle until they are given a later one.
    pub map: ClusterMap,
    pub services: Services,
    pub tuning: Tuning,
    pub memory: Arc<MemoryBudget>,
    /// Whether whatever runs the roles can link an external shard to a JetStream stream.
    pub has_jetstream: bool,
}

impl Setup {
    /// Whether `state` means this node, and not an earlier one of the same id.
    pub(crate) fn is_member_of(&self, state: &ClusterState) -> bool {
        state.members.get(&self.node).is_some_and(|own| own.incarnation == Some(self.incarnation))
    }
}
