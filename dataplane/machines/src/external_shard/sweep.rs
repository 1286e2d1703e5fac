//! Finding how much of an external store can be purged: the pages before the first live record.

use rustc_hash::FxHashMap;
use tailrace_wire::control::{SILENCE_TICKS, STUCK_TICKS};
use tailrace_wire::limits::MIB;
use tailrace_wire::record::Records;
use tailrace_wire::{Offset, Position, StreamId};

use super::archive::Archive;
use super::cursor::{Cursor, Read};
use super::page::Cut;
use crate::trims::Trims;

const BYTES_PER_TICK: usize = 8 * MIB;
/// Records that cannot be read are not known to be dead, so nothing behind them is purged.
const DAMAGE_REST_TICKS: u32 = 10 * STUCK_TICKS;

pub(super) struct Sweep {
    cursor: Cursor,
    /// The last live record of each stream in the page that was last read, and the cut behind it.
    live: FxHashMap<StreamId, Offset>,
    behind: Option<Cut>,
    /// The furthest cut with only dead records before it, until the page writer is given it.
    found: Option<Cut>,
    allowance_bytes: usize,
    rest_ticks: u32,
    ticks: u32,
}

impl Sweep {
    pub fn new() -> Self {
        let (live, behind, found, allowance_bytes, rest_ticks, ticks) = Default::default();
        let cursor = Cursor::thorough(Position::MAX);
        Self { cursor, live, behind, found, allowance_bytes, rest_ticks, ticks }
    }

    pub fn handle_tick(&mut self, archive: &mut Archive, trims: &Trims) {
        self.forget_dead(trims);
        self.rest_ticks = self.rest_ticks.saturating_sub(1);
        self.allowance_bytes = if self.rest_ticks == 0 { BYTES_PER_TICK } else { 0 };
        self.ticks = (self.ticks + 1) % SILENCE_TICKS;
        if let Some(cut) = self.found.take_if(|_| self.ticks == 0) {
            archive.page_writer.cut = cut;
        }
    }

    fn forget_dead(&mut self, trims: &Trims) {
        self.live.retain(|&stream, offset| *offset >= trims.before(stream));
        if self.live.is_empty() {
            self.found = self.behind.take().or(self.found);
        }
    }

    /// Returns whether it did anything.
    pub fn poll(&mut self, archive: &mut Archive, trims: &Trims) -> bool {
        if !self.live.is_empty() || self.allowance_bytes == 0 {
            return false;
        }
        let mut records = Vec::new();
        match self.cursor.read(archive, &mut records) {
            Read::Moved(bytes) => self.allowance_bytes = self.allowance_bytes.saturating_sub(bytes),
            Read::Lost(_) => {}
            Read::Waiting => return false,
            Read::AtEnd | Read::Done => self.allowance_bytes = 0,
            Read::Damaged => {
                self.cursor = Cursor::thorough(Position::MAX);
                (self.allowance_bytes, self.rest_ticks) = (0, DAMAGE_REST_TICKS);
            }
        }
        // A cut is made only behind records. To write one down takes a page, which has none.
        if !records.is_empty() {
            let headers = Records(&records).flatten().map(|record| record.header);
            self.live.extend(headers.map(|header| (header.stream, header.offset)));
            self.behind = self.cursor.cut();
            self.forget_dead(trims);
        }
        true
    }
}
