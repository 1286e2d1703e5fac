//! All that the control plane's loop can be told.

use tailrace_control_machines::{Heartbeat, Term};
use tailrace_nic::tls::Stream;
use tailrace_wire::control::RolesReport;
use tailrace_wire::handshake::Denial;
use tailrace_wire::{AdminRequest, AdminResponse, NodeId, Outdated};
use tokio::sync::oneshot;

use crate::links::{Link, Ticket};
use crate::raft::Answer;

pub(crate) enum Event {
    Report(usize, Box<RolesReport>),
    Accepted(Option<NodeId>, Stream),
    Retire,
    Stop,
    Linked(NodeId, Link),
    Unlinked(Ticket),
    /// The node turned a connection away, for this reason.
    Denied(NodeId, Denial),
    /// The node's config differs in this.
    Differs(NodeId, String),
    /// Another node knows the cluster to be at a level that this one cannot run.
    Outdated(Outdated),
    Heartbeat(Ticket, Box<Heartbeat>),
    Answer(Ticket, u64, Answer),
    Proposed(Term, bool),
    AcceptLoss(oneshot::Sender<Result<(), &'static str>>),
    AdminRequest(Box<AdminRequest>, oneshot::Sender<AdminResponse>),
    Restart(oneshot::Sender<Result<(), String>>),
}
