//! The entries in flight, and their acknowledgements.

use std::collections::VecDeque;
use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use tailrace_client::{Draft, Pending, Placed, Stream, Writer};
use tailrace_text::json_record::Content;
use tailrace_wire::limits::ENTRIES_IN_FLIGHT_MAX;

use super::Arguments;
use crate::output::{Stdout, json_line, stdout};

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

pub struct Pipeline {
    stream: Stream,
    pub writer: Writer,
    eager: bool,
    if_offset: Option<u64>,
    pub acks: Option<Stdout>,
    /// The entries in flight with their numbers of records, and the line of each record.
    entries: VecDeque<(InFlight, usize)>,
    lines: VecDeque<u64>,
    pub appended: u64,
    pub last_line: u64,
}

impl Pipeline {
    pub fn new(stream: Stream, writer: Writer, arguments: &Arguments) -> Self {
        Self {
            stream,
            writer,
            eager: arguments.eager,
            if_offset: arguments.if_offset,
            acks: arguments.acks.then(stdout),
            entries: VecDeque::new(),
            lines: VecDeque::new(),
            appended: 0,
            last_line: 0,
        }
    }

    pub fn submit(&mut self, contents: &[Content], lines: &[u64]) -> Result<()> {
        let (stream, writer) = (&self.stream, &mut self.writer);
        let mut submit = |drafts: &[Draft]| match self.if_offset {
            Some(offset) => writer.submit_if(drafts, offset).map(InFlight::Eager),
            None if self.eager => writer.submit_eager(drafts).map(InFlight::Eager),
            None => writer.submit(drafts).map(InFlight::Lazy),
        };
        let entry = match contents {
            [content] => submit(&[content.draft(stream)]),
            _ => submit(&contents.iter().map(|content| content.draft(stream)).collect::<Vec<_>>()),
        };
        self.entries.push_back((entry?, lines.len()));
        self.lines.extend(lines);
        Ok(())
    }

    pub fn make_room(&mut self) -> Result<()> {
        if self.entries.len() >= ENTRIES_IN_FLIGHT_MAX {
            self.complete(ENTRIES_IN_FLIGHT_MAX / 4)?;
        }
        Ok(())
    }

    pub fn drain(&mut self) -> Result<()> {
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
