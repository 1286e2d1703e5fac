//! `tailrace group`

use anyhow::{Result, bail};
use serde::Serialize;
use tailrace_client::GroupInfo;

use crate::connection::{Connection, stream_name};
use crate::output::{list, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the groups, with their lag, records in flight, workers and dead letters
    List {
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Delete a group, so that it no longer holds a trim back. Its dead letters stay
    Delete {
        name: String,
        /// Its stream, if several have a group of this name
        #[arg(long, value_parser = stream_name)]
        stream: Option<String>,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    stream: &'a str,
    offset: u64,
    lag: u64,
    in_flight: u64,
    workers: u64,
    dead_letters: u64,
}

impl<'a> From<&'a GroupInfo> for Listed<'a> {
    fn from(group: &'a GroupInfo) -> Self {
        let GroupInfo { offset, lag, in_flight, workers, dead_letters, .. } = *group;
        Self {
            name: &group.name,
            stream: group.stream.name(),
            offset,
            lag,
            in_flight,
            workers,
            dead_letters,
        }
    }
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::List { json, connection } => {
            let groups = connection.connect()?.groups()?;
            let mut listed = Vec::from_iter(groups.iter().map(Listed::from));
            listed.sort_by_key(|listed| (listed.name, listed.stream));
            let heads =
                ["GROUP", "STREAM", "OFFSET", "LAG", "IN FLIGHT", "WORKERS", "DEAD LETTERS"];
            list(&listed, *json, heads, |listed| {
                [
                    listed.name.into(),
                    listed.stream.into(),
                    listed.offset.to_string(),
                    listed.lag.to_string(),
                    listed.in_flight.to_string(),
                    listed.workers.to_string(),
                    listed.dead_letters.to_string(),
                ]
            })?;
        }
        Command::Delete { name, stream, connection } => {
            let client = connection.connect()?;
            let mut streams = client.streams_of_group(name)?;
            streams.retain(|own| stream.as_ref().is_none_or(|wanted| own.name() == wanted));
            let places = Vec::from_iter(streams.iter().map(|stream| stream.name())).join(", ");
            match &streams[..] {
                [] => bail!(
                    "there is no such group as {name:?}. `tailrace group list` shows the groups"
                ),
                [only] => _ = client.delete_group(only, name)?,
                _ => {
                    bail!("there is a group {name:?} of each of {places}. Choose one with --stream")
                }
            }
            note(format_args!("deleted group {name} of {places}"));
        }
    }
    Ok(())
}
