//! What stewards tell the controller. A part that is as the state says is not mentioned.

use serde::{Deserialize, Serialize};

use super::Wish;
use crate::{Epoch, IndexId, NodeId, StateVersion, StreamId, TableId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finding {
    /// The indexlet has every entry of its range.
    Built(Epoch),
    /// The tablet has made its stream.
    Stream(Epoch, StreamId),
    /// The part cannot go on, for this reason. It needs a new epoch.
    Broken(Epoch, String),
    /// The indexlet should split here.
    Oversize(Epoch, Vec<u8>),
    /// A row does not fit the index, as the text says.
    Misfit(TableId, IndexId, String),
    /// A steward on this node, which one of its parts needs, has long been silent.
    Unreached(NodeId),
    /// A client's, made with the tables at this revision.
    Wish(u64, Wish),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StewardReport {
    /// How many stewards it speaks for.
    pub cores: u16,
    /// No process that has not heard of this version holds a lease any more.
    pub settled: StateVersion,
    /// It has long asked the leader for a lease in vain.
    pub is_cut_off: bool,
    /// Some part is being loaded or built, so the memory in use is still rising.
    pub is_loading: bool,
    pub findings: Vec<Finding>,
}

impl StewardReport {
    pub fn add(&mut self, other: &Self) {
        self.cores += other.cores;
        self.settled = self.settled.max(other.settled);
        self.is_cut_off |= other.is_cut_off;
        self.is_loading |= other.is_loading;
        self.findings.extend_from_slice(&other.findings);
    }
}
