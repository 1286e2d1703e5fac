//! Writing pages.
//!
//! Each put names its sequence, so it works only if nothing has been added since the page writer
//! last looked. After a conflict or a broken link, the page writer loads the last page and goes on
//! behind it. So no record is written twice, whatever became of earlier puts.
//!
//! Its first page after a load is a fence, and is written even if it is empty. A former external
//! shard conflicts with that, finds a later epoch in it, and stops. Only one put is out at a time:
//! a second could slip in behind another external shard's page, in place of the first.

use std::collections::VecDeque;

use tailrace_wire::external_store::{AskBounds, Bounds, Conflict, Purge, Put, Sequence, Taken};
use tailrace_wire::record::Records;
use tailrace_wire::{Frame, LinkId, Malformed, Message, OpenFrame, Outbox, StateVersion};
use tracing::debug;

use super::page::{Cut, Flaw, Head};
use super::page_cache::PageCache;
use super::recent::Recent;
use crate::subscriber_set::VIEW;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unsure,
    Asking,
    /// It looks for the last page that can be read, backwards from this one.
    Loading(Sequence, Bounds),
    Ready,
    Putting,
    /// The last page is of a later external shard, or of another version.
    Deposed,
}

pub(super) struct PageWriter {
    epoch: StateVersion,
    blank: Head,
    page_bytes: usize,
    stage: Stage,
    /// The last page that it knows of, but with the external store's last sequence.
    pub tail: Option<Head>,
    /// Whether its fence stands, so that `tail` is the truth.
    is_seated: bool,
    /// What is left of the page that is being written.
    parts: VecDeque<(Head, Vec<u8>)>,
    /// The next page carries it. Pages are purged only once one that says so is safe.
    pub cut: Cut,
    purged: Sequence,
    /// For how long it has had something to write, and none of it has been taken.
    pub waited_ticks: u32,
}

impl PageWriter {
    pub fn new(epoch: StateVersion, blank: Head, page_bytes: usize) -> Self {
        let (tail, is_seated, parts, cut, purged, waited_ticks) = Default::default();
        Self {
            epoch,
            blank,
            page_bytes,
            stage: Stage::Unsure,
            tail,
            is_seated,
            parts,
            cut,
            purged,
            waited_ticks,
        }
    }

    pub fn is_deposed(&self) -> bool {
        self.stage == Stage::Deposed
    }

    /// All that is known to be in the external store.
    pub fn stored(&self) -> &Head {
        self.tail.as_ref().unwrap_or(&self.blank)
    }

    pub fn has_work(&self, recent: &Recent) -> bool {
        let stored = self.stored();
        !self.is_seated || recent.end() > stored.until || self.cut > stored.cut
    }

    pub fn handle_tick(&mut self, recent: &Recent) {
        let waited_ticks = self.waited_ticks.saturating_add(1);
        self.waited_ticks = if self.has_work(recent) { waited_ticks } else { 0 };
    }

    /// Another may have written meanwhile, and its own last put may or may not have been taken.
    pub fn doubt(&mut self) {
        (self.parts, self.is_seated, self.purged) = Default::default();
        if !self.is_deposed() {
            self.stage = Stage::Unsure;
        }
    }

    pub fn handle_frame(
        &mut self,
        frame: Frame,
        page_cache: &mut PageCache,
    ) -> Result<(), Malformed> {
        let out = self.parts.front().map(|(head, _)| head.sequence);
        match (self.stage, frame.kind) {
            (Stage::Asking, Bounds::KIND) => {
                let bounds: Bounds = frame.head()?;
                self.stage = Stage::Loading(bounds.last, bounds);
                page_cache.clear();
            }
            (Stage::Putting, Taken::KIND) if Some(frame.head::<Taken>()?.sequence) == out => {
                self.tail = self.parts.pop_front().map(|(head, _)| head);
                (self.stage, self.is_seated, self.waited_ticks) = (Stage::Ready, true, 0);
            }
            (Stage::Putting, Conflict::KIND) => {
                debug!(name: "ExternalStoreConflict", "the external store has another page at that sequence");
                self.doubt();
            }
            _ => return Err(Malformed("an answer that the external store was not asked for")),
        }
        Ok(())
    }

    /// Returns whether it did anything.
    pub fn poll(
        &mut self,
        link: LinkId,
        recent: &Recent,
        page_cache: &mut PageCache,
        outbox: &mut dyn Outbox,
    ) -> bool {
        let kept = self.stored().cut.kept;
        match self.stage {
            Stage::Unsure => {
                outbox.send(link, VIEW, &AskBounds {}, &[]);
                self.stage = Stage::Asking;
            }
            Stage::Loading(sequence, bounds) if sequence < bounds.first.max(Sequence(1)) => {
                self.load(self.blank, bounds.last);
            }
            Stage::Loading(sequence, bounds) => match page_cache.get(sequence) {
                None => return false,
                Some(Ok(page)) if page.head.epoch <= self.epoch => {
                    self.load(page.head, bounds.last)
                }
                Some(Ok(_) | Err(Flaw::OtherVersion)) => self.stage = Stage::Deposed,
                Some(Err(Flaw::Unreadable)) => {
                    self.stage = Stage::Loading(sequence.minus(1), bounds)
                }
            },
            Stage::Ready if self.is_seated && kept > self.purged.max(Sequence(1)) => {
                outbox.send(link, VIEW, &Purge { before: kept }, &[]);
                self.purged = kept;
            }
            Stage::Ready if !self.parts.is_empty() => {
                let ((head, records), buffer) = (&self.parts[0], outbox.buffer(link));
                let frame = OpenFrame::begin(buffer, VIEW, &Put { sequence: head.sequence });
                head.encode(records, buffer);
                frame.finish(buffer);
                self.stage = Stage::Putting;
            }
            Stage::Ready if self.has_work(recent) => self.make_page(recent),
            Stage::Ready | Stage::Asking | Stage::Putting | Stage::Deposed => return false,
        }
        true
    }

    fn load(&mut self, head: Head, last: Sequence) {
        (self.tail, self.stage) = (Some(Head { sequence: last, ..head }), Stage::Ready);
    }

    fn make_page(&mut self, recent: &Recent) {
        let (tail, mut records) = (*self.stored(), Vec::new());
        let mut head = Head { epoch: self.epoch, from: tail.until, more: 0, ..tail };
        // An external store that has gone back may no longer have the pages that the cut was made
        // for.
        let is_sound = self.cut.kept <= tail.sequence.plus(1) && self.cut.floor <= tail.until;
        self.cut = if is_sound { self.cut.max(tail.cut) } else { tail.cut };
        head.cut = self.cut;
        for (index, chunk) in recent.after(tail.until).enumerate() {
            if index == 0 {
                // Unless there is a gap between the two, this tells readers that records are lost.
                head.from = tail.until.max(chunk.positions.start);
            } else if records.len() + chunk.records.len() > self.page_bytes {
                break;
            }
            for record in Records(&chunk.records).flatten() {
                if record.header.position >= tail.until {
                    records.extend_from_slice(record.bytes());
                    head.timestamp = head.timestamp.max(record.header.timestamp);
                    head.highest_stream = head.highest_stream.max(record.header.stream);
                }
            }
            (head.until, head.entry_end) =
                (chunk.positions.end, head.entry_end.max(chunk.entry_end));
        }
        for part in 0.. {
            let rest = records.split_off(records.len().min(self.page_bytes));
            let head = Head { part, sequence: tail.sequence.plus(1 + u64::from(part)), ..head };
            if rest.is_empty() {
                return self.parts.push_back((head, records));
            }
            let head = Head { more: 1, until: head.from, entry_end: tail.entry_end, ..head };
            self.parts.push_back((head, std::mem::replace(&mut records, rest)));
        }
    }
}
