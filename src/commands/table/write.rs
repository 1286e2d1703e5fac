//! `tailrace table put` and `delete`

use std::io::Write as _;

use anyhow::Result;
use tailrace_client::{Table, Write};
use tailrace_tables_session::field;
use tailrace_text::reword;
use tailrace_text::rows;
use tailrace_text::tables::{find_table, key_field};

use crate::connection::Connection;
use crate::output::{note, stdout};
use crate::values::{name, row_key};

#[derive(clap::Args)]
pub struct Put {
    #[arg(value_parser = name)]
    table: String,
    /// The whole row, as an object that has the table's key field
    #[arg(value_name = "JSON", value_parser = object)]
    row: String,
    /// Only if the row has this version, or with 0 only if there is no row
    #[arg(long, value_name = "V")]
    if_version: Option<u64>,
    /// Print {"key", "version"}
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Delete {
    #[arg(value_parser = name)]
    table: String,
    #[arg(allow_hyphen_values = true, value_parser = row_key)]
    key: String,
    /// Only if the row has this version
    #[arg(long, value_name = "V", value_parser = clap::value_parser!(u64).range(1..))]
    if_version: Option<u64>,
    #[command(flatten)]
    connection: Connection,
}

fn object(text: &str) -> Result<String, String> {
    field::find(text.as_bytes(), &[])
        .map(|_| rows::one_line(text).into())
        .map_err(|why| format!(r#"{why}. Give one in single quotes, such as '{{"id": 7}}'"#))
}

pub fn put(arguments: &Put) -> Result<()> {
    let table = find_table(&arguments.connection.connect()?, &arguments.table)?;
    key_field(&table)?;
    let row = arguments.row.as_bytes();
    let key = table.key_of(row)?;
    let version = write(&table, &key, Write::put(&key, row), arguments.if_version)?;
    let mut out = stdout();
    match arguments.json {
        true => rows::written(&mut out, &key, version)?,
        false => writeln!(out, "{version}")?,
    }
    Ok(out.flush()?)
}

pub fn delete(Delete { table, key, if_version, connection }: &Delete) -> Result<()> {
    let table = find_table(&connection.connect()?, table)?;
    write(&table, key.as_bytes(), Write::delete(key.as_bytes()), *if_version)?;
    note(format_args!("deleted {key:?} from {}", table.name()));
    Ok(())
}

fn write(table: &Table, key: &[u8], write: Write, condition: Option<u64>) -> Result<u64> {
    let write = condition.into_iter().fold(write, Write::if_version);
    table.write(&write).map_err(|error| match (error.version(), condition) {
        (None, _) => error.into(),
        (Some(_), None) => super::read::absent(table, &String::from_utf8_lossy(key)),
        (Some(0), _) => reword!(error, "{error}"),
        (Some(_), _) => {
            reword!(error, "{error}. `tailrace table get --json` shows the row as it is")
        }
    })
}
