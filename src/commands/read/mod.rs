//! `tailrace read`

mod bookmark;
mod outlet;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use tailrace_client::{Client, Cursor, ErrorKind, Read, Reader, Record, Stream};
use tailrace_text::json_record::Printed;

use self::bookmark::{Bookmark, Mark};
use self::outlet::Outlet;
use super::stream::{await_creation, find};
use crate::connection::{Connection, stream_name};
use crate::output::{BUFFER_BYTES, counted, json_line, note, progress};
use crate::values::{cursor_name, moment, separator};

const PROGRESS_RECORDS: u64 = 1024;

#[derive(clap::Args)]
pub struct Arguments {
    /// Without one, all streams in the log's order. With a * at its end, all whose names start so
    #[arg(value_parser = stream_name)]
    stream: Option<String>,
    /// The first offset, or without a stream the first position [default: the first that is left]
    #[arg(long, value_name = "N", group = "start")]
    from: Option<u64>,
    /// Start at this time, in UTC unless it names a zone, or this long ago
    #[arg(long, value_name = "TIME|DURATION", group = "start", value_parser = moment)]
    since: Option<SystemTime>,
    /// Start this many records before the tail
    #[arg(long, value_name = "N", group = "start")]
    last: Option<u64>,
    /// Start where this cursor is, unless told otherwise, and move it along. It is made if there is
    /// none, and no trim of the stream goes past it
    #[arg(long, value_name = "NAME", value_parser = cursor_name)]
    cursor: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Go on past the tail, and print records as they come
    #[arg(long)]
    follow: bool,
    /// Print each record as a JSON object, with its position, offset, time and key
    #[arg(long)]
    json: bool,
    /// Print each record's key and this before its value. `\t` is a tab
    #[arg(long, value_name = "TEXT", conflicts_with = "json", value_parser = separator)]
    key_separator: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let slot = arguments.cursor.as_ref().map(|_| bookmark::keep_saved()).transpose()?;
    let client = arguments.connection.connect()?;
    let (stream, read) = choose(&client, arguments)?;
    let prefix = arguments
        .stream
        .as_ref()
        .filter(|_| stream.is_none())
        .and_then(|name| name.strip_suffix('*'));
    let name = arguments
        .cursor
        .as_ref()
        .map(|name| prefix.map_or(name.clone(), |prefix| Cursor::name_for_prefix(name, prefix)));
    let cursor = name.as_ref().map(|name| client.open_cursor(stream.as_ref(), name)).transpose()?;
    let mut reader =
        open(&client, stream.as_ref(), read, cursor.as_ref().and_then(Cursor::saved), arguments)?;
    let outlet = Arc::new(Outlet::open(arguments.cursor.is_some())?);
    let bookmark = slot.as_ref().zip(cursor.zip(name)).map(|(slot, (cursor, name))| {
        slot.get_or_init(|| Bookmark::new(cursor, name, reader.next_offset(), outlet.clone()))
    });
    bookmark.map_or(Ok(()), Bookmark::save)?;

    // The records before an error are still the user's.
    let out = BufWriter::with_capacity(BUFFER_BYTES, &*outlet);
    let mut printer = Printer { arguments, out, bookmark, marks: Vec::new(), trimmed: 0 };
    let printed = printer.print_all(&mut reader);
    let flushed = printer.flush();
    if printer.trimmed > 0 {
        note(format_args!("left out {} that had been trimmed", counted(printer.trimmed, "record")));
    }
    if let Some(bookmark) = bookmark {
        bookmark.await_reader(arguments.connection.timeout)?;
        bookmark.save()?;
    }
    printed.and(flushed)
}

/// With the stream, if it is just one. A stream whose own name ends in a star is read as that.
fn choose(client: &Client, arguments: &Arguments) -> Result<(Option<Stream>, Read)> {
    let Some(name) = &arguments.stream else { return Ok((None, Read::log())) };
    let stream = match (client.stream(name), name.strip_suffix('*')) {
        (Ok(stream), _) => stream,
        (Err(error), Some(prefix)) if error.kind() == ErrorKind::Forbidden => {
            return Ok((None, Read::prefix(prefix)));
        }
        (Err(error), _) if error.kind() != ErrorKind::NoSuchStream => return Err(error.into()),
        (Err(_), Some(prefix)) => return Ok((None, Read::prefix(prefix))),
        (Err(_), None) => {
            if client.stream(&format!("{name}/0")).is_ok() {
                note(format_args!(
                    "to read the stream {name}/0 and those beside it, name '{name}/*'"
                ));
            }
            if arguments.follow {
                await_creation(client, name, || ())?
            } else {
                find(client, name)?
            }
        }
    };
    Ok((Some(stream.clone()), Read::stream(&stream)))
}

fn open(
    client: &Client,
    stream: Option<&Stream>,
    read: Read,
    cursor: Option<u64>,
    arguments: &Arguments,
) -> Result<Reader> {
    if let (Some(stream), Some(from)) = (stream, arguments.from) {
        let first = client.stream_info(stream)?.first_offset();
        if from < first {
            bail!(
                "offset {from} has been trimmed: the first that is left is offset {first}. Read with --from {first}"
            );
        }
    }
    let read = arguments.from.or(cursor).into_iter().fold(read, Read::from);
    let read = arguments.since.into_iter().fold(read, Read::since);
    let read = arguments.last.into_iter().fold(read, Read::last);
    let read = arguments.count.into_iter().fold(read, Read::count);
    Ok(client.read(if arguments.follow { read.follow() } else { read })?)
}

struct Printer<'a> {
    arguments: &'a Arguments,
    out: BufWriter<&'a Outlet>,
    bookmark: Option<&'a Bookmark>,
    /// Those that the bookmark has not been given yet.
    marks: Vec<Mark>,
    /// In a read of the whole log, trimmed records lie among the others, and are told of together.
    trimmed: u64,
}

impl Printer<'_> {
    fn print_all(&mut self, reader: &mut Reader) -> Result<()> {
        let bar = match reader.remaining() {
            Some(total) if !io::stdout().is_terminal() => {
                progress(total, "{human_pos} of {human_len} records")
            }
            _ => ProgressBar::hidden(),
        };
        let start = reader.next_offset();
        for count in 1u64.. {
            let is_round = count.is_multiple_of(PROGRESS_RECORDS);
            if is_round {
                bar.set_position(reader.next_offset() - start);
            }
            if !reader.is_ready() || is_round && self.bookmark.is_some() {
                self.flush()?;
            }
            let error = match reader.receive() {
                Ok(Some(record)) => {
                    self.print(record)?;
                    self.mark(reader);
                    continue;
                }
                Ok(None) => break,
                Err(error) => error,
            };
            match error.trimmed() {
                Some(range) if self.arguments.stream.is_none() && !self.arguments.follow => {
                    self.trimmed += range.end - range.start
                }
                trimmed => {
                    self.flush()?;
                    trimmed.or(error.lost()).ok_or(error.clone())?;
                    bar.suspend(|| note(error));
                }
            }
            self.mark(reader);
        }
        self.mark(reader);
        Ok(())
    }

    fn mark(&mut self, reader: &Reader) {
        if self.bookmark.is_some() {
            let bytes = self.out.get_ref().written_bytes() + self.out.buffer().len() as u64;
            self.marks.push(Mark { bytes, offset: reader.next_offset() });
        }
    }

    /// The marks go first, since the write may block.
    fn flush(&mut self) -> Result<()> {
        self.bookmark.map(|bookmark| bookmark.add(self.marks.drain(..))).transpose()?;
        Ok(self.out.flush()?)
    }

    fn print(&mut self, record: Record) -> io::Result<()> {
        if self.arguments.json {
            return json_line(&mut self.out, &Printed::from(record));
        }
        if let Some(separator) = &self.arguments.key_separator {
            self.out.write_all(record.key().unwrap_or_default())?;
            self.out.write_all(separator.as_bytes())?;
        }
        self.out.write_all(record.value())?;
        self.out.write_all(b"\n")
    }
}
