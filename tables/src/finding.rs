//! What table hosts tell the placement. A partition that is as the state says is not mentioned.

use serde::{Deserialize, Serialize};
use tailrace_tables_session::{IndexId, TableId};
use tailrace_wire::{Epoch, StreamId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Finding {
    /// The indexlet has every entry of its range.
    Built(Epoch),
    /// The tablet has made its stream.
    Stream(Epoch, StreamId),
    /// The partition cannot go on, for this reason. It needs a new epoch.
    Broken(Epoch, String),
    /// The indexlet should split here.
    Oversize(Epoch, Vec<u8>),
    /// A row does not fit the index, as the text says.
    Misfit(TableId, IndexId, String),
}
