//! Asking every node of a cluster who it is, for the commands that look at all of them.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use tailrace_nic::dial;
use tailrace_wire::control::Standing;
use tailrace_wire::handshake::Directory;
use tailrace_wire::{ClusterMap, NodeId, NodeInfo};

use crate::connection::Connection;

/// A node that takes longer than this to say who it is counts as down.
const NODE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Survey {
    /// The latest that any node has, and what that node knows of the control plane.
    pub map: ClusterMap,
    pub standing: Standing,
    answers: Vec<Directory>,
}

impl Survey {
    pub fn take(connection: &Connection) -> Result<Self> {
        let first = connection.directory()?;
        let ask = |NodeInfo { id, address, .. }: &NodeInfo| {
            let found = dial::directory(address, connection.timeout.min(NODE_TIMEOUT)).ok()?;
            (found.map.charter() == first.map.charter() && found.node == *id).then_some(found)
        };
        let answers: Vec<_> = thread::scope(|scope| {
            let asked: Vec<_> =
                first.map.nodes.iter().map(|node| scope.spawn(|| ask(node))).collect();
            asked
                .into_iter()
                .filter_map(|thread| thread.join().expect("it does not panic"))
                .collect()
        });
        let authority = |found: &&Directory| {
            let controller = found.standing.controller;
            (found.map.state.version, controller == Some(found.node), controller.is_some())
        };
        let Directory { map, standing, .. } =
            answers.iter().max_by_key(authority).unwrap_or(&first).clone();
        Ok(Self { map, standing, answers })
    }

    pub fn answer(&self, node: NodeId) -> Option<&Directory> {
        self.answers.iter().find(|found| found.node == node)
    }
}
