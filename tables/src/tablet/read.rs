//! A tablet's answers to reads. Each waits until the log has committed what it shows, and what it
//! leaves out. It also waits for the intents that were on its rows when it came, since those may have been committed.

use tailrace_tables_session::message::{
    Declined, Describe, Described, FoundRow, Get, Page, Scan, Tag, Tally,
};
use tailrace_tables_session::page::{PagedRow, each, take_piece};
use tailrace_tables_session::{EntryId, IndexId, hash, refusal};
use tailrace_wire::{LinkId, Offset, OpenFrame};
use zerocopy::IntoBytes;

use super::Tablet;
use super::keys::key_in;
use super::rows::Row;
use crate::indexlet::Walk;
use crate::partition::{Context, PAGE_BYTES, Taken, VIEW, Wait};

#[inline]
fn paged<'a>(row: Row<'a>, place: &'a [u8]) -> PagedRow<'a> {
    PagedRow { version: row.version, place, key: row.key, value: row.body().value }
}

/// The client will find out from its next state what has become of the index.
fn decline(link: LinkId, re: Tag, context: &mut Context) -> Taken {
    context.outbox.send(link, VIEW, &Declined { re, code: refusal::MOVED.code() }, &[]);
    Ok(None)
}

impl Tablet {
    /// `is_open` says whether an intent below that id concerns the read.
    #[inline]
    fn await_intents(
        &self,
        context: &mut Context,
        is_open: impl FnOnce(EntryId) -> bool,
    ) -> Option<Wait> {
        let earlier =
            if let Some(Wait::Intents(bound)) = context.waited { Some(bound) } else { None };
        let bound = earlier.unwrap_or(self.last_id.next());
        let waits = self.intents.bytes() > 0 && is_open(bound);
        context.shared.metrics.lock_waits += u64::from(waits && earlier.is_none());
        waits.then_some(Wait::Intents(bound))
    }

    #[inline]
    pub(super) fn get(
        &mut self,
        link: LinkId,
        (head, keys): (Get, &[u8]),
        context: &mut Context,
    ) -> Taken {
        let index = match head.index {
            IndexId(0) => None,
            id => match self.table.index(id) {
                Ok(index) => Some(index),
                Err(_) => return decline(link, head.to.tag, context),
            },
        };
        let wanted = || each(keys, |bytes| Ok((take_piece(bytes)?, take_piece(bytes)?)));
        wanted().try_for_each(|pieces| pieces.map(drop))?;
        let is_open = |bound| {
            let mut writers =
                wanted().flatten().filter_map(|(key, _)| self.intents.writer_of(hash(key)));
            writers.any(|intent| intent.head.id < bound && intent.is_in_log())
        };
        if let Some(wait) = self.await_intents(context, is_open) {
            return Ok(Some(wait));
        }
        self.reads += 1;
        let mut stale = 0;
        self.log.answer(link, context, |buffer| {
            let page = Page { re: head.to.tag, resume_bytes: 0 };
            let frame = match head.is_forwarded {
                0 => OpenFrame::begin(buffer, VIEW, &page),
                _ => OpenFrame::begin(buffer, VIEW, &FoundRow { page }),
            };
            let mut shown = Offset(0);
            for (key, place) in wanted().flatten() {
                let row = self.rows.get(hash(key), key);
                shown = shown.max(row.map_or(self.deleted, |row| Offset(row.version.0)));
                let holds = |&row: &Row| {
                    index.is_none_or(|index| {
                        let held = key_in(index, row, &mut self.scratch.key).ok().flatten();
                        held.is_some_and(|held| place.starts_with(held.key))
                    })
                };
                let row = row.filter(holds);
                stale += u64::from(index.is_some() && row.is_none());
                // Any other client has the place already.
                let place = if head.is_forwarded == 0 { &[] } else { place };
                row.map_or_else(PagedRow::default, |row| paged(row, place)).put(buffer);
                if frame.payload_bytes(buffer) >= PAGE_BYTES {
                    break;
                }
            }
            frame.finish(buffer);
            shown
        });
        context.shared.metrics.stale_met += stale;
        Ok(None)
    }

    pub(super) fn seek(&mut self, link: LinkId, walk: Walk, context: &mut Context) -> Taken {
        let (head, re) = (walk.head, walk.head.to.tag);
        let local = self.locals.iter().find(|local| local.id == head.index);
        let Some((local, index)) = local.zip(self.table.index(head.index).ok()) else {
            return decline(link, re, context);
        };
        if local.unbuilt.is_some() && self.charge.is_spent() {
            context.outbox.send(
                link,
                VIEW,
                &Declined { re, code: refusal::OUT_OF_MEMORY.code() },
                &[],
            );
            return Ok(None);
        }
        if local.unbuilt.is_some() {
            return Ok(Some(Wait::Index(local.id)));
        }
        if let Some(wait) =
            self.await_intents(context, |bound| self.intents.has_writer_below(bound))
        {
            return Ok(Some(wait));
        }
        self.reads += 1;
        let (shown, key, resume) =
            (self.log.next(), &mut self.scratch.key, &mut self.scratch.entry);
        self.log.answer(link, context, |buffer| {
            let frame = OpenFrame::begin(buffer, VIEW, &Page::default());
            walk.run((&local.tree, 0), resume, |place| {
                let row = index
                    .spec
                    .primary_key(place, key)
                    .ok()
                    .and_then(|()| self.rows.get(hash(key), key));
                row.inspect(|&row| paged(row, place).put(buffer));
                frame.payload_bytes(buffer) < PAGE_BYTES
            });
            buffer.extend_from_slice(resume);
            frame.finish_with(buffer, &Page { re, resume_bytes: resume.len() as u64 });
            shown
        });
        Ok(None)
    }

    pub(super) fn scan(
        &mut self,
        link: LinkId,
        Scan { to, from }: Scan,
        context: &mut Context,
    ) -> Taken {
        if let Some(wait) =
            self.await_intents(context, |bound| self.intents.has_writer_below(bound))
        {
            return Ok(Some(wait));
        }
        self.reads += 1;
        let (shown, mut left) = (self.log.next(), context.shared.tuning.slice_rows);
        self.log.answer(link, context, |buffer| {
            let (frame, mut last) = (OpenFrame::begin(buffer, VIEW, &Page::default()), from);
            let resume = self.rows.visit(from, |row| {
                let is_full = left == 0 || frame.payload_bytes(buffer) >= PAGE_BYTES;
                if is_full && row.hash != last {
                    return false;
                }
                paged(row, &[]).put(buffer);
                (left, last) = (left.saturating_sub(1), row.hash);
                true
            });
            let resume = resume.as_ref().map_or(&[][..], IntoBytes::as_bytes);
            buffer.extend_from_slice(resume);
            frame.finish_with(buffer, &Page { re: to.tag, resume_bytes: resume.len() as u64 });
            shown
        });
        Ok(None)
    }

    pub(super) fn describe(&self, link: LinkId, head: Describe, context: &mut Context) -> Taken {
        let serves = self.serves(context);
        if head.waits != 0 && !serves {
            return Ok(Some(Wait::Service));
        }
        let (items, bytes) = (self.rows.len() as u64, self.rows.bytes() as u64);
        let own =
            Tally { index: IndexId(0), is_ready: serves.into(), items, bytes, reads: self.reads };
        let locals = self.locals.iter().map(|local| Tally {
            index: local.id,
            is_ready: (serves && local.unbuilt.is_none()).into(),
            items: local.tree.len() as u64,
            bytes: local.tree.bytes() as u64,
            reads: 0,
        });
        let head = Described { re: head.to.tag, version: context.shared.cluster.version };
        let tallies = Vec::from_iter([own].into_iter().chain(locals));
        context.outbox.send(link, VIEW, &head, tallies.as_bytes());
        Ok(None)
    }
}
