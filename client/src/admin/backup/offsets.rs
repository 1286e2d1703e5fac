//! Each stream's next offset, as a backup's records go by. It shows that none is missing.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tailrace_wire::record::Header;
use tailrace_wire::{Gap, Offset, Position, StreamId};

use super::files::Manifest;

pub struct Offsets<'a> {
    pub next: BTreeMap<StreamId, Offset>,
    /// Those that are yet to be passed.
    gaps: &'a [Gap],
    position: Position,
}

impl<'a> Offsets<'a> {
    pub fn new(manifest: &'a Manifest) -> Self {
        let next = manifest.streams.iter().map(|stream| (stream.id, stream.first)).collect();
        Self { next, gaps: &manifest.gaps, position: Position(0) }
    }

    /// Passes one gap that lies below `position`, if there is any.
    pub fn pass_gap(&mut self, position: Position) -> Option<Gap> {
        let &gap = self.gaps.first().filter(|gap| gap.until <= position)?;
        self.gaps = &self.gaps[1..];
        self.next
            .range_mut(..=gap.streams)
            .for_each(|(_, next)| *next = Offset(gap.until.0).max(*next));
        Some(gap)
    }

    /// The offset that a record of the stream must have at this position.
    pub fn next_at(&mut self, position: Position, stream: StreamId) -> Offset {
        while self.pass_gap(position).is_some() {}
        self.next.get(&stream).copied().unwrap_or_default()
    }

    pub fn take(&mut self, &Header { position, stream, offset, .. }: &Header) -> Result<()> {
        while self.pass_gap(position).is_some() {}
        let next = self.next.get_mut(&stream).context("a record is of no known stream")?;
        ensure!(position >= self.position, "the records are out of order at position {position}");
        ensure!(offset == *next, "stream {stream} lacks its records from offset {next}");
        (*next, self.position) = (offset.next(), position.next());
        Ok(())
    }
}
