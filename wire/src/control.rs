//! What passes between the control plane and a node's roles.
//!
//! Both directions state a whole situation, and never a step. Either may be lost or repeated: the
//! next tick says it again.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::access::TokenLease;
use crate::memory::MemoryReport;
use crate::time::AgreedTime;
use crate::{
    AdminRequest, BatchNumber, Boot, CatalogVersion, ClusterState, EntryNumber, Gap, NodeId,
    Opaque, Position, ShardId, StateVersion, StreamId, Timestamp, ViewNumber, WriterId,
};

/// The control plane counts time in ticks, so a node that was paused blames nobody for it. A node
/// that is silent for this many has failed.
pub const SILENCE_TICKS: u32 = 10;
/// What waits this long for a disk, a core or a peer is stuck. Disks need more slack than links.
pub const STUCK_TICKS: u32 = 4 * SILENCE_TICKS;

/// A lag rises by one for each tick that finds something late, and falls for any other. So only
/// what is late most of the time ever counts as stuck.
pub fn next_lag(lag: u32, is_late: bool) -> u32 {
    if is_late { (lag + 1).min(2 * STUCK_TICKS) } else { lag.saturating_sub(1) }
}

#[derive(Clone, Debug)]
pub enum Directive {
    State(Arc<ClusterState>),
    Task(Task),
    Collect(Collect),
    Time(AgreedTime),
    Lease(TokenLease),
    Tick,
}

/// The controller's direction of garbage collection. There is one while a view runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collect {
    /// Whenever this changes, the leader applies every stream's retention.
    pub round: u64,
    /// The leader's [`SequencerReport::trims`]. A shard that has others asks for these.
    pub trims: CatalogVersion,
    /// Its last stream, and its last change of the catalog as of this round.
    pub streams: StreamId,
    pub catalog: CatalogVersion,
    /// Some disk is full, so any dead space is worth having back.
    pub is_pressed: bool,
    /// The leader takes only what may make room.
    pub is_log_full: bool,
    /// The shards whose payload buffers are to report to the leader, on every node.
    pub queried_shards: Vec<ShardId>,
}

/// A step of the attempt at `view`. It is void in any other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Task {
    /// Take the sealed source's state for your own, or with a gap only its streams. Both
    /// processes are named, since one that has started again may have forgotten a promise.
    Install { view: ViewNumber, boot: Boot, source: NodeId, source_boot: Boot, gap: Option<Gap> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// It takes neither appends nor ordering. Every sequencer starts so.
    Sealed,
    Installing,
    /// It waits for the view's commit.
    Installed,
    Running,
}

/// How much a sequencer still has of its view, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Holding {
    /// The names of streams, and no more.
    Names,
    /// All, unless the unreadable last write of its journal was damaged rather than cut short.
    Torn,
    Whole,
}

/// A leader has found no payload buffer with a payload that may have been acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Shortage {
    /// Some have not answered.
    Unheard,
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequencerReport {
    pub phase: Phase,
    /// The view that its state is of.
    pub view: ViewNumber,
    /// It refuses all from lower views.
    pub promised: ViewNumber,
    pub holding: Holding,
    pub streams: StreamId,
    /// Of the last change to its catalog, and of the last that trimmed or deleted a stream.
    pub catalog: CatalogVersion,
    pub trims: CatalogVersion,
    pub position: Position,
    pub timestamp: Timestamp,
    pub batch: BatchNumber,
    /// While it `has_restarted`, the last entry of each writer that no batch has ordered, for the first writers.
    pub pending: BTreeMap<WriterId, EntryNumber>,
    /// It knows every replica to have had the log on disk as far as this.
    pub stored: Position,
    /// Whether its state has come from its disk, which may be an old copy.
    pub has_restarted: bool,
    /// The shards that its pending split entries are for.
    pub awaited_shards: Vec<ShardId>,
    /// The lowest view in a ticket of a split entry that it has not freed.
    pub oldest_ticket: Option<ViewNumber>,
    /// The shards for which a leader wants to hear from every node's payload buffer.
    pub queried_shards: Vec<ShardId>,
    pub shortage: Option<Shortage>,
    /// The admin request that a leader relays, which was made at this revision of the state.
    pub relayed: Option<(u64, AdminRequest)>,
    /// Whether a leader has a replica with a full disk.
    pub is_log_full: bool,
    /// Nodes that a leader has long waited for in vain.
    pub stuck_on: Vec<NodeId>,
    /// Another sequencer of its view, which has been silent for far longer than usual while appends wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspect: Option<NodeId>,
    /// See [`ReplicaReport::disk_lag`].
    pub disk_lag: u32,
}

/// Of a shard that the node has a replica of, or has records left of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaReport {
    pub shard: ShardId,
    /// The last end of an entry that its disk has got to.
    pub end: Position,
    /// None of its records has a later one.
    pub timestamp: Timestamp,
    /// Whether more are on their way to the disk, or a gateway has yet to learn what is there.
    pub writing: bool,
    /// Whether it lacks records below `end`.
    pub has_holes: bool,
    /// The state that the last leader to feed it went by.
    pub fed: StateVersion,
    pub highest_stream: StreamId,
    pub full: bool,
    /// Damaged places that are not yet repaired.
    pub damaged: u64,
    /// Of its writes. See [`next_lag`].
    pub disk_lag: u32,
}

/// What the roles of one core, or of a whole node, say of themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolesReport {
    /// The state that they go by.
    pub version: StateVersion,
    pub sequencer: Option<SequencerReport>,
    pub replicas: Vec<ReplicaReport>,
    /// The shards whose gateway has long waited for its external store, and for how many ticks.
    pub unreached: Vec<(ShardId, u32)>,
    /// Whether the node can be the gateway to a JetStream shard.
    pub has_jetstream: bool,
    pub recovery_status: RecoveryStatus,
    pub services: ServicesReport,
    /// Whether a write waits for room on its disk.
    pub lacks_disk_space: bool,
    pub memory: MemoryReport,
}

impl RolesReport {
    pub fn is_disk_full(&self) -> bool {
        self.lacks_disk_space || self.replicas.iter().any(|replica| replica.full)
    }
}

/// Of what the services on the log run on a core, or on a whole node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServicesReport {
    /// How many cores it speaks for.
    pub cores: u16,
    /// No process that has not heard of this version holds a lease any more.
    pub settled: StateVersion,
    /// It has long asked the leader for a lease in vain.
    pub is_cut_off: bool,
    /// Something is being loaded or built, so the memory in use is still rising.
    pub is_loading: bool,
    /// Nodes that it needs, and that have long been silent.
    pub unreached: Vec<NodeId>,
    /// What a service has to tell its own placement.
    pub findings: Vec<Opaque>,
}

impl ServicesReport {
    pub fn add(&mut self, other: &Self) {
        self.cores += other.cores;
        self.settled = self.settled.max(other.settled);
        self.is_cut_off |= other.is_cut_off;
        self.is_loading |= other.is_loading;
        self.unreached.extend_from_slice(&other.unreached);
        self.findings.extend_from_slice(&other.findings);
    }
}

/// What a process's payload buffers found at its start, from most to least.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecoveryStatus {
    /// All that they ever acknowledged, as far as they can tell. See [`crate::Member::torn`].
    #[default]
    Whole,
    /// All that each of these processes had when it stopped. The later ones added nothing, and
    /// could not tell whether the controller had heard of them.
    Of(Vec<Boot>),
    Lost,
}

impl RecoveryStatus {
    /// Makes it that of two payload buffers together.
    pub fn add(&mut self, other: &Self) {
        match (&mut *self, other) {
            (_, Self::Whole) => {}
            (Self::Whole, _) => *self = other.clone(),
            (Self::Of(own), Self::Of(others)) => own.retain(|boot| others.contains(boot)),
            _ => *self = Self::Lost,
        }
    }

    /// Whether it is all that the process `boot` has acknowledged.
    pub fn covers(&self, boot: Boot) -> bool {
        match self {
            Self::Whole => true,
            Self::Of(boots) => boots.contains(&boot),
            Self::Lost => false,
        }
    }
}

/// How long the steps of a view change took, by the controller's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeTimes {
    pub view: ViewNumber,
    /// When the controller saw the need for it.
    pub detected: Timestamp,
    /// Taking the view number through Raft, and hearing from a sealed source.
    pub seal_us: u64,
    pub install_us: u64,
    pub commit_us: u64,
}

/// What a node knows of the control plane, for `tailrace status`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControlStatus {
    /// Whether its Raft log has begun.
    pub founded: bool,
    pub controller: Option<NodeId>,
    /// From the controller: why there is no view, and the remedy.
    pub trouble: Option<String>,
    /// From the controller: what works for now, and needs an operator.
    #[serde(default)]
    pub warnings: Vec<String>,
    pub last_change: Option<ChangeTimes>,
    /// How far its clock is ahead of the majority's, once it knows that.
    #[serde(default)]
    pub clock_skew_ms: Option<i64>,
    /// A node that is cut off serves a revoked token for this long at most.
    #[serde(default)]
    pub token_lease_ms: u64,
    #[serde(default)]
    pub memory: MemoryReport,
    pub disk_full: bool,
    pub damaged: u64,
    /// The shards whose external store it cannot reach.
    pub unreached: Vec<ShardId>,
}
