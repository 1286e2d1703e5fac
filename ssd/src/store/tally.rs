//! How many bytes each stream has in a run, so that what a trim has killed is known without I/O.

use std::collections::BTreeMap;

use tailrace_wire::{Offset, StreamId};
use zerocopy::{FromBytes, Immutable, IntoBytes};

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

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// An estimate of the bytes that lie below `before(stream)`, for each stream.
    pub fn trimmed_bytes(&self, before: impl Fn(StreamId) -> Offset) -> impl Iterator<Item = u64> {
        self.streams
            .iter()
            .map(move |(&stream, slices)| bytes_before(slices.iter().copied(), before(stream)))
    }
}

/// An estimate of the bytes that one stream's `slices` have below `offset`.
pub(super) fn bytes_before(slices: impl Iterator<Item = Slice>, offset: Offset) -> u64 {
    let slices = slices.take_while(|slice| slice.first < offset);
    slices.map(|slice| slice.bytes_before(offset)).fold(0, u64::saturating_add)
}
