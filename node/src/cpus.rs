//! Which CPUs a node's threads get.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use tailrace_dataplane::cpus;
use tailrace_nic::{Transport, rdma};
use tailrace_wire::NodeId;

use crate::config::Config;

/// The config's, or else one on the RDMA device's NUMA node if it has one. Nodes that share a host take
/// different ones, counting from the last, since the first tend to take the interrupts.
pub fn choose_cpus(config: &Config, node: NodeId, ip: IpAddr) -> Result<Vec<usize>> {
    let own = config.node(node)?;
    if let Some(cores) = &own.cores {
        return Ok(cores.clone());
    }
    let may_use_rdma = config.transport != Some(Transport::Tcp);
    let near = may_use_rdma.then(|| rdma::examine(&config.rdma(own), ip).ok()?.1).flatten();
    let available = cpus::available().context("cannot list this host's CPUs")?;
    let index = config.nodes.iter().take_while(|each| each.id != node).count();
    let near = cpus::near(available, near, Path::new("/sys"));
    Ok(near.into_iter().rev().cycle().skip(index).take(1).collect())
}
