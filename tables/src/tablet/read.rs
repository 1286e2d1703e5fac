//! A tablet's answers to reads. Each waits until the log has committed what it shows, and what it
//! leaves out.

use tailrace_tables_session::key::is_below;
use tailrace_tables_session::message::{
    Declined, Describe, Described, FoundRow, Get, Page, Scan, Seek, Tag, Tally,
};
use tailrace_tables_session::page::{PagedRow, each, take_piece};
use tailrace_tables_session::{IndexId, hash, refusal};
use tailrace_wire::{LinkId, Offset, OpenFrame};
use zerocopy::IntoBytes;

use super::Tablet;
use super::keys::key_in;
use super::rows::Row;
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
                row.map_or_else(PagedRow::default, |row| paged(row, &[])).put(buffer);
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

    pub(super) fn seek(
        &mut self,
        link: LinkId,
        (head, mut range): (Seek, &[u8]),
        context: &mut Context,
    ) -> Taken {
        let (from, until, re) = (take_piece(&mut range)?, take_piece(&mut range)?, head.to.tag);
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
        self.reads += 1;
        let (shown, key) = (self.log.next(), &mut self.scratch.key);
        self.log.answer(link, context, |buffer| {
            let (frame, mut page) =
                (OpenFrame::begin(buffer, VIEW, &Page::default()), Page { re, resume_bytes: 0 });
            let mut left = head.count.max(1);
            local.tree.visit(from, |place| {
                if !is_below(place, until) {
                    return false;
                }
                if left == 0 || frame.payload_bytes(buffer) >= PAGE_BYTES {
                    buffer.extend_from_slice(place);
                    page.resume_bytes = place.len() as u64;
                    return false;
                }
                let found = index.spec.key_type.primary_key(place, key).ok();
                let row = found.and_then(|()| self.rows.get(hash(key), key));
                row.inspect(|&row| paged(row, place).put(buffer));
                left -= 1;
                true
            });
            frame.finish_with(buffer, &page);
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
