//! The payloads that a pool has, by writer and entry.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use tailrace_ssd::Location;
use tailrace_wire::message::{Entrants, Span};
use tailrace_wire::record::Run;
use tailrace_wire::{EntryNumber, WriterId};

/// What an entry counts as, beside its bytes. That bounds how many there are.
const ENTRY_BYTES: usize = 512;

type Key = (WriterId, EntryNumber);

struct Entry {
    message: Rc<[u8]>,
    range: Range<usize>,
    location: Location,
}

#[derive(Default)]
pub(super) struct Stock {
    entries: BTreeMap<Key, Entry>,
    pub bytes: usize,
}

impl Stock {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn get(&self, writer: WriterId, entry: EntryNumber) -> Option<&[u8]> {
        self.entries.get(&(writer, entry)).map(|its| &its.message[its.range.clone()])
    }

    pub fn has_all(&self, Entrants { writer, first, last }: Entrants) -> bool {
        self.entries.range((writer, first)..=(writer, last)).count() as u64 > last.since(first)
    }

    /// Those that it has already are only moved to `location`. A message counts whole, for as long
    /// as any entry keeps it.
    pub fn add(&mut self, writer: WriterId, first: EntryNumber, run: Run, location: Location) {
        let (message, mut end) = (Rc::<[u8]>::from(run.bytes), 0);
        for (index, (records, _)) in (0..).zip(run.each_entry()) {
            let range = end..end + records.len();
            end = range.end;
            let entry = self.entries.entry((writer, first.plus(index))).or_insert_with(|| {
                self.bytes += ENTRY_BYTES;
                Entry { message: message.clone(), range, location }
            });
            entry.location = location;
        }
        self.bytes += if Rc::strong_count(&message) > 1 { message.len() } else { 0 };
    }

    /// Returns whether there were any.
    pub fn remove(&mut self, Span { writer, last }: Span) -> bool {
        let before = self.bytes;
        for (_, entry) in
            self.entries.extract_if((writer, EntryNumber(0))..=(writer, last), |_, _| true)
        {
            let is_last = Rc::strong_count(&entry.message) == 1;
            self.bytes -= ENTRY_BYTES + if is_last { entry.message.len() } else { 0 };
        }
        self.bytes < before
    }

    /// All of it, as few ranges.
    pub fn ranges(&self) -> Vec<Entrants> {
        let mut ranges = Vec::<Entrants>::new();
        for &(writer, entry) in self.entries.keys() {
            match ranges.last_mut() {
                Some(range) if (range.writer, range.last.next()) == (writer, entry) => {
                    range.last = entry
                }
                _ => ranges.push(Entrants { writer, first: entry, last: entry }),
            }
        }
        ranges
    }

    /// Each entry's name, its records, and its place in the spool.
    pub fn each(&mut self) -> impl Iterator<Item = (Key, &[u8], &mut Location)> {
        self.entries.iter_mut().map(|(&key, Entry { message, range, location })| {
            (key, &message[range.clone()], location)
        })
    }
}

#[cfg(test)]
mod tests {
    use tailrace_wire::StreamId;
    use tailrace_wire::record::{Draft, encode_entry};

    use super::*;

    #[test]
    fn a_message_counts_for_all_the_memory_that_it_pins() {
        let (mut stock, mut bytes, writer) = (Stock::default(), Vec::new(), WriterId(1));
        for value in [&[0; 100_000][..], b"a", b"b"] {
            let draft = Draft { stream: StreamId(1), key: None, value };
            encode_entry(&mut bytes, [draft].into_iter(), false);
            stock.add(writer, EntryNumber(1), Run::parse(&bytes).unwrap(), Location(0));
        }
        for last in 0..=3 {
            stock.remove(Span { writer, last: EntryNumber(last) });
            assert_eq!(stock.bytes as u64 / 100_000, 3 - last);
        }
        assert_eq!(stock.bytes, 0);
    }
}
