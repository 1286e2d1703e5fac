//! How many connections a node takes. It keeps back the descriptors that its disks and its links
//! to other nodes need, so that no number of clients can make a write fail. A quarter of the rest is kept for
//! clients that write, since those need new links at every failover.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tailrace_nic::Entrance;
use tailrace_ssd::Device;
use tailrace_tables_session::Tables;
use tailrace_wire::handshake::Denial;
use tailrace_wire::limits::{LINKS_MAX, RDMA_LINKS_MAX, RINGS_MAX};
use tailrace_wire::{Assignment, ClusterState, Services};

use super::Settings;

const LINKS_MIN: usize = 16;
const SURVEYS_MAX: usize = 1024;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
/// For the standard streams, the lock, the config and the like.
const DESCRIPTORS_OF_PROCESS: usize = 32;
const DESCRIPTORS_OF_CORE: usize = 4;
/// Beside those of its device. An external shard has no device, and needs fewer than one has.
const DESCRIPTORS_OF_SHARD: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Tcp,
    /// A socket, and a share of the descriptors of a completion queue.
    Rdma,
    Ring,
    /// A ring, and a connection onward.
    Relay,
    /// An answer that takes a thread.
    Survey,
    /// By another node of the cluster, which has room of its own.
    Node,
}

struct Count {
    used: AtomicUsize,
    limit: AtomicUsize,
    what: &'static str,
}

pub(super) struct Budget {
    counts: [Count; 5],
    /// The process's limit of open files.
    files: usize,
    cores: usize,
    services: Services,
    complained: Mutex<Option<Instant>>,
}

/// One connection's share of the budget, given back when it closes.
pub struct Permit(Arc<Budget>, [usize; 5]);

impl Budget {
    /// Raises the process's limit of open files as far as it may.
    pub fn new(Settings { setup, cpus, .. }: &Settings) -> io::Result<Arc<Self>> {
        let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
        let counts = [
            (0, "connections"),
            (RINGS_MAX, "rings"),
            (0, "links from nodes"),
            (RDMA_LINKS_MAX, "RDMA links"),
            (SURVEYS_MAX, "long answers under way"),
        ];
        let count = |(limit, what)| Count { used: 0.into(), limit: AtomicUsize::new(limit), what };
        let budget = Self {
            counts: counts.map(count),
            files: limit as usize,
            cores: cpus.len(),
            services: setup.services,
            complained: Mutex::new(None),
        };
        budget.follow(&setup.map.state).map(|()| Arc::new(budget))
    }

    /// Keeps back what the state's shards and tables need. Connections that are open stay so.
    pub fn follow(&self, state: &ClusterState) -> io::Result<()> {
        let (nodes, shards) = (state.members.len(), state.layout.shards.len());
        let copies = state.view.sequencers.len();
        // Twice as many as nodes need, since a new link may come before the old one has gone. A
        // leader may also have a line from each shard's role on each node.
        let from_nodes = 2 * (shards * (1 + copies + nodes) + 2 * nodes + copies);
        let to_nodes = shards * (2 + copies) + 2 * copies + nodes;
        // Each table host with parts may call every other, the sequencers and each shard. So may the
        // first on each node with any service's work, and the one beside the leader.
        let busy =
            state.members.keys().filter(|&&node| self.services.work_of(state, node).is_some());
        let assignments = Tables::of(state).partitions().map(|(assignment, _)| assignment);
        let assignments =
            BTreeSet::from_iter(assignments.chain(busy.map(|&node| Assignment { node, core: 0 })))
                .len();
        let assignments = assignments + usize::from(!state.sections.is_empty());
        let from_nodes = from_nodes + 2 * assignments * (self.cores + 2 + shards);
        let to_nodes =
            to_nodes + self.cores.min(assignments) * (assignments + 1 + copies * (1 + shards));
        let kept = (DESCRIPTORS_OF_PROCESS + Entrance::DESCRIPTORS_MAX + from_nodes + to_nodes)
            + (self.cores * DESCRIPTORS_OF_CORE + shards * DESCRIPTORS_OF_SHARD)
            + (1 + shards) * Device::DESCRIPTORS_MAX;
        let [of_clients, _, of_nodes, ..] = &self.counts;
        let links = self.files.saturating_sub(kept);
        of_clients.limit.store(links.clamp(LINKS_MIN, LINKS_MAX), Ordering::Relaxed);
        of_nodes.limit.store(from_nodes, Ordering::Relaxed);
        if links < LINKS_MIN {
            let (needed, limit) = (kept + LINKS_MIN, self.files);
            let remedy =
                format!("it needs {needed} open files, and may have {limit}. Raise `ulimit -Hn`");
            return Err(io::Error::other(remedy));
        }
        Ok(())
    }

    /// The descriptors that clients take.
    pub fn clients(&self) -> usize {
        self.counts[0].used.load(Ordering::Relaxed)
    }

    pub fn permit(self: &Arc<Self>, wanted: Use) -> Result<Permit, Denial> {
        self.permit_link(wanted, true)
    }

    pub fn permit_link(self: &Arc<Self>, wanted: Use, may_write: bool) -> Result<Permit, Denial> {
        let keeps_room = !may_write && wanted != Use::Node;
        let shares = match wanted {
            Use::Tcp => [1, 0, 0, 0, 0],
            Use::Rdma => [2, 0, 0, 1, 0],
            Use::Ring => [1, 1, 0, 0, 0],
            Use::Relay => [2, 1, 0, 0, 0],
            Use::Survey => [1, 0, 0, 0, 1],
            Use::Node => [0, 0, 1, 0, 0],
        };
        let mut passed = None;
        for (count, share) in self.counts.iter().zip(shares).filter(|&(_, share)| share > 0) {
            let before = count.used.fetch_add(share, Ordering::Relaxed);
            let limit = count.limit.load(Ordering::Relaxed);
            let kept = if keeps_room { limit / 4 } else { 0 };
            passed =
                passed.or((before + share > limit - kept).then_some((limit, kept, count.what)));
        }
        let permit = Permit(self.clone(), shares);
        let Some((limit, kept, what)) = passed else { return Ok(permit) };
        let mut text = format!("the node already has its limit of {limit} {what}");
        if kept > 0 {
            text += &format!(", but for {kept} that it keeps for writers");
        }
        self.complain(&text);
        Err(Denial::Limit(text))
    }

    fn complain(&self, text: &str) {
        let mut last = self.complained.lock().expect("a panic ends the process");
        if last.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!(
                "turning connections away: {text}. Close idle clients, have threads share one, or raise the \
                 node's limit of {} open files (`ulimit -Hn`, or `LimitNOFILE`)",
                self.files
            );
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        for (count, share) in self.0.counts.iter().zip(self.1) {
            count.used.fetch_sub(share, Ordering::Relaxed);
        }
    }
}
