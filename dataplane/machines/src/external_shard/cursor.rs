//! A reader's place among an external store's pages and the recent records.
//!
//! It finds its first page by bisection, and scans from there. Each page has to begin where the
//! cursor has got to, so whatever the external store has lost is noticed.

use std::borrow::Cow;
use std::ops::Range;

use tailrace_wire::external_store::Sequence;
use tailrace_wire::limits::{KEY_BYTES_MAX, VALUE_BYTES_MAX};
use tailrace_wire::record::{HEADER_BYTES, Records};
use tailrace_wire::{Gap, Offset, Position, StreamId};

use super::archive::Archive;
use super::page::{self, Cut, Head, Page};
use super::page_cache::{PageCache, weight};

const READ_AHEAD_PAGES: u64 = 15;
/// A page that cannot be read may be no loss, as the next shows. This many in a row are.
const UNREADABLE_MAX: u32 = 64;
const RECORD_BYTES_MAX: usize = HEADER_BYTES + KEY_BYTES_MAX + VALUE_BYTES_MAX;

#[derive(Clone, Copy)]
enum Place {
    Unknown,
    /// Nothing before `best` is wanted, and a better one may lie in `low..high`.
    Seeking {
        best: Sequence,
        low: Sequence,
        high: Sequence,
    },
    At {
        sequence: Sequence,
        unreadable: u32,
    },
}

pub(super) enum Read {
    /// It has looked at this many bytes.
    Moved(usize),
    /// For the external store.
    Waiting,
    /// It has had all that the external shard has so far.
    AtEnd,
    Done,
    /// It has passed a gap.
    Lost(Gap),
    Damaged,
}

pub(super) struct Cursor {
    pub stream: StreamId,
    /// Those that are left.
    pub offsets: Range<Offset>,
    /// It has had all that it wants below the start, and wants nothing from the end on.
    pub positions: Range<Position>,
    gaps_passed: usize,
    place: Place,
    /// Whether it takes only what the external store gives, and none of the recent records.
    is_thorough: bool,
}

impl Cursor {
    pub fn new(stream: StreamId, offsets: Range<Offset>, tail: Position) -> Self {
        // No offset exceeds the position of its record.
        let end = if stream == StreamId::LOG { tail.min(Position(offsets.end.0)) } else { tail };
        let positions = Position(offsets.start.0)..end;
        let (gaps_passed, is_thorough) = Default::default();
        Self { stream, offsets, positions, gaps_passed, place: Place::Unknown, is_thorough }
    }

    /// For all that the external store has below `until`.
    pub fn thorough(until: Position) -> Self {
        Self { is_thorough: true, ..Self::new(StreamId::LOG, Offset(0)..Offset::MAX, until) }
    }

    /// Whether it is among the pages, rather than at the tail.
    pub fn is_scanning(&self) -> bool {
        matches!(self.place, Place::At { .. })
    }

    /// Right after a page: what could be purged, if all records that it has given were dead.
    pub fn cut(&self) -> Option<Cut> {
        let Place::At { sequence, .. } = self.place else { return None };
        Some(Cut { kept: sequence, floor: self.positions.start })
    }

    /// Appends the next records to `sink`.
    pub fn read(&mut self, archive: &mut Archive, sink: &mut Vec<u8>) -> Read {
        let floor = archive.floor();
        if self.positions.start < floor {
            (self.positions.start, self.place) = (floor, Place::Unknown);
        }
        if self.positions.start >= archive.positions.end {
            self.positions.start = Position::MAX;
        }
        if self.offsets.is_empty() {
            return Read::Done;
        }
        let position = self.positions.start;
        let gap = archive.gaps.get(self.gaps_passed).filter(|gap| gap.from < self.positions.end);
        if let Some(&gap) = gap.filter(|gap| gap.from <= position) {
            return self.pass(gap);
        }
        if self.positions.is_empty() {
            return Read::Done;
        }
        // A gap overrides the records from here on.
        let cap = gap.map_or(Position::MAX, |gap| gap.from);
        if !self.is_thorough {
            let chunk = archive.recent.after(position).next();
            if let Some(chunk) = chunk.filter(|chunk| chunk.positions.start <= position) {
                self.place = Place::Unknown;
                self.take(&chunk.records, chunk.positions.end.min(cap), sink);
                return Read::Moved(chunk.records.len());
            }
            if matches!(self.place, Place::Unknown) && self.leap(archive) {
                return Read::Moved(0);
            }
        }
        match archive.page_writer.tail {
            None => Read::Waiting,
            Some(tail) if position >= tail.until => {
                self.place = if self.is_thorough { self.place } else { Place::Unknown };
                Read::AtEnd
            }
            Some(tail) => self.read_pages(&tail, cap, &mut archive.page_cache, sink),
        }
    }

    fn pass(&mut self, gap: Gap) -> Read {
        self.gaps_passed += 1;
        if self.positions.start < gap.until {
            (self.positions.start, self.place) = (gap.until, Place::Unknown);
        }
        if self.stream > gap.streams || self.offsets.start.0 >= gap.until.0 {
            return Read::Moved(0);
        }
        self.offsets.start = Offset(gap.until.0);
        Read::Lost(gap)
    }

    /// Whether these records show that nothing before them is wanted.
    fn is_at_or_after(&self, records: &[u8]) -> bool {
        let first =
            Records(records).flatten().find_map(|record| record.header.offset_in(self.stream));
        first.is_some_and(|offset| offset <= self.offsets.start)
    }

    /// A reader near the end of a stream needs no page at all.
    fn leap(&mut self, archive: &Archive) -> bool {
        let mut chunks = archive.recent.after(self.positions.start).rev();
        let found = chunks.find(|chunk| self.is_at_or_after(&chunk.records));
        found.map(|chunk| self.positions.start = chunk.positions.start).is_some()
    }

    fn read_pages(
        &mut self,
        tail: &Head,
        cap: Position,
        page_cache: &mut PageCache,
        sink: &mut Vec<u8>,
    ) -> Read {
        let kept = tail.cut.kept;
        match self.place {
            Place::At { sequence, .. } if sequence > tail.sequence => Read::Damaged,
            Place::At { sequence, unreadable } if sequence >= kept => {
                let fetched = page_cache.get(sequence);
                page_cache
                    .read_ahead(sequence..=sequence.plus(READ_AHEAD_PAGES).min(tail.sequence));
                match fetched {
                    None => Read::Waiting,
                    Some(Ok(page)) => self.read_page(&page, cap, page_cache, sink),
                    Some(Err(_)) if unreadable == UNREADABLE_MAX => Read::Damaged,
                    Some(Err(_)) => {
                        let (sequence, unreadable) = (sequence.plus(1), unreadable + 1);
                        self.place = Place::At { sequence, unreadable };
                        Read::Moved(0)
                    }
                }
            }
            Place::Seeking { best, low, high } if low >= high => {
                self.place = Place::At { sequence: best.max(kept), unreadable: 0 };
                Read::Moved(0)
            }
            Place::Seeking { best, low, high } => self.bisect(best, low..high, page_cache),
            Place::Unknown | Place::At { .. } => {
                let is_from_start =
                    self.positions.start <= tail.cut.floor && self.offsets.start.0 == 0;
                let high = if is_from_start { kept } else { tail.sequence.plus(1) };
                self.place = Place::Seeking { best: kept, low: kept.plus(1), high };
                Read::Moved(0)
            }
        }
    }

    /// A page without records of the stream says nothing of where its offsets are. The search then
    /// goes on before it, so a sparse stream may be scanned from further back than it needs.
    fn bisect(
        &mut self,
        best: Sequence,
        left: Range<Sequence>,
        page_cache: &mut PageCache,
    ) -> Read {
        let Range { start: low, end: high } = left;
        let middle = Sequence(low.0.midpoint(high.0));
        let Some(fetched) = page_cache.get(middle) else { return Read::Waiting };
        let is_no_later = |page: &Page| {
            page.head.from <= self.positions.start
                || page.head.part == 0 && self.is_at_or_after(&page.records)
        };
        self.place = match fetched.as_deref() {
            Ok(page) if is_no_later(page) => {
                self.positions.start = self.positions.start.max(page.head.from);
                Place::Seeking { best: middle, low: middle.plus(1), high }
            }
            Ok(_) => Place::Seeking { best, low, high: middle },
            Err(_) => Place::Seeking { best, low: middle.plus(1), high },
        };
        Read::Moved(fetched.as_deref().map_or(0, weight))
    }

    fn read_page(
        &mut self,
        page: &Page,
        cap: Position,
        page_cache: &mut PageCache,
        sink: &mut Vec<u8>,
    ) -> Read {
        let Head { sequence, from, until, .. } = page.head;
        if from > self.positions.start {
            return Read::Damaged;
        }
        if until > self.positions.start {
            let records = match join(page, page_cache) {
                Ok(records) if page::check(&records, from..until).is_ok() => records,
                Ok(_) => return Read::Damaged,
                Err(read) => return read,
            };
            self.take(&records, until.min(cap), sink);
        }
        let sequence = if until <= cap { sequence.plus(1) } else { sequence };
        self.place = Place::At { sequence, unreadable: 0 };
        Read::Moved(weight(page))
    }

    /// `records` are all that the shard has from the cursor's position to below `until`.
    fn take(&mut self, records: &[u8], until: Position, sink: &mut Vec<u8>) {
        let positions = self.positions.start..until.min(self.positions.end);
        for record in Records(records).flatten() {
            let offset = record.header.offset_in(self.stream);
            let Some(offset) = offset.filter(|_| positions.contains(&record.header.position))
            else {
                continue;
            };
            if self.offsets.contains(&offset) {
                sink.extend_from_slice(record.bytes());
            }
            self.offsets.start = self.offsets.start.max(offset.next());
        }
        self.positions.start = until;
    }
}

/// The records of a page, with those of its earlier parts.
fn join<'a>(page: &'a Page, page_cache: &mut PageCache) -> Result<Cow<'a, [u8]>, Read> {
    let Head { part: last, sequence, from, .. } = page.head;
    if last == 0 {
        return Ok(Cow::Borrowed(&page.records));
    }
    let mut records = Vec::new();
    for part in 0..last {
        let fetched = page_cache.get(sequence.minus((last - part).into())).ok_or(Read::Waiting)?;
        let earlier = fetched.map_err(|_| Read::Damaged)?;
        let is_own = (earlier.head.part, earlier.head.from) == (part, from);
        if !is_own || records.len() + weight(&earlier) > 2 * RECORD_BYTES_MAX {
            return Err(Read::Damaged);
        }
        records.extend_from_slice(&earlier.records);
    }
    records.extend_from_slice(&page.records);
    Ok(Cow::Owned(records))
}
