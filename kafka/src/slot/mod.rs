//! The slots that a broker has, each with its partitions' producers and its groups.
//!
//! A slot has a stream to itself, by its epoch, and makes all its appends with that one writer. So once a successor has taken
//! that stream over and read it, the former broker can add nothing to a partition or to a group.

mod partitions;
mod receipt;
mod serving;
mod set;
mod writer;

pub(crate) use partitions::Partitions;
pub(crate) use receipt::{Held, Receipt};
pub(crate) use serving::Slot;
pub(crate) use set::Slots;
pub(crate) use writer::Writing;
