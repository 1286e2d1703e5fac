//! The per-core reactor, and the roles that it runs.
//!
//! This crate is internal. A role is a [`Machine`]: a sequencer, a shard, a steward, an agent, a
//! relay or a herald. A [`Host`] holds the roles of one core. None of them has I/O, a clock or randomness in
//! it. [`Dataplane`] runs hosts on pinned threads, each with its own io_uring.

mod agent;
mod gateway;
mod herald;
mod host;
mod indexlet;
mod line;
mod machine;
mod reactor;
mod roster;
mod sequencer;
mod setup;
mod shard;
mod steward;
mod tablet;
mod trims;
mod tuning;

pub use host::{Call, Host, RoleIndex};
pub use machine::{Machine, Peer};
pub use reactor::{
    Adapter, ControlPort, Dataplane, DataplaneError, Exporter, Handle, Settings, cpus,
};
pub use sequencer::salvage::{SalvagedJournal, SalvagedStream};
pub use setup::{Setup, role_path};
pub use tuning::Tuning;
