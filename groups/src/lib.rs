//! Worker groups: a queue on any stream. Internal to Tailrace, and without I/O, clock or randomness.
//!
//! A group has no server. Its workers append [`Command`]s to a stream of the group's own, and each applies all of
//! them to its copy of the group's [`State`]. So the log's order decides who gets a record.
//!
//! A [`Worker`] does what a program waits for: it takes records and settles them. [`Chores`] do the rest, beside it.

pub mod admin;
mod chores;
mod command;
mod dead_letter;
mod hold;
mod ids;
pub mod limits;
mod membership;
mod names;
mod replica;
mod settings;
mod state;
mod worker;

pub use chores::{Chores, Shared, join};
pub use command::{Admission, Command, Head, Span, Verdict};
pub use ids::{KeyHash, Lease, Sequence, WorkerId};
pub use membership::Tuning;
pub use names::{Group, GroupService, group_of_cursor};
pub use settings::{Choices, Settings, Start};
pub use state::{Cause, Census, Grant, State};
pub use worker::{Delivery, Outcome, Receipt, Taken, Worker};
