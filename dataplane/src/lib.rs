//! The per-core reactor, and the roles that it runs.
//!
//! This crate is internal. A role is a [`Machine`]: [`Sequencer`], [`Shard`], [`Agent`] or
//! [`Relay`]. None has I/O, a clock or randomness in it. [`Dataplane`] runs them on pinned threads,
//! each with its own io_uring.

mod agent;
mod machine;
mod reactor;
mod sequencer;
mod shard;

pub use agent::{Agent, Relay};
pub use machine::{Machine, Peer};
pub use reactor::{Dataplane, DataplaneError, Settings, cpus};
pub use sequencer::Sequencer;
pub use shard::Shard;
