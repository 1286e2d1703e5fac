//! One copy of a group's state, which follows the group's stream.
//!
//! A checkpoint comes some records after the offset that it is as of. So a new copy keeps the records that it reads until
//! it meets a checkpoint that is as of one of them, and then applies them from there. A group's first record is the
//! checkpoint of an empty state. If two workers found a group at once, the first counts.

use tailrace_client_machines::script::Context;
use tailrace_client_machines::{
    Absence, Answer, Extension, Failure, Merge, Query, ReadRange, Step,
};
use tailrace_wire::limits::{ENTRY_BYTES_MAX, VALUE_BYTES_MAX};
use tailrace_wire::record::{Record, Records};
use tailrace_wire::{Malformed, Monotonic, Offset, Position, RequestId, StreamId};
use tracing::debug;

use crate::command::{Command, Head};
use crate::state::{Grant, State};

/// Leaves room for the command's own fields.
const PART_BYTES: usize = VALUE_BYTES_MAX - 64;

/// A checkpoint, as the stream has it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Checkpoint {
    pub as_of: Offset,
    /// Of its last part.
    pub offset: Offset,
    pub position: Position,
}

/// The commands that are a checkpoint of this encoded state.
pub(crate) fn checkpoint_parts(state: &[u8], as_of: Offset) -> impl Iterator<Item = Command<'_>> {
    let parts = state.len().div_ceil(PART_BYTES) as u32;
    let numbered = (0..).zip(state.chunks(PART_BYTES));
    numbered.map(move |(part, bytes)| Command::Checkpoint { as_of, part, parts, bytes })
}

pub(crate) enum Event {
    /// With whether it has met every record that it names. Its grants are in [`Replica::grants`].
    Applied(Head, bool),
    /// The stream no longer leads on from this copy, so it starts anew. It will miss some commands.
    Restarted,
}

enum Phase {
    Closed,
    Asking(RequestId),
    Reading(RequestId, Merge),
}

pub(crate) struct Replica {
    stream: StreamId,
    phase: Phase,
    /// The stream's offsets when this copy began.
    first: Offset,
    tail: Offset,
    next: Offset,
    state: Option<State>,
    /// What it has read while it had no state, and the parts of a checkpoint so far.
    kept: Vec<u8>,
    parts: Vec<u8>,
    pub grants: Vec<Grant>,
    /// Of the last record.
    position: Position,
    /// A time here, and one that the group's clock had reached by then.
    clock: (Monotonic, u64),
    /// The latest that it has read, from the one that it has loaded on.
    pub checkpoint: Option<Checkpoint>,
    pub bytes_since_checkpoint: usize,
}

impl Replica {
    pub fn new(stream: StreamId) -> Self {
        Self {
            stream,
            phase: Phase::Closed,
            first: Offset(0),
            tail: Offset::MAX,
            next: Offset(0),
            state: None,
            kept: Vec::new(),
            parts: Vec::new(),
            grants: Vec::new(),
            position: Position(0),
            clock: (Monotonic::MAX, 0),
            checkpoint: None,
            bytes_since_checkpoint: 0,
        }
    }

    pub fn next_offset(&self) -> Offset {
        self.next
    }

    /// Every record that the group has admitted lies below this offset and this position.
    pub fn source_limit(&self) -> (Offset, Position) {
        (self.state.as_ref().map_or(Offset(0), State::frontier), self.position)
    }

    /// How far the group's clock has got by now, at least.
    pub fn clock_ns(&self, now: Monotonic) -> u64 {
        self.clock.1.saturating_add(now.since(self.clock.0))
    }

    /// Whether it has all that the stream had when it began.
    pub fn has_caught_up(&self) -> bool {
        self.next >= self.tail
    }

    /// `None` until it has caught up, and after that if nobody has founded the group.
    pub fn state(&self) -> Option<&State> {
        self.state.as_ref().filter(|_| self.has_caught_up())
    }

    /// Takes the stream's next command. Returns `None` if it has to wait. After a failure it goes on from where it was.
    pub fn poll<X: Extension>(
        &mut self,
        context: &mut Context<X>,
    ) -> Option<Result<Event, Failure>> {
        let result = self.step(context).transpose()?;
        if result.is_err() {
            self.close(context);
        }
        Some(result)
    }

    pub fn close<X: Extension>(&mut self, context: &mut Context<X>) {
        match std::mem::replace(&mut self.phase, Phase::Closed) {
            Phase::Closed => {}
            Phase::Asking(request) => context.session.abandon(request),
            Phase::Reading(reader, _) => context.session.remove_reader(reader, context.outbox),
        }
    }

    fn step<X: Extension>(&mut self, context: &mut Context<X>) -> Result<Option<Event>, Failure> {
        loop {
            let (reader, merge) = match &mut self.phase {
                Phase::Closed => {
                    self.phase = Phase::Asking(context.session.ask(Query::CheckTail(self.stream)));
                    continue;
                }
                Phase::Asking(request) => {
                    let Some(answer) = context.session.take_answer(*request) else {
                        return Ok(None);
                    };
                    let Answer::Tail(_, offsets) = answer? else { return Err(Failure::UNEXPECTED) };
                    if self.tail == Offset::MAX {
                        (self.first, self.next, self.tail) =
                            (offsets.start, offsets.start, offsets.end);
                    } else if self.next < offsets.start {
                        return Ok(Some(self.restart(context)));
                    }
                    let (stream, from) = (self.stream, self.next);
                    let range = ReadRange { stream, from, until: Offset::MAX, tail: Position::MAX };
                    let (reader, merge) = context.session.add_reader(range);
                    self.phase = Phase::Reading(reader, merge);
                    continue;
                }
                Phase::Reading(reader, merge) => (*reader, merge),
            };
            match context.session.read(reader, merge).transpose()? {
                None => return Ok(None),
                Some(Step::Ready(_)) => {
                    let Phase::Reading(_, mut merge) =
                        std::mem::replace(&mut self.phase, Phase::Closed)
                    else {
                        unreachable!("it has just read");
                    };
                    let event = self.handle_record(merge.take(), context.now);
                    self.phase = Phase::Reading(reader, merge);
                    if let Some(event) = event? {
                        return Ok(Some(event));
                    }
                }
                // A gap from before this copy began has taken nothing that it has applied.
                Some(Step::Skip(Absence::Lost, _, until)) if until <= self.tail => {
                    merge.take_skip();
                    self.next = until;
                }
                Some(_) => return Ok(Some(self.restart(context))),
            }
        }
    }

    fn restart<X: Extension>(&mut self, context: &mut Context<X>) -> Event {
        debug!(name: "GroupReloaded", stream = %self.stream, next = %self.next, "a worker loads its group's state again");
        self.close(context);
        *self = Self::new(self.stream);
        Event::Restarted
    }

    fn handle_record(
        &mut self,
        record: Record,
        now: Monotonic,
    ) -> Result<Option<Event>, Malformed> {
        let (header, (head, command)) = (record.header, Command::decode(record.value())?);
        let event = match &mut self.state {
            Some(state) => {
                self.grants.clear();
                let at = (header.offset, header.timestamp);
                Some(Event::Applied(head, state.apply(at, head, &command, &mut self.grants)))
            }
            None => {
                self.load(record, &command)?;
                None
            }
        };
        (self.next, self.position) = (header.offset.next(), header.position);
        if let Some(state) =
            self.state.as_ref().filter(|state| state.clock_ns() > self.clock_ns(now))
        {
            self.clock = (now, state.clock_ns());
        }
        match command {
            Command::Checkpoint { as_of, part, parts, .. }
                if part.checked_add(1) == Some(parts) =>
            {
                if self.state.is_some() && self.checkpoint.is_none_or(|last| last.as_of < as_of) {
                    let latest =
                        Checkpoint { as_of, offset: header.offset, position: header.position };
                    (self.checkpoint, self.bytes_since_checkpoint) = (Some(latest), 0);
                }
            }
            _ => self.bytes_since_checkpoint += record.bytes().len(),
        }
        Ok(event)
    }

    fn load(&mut self, record: Record, command: &Command) -> Result<(), Malformed> {
        let kept = self.kept.len();
        self.kept.extend_from_slice(record.bytes());
        let &Command::Checkpoint { as_of, part, parts, bytes } = command else { return Ok(()) };
        if part == 0 || self.parts.len() > ENTRY_BYTES_MAX {
            self.parts.clear();
        }
        self.parts.extend_from_slice(bytes);
        if as_of < self.first || part.checked_add(1) != Some(parts) {
            return Ok(());
        }
        let mut state = State::decode(&self.parts).inspect_err(|_| self.kept.truncate(kept))?;
        for record in Records(&self.kept).flatten().filter(|record| record.header.offset >= as_of) {
            let (head, command) = Command::decode(record.value())?;
            let at = (record.header.offset, record.header.timestamp);
            state.apply(at, head, &command, &mut self.grants);
            self.grants.clear();
        }
        (self.state, self.kept, self.parts) = (Some(state), Vec::new(), Vec::new());
        Ok(())
    }
}
