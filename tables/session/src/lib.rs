//! Tables as a client knows them, without I/O, clock or randomness. Internal to Tailrace.
//!
//! [`Tables`] is their section of the cluster's state, and a [`TableRequest`] changes it. A
//! [`Session`] is the log's, extended by [`TableCalls`]: single requests, each sent again until its
//! tablet or indexlet has answered. [`Writing`], [`Gets`], [`Pages`] and [`Committing`] are the jobs that run on
//! it.

mod answer;
mod commit;
mod commit_writers;
pub mod field;
mod forwarding;
mod gets;
mod ids;
mod index_key;
pub mod key;
pub mod limits;
pub mod message;
pub mod note;
pub mod page;
mod pages;
pub mod refusal;
mod schema;
mod service;
pub mod step;
mod table_admin;
mod table_calls;
mod table_request;
mod target;
mod write;

pub use answer::Row;
pub use commit::{Abort, Committing, Steps};
pub use gets::Gets;
pub use ids::*;
pub use pages::{Order, Pages};
pub use schema::{
    DECISIONS_STREAM, Ending, Index, IndexField, IndexSpec, Indexlet, Stage, Table, TableSpec,
    Tables, Tablet, backup_stream, hash, tablet_stream,
};
pub use service::TableService;
pub use table_admin::{TableAdmin, Tallies};
pub use table_calls::{Session, TableCalls};
pub use table_request::TableRequest;
pub use write::{Write, Writing};
