//! The payloads that a payload buffer has, by writer and entry.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tailrace_ssd::Location;
use tailrace_uring::Buffer;
use tailrace_wire::message::{Entrants, Span};
use tailrace_wire::record::EntryRange;
use tailrace_wire::{EntryNumber, WriterId};

/// What an entry counts as, beside its buffer. It covers its place on a page cache, and its head in the spool.
const ENTRY_BYTES: usize = 128;
const SPARE_SHELVES_MAX: usize = 16;

struct Entry {
    number: EntryNumber,
    records: Buffer,
    location: Location,
}

impl Entry {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.records.capacity()
    }
}

/// One writer's entries, by number. They nearly always come at the back, and go at the front.
type PageCache = VecDeque<Entry>;

/// Where the entry is, or else where it belongs.
#[inline]
fn find(page_cache: &PageCache, number: EntryNumber) -> Result<usize, usize> {
    page_cache.binary_search_by_key(&number, |entry| entry.number)
}

#[derive(Default)]
pub(super) struct Contents {
    /// None is empty.
    shelves: FxHashMap<WriterId, PageCache>,
    spare_shelves: Vec<PageCache>,
    pub bytes: usize,
}

impl Contents {
    pub fn is_empty(&self) -> bool {
        self.shelves.is_empty()
    }

    #[inline]
    pub fn get(&self, writer: WriterId, entry: EntryNumber) -> Option<&[u8]> {
        let page_cache = self.shelves.get(&writer)?;
        find(page_cache, entry).ok().map(|at| &*page_cache[at].records)
    }

    pub fn has_all(&self, Entrants { writer, first, last }: Entrants) -> bool {
        self.shelves.get(&writer).is_some_and(|page_cache| {
            let ends = (find(page_cache, first), find(page_cache, last));
            matches!(ends, (Ok(from), Ok(to)) if (to - from) as u64 == last.since(first))
        })
    }

    /// Those that it has already are only moved to `location`.
    pub fn add(
        &mut self,
        writer: WriterId,
        first: EntryNumber,
        range: EntryRange,
        location: Location,
    ) {
        for (index, (bytes, _)) in (0..).zip(range.each_entry()) {
            let spare = || self.spare_shelves.pop().unwrap_or_default();
            let (page_cache, number) =
                (self.shelves.entry(writer).or_insert_with(spare), first.plus(index));
            match find(page_cache, number) {
                Ok(at) => page_cache[at].location = location,
                Err(at) => {
                    let mut records = Buffer::with_capacity(bytes.len());
                    records.extend(bytes);
                    page_cache.insert(at, Entry { number, records, location });
                    self.bytes += page_cache[at].bytes();
                }
            }
        }
    }

    /// Returns whether there were any.
    pub fn remove(&mut self, Span { writer, last }: Span) -> bool {
        let Some(page_cache) = self.shelves.get_mut(&writer) else { return false };
        let before = self.bytes;
        while let Some(entry) = page_cache.pop_front_if(|entry| entry.number <= last) {
            self.bytes -= entry.bytes();
        }
        if page_cache.is_empty() {
            self.spare_shelves.extend(self.shelves.remove(&writer));
            self.spare_shelves.truncate(SPARE_SHELVES_MAX);
        }
        self.bytes < before
    }

    /// All of it, as few ranges.
    pub fn ranges(&self) -> Vec<Entrants> {
        let mut ranges = Vec::<Entrants>::new();
        for (&writer, page_cache) in &self.shelves {
            for &Entry { number, .. } in page_cache {
                match ranges.last_mut() {
                    Some(range) if (range.writer, range.last.next()) == (writer, number) => {
                        range.last = number
                    }
                    _ => ranges.push(Entrants { writer, first: number, last: number }),
                }
            }
        }
        ranges.sort_by_key(|range| range.writer);
        ranges
    }

    /// Each entry's name, its records, and its place in the spool.
    pub fn each(
        &mut self,
    ) -> impl Iterator<Item = ((WriterId, EntryNumber), &[u8], &mut Location)> {
        self.shelves.iter_mut().flat_map(|(&writer, page_cache)| {
            page_cache
                .iter_mut()
                .map(move |entry| ((writer, entry.number), &*entry.records, &mut entry.location))
        })
    }
}

#[cfg(test)]
mod tests {
    use tailrace_wire::StreamId;
    use tailrace_wire::record::{Draft, encode_entry};

    use super::*;

    const WRITER: WriterId = WriterId(1);

    fn add(contents: &mut Contents, first: u64, values: &[&[u8]]) {
        let mut bytes = Vec::new();
        for &value in values {
            let draft = Draft { stream: StreamId(1), key: None, value };
            encode_entry(&mut bytes, [draft].into_iter(), false);
        }
        contents.add(WRITER, EntryNumber(first), EntryRange::parse(&bytes).unwrap(), Location(0));
    }

    #[test]
    fn an_entry_that_comes_again_counts_once_and_for_all_its_memory() {
        let (mut contents, large) = (Contents::default(), &[0; 100_000][..]);
        add(&mut contents, 1, &[large]);
        add(&mut contents, 1, &[large, b"a"]);
        assert_eq!(contents.bytes, (128 << 10) + 512 + 2 * ENTRY_BYTES);
        assert!(contents.remove(Span { writer: WRITER, last: EntryNumber(1) }));
        assert_eq!(contents.bytes, 512 + ENTRY_BYTES);
        assert!(contents.remove(Span { writer: WRITER, last: EntryNumber::MAX }));
        assert!(contents.is_empty() && contents.bytes == 0);
    }

    #[test]
    fn entries_that_come_out_of_order_fill_their_hole() {
        let mut contents = Contents::default();
        let all = Entrants { writer: WRITER, first: EntryNumber(1), last: EntryNumber(4) };
        add(&mut contents, 4, &[b"d"]);
        add(&mut contents, 1, &[b"a"]);
        assert!(!contents.has_all(all) && contents.ranges().len() == 2);
        add(&mut contents, 2, &[b"b", b"c"]);
        assert!(contents.has_all(all) && contents.ranges().len() == 1);
        assert!(contents.get(WRITER, EntryNumber(3)).unwrap().contains(&b'c'));
    }
}
