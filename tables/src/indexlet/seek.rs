//! An indexlet's answers to lookups.

use tailrace_tables_session::key::{KeyRange, is_below};
use tailrace_tables_session::message::{Forward, Get, Page, SeekRow};
use tailrace_tables_session::page::{put_piece, take_piece};
use tailrace_tables_session::{EntryId, Order, hash};
use tailrace_wire::limits::KIB;
use tailrace_wire::{LinkId, Malformed, OpenFrame};

use super::{Indexlet, Walk};
use crate::partition::{Context, PAGE_BYTES, Taken, VIEW};

/// Past this on the link to a tablet, the indexlet answers by itself. Only its own answers hold a client back.
const FORWARD_BACKLOG_BYTES_MAX: usize = 256 * KIB;

impl Indexlet {
    #[inline]
    pub(super) fn seek(&mut self, link: LinkId, walk: Walk, context: &mut Context) -> Taken {
        assert!(self.is_built && self.gathering.is_none(), "a lookup needs all entries");
        let KeyRange { from: start, until: end } = &self.range;
        // Where the next indexlet has to go on, if the lookup reaches that far.
        let (is_here, beyond) = match walk.order {
            Order::Ascending => {
                (self.range.contains(walk.from), Some(end).filter(|end| is_below(end, walk.until)))
            }
            Order::Descending => (
                self.range.leads_up_to(walk.until),
                Some(start).filter(|start| start[..] > *walk.from),
            ),
        };
        if !is_here {
            return Err(Malformed("a lookup outside the indexlet's range"));
        }
        self.reads += 1;
        let (buffer, resume) = (context.outbox.buffer(link), &mut self.scratch);
        let frame = OpenFrame::begin(buffer, VIEW, &Page::default());
        walk.run((&self.tree, size_of::<EntryId>()), resume, |place| {
            put_piece(buffer, place);
            frame.payload_bytes(buffer) < PAGE_BYTES
        });
        let resume = beyond.filter(|_| resume.is_empty()).unwrap_or(resume);
        buffer.extend_from_slice(resume);
        frame
            .finish_with(buffer, &Page { re: walk.head.to.tag, resume_bytes: resume.len() as u64 });
        Ok(None)
    }

    /// Has the tablet answer if there is just one row to look at, and otherwise answers like `seek`.
    #[inline]
    pub(super) fn seek_row(
        &mut self,
        link: LinkId,
        (head, range): (SeekRow, &[u8]),
        context: &mut Context,
    ) -> Taken {
        if self.forward(head, range, context)? {
            self.reads += 1;
            return Ok(None);
        }
        self.seek(link, Walk::new(head.seek, Order::Ascending, range)?, context)
    }

    /// Returns whether it did.
    #[inline]
    fn forward(
        &mut self,
        head: SeekRow,
        mut range: &[u8],
        context: &mut Context,
    ) -> Result<bool, Malformed> {
        let (from, until) = (take_piece(&mut range)?, take_piece(&mut range)?);
        let end = &self.range.until[..];
        if !self.range.contains(from) || !end.is_empty() && is_below(end, until) {
            return Ok(false);
        }
        let (place, mut has_more) = (&mut self.scratch, false);
        place.clear();
        self.tree.visit(from, |entry| {
            let own = &entry[..entry.len() - size_of::<u64>()];
            if is_below(entry, until) && place.is_empty() {
                place.extend_from_slice(own);
            }
            has_more = is_below(entry, until) && own != *place;
            is_below(entry, until) && !has_more
        });
        if has_more || self.spec.primary_key(place, &mut self.key).is_err() {
            return Ok(false);
        }
        let number = self.table.tablet_of(hash(&self.key));
        if head.tablets.checked_shr(number as u32).is_none_or(|bits| bits & 1 == 0) {
            return Ok(false);
        }
        let tablet = &self.table.tablets[number];
        let link = context.shared.peers.link(tablet.assignment);
        if link.is_none_or(|link| context.outbox.backlog_bytes(link) > FORWARD_BACKLOG_BYTES_MAX) {
            return Ok(false);
        }
        let to = context.address(tablet.epoch, head.seek.to.tag);
        Ok(context.shared.peers.send(tablet.assignment, context.outbox, |buffer| {
            let forward = OpenFrame::begin(
                buffer,
                VIEW,
                &Forward { to, return_address: head.return_address },
            );
            let get =
                OpenFrame::begin(buffer, VIEW, &Get { to, index: self.index, is_forwarded: 1 });
            put_piece(buffer, &self.key);
            put_piece(buffer, place);
            get.finish(buffer);
            forward.finish(buffer);
        }))
    }
}
