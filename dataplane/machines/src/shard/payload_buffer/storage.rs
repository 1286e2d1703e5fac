//! What a payload buffer keeps on its disk.
//!
//! In `disk` mode each payload is in the spool before anyone hears of it. In `memory` mode the
//! spool is written only at a clean stop, and names the process that wrote it: after a crash the
//! same files are there, and are no longer all. The space for that stop is taken before a payload
//! is, so that a disk which fills later costs nothing that was acknowledged. So a payload buffer
//! without files has never had a payload, and has lost none.

use tailrace_ssd::{Location, Spool, SpoolOptions, StorageError, Volume};
use tailrace_wire::control::RecoveryStatus;
use tailrace_wire::message::{CleanStopMarker, Recalled, Settled, Span};
use tailrace_wire::record::EntryRange;
use tailrace_wire::{
    Boot, Durability, Frames, Malformed, Message, OpenFrame, Position, ShardId, ViewNumber, items,
};
use zerocopy::IntoBytes;

use super::contents::Contents;
use crate::Setup;

/// The head of a frame is never longer.
const HEAD_BYTES: usize = 64;
const SPANS_PER_RECORD: usize = 512;
/// Of a longer sequence of clean-stop markers, the first and the latest count.
const CLEAN_STOP_MARKERS_MAX: usize = 64;

pub(super) struct Storage {
    pub spool: Spool,
    pub durability: Durability,
    /// An entry that lies this far behind is written again, so that an orphan pins little space.
    span_bytes: u64,
    /// Where the last record is.
    pub last: Location,
    /// What has been let go of, and the spool does not say so yet.
    pub unsaved: Vec<Span>,
    /// The spool is released below the second, once the first is durable.
    releasing: Option<(Location, Location)>,
    head: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Recovered {
    pub contents: Contents,
    pub freed: Position,
    clean_stop_markers: Vec<Boot>,
}

impl Recovered {
    fn replay(&mut self, location: Location, frames: &[u8]) -> Result<(), Malformed> {
        for frame in Frames(frames) {
            let frame = frame?;
            if frame.kind != CleanStopMarker::KIND && !self.clean_stop_markers.is_empty() {
                (self.contents, self.clean_stop_markers) = Default::default();
            }
            match frame.kind {
                Recalled::KIND => {
                    let (Recalled { writer, first }, records) = frame.split()?;
                    self.contents.add(writer, first, EntryRange::parse(records)?, location);
                }
                Settled::KIND => {
                    let (Settled { freed }, spans) = frame.split()?;
                    items(spans)?.for_each(|span| _ = self.contents.remove(span));
                    self.freed = self.freed.max(freed);
                }
                CleanStopMarker::KIND => {
                    if self.clean_stop_markers.len() == CLEAN_STOP_MARKERS_MAX {
                        self.clean_stop_markers.remove(1);
                    }
                    self.clean_stop_markers.push(frame.head::<CleanStopMarker>()?.boot);
                }
                _ => return Err(Malformed("a spool record of an unknown kind")),
            }
        }
        Ok(())
    }
}

impl Storage {
    pub fn open(
        setup: &Setup,
        shard: ShardId,
        volume: &dyn Volume,
    ) -> Result<(Self, Recovered, RecoveryStatus), StorageError> {
        let (tuning, durability) = (setup.tuning, setup.map.durability);
        let options =
            SpoolOptions { cluster: setup.map.cluster, shard, lap_bytes: tuning.spool_bytes };
        let mut found = Recovered::default();
        let (spool, is_damaged) =
            Spool::open(volume, options, |at, frames| found.replay(at, frames))?;
        let recovery_status = match durability {
            _ if is_damaged => RecoveryStatus::Lost,
            Durability::Disk => RecoveryStatus::Whole,
            Durability::Memory if spool.is_unused() => RecoveryStatus::Whole,
            Durability::Memory if found.clean_stop_markers.is_empty() => RecoveryStatus::Lost,
            Durability::Memory => RecoveryStatus::Of(std::mem::take(&mut found.clean_stop_markers)),
        };
        let span_bytes = 4 * tuning.spool_bytes;
        let (last, unsaved, releasing, head) = Default::default();
        Ok((
            Self { spool, durability, span_bytes, last, unsaved, releasing, head },
            found,
            recovery_status,
        ))
    }

    pub fn can_take(&self, bytes: usize) -> bool {
        HEAD_BYTES + bytes <= self.spool.record_bytes_max()
    }

    /// Whether `keep` may be given these entries now, beside all that is in `contents`.
    #[inline]
    pub fn has_room(&mut self, contents: &Contents, entries: &EntryRange) -> bool {
        match self.durability {
            Durability::Disk => self.reserve(entries.bytes.len()),
            Durability::Memory => {
                let heads_bytes = HEAD_BYTES * entries.entries as usize;
                self.spool.reserve_for_stop(contents.bytes + heads_bytes + entries.bytes.len())
            }
        }
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        self.spool.reserve(HEAD_BYTES + bytes)
    }

    #[inline]
    pub fn keep(&mut self, head: Recalled, records: &[u8]) -> Location {
        if self.durability == Durability::Disk {
            self.append(&head, records);
        }
        self.last
    }

    fn append(&mut self, head: &impl Message, payload: &[u8]) {
        self.head.clear();
        OpenFrame::begin(&mut self.head, ViewNumber(0), head)
            .finish_detached(&mut self.head, payload.len());
        self.last = self.spool.append(&self.head, payload);
    }

    /// Writes down what has been let go of, and gives its space back once that is durable. Nothing
    /// goes before `freed` is safe, since that is the payload buffer's excuse for no longer having
    /// it.
    pub fn tidy(&mut self, contents: &mut Contents, freed: Position) {
        if let Some((_, below)) = self.releasing.take_if(|(last, _)| self.spool.is_durable(*last)) {
            self.spool.release_below(below);
        }
        if self.durability == Durability::Memory {
            // What an earlier process left needs its space too.
            if !contents.is_empty() {
                self.spool.reserve_for_stop(contents.bytes);
            }
            return self.unsaved.clear();
        }
        if self.unsaved.is_empty() {
            return;
        }
        while !self.unsaved.is_empty() {
            let count = self.unsaved.len().min(SPANS_PER_RECORD);
            if !self.reserve(count * size_of::<Span>()) {
                return;
            }
            let spans = self.unsaved.split_off(self.unsaved.len() - count);
            self.append(&Settled { freed }, spans.as_bytes());
        }
        let mut oldest = self.last;
        for ((writer, first), records, location) in contents.each() {
            if self.spool.head().0 > location.0 + self.span_bytes && self.reserve(records.len()) {
                *location = self.keep(Recalled { writer, first }, records);
            }
            oldest = oldest.min(*location);
        }
        self.releasing.get_or_insert((self.last, oldest));
    }

    /// Without `news`, the process `boot` only adds its name to the clean-stop marker that it
    /// found.
    pub fn stop(&mut self, news: Option<(&mut Contents, Position)>, boot: Boot) {
        self.spool.stop();
        if self.durability == Durability::Disk || self.spool.is_unused() {
            return;
        }
        if let Some((contents, freed)) = news {
            self.append(&Settled { freed }, &[]);
            self.spool.release_below(self.last);
            for ((writer, first), records, _) in contents.each() {
                self.append(&Recalled { writer, first }, records);
            }
        }
        self.append(&CleanStopMarker { boot }, &[]);
    }
}
