//! `tailrace group`

use anyhow::{Result, bail};
use serde::Serialize;
use tailrace_client::{GroupInfo, KafkaGroupInfo};

use crate::connection::{Connection, stream_name};
use crate::output::{list, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the groups, Kafka's too, with their lag, records in flight, workers and dead letters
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
    /// Kafka's groups have neither this nor dead letters.
    in_flight: Option<u64>,
    workers: u64,
    dead_letters: Option<u64>,
    kind: &'static str,
}

impl<'a> From<&'a GroupInfo> for Listed<'a> {
    fn from(group: &'a GroupInfo) -> Self {
        Self {
            name: &group.name,
            stream: group.stream.name(),
            offset: group.offset,
            lag: group.lag,
            in_flight: Some(group.in_flight),
            workers: group.workers,
            dead_letters: Some(group.dead_letters),
            kind: "workers",
        }
    }
}

impl<'a> From<&'a KafkaGroupInfo> for Listed<'a> {
    fn from(group: &'a KafkaGroupInfo) -> Self {
        Self {
            name: &group.name,
            stream: &group.topic,
            offset: group.offset,
            lag: group.lag,
            in_flight: None,
            workers: group.members,
            dead_letters: None,
            kind: "kafka",
        }
    }
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::List { json, connection } => {
            let client = connection.connect()?;
            let (groups, of_kafka) = (client.groups()?, client.kafka_groups()?);
            let mut listed = Vec::from_iter(groups.iter().map(Listed::from));
            listed.extend(of_kafka.iter().map(Listed::from));
            let shown = |count: Option<u64>| count.map_or("-".into(), |count| count.to_string());
            listed.sort_by_key(|listed| (listed.name, listed.stream));
            let heads = [
                "GROUP",
                "STREAM",
                "OFFSET",
                "LAG",
                "IN FLIGHT",
                "WORKERS",
                "DEAD LETTERS",
                "KIND",
            ];
            list(&listed, *json, heads, |listed| {
                [
                    listed.name.into(),
                    listed.stream.into(),
                    listed.offset.to_string(),
                    listed.lag.to_string(),
                    shown(listed.in_flight),
                    listed.workers.to_string(),
                    shown(listed.dead_letters),
                    listed.kind.into(),
                ]
            })?;
        }
        Command::Delete { name, stream, connection } => {
            let client = connection.connect()?;
            let mut streams = client.streams_of_group(name)?;
            streams.retain(|own| stream.as_ref().is_none_or(|wanted| own.name() == wanted));
            let places = Vec::from_iter(streams.iter().map(|stream| stream.name())).join(", ");
            match &streams[..] {
                [] if client.kafka_groups()?.iter().any(|group| group.name == *name) => bail!(
                    "{name:?} is a group of Kafka's consumers, which holds no trim back. Delete it with a Kafka client"
                ),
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
