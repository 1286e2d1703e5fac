//! What a node says of itself and its cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::access::Token;
use crate::control::ControlStatus;
use crate::{Boot, ClusterMap, Incarnation, Level, NodeId, Services};

/// What a node tells any client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub node: NodeId,
    pub pid: u32,
    pub incarnation: Incarnation,
    pub boot: Boot,
    /// The version of its program.
    pub release: String,
    /// The highest that it can run.
    pub level_max: Level,
    pub control_status: ControlStatus,
    /// Whether its cores take connections.
    pub serving: bool,
    pub rdma: RdmaStatus,
    pub map: ClusterMap,
}

impl NodeStatus {
    /// That of this process, as it starts.
    pub fn new(node: NodeId, incarnation: Incarnation, boot: Boot, map: ClusterMap) -> Self {
        let (pid, release) = (std::process::id(), env!("CARGO_PKG_VERSION").into());
        let (control_status, serving, rdma) = Default::default();
        Self {
            node,
            pid,
            incarnation,
            boot,
            release,
            level_max: Level::HIGHEST,
            control_status,
            serving,
            rdma,
            map,
        }
    }

    /// As much of it as the token may see, or as a stranger may. Warnings may have anybody's names in them.
    pub fn shown_to(mut self, token: Option<&Token>, services: Services) -> Self {
        if token.is_none_or(|token| token.scope.is_some()) {
            self.map.state = services.show(&self.map.state, token).into();
            self.control_status.warnings.clear();
        }
        self
    }

    /// Why the node is not at work in a cluster that takes requests, if it is not.
    pub fn problem(&self) -> Option<&str> {
        let (state, control_status) = (&self.map.state, &self.control_status);
        let problems = [
            (!self.serving, "the node is starting"),
            (
                control_status.trouble.is_some(),
                control_status.trouble.as_deref().unwrap_or_default(),
            ),
            (control_status.controller.is_none(), "the node has no controller"),
            (state.is_down(self.node) || !state.knows(self.node, self.boot), "the node is joining"),
            (!state.has_view(), "no view is running"),
            (control_status.disk_full, "the node's disk is full"),
        ];
        problems.into_iter().find_map(|(is_so, problem)| is_so.then_some(problem))
    }
}

/// Of the links that a node makes to other nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RdmaStatus {
    pub is_used: bool,
    /// Whether its config asks for RDMA, or its host has a device.
    pub is_wanted: bool,
    /// Why it does not work, to one node or to all.
    pub fault: Option<String>,
    /// Of the work on all its RDMA links, those of clients too.
    pub counts: BTreeMap<String, u64>,
}
