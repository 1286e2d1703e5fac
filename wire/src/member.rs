//! A node, as the cluster's state knows it.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Boot, Incarnation, NodeId, ViewNumber};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    pub id: NodeId,
    pub address: String,
    /// The data directory, which also holds the socket that rings are handed over.
    pub dir: PathBuf,
}

impl NodeInfo {
    /// Its address without the port.
    pub fn host(&self) -> &str {
        self.address.rsplit_once(':').map_or(&self.address, |(host, _)| host)
    }
}

/// What the operator wants of a member. In this order it has ever less to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Duty {
    /// It is being given its share of the roles.
    Arriving,
    #[default]
    Serving,
    /// It gives up every role that another can take.
    Draining,
    /// The same, until nothing depends on it.
    Leaving,
    /// Nothing does. It is forgotten once Raft has unseated it.
    Dismissed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// As it was when the node joined. A config that names the node comes first.
    pub info: Arc<NodeInfo>,
    pub duty: Duty,
    /// `None` until the controller has first heard of the node.
    pub incarnation: Option<Incarnation>,
    pub down: bool,
    /// Its last process that the controller has heard of. Only that one's payload buffers are at work.
    pub boot: Option<Boot>,
    /// Its payload buffers have lost nothing that they acknowledged in this view or a later one.
    pub born: ViewNumber,
    /// It last started before this view. Its spools may lack what they acknowledged until then, since
    /// a damaged last write looks like a torn one, and an old copy of a spool like the spool.
    pub torn: ViewNumber,
    /// The last view in which it lost a replica.
    pub served: ViewNumber,
    /// The view in which the operator last changed its duty.
    pub notified: ViewNumber,
}

impl Member {
    pub fn new(info: NodeInfo) -> Self {
        Self { info: Arc::new(info), ..Self::default() }
    }

    /// Of a node that is leaving: the last view whose writers or leader may count on its payload buffers.
    pub fn last_counted(&self) -> ViewNumber {
        self.served.max(self.notified)
    }
}
