//! The one message between monitors. It says all that its sender has to say, so any may be lost.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_wire::control::{ChangeTimes, Collect, RolesReport, Task};
use tailrace_wire::{Boot, ClusterState, Incarnation, Level, NodeId, Position, StateVersion};

use crate::clocks::Readings;
use crate::lease::Voucher;
use crate::{LogEnd, Term};

/// Which directory and which process answer for a node. It is fixed for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub incarnation: Incarnation,
    pub boot: Boot,
    /// The highest that the process can run.
    pub level_max: Level,
}

/// What a monitor tells everyone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ElectionState {
    pub term: Term,
    pub log: LogEnd,
    /// Whether the node has any trace of a cluster.
    pub founded: bool,
    /// Whether it has started so lately that others which started with it may still be on their way.
    pub is_new: bool,
    /// Its controller, which may be itself.
    pub follows: Option<NodeId>,
    /// How many nodes it hears.
    pub hears: usize,
    pub version: StateVersion,
    /// A hash of the members that it knows of.
    pub members_hash: u64,
}

/// Measures the round trip in ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Beats {
    /// The sender's ticks so far, and the last count that it had from the receiver.
    pub own: u64,
    pub echo: u64,
    /// The ticks that the sender may let pass without another heartbeat.
    #[serde(default)]
    pub skips: u32,
}

/// What a monitor tells its controller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub roles: RolesReport,
    /// Whether one of its cores has long been silent.
    pub stalled: bool,
    /// See [`Memo::stored`](crate::Memo).
    pub stored: Position,
}

/// What the controller tells a monitor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Orders {
    pub task: Option<Task>,
    pub collect: Option<Collect>,
    /// Take the lead of Raft over.
    pub succeed: bool,
    pub trouble: Option<String>,
    pub warnings: Vec<String>,
    pub stored: Position,
    pub last_change: Option<ChangeTimes>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub(crate) election_state: ElectionState,
    pub(crate) report: Option<Report>,
    pub(crate) orders: Option<Orders>,
    /// Between the controller and a monitor, to whichever is behind. It has been committed.
    pub(crate) state: Option<Arc<ClusterState>>,
    /// These three differ in every heartbeat, and so are no news.
    pub(crate) beats: Beats,
    pub(crate) readings: Readings,
    pub(crate) voucher: Voucher,
}
