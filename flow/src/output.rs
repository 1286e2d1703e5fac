//! What a task gives, on its way into entries.
//!
//! Every output is counted, and one that the last commit has counted is dropped. That is all that a
//! replay needs. Signals are not counted: they are sent whenever a pipe has been told otherwise.

use std::collections::VecDeque;
use std::ops::Range;

use tailrace_wire::record::{Draft, Extras};
use tailrace_wire::{Position, RequestId, StreamId};
use zerocopy::IntoBytes;

use crate::batch::{HEAD_BYTES, Head, ITEM_BYTES, Item, Sent, Signal};
use crate::envelope::{Envelope, Role};
use crate::progress::{Commit, Demand, Facts, InputPosition, Progress};
use crate::{Revision, Tuning};

const ENTRY_RECORDS_MAX: usize = 4096;
const ENTRY_ROWS_MAX: usize = 1024;

pub(crate) enum RowChange {
    Put(Box<[u8]>),
    /// By its key.
    Delete(Box<[u8]>),
}

/// With the id of its write.
pub(crate) type Row = (RequestId, RowChange);

/// This task's end of a channel.
pub(crate) struct Pipe {
    pub task: usize,
    pub inbox: StreamId,
    pub channel: usize,
    /// The operators at its ends, and whether they switch together to the task's revision.
    pub edge: [usize; 2],
    pub has_markers: bool,
    pub has_positions: bool,
    /// The last of these two that the receiver has committed.
    pub seen_bytes: u64,
    pub demand: Demand,
    told: Option<Signal>,
    batch: Vec<u8>,
}

/// A record whose key, extras and value follow each other in its entry's bytes.
struct Placed {
    stream: StreamId,
    bytes: Range<usize>,
    key_bytes: Option<usize>,
    extras_bytes: usize,
    is_null: bool,
}

#[derive(Default)]
pub(crate) struct Entry {
    bytes: Vec<u8>,
    records: Vec<Placed>,
    /// To be put into a table first.
    pub rows: Vec<Row>,
    pub commit: Option<Commit>,
}

pub(crate) struct Output {
    pub progress: Progress,
    pub signal: Signal,
    /// A table sink's next write has no lower id. Every replay comes to the same.
    pub next_request: RequestId,
    /// The next commit. Its progress is the last one's, until an entry is sealed.
    pub commit: Commit,
    pub pipes: Vec<Pipe>,
    pub sealed: VecDeque<Entry>,
    open: Entry,
    /// With those of the batches and rows.
    open_bytes: usize,
    /// Whether the next entry has to have a commit.
    pub needs_commit: bool,
    is_precise: bool,
    tuning: Tuning,
}

impl Pipe {
    pub fn new(task: usize, inbox: StreamId, channel: usize, edge: [usize; 2]) -> Self {
        Self {
            task,
            inbox,
            channel,
            edge,
            has_markers: false,
            has_positions: false,
            seen_bytes: 0,
            demand: Demand::NONE,
            told: None,
            batch: Vec::new(),
        }
    }

    /// What it is to carry of its task's signal.
    #[inline]
    fn part_of(&self, signal: Signal) -> Signal {
        Signal {
            revision: if self.has_markers { signal.revision } else { Revision(0) },
            position: if self.has_positions { signal.position } else { Position(0) },
            ..signal
        }
    }

    #[inline]
    fn put(&mut self, item: &Item) {
        self.batch.resize(self.batch.len().max(HEAD_BYTES), 0);
        item.put(&mut self.batch);
    }

    fn close(&mut self, sent: &mut Sent, entry: &mut Entry) {
        if !self.batch.is_empty() {
            sent.bytes += self.batch.len() as u64;
            self.batch[..HEAD_BYTES]
                .copy_from_slice(Head::new(self.channel as u32, *sent).as_bytes());
            entry.push(Draft::new(self.inbox, None, &self.batch));
            self.batch.clear();
        }
    }
}

impl Entry {
    #[inline]
    pub fn push(&mut self, Draft { stream, key, value, extras }: Draft) {
        let start = self.bytes.len();
        for part in [key.unwrap_or_default(), extras.encoded, value] {
            self.bytes.extend_from_slice(part);
        }
        self.records.push(Placed {
            stream,
            bytes: start..self.bytes.len(),
            key_bytes: key.map(<[u8]>::len),
            extras_bytes: extras.encoded.len(),
            is_null: extras.is_null,
        });
    }

    pub fn drafts(&self) -> impl ExactSizeIterator<Item = Draft<'_>> + Clone {
        self.records.iter().map(|record| {
            let (key, rest) =
                self.bytes[record.bytes.clone()].split_at(record.key_bytes.unwrap_or(0));
            let (encoded, value) = rest.split_at(record.extras_bytes);
            let extras = Extras { encoded, is_null: record.is_null };
            Draft { stream: record.stream, key: record.key_bytes.map(|_| key), value, extras }
        })
    }
}

impl InputPosition {
    /// No write that a table sink makes from here on has a lower id.
    fn request(self) -> RequestId {
        RequestId(self.offset.0 << 16 | u64::from(self.item))
    }
}

impl Facts {
    /// No replay makes a write with a lower id, once this is committed.
    pub fn request_floor(&self) -> RequestId {
        self.next_request.max(self.progress.input_position.request())
    }
}

impl Output {
    pub fn new(pipes: Vec<Pipe>, is_precise: bool, tuning: Tuning) -> Self {
        let (progress, signal, commit, sealed, open, open_bytes, needs_commit) = Default::default();
        Self {
            progress,
            signal,
            next_request: RequestId(0),
            commit,
            pipes,
            sealed,
            open,
            open_bytes,
            needs_commit,
            is_precise,
            tuning,
        }
    }

    #[inline]
    pub fn is_replaying(&self) -> bool {
        self.progress < self.commit.facts.progress
    }

    #[inline]
    pub fn count_input(&mut self) {
        self.commit.facts.counts.records_in += u64::from(!self.is_replaying());
    }

    #[inline]
    pub fn count_ahead(&mut self, change: i64) {
        if change != 0 && !self.is_replaying() {
            let count = &mut self.commit.facts.counts.ahead;
            *count = count.saturating_add_signed(change);
        }
    }

    /// Counts an output. Returns whether it is new.
    #[inline]
    fn admit(&mut self, bytes: usize) -> bool {
        if self.open_bytes >= self.tuning.entry_bytes
            || self.open.records.len() >= ENTRY_RECORDS_MAX
            || self.open.rows.len() >= ENTRY_ROWS_MAX
        {
            self.seal_at(true);
        }
        let is_new = !self.is_replaying();
        self.progress.outputs += 1;
        self.open_bytes += if is_new { bytes + 1 } else { 0 };
        is_new
    }

    #[inline]
    pub fn record(&mut self, draft: Draft) {
        if self.admit(draft.key.map_or(0, <[u8]>::len) + draft.value_bytes()) {
            self.commit.facts.counts.records_out += 1;
            self.open.push(draft);
        }
    }

    pub fn row(&mut self, change: RowChange) {
        let (RowChange::Put(bytes) | RowChange::Delete(bytes)) = &change;
        let is_new = self.admit(bytes.len());
        let request = self.next_request.max(self.progress.input_position.request());
        self.next_request = request.next();
        if is_new {
            self.commit.facts.counts.records_out += 1;
            self.open.rows.push((request, change));
        }
    }

    pub fn error(&mut self, stream: StreamId, value: &[u8]) {
        if self.admit(value.len()) {
            self.commit.facts.counts.errors += 1;
            self.open.push(Draft::new(stream, None, value));
        }
    }

    /// An error that no replay would come to again.
    pub fn notice(&mut self, stream: StreamId, value: &[u8]) {
        self.commit.facts.counts.errors += 1;
        self.open.push(Draft::new(stream, None, value));
        (self.open_bytes, self.needs_commit) = (self.open_bytes + value.len(), true);
    }

    #[inline]
    pub fn send(&mut self, pipe: usize, envelope: &Envelope, packed: &[u8]) {
        let bytes = ITEM_BYTES
            + envelope.key.map_or(0, <[u8]>::len)
            + envelope.extras.encoded.len()
            + packed.len();
        if !self.admit(bytes) {
            return;
        }
        let (sent, pipe) = (&mut self.commit.sent[pipe], &mut self.pipes[pipe]);
        if pipe.batch.len() + bytes > self.tuning.batch_bytes {
            pipe.close(sent, &mut self.open);
        }
        let signal = pipe.part_of(self.signal);
        let turns = |signal: &Signal| (signal.drains, signal.revision, signal.idle);
        match pipe.told.as_mut().filter(|told| turns(told) == turns(&signal)) {
            Some(told) => told.watermark = signal.watermark,
            None => {
                pipe.told = Some(signal);
                pipe.put(&Item::Signal(signal));
            }
        }
        pipe.put(&Item::Record { envelope: *envelope, watermark: signal.watermark, packed });
        if let (Some(told), Role::Withdrawal(_)) = (&mut pipe.told, envelope.role) {
            told.is_mid_change = 1;
        }
        sent.records += 1;
        self.commit.facts.counts.records_out += u64::from(envelope.role.has_value());
    }

    /// Whether it may take another step. It keeps within a window of what each receiver has read. A
    /// marker may be waiting for the end of this step, and a receiver for the marker: it
    /// `is_urgent` then.
    pub fn has_room(&self, is_urgent: bool) -> bool {
        let is_near = |(pipe, sent): (&Pipe, &Sent)| {
            sent.bytes.saturating_sub(pipe.seen_bytes) < self.tuning.window_bytes
        };
        self.sealed.len() < 2
            && (is_urgent
                || self.is_replaying()
                || self.pipes.iter().zip(&self.commit.sent).all(is_near))
    }

    /// Whether anybody is waiting for something that is not sealed.
    pub fn has_news(&self) -> bool {
        let is_behind = |pipe: &Pipe| pipe.told != Some(pipe.part_of(self.signal));
        self.open_bytes > 0
            || self.needs_commit
            || !self.is_replaying() && self.pipes.iter().any(is_behind)
    }

    /// Whether it has ended a drain or switched, which no replay may take back.
    pub fn has_turned(&self) -> bool {
        self.signal.drains > self.commit.facts.drains
            || self.signal.revision > self.commit.facts.revision
    }

    /// Between two pieces of work.
    pub fn seal(&mut self) {
        self.seal_at(false);
    }

    fn seal_at(&mut self, is_mid_work: bool) {
        let is_replaying = self.is_replaying();
        for (pipe, sent) in self.pipes.iter_mut().zip(&mut self.commit.sent) {
            let mut signal = pipe.part_of(self.signal);
            if let Some(told) = pipe.told.filter(|_| is_mid_work) {
                signal.is_mid_change |= told.is_mid_change;
            }
            if !is_replaying && pipe.told.replace(signal) != Some(signal) {
                pipe.put(&Item::Signal(signal));
            }
            pipe.close(sent, &mut self.open);
        }
        let (Signal { drains, revision, watermark, idle, .. }, has_turned) =
            (self.signal, self.has_turned());
        let facts = &mut self.commit.facts;
        if self.is_precise
            | has_turned
            | std::mem::take(&mut self.needs_commit)
            | !self.open.rows.is_empty()
        {
            facts.progress = facts.progress.max(self.progress);
            (facts.drains, facts.revision) =
                (facts.drains.max(drains), facts.revision.max(revision));
            (facts.watermark, facts.idle) = (facts.watermark.max(watermark), idle);
            facts.next_request = facts.next_request.max(self.next_request);
            self.open.commit = Some(self.commit.clone());
        }
        assert!(!self.has_turned(), "a drain or a switch is committed with its signal");
        assert!(self.open.rows.is_empty() || self.open.commit.is_some(), "rows need a commit");
        self.open_bytes = 0;
        self.sealed.push_back(std::mem::take(&mut self.open));
    }
}
