//! The Python package's native module.
//!
//! Each call is written once, as a future. A [`Style`](call::Style) then runs it on the calling thread or makes a coroutine
//! of it. So the blocking and the asyncio client are the same classes, and differ only in their stubs.

mod appends;
mod call;
mod client;
mod connection;
mod errors;
mod feed;
mod flows;
mod groups;
mod index;
mod infos;
mod reads;
mod records;
mod source;
mod tables;
mod transaction;
mod values;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        appends::{Draft, Placed},
        call::{Bell, Call},
        client::{Client, connect},
        feed::Feed,
        flows::Flow,
        groups::Consumer,
        index::Index,
        infos::{CursorInfo, GroupInfo, StreamInfo},
        reads::Reader,
        records::{Change, Job, Record, Row},
        tables::Table,
        transaction::Transaction,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
