//! `tailrace append`

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;
use serde::Serialize;
use tailrace_client::{Draft, Pending, Placed, Stream, Writer};
use tailrace_wire::Refusal;
use tailrace_wire::limits::{
    ENTRIES_IN_FLIGHT_MAX, ENTRY_BYTES_MAX, ENTRY_RECORDS_MAX, KEY_BYTES_MAX, KIB, VALUE_BYTES_MAX,
};

use crate::connection::{Connection, stream_name};
use crate::json_record::{self, Content};
use crate::lines::{Lines, Next};
use crate::output::{Stdout, counted, json_line, note, progress, stdout};

/// JSON may spell each byte with six.
const JSON_LINE_BYTES_MAX: usize = 6 * (VALUE_BYTES_MAX + KEY_BYTES_MAX) + 4 * KIB;
const PROGRESS_LINES: u64 = 1024;

#[derive(clap::Args)]
pub struct Arguments {
    /// It is made if there is none
    #[arg(value_parser = stream_name)]
    stream: String,
    /// Standard input if it is left out, or is `-`
    file: Option<PathBuf>,
    /// Take the objects that `read --json` prints, with their keys and binary values
    #[arg(long)]
    json: bool,
    /// Print {"line": n} as each line is acknowledged
    #[arg(long)]
    acks: bool,
    /// Wait for each record's place in the log, and add its position and offset to the acks
    #[arg(long)]
    eager: bool,
    /// Make the input one entry, so that all of it is appended or none
    #[arg(long)]
    atomic: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (file, bar) = open(arguments.file.as_deref())?;
    let client = arguments.connection.connect()?;
    let mut pipeline = Pipeline {
        stream: client.create_stream(&arguments.stream)?,
        writer: client.writer()?,
        eager: arguments.eager,
        acks: arguments.acks.then(stdout),
        entries: VecDeque::new(),
        lines: VecDeque::new(),
        appended: 0,
        last_line: 0,
    };
    let fed = feed(file, arguments, &bar, &mut pipeline);
    // What came before a bad line is still appended, and the user is told how far that was.
    let drained = pipeline.drain();
    drop(bar);
    let Pipeline { writer, appended, last_line, acks, .. } = pipeline;
    let appended = counted(appended, "record");
    let blank = drained.and(fed).map_err(|error| match last_line {
        0 => anyhow!("{error:#}. No line was acknowledged"),
        _ => anyhow!("{error:#}. Acknowledged: {appended}, through line {last_line}"),
    })?;
    // Every record is safe by now, whatever becomes of the close.
    if let Err(error) = writer.close() {
        note(format_args!("the writer was left open: {error}"));
    }
    let skipped = if blank > 0 {
        format!(", and skipped {}", counted(blank, "blank line"))
    } else {
        String::new()
    };
    if arguments.acks == acks.is_some() {
        note(format_args!("appended {appended} to {}{skipped}", arguments.stream));
    }
    Ok(())
}

fn open(path: Option<&Path>) -> Result<(File, ProgressBar)> {
    let path = path.filter(|path| *path != Path::new("-"));
    let shown = path.map_or("standard input".into(), |path| path.display().to_string());
    let file =
        path.map_or_else(|| io::stdin().as_fd().try_clone_to_owned().map(File::from), File::open);
    let file = file.with_context(|| format!("cannot read {shown}"))?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "cannot read {shown}: it is a directory");
    let bar = match metadata.is_file() {
        true => progress(metadata.len(), "{binary_bytes} of {binary_total_bytes}"),
        false => ProgressBar::hidden(),
    };
    Ok((file, bar))
}

/// Submits every line, and returns how many were blank.
fn feed(
    file: File,
    arguments: &Arguments,
    bar: &ProgressBar,
    pipeline: &mut Pipeline,
) -> Result<u64> {
    let is_endless = !file.metadata()?.is_file();
    let line_bytes_max = if arguments.json { JSON_LINE_BYTES_MAX } else { VALUE_BYTES_MAX };
    let (mut lines, mut blank, mut atomic) =
        (Lines::new(file, line_bytes_max), 0, Atomic::default());
    // Input that may never end is given up when the acks' pipe closes, as in any pipeline.
    while !(is_endless && arguments.acks && pipeline.acks.is_none()) {
        let (number, line) =
            match lines.next().map_err(|error| anyhow!("cannot read the input: {error}"))? {
                Next::Line(number, line) => (number, line),
                Next::Idle => {
                    pipeline.drain()?;
                    continue;
                }
                Next::End => break,
            };
        let mut take = || -> Result<()> {
            ensure!(line.len() <= line_bytes_max, Refusal::ValueTooLarge);
            let content = match arguments.json {
                true => json_record::parse(line)?,
                false => Content { key: None, value: line.into() },
            };
            if arguments.atomic {
                atomic.add(number, content)
            } else {
                pipeline.submit(&[content], &[number])
            }
        };
        if line.is_empty() || arguments.json && line.trim_ascii().is_empty() {
            blank += 1;
        } else {
            take().with_context(|| format!("line {number}"))?;
            pipeline.make_room()?;
        }
        if number.is_multiple_of(PROGRESS_LINES) {
            bar.set_position(lines.bytes_read());
        }
    }
    if !atomic.lines.is_empty() {
        pipeline.submit(&atomic.contents, &atomic.lines)?;
    }
    Ok(blank)
}

/// The input of `--atomic`, which is refused as soon as it passes the limit.
#[derive(Default)]
struct Atomic {
    contents: Vec<Content<'static>>,
    lines: Vec<u64>,
    bytes: usize,
}

impl Atomic {
    fn add(&mut self, line: u64, Content { key, value }: Content) -> Result<()> {
        self.bytes += key.as_ref().map_or(0, |key| key.len()) + value.len();
        ensure!(
            self.bytes <= ENTRY_BYTES_MAX && self.lines.len() < ENTRY_RECORDS_MAX,
            Refusal::EntryTooLarge
        );
        self.contents.push(Content {
            key: key.map(|key| key.into_owned().into()),
            value: value.into_owned().into(),
        });
        self.lines.push(line);
        Ok(())
    }
}

enum InFlight {
    Lazy(Pending<()>),
    Eager(Pending<Placed>),
}

#[derive(Serialize)]
struct Ack {
    line: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
}

struct Pipeline {
    stream: Stream,
    writer: Writer,
    eager: bool,
    acks: Option<Stdout>,
    /// The entries in flight with their numbers of records, and the line of each record.
    entries: VecDeque<(InFlight, usize)>,
    lines: VecDeque<u64>,
    appended: u64,
    last_line: u64,
}

impl Pipeline {
    fn submit(&mut self, contents: &[Content], lines: &[u64]) -> Result<()> {
        let (stream, writer) = (&self.stream, &mut self.writer);
        let mut submit = |drafts: &[Draft]| match self.eager {
            true => writer.submit_eager(drafts).map(InFlight::Eager),
            false => writer.submit(drafts).map(InFlight::Lazy),
        };
        let entry = match contents {
            [content] => submit(&[draft(stream, content)]),
            _ => submit(&contents.iter().map(|content| draft(stream, content)).collect::<Vec<_>>()),
        };
        self.entries.push_back((entry?, lines.len()));
        self.lines.extend(lines);
        Ok(())
    }

    fn make_room(&mut self) -> Result<()> {
        if self.entries.len() >= ENTRIES_IN_FLIGHT_MAX {
            self.complete(ENTRIES_IN_FLIGHT_MAX / 4)?;
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        self.complete(self.entries.len())
    }

    /// Waits for the oldest entries, and prints their acks.
    fn complete(&mut self, count: usize) -> Result<()> {
        let completed = (0..count).try_for_each(|_| self.complete_one());
        if completed.is_err() {
            self.entries.clear();
        }
        let flushed = self.acks.as_mut().map_or(Ok(()), Write::flush);
        completed.and(self.handle_printed(flushed))
    }

    /// Nobody reading the acks any more is no reason to leave a file half appended.
    fn handle_printed(&mut self, result: io::Result<()>) -> Result<()> {
        match result {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.acks = None;
                Ok(())
            }
            other => other.context("cannot print the acks"),
        }
    }

    fn complete_one(&mut self) -> Result<()> {
        let (entry, records) =
            self.entries.pop_front().expect("no more are waited for than were sent");
        let placed = match entry {
            InFlight::Lazy(pending) => pending.wait().map(|()| None),
            InFlight::Eager(pending) => pending.wait().map(Some),
        };
        let placed = placed.with_context(|| format!("line {} and later", self.lines[0]))?;
        for index in 0..records as u64 {
            let line = self.lines.pop_front().expect("each record has its line");
            (self.appended, self.last_line) = (self.appended + 1, line);
            if let Some(out) = &mut self.acks {
                let (position, offset) =
                    placed.map(|first| (first.position() + index, first.offset() + index)).unzip();
                let printed = json_line(out, &Ack { line, position, offset });
                self.handle_printed(printed)?;
            }
        }
        Ok(())
    }
}

fn draft<'a>(stream: &Stream, Content { key, value }: &'a Content) -> Draft<'a> {
    let draft = Draft::new(stream, value);
    key.as_ref().map_or(draft, |key| draft.key(key))
}
