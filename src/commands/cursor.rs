//! `tailrace cursor`

use anyhow::{Result, bail};
use serde::Serialize;
use tailrace_client::{CursorInfo, Stream};

use crate::connection::{Connection, stream_name};
use crate::output::{list, note};
use crate::values::cursor_name;

const WHOLE_LOG: &str = "(the whole log)";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the cursors, with how far each is behind
    List {
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Delete a cursor, so that it no longer holds a trim back
    Delete {
        #[arg(value_parser = cursor_name)]
        name: String,
        /// Its stream, if several have a cursor of this name
        #[arg(long, value_parser = stream_name)]
        stream: Option<String>,
        /// The whole log's, if streams have one of this name too
        #[arg(long, conflicts_with = "stream")]
        log: bool,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    stream: Option<&'a str>,
    offset: u64,
    lag: u64,
}

fn stream_of(cursor: &CursorInfo) -> Option<&str> {
    cursor.stream().map(Stream::name)
}

pub fn run(command: &Command) -> Result<()> {
    let (Command::List { connection, .. } | Command::Delete { connection, .. }) = command;
    let client = connection.connect()?;
    let mut cursors = client.cursors()?;
    cursors
        .sort_by(|one, other| (one.name(), stream_of(one)).cmp(&(other.name(), stream_of(other))));
    match command {
        Command::List { json, .. } => {
            let listed = cursors.iter().map(|cursor| Listed {
                name: cursor.name(),
                stream: stream_of(cursor),
                offset: cursor.offset(),
                lag: cursor.lag(),
            });
            list(
                &Vec::from_iter(listed),
                *json,
                ["CURSOR", "STREAM", "OFFSET", "LAG"],
                |listed| {
                    let stream = listed.stream.unwrap_or(WHOLE_LOG).into();
                    [listed.name.into(), stream, listed.offset.to_string(), listed.lag.to_string()]
                },
            )?;
        }
        Command::Delete { name, stream, log, .. } => {
            let is_any = stream.is_none() && !log;
            cursors.retain(|cursor| {
                cursor.name() == name && (is_any || stream_of(cursor) == stream.as_deref())
            });
            let places =
                Vec::from_iter(cursors.iter().map(|cursor| stream_of(cursor).unwrap_or(WHOLE_LOG)))
                    .join(", ");
            match &cursors[..] {
                [] => bail!(
                    "there is no such cursor as {name:?}. `tailrace cursor list` shows the cursors"
                ),
                [only] => client.delete_cursor(only.stream(), name)?,
                _ => bail!(
                    "there is a cursor {name:?} of each of {places}. Choose one with --stream or --log"
                ),
            }
            note(format_args!("deleted cursor {name} of {places}"));
        }
    }
    Ok(())
}
