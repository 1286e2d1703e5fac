//! What an operator asks of the controller, and its answer.

use serde::{Deserialize, Serialize};

use crate::access::Token;
use crate::flows::Flows;
use crate::tables::Tables;
use crate::{BlackBox, Gap, NodeId, NodeInfo, Restoring, ShardId};

/// All but `AddShard` say what should be so, and may be made twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Petition {
    /// Without `nodes`, the controller chooses them.
    AddShard {
        nodes: Vec<NodeId>,
        black_box: Option<BlackBox>,
    },
    RetireShard(ShardId),
    AddNode(NodeInfo),
    Drain(NodeId),
    /// It also calls off a removal that has not got far.
    Undrain(NodeId),
    RemoveNode(NodeId),
    AddToken(Token),
    RevokeToken(String),
    /// The clocks are right, and the log is to go by them from now on.
    ResetTime,
    BeginRestore(Restoring),
    /// All before it is on the shards' disks.
    RestoreGap(Gap),
    EndRestore(Tables, Flows),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ruling {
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
