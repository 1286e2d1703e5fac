//! The client library of Tailrace, a replicated, totally ordered log that acknowledges an append
//! in one round trip.
//!
//! A [`Client`] names [`Stream`]s, and opens [`Writer`]s and [`Reader`]s. It also finds [`Table`]s,
//! which have rows and [`Index`]es.
//!
//! ```no_run
#![doc = include_str!("../examples/blocking.rs")]
//! ```
//!
//! There are three ways to call it, and they mix freely:
//!
//! - **Blocking** calls do their I/O on the calling thread, so no other thread adds latency.
//! - **Pipelined** appends go through [`Writer::submit`], which returns a [`Pending`].
//! - **Async** calls end in `_async`, and a [`Pending`] is a future too. They run on any executor.
//!   The first one that has to wait starts a thread that does the I/O and wakes the tasks.
//!
//! The library does not use io_uring, so it works where that is forbidden. With the `rdma` feature
//! it can use RDMA. The `admin` feature adds the modules `admin`, for nodes, shards, tokens and backups, and `flows`.

#![warn(missing_docs)]

#[cfg(feature = "admin")]
pub mod admin;
mod client;
mod connect;
mod cursors;
mod dialler;
mod draft;
mod driver;
mod error;
#[cfg(feature = "admin")]
pub mod flows;
mod machines;
mod names;
mod open_writer;
mod pending;
mod range;
mod reader;
mod record;
mod running;
mod stream;
mod streams;
mod tables;
mod transport;
mod writer;

pub use client::Client;
pub use connect::Builder;
pub use cursors::CursorInfo;
pub use draft::{Draft, Extras};
pub use error::{Error, ErrorKind, Fate};
pub use pending::{Pending, Placed};
pub use reader::{Read, Reader};
pub use record::Record;
pub use stream::Stream;
pub use streams::{Retention, StreamInfo};
pub use tables::{
    Change, Changes, Index, IndexPlacement, IndexSpec, IndexStats, Key, KeyType, Lookup, PartStats,
    Recovery, Reply, Row, Rows, Table, TableSpec, TableStats, Write,
};
pub use transport::{Durability, Transport};
pub use writer::{Placement, Writer};
