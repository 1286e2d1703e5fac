//! Keeps a cursor just behind what has been taken from standard output, so that a read which is cut short repeats a
//! little and never skips.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Context, Result};
use tailrace_client::{Cursor, Error, ErrorKind};

use super::outlet::Outlet;
use crate::output::note;
use crate::signals;

const MOVE_INTERVAL: Duration = Duration::from_millis(50);
const LOOK_MS: u16 = 2;

/// Whoever has taken this many bytes of the output has had every record below the offset.
#[derive(Clone, Copy)]
pub struct Mark {
    pub bytes: u64,
    pub offset: u64,
}

pub struct Bookmark {
    cursor: Cursor,
    name: String,
    outlet: Arc<Outlet>,
    /// The last that has been passed, and those after it.
    marks: Mutex<VecDeque<Mark>>,
}

/// Moves the bookmark that is put in the slot as the output is taken, and saves it when a signal ends the process. Call
/// it before any other thread starts.
pub fn keep_saved() -> Result<Arc<OnceLock<Bookmark>>> {
    let ((_, stops), slot) = (signals::catch(signals::STOP)?, Arc::new(OnceLock::new()));
    let own = slot.clone();
    thread::Builder::new().name("cursor".into()).spawn(move || {
        loop {
            let stop = stops.recv_timeout(MOVE_INTERVAL);
            let keep =
                |bookmark: &Bookmark| if stop.is_ok() { bookmark.save() } else { bookmark.add([]) };
            if let Some(Err(error)) = own.get().map(keep) {
                note(format_args!("{error:#}"));
                if error
                    .downcast_ref()
                    .is_some_and(|error: &Error| error.kind() == ErrorKind::InUse)
                {
                    process::exit(1);
                }
            }
            if let Ok(signal) = stop {
                process::exit(128 + signal as i32);
            }
        }
    })?;
    Ok(slot)
}

impl Bookmark {
    pub fn new(cursor: Cursor, name: String, offset: u64, outlet: Arc<Outlet>) -> Self {
        let marks = Mutex::new([Mark { bytes: 0, offset }].into());
        Self { cursor, name, outlet, marks }
    }

    /// Moves the cursor as far as the output has been taken.
    pub fn add(&self, new: impl IntoIterator<Item = Mark>) -> Result<()> {
        let (taken_bytes, mut marks) =
            (self.outlet.taken_bytes()?, self.marks.lock().expect("no holder panics"));
        marks.extend(new);
        let passed = marks.partition_point(|mark| mark.bytes <= taken_bytes);
        marks.drain(..passed.saturating_sub(1));
        Ok(self.cursor.set(marks[0].offset)?)
    }

    /// Until the pipe is empty or closed. A program that has started this one may be waiting for its end before it
    /// reads on, so that gets only `patience` for each piece.
    pub fn await_reader(&self, patience: Duration) -> Result<()> {
        let (mut last_bytes, mut since) = (self.outlet.taken_bytes()?, Instant::now());
        while last_bytes < self.outlet.written_bytes() && !self.outlet.await_close(LOOK_MS) {
            let taken_bytes = self.outlet.taken_bytes()?;
            if taken_bytes > last_bytes {
                (last_bytes, since) = (taken_bytes, Instant::now());
            } else if since.elapsed() > patience {
                if self.outlet.may_be_read_by_an_ancestor() {
                    note(format_args!(
                        "some output has not been read, so cursor {} stays before that",
                        self.name
                    ));
                    break;
                }
                since = Instant::now();
            }
        }
        Ok(())
    }

    pub fn save(&self) -> Result<()> {
        self.add([])?;
        self.cursor.commit().with_context(|| format!("cannot move cursor {}", self.name))
    }
}
