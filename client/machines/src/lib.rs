//! The client's side of the protocol, without I/O, clock or randomness.
//!
//! This crate is internal. A [`Session`] holds one client's calls, writers and readers. Frames,
//! link events and ticks go in; frames, links to dial and [`Topic`]s that have news come out.
//! [`Fanout`] is the rule for when an append is complete, which a node's agent runs for its ring
//! clients. [`Merge`] puts the shards' records back in order.

mod atlas;
mod calls;
mod fanout;
mod merge;
mod questions;
mod reader;
mod readers;
mod routes;
mod session;
pub mod tables;
mod writer;

pub use fanout::Fanout;
pub use merge::{Absence, Merge, Step};
pub use questions::{Answer, ListedCursor, ListedStream, Question, Tenure};
pub use reader::ReadRange;
pub use routes::{Dial, Paths};
pub use session::{Failure, Session, Topic};
pub use writer::{Fate, Submitted, Terms, Writer};
