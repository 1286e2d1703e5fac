//! `tailrace read`

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use tailrace_client::{Client, ErrorKind, Read, Reader, Stream};

use crate::connection::{Connection, stream_name};
use crate::json_record::Printed;
use crate::output::{Stdout, json_line, note, progress, stdout};

const PROGRESS_RECORDS: u64 = 1024;

#[derive(clap::Args)]
pub struct Arguments {
    /// Without one, all streams in the log's order
    #[arg(value_parser = stream_name)]
    stream: Option<String>,
    /// The first offset, or without a stream the first position
    #[arg(long, value_name = "N", default_value_t = 0)]
    from: u64,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Go on past the tail, and print records as they come
    #[arg(long)]
    follow: bool,
    /// Print each record as a JSON object, with its position, offset, time and key
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let client = arguments.connection.connect()?;
    let read = match &arguments.stream {
        None => Read::log(),
        Some(name) if arguments.follow => Read::stream(&await_stream(&client, name)?),
        Some(name) => Read::stream(&super::stream::find(&client, name)?),
    };
    let read = read.from(arguments.from).count(arguments.count.unwrap_or(u64::MAX));
    let mut reader = client.read(if arguments.follow { read.follow() } else { read })?;

    // The records before an error are still the user's.
    let mut out = stdout();
    let printed = print(&mut reader, &mut out, arguments.json);
    out.flush()?;
    printed
}

fn print(reader: &mut Reader, out: &mut Stdout, json: bool) -> Result<()> {
    let bar = match reader.remaining() {
        Some(total) if !io::stdout().is_terminal() => {
            progress(total, "{human_pos} of {human_len} records")
        }
        _ => ProgressBar::hidden(),
    };
    for count in 1u64.. {
        if !reader.is_ready() {
            out.flush()?;
        }
        let record = match reader.receive() {
            Ok(Some(record)) => record,
            Ok(None) => break,
            Err(gap) if gap.lost().is_some() => {
                out.flush()?;
                bar.suspend(|| note(format_args!("{gap}")));
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        if json {
            json_line(out, &Printed::from(record))?;
        } else {
            out.write_all(record.value())?;
            out.write_all(b"\n")?;
        }
        if count.is_multiple_of(PROGRESS_RECORDS) {
            bar.set_position(count);
        }
    }
    Ok(())
}

/// A reader that follows may well start before the first writer.
fn await_stream(client: &Client, name: &str) -> Result<Stream> {
    let mut told = false;
    loop {
        match client.stream(name) {
            Err(error) if error.kind() == ErrorKind::NoSuchStream => {
                if !std::mem::replace(&mut told, true) {
                    note(format_args!("{error}; waiting for it"));
                }
                thread::sleep(Duration::from_millis(100));
            }
            other => return Ok(other?),
        }
    }
}
