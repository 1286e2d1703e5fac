//! `tailrace table`

mod load;
pub(super) mod print;
mod read;
mod write;

use std::time::Duration;

use anyhow::{Result, anyhow};
use indicatif::HumanBytes;
use serde::Serialize;
use tailrace_client::{Client, Error, ErrorKind, Table, TableSpec, TableStats};
use tailrace_tables_session::limits::TABLETS_MAX;

use crate::connection::Connection;
use crate::failure::reword;
use crate::output::{counted, list, note};
use crate::values::{duration, name, size};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a table of JSON rows, unless there is one with this name and these settings
    Create(Create),
    /// List the tables by name, with their sizes and indexes
    List {
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Put every row of a file: JSON Lines, or CSV or TSV with a header
    Load(load::Arguments),
    /// Make or replace a row, and print its version
    Put(write::Put),
    /// Print a row
    Get(read::Get),
    /// Delete a row
    Delete(write::Delete),
    /// Print every row, in no useful order
    Scan(read::Scan),
    /// Print the rows that have a key of an index, or one in a range, in the index's order
    Lookup(read::Lookup),
    /// Print puts and deletes as they are committed
    Changes(read::Changes),
    /// Drop a table with all its rows and indexes
    Drop {
        #[arg(value_parser = name)]
        table: String,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
pub struct Create {
    #[arg(value_parser = name)]
    table: String,
    /// The field that has each row's primary key. It may be dotted, as in `user.id`
    #[arg(long, value_name = "FIELD", value_parser = name)]
    key: String,
    /// How many parts the rows are spread over, for good [default: two for each node]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=TABLETS_MAX as i64))]
    tablets: Option<u16>,
    /// The memory at which a tablet takes no more rows [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    tablet_bytes: Option<u64>,
    /// Delete each row once this long has passed since its last write [default: never]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    ttl: Option<Duration>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    key: Option<&'a str>,
    tablets: usize,
    rows: u64,
    bytes: u64,
    indexes: Vec<&'a str>,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_seconds: Option<f64>,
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

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Create(arguments) => create(arguments),
        Command::List { json, connection } => {
            let tables = survey(connection.connect()?.tables()?)?;
            let listed = Vec::from_iter(tables.iter().map(Listed::from));
            let heads = ["TABLE", "KEY", "TABLETS", "STATE", "ROWS", "SIZE", "INDEXES"];
            Ok(list(&listed, *json, heads, |listed| {
                [
                    listed.name.into(),
                    listed.key.unwrap_or("-").into(),
                    listed.tablets.to_string(),
                    listed.state.into(),
                    listed.rows.to_string(),
                    HumanBytes(listed.bytes).to_string(),
                    if listed.indexes.is_empty() { "-".into() } else { listed.indexes.join(", ") },
                ]
            })?)
        }
        Command::Load(arguments) => load::run(arguments),
        Command::Put(arguments) => write::put(arguments),
        Command::Get(arguments) => read::get(arguments),
        Command::Delete(arguments) => write::delete(arguments),
        Command::Scan(arguments) => read::scan(arguments),
        Command::Lookup(arguments) => read::lookup(arguments),
        Command::Changes(arguments) => read::changes(arguments),
        Command::Drop { table: name, connection } => {
            let client = connection.connect()?;
            client.drop_table(&find(&client, name)?)?;
            note(format_args!("dropped {name}"));
            Ok(())
        }
    }
}

fn create(
    Create { table: name, key, tablets, tablet_bytes, ttl, connection }: &Create,
) -> Result<()> {
    let spec = TableSpec::new(name).key_field(key);
    let spec = tablets.iter().copied().fold(spec, TableSpec::tablets);
    let spec = tablet_bytes.iter().copied().fold(spec, TableSpec::tablet_bytes);
    let spec = ttl.iter().copied().fold(spec, TableSpec::ttl);
    let table = connection.connect()?.create_table(&spec).map_err(|error| match error.kind() {
        ErrorKind::InUse => {
            reword!(error, "{error}. Choose another name, or drop that table first")
        }
        _ => error.into(),
    })?;
    let tablets = counted(table.stats()?.tablets.len() as u64, "tablet");
    let expiry =
        ttl.map(|ttl| format!(". Its rows expire after {}", humantime::format_duration(ttl)));
    note(format_args!("{name} has the key {key:?} and {tablets}{}", expiry.unwrap_or_default()));
    Ok(())
}

/// A table that must exist.
pub fn find(client: &Client, name: &str) -> Result<Table> {
    client.table(name).map_err(|error| match error.kind() {
        ErrorKind::NoSuchTable => anyhow!(
            "{error}. `tailrace table list` shows the tables, and `tailrace table create` makes one"
        ),
        _ => error.into(),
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

/// Only the library can make a table without one.
pub fn key_field(table: &Table) -> Result<&str> {
    table.key_field().ok_or_else(|| {
        anyhow!(
            "the table {:?} has no key field, so only the client library can write its rows",
            table.name()
        )
    })
}
