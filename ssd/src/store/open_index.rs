//! The index of a segment that is still being written, in memory.

use rustc_hash::FxHashMap;
use tailrace_wire::record::Header;
use tailrace_wire::{Offset, Position, StreamId};

use super::index::{Extent, Reach};
use crate::block::{HEADER_BYTES, Location, Mark};

/// A block that holds some of a stream's records.
#[derive(Clone, Copy)]
struct Visit {
    last: Offset,
    block: usize,
}

pub(super) struct OpenIndex {
    pub start: Location,
    /// Once the segment is full: the next one's first block, and the end of this one's records.
    pub next: Option<(Mark, Position)>,
    /// Every block with records, and the last position in each.
    pub blocks: Vec<Extent>,
    /// The checksum that each of them names.
    previous: Vec<u32>,
    streams: FxHashMap<StreamId, Vec<Visit>>,
    pub reach: Reach,
}

impl OpenIndex {
    pub fn new(start: Location) -> Self {
        Self {
            start,
            next: None,
            blocks: Vec::new(),
            previous: Vec::new(),
            streams: FxHashMap::default(),
            reach: Reach::default(),
        }
    }

    /// Takes note of a record that lies at the end of the block at `mark`. That is the last block,
    /// unless it is one that was mended.
    #[inline]
    pub fn note(&mut self, mark: Mark, header: &Header) {
        let offset = (mark.location.0 - self.start.0) as u32;
        let block = match self.blocks.last() {
            Some(last) if last.offset == offset => self.blocks.len() - 1,
            _ => self.find_or_add(offset, mark.previous),
        };
        self.blocks[block].last = Offset(header.position.0);
        self.blocks[block].bytes += header.record_bytes() as u32;
        self.reach.timestamp = self.reach.timestamp.max(header.timestamp);
        if header.is_mark() {
            let entry_end = if header.ends_entry() { header.position.next() } else { Position(0) };
            self.reach.entry_end = self.reach.entry_end.max(entry_end);
            return;
        }

        let visits = self.streams.entry(header.stream).or_default();
        let after = visits.iter().rposition(|visit| visit.block <= block).map_or(0, |at| at + 1);
        match visits[..after].last_mut() {
            Some(visit) if visit.block == block => visit.last = header.offset,
            _ => visits.insert(after, Visit { last: header.offset, block }),
        }
    }

    fn find_or_add(&mut self, offset: u32, previous: u32) -> usize {
        self.blocks.binary_search_by_key(&offset, |block| block.offset).unwrap_or_else(|block| {
            if block < self.blocks.len() {
                let later =
                    self.streams.values_mut().flatten().filter(|visit| visit.block >= block);
                later.for_each(|visit| visit.block += 1);
            }
            self.blocks
                .insert(block, Extent { last: Offset(0), offset, bytes: HEADER_BYTES as u32 });
            self.previous.insert(block, previous);
            block
        })
    }

    /// Where each block with records starts.
    pub fn marks(&self) -> impl Iterator<Item = Mark> {
        let mark = |(block, &previous): (&Extent, _)| {
            Mark::new(self.start.plus(block.offset as usize), previous)
        };
        self.blocks.iter().zip(&self.previous).map(mark)
    }

    pub fn highest_stream(&self) -> StreamId {
        self.streams.keys().copied().max().unwrap_or_default()
    }

    /// Just past the last record in a block that starts below `location`.
    pub fn end_below(&self, location: Location) -> Option<Position> {
        let below = |block: &&Extent| self.start.plus(block.offset as usize) < location;
        self.blocks.iter().rfind(below).map(|block| Position(block.last.0).next())
    }

    /// The whole log, then the streams that have records here, by id.
    pub fn streams(&self) -> Vec<StreamId> {
        let mut streams: Vec<_> = self.streams.keys().copied().chain([StreamId::LOG]).collect();
        streams.sort_unstable();
        streams
    }

    /// The blocks that hold the stream's records from offset `from` on.
    pub fn extents(&self, stream: StreamId, from: Offset) -> impl Iterator<Item = Extent> {
        let blocks = if stream == StreamId::LOG { &self.blocks[..] } else { &[] };
        let visits = self.streams.get(&stream).map_or(&[][..], Vec::as_slice);
        let blocks = &blocks[blocks.partition_point(|block| block.last < from)..];
        let visits = &visits[visits.partition_point(|visit| visit.last < from)..];
        let visited = |visit: &Visit| Extent { last: visit.last, ..self.blocks[visit.block] };
        blocks.iter().copied().chain(visits.iter().map(visited))
    }
}
