//! The log's roles, without I/O, clock or randomness. Internal to Tailrace.
//!
//! A role is a [`Machine`]: a sequencer, a shard, a gateway, an agent, a [`Relay`] or a herald. [`open_role`] makes one
//! from a [`Setup`].

mod agent;
mod gateway;
mod herald;
mod line;
mod machine;
mod roles;
mod roster;
mod sequencer;
mod setup;
mod shard;
mod trims;
mod tuning;
pub mod vitals;

pub use agent::Relay;
pub use machine::{Machine, Peer};
pub use roles::{keeps_files, open_gateway, open_role, role_path};
pub use sequencer::salvage::{SalvagedJournal, SalvagedStream};
pub use setup::Setup;
pub use tuning::Tuning;
