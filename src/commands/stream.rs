//! `tailrace stream`

use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;
use tailrace_client::{Client, ErrorKind, Retention, Stream, StreamInfo};
use tailrace_text::reword;

use crate::connection::{Connection, stream_name};
use crate::output::{list, note};
use crate::values::{Limit, age_limit, size_limit};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the streams by name, with their sizes and what holds them
    List {
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Make a stream, unless there is one, and give it any retention that is named
    Create(Settings),
    /// Change a stream's retention. A limit that is left out stays as it is
    #[command(group = clap::ArgGroup::new("limit").args(["max_age", "max_bytes"]).multiple(true).required(true))]
    Set(Settings),
    /// Delete a stream and all its records
    Delete {
        #[arg(value_parser = stream_name)]
        stream: String,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    #[arg(value_parser = stream_name)]
    stream: String,
    /// Trim records that are older than this, such as 7d. `none` removes the limit
    #[arg(long, value_name = "DURATION", value_parser = age_limit)]
    max_age: Option<Limit<Duration>>,
    /// Trim all but this much of the newest records, such as 1GiB. `none` removes the limit
    #[arg(long, value_name = "SIZE", value_parser = size_limit)]
    max_bytes: Option<Limit<u64>>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    first_offset: u64,
    next_offset: u64,
    bytes: u64,
    max_age_seconds: Option<f64>,
    max_bytes: Option<u64>,
    held_by: Option<&'a str>,
    #[serde(skip)]
    retention: Retention,
}

impl<'a> From<&'a StreamInfo> for Listed<'a> {
    fn from(info: &'a StreamInfo) -> Self {
        Self {
            name: info.stream().name(),
            first_offset: info.first_offset(),
            next_offset: info.next_offset(),
            bytes: info.bytes(),
            max_age_seconds: info.retention().max_age().map(|age| age.as_secs_f64()),
            max_bytes: info.retention().max_bytes(),
            held_by: info.held_by(),
            retention: info.retention(),
        }
    }
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::List { json, connection } => {
            let streams = connection.connect()?.streams()?;
            let mut listed = Vec::from_iter(streams.iter().map(Listed::from));
            listed.sort_unstable_by_key(|stream| stream.name);
            let heads = ["STREAM", "FIRST OFFSET", "NEXT OFFSET", "SIZE", "KEEPS", "HELD BY"];
            Ok(list(&listed, *json, heads, |listed| {
                [
                    listed.name.into(),
                    listed.first_offset.to_string(),
                    listed.next_offset.to_string(),
                    HumanBytes(listed.bytes).to_string(),
                    describe(listed.retention),
                    listed.held_by.map_or("-".into(), |cursor| format!("cursor {cursor}")),
                ]
            })?)
        }
        Command::Create(settings) => set(settings, |client, name| create(client, name, settings)),
        Command::Set(settings) => set(settings, find),
        Command::Delete { stream: name, connection } => {
            let client = connection.connect()?;
            client.delete_stream(&find(&client, name)?).map_err(|error| match error.kind() {
                ErrorKind::InUse => reword!(
                    error,
                    "{error}. `tailrace cursor list` and `tailrace group list` show them"
                ),
                _ => error.into(),
            })?;
            note(format_args!("deleted {name}"));
            Ok(())
        }
    }
}

/// Retention takes more rights than making a stream does, so those are tried first.
fn create(client: &Client, name: &str, settings: &Settings) -> Result<Stream> {
    let has_limit = matches!(settings.max_age, Some(Limit(Some(_))))
        || matches!(settings.max_bytes, Some(Limit(Some(_))));
    if has_limit && client.stream(name).is_err() {
        client.check_admin_rights()?;
    }
    Ok(client.create_stream(name)?)
}

fn set(settings: &Settings, open: impl Fn(&Client, &str) -> Result<Stream>) -> Result<()> {
    let client = settings.connection.connect()?;
    let stream = open(&client, &settings.stream)?;
    let old = client.stream_info(&stream)?.retention();
    let new = settings.max_age.map_or(old, |Limit(age)| old.with_max_age(age));
    let new = settings.max_bytes.map_or(new, |Limit(bytes)| new.with_max_bytes(bytes));
    if new != old {
        client.set_retention(&stream, new)?;
    }
    note(format_args!("{} keeps {}", stream.name(), describe(new)));
    Ok(())
}

fn describe(retention: Retention) -> String {
    match (
        retention.max_age().map(humantime::format_duration),
        retention.max_bytes().map(HumanBytes),
    ) {
        (None, None) => "all".into(),
        (Some(age), None) => age.to_string(),
        (None, Some(size)) => size.to_string(),
        (Some(age), Some(size)) => format!("{age} or {size}"),
    }
}

/// A stream that must exist.
pub fn find(client: &Client, name: &str) -> Result<Stream> {
    client.stream(name).map_err(|error| match error.kind() {
        ErrorKind::NoSuchStream => {
            reword!(error, "{error}. `tailrace stream list` shows the streams")
        }
        _ => error.into(),
    })
}

/// Whoever follows a stream may well start before its first writer. Calls `meanwhile` now and then.
pub fn await_creation(client: &Client, name: &str, meanwhile: impl Fn()) -> Result<Stream> {
    let mut is_told = false;
    loop {
        match client.stream(name) {
            Err(error) if error.kind() == ErrorKind::NoSuchStream => {
                if !std::mem::replace(&mut is_told, true) {
                    note(format_args!("{error}; waiting for it"));
                }
                meanwhile();
                std::thread::sleep(Duration::from_millis(100));
            }
            other => return Ok(other?),
        }
    }
}
