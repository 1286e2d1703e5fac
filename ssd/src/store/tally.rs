//! How many bytes each stream has in a run, so that what a trim has killed is known without I/O.

use std::collections::BTreeMap;

use tailrace_wire::{Offset, StreamId};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Store;

/// Records of one stream that are taken to be of one size.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Slice {
    pub stream: StreamId,
    pub first: Offset,
    pub last: Offset,
    pub bytes: u64,
}

impl Slice {
    fn bytes_before(&self, offset: Offset) -> u64 {
        let offsets = u128::from(self.last.since(self.first)) + 1;
        let below = u128::from(offset.since(self.first)).min(offsets);
        (u128::from(self.bytes) * below / offsets) as u64
    }
}

/// The slices of the sealed segments, for each stream in order.
#[derive(Default)]
pub(super) struct Tally {
    streams: BTreeMap<StreamId, Vec<Slice>>,
    bytes: u64,
}

impl Tally {
    pub fn push(&mut self, slice: Slice) {
        self.streams.entry(slice.stream).or_insert_with(|| Vec::with_capacity(1)).push(slice);
        self.bytes = self.bytes.saturating_add(slice.bytes);
    }

    /// Adds a stream's next records. A slice grows to `bytes_min`, or to a sixteenth of those
    /// before it, so a stream has only a logarithm of them.
    pub fn extend(&mut self, stream: StreamId, parts: impl Iterator<Item = Slice>, bytes_min: u64) {
        let earlier = self.streams.get(&stream).into_iter().flatten();
        let mut total = earlier.map(|slice| slice.bytes).fold(0, u64::saturating_add);
        for part in parts {
            match self.streams.get_mut(&stream).and_then(|slices| slices.last_mut()) {
                Some(open) if open.bytes < bytes_min.max(total / 16) => {
                    (open.last, open.bytes) = (part.last, open.bytes + part.bytes);
                    self.bytes = self.bytes.saturating_add(part.bytes);
                }
                _ => self.push(part),
            }
            total = total.saturating_add(part.bytes);
        }
    }

    pub fn slices(&self) -> impl Iterator<Item = &Slice> {
        self.streams.values().flatten()
    }
}

/// In these, a stream's records below `before(stream)` are dead.
impl Store {
    /// Without padding, marks and the headers of blocks.
    pub fn record_bytes(&self) -> u64 {
        let open = self.catalog.open.iter().map(|open| open.record_bytes);
        open.fold(self.catalog.forest.tally.bytes, u64::saturating_add)
    }

    /// An estimate of the dead records' part of `record_bytes`.
    pub fn trimmed_bytes(&self, before: impl Fn(StreamId) -> Offset) -> u64 {
        fn dead(slices: impl Iterator<Item = Slice>, before: Offset) -> u64 {
            let slices = slices.take_while(|slice| slice.first < before);
            slices.map(|slice| slice.bytes_before(before)).fold(0, u64::saturating_add)
        }
        let sealed = self.catalog.forest.tally.streams.iter();
        let sealed = sealed.map(|(&stream, slices)| dead(slices.iter().copied(), before(stream)));
        let open = self.catalog.open.iter().flat_map(|open| {
            open.last_offsets().map(|(stream, _)| dead(open.slices(stream), before(stream)))
        });
        sealed.chain(open).fold(0, u64::saturating_add)
    }

    /// Whether every record is dead. This is exact.
    pub fn is_dead(&self, before: impl Fn(StreamId) -> Offset) -> bool {
        let sealed = self.catalog.forest.tally.slices().map(|slice| (slice.stream, slice.last));
        let open = self.catalog.open.iter().flat_map(|open| open.last_offsets());
        !self.damaged_places.any_unindexed()
            && sealed.chain(open).all(|(stream, last)| last < before(stream))
    }
}
