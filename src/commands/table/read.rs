//! `tailrace table get`, `scan`, `lookup` and `changes`

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use tailrace_client::{self as client, ErrorKind, Rows, Table};

use super::{find, print};
use crate::commands::index;
use crate::connection::Connection;
use crate::failure::reword;
use crate::output::{note, spinner, stdout};
use crate::values::{name, row_key};

#[derive(clap::Args)]
pub struct Get {
    #[arg(value_parser = name)]
    table: String,
    #[arg(allow_hyphen_values = true, value_parser = row_key)]
    key: String,
    /// Print {"key", "version", "row"}
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Scan {
    #[arg(value_parser = name)]
    table: String,
    /// Print {"key", "version", "row"} for each
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Lookup {
    #[arg(value_parser = name)]
    table: String,
    #[arg(value_parser = name)]
    index: String,
    /// Only this key
    #[arg(long, value_name = "V", allow_hyphen_values = true, groups = ["start", "end"])]
    eq: Option<String>,
    /// Start with this key [default: the lowest]
    #[arg(long, value_name = "A", allow_hyphen_values = true, group = "start")]
    from: Option<String>,
    /// Start after this key
    #[arg(long, value_name = "A", allow_hyphen_values = true, group = "start")]
    above: Option<String>,
    /// End with this key [default: the highest]
    #[arg(long, value_name = "B", allow_hyphen_values = true, group = "end")]
    to: Option<String>,
    /// End before this key
    #[arg(long, value_name = "B", allow_hyphen_values = true, group = "end")]
    below: Option<String>,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Print {"key", "version", "row"} for each
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Changes {
    #[arg(value_parser = name)]
    table: String,
    /// Start with changes that add up to the rows as they are
    #[arg(long)]
    snapshot: bool,
    /// Stop after this many changes
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Changes nothing: each is printed as {"key", "version", "row"}, with null for a deleted row
    #[arg(long = "json")]
    _json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn absent(table: &Table, key: &str) -> anyhow::Error {
    anyhow!("the table {:?} has no row with the key {key:?}", table.name())
}

pub fn get(Get { table, key, json, connection }: &Get) -> Result<()> {
    let table = find(&connection.connect()?, table)?;
    let row = table.get(key.as_bytes())?.ok_or_else(|| absent(&table, key))?;
    let mut out = stdout();
    print::row(&mut out, &row, *json)?;
    Ok(out.flush()?)
}

pub fn scan(Scan { table, json, connection }: &Scan) -> Result<()> {
    print_all(find(&connection.connect()?, table)?.scan(), *json)
}

pub fn lookup(arguments: &Lookup) -> Result<()> {
    let Lookup { eq, from, above, to, below, count, .. } = arguments;
    let table = find(&arguments.connection.connect()?, &arguments.table)?;
    let lookup = eq.as_deref().map_or_else(client::Lookup::all, client::Lookup::equal);
    let lookup = from.as_deref().into_iter().fold(lookup, client::Lookup::from);
    let lookup = above.as_deref().into_iter().fold(lookup, client::Lookup::above);
    let lookup = to.as_deref().into_iter().fold(lookup, client::Lookup::to);
    let lookup = below.as_deref().into_iter().fold(lookup, client::Lookup::below);
    let lookup = count.iter().copied().fold(lookup, client::Lookup::count);
    print_all(index::find(&table, &arguments.index)?.lookup(lookup)?, arguments.json)
}

fn print_all(mut rows: Rows, is_versioned: bool) -> Result<()> {
    let bar = match io::stdout().is_terminal() {
        true => ProgressBar::hidden(),
        false => spinner("{human_pos} rows"),
    };
    let mut out = stdout();
    let printed = rows.try_for_each(|row| -> Result<()> {
        bar.inc(1);
        Ok(print::row(&mut out, &row?, is_versioned)?)
    });
    // The rows before an error are still the user's.
    let flushed = out.flush();
    printed.and(Ok(flushed?))
}

pub fn changes(Changes { table, snapshot, count, connection, .. }: &Changes) -> Result<()> {
    let found = find(&connection.connect()?, table)?;
    let mut changes = if *snapshot { found.snapshot_and_changes()? } else { found.changes()? };
    note(format_args!("following the changes to {table}"));
    let mut out = stdout();
    for _ in 0..count.unwrap_or(u64::MAX) {
        if !changes.is_ready() {
            out.flush()?;
        }
        let change = changes.receive().map_err(|error| match error.kind() {
            ErrorKind::Trimmed | ErrorKind::Lost => reword!(error, "{error}, with --snapshot"),
            _ => error.into(),
        })?;
        print::versioned(&mut out, change.key(), change.version(), change.value())?;
    }
    Ok(out.flush()?)
}
