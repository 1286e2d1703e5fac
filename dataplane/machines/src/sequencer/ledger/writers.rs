//! The writers of a ledger: those whose close is not yet freed, and what is remembered of the rest.

use std::collections::VecDeque;
use std::ops::{Index, Range};

use rustc_hash::FxHashMap;
use tailrace_wire::limits::{ENTRIES_IN_FLIGHT_MAX, WRITERS_MAX};
use tailrace_wire::message::{Outcome, Span};
use tailrace_wire::record::EntryRange;
use tailrace_wire::{
    Attempt, BatchNumber, Ending, EntryNumber, LinkId, Malformed, Message, OpenFrame, Opening,
    Outbox, StreamId, TokenNumber, ViewNumber, WriterId, take,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::catalog::Catalog;
use super::queue::Queue;

/// A dead client never comes for its outcomes, so the oldest go. That is 2.5 MiB.
const LEFT_OUTCOMES_MAX: usize = 4 * ENTRIES_IN_FLIGHT_MAX;

/// A writer that has been closed.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Closed {
    pub writer: WriterId,
    /// Its last entry in the log.
    pub last: EntryNumber,
    /// An [`Ending`].
    pub ending: u32,
    pub token: TokenNumber,
}

/// An outcome that its client had not confirmed when the writer expired.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LeftOutcome {
    writer: WriterId,
    outcome: Outcome,
}

/// The end of an entry, as a number and as a place in its writer's queue.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct EntryEnd {
    pub entry: EntryNumber,
    pub byte: usize,
}

/// What is known of a writer's client. It holds within one view, and so is in no image.
#[derive(Default)]
struct Session {
    /// The leader takes no more of its entries, and will close it.
    is_closing: bool,
    /// The leader's sweeps since a link last spoke for it.
    unattended_sweeps: u8,
    /// Its latest attempt, the link that this came by, and the last outcome sent there.
    attempt: Attempt,
    route: Option<LinkId>,
    revealed: EntryNumber,
    /// Its client counts the sequencers' word on an outcome itself.
    counts_outcomes: bool,
}

/// Its entries are admitted, then ordered, then freed, each in the order of their numbers.
#[derive(Default)]
pub(crate) struct Writer {
    queue: Queue,
    admitted: EntryNumber,
    ordered: EntryEnd,
    freed: EntryEnd,
    /// Its close has been applied. Entries past `ordered` will never be.
    ending: Option<Ending>,
    /// The stream that it has to itself, or [`StreamId::LOG`].
    stream: StreamId,
    token: TokenNumber,
    /// Of eager entries, until the client confirms them.
    outcomes: VecDeque<(BatchNumber, Outcome)>,
    session: Session,
}

impl Writer {
    /// One whose entries through `last` are all freed.
    fn after(last: EntryNumber) -> Self {
        let end = EntryEnd { entry: last, byte: 0 };
        Self { admitted: last, ordered: end, freed: end, ..Self::default() }
    }

    fn as_closed(&self, writer: WriterId) -> Option<Closed> {
        Some(Closed {
            writer,
            last: self.ordered.entry,
            ending: self.ending? as u32,
            token: self.token,
        })
    }

    #[inline]
    pub fn admitted(&self) -> EntryNumber {
        self.admitted
    }

    #[inline]
    pub fn ordered(&self) -> EntryEnd {
        self.ordered
    }

    #[inline]
    pub fn freed(&self) -> EntryEnd {
        self.freed
    }

    #[inline]
    pub fn stream(&self) -> StreamId {
        self.stream
    }

    #[inline]
    pub fn attempt(&self) -> Attempt {
        self.session.attempt
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.ending.is_none()
    }

    #[inline]
    pub fn is_closing(&self) -> bool {
        self.session.is_closing
    }

    /// Some unfreed bytes, in slices of whole entries.
    #[inline]
    pub fn slices(&self, bytes: Range<usize>) -> impl Iterator<Item = &[u8]> {
        self.queue.slices(bytes)
    }

    /// Has admission refuse all further entries.
    pub fn begin_closing(&mut self) {
        self.session.is_closing = true;
    }

    /// Takes note that `link` speaks for it.
    pub fn attach(&mut self, link: LinkId) {
        self.session.route = Some(link);
    }

    /// Takes note that `link` no longer speaks for it.
    pub fn release(&mut self, link: LinkId) {
        self.session.route.take_if(|route| *route == link);
    }

    pub fn is_attended(&self, is_open: impl Fn(LinkId) -> bool) -> bool {
        self.session.route.is_some_and(is_open)
    }

    /// Returns how many sweeps in a row have now found it unattended.
    pub fn sweep(&mut self, is_open: impl Fn(LinkId) -> bool) -> u8 {
        let sweeps = self.session.unattended_sweeps.saturating_add(1);
        self.session.unattended_sweeps = if self.is_attended(is_open) { 0 } else { sweeps };
        self.session.unattended_sweeps
    }

    /// Takes note of an append that is being acknowledged. Returns whether it begins a new attempt.
    #[inline]
    pub fn handle_append(
        &mut self,
        link: LinkId,
        attempt: Attempt,
        confirmed: EntryNumber,
    ) -> bool {
        assert!(attempt >= self.session.attempt, "an earlier attempt's appends are dropped");
        while self.outcomes.pop_front_if(|(_, outcome)| outcome.entry <= confirmed).is_some() {}
        self.session.route = Some(link);
        let is_new = std::mem::replace(&mut self.session.attempt, attempt) < attempt;
        if is_new {
            // Outcomes may have been lost with the last attempt's link.
            self.session.revealed = confirmed;
        }
        is_new
    }

    /// Whether its client is told of outcomes by each sequencer, before they are final.
    #[inline]
    pub fn counts_outcomes(&self) -> bool {
        self.session.counts_outcomes
    }

    /// Returns whether that is news.
    #[inline]
    pub fn begin_counting_outcomes(&mut self) -> bool {
        !std::mem::replace(&mut self.session.counts_outcomes, true)
    }

    /// Sends its client the outcomes of the batches `through` this one that it has not been sent.
    pub fn reveal(
        &mut self,
        view: ViewNumber,
        head: &impl Message,
        through: BatchNumber,
        outbox: &mut dyn Outbox,
    ) {
        let Session { route: Some(link), revealed, .. } = &mut self.session else { return };
        let unrevealed = self.outcomes.partition_point(|(_, outcome)| outcome.entry <= *revealed);
        let buffer = outbox.buffer(*link);
        let frame = OpenFrame::begin(buffer, view, head);
        for (_, outcome) in
            self.outcomes.range(unrevealed..).take_while(|(batch, _)| *batch <= through)
        {
            buffer.extend_from_slice(outcome.as_bytes());
            *revealed = outcome.entry;
        }
        frame.finish_unless_empty(buffer);
    }

    /// What placing works on: its bytes, how far they are ordered, and its outcomes.
    #[inline]
    pub(super) fn for_placing(
        &mut self,
    ) -> (&mut Queue, &mut EntryEnd, &mut VecDeque<(BatchNumber, Outcome)>) {
        (&mut self.queue, &mut self.ordered, &mut self.outcomes)
    }
}

#[derive(Default)]
pub(crate) struct Writers {
    by_id: FxHashMap<WriterId, Writer>,
    /// The writers that closed lately, for a close that is asked again.
    closed: VecDeque<Closed>,
    left_outcomes: VecDeque<LeftOutcome>,
    /// The memory that all their queues take.
    held_bytes: usize,
}

impl Index<WriterId> for Writers {
    type Output = Writer;

    #[inline]
    fn index(&self, id: WriterId) -> &Writer {
        &self.by_id[&id]
    }
}

impl Writers {
    #[inline]
    pub fn get(&self, id: WriterId) -> Option<&Writer> {
        self.by_id.get(&id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: WriterId) -> Option<&mut Writer> {
        self.by_id.get_mut(&id)
    }

    #[inline]
    pub fn get_open(&self, id: WriterId) -> Option<&Writer> {
        self.get(id).filter(|writer| writer.is_open())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&WriterId, &mut Writer)> {
        self.by_id.iter_mut()
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn get_closed(&self, id: WriterId) -> Option<Closed> {
        let freed = || self.closed.iter().rfind(|closed| closed.writer == id).copied();
        self.by_id.get(&id).and_then(|writer| writer.as_closed(id)).or_else(freed)
    }

    /// The token that it was opened with. `None` if the writer is not remembered.
    #[inline]
    pub fn token_of(&self, id: WriterId) -> Option<TokenNumber> {
        self.get(id)
            .map(|writer| writer.token)
            .or_else(|| self.get_closed(id).map(|closed| closed.token))
    }

    /// Those of an expired writer that its client may have missed.
    pub fn outcomes_of(&self, id: WriterId) -> Vec<Outcome> {
        let unfreed = self.by_id.get(&id).into_iter().flat_map(|writer| &writer.outcomes);
        let left = self.left_outcomes.iter().filter(|left| left.writer == id);
        unfreed.map(|(_, outcome)| *outcome).chain(left.map(|left| left.outcome)).collect()
    }

    pub fn open(&mut self, id: WriterId, opening: Opening) {
        self.by_id.insert(
            id,
            Writer { stream: opening.stream, token: opening.token, ..Writer::after(opening.last) },
        );
    }

    pub fn close(&mut self, id: WriterId, ending: Ending) {
        let writer = self.get_mut(id).expect("the batch was checked");
        assert!(writer.is_open(), "a writer closes once");
        writer.ending = Some(ending);
    }

    /// Takes a writer's next entries. Returns the first and the last, and their place in its queue.
    #[inline]
    pub fn admit(
        &mut self,
        id: WriterId,
        entries: EntryRange,
    ) -> (EntryNumber, EntryNumber, Range<usize>) {
        let writer = self.by_id.get_mut(&id).filter(|writer| writer.is_open());
        let writer = writer.expect("only an open writer's entries are admitted");
        assert!(entries.entries > 0, "a duplicate is not admitted");
        assert!(writer.ordered.entry <= writer.admitted, "only admitted entries are ordered");
        let (first, start) = (writer.admitted.next(), writer.queue.end());
        self.held_bytes -= writer.queue.capacity_bytes();
        writer.queue.push(entries.bytes);
        self.held_bytes += writer.queue.capacity_bytes();
        writer.admitted = writer.admitted.plus(entries.entries);
        (first, writer.admitted, start..writer.queue.end())
    }

    #[inline]
    pub fn free_entries(&mut self, id: WriterId, through: EntryEnd) {
        let writer = self.by_id.get_mut(&id).expect("its close comes in a later batch");
        writer.freed = through;
        self.held_bytes -= writer.queue.capacity_bytes();
        writer.queue.free_below(through.byte);
        self.held_bytes += writer.queue.capacity_bytes();
    }

    pub fn free_closed(&mut self, id: WriterId) {
        let writer = self.by_id.remove(&id).expect("a writer closes once");
        self.held_bytes -= writer.queue.capacity_bytes();
        if self.closed.len() == WRITERS_MAX {
            self.closed.pop_front();
        }
        self.closed.extend(writer.as_closed(id));
        if writer.ending == Some(Ending::Expired) {
            let left = &mut self.left_outcomes;
            let outcomes = writer.outcomes.into_iter();
            left.extend(outcomes.map(|(_, outcome)| LeftOutcome { writer: id, outcome }));
            left.drain(..left.len().saturating_sub(LEFT_OUTCOMES_MAX));
        }
    }

    pub fn forget_sessions(&mut self) {
        self.by_id.values_mut().for_each(|writer| writer.session = Session::default());
    }

    /// The three counts that `restore` needs, of what `save` writes.
    pub fn saved_counts(&self, last_writer: WriterId) -> [u64; 3] {
        let writers = self.by_id.keys().filter(|&&id| id <= last_writer).count();
        [self.closed.len(), self.left_outcomes.len(), writers].map(|count| count as u64)
    }

    /// Saves them as of the `freed` batch, when `last_writer` was the last to have been opened.
    pub fn save(&self, freed: BatchNumber, last_writer: WriterId, bytes: &mut Vec<u8>) {
        let mut writers = Vec::from_iter(self.by_id.iter().filter(|(id, _)| **id <= last_writer));
        writers.sort_unstable_by_key(|(id, _)| **id);
        self.closed.iter().for_each(|closed| bytes.extend_from_slice(closed.as_bytes()));
        self.left_outcomes.iter().for_each(|left| bytes.extend_from_slice(left.as_bytes()));
        for (&id, writer) in writers {
            let outcomes = writer.outcomes.iter().filter(|(batch, _)| *batch <= freed);
            bytes.extend_from_slice(Span { writer: id, last: writer.freed.entry }.as_bytes());
            bytes.extend_from_slice([outcomes.clone().count() as u32, writer.token.0].as_bytes());
            outcomes.for_each(|(_, outcome)| bytes.extend_from_slice(outcome.as_bytes()));
        }
    }

    pub fn restore(
        bytes: &mut &[u8],
        [closed, left, writers]: [u64; 3],
        freed: BatchNumber,
        catalog: &Catalog,
    ) -> Result<Self, Malformed> {
        let closed = (0..closed).map(|_| take(bytes)).collect::<Result<_, _>>()?;
        let left_outcomes = (0..left).map(|_| take(bytes)).collect::<Result<_, _>>()?;
        let mut by_id = FxHashMap::default();
        for _ in 0..writers {
            let (Span { writer, last }, outcomes, token) =
                (take(bytes)?, take::<u32>(bytes)?, take(bytes)?);
            let outcomes = (0..outcomes).map(|_| Ok((freed, take(bytes)?)));
            let outcomes = outcomes.collect::<Result<_, _>>()?;
            by_id.insert(writer, Writer { outcomes, token, ..Writer::after(last) });
        }
        for (id, stream) in catalog.from(StreamId::LOG) {
            by_id.entry(stream.facts.owner).and_modify(|owner| owner.stream = id);
        }
        Ok(Self { by_id, closed, left_outcomes, held_bytes: 0 })
    }
}
