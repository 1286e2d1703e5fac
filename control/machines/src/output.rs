//! What a monitor asks of the rest of its node.

use tailrace_wire::control::{ControlStatus, Directive};
use tailrace_wire::{AdminResponse, NodeId, Outdated};

use crate::{Heartbeat, Memo, RaftRequest};

#[derive(Debug)]
pub enum Output {
    Send(NodeId, Box<Heartbeat>),
    /// For every core.
    Direct(Directive),
    Raft(RaftRequest),
    Publish(ControlStatus),
    /// A decision and its reason, for the operator's log.
    Note(String),
    /// Something that the operator has to see to.
    Warn(String),
    /// For the disk, and for [`Monitor::new`](crate::Monitor::new) after a restart.
    Remember(Memo),
    /// On what [`Monitor::admin_request`](crate::Monitor::admin_request) has taken.
    AdminResponse(AdminResponse),
    /// The cluster has removed this node, so it is to end.
    Removed,
    /// The cluster is at a level that this node cannot run, so it is to end.
    Outdated(Outdated),
}
