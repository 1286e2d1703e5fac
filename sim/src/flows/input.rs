//! What the log holds of a flow's sources, which is all that the reference evaluates.

use std::collections::BTreeMap;

use tailrace_flow::{Log, Trouble};

use crate::time::MS;

#[derive(Clone, Debug, Default)]
pub struct Input {
    pub streams: BTreeMap<String, Vec<Appended>>,
    /// Each table's history, in the log's order.
    pub tables: BTreeMap<String, Vec<Change>>,
    /// The position at which the flow has started.
    pub start: u64,
}

/// A record of a stream.
#[derive(Clone, Debug)]
pub struct Appended {
    pub position: u64,
    pub appended_ms: i64,
    pub text: String,
}

/// A put, or without a row a delete.
#[derive(Clone, Debug)]
pub struct Change {
    pub position: u64,
    pub key: String,
    pub version: u64,
    pub row: Option<String>,
}

pub(super) fn text_of(bytes: &[u8]) -> String {
    str::from_utf8(bytes).expect("all is text here").into()
}

pub(super) async fn read_stream(log: &Log, name: &str) -> Result<Vec<Appended>, Trouble> {
    let stream = log.stream(name.into()).await?;
    let (tail, offsets) = log.tail(stream).await?;
    let records = log.fold(stream, offsets, tail, Vec::new(), |records, record| {
        records.push(Appended {
            position: record.header.position.0,
            appended_ms: (record.header.timestamp.0 / MS) as i64,
            text: text_of(record.value()),
        })
    });
    Ok(records.await?)
}
