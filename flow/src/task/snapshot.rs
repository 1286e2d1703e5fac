//! The rows that a table had when its source began.
//!
//! A tablet's stream also has what was overwritten or deleted since its last checkpoint. No state and no
//! table may see that, or they would depend on when the tablet wrote one. So a task first finds each key's
//! last change, and only then begins.

use std::collections::BTreeMap;

use tailrace_tables_session::note::Note;
use tailrace_wire::{Offset, StreamId, record};

use crate::Script;
use crate::checkpoint::SourceMark;
use crate::envelope::Id;

/// By row, the offset of its last change.
#[derive(Default)]
pub(super) struct Snapshot(BTreeMap<Id, Offset>);

pub(super) fn row_id(stored: record::Record) -> Id {
    Id::of(&[stored.key().unwrap_or_default()])
}

impl Snapshot {
    pub fn is_superseded(&self, row: Id, offset: Offset) -> bool {
        self.0.get(&row).is_some_and(|&last| last > offset)
    }

    /// Of what a source has yet to take, which begins at `from`.
    pub fn read(input: StreamId, from: Offset, source: &SourceMark) -> Script<Self> {
        let (until, mut has_copies) = (source.snapshot_until, source.has_copies);
        Script::new(async move |log| {
            // The task reports an input that is gone.
            let Ok((tail, offsets)) = log.tail(input).await else { return Ok(Self::default()) };
            let note_last = move |Self(last): &mut Self, stored: record::Record| {
                let is_change = match Note::decode(stored.value()) {
                    Ok(Note::Put(..) | Note::Delete(_)) => true,
                    Ok(Note::Copy(..)) => has_copies,
                    Ok(Note::End(_)) => {
                        has_copies = false;
                        false
                    }
                    _ => false,
                };
                if is_change && stored.header.position < until {
                    last.insert(row_id(stored), stored.header.offset);
                }
            };
            Ok(log
                .fold(input, from.min(offsets.end)..offsets.end, tail, Self::default(), note_last)
                .await?)
        })
    }
}
