//! Tables and their indexes.

mod commands;
mod composite;
mod faults;
mod feeds;
mod library;
mod lookups;
mod transactions;
mod transfers;

use tailrace_client::{Row, Rows, Table, Write};

fn all(rows: Rows) -> Vec<Row> {
    rows.collect::<Result<_, _>>().unwrap()
}

fn by_key(table: &Table) -> Vec<Row> {
    let mut rows = all(table.scan());
    rows.sort_by(|one, other| one.key().cmp(other.key()));
    rows
}

/// Puts pairs of a key and a value, all in flight together.
fn fill(table: &Table, rows: impl Iterator<Item = (String, String)>) {
    let submit = |(key, value): (String, String)| {
        table.submit(&Write::put(key.as_bytes(), value.as_bytes())).unwrap()
    };
    Vec::from_iter(rows.map(submit)).into_iter().for_each(|reply| _ = reply.wait().unwrap());
}
