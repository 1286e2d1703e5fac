//! The pages that have been fetched from the external store, for all that read them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::rc::Rc;

use tailrace_wire::control::SILENCE_TICKS;
use tailrace_wire::external_store::{GETS_MAX, Get, Sequence};
use tailrace_wire::limits::{KIB, MIB, SUBSCRIPTIONS_MAX};
use tailrace_wire::{LinkId, Malformed, Outbox};

use super::page::{Flaw, Head, Page};
use crate::subscriber_set::VIEW;

/// Room for twice as many whole pages as may be on their way.
const BYTES_MAX: usize = 32 * MIB;
/// What a page counts as, beside its records.
const SLOT_BYTES: usize = KIB;
/// Each reader needs one page at a time, and may have left another behind.
const WANTED_MAX: usize = 2 * SUBSCRIPTIONS_MAX;

type Fetched = Result<Rc<Page>, Flaw>;

pub(super) struct PageCache {
    own: Head,
    pages: BTreeMap<Sequence, Fetched>,
    /// In the order of their arrival, with its tick. The oldest goes first.
    arrivals: VecDeque<(Sequence, u64)>,
    bytes: usize,
    ticks: u64,
    /// Those that are yet to be asked for, in order, and those that have been.
    queue: VecDeque<Sequence>,
    asked: BTreeSet<Sequence>,
    /// Both together.
    wanted: BTreeSet<Sequence>,
}

pub(super) fn weight(page: &Page) -> usize {
    SLOT_BYTES + page.records.len()
}

impl PageCache {
    pub fn new(own: Head) -> Self {
        let (pages, arrivals, bytes, ticks, queue, asked, wanted) = Default::default();
        Self { own, pages, arrivals, bytes, ticks, queue, asked, wanted }
    }

    /// `None` while it is being fetched.
    pub fn get(&mut self, sequence: Sequence) -> Option<Fetched> {
        self.want(sequence, WANTED_MAX);
        self.pages.get(&sequence).cloned()
    }

    /// Uses only the room that no reader needs now.
    pub fn read_ahead(&mut self, sequences: RangeInclusive<Sequence>) {
        (sequences.start().0..=sequences.end().0)
            .for_each(|sequence| self.want(Sequence(sequence), GETS_MAX));
    }

    fn want(&mut self, sequence: Sequence, limit: usize) {
        let is_due = self.wanted.len() < limit && !self.pages.contains_key(&sequence);
        if is_due && self.wanted.insert(sequence) {
            self.queue.push_back(sequence);
        }
    }

    pub fn handle_got(&mut self, sequence: Sequence, bytes: &[u8]) -> Result<(), Malformed> {
        if !self.asked.remove(&sequence) {
            return Err(Malformed("a page that was not asked for"));
        }
        self.wanted.remove(&sequence);
        let fetched = Page::decode(bytes, sequence, &self.own).map(Rc::new);
        self.bytes += fetched.as_deref().map_or(SLOT_BYTES, weight);
        self.pages.insert(sequence, fetched);
        self.arrivals.push_back((sequence, self.ticks));
        self.evict(|page_cache, _| page_cache.bytes > BYTES_MAX);
        Ok(())
    }

    /// Nothing is kept for long, so an idle page cache is empty and a missing page is asked for
    /// again.
    pub fn handle_tick(&mut self) {
        self.ticks += 1;
        self.evict(|page_cache, arrived| page_cache.ticks - arrived > SILENCE_TICKS.into());
    }

    pub fn clear(&mut self) {
        self.evict(|_, _| true);
    }

    fn evict(&mut self, is_due: impl Fn(&Self, u64) -> bool) {
        while let Some(&(sequence, _)) =
            self.arrivals.front().filter(|(_, arrival)| is_due(self, *arrival))
        {
            self.arrivals.pop_front();
            let fetched = self.pages.remove(&sequence).expect("it has arrived");
            self.bytes -= fetched.as_deref().map_or(SLOT_BYTES, weight);
        }
    }

    pub fn handle_close(&mut self) {
        self.queue.extend(std::mem::take(&mut self.asked));
    }

    /// Returns whether it asked for anything.
    pub fn poll(&mut self, link: LinkId, outbox: &mut dyn Outbox) -> bool {
        let count = self.queue.len().min(GETS_MAX - self.asked.len());
        for sequence in self.queue.drain(..count) {
            outbox.send(link, VIEW, &Get { sequence }, &[]);
            self.asked.insert(sequence);
        }
        count > 0
    }
}
