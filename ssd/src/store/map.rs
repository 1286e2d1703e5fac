//! Which positions a run holds. A scan of [`StreamId::MAP`] gives one record, of only a header, for
//! each span of consecutive positions: its `position` is the first and its `offset` the last.
//!
//! The spans are in the index, as that stream's extents, so no segment is read.

use tailrace_wire::record::Header;
use tailrace_wire::{Offset, Position, StreamId};
use zerocopy::{FromZeros, IntoBytes};

use super::extent::Extent;

/// The spans of one segment, in order.
#[derive(Default)]
pub(super) struct Spans(pub Vec<Extent>);

impl Spans {
    /// Adds `position` and the `more` that follow it. Positions rise from call to call, except for
    /// those of a repaired block.
    #[inline]
    pub fn note(&mut self, position: Position, more: u32) {
        let (first, count) = (Offset(position.0), more + 1);
        let last = first.plus(more.into());
        let after = match self.0.last() {
            Some(span) if span.last >= last => self.0.partition_point(|span| span.last < last),
            _ => self.0.len(),
        };
        match self.0[..after].last_mut() {
            Some(span) if span.last.next() == first => {
                (span.last, span.bytes) = (last, span.bytes + count)
            }
            _ => self.0.insert(after, Extent { last, offset: 0, bytes: count }),
        }
    }
}

/// Appends the record for the part of `span` that lies in `from..until`, if any does.
pub(super) fn encode(span: Extent, from: Offset, until: Offset, sink: &mut Vec<u8>) {
    let first = span.last.next().0.saturating_sub(span.bytes.into()).max(from.0);
    let end = span.last.next().min(until).0;
    if first < end {
        let mut header = Header::new_zeroed();
        (header.position, header.offset) = (Position(first), Offset(end - 1));
        header.stream = StreamId::MAP;
        sink.extend_from_slice(header.as_bytes());
    }
}
