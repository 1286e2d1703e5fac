//! The records that a worker has been given, until they reach its program or the dead letters.

use std::collections::{BTreeMap, VecDeque};

use tailrace_client_machines::script::Context;
use tailrace_client_machines::{Extension, Failure};
use tailrace_wire::limits::ENTRY_BYTES_MAX;
use tailrace_wire::{Monotonic, Offset, Position};

use super::source::Source;
use super::window::Found;
use crate::dead_letter::DeadLetter;
use crate::ids::Lease;
use crate::state::Grant;

/// A program gets a part of what it has asked for once that is this large.
const FETCHED_BYTES_MAX: usize = ENTRY_BYTES_MAX;
/// A read of old records goes this far at least, since the next claim often wins the next ones.
const READ_AHEAD_RECORDS: u64 = 256;

/// A record for the program.
#[derive(Debug)]
pub struct Delivery {
    pub grant: Grant,
    /// With its header.
    pub record: Box<[u8]>,
}

#[derive(Default)]
pub(super) struct Inbox {
    /// Each with the reason for its dead letter.
    granted: VecDeque<(Grant, Option<String>)>,
    /// All of those lie below this offset and this position.
    limit: (Offset, Position),
    fetched: VecDeque<Delivery>,
    fetched_bytes: usize,
    /// From then on the group might give these records to another worker, so the program gets none.
    fresh_until: Monotonic,
    /// From then on the program gets what has been fetched, though more is to come.
    hurry_from: Monotonic,
    pub dead_letters: BTreeMap<Offset, DeadLetter>,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.granted.is_empty() && self.fetched.is_empty()
    }

    /// Takes the grants of a claim or a refusal.
    pub fn add(
        &mut self,
        grants: impl Iterator<Item = Grant>,
        reason: Option<String>,
        limit: (Offset, Position),
    ) {
        self.granted.extend(grants.map(|grant| (grant, reason.clone())));
        self.limit = limit;
    }

    /// A claim is sent now. Only one is in flight at a time.
    pub fn begin_grace(&mut self, now: Monotonic, grace_ns: u64) {
        (self.hurry_from, self.fresh_until) = (now.plus(grace_ns / 2), now.plus(grace_ns));
    }

    /// Takes out what is too old for the program.
    pub fn take_stale(&mut self, now: Monotonic) -> Vec<(Lease, Offset)> {
        if now < self.fresh_until { Vec::new() } else { self.take_live() }
    }

    /// Takes out all but the dead records.
    pub fn take_live(&mut self) -> Vec<(Lease, Offset)> {
        let granted = self.granted.iter().map(|&(grant, _)| grant).filter(|grant| !grant.is_dead);
        let all = self.fetched.drain(..).map(|delivery| delivery.grant).chain(granted);
        let live = Vec::from_iter(all.map(|grant| (grant.lease, grant.offset)));
        self.granted.retain(|(grant, _)| grant.is_dead);
        self.fetched_bytes = 0;
        live
    }

    /// Gets the granted records from the source. Adds those that it no longer has to `absent`.
    pub fn fetch<X: Extension>(
        &mut self,
        context: &mut Context<X>,
        source: &mut Source,
        absent: &mut Vec<(Lease, Offset)>,
    ) -> Result<(), Failure> {
        while self.fetched_bytes < FETCHED_BYTES_MAX
            && let Some(&(grant, _)) = self.granted.front()
        {
            let last = self.granted.back().map_or(grant.offset, |(last, _)| last.offset);
            let until = last.next().max(grant.offset.plus(READ_AHEAD_RECORDS)).min(self.limit.0);
            let limit = (until.max(grant.offset.next()), self.limit.1);
            let Some(found) = source.get(context, grant.offset, limit)? else {
                break;
            };
            let (_, reason) = self.granted.pop_front().expect("it was there");
            match found {
                Found::Absent(..) => absent.push((grant.lease, grant.offset)),
                Found::Record(record) if grant.is_dead => {
                    let letter = || DeadLetter { grant, reason, record: record.bytes().into() };
                    self.dead_letters.entry(grant.offset).or_insert_with(letter);
                }
                Found::Record(record) => {
                    self.fetched_bytes += record.bytes().len();
                    self.fetched.push_back(Delivery { grant, record: record.bytes().into() });
                }
            }
        }
        Ok(())
    }

    /// Up to `count` records, once no more are about to come.
    pub fn take(&mut self, count: usize, now: Monotonic) -> Option<Vec<Delivery>> {
        let is_due = self.granted.is_empty()
            || self.fetched_bytes >= FETCHED_BYTES_MAX
            || now >= self.hurry_from;
        // A failure may have kept the worker from taking the stale ones out.
        if !is_due || self.fetched.is_empty() || now >= self.fresh_until {
            return None;
        }
        let taken = Vec::from_iter(self.fetched.drain(..count.min(self.fetched.len())));
        self.fetched_bytes -= taken.iter().map(|delivery| delivery.record.len()).sum::<usize>();
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Cause;

    #[test]
    fn a_record_is_not_handed_over_after_its_grace() {
        let grant = Grant {
            offset: Offset(0),
            lease: Lease(1),
            attempt: 1,
            is_dead: false,
            cause: Cause::None,
        };
        let mut inbox = Inbox::default();
        inbox.begin_grace(Monotonic(0), 100);
        inbox.fetched.push_back(Delivery { grant, record: [].into() });
        assert!(inbox.take(1, Monotonic(100)).is_none());
        assert_eq!(inbox.take(1, Monotonic(99)).map(|taken| taken.len()), Some(1));
    }
}
