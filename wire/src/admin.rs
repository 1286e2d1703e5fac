//! Admin requests: every change that anyone asks of the controller.
//!
//! An operator's tool sends one straight to the controller, which works with no view and gives a response. A session
//! has the log's leader [relay](crate::message::Propose) it, and reads the outcome from the state.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::Token;
use crate::limits::MIB;
use crate::{
    ClusterState, ExternalStore, Gap, Level, NodeId, NodeInfo, Objection, Opaque, Restoring,
    Section, Sections, ShardId, TokenNumber,
};

/// All but `AddShard` say what should be so, and may be made twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminRequest {
    /// Without `nodes`, the controller chooses them.
    AddShard {
        nodes: Vec<NodeId>,
        external_store: Option<ExternalStore>,
    },
    RetireShard(ShardId),
    AddNode(NodeInfo),
    Drain(NodeId),
    /// It also calls off a removal that has not got far.
    Undrain(NodeId),
    RemoveNode(NodeId),
    AddToken(Token),
    RevokeToken(String),
    /// From the leader: these tokens have used up their storage, and no others.
    SetFullTokens(BTreeSet<TokenNumber>),
    /// The clocks are right, and the log is to go by them from now on.
    ResetTime,
    /// Every member can run this level, and none is to go back.
    RaiseLevel(Level),
    BeginRestore(Restoring),
    /// All before it is on the shards' disks.
    RestoreGap(Gap),
    /// With the sections of the backup.
    EndRestore(Sections),
    /// A [`ServiceRequest`], for the service whose section has this name.
    Service(String, Opaque),
}

/// Says what should be so of a service. Client and controller judge it by the same rule, so the state
/// is the only answer that a client needs, and asking twice does no harm.
pub trait ServiceRequest: Serialize {
    type Section: Section;
    /// What it may have to wait for.
    type Wait;

    fn judge(&self, state: &ClusterState) -> Result<Verdict<Self::Wait>, Objection>;

    fn wrap(&self) -> AdminRequest
    where
        Self: Sized,
    {
        AdminRequest::Service(Self::Section::NAME.into(), Opaque::new(self))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict<Wait> {
    Met,
    /// The controller can meet it, or begin to.
    Open,
    Waits(Wait),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminResponse {
    /// The state has it.
    Granted,
    /// The state has this shard, or has it retiring.
    Shard(ShardId),
    /// Nothing was changed, for this reason.
    Refused(String),
    /// Nothing was changed, since the node is not the controller, or that cannot decide just now.
    Elsewhere,
    /// The controller could not learn whether Raft committed it.
    Unknown,
}

/// A line of JSON may hold a whole state.
pub const LINE_BYTES_MAX: usize = 8 * MIB;

/// What an operator's tool says to one node's control plane. It and its answer are a line of JSON each.
#[derive(Serialize, Deserialize)]
pub enum NodeCommand {
    AcceptLoss,
    AdminRequest(Box<AdminRequest>),
    Restart,
    Inquire(String),
    CreateExternalStore(ExternalStore, Duration),
    DeleteExternalStore(ExternalStore, Duration),
}
