//! The index of a segment that is still being written, in memory.

use rustc_hash::FxHashMap;
use tailrace_wire::{Offset, Position, StreamId};

use super::extent::Extent;
use super::map::Spans;
use super::reach::Reach;
use super::stretch::Stretch;
use super::tally::Slice;
use crate::block::{HEADER_BYTES, Location, Mark};

/// A block that holds some of a stream's records.
#[derive(Clone, Copy)]
struct Visit {
    last: Offset,
    block: u32,
    bytes: u32,
}

pub(super) struct OpenIndex {
    pub start: Location,
    /// Once the segment is full: the next one's first block, and the end of this one's records.
    pub next: Option<(Mark, Position)>,
    /// Every block with records, and the last position in each.
    pub blocks: Vec<Extent>,
    /// The checksum that each of them names.
    previous: Vec<u32>,
    /// Each with its first offset.
    streams: FxHashMap<StreamId, (Offset, Vec<Visit>)>,
    spans: Spans,
    pub record_bytes: u64,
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
            spans: Spans::default(),
            record_bytes: 0,
            reach: Reach::default(),
        }
    }

    /// The index of the segment at `start`, with room for as many blocks as this one has.
    pub fn successor(&self, start: Location) -> Self {
        let room = self.blocks.len().next_power_of_two();
        Self {
            blocks: Vec::with_capacity(room),
            previous: Vec::with_capacity(room),
            ..Self::new(start)
        }
    }

    /// Takes note of records that lie at the end of the block at `mark`. That is the last block,
    /// unless it is one that was repaired.
    #[inline]
    pub fn note(&mut self, mark: Mark, stretch: &Stretch) {
        let (header, bytes) = (&stretch.first, stretch.bytes as u32);
        let offset = (mark.location.0 - self.start.0) as u32;
        let block = match self.blocks.last() {
            Some(last) if last.offset == offset => self.blocks.len() - 1,
            _ => self.find_or_add(offset, mark.previous),
        };
        self.blocks[block].last = Offset(stretch.last_position().0);
        self.blocks[block].bytes += bytes;
        self.reach.note(header);
        if header.is_mark() || header.stream == StreamId::MAP {
            return;
        }
        self.spans.note(header.position, stretch.more);
        let (last, block) = (header.offset.plus(stretch.more.into()), block as u32);
        self.record_bytes += u64::from(bytes);

        let (first, visits) = self.streams.entry(header.stream).or_insert((last, Vec::new()));
        *first = header.offset.min(*first);
        let after = visits.iter().rposition(|visit| visit.block <= block).map_or(0, |at| at + 1);
        match visits[..after].last_mut() {
            Some(visit) if visit.block == block => {
                (visit.last, visit.bytes) = (last, visit.bytes + bytes);
            }
            _ => visits.insert(after, Visit { last, block, bytes }),
        }
    }

    fn find_or_add(&mut self, offset: u32, previous: u32) -> usize {
        self.blocks.binary_search_by_key(&offset, |block| block.offset).unwrap_or_else(|block| {
            if block < self.blocks.len() {
                let visits = self.streams.values_mut().flat_map(|(_, visits)| visits);
                visits
                    .filter(|visit| visit.block as usize >= block)
                    .for_each(|visit| visit.block += 1);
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

    /// Each stream that has records here, in no order, and its last offset.
    pub fn last_offsets(&self) -> impl Iterator<Item = (StreamId, Offset)> {
        self.streams.iter().filter_map(|(&stream, (_, visits))| Some((stream, visits.last()?.last)))
    }

    /// The stream's records in each block.
    pub fn slices(&self, stream: StreamId) -> impl Iterator<Item = Slice> {
        self.streams.get(&stream).into_iter().flat_map(move |(first, visits)| {
            visits.iter().scan(*first, move |next, &Visit { last, bytes, .. }| {
                let first = std::mem::replace(next, last.next());
                Some(Slice { stream, first, last, bytes: bytes.into() })
            })
        })
    }

    /// Just past the last record in a block that starts below `location`.
    pub fn end_below(&self, location: Location) -> Option<Position> {
        let below = |block: &&Extent| self.start.plus(block.offset as usize) < location;
        self.blocks.iter().rfind(below).map(|block| Position(block.last.0).next())
    }

    /// The whole log, the streams that have records here, and the map: all by id.
    pub fn streams(&self) -> Vec<StreamId> {
        let mut streams = vec![StreamId::LOG, StreamId::MAP];
        streams.extend(self.streams.keys());
        streams.sort_unstable();
        streams
    }

    /// The blocks that hold the stream's records from offset `from` on, or the map's spans.
    pub fn extents(&self, stream: StreamId, from: Offset) -> impl Iterator<Item = Extent> {
        let blocks = match stream {
            StreamId::LOG => &self.blocks[..],
            StreamId::MAP => &self.spans.0,
            _ => &[],
        };
        let visits = self.streams.get(&stream).map_or(&[][..], |(_, visits)| visits);
        let blocks = &blocks[blocks.partition_point(|block| block.last < from)..];
        let visits = &visits[visits.partition_point(|visit| visit.last < from)..];
        let visited =
            |visit: &Visit| Extent { last: visit.last, ..self.blocks[visit.block as usize] };
        blocks.iter().copied().chain(visits.iter().map(visited))
    }
}
