//! Tables as a client knows them, without I/O, clock or randomness. Internal to Tailrace.
//!
//! [`Tables`] is their section of the cluster's state, and a [`TableRequest`] changes it. A
//! [`Session`] is the log's, extended by [`TableCalls`]: single requests, each sent again until its
//! tablet or indexlet has answered. [`Writing`], [`Gets`] and [`Pages`] are the jobs that run on
//! it.

mod answer;
pub mod field;
mod forwarding;
mod gets;
mod ids;
pub mod key;
pub mod limits;
pub mod message;
pub mod note;
pub mod page;
mod pages;
pub mod refusal;
mod schema;
mod service;
mod table_admin;
mod table_calls;
mod table_request;
mod write;

pub use answer::Row;
pub use gets::Gets;
pub use ids::*;
pub use pages::Pages;
pub use schema::{
    Ending, Index, IndexSpec, Indexlet, Stage, Table, TableSpec, Tables, Tablet, backup_stream,
    hash, tablet_stream,
};
pub use service::TableService;
pub use table_admin::{TableAdmin, Tallies};
pub use table_calls::{Session, TableCalls};
pub use table_request::TableRequest;
pub use write::{Write, Writing};
