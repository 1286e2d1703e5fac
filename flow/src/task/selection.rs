//! What a task that reads a [prefix](crate::prefix) takes of the log, and how far it has got in each stream.

use std::cell::Cell;
use std::collections::BTreeMap;

use tailrace_client_machines::{Absence, Failure, Merge, Step};
use tailrace_wire::Offset;
use tailrace_wire::StreamId;
use tailrace_wire::record::Header;
use tailrace_wire::scope::Scope;

use super::stream_clocks::StreamClocks;
use crate::Context;
use crate::prefix::{Held, Holder, hold_all};

type Script<T> = tailrace_client_machines::script::Script<T, tailrace_tables_session::TableCalls>;

const RETRY_NS: u64 = 1_000_000_000;

pub(super) struct Selection {
    prefix: String,
    /// The flow's. A prefix may also stand for a name that does not start with it.
    scope: Option<Scope>,
    /// Its own, and then those of its stage's other tasks.
    cursors: Vec<String>,
    held: Held,
    pub clocks: StreamClocks,
    listing: Cell<Option<Script<Result<Held, Failure>>>>,
    /// Of the last listing.
    failure: Option<Failure>,
    /// Behind the last record of each stream that has had one since the last checkpoint.
    taken: BTreeMap<StreamId, Offset>,
    /// By position: the offsets that the cursors may move to once a checkpoint there is stored.
    passed: BTreeMap<Offset, Vec<(StreamId, Offset)>>,
}

impl Selection {
    pub fn new(prefix: &str, scope: Option<Scope>, cursors: Vec<String>) -> Self {
        let (held, clocks, listing, failure, taken, passed) = Default::default();
        Self {
            prefix: prefix.into(),
            scope,
            cursors,
            held,
            clocks,
            listing,
            failure,
            taken,
            passed,
        }
    }

    /// Passes over all that is not the task's. None of its own can have been trimmed, since it holds those.
    #[inline]
    pub fn step(&self, merge: &mut Merge) -> Step {
        loop {
            match merge.step() {
                Step::Ready(stream) if stream > self.held.known => return Step::Starved,
                Step::Ready(_) if !self.held.has(&merge.peek()) => _ = merge.take(),
                Step::Skip(Absence::Trimmed, ..) => merge.take_skip(),
                step => return step,
            }
        }
    }

    #[inline]
    pub fn handle_taken(&mut self, header: &Header) {
        self.taken.insert(header.stream, header.offset.next());
    }

    /// The next record is of a stream that it does not know. Returns `None` until it does.
    pub fn learn(
        &mut self,
        stream: StreamId,
        context: &mut Context,
    ) -> Option<Result<(), Failure>> {
        self.listing.get_mut().get_or_insert_with(|| {
            let (prefix, cursors, after) =
                (self.prefix.clone(), self.cursors.clone(), self.held.known);
            let scope = self.scope.clone();
            let pause_ns = if self.failure.is_some() { RETRY_NS } else { 0 };
            Script::new(async move |log| {
                log.pause(pause_ns).await;
                hold_all(log, (&cursors, after), (&prefix, scope.as_ref()), Holder::Task).await
            })
        });
        match Script::poll_slot(self.listing.get_mut(), context) {
            None => self.failure.clone().map(Err),
            Some(Err(failure)) => Some(Err(self.failure.insert(failure).clone())),
            Some(Ok(Held { known, floors, ends: (tail, ends) })) => {
                let held = &mut self.held;
                (held.known, self.failure) = (known.max(stream), None);
                floors
                    .into_iter()
                    .for_each(|(stream, floor)| _ = held.floors.entry(stream).or_insert(floor));
                ends.iter().for_each(|&(stream, end)| self.clocks.add(stream, end == Offset(0)));
                self.passed.entry(tail).or_default().extend(ends);
                Some(Ok(()))
            }
        }
    }

    /// The task is at `now`, and its checkpoint needs nothing below `needed`. Returns the cursors that may move.
    pub fn release(&mut self, now: Offset, needed: Offset) -> BTreeMap<StreamId, Offset> {
        if !self.taken.is_empty() {
            self.passed.entry(now).or_default().extend(std::mem::take(&mut self.taken));
        }
        let mut cursors = BTreeMap::new();
        for (stream, offset) in
            self.passed.extract_if(..=needed, |_, _| true).flat_map(|(_, offsets)| offsets)
        {
            cursors
                .entry(stream)
                .and_modify(|own: &mut Offset| *own = offset.max(*own))
                .or_insert(offset);
        }
        cursors
    }

    pub fn close(&self, context: &mut Context) {
        self.listing.take().into_iter().for_each(|script| script.cancel(context));
    }
}
