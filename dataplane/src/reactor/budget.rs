//! How many connections a node takes. It keeps back the descriptors that its disks and its links
//! to other nodes need, so that no number of clients can make a write fail.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tailrace_nic::Entrance;
use tailrace_ssd::Device;
use tailrace_wire::handshake::Denial;
use tailrace_wire::limits::{LINKS_MAX, RDMA_LINKS_MAX, RINGS_MAX};

use super::Settings;

const LINKS_MIN: usize = 16;
/// For the standard streams, the lock, the config and the like.
const DESCRIPTORS_OF_PROCESS: usize = 32;
const DESCRIPTORS_OF_CORE: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Tcp,
    /// A socket, and a share of the descriptors of a completion queue.
    Rdma,
    Ring,
    /// A ring, and a connection onward.
    Relay,
    /// By another node of the cluster, which has room of its own.
    Node,
}

struct Count {
    used: AtomicUsize,
    limit: usize,
    what: &'static str,
}

pub(super) struct Budget([Count; 4]);

/// One connection's share of the budget, given back when it closes.
pub(super) struct Permit(Arc<Budget>, [usize; 4]);

impl Budget {
    /// Raises the process's limit of open files as far as it may.
    pub fn new(Settings { setup, cpus, .. }: &Settings) -> io::Result<Arc<Self>> {
        let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
        // Twice as many as nodes need, since a new link may come before the old one has gone.
        let (nodes, state) = (setup.map.nodes.len(), &setup.map.state);
        let (shards, copies) = (state.layout.shards.len(), state.view.sequencers.len());
        let from_nodes = 2 * (shards * (1 + copies) + 2 * nodes + copies);
        let to_nodes = shards * (1 + copies) + 2 * copies + nodes;
        let kept = (DESCRIPTORS_OF_PROCESS + Entrance::DESCRIPTORS_MAX + from_nodes + to_nodes)
            + (cpus.len() * DESCRIPTORS_OF_CORE + (1 + shards) * Device::DESCRIPTORS_MAX);
        let links = (limit as usize).saturating_sub(kept).min(LINKS_MAX);
        if links < LINKS_MIN {
            let needed = kept + LINKS_MIN;
            let remedy =
                format!("it needs {needed} open files, and may have {limit}. Raise `ulimit -Hn`");
            return Err(io::Error::other(remedy));
        }
        let counts = [
            (links, "connections"),
            (RINGS_MAX, "rings"),
            (from_nodes, "links from nodes"),
            (RDMA_LINKS_MAX, "RDMA links"),
        ];
        Ok(Arc::new(Self(counts.map(|(limit, what)| Count {
            used: AtomicUsize::new(0),
            limit,
            what,
        }))))
    }

    pub fn permit(self: &Arc<Self>, wanted: Use) -> Result<Permit, Denial> {
        let shares = match wanted {
            Use::Tcp => [1, 0, 0, 0],
            Use::Rdma => [2, 0, 0, 1],
            Use::Ring => [1, 1, 0, 0],
            Use::Relay => [2, 1, 0, 0],
            Use::Node => [0, 0, 1, 0],
        };
        let mut passed = None;
        for (count, share) in self.0.iter().zip(shares).filter(|&(_, share)| share > 0) {
            let before = count.used.fetch_add(share, Ordering::Relaxed);
            passed = passed.or((before + share > count.limit).then_some(count));
        }
        let permit = Permit(self.clone(), shares);
        passed.map_or(Ok(permit), |Count { limit, what, .. }| {
            Err(Denial::Limit(format!("the node already has its limit of {limit} {what}")))
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        for (count, share) in self.0.0.iter().zip(self.1) {
            count.used.fetch_sub(share, Ordering::Relaxed);
        }
    }
}
