//! A cursor that one reader has to itself, and the thread that saves it.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tailrace_client_machines::{Failure, Query};
use tailrace_wire::{Claim, Level, Refusal, StreamId};

use crate::cursors::place;
use crate::dialler::{random, spawn};
use crate::driver::{ANY, Mode, blocking, last_word};
use crate::sync::lock;
use crate::{Client, Error, Stream};

const SAVE_INTERVAL: Duration = Duration::from_millis(200);
/// A new leader knows of no claim.
const RENEWAL: Duration = Duration::from_secs(1);
/// How long a new reader waits for the leader to notice that the last one has gone, and between its tries.
const HANDOVER: Duration = Duration::from_secs(1);
const HANDOVER_PAUSE: Duration = Duration::from_millis(20);
const NOWHERE: u64 = u64::MAX;

#[derive(Default)]
struct Progress {
    is_open: bool,
    /// Where the cursor is in the cluster.
    saved: Option<u64>,
    /// How many saves have begun, and the last that has succeeded.
    begun: u64,
    succeeded: u64,
    /// Of the last try.
    failure: Option<Error>,
    has_ended: bool,
}

struct Shared {
    client: Client,
    stream: Option<Stream>,
    id: StreamId,
    name: String,
    reader: Claim,
    wanted: AtomicU64,
    is_dropped: AtomicBool,
    /// Another reader has got the cursor, while this one was cut off.
    is_displaced: AtomicBool,
    progress: Mutex<Progress>,
}

/// A cursor that no other reader can open meanwhile. Made by [`Client::open_cursor`], for a program that decides for
/// itself what counts as read. Others use [`Read::cursor`](crate::Read::cursor).
///
/// It is saved every 0.2 s while it moves, and when it is dropped, which waits for a second at most.
pub struct Cursor {
    shared: Arc<Shared>,
    saver: Thread,
}

impl fmt::Debug for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Cursor({:?})", self.shared.name)
    }
}

impl Cursor {
    pub(crate) async fn open(
        client: &Client,
        mode: Mode,
        stream: Option<&Stream>,
        name: &str,
    ) -> Result<Self, Error> {
        let id = place(stream, name)?;
        let shared = Arc::new(Shared {
            client: client.clone(),
            stream: stream.cloned(),
            id,
            name: name.into(),
            reader: Claim(random()?),
            wanted: NOWHERE.into(),
            is_dropped: false.into(),
            is_displaced: false.into(),
            progress: Mutex::default(),
        });
        let own = shared.clone();
        let cursor = Self { saver: spawn("tailrace-cursor", move || own.keep())?, shared };
        cursor.wait(mode, |progress| progress.is_open).await?;
        Ok(cursor)
    }

    /// What a cursor is called among the whole log's when it reads a prefix. So each prefix has cursors of its own.
    pub fn name_for_prefix(name: &str, prefix: &str) -> String {
        format!("{name}:{prefix}*")
    }

    /// Where the cluster has it. `None` if it is new, and has not been moved yet.
    pub fn saved(&self) -> Option<u64> {
        self.shared.progress().saved
    }

    /// Says which offset, or position, is to be read next. It never waits.
    ///
    /// It fails with [`InUse`](crate::ErrorKind::InUse) if another reader has got the cursor while this one was cut off.
    #[inline]
    pub fn set(&self, offset: u64) -> Result<(), Error> {
        if self.shared.is_displaced.load(Ordering::Relaxed) {
            return Err(Error::refused(Refusal::CursorInUse));
        }
        self.shared.wanted.store(offset, Ordering::Relaxed);
        Ok(())
    }

    /// Saves what was last set, and waits until that is on every sequencer's disk.
    pub fn commit(&self) -> Result<(), Error> {
        blocking(self.commit_in(Mode::Blocking))
    }

    /// Like [`commit`](Self::commit).
    pub async fn commit_async(&self) -> Result<(), Error> {
        self.commit_in(Mode::Async).await
    }

    pub(crate) async fn commit_in(&self, mode: Mode) -> Result<(), Error> {
        let begun = self.shared.progress().begun;
        let is_saved = |progress: &Progress| {
            progress.succeeded > begun || self.shared.unsaved(progress).is_none()
        };
        if !is_saved(&self.shared.progress()) {
            self.saver.unpark();
        }
        self.wait(mode, is_saved).await
    }

    async fn wait(&self, mode: Mode, is_so: impl Fn(&Progress) -> bool) -> Result<(), Error> {
        let outcome = self.shared.client.driver.wait(mode, ANY, |_| {
            let mut progress = self.shared.progress();
            match is_so(&progress) {
                true => Some(Ok(())),
                false if progress.has_ended => progress.failure.clone().map(Err),
                false => progress.failure.take().map(Err),
            }
        });
        outcome.await
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, Ordering::Release);
        self.saver.unpark();
        last_word(self.wait(Mode::Async, |progress| progress.has_ended));
    }
}

impl Shared {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }

    fn unsaved(&self, progress: &Progress) -> Option<u64> {
        let wanted = self.wanted.load(Ordering::Relaxed);
        (wanted != NOWHERE && progress.saved != Some(wanted)).then_some(wanted)
    }

    fn publish(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress());
        self.client.driver.announce();
    }

    /// The saver's thread.
    fn keep(&self) {
        let failure = self.acquire().and_then(|()| self.save_until_dropped()).err();
        if self.progress().is_open {
            _ = self.claim(false);
        }
        self.publish(|progress| (progress.failure, progress.has_ended) = (failure, true));
    }

    fn acquire(&self) -> Result<(), Error> {
        let began = Instant::now();
        while let Err(failure) = self.claim(true) {
            if failure != Failure::Refused(Refusal::CursorInUse) || began.elapsed() > HANDOVER {
                return Err(Error::failed(failure));
            }
            thread::sleep(HANDOVER_PAUSE);
        }
        let saved = self.client.cursor(self.stream.as_ref(), &self.name)?;
        self.publish(|progress| (progress.is_open, progress.saved) = (true, saved));
        Ok(())
    }

    fn save_until_dropped(&self) -> Result<(), Error> {
        let mut claimed_at = Instant::now();
        loop {
            thread::park_timeout(SAVE_INTERVAL);
            let is_last = self.is_dropped.load(Ordering::Acquire);
            let renew = || self.claim(true).map(|()| Instant::now());
            match if claimed_at.elapsed() > RENEWAL { renew() } else { Ok(claimed_at) } {
                Ok(time) => {
                    claimed_at = time;
                    self.save();
                }
                Err(Failure::Refused(Refusal::CursorInUse)) => {
                    self.is_displaced.store(true, Ordering::Relaxed);
                    return Err(Error::refused(Refusal::CursorInUse));
                }
                Err(failure) => {
                    self.publish(|progress| progress.failure = Some(Error::failed(failure)))
                }
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn save(&self) {
        let mut progress = self.progress();
        progress.begun += 1;
        let Some(offset) = self.unsaved(&progress) else { return progress.failure = None };
        drop(progress);
        let result = self.client.set_cursor(self.stream.as_ref(), &self.name, offset);
        self.publish(|progress| match result {
            Ok(()) => {
                (progress.saved, progress.succeeded, progress.failure) =
                    (Some(offset), progress.begun, None)
            }
            Err(error) => progress.failure = Some(error),
        });
    }

    fn claim(&self, is_reading: bool) -> Result<(), Failure> {
        if self.client.driver.lock().session.cluster().level < Level::CURSOR_CLAIMS {
            return Ok(());
        }
        let query = Query::ClaimCursor {
            stream: self.id,
            name: self.name.clone(),
            reader: self.reader,
            is_reading,
        };
        blocking(self.client.try_ask(Mode::Blocking, query)).map(drop)
    }
}

impl Client {
    /// Takes a cursor of `stream`, or with `None` one of the whole log. While another reader has it, this fails with
    /// [`InUse`](crate::ErrorKind::InUse): workers that are to share a stream [`consume`](Self::consume) it.
    pub fn open_cursor(&self, stream: Option<&Stream>, name: &str) -> Result<Cursor, Error> {
        blocking(Cursor::open(self, Mode::Blocking, stream, name))
    }

    /// Like [`open_cursor`](Self::open_cursor).
    pub async fn open_cursor_async(
        &self,
        stream: Option<&Stream>,
        name: &str,
    ) -> Result<Cursor, Error> {
        Cursor::open(self, Mode::Async, stream, name).await
    }
}
