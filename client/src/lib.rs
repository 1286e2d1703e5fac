//! The client library of Tailrace, a replicated, totally ordered log that acknowledges an append
//! in one round trip.
//!
//! A [`Client`] names [`Stream`]s, and opens [`Writer`]s and [`Reader`]s. It can [`Consume`] a stream as one of
//! a group of workers. It also finds [`Table`]s, which have rows and [`Index`]es.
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
//!   The first one that has to wait starts a thread that does the I/O and wakes the tasks. [`within`] runs
//!   one on the calling thread instead, with a timeout.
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
mod groups;
#[cfg(feature = "admin")]
mod kafka;
mod machines;
mod names;
mod open_cursor;
mod open_writer;
mod options;
mod pending;
mod range;
mod read;
mod reader;
mod record;
mod running;
mod shared_writer;
mod stream;
mod streams;
mod sync;
mod tables;
mod transport;
mod writer;

pub use client::Client;
pub use connect::Builder;
pub use cursors::CursorInfo;
pub use draft::{Draft, Extras};
pub use driver::within;
pub use error::{Error, ErrorKind, Fate};
pub use groups::{Consume, Consumer, GroupInfo, Job, Settling, Verdict};
#[cfg(feature = "admin")]
pub use kafka::KafkaGroupInfo;
pub use open_cursor::Cursor;
pub use pending::{Pending, Placed};
pub use read::Read;
pub use reader::Reader;
pub use record::{OwnedRecord, Record};
pub use shared_writer::SharedWriter;
pub use stream::Stream;
pub use streams::{Retention, StreamInfo};
pub use tables::{
    Change, Changes, Index, IndexPlacement, IndexSpec, IndexStats, Key, KeyType, Lookup, PartStats,
    Recovery, Reply, Retries, Row, Rows, Table, TableSpec, TableStats, Transaction, Write,
};
pub use transport::{Durability, Transport};
pub use writer::{Placement, Writer};
