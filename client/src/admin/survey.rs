//! Asking every node of a cluster who it is.

use std::thread;
use std::time::Duration;

use tailrace_nic::dial;
use tailrace_nic::tls::Credentials;
use tailrace_wire::control::ControlStatus;
use tailrace_wire::{ClusterMap, NodeId, NodeInfo, NodeStatus};

/// A node that takes longer than this to say who it is counts as down.
pub const NODE_TIMEOUT: Duration = Duration::from_secs(2);

/// What the nodes say of themselves. Its types are the protocol's, and may change in any release.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The latest that any node has.
    pub map: ClusterMap,
    /// What that node knows of the control plane.
    pub control_status: ControlStatus,
    /// Of each member that has answered.
    pub answers: Vec<NodeStatus>,
}

/// Calls `ask` for all of `nodes` at once, and returns the answers.
pub fn ask_all<'a, T: Send>(
    nodes: impl Iterator<Item = &'a NodeInfo>,
    ask: impl Fn(&NodeInfo) -> Option<T> + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let asked = Vec::from_iter(nodes.map(|node| scope.spawn(|| ask(node))));
        asked.into_iter().filter_map(|thread| thread.join().expect("it does not panic")).collect()
    })
}

impl Survey {
    pub(super) fn starting_from(NodeStatus { map, control_status, .. }: NodeStatus) -> Self {
        Self { map, control_status, answers: Vec::new() }
    }

    /// Asks the members that it knows of, so it needs none of the addresses that the client was given.
    pub(super) fn again(&self, credentials: &Credentials, timeout: Duration) -> Self {
        let timeout = timeout.min(NODE_TIMEOUT);
        let answers = ask_all(self.map.members(), |NodeInfo { id, address, .. }| {
            let found = dial::status(address, credentials, timeout).ok()?;
            (found.map.founding_config() == self.map.founding_config() && found.node == *id)
                .then_some(found)
        });
        let authority = |found: &&NodeStatus| {
            let controller = found.control_status.controller;
            (found.map.state.version, controller == Some(found.node), controller.is_some())
        };
        let best = answers.iter().max_by_key(authority);
        let best = best.filter(|status| status.map.state.version >= self.map.state.version);
        let (map, control_status) = best.map_or((&self.map, &self.control_status), |status| {
            (&status.map, &status.control_status)
        });
        let has_newcomer =
            map.state.members.keys().any(|id| !self.map.state.members.contains_key(id));
        let is_later = map.state.version > self.map.state.version;
        let survey = Self { map: map.clone(), control_status: control_status.clone(), answers };
        if has_newcomer && is_later { survey.again(credentials, timeout) } else { survey }
    }

    /// `None` if the node has not answered.
    pub fn answer(&self, node: NodeId) -> Option<&NodeStatus> {
        self.answers.iter().find(|found| found.node == node)
    }
}
