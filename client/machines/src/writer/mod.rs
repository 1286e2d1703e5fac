//! One writer: it numbers entries, keeps them until they are complete, and sends them again
//! with the same numbers whenever a link breaks or the view changes.

mod kept;
mod split;

use std::collections::{BTreeMap, VecDeque};

use tailrace_wire::limits::{ENTRIES_IN_FLIGHT_MAX, KIB, MIB};
use tailrace_wire::message::{Append, EagerAppend, Outcome, Placed};
use tailrace_wire::record::{Draft, check_entry, encode_entry, set_condition, set_origin};
use tailrace_wire::{
    Attempt, EntryNumber, Level, Malformed, Offset, Outbox, Position, Refusal, Timestamp, WriterId,
};
use tracing::debug;

use self::kept::KeptBytes;
use self::split::Way;
use crate::{Failure, Fanout, FencingToken, Query, Routes, Topic};

const IN_FLIGHT_BYTES_MAX: usize = 4 * MIB;
/// The most that one message carries, unless one entry alone is larger.
const MESSAGE_BYTES: usize = 128 * KIB;
/// Split entries gather for longer, since the sequencers pay for each send and not for its payloads.
const SPLIT_SEND_BYTES: usize = 4 * MESSAGE_BYTES;

/// What is known of an entry whose append failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It never left the client, or its writer was closed without it.
    NotWritten,
    /// Some sequencer may hold it. Only the writer's close can tell.
    Unknown,
}

/// How an entry is to be appended. The default is lazy and inline.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub eager: bool,
    pub split: bool,
    /// The offset that its first record must get. That makes it eager and inline.
    pub condition: Option<Offset>,
    /// Of an entry from a backup.
    pub origin: Option<(Position, Timestamp)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Submitted {
    pub entry: EntryNumber,
    /// Whether it brought what waits to be sent up to a message's worth.
    pub fills_message: bool,
}

struct Entry {
    /// Where its bytes end, among all that the writer ever had.
    end: usize,
    /// A later outcome is no proof that this one has come: an agent may have dropped it.
    awaits_outcome: bool,
    way: Way,
    /// A bit for each replica that has yet to keep its payload, in this attempt.
    awaits_payload_buffers: u8,
}

pub struct Writer {
    /// What the sequencers know it as. It changes if it expires and is reopened.
    id: WriterId,
    pub fencing_token: FencingToken,
    /// If not, its close is the end of it, and so settles what it has written.
    pub may_reopen: bool,
    /// Whose news its own count as.
    pub topic: Topic,
    /// It sends nothing while it is being reopened or closed.
    awaits_leader: bool,
    /// The entries after `complete`.
    entries: VecDeque<Entry>,
    complete: EntryNumber,
    bytes: KeptBytes,
    complete_bytes: usize,
    /// The last entry that was to be split.
    last_split: EntryNumber,
    last_eager: EntryNumber,
    stubs: Vec<u8>,
    attempt: Attempt,
    /// The last entry sent in this attempt.
    sent: EntryNumber,
    ever_sent: EntryNumber,
    /// No later entry can be in the log.
    closed_after: EntryNumber,
    fanout: Fanout,
    admitted: EntryNumber,
    /// The eager entries whose outcome someone will take.
    outcomes: BTreeMap<EntryNumber, Option<Outcome>>,
    failure: Option<Failure>,
    ticks: u32,
    /// Whether the session has it listed for sending.
    pub(crate) listed: bool,
}

impl Writer {
    pub(crate) fn new(id: WriterId, targets: usize) -> Self {
        Self {
            id,
            fencing_token: FencingToken::default(),
            may_reopen: true,
            topic: Topic::Writer(id),
            awaits_leader: false,
            entries: VecDeque::new(),
            complete: EntryNumber(0),
            bytes: KeptBytes::default(),
            complete_bytes: 0,
            last_split: EntryNumber(0),
            last_eager: EntryNumber(0),
            stubs: Vec::new(),
            attempt: Attempt(1),
            sent: EntryNumber(0),
            ever_sent: EntryNumber(0),
            closed_after: EntryNumber::MAX,
            fanout: Fanout::new(targets),
            admitted: EntryNumber(0),
            outcomes: BTreeMap::new(),
            failure: None,
            ticks: 0,
            listed: false,
        }
    }

    pub fn id(&self) -> WriterId {
        self.id
    }

    /// The number of the last entry that was submitted.
    #[inline]
    pub fn last(&self) -> EntryNumber {
        self.complete.plus(self.entries.len() as u64)
    }

    /// The last entry that is complete. All before it are too.
    #[inline]
    pub fn complete(&self) -> EntryNumber {
        self.complete
    }

    /// Why the writer takes no more entries.
    #[inline]
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.entries.len() < ENTRIES_IN_FLIGHT_MAX
            && self.end() - self.complete_bytes < IN_FLIGHT_BYTES_MAX
    }

    /// Whether half its room is left.
    #[inline]
    pub fn is_half_empty(&self) -> bool {
        self.entries.len() < ENTRIES_IN_FLIGHT_MAX / 2
            && self.end() - self.complete_bytes < IN_FLIGHT_BYTES_MAX / 2
    }

    /// How the append of `entry` ended, if it has.
    #[inline]
    pub fn result(&self, entry: EntryNumber) -> Option<Result<(), (Failure, Fate)>> {
        if entry <= self.complete {
            return Some(Ok(()));
        }
        let fate = if entry <= self.ever_sent.min(self.closed_after) {
            Fate::Unknown
        } else {
            Fate::NotWritten
        };
        self.failure.clone().map(|failure| Err((failure, fate)))
    }

    /// The outcome of an eager entry that is complete. For one that is not, discards it.
    pub fn take_outcome(&mut self, entry: EntryNumber) -> Option<Outcome> {
        self.outcomes.remove(&entry).flatten()
    }

    #[inline]
    fn end(&self) -> usize {
        self.bytes.end()
    }

    #[inline]
    fn end_of(&self, entry: EntryNumber) -> usize {
        match entry.since(self.complete) {
            0 => self.complete_bytes,
            ahead => self.entries[ahead as usize - 1].end,
        }
    }

    #[inline]
    pub(crate) fn submit<'a>(
        &mut self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>> + Clone,
        Terms { eager, split, condition, origin }: Terms,
    ) -> Option<Result<Submitted, Failure>> {
        if let Some(failure) =
            check_entry(drafts.clone()).err().map(Failure::Refused).or_else(|| self.failure.clone())
        {
            return Some(Err(failure));
        }
        if !self.has_room() {
            return None;
        }
        let (eager, split) = (eager || condition.is_some(), split && condition.is_none());
        let send_bytes = if split { SPLIT_SEND_BYTES } else { MESSAGE_BYTES };
        let (full_at, start) = (self.end_of(self.sent) + send_bytes, self.end());
        let bytes = self.bytes.back();
        let at = bytes.len();
        encode_entry(bytes, drafts, eager);
        if let Some(offset) = condition {
            set_condition(&mut bytes[at..], offset);
        }
        if let Some(origin) = origin {
            set_origin(&mut bytes[at..], origin);
        }
        let way = if split { Way::Unchosen } else { Way::Inline };
        self.entries.push_back(Entry {
            end: self.end(),
            awaits_outcome: eager,
            way,
            awaits_payload_buffers: 0,
        });
        if split {
            self.last_split = self.last();
        }
        if eager {
            self.last_eager = self.last();
            self.outcomes.insert(self.last(), None);
        }
        Some(Ok(Submitted {
            entry: self.last(),
            fills_message: start < full_at && full_at <= self.end(),
        }))
    }

    #[inline]
    pub(crate) fn has_unsent(&self) -> bool {
        self.sent < self.last() && self.failure.is_none() && !self.awaits_leader
    }

    /// Sends one message to every target, whose links must have room. Returns false if it has to
    /// wait for others.
    #[inline]
    pub(crate) fn transmit(&mut self, routes: &mut Routes, outbox: &mut dyn Outbox) -> bool {
        let (first, start) = (self.sent.next(), self.end_of(self.sent));
        let end = self.bytes.contiguous_end(start).min(start + MESSAGE_BYTES);
        let fitting = self.entries.partition_point(|entry| entry.end <= end);
        let mut last = self.complete.plus(fitting as u64).max(first);
        let records = if self.last_split < first {
            self.records(first, last)
        } else if let Some(through) = self.transmit_payloads(first, last, routes, outbox) {
            last = through;
            &self.stubs
        } else {
            return false;
        };
        let (view, confirmed) = (routes.cluster.view.number, self.complete);
        let append = Append { writer: self.id, attempt: self.attempt, first, confirmed };
        let is_eager = self.last_eager >= first && routes.cluster.level >= Level::DIRECT_FINALITY;
        routes.appends().for_each(|link| match is_eager {
            true => outbox.send_bulk(link, view, &EagerAppend { append }, &[records]),
            false => outbox.send_bulk(link, view, &append, &[records]),
        });
        (self.sent, self.ever_sent) = (last, self.ever_sent.max(last));
        true
    }

    #[inline]
    fn records(&self, first: EntryNumber, last: EntryNumber) -> &[u8] {
        self.bytes.get(self.end_of(EntryNumber(first.0 - 1))..self.end_of(last))
    }

    #[inline]
    pub(crate) fn handle_admitted(
        &mut self,
        target: usize,
        through: EntryNumber,
    ) -> Result<(), Malformed> {
        self.expect_sent(through)?;
        if let Some(through) = self.fanout.handle_admitted(target, through) {
            self.admitted = self.admitted.max(through);
            self.advance();
        }
        Ok(())
    }

    pub(crate) fn handle_placed(
        &mut self,
        target: usize,
        placed: Placed,
        outcome: Outcome,
    ) -> Result<(), Malformed> {
        self.expect_sent(outcome.entry)?;
        match self.fanout.handle_placed(target, placed, outcome.entry) {
            true => self.handle_outcome(outcome),
            false => Ok(()),
        }
    }

    /// An outcome is final, so every sequencer holds its entry and all before it.
    pub(crate) fn handle_outcome(&mut self, outcome: Outcome) -> Result<(), Malformed> {
        self.expect_sent(outcome.entry)?;
        self.outcomes.entry(outcome.entry).and_modify(|slot| *slot = Some(outcome));
        if let Some(index) = outcome.entry.since(self.complete).checked_sub(1) {
            self.entries[index as usize].awaits_outcome = false;
        }
        self.admitted = self.admitted.max(outcome.entry);
        self.advance();
        Ok(())
    }

    #[inline]
    fn expect_sent(&self, entry: EntryNumber) -> Result<(), Malformed> {
        (entry <= self.ever_sent).then_some(()).ok_or(Malformed("an answer to an entry never sent"))
    }

    #[inline]
    fn advance(&mut self) {
        while self.failure.is_none()
            && self.complete < self.admitted
            && let Some(entry) = self
                .entries
                .pop_front_if(|entry| !entry.awaits_outcome && entry.awaits_payload_buffers == 0)
        {
            (self.complete, self.complete_bytes, self.ticks) = (self.complete.next(), entry.end, 0);
        }
        self.sent = self.sent.max(self.complete);
        self.bytes.drop_below(self.complete_bytes);
    }

    /// What is left of an earlier attempt may well be refused, for the gap before it. Returns what to ask the
    /// leader, if the writer may have expired or has to be closed.
    pub(crate) fn handle_refused(&mut self, attempt: Attempt, refusal: Refusal) -> Option<Query> {
        if attempt != self.attempt || self.awaits_leader || self.failure.is_some() {
            return None;
        }
        let query = match refusal {
            Refusal::WriterClosed if self.may_reopen => {
                Query::ReopenWriter(self.id, self.fencing_token)
            }
            // Only the leader knows of quotas, so a follower may have the entry, and would order it after a failover.
            Refusal::OverQuota => Query::CloseWriter(self.id),
            _ => {
                self.fail(Failure::Refused(refusal));
                return None;
            }
        };
        self.awaits_leader = true;
        Some(query)
    }

    /// It has been closed for its quota, with the entries through `last` in the log and no others.
    pub(crate) fn handle_closed(&mut self, last: EntryNumber) {
        if (self.complete..=self.ever_sent).contains(&last) {
            (self.admitted, self.closed_after) = (last, last);
            self.entries.iter_mut().for_each(Entry::forget_payload_buffer);
            self.advance();
        }
        self.fail(Failure::Refused(Refusal::OverQuota));
    }

    /// Goes on as the writer `id`. The expired one has all entries through `last` in the log.
    pub(crate) fn handle_reopened(
        &mut self,
        id: WriterId,
        last: EntryNumber,
        outcomes: &[Outcome],
        targets: usize,
    ) {
        debug!(name: "WriterReopened", "a writer goes on under a new id");
        let is_sound = (self.complete..=self.ever_sent).contains(&last)
            && outcomes
                .iter()
                .all(|&outcome| outcome.entry <= last && self.handle_outcome(outcome).is_ok());
        if !is_sound {
            return self.fail(Failure::Refused(Refusal::WriterClosed));
        }
        self.admitted = last;
        self.entries.iter_mut().for_each(Entry::forget_payload_buffer);
        self.advance();
        // The sequencers keep only so many outcomes of expired writers.
        if self.complete < last {
            self.fail(Failure::Refused(Refusal::WriterClosed));
        }
        if self.failure.is_none() {
            (self.id, self.awaits_leader) = (id, false);
            self.start_afresh(targets);
        }
    }

    pub(crate) fn handle_down(&mut self) {
        (self.attempt, self.sent) = (self.attempt.next(), self.complete);
    }

    /// Returns whether a full disk was what had stopped it.
    pub(crate) fn resume(&mut self) -> bool {
        let stopped =
            self.failure.take_if(|failure| *failure == Failure::Refused(Refusal::DiskFull));
        stopped.inspect(|_| self.handle_down()).is_some()
    }

    /// Acknowledgements count only among the same targets, in the same view.
    pub(crate) fn start_afresh(&mut self, targets: usize) {
        self.handle_down();
        self.fanout = Fanout::new(targets);
    }

    pub(crate) fn waited_ticks(&self) -> u32 {
        self.ticks
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.entries.is_empty() && self.failure.is_none()
    }

    /// Returns whether the writer has now given up.
    pub(crate) fn handle_tick(&mut self, routes: &Routes) -> bool {
        self.ticks = if self.is_waiting() { self.ticks + 1 } else { 0 };
        routes
            .failure(routes.appends().chain(self.awaited_payload_buffers(routes)), self.ticks)
            .map(|failure| self.fail(failure))
            .is_some()
    }

    pub(crate) fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }
}
