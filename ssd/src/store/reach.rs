//! What a run remembers of its records even after they have been cleaned away.

use tailrace_wire::record::Header;
use tailrace_wire::{Offset, Position, StreamId, Timestamp};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The last end of an entry that a mark has named, and the latest time and highest stream of any
/// record.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Reach {
    pub entry_end: Position,
    pub timestamp: Timestamp,
    pub stream: StreamId,
}

impl Reach {
    pub fn max(self, other: Self) -> Self {
        Self {
            entry_end: self.entry_end.max(other.entry_end),
            timestamp: self.timestamp.max(other.timestamp),
            stream: self.stream.max(other.stream),
        }
    }

    pub fn mark(self, until: Position, ends_entry: bool) -> Header {
        let mut mark = Header::mark(until, ends_entry, self.timestamp);
        mark.offset = Offset(self.stream.0);
        mark
    }

    #[inline]
    pub fn note(&mut self, header: &Header) {
        self.timestamp = self.timestamp.max(header.timestamp);
        let stream = if header.is_mark() { StreamId(header.offset.0) } else { header.stream };
        self.stream = self.stream.max(stream);
        if header.is_mark() && header.ends_entry() {
            self.entry_end = self.entry_end.max(header.position.next());
        }
    }
}
