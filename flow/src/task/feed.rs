//! A reader that follows one stream.

use tailrace_client_machines::{Failure, Merge, ReadRange, Step};
use tailrace_wire::{Offset, Position, RequestId, Share, StreamId};

use super::outcomes::Outcomes;
use super::selection::Selection;
use crate::progress::Commit;
use crate::{Context, Trouble};

pub(super) struct Feed {
    reader: RequestId,
    pub merge: Merge,
    /// If it follows the whole log for a prefix.
    pub selection: Option<Box<Selection>>,
    /// If it follows a tablet for its rows.
    pub outcomes: Option<Box<Outcomes>>,
}

impl Feed {
    pub fn open(stream: StreamId, from: Offset, context: &mut Context) -> Self {
        Self::of_share(stream, from, Share::default(), context)
    }

    pub fn of_share(stream: StreamId, from: Offset, share: Share, context: &mut Context) -> Self {
        let range = ReadRange { stream, from, until: Offset::MAX, tail: Position::MAX };
        let (reader, merge) = context.session.add_reader_of(range, share);
        Self { reader, merge, selection: None, outcomes: None }
    }

    /// Of records that are all there, as a shard stores them. It is never refilled.
    pub fn of_records(stream: StreamId, records: Vec<u8>) -> Self {
        Self {
            reader: RequestId(0),
            merge: Merge::of_records(stream, records),
            selection: None,
            outcomes: None,
        }
    }

    pub fn selecting(self, selection: Selection) -> Self {
        Self { selection: Some(selection.into()), ..self }
    }

    pub fn of_rows(stream: StreamId, from: Offset, context: &mut Context) -> Self {
        Self { outcomes: Some(Outcomes::new(stream).into()), ..Self::open(stream, from, context) }
    }

    #[inline]
    pub fn step(&mut self) -> Step {
        match (&self.selection, &self.outcomes) {
            (None, None) => self.merge.step(),
            (Some(selection), _) => selection.step(&mut self.merge),
            (_, Some(outcomes)) => match self.merge.step() {
                Step::Ready(_) if outcomes.lacks(self.merge.peek_record()) => Step::Starved,
                step => step,
            },
        }
    }

    /// Returns whether anything is at hand. It may get over a failure.
    pub fn refill(&mut self, context: &mut Context) -> Result<bool, Failure> {
        while self.step() == Step::Starved {
            let result = match (&mut self.selection, &mut self.outcomes, self.merge.step()) {
                (Some(selection), _, Step::Ready(stream)) => selection.learn(stream, context),
                (_, Some(outcomes), Step::Ready(_)) => {
                    outcomes.learn(self.merge.peek_record(), context)
                }
                _ => context.session.refill(self.reader, &mut self.merge),
            };
            let Some(result) = result else { return Ok(false) };
            result?;
        }
        Ok(true)
    }

    /// Of a progress stream.
    pub fn next_commit(&mut self, context: &mut Context) -> Result<Option<Commit>, Trouble> {
        while self.refill(context)? {
            match self.merge.step() {
                Step::Ready(_) => return Ok(Some(Commit::decode(self.merge.take().value())?)),
                Step::Skip(..) => self.merge.take_skip(),
                Step::Starved | Step::Finished => break,
            }
        }
        Ok(None)
    }

    pub fn close(&self, context: &mut Context) {
        self.selection.iter().for_each(|selection| selection.close(context));
        self.outcomes.iter().for_each(|outcomes| outcomes.close(context));
        context.session.remove_reader(self.reader, context.outbox);
    }
}
