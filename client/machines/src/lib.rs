//! The client's side of the protocol, without I/O, clock or randomness.
//!
//! This crate is internal. A [`Session`] holds one client's calls, writers and readers. Frames,
//! link events and ticks go in; frames, links to dial and [`Topic`]s that have news come out.
//! [`Fanout`] is the rule for when an append is complete, which a node's agent runs for its ring
//! clients. [`Merge`] puts the shards' records back in order.
//!
//! This is the one way to be a client. What takes several steps is one of the [`jobs`], or a [`script`].

mod calls;
mod extension;
mod failure;
mod fanout;
mod hosted;
pub mod jobs;
mod merge;
mod position_map;
pub mod prefix;
mod queries;
mod reader;
mod readers;
mod routes;
pub mod script;
mod session;
mod topic;
mod writer;

pub use extension::Extension;
pub use failure::Failure;
pub use fanout::Fanout;
pub use hosted::HostedSession;
pub use merge::{Absence, Merge, ReadRange, Step};
pub use queries::{Answer, FencingToken, ListedCursor, ListedStream, Query};
pub use routes::{Dial, Paths, Routes};
pub use session::Session;
pub use topic::Topic;
pub use writer::{Fate, Submitted, Terms, Writer};
