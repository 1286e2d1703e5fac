//! The tasks that run flows, and their standbys. They are clients of the log, and nothing more.
//!
//! This crate is internal, and has no I/O, clock or randomness. A [`Worker`] runs the tasks that the
//! cluster's state gives to one thread. [`admin`] starts, stops and looks at flows, in [`Script`]s.
//!
//! A task reads exactly one stream: a source, or an inbox that all its senders append to. So the log
//! has already put its input in order, and a replay needs only a place to start from. It has two more
//! streams to itself, one for its `progress` and one for checkpoints of its `store`.

pub mod admin;
mod chain;
mod checkpoint;
mod contributions;
mod definition;
mod envelope;
mod output;
mod pack;
mod progress;
mod script;
mod state;
mod store;
mod succession;
mod task;
mod version1;
mod worker;

pub use definition::{Files, Program};
pub use script::{Context, Log, Script, Trouble};
pub use worker::{Tuning, Worker};
