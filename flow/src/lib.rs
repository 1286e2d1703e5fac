//! The tasks that run flows, and their standbys. They are clients of the log, and nothing more.
//!
//! This crate is internal, and has no I/O, clock or randomness. A [`Worker`] runs the tasks that the
//! cluster's state gives to one thread. [`admin`] starts, stops and looks at flows, in [`Script`]s.
//!
//! A task reads exactly one stream: a source, or an inbox that all its senders append to. So the log
//! has already put its input in order, and a replay needs only a place to start from. It has two more
//! streams to itself, one for its `progress` and one for checkpoints of its `store`.

pub mod admin;
mod batch;
mod chain;
mod checkpoint;
mod confinement;
mod contributions;
mod definition;
mod envelope;
mod ids;
mod output;
mod parts;
mod placement;
mod prefix;
mod progress;
pub mod refusal;
pub mod schema;
mod service;
mod sorted;
mod state;
mod store;
mod succession;
mod task;
mod trouble;
mod tuning;
mod worker;

pub use definition::{Files, Program};
pub use ids::*;
pub use placement::FlowPlacement;
pub use service::FlowService;
use tailrace_client_machines::script;
use tailrace_tables_session::TableCalls;
pub use task::{Given, Keyed, rehearse};
pub use trouble::Trouble;
pub use tuning::Tuning;
pub use worker::Worker;

pub type Context<'a> = script::Context<'a, TableCalls>;
pub type Log = script::Log<TableCalls>;
pub type Script<T> = script::Script<Result<T, Trouble>, TableCalls>;

/// Marks a task's charge on the memory budget.
const WORK_KIND: u8 = 2;
