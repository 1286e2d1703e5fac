//! Building an indexlet from the tablets' rows.

use tailrace_wire::message::{Gather, Harvest, Tag};
use tailrace_wire::probe::{Rare, reached_if};
use tailrace_wire::tables::Table;
use tailrace_wire::tables::note::Note;
use tailrace_wire::{Attempt, Epoch, Malformed, RequestId, encode};

use super::{Indexlet, for_entries};
use crate::steward::{Context, PAGE_BYTES, Taken, VIEW};

/// The tablets that it asks at once.
const ASKED_MAX: usize = 4;

struct Scan {
    epoch: Epoch,
    /// The hash to go on from, until the scan has ended.
    from: Option<u64>,
    asked: Option<Attempt>,
}

/// A scan of each tablet.
pub(super) struct Gathering(Vec<Scan>);

impl Gathering {
    pub fn new(table: &Table) -> Self {
        let scan = |epoch| Scan { epoch, from: Some(0), asked: None };
        Self(table.tablets.iter().map(|its| scan(its.epoch)).collect())
    }

    /// A tablet that has failed may have shown rows that its successor lacks, in place of others.
    pub fn handle_table(&mut self, table: &Table) {
        for (scan, tablet) in self.0.iter_mut().zip(&table.tablets) {
            if scan.epoch != tablet.epoch && scan.from.is_some() {
                reached_if(scan.from != Some(0), Rare::ScanRestarted);
                *scan = Scan { epoch: tablet.epoch, from: Some(0), asked: None };
            }
        }
    }

    pub fn handle_relink(&mut self) {
        self.0.iter_mut().for_each(|scan| scan.asked = None);
    }
}

impl Indexlet {
    /// Returns whether it has asked for anything, or has ended.
    pub(super) fn gather(&mut self, context: &mut Context) -> bool {
        let Some(Gathering(scans)) = &mut self.gathering else { return false };
        if scans.iter().all(|scan| scan.from.is_none()) {
            self.gathered = self.backup.as_ref().map(|backup| backup.next()).unwrap_or_default();
            self.gathering = None;
            return true;
        }
        if self.backup.as_ref().is_some_and(|its| !its.is_at_ease(context) || its.is_full()) {
            return false;
        }
        let (before, open) = (self.attempts, scans.iter_mut().zip(&self.table.tablets).zip(0..));
        let open =
            open.filter_map(|((scan, tablet), number)| Some((scan.from?, scan, tablet, number)));
        for (hash, scan, tablet, number) in open.take(ASKED_MAX).filter(|it| it.1.asked.is_none()) {
            let tag = Tag { request: RequestId(number), attempt: Attempt(self.attempts + 1) };
            let head = Gather { to: context.address(tablet.epoch, tag), from: self.epoch, hash };
            if context
                .shared
                .peers
                .send(tablet.seat, context.outbox, |it| encode(it, VIEW, &head, &[]))
            {
                (scan.asked, self.attempts) = (Some(tag.attempt), tag.attempt.0);
            }
        }
        self.attempts > before
    }

    pub(super) fn take_gathered(
        &mut self,
        (head, entries): (Harvest, &[u8]),
        context: &mut Context,
    ) -> Taken {
        let Tag { request, attempt } = head.to.tag;
        let scan = self.gathering.as_mut().and_then(|its| its.0.get_mut(request.0 as usize));
        let Some(scan) = scan.filter(|scan| scan.asked == Some(attempt)) else { return Ok(None) };
        scan.asked = None;
        if entries.len() > 2 * PAGE_BYTES {
            return Err(Malformed("too many entries at once"));
        }
        if self.backup.as_ref().is_some_and(|backup| !backup.has_room(context)) {
            return Ok(None);
        }
        for_entries(entries, |entry| _ = self.tree.insert(entry))?;
        if let Some(backup) = self.backup.as_mut().filter(|_| !entries.is_empty()) {
            backup.append(None, Note::Insert(entries), context);
        }
        (scan.from, self.has_progressed) = ((head.more != 0).then_some(head.hash), true);
        Ok(None)
    }
}
