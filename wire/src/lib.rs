//! Tailrace's vocabulary: ids, records, messages, limits and the cluster map.
//!
//! This crate is internal, and does no I/O. The bytes that it describes are public, and carry
//! [`handshake::VERSION`].
//!
//! A connection starts with a [`handshake::Hello`], then carries [`Frame`]s. Each frame holds one
//! [`Message`] head and that message's payload. Protocol machines take frames in and write frames
//! to an [`Outbox`].

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("Tailrace's formats are the memory layout of a 64-bit little-endian machine");

pub mod access;
mod action;
pub mod black_box;
pub mod catalog;
pub mod control;
pub mod flows;
mod frame;
pub mod handshake;
mod ids;
mod layout;
pub mod limits;
mod map;
pub mod memory;
pub mod message;
mod outbox;
mod petition;
pub mod probe;
pub mod record;
mod refusal;
mod run;
mod share;
mod state;
pub mod tables;
pub mod time;
pub mod vitals;

pub use action::{Action, Ending, Opening};
pub use frame::{Frame, Frames, Malformed, Message, OpenFrame, encode, items, take, take_bytes};
pub use ids::*;
pub use layout::{BlackBox, Layout, Replica, Shard, Stripes};
pub use map::{Charter, ClusterMap, Durability, NodeInfo};
pub use outbox::{Handled, LinkId, MemoryOutbox, Outbox};
pub use petition::{Petition, Ruling};
pub use refusal::Refusal;
pub use share::Share;
pub use state::{ClusterState, Duty, Gap, Member, Restoring, View};
