//! What a warden asks of the rest of its node.

use tailrace_wire::control::{Directive, Standing};
use tailrace_wire::{NodeId, Ruling};

use crate::{Memo, Pulse, RaftRequest};

#[derive(Debug)]
pub enum Output {
    Send(NodeId, Box<Pulse>),
    /// For every core.
    Direct(Directive),
    Raft(RaftRequest),
    Publish(Standing),
    /// A decision and its reason, for the operator's log.
    Note(String),
    /// Something that the operator has to see to.
    Warn(String),
    /// For the disk, and for [`Warden::new`](crate::Warden::new) after a restart.
    Remember(Memo),
    /// On what [`Warden::petition`](crate::Warden::petition) has taken.
    Ruling(Ruling),
    /// The cluster has removed this node, so it is to end.
    Removed,
}
