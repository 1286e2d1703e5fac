//! What indexlets ask of a tablet.
//!
//! A request waits until the tablet has the state that its indexlet has. From then on each write
//! goes to that indexlet too, so it misses no key: neither of a row that the scan has passed, nor of
//! one that it has yet to reach. The rows include those that the log has not yet acknowledged, and
//! the answer that ends a scan waits for those, since the rows that they replace might come back.

use tailrace_tables_session::hash;
use tailrace_tables_session::key::{put_entry, split_entry};
use tailrace_tables_session::message::{EntryPage, Gather, Sift};
use tailrace_tables_session::page::{each, put_piece, take_piece};
use tailrace_wire::{LinkId, Malformed, Offset, OpenFrame, encode};

use super::Tablet;
use super::keys::key_in;
use crate::partition::{Context, PAGE_BYTES, Taken, VIEW};

impl Tablet {
    pub(super) fn gather(&mut self, link: LinkId, head: Gather, context: &mut Context) -> Taken {
        let table = self.table.clone();
        let Some((index, indexlet)) =
            table.indexlets().find(|(_, indexlet)| indexlet.epoch == head.from)
        else {
            return Ok(None);
        };
        let (key, entry, entries) =
            (&mut self.scratch.key, &mut self.scratch.entry, &mut self.scratch.body);
        let (mut left, mut misfit) = (context.shared.tuning.slice_rows, None);
        entries.clear();
        let resume = self.rows.visit(head.hash, |row| {
            if (left == 0 || entries.len() >= PAGE_BYTES) && row.hash != head.hash {
                return false;
            }
            left = left.saturating_sub(1);
            match key_in(index, row, key) {
                Ok(Some(held)) => {
                    entry.clear();
                    put_entry(entry, held.key, row.key, Some(held.id));
                    if indexlet.range.contains(entry) {
                        put_piece(entries, entry);
                    }
                }
                Ok(None) => {}
                Err(why) => misfit = Some(why),
            }
            misfit.is_none()
        });
        if let Some(why) = misfit {
            self.note_misfit(index.id, why, context);
            return Ok(None);
        }
        let to = context.address(head.from, head.to.tag);
        let head = EntryPage { to, hash: resume.unwrap_or(0), more: resume.is_some().into() };
        let shown = resume.map_or(self.log.next(), |_| Offset(0));
        self.log.answer(link, context, |buffer| {
            encode(buffer, VIEW, &head, entries);
            shown
        });
        Ok(None)
    }

    /// An id is never given out twice, so an entry that is stale now is so for good. Those of earlier
    /// tablets can no longer be committed, and the indexlet has none of a later one: it would have
    /// asked that.
    pub(super) fn sift(
        &mut self,
        link: LinkId,
        (head, entries): (Sift, &[u8]),
        context: &mut Context,
    ) -> Taken {
        let Some((index, _)) =
            self.table.indexlets().find(|(_, indexlet)| indexlet.epoch == head.from)
        else {
            return Ok(None);
        };
        let (key, stale) = (&mut self.scratch.entry, &mut self.scratch.body);
        stale.clear();
        if entries.len() > 2 * PAGE_BYTES {
            return Err(Malformed("too many entries at once"));
        }
        for entry in each(entries, take_piece) {
            let (place, id) = split_entry(entry?)?;
            index.spec.key_type.primary_key(place, key)?;
            let (hash, row) = (hash(key), self.rows.get(hash(key), key));
            let held = row.and_then(|row| key_in(index, row, &mut self.scratch.key).ok().flatten());
            let is_held = held.is_some_and(|held| held.id == id && place.starts_with(held.key));
            if !is_held && self.waiting.get(&hash).is_none_or(|write| write.id != id) {
                put_piece(stale, entry?);
            }
        }
        let head = EntryPage { to: context.address(head.from, head.to.tag), hash: 0, more: 0 };
        let shown = self.log.next();
        self.log.answer(link, context, |buffer| {
            let frame = OpenFrame::begin(buffer, VIEW, &head);
            buffer.extend_from_slice(stale);
            frame.finish(buffer);
            shown
        });
        Ok(None)
    }
}
