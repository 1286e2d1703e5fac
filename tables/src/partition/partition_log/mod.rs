//! A partition's own stream: its only durable state.
//!
//! The partition has the stream to itself, so it knows each record's offset as it appends. It changes its
//! memory then too, and *holds* every answer that shows the change until the log has acknowledged
//! it. If the log never does, the partition is broken, and nobody has seen anything that is not there.

mod checkpoint;
mod held;
mod load;

use std::collections::VecDeque;
use std::ops::Range;

use tailrace_client_machines::{Failure, Query, Terms};
use tailrace_tables_session::note::Note;
use tailrace_wire::record::{Draft, HEADER_BYTES};
use tailrace_wire::{
    EntryNumber, Epoch, LinkId, Offset, Refusal, StateVersion, StreamId, WriterId,
};
use tracing::{debug, trace};

use self::checkpoint::Checkpoint;
use self::held::Held;
pub(crate) use self::held::To;
use self::load::Loading;
use super::Context;
use crate::finding::Finding;

/// A partition that cannot be loaded here may do no better elsewhere, so it is not moved in a hurry.
const BROKEN_TICKS: u32 = 10;

struct Breakage {
    /// What clients are told, unless they are to wait for a successor.
    refusal: Option<Refusal>,
    reason: String,
    ticks: u32,
}

pub(crate) struct PartitionLog {
    name: String,
    epoch: Epoch,
    loading: Option<Loading>,
    breakage: Option<Breakage>,
    is_closed: bool,
    stream: StreamId,
    writer: Option<WriterId>,
    /// What an entry's number has to be added to for its end, as long as each has one record.
    base: Offset,
    /// The entries in flight that have more, and how many more.
    surplus: VecDeque<(EntryNumber, u64)>,
    /// Of the first record that is not acknowledged, and of the next.
    committed: Offset,
    next: Offset,
    /// The log has refused an append for a full disk, and has taken none since.
    is_full: bool,
    /// Of the records from the start of the last checkpoint on.
    bytes: u64,
    /// What a checkpoint has to copy.
    live_bytes: u64,
    /// What quotas leave for dead history, as of that state.
    slack: (StateVersion, u64),
    checkpoint: Checkpoint,
    held: Held,
    /// The keys and notes of the entry that is being made, and where they are in that.
    note: Vec<u8>,
    staged: Vec<(Option<Range<usize>>, Range<usize>)>,
}

impl PartitionLog {
    /// Without a `stream`, it finds or makes the one of this name.
    pub fn new(name: String, stream: Option<StreamId>, epoch: Epoch) -> Self {
        Self {
            name,
            epoch,
            loading: Some(Loading::Begin),
            breakage: None,
            is_closed: false,
            stream: stream.unwrap_or(StreamId::LOG),
            writer: None,
            base: Offset(0),
            committed: Offset(0),
            next: Offset(0),
            is_full: false,
            bytes: 0,
            live_bytes: 0,
            slack: (StateVersion(0), u64::MAX),
            checkpoint: Checkpoint::None,
            held: Held::default(),
            note: Vec::new(),
            staged: Vec::new(),
            surplus: VecDeque::new(),
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.loading.is_none() && self.breakage.is_none() && !self.is_closed
    }

    #[inline]
    pub fn is_loading(&self) -> bool {
        self.loading.is_some()
    }

    pub fn stream(&self) -> Option<StreamId> {
        Some(self.stream).filter(|&stream| stream != StreamId::LOG)
    }

    #[inline]
    pub fn refusal(&self) -> Option<Refusal> {
        self.breakage.as_ref()?.refusal
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    #[inline]
    pub fn committed(&self) -> Offset {
        self.committed
    }

    #[inline]
    pub fn next(&self) -> Offset {
        self.next
    }

    /// Whether `append` may be called.
    #[inline]
    pub fn has_room(&self, context: &mut Context) -> bool {
        let writer = self.writer.filter(|_| self.is_open() && !self.is_full);
        writer.is_some_and(|id| context.shared.log.session.writer(id).has_room())
    }

    /// Whether a request that appends may be begun. That leaves room for those that have been, and
    /// for a checkpoint.
    #[inline]
    pub fn is_half_empty(&self, context: &mut Context) -> bool {
        let is_half_empty = |id| context.shared.log.session.writer(id).is_half_empty();
        self.writer.is_some_and(is_half_empty) && self.can_hold()
    }

    #[inline]
    pub fn can_hold(&self) -> bool {
        self.held.has_room()
    }

    /// Returns the offset after the record's.
    #[inline]
    pub fn append(&mut self, key: Option<&[u8]>, note: Note, context: &mut Context) -> Offset {
        assert!(!self.is_loading(), "offsets are known only once the stream is loaded");
        debug_assert!(self.staged.is_empty(), "an entry is being made");
        self.note.clear();
        note.encode(&mut self.note);
        let draft = Draft::new(self.stream, key, &self.note);
        let writer = self.writer.expect("it has room");
        let session = &mut context.shared.log.session;
        let submitted = session.submit(writer, [draft].into_iter(), Terms::default());
        // A record that the writer left out would shift the offsets of all later ones.
        if let Err(failure) = submitted.expect("it has room") {
            self.fail(None, format!("an append has failed: {failure:?}"));
        }
        self.bytes += (HEADER_BYTES + key.map_or(0, <[u8]>::len) + self.note.len()) as u64;
        self.next = self.next.next();
        self.next
    }

    /// Adds a record to an entry, which [`append_staged`](Self::append_staged) has to end before all else. Returns the offset after its own.
    pub fn stage(&mut self, key: Option<&[u8]>, note: Note) -> Offset {
        if self.staged.is_empty() {
            self.note.clear();
        }
        let start = self.note.len();
        self.note.extend_from_slice(key.unwrap_or_default());
        let middle = self.note.len();
        note.encode(&mut self.note);
        self.staged.push((key.map(|_| start..middle), middle..self.note.len()));
        self.bytes += (HEADER_BYTES + self.note.len() - start) as u64;
        self.next = self.next.next();
        self.next
    }

    /// Returns the offset after the entry.
    pub fn append_staged(&mut self, context: &mut Context) -> Offset {
        let drafts = self.staged.iter().cloned().map(|(key, note)| {
            Draft::new(self.stream, key.map(|key| &self.note[key]), &self.note[note])
        });
        let (writer, session) =
            (self.writer.expect("it has room"), &mut context.shared.log.session);
        match session.submit(writer, drafts, Terms::default()).expect("it has room") {
            Ok(submitted) => {
                self.surplus.push_back((submitted.entry, self.staged.len() as u64 - 1))
            }
            Err(failure) => self.fail(None, format!("an append has failed: {failure:?}")),
        }
        self.staged.clear();
        self.next
    }

    /// Sends the frame that `write` appends, once all below the offset that it returns is committed.
    #[inline]
    pub fn answer(
        &mut self,
        link: LinkId,
        context: &mut Context,
        write: impl FnOnce(&mut Vec<u8>) -> Offset,
    ) {
        let buffer = context.outbox.buffer(link);
        let start = buffer.len();
        if write(buffer) > self.committed {
            self.held
                .push(self.next, To::Link(link), |held| held.extend_from_slice(&buffer[start..]));
            buffer.truncate(start);
            if self.is_full {
                self.held.refuse(context);
            }
        }
    }

    /// Sends the frame that `write` appends, once all that has been appended is committed.
    #[inline]
    pub fn hold(&mut self, to: To, write: impl FnOnce(&mut Vec<u8>)) {
        self.held.push(self.next, to, write);
    }

    /// Takes note of how far the log has got, and releases the answers that waited for that.
    #[inline]
    pub fn settle(&mut self, context: &mut Context) {
        let Some(id) = self.writer.filter(|_| self.is_open()) else { return };
        let writer = context.shared.log.session.writer(id);
        while let Some((_, more)) =
            self.surplus.pop_front_if(|(entry, _)| *entry <= writer.complete())
        {
            self.base = self.base.plus(more);
        }
        let (committed, failure) = (self.base.plus(writer.complete().0), writer.failure().cloned());
        assert!(committed >= self.committed, "the log takes no acknowledgement back");
        assert!(committed <= self.next, "the log acknowledges only what was appended");
        if committed > self.committed {
            trace!(epoch = %self.epoch, %committed, next = %self.next, "releasing held answers");
        }
        self.is_full &= committed == self.committed;
        self.committed = committed;
        self.held.release(committed, context);
        match failure {
            Some(Failure::Refused(Refusal::DiskFull)) => {
                if !self.is_full {
                    debug!(epoch = %self.epoch, %committed, "a full disk blocks a partition");
                }
                self.is_full = true;
                self.held.refuse(context);
            }
            Some(failure) => self.fail(None, format!("an append has failed: {failure:?}")),
            None => {}
        }
    }

    pub fn handle_tick(&mut self, context: &mut Context) {
        self.settle(context);
        if let Some(breakage) = &mut self.breakage {
            breakage.ticks = breakage.ticks.saturating_add(1);
        } else if let Some(writer) = self.writer {
            context.shared.log.session.resume(writer);
            self.look_for_release(context);
        }
    }

    pub fn fail(&mut self, refusal: Option<Refusal>, reason: String) {
        let reason = format!("{reason} (in the stream {})", self.name);
        debug!(epoch = %self.epoch, ?refusal, reason, "a partition fails");
        self.breakage.get_or_insert(Breakage { refusal, reason, ticks: 0 });
    }

    pub fn report(&self, findings: &mut Vec<Finding>) {
        let breakage = self.breakage.iter().filter(|breakage| breakage.ticks >= BROKEN_TICKS);
        findings
            .extend(breakage.map(|breakage| Finding::Broken(self.epoch, breakage.reason.clone())));
    }

    /// The partition has lost its assignment, or has given up.
    pub fn close(&mut self, context: &mut Context) {
        debug!(epoch = %self.epoch, committed = %self.committed, next = %self.next, "closing a partition's log");
        self.is_closed = true;
        let log = &mut context.shared.log;
        let (reader, writer) =
            (self.loading.as_ref().and_then(Loading::reader), self.writer.take());
        let asked = self.loading.take().and_then(|loading| loading.query()).or(std::mem::replace(
            &mut self.checkpoint,
            Checkpoint::None,
        )
        .query());
        writer.inspect(|id| _ = context.shared.writers.remove(id));
        log.sending(context.outbox, |session, outbox| {
            reader.into_iter().for_each(|id| session.remove_reader(id, outbox));
            let writer = writer.map(|id| session.remove_writer(id, outbox));
            let closing = writer.map(|id| session.ask(Query::CloseWriter(id)));
            asked.into_iter().chain(closing).for_each(|request| session.abandon(request));
        });
    }
}
