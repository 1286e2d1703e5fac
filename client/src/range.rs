//! One range of offsets on its way from the shards, and the search for a time.

use std::ops::Range;

use tailrace_client_machines::{Failure, Merge, ReadRange, Step, Topic};
use tailrace_wire::record::Header;
use tailrace_wire::time::corrected;
use tailrace_wire::{EntryNumber, Offset, RequestId, Timestamp};

use crate::driver::{Mode, State};
use crate::{Client, Error};

pub(crate) struct OpenRange {
    pub client: Client,
    pub id: RequestId,
    pub merge: Merge,
    /// What `try_refill` has met, for the next refill.
    failure: Option<Failure>,
}

impl OpenRange {
    pub fn new(client: &Client, range: ReadRange) -> Self {
        let mut state = client.driver.lock();
        let (id, merge) = state.session.add_reader(range);
        client.driver.send(&mut state);
        Self { client: client.clone(), id, merge, failure: None }
    }

    /// Feeds the merge, which is starved.
    pub async fn refill(&mut self, mode: Mode) -> Result<(), Failure> {
        let (driver, interest) =
            (self.client.driver.clone(), (Topic::Reader(self.id), EntryNumber(0)));
        driver.wait(mode, interest, |state| self.refill_from(state)).await
    }

    /// The merge's next step, which is never [`Step::Starved`].
    #[inline]
    pub async fn next(&mut self, mode: Mode) -> Result<Step, Failure> {
        loop {
            match self.merge.step() {
                Step::Starved => self.refill(mode).await?,
                step => return Ok(step),
            }
        }
    }

    /// Returns `None` if there is nothing for the merge yet.
    pub fn refill_from(&mut self, state: &mut State) -> Option<Result<(), Failure>> {
        if let Some(failure) = self.failure.take() {
            return Some(Err(failure));
        }
        state
            .session
            .refill(self.id, &mut self.merge)
            .inspect(|_| _ = self.client.driver.send(state))
    }

    /// Like `refill`, without waiting. Returns whether that has failed.
    pub fn try_refill(&mut self) -> bool {
        let driver = self.client.driver.clone();
        driver.receive_now();
        self.failure = self.refill_from(&mut driver.lock()).and_then(Result::err);
        self.failure.is_some()
    }
}

impl Drop for OpenRange {
    fn drop(&mut self) {
        let driver = &self.client.driver;
        let state = &mut *driver.lock();
        driver.forget(state, Topic::Reader(self.id));
        state.session.remove_reader(self.id, &mut state.links);
        driver.send(state);
    }
}

/// The offset in `whole` from which on every record is at least as late as `time`. Timestamps never
/// fall, so it bisects.
pub(crate) async fn seek(
    client: &Client,
    mode: Mode,
    whole: ReadRange,
    time: Timestamp,
) -> Result<Offset, Error> {
    let (mut low, mut high) = (whole.from, whole.until);
    while low < high {
        let middle = low.plus(high.since(low) / 2);
        match first_record(client, mode, whole, middle..high).await? {
            Some((offset, its_time)) if its_time < time => low = offset.next(),
            _ => high = middle,
        }
    }
    Ok(low)
}

async fn first_record(
    client: &Client,
    mode: Mode,
    whole: ReadRange,
    mut offsets: Range<Offset>,
) -> Result<Option<(Offset, Timestamp)>, Error> {
    // The first offset nearly always has a record, and to ask for more would fetch much.
    for until in [offsets.start.next(), offsets.end] {
        let mut range = OpenRange::new(client, ReadRange { from: offsets.start, until, ..whole });
        loop {
            offsets.start = range.merge.next_offset();
            match range.next(mode).await {
                Ok(Step::Ready(_)) => {
                    let Header { position, timestamp, .. } = range.merge.take().header;
                    return Ok(Some((
                        offsets.start,
                        corrected(&client.time_resets(), position, timestamp),
                    )));
                }
                Ok(Step::Skip(..)) => range.merge.take_skip(),
                Ok(Step::Finished | Step::Starved) => break,
                // It has just been trimmed, and so has all before it.
                Err(Failure::Missing(offset)) => return Ok(Some((offset, Timestamp(0)))),
                Err(failure) => return Err(Error::failed(failure)),
            }
        }
    }
    Ok(None)
}
