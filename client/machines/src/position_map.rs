//! The position-to-shard map, fetched in bulk and cached.
//!
//! A split record is on whichever shard its writer chose, so a read asks them all. A short read of
//! positions that the map has asks only the shards that hold those. A position never moves to
//! another shard, so nothing here goes stale.

use std::collections::VecDeque;
use std::ops::Range;

use tailrace_wire::record::Records;
use tailrace_wire::{Offset, Position, RequestId, ShardId, StreamId};

use crate::ReadRange;

const PAGE_POSITIONS: u64 = 4096;
/// 2 MiB.
const PAGES_MAX: usize = 256;
/// A longer read has records on most shards anyway.
const SHORT_POSITIONS: u64 = 64;
const FETCH_TICKS: u32 = 10;
/// Trimmed, in a gap, or in an external store.
const UNKNOWN: ShardId = ShardId::MAX;

struct Page {
    from: u64,
    shards: Vec<ShardId>,
}

#[derive(Default)]
pub(crate) struct PositionMap {
    pages: VecDeque<Page>,
    /// The read that fills a page, and its ticks so far.
    fetch: Option<(RequestId, Page, u32)>,
    misses: u64,
}

impl PositionMap {
    fn short(ReadRange { stream, from, until, tail }: ReadRange) -> Option<Range<u64>> {
        let is_short = (1..=SHORT_POSITIONS).contains(&until.since(from));
        (stream == StreamId::LOG && is_short && tail != Position::MAX).then_some(from.0..until.0)
    }

    fn shard_of(&self, position: u64) -> Option<ShardId> {
        let page =
            self.pages.iter().rfind(|page| page.from == position - position % PAGE_POSITIONS)?;
        page.shards.get((position - page.from) as usize).copied()
    }

    /// The only shards that a read needs to ask, if that is known.
    pub fn shards_of(&self, range: ReadRange) -> Option<Vec<ShardId>> {
        Self::short(range)?.map(|at| self.shard_of(at).filter(|&shard| shard != UNKNOWN)).collect()
    }

    /// The part of the map to fetch, after a read that it had no answer for. A client that reads
    /// only once needs none.
    pub fn miss(&mut self, request: RequestId, range: ReadRange) -> Option<ReadRange> {
        let position = Self::short(range)?.find(|&at| self.shard_of(at).is_none())?;
        self.misses += 1;
        if self.misses == 1 || self.fetch.is_some() || position >= range.tail.0 {
            return None;
        }
        let from = position - position % PAGE_POSITIONS;
        let until = from.saturating_add(PAGE_POSITIONS).min(range.tail.0);
        self.fetch =
            Some((request, Page { from, shards: vec![UNKNOWN; (until - from) as usize] }, 0));
        Some(ReadRange {
            stream: StreamId::MAP,
            from: Offset(from),
            until: Offset(until),
            tail: range.tail,
        })
    }

    pub fn is_fetching(&self, request: RequestId) -> bool {
        self.fetch.as_ref().is_some_and(|(own, ..)| *own == request)
    }

    /// Each record is a span of positions, from its position through its offset.
    pub fn handle_spans(&mut self, shard: ShardId, records: &[u8]) {
        let Some((_, Page { from, shards }, _)) = &mut self.fetch else { return };
        for span in Records(records).flatten().map(|record| record.header) {
            let (first, end) =
                (span.position.since(Position(*from)), span.offset.next().since(Offset(*from)));
            shards
                .iter_mut()
                .take(end as usize)
                .skip(first as usize)
                .for_each(|other| *other = shard);
        }
    }

    pub fn handle_fetched(&mut self) {
        let Some((_, page, _)) = self.fetch.take() else { return };
        self.pages.retain(|old| old.from != page.from);
        if self.pages.len() == PAGES_MAX {
            self.pages.pop_front();
        }
        self.pages.push_back(page);
    }

    /// Returns a fetch that is to be given up.
    pub fn handle_tick(&mut self) -> Option<RequestId> {
        self.fetch.iter_mut().for_each(|(.., ticks)| *ticks += 1);
        self.fetch.take_if(|(.., ticks)| *ticks > FETCH_TICKS).map(|(request, ..)| request)
    }
}
