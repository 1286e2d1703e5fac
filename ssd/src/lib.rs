//! Checksummed journals and segments on direct I/O.
//!
//! This crate is internal. The files that it writes are public, and carry [`FORMAT_VERSION`].
//!
//! [`Journal`] keeps a sequencer's state, [`Store`] a run of a shard's records, and [`Spool`] the
//! payloads that wait for their positions. All are [`DiskMachine`]s without I/O: they give out
//! [`Request`]s and take in what is [`Done`], and at start-up read through a [`Volume`].
//! [`Directory`] and [`Device`] connect them to a real disk; [`MemoryDisk`] to one that a test
//! controls.

mod block;
mod block_writer;
mod device;
mod directory;
mod disk;
mod journal;
mod memory;
mod offline;
mod replay;
mod spool;
mod store;

pub use block::Location;
pub use device::Device;
pub use directory::Directory;
pub use disk::{
    DiskMachine, Done, FORMAT_VERSION, FileId, Operation, Outcome, Request, RunId, StorageError,
    Volume, is_out_of_space,
};
pub use journal::{Condition, Cut, Journal, JournalOptions, Replayed};
pub use memory::MemoryDisk;
pub use offline::{ReadOnly, RunReader};
pub use spool::{Spool, SpoolOptions};
pub use store::{LiveBlocks, Progress, Scan, Store, StoreOptions};
