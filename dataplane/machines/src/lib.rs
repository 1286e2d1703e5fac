//! The log's roles, without I/O, clock or randomness. Internal to Tailrace.
//!
//! A role is a [`Machine`]: a sequencer, a shard, an external shard, an agent, a [`Relay`] or a
//! state watch. [`open_role`] makes one from a [`Setup`].

mod agent;
mod external_shard;
mod leader_link;
mod machine;
pub mod metrics;
mod roles;
mod scopes;
mod sequencer;
mod setup;
mod shard;
mod state_watch;
mod subscriber_set;
mod trims;
mod tuning;

pub use agent::Relay;
pub use machine::{Machine, Peer};
pub use roles::{keeps_files, open_external_shard, open_role, role_path};
pub use sequencer::salvage::{SalvagedJournal, SalvagedStream};
pub use setup::Setup;
pub use tuning::Tuning;
