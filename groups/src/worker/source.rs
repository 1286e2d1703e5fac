//! A worker's reads of the stream that its group shares.

use tailrace_client_machines::script::Context;
use tailrace_client_machines::{Absence, Extension, Failure};
use tailrace_wire::{Offset, Position, StreamId};

use super::window::{Found, KEPT_BYTES, Window};
use crate::command::Admission;
use crate::ids::KeyHash;
use crate::state::State;

const FOLLOWING: (Offset, Position) = (Offset::MAX, Position::MAX);

pub(super) struct Source {
    /// Where the group is. Most records that a worker is given are here already.
    ahead: Window,
    /// For later attempts, and for records that have waited for their key.
    behind: Window,
}

impl Source {
    pub fn new(stream: StreamId) -> Self {
        Self { ahead: Window::new(stream), behind: Window::new(stream) }
    }

    /// Up to `count` of the records that the group has yet to admit, if any are at hand. With why those before
    /// them are absent, if some are.
    pub fn look_ahead<X: Extension>(
        &mut self,
        context: &mut Context<X>,
        state: &State,
        (count, until): (u64, Offset),
    ) -> Result<Option<(Admission, Option<Absence>)>, Failure> {
        let after = state.frontier();
        let mut admission = Admission { after, first: after, count: 0, keys: Vec::new() };
        let mut bytes = 0;
        while admission.count < count
            && after.plus(admission.count) < until
            && bytes < KEPT_BYTES / 2
        {
            match self.ahead.get(context, after.plus(admission.count), FOLLOWING)? {
                Some(Found::Record(record)) => {
                    admission
                        .keys
                        .extend(state.settings().is_ordered.then(|| KeyHash::of(record.key())));
                    (admission.count, bytes) = (admission.count + 1, bytes + record.bytes().len());
                }
                Some(Found::Absent(why, first)) if admission.count == 0 => {
                    return Ok(Some((Admission { first, ..admission }, Some(why))));
                }
                Some(Found::Absent(..)) | None => break,
            }
        }
        Ok((admission.count > 0).then_some((admission, None)))
    }

    /// A record that has been admitted. It and those that are wanted next lie below the `limit`.
    pub fn get<X: Extension>(
        &mut self,
        context: &mut Context<X>,
        offset: Offset,
        limit: (Offset, Position),
    ) -> Result<Option<Found<'_>>, Failure> {
        match self.ahead.has_passed(offset) {
            true => self.behind.get(context, offset, limit),
            false => self.ahead.get(context, offset, FOLLOWING),
        }
    }

    pub fn close<X: Extension>(&mut self, context: &mut Context<X>) {
        self.ahead.close(context);
        self.behind.close(context);
    }
}
