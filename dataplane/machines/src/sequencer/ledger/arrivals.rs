//! The order in which a sequencer admitted its entries.

use std::collections::{VecDeque, vec_deque};
use std::ops::Range;

use tailrace_ssd::Location;
use tailrace_wire::record::{EntryRange, Records, Ticket};
use tailrace_wire::{BatchNumber, EntryNumber, WriterId};

use super::place::stored_bytes;

/// Inline entries that were admitted together, or one split entry.
#[derive(Clone, Debug)]
pub(crate) struct Arrival {
    pub writer: WriterId,
    pub first: EntryNumber,
    pub last: EntryNumber,
    pub records: u64,
    pub bytes: Range<usize>,
    /// Of a split entry: its first record's, with the bytes of them all.
    pub ticket: Option<Ticket>,
    pub location: Location,
    /// The last batch that was applied before they came.
    pub after: BatchNumber,
}

/// All unfreed entries in order of arrival, among some that are freed and not yet swept out.
#[derive(Default)]
pub(crate) struct Arrivals {
    list: VecDeque<Arrival>,
    count_after_sweep: usize,
}

impl Arrivals {
    #[inline]
    pub fn count(&self) -> usize {
        self.list.len()
    }

    pub fn get(&self, index: usize) -> Option<&Arrival> {
        self.list.get(index)
    }

    pub fn iter(&self) -> vec_deque::Iter<'_, Arrival> {
        self.list.iter()
    }

    /// Those that came since there were `count`, with no sweep in between.
    #[inline]
    pub fn since(&self, count: usize) -> vec_deque::Iter<'_, Arrival> {
        self.list.range(count..)
    }

    #[inline]
    pub fn push(&mut self, arrival: Arrival, entries: EntryRange) {
        match entries.has_stubs {
            true => self.push_each(arrival, entries),
            false => self.list.push_back(arrival),
        }
    }

    /// Each split entry has a verdict of its own, so it arrives by itself.
    fn push_each(&mut self, whole: Arrival, entries: EntryRange) {
        let (mut first, mut start) = (whole.first, whole.bytes.start);
        for (entry, records) in entries.each_entry() {
            let tickets = || Records(entry).flatten().filter_map(|record| record.ticket());
            let ticket = tickets().next().map(|mut ticket| {
                ticket.bytes = tickets().map(stored_bytes).sum::<usize>().min(1 << 30) as u32;
                ticket
            });
            let bytes = start..start + entry.len();
            self.list.push_back(Arrival { first, last: first, records, bytes, ticket, ..whole });
            (first, start) = (first.next(), start + entry.len());
        }
    }

    /// Freed arrivals are nearly always at the front. A dead writer's leftover can stay ahead of
    /// them, so whenever the list has doubled, all of it is swept.
    pub fn sweep(&mut self, is_unfreed: impl Fn(&Arrival) -> bool) {
        while self.list.pop_front_if(|arrival| !is_unfreed(arrival)).is_some() {}
        if self.list.len() > 2 * self.count_after_sweep + 1024 {
            self.list.retain(is_unfreed);
            self.count_after_sweep = self.list.len();
        }
    }
}
