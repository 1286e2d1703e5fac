//! The payloads that a payload buffer has, by writer and entry.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tailrace_ssd::Location;
use tailrace_uring::Buffer;
use tailrace_wire::message::{Entrants, Span};
use tailrace_wire::record::EntryRange;
use tailrace_wire::{EntryNumber, WriterId};

/// What an entry counts as, beside its buffer. It covers its place in a queue, and its head in the
/// spool.
const ENTRY_BYTES: usize = 128;
const SPARE_QUEUES_MAX: usize = 16;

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
type EntryQueue = VecDeque<Entry>;

/// Where the entry is, or else where it belongs.
#[inline]
fn find(queue: &EntryQueue, number: EntryNumber) -> Result<usize, usize> {
    queue.binary_search_by_key(&number, |entry| entry.number)
}

#[derive(Default)]
pub(super) struct Contents {
    /// None is empty.
    queues: FxHashMap<WriterId, EntryQueue>,
    spare_queues: Vec<EntryQueue>,
    pub bytes: usize,
}

impl Contents {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    #[inline]
    pub fn get(&self, writer: WriterId, entry: EntryNumber) -> Option<&[u8]> {
        let queue = self.queues.get(&writer)?;
        find(queue, entry).ok().map(|at| &*queue[at].records)
    }

    pub fn has_all(&self, Entrants { writer, first, last }: Entrants) -> bool {
        self.queues.get(&writer).is_some_and(|queue| {
            let ends = (find(queue, first), find(queue, last));
            matches!(ends, (Ok(from), Ok(to)) if (to - from) as u64 == last.since(first))
        })
    }

    /// Those that it has already are only moved to `location`.
    pub fn add(
        &mut self,
        writer: WriterId,
        first: EntryNumber,
        entries: EntryRange,
        location: Location,
    ) {
        for (index, (bytes, _)) in (0..).zip(entries.each_entry()) {
            let spare = || self.spare_queues.pop().unwrap_or_default();
            let (queue, number) =
                (self.queues.entry(writer).or_insert_with(spare), first.plus(index));
            match find(queue, number) {
                Ok(at) => queue[at].location = location,
                Err(at) => {
                    let mut records = Buffer::with_capacity(bytes.len());
                    records.extend(bytes);
                    queue.insert(at, Entry { number, records, location });
                    self.bytes += queue[at].bytes();
                }
            }
        }
    }

    /// Returns whether there were any.
    pub fn remove(&mut self, Span { writer, last }: Span) -> bool {
        let Some(queue) = self.queues.get_mut(&writer) else { return false };
        let before = self.bytes;
        while let Some(entry) = queue.pop_front_if(|entry| entry.number <= last) {
            self.bytes -= entry.bytes();
        }
        if queue.is_empty() {
            self.spare_queues.extend(self.queues.remove(&writer));
            self.spare_queues.truncate(SPARE_QUEUES_MAX);
        }
        self.bytes < before
    }

    /// All of it, in as few ranges as can be.
    pub fn ranges(&self) -> Vec<Entrants> {
        let mut ranges = Vec::<Entrants>::new();
        for (&writer, queue) in &self.queues {
            for &Entry { number, .. } in queue {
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
        self.queues.iter_mut().flat_map(|(&writer, queue)| {
            queue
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
            let draft = Draft::new(StreamId(1), None, value);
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
