//! Founding a cluster. It needs all configured nodes present and empty, so that a node which has
//! lost its data can never pass for a new one.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tailrace_nic::dial;
use tailrace_wire::handshake::{Incarnation, Roster};
use tailrace_wire::{ClusterMap, NodeId, NodeInfo};

use crate::data_dir::Charter;

const ASK_TIMEOUT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(20);
const REMINDER: Duration = Duration::from_secs(5);

/// Waits until every node has been seen empty, or one has founded the cluster with this one in
/// it. `pause` sleeps, and returns false if the wait is to be given up.
pub fn await_roster(
    node: NodeId,
    incarnation: Incarnation,
    map: &ClusterMap,
    pause: impl Fn(Duration) -> bool,
) -> Result<Option<Roster>> {
    let mut reminded = Instant::now();
    loop {
        let (mut roster, mut absent) = (Roster::from([(node, incarnation)]), Vec::new());
        for NodeInfo { id, address, .. } in map.nodes.iter().filter(|other| other.id != node) {
            let directory = match dial::directory(address, ASK_TIMEOUT) {
                Ok(directory) => directory,
                Err(error) => {
                    absent.push(format!("node {id} at {address} ({error})"));
                    continue;
                }
            };
            if let Some(difference) = Charter::of(map).difference(&Charter::of(&directory.map)) {
                bail!("the node at {address} {difference}. Give every node the same config");
            }
            ensure!(
                directory.node == *id,
                "{address} is node {}, not {id}. Check each --id",
                directory.node
            );
            if let Some(founders) = directory.roster {
                ensure!(
                    founders.get(&node) == Some(&incarnation),
                    "node {node} has no data, but node {id} has already founded the cluster. This \
                     version cannot rebuild a node: put its directory back"
                );
                return Ok(Some(founders));
            }
            roster.insert(*id, directory.incarnation);
        }
        if absent.is_empty() {
            return Ok(Some(roster));
        }
        if reminded.elapsed() > REMINDER {
            tracing::info!(
                "founding the cluster needs every node; waiting for {}",
                absent.join(", ")
            );
            reminded = Instant::now();
        }
        if !pause(PAUSE) {
            return Ok(None);
        }
    }
}
