//! `tailrace table get`, `scan`, `lookup` and `changes`

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use tailrace_client::{self as client, Error, ErrorKind, Row, Table};
use tailrace_text::reword;
use tailrace_text::rows;
use tailrace_text::tables::find_table;

use crate::commands::index;
use crate::connection::Connection;
use crate::failure::usage;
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
    /// Only this key. In an index with several fields, each fixes the next, and the range is that of the one after
    #[arg(long, value_name = "V", allow_hyphen_values = true)]
    eq: Vec<String>,
    /// The lowest key
    #[arg(long, value_name = "A", allow_hyphen_values = true, group = "start")]
    from: Option<String>,
    /// Only keys above this
    #[arg(long, value_name = "A", allow_hyphen_values = true, group = "start")]
    above: Option<String>,
    /// The highest key
    #[arg(long, value_name = "B", allow_hyphen_values = true, group = "end")]
    to: Option<String>,
    /// Only keys below this
    #[arg(long, value_name = "B", allow_hyphen_values = true, group = "end")]
    below: Option<String>,
    /// Print the same rows from the highest key down
    #[arg(long)]
    reverse: bool,
    /// Go on from a lookup that --count has cut short, with the token that it told
    #[arg(long, value_name = "TOKEN")]
    after: Option<String>,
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
    /// Add a "position" to each, which stands for it and all before it
    #[arg(long)]
    positions: bool,
    /// Go on behind such a position
    #[arg(long, value_name = "POSITION", conflicts_with = "snapshot")]
    after: Option<String>,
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
    let table = find_table(&connection.connect()?, table)?;
    let row = table.get(key.as_bytes())?.ok_or_else(|| absent(&table, key))?;
    let mut out = stdout();
    rows::row(&mut out, &row, *json)?;
    Ok(out.flush()?)
}

pub fn scan(Scan { table, json, connection }: &Scan) -> Result<()> {
    print_all(find_table(&connection.connect()?, table)?.scan(), *json)
}

pub fn lookup(arguments: &Lookup) -> Result<()> {
    let Lookup { eq, from, above, to, below, reverse, after, count, .. } = arguments;
    let table = find_table(&arguments.connection.connect()?, &arguments.table)?;
    let index = index::find(&table, &arguments.index)?;
    if eq.len() >= index.fields().count().max(1)
        && [from, above, to, below].iter().any(|end| end.is_some())
    {
        return Err(usage(
            "--eq cannot be used with --from, --above, --to or --below once it has fixed every field of the index",
        ));
    }
    let lookup = eq.iter().map(String::as_str).fold(client::Lookup::all(), client::Lookup::and);
    let lookup = from.as_deref().into_iter().fold(lookup, client::Lookup::from);
    let lookup = above.as_deref().into_iter().fold(lookup, client::Lookup::above);
    let lookup = to.as_deref().into_iter().fold(lookup, client::Lookup::to);
    let lookup = below.as_deref().into_iter().fold(lookup, client::Lookup::below);
    let lookup = after.as_deref().into_iter().fold(lookup, client::Lookup::after);
    let lookup = if *reverse { lookup.reverse() } else { lookup };
    // One more tells whether there is another page.
    let count = count.unwrap_or(u64::MAX);
    let mut rows = index.lookup(lookup.count(count.saturating_add(1)))?;
    print_all(rows.by_ref().take(count as usize), arguments.json)?;
    if let Some(token) = rows.token().filter(|_| rows.next().is_some()) {
        note(format_args!("there are more rows: to go on, add --after {token}"));
    }
    Ok(())
}

fn print_all(mut rows: impl Iterator<Item = Result<Row, Error>>, is_versioned: bool) -> Result<()> {
    let bar = match io::stdout().is_terminal() {
        true => ProgressBar::hidden(),
        false => spinner("{human_pos} rows"),
    };
    let mut out = stdout();
    let printed = rows.try_for_each(|row| -> Result<()> {
        bar.inc(1);
        Ok(rows::row(&mut out, &row?, is_versioned)?)
    });
    // The rows before an error are still the user's.
    let flushed = out.flush();
    printed.and(Ok(flushed?))
}

pub fn changes(
    Changes { table, snapshot, positions, after, count, connection, .. }: &Changes,
) -> Result<()> {
    let found = find_table(&connection.connect()?, table)?;
    let mut changes = match after {
        Some(position) => found.changes_after(position)?,
        None if *snapshot => found.snapshot_and_changes()?,
        None => found.changes()?,
    };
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
        rows::change(&mut out, &change, positions.then(|| changes.position()))?;
    }
    Ok(out.flush()?)
}
