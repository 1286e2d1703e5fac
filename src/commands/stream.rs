//! `tailrace stream`

use std::io::Write;

use anyhow::{Result, anyhow};
use serde::Serialize;
use tailrace_client::{Client, ErrorKind, Stream};

use crate::connection::Connection;
use crate::output::{json_line, stdout, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the streams, by name
    List {
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    next_offset: u64,
}

pub fn run(Command::List { json, connection }: &Command) -> Result<()> {
    let streams = connection.connect()?.streams()?;
    let mut listed: Vec<_> = streams
        .iter()
        .map(|info| Listed { name: info.stream().name(), next_offset: info.next_offset() })
        .collect();
    listed.sort_unstable_by_key(|stream| stream.name);
    let mut out = stdout();
    if *json {
        listed.iter().try_for_each(|stream| json_line(&mut out, stream))?;
    } else {
        let rows: Vec<_> = listed
            .iter()
            .map(|stream| [stream.name.into(), stream.next_offset.to_string()])
            .collect();
        table(&mut out, ["STREAM", "NEXT OFFSET"], &rows)?;
    }
    Ok(out.flush()?)
}

/// A stream that must exist.
pub fn find(client: &Client, name: &str) -> Result<Stream> {
    client.stream(name).map_err(|error| match error.kind() {
        ErrorKind::NoSuchStream => anyhow!("{error}. `tailrace stream list` shows the streams"),
        _ => error.into(),
    })
}
