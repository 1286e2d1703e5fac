//! Tailrace's vocabulary: ids, records, messages, limits and the cluster map.
//!
//! This crate is internal, and does no I/O. The bytes that it describes are public, and grow by
//! [`Level`]s.
//!
//! A connection starts with a [`handshake::Hello`], then carries [`Frame`]s. Each frame holds one
//! [`Message`] head and that message's payload. Protocol machines take frames in and write frames
//! to an [`Outbox`].

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("Tailrace's formats are the memory layout of a 64-bit little-endian machine");

pub mod access;
mod action;
mod admin;
pub mod catalog;
pub mod control;
mod endpoint;
pub mod external_store;
mod frame;
pub mod handshake;
mod ids;
mod layout;
mod level;
pub mod limits;
mod map;
mod member;
pub mod memory;
pub mod message;
pub mod meter;
mod opaque;
mod outbox;
pub mod record;
mod refusal;
pub mod scope;
mod section;
mod services;
mod share;
mod state;
mod status;
pub mod time;

pub use action::{Action, Ending, Opening};
pub use admin::{
    AdminRequest, AdminResponse, LINE_BYTES_MAX, NodeCommand, ServiceRequest, Verdict,
};
pub use endpoint::{Assignment, Endpoint, Service};
pub use frame::{
    Frame, Frames, KINDS_END, Malformed, Message, OpenFrame, encode, items, take, take_bytes,
};
pub use ids::*;
pub use layout::{ExternalStore, Layout, Replica, Shard, Stripes};
pub use level::{Level, Outdated};
pub use map::{ClusterMap, Durability, FoundingConfig};
pub use member::{Duty, Member, NodeInfo};
pub use opaque::Opaque;
pub use outbox::{Handled, LinkId, MemoryOutbox, Outbox};
pub use refusal::{Objection, Refusal, ServiceRefusal};
pub use section::{Section, Sections};
pub use services::{LogService, Services};
pub use share::{Share, hide};
pub use state::{ClusterState, Gap, Restoring, View};
pub use status::{NodeStatus, RdmaStatus};
