//! Keeps a cursor just behind what has been printed, so that a read which is cut short repeats a
//! little and never skips.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result};
use tailrace_client::{Client, Stream};

use crate::output::note;
use crate::signals;

const SAVE_INTERVAL: Duration = Duration::from_millis(200);

pub struct Bookmark {
    client: Client,
    stream: Option<Stream>,
    name: String,
    printed: AtomicU64,
    /// Held through a save, so that saves keep their order.
    saved: Mutex<Option<u64>>,
}

/// Saves the bookmark that is put in the slot as it moves, and when a signal ends the process. Call
/// it before any other thread starts.
pub fn keep_saved() -> Result<Arc<OnceLock<Bookmark>>> {
    let ((_, stops), slot) = (signals::catch(signals::STOP)?, Arc::new(OnceLock::new()));
    let own = slot.clone();
    thread::Builder::new().name("cursor".into()).spawn(move || {
        loop {
            let stop = stops.recv_timeout(SAVE_INTERVAL);
            if let Some(Err(error)) = own.get().map(Bookmark::save) {
                note(format_args!("{error:#}"));
            }
            if let Ok(signal) = stop {
                process::exit(128 + signal as i32);
            }
        }
    })?;
    Ok(slot)
}

impl Bookmark {
    pub fn new(client: Client, stream: Option<Stream>, name: String, offset: u64) -> Self {
        Self { client, stream, name, printed: offset.into(), saved: None.into() }
    }

    /// All below `offset` has been printed.
    pub fn move_to(&self, offset: u64) {
        self.printed.store(offset, Ordering::Relaxed);
    }

    pub fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock().expect("no holder panics");
        let printed = self.printed.load(Ordering::Relaxed);
        if *saved != Some(printed) {
            (self.client.set_cursor(self.stream.as_ref(), &self.name, printed))
                .with_context(|| format!("cannot move cursor {} to {printed}", self.name))?;
            *saved = Some(printed);
        }
        Ok(())
    }
}
