//! `tailrace table`

mod load;
mod read;
mod write;

use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;
use tailrace_client::{ErrorKind, TableSpec};
use tailrace_tables_session::limits::TABLETS_MAX;
use tailrace_text::reword;
use tailrace_text::tables::{Listed, find_table, survey};

use crate::connection::Connection;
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
            client.drop_table(&find_table(&client, name)?)?;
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
