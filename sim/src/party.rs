//! How the simulator numbers nodes and clients.

use tailrace_wire::{NodeId, NodeInfo};

/// A node or a client. Nodes come first, in the order of their ids.
pub type Party = usize;

pub(crate) fn party_of(node: NodeId) -> Party {
    node.0 as usize - 1
}

pub(crate) fn node_of(party: Party) -> NodeId {
    NodeId(party as u32 + 1)
}

pub(crate) fn info_of(party: Party) -> NodeInfo {
    NodeInfo { id: node_of(party), address: format!("host-{party}:1"), dir: "".into() }
}
