//! Building an indexlet from the tablets' rows.

use tailrace_tables_session::Table;
use tailrace_tables_session::message::{EntryPage, Gather, Tag};
use tailrace_tables_session::note::Note;
use tailrace_tables_session::page::put_piece;
use tailrace_wire::limits::MIB;
use tailrace_wire::{Attempt, Epoch, Malformed, RequestId, encode};
use tracing::debug;

use super::sort_buffer::SortBuffer;
use super::{COPY_BYTES, Indexlet, for_entries};
use crate::partition::{Context, PAGE_BYTES, Taken, VIEW};

/// The tablets that it asks at once.
const ASKED_MAX: usize = 4;
/// What is sorted at once. That takes a millisecond or two.
const SORT_BUFFER_SLICES: usize = 128;
const SORT_BUFFER_BYTES: usize = 4 * MIB;

struct Scan {
    epoch: Epoch,
    /// The hash to go on from, until the scan has ended.
    from: Option<u64>,
    asked: Option<Attempt>,
}

pub(super) struct Gathering {
    /// One of each tablet.
    scans: Vec<Scan>,
    arrived: SortBuffer,
    sorted: SortBuffer,
}

impl Gathering {
    pub fn new(table: &Table) -> Self {
        let scan = |epoch| Scan { epoch, from: Some(0), asked: None };
        let scans = table.tablets.iter().map(|tablet| scan(tablet.epoch)).collect();
        Self { scans, arrived: SortBuffer::default(), sorted: SortBuffer::default() }
    }

    /// A tablet that has failed may have shown rows that its successor lacks, in place of others.
    pub fn handle_table(&mut self, table: &Table) {
        for (scan, tablet) in self.scans.iter_mut().zip(&table.tablets) {
            if scan.epoch != tablet.epoch && scan.from.is_some() {
                if scan.from != Some(0) {
                    debug!(name: "ScanRestarted", "a scan for an indexlet starts again");
                }
                *scan = Scan { epoch: tablet.epoch, from: Some(0), asked: None };
            }
        }
    }

    pub fn handle_relink(&mut self) {
        self.scans.iter_mut().for_each(|scan| scan.asked = None);
    }
}

impl Indexlet {
    /// Returns whether it has got further, or has ended.
    pub(super) fn gather(&mut self, context: &mut Context) -> bool {
        let Some(Gathering { scans, arrived, sorted }) = &mut self.gathering else { return false };
        assert!(!self.is_built, "it is built only once it has gathered");
        let slice_rows = context.shared.tuning.slice_rows;
        let has_all = scans.iter().all(|scan| scan.from.is_none());
        if has_all && arrived.len() + sorted.len() == 0 {
            self.gathered = self.backup.as_ref().map(|backup| backup.next()).unwrap_or_default();
            debug!(epoch = %self.epoch, entries = self.tree.len(), "gathered an indexlet's entries");
            self.gathering = None;
            return true;
        }
        if self
            .backup
            .as_ref()
            .is_some_and(|backup| !backup.is_half_empty(context) || backup.is_full())
        {
            return false;
        }
        let is_full = arrived.len() >= SORT_BUFFER_SLICES * slice_rows
            || arrived.bytes() >= SORT_BUFFER_BYTES;
        if sorted.len() == 0 && (is_full || has_all) {
            sorted.clear();
            std::mem::swap(arrived, sorted);
            sorted.sort();
        }
        self.scratch.clear();
        for _ in 0..slice_rows {
            let Some(entry) = (self.scratch.len() < COPY_BYTES).then(|| sorted.pop()).flatten()
            else {
                break;
            };
            self.tree.insert(entry);
            put_piece(&mut self.scratch, entry);
        }
        let has_filed = !self.scratch.is_empty();
        if let Some(backup) = self.backup.as_mut().filter(|_| has_filed) {
            backup.append(None, Note::Insert(&self.scratch), context);
        }
        self.has_progressed |= has_filed;
        has_filed | (!is_full && self.ask_tablets(context))
    }

    /// Returns whether it has asked any.
    fn ask_tablets(&mut self, context: &mut Context) -> bool {
        let Some(Gathering { scans, .. }) = &mut self.gathering else { return false };
        let (before, open) = (self.attempts, scans.iter_mut().zip(&self.table.tablets).zip(0..));
        let open =
            open.filter_map(|((scan, tablet), number)| Some((scan.from?, scan, tablet, number)));
        for (hash, scan, tablet, number) in
            open.take(ASKED_MAX).filter(|(_, scan, ..)| scan.asked.is_none())
        {
            let tag = Tag { request: RequestId(number), attempt: Attempt(self.attempts + 1) };
            let head = Gather { to: context.address(tablet.epoch, tag), from: self.epoch, hash };
            if context
                .shared
                .peers
                .send(tablet.assignment, context.outbox, |bytes| encode(bytes, VIEW, &head, &[]))
            {
                (scan.asked, self.attempts) = (Some(tag.attempt), tag.attempt.0);
            }
        }
        self.attempts > before
    }

    pub(super) fn take_gathered(&mut self, (head, entries): (EntryPage, &[u8])) -> Taken {
        let Some(Gathering { scans, arrived, .. }) = &mut self.gathering else { return Ok(None) };
        let Tag { request, attempt } = head.to.tag;
        let scan = scans.get_mut(request.0 as usize).filter(|scan| scan.asked == Some(attempt));
        let Some(scan) = scan else { return Ok(None) };
        scan.asked = None;
        if entries.len() > 2 * PAGE_BYTES {
            return Err(Malformed("too many entries at once"));
        }
        for_entries(entries, |entry| arrived.push(entry))?;
        (scan.from, self.has_progressed) = ((head.more != 0).then_some(head.hash), true);
        Ok(None)
    }
}
