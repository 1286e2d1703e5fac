//! Finding and listing tables.

use anyhow::{Context, Result};
use serde::Serialize;
use tailrace_client::{Client, Error, ErrorKind, Table, TableStats};

use crate::reword;

pub fn find_table(client: &Client, name: &str) -> Result<Table> {
    client.table(name).map_err(|error| match error.kind() {
        ErrorKind::NoSuchTable => reword!(
            error,
            "{error}. `tailrace table list` shows the tables, and `tailrace table create` makes one"
        ),
        _ => error.into(),
    })
}

pub fn key_field(table: &Table) -> Result<&str> {
    table.key_field().with_context(|| {
        format!(
            "the table {:?} has no key field, so only the client library can write its rows",
            table.name()
        )
    })
}

/// What each table holds, by name, without those that are dropped meanwhile.
pub fn survey(mut tables: Vec<Table>) -> Result<Vec<(Table, TableStats)>, Error> {
    tables.sort_unstable_by(|one, other| one.name().cmp(other.name()));
    let counted = tables.into_iter().filter_map(|table| match table.stats() {
        Err(error) if error.kind() == ErrorKind::NoSuchTable => None,
        stats => Some(stats.map(|stats| (table, stats))),
    });
    counted.collect()
}

/// A line of `table list --json`.
#[derive(Serialize)]
pub struct Listed<'a> {
    pub name: &'a str,
    pub key: Option<&'a str>,
    pub tablets: usize,
    pub rows: u64,
    pub bytes: u64,
    pub indexes: Vec<&'a str>,
    pub state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<f64>,
}

impl<'a> From<&'a (Table, TableStats)> for Listed<'a> {
    fn from((table, TableStats { tablets, indexes, .. }): &'a (Table, TableStats)) -> Self {
        Self {
            name: table.name(),
            key: table.key_field(),
            ttl_seconds: table.ttl().map(|ttl| ttl.as_secs_f64()),
            tablets: tablets.len(),
            rows: tablets.iter().map(|tablet| tablet.items).sum(),
            bytes: tablets.iter().map(|tablet| tablet.bytes).sum(),
            indexes: indexes.iter().map(|index| index.index.name()).collect(),
            state: if tablets.iter().all(|tablet| tablet.is_ready) { "ready" } else { "loading" },
        }
    }
}
