//! The ordered write.
//!
//! 1. An entry for each new secondary key goes to every indexlet whose range has it.
//! 2. When all have answered, the row is appended. That is the commit.
//! 3. When the log has answered, so is the client, and the old entries are removed.
//!
//! An index so has an entry for every key that a row holds, and some that none does.

use std::mem::take;

use tailrace_tables_session::key::put_entry;
use tailrace_tables_session::limits::ROW_BYTES_MAX;
use tailrace_tables_session::message::{
    Change, ChangeAfter, Changed, Declined, Insert, Inserted, Remove, Tag,
};
use tailrace_tables_session::note::{Body, DedupRecord, HeldKey, Note, Origin};
use tailrace_tables_session::page::{put_piece, take_piece};
use tailrace_tables_session::{EntryId, Index, Indexlet, RowVersion, Stamp, Table, hash, refusal};
use tailrace_wire::limits::{KEY_BYTES_MAX, MIB};
use tailrace_wire::{
    Frame, LinkId, Malformed, Message, Offset, OpenFrame, Refusal, RequestId, encode,
};
use tracing::{debug, trace};
use zerocopy::IntoBytes;

use super::dedup_records::Memory;
use super::keys::{check_given, key_in};
use super::rows::Row;
use super::{COUNT_BITS, Tablet};
use crate::partition::{Context, Shared, Taken, To, VIEW, Wait};

const WAITING_BYTES_MAX: usize = MIB;
/// A scan's page cannot end among rows with one hash, and only malice makes this many.
const NAMESAKES_MAX: usize = 4;

pub(super) struct Waiting {
    link: LinkId,
    frame: Box<[u8]>,
    /// Its [`HeldKey`]s. The new ones have its `id`.
    keys: Box<[u8]>,
    pub id: EntryId,
    unanswered: usize,
}

/// A checked [`Change`].
#[derive(Clone, Copy)]
struct Write<'a> {
    link: LinkId,
    head: Change,
    /// See [`ChangeAfter`].
    after: Option<RequestId>,
    hash: u64,
    key: &'a [u8],
    given: &'a [u8],
    /// `None` for a delete.
    value: Option<&'a [u8]>,
}

impl<'a> Write<'a> {
    #[inline]
    fn parse(link: LinkId, frame: Frame<'a>) -> Result<Self, Malformed> {
        let (head, after, mut value) = match frame.kind {
            Change::KIND => frame.split().map(|(head, rest)| (head, None, rest))?,
            _ => frame
                .split()
                .map(|(ChangeAfter { change, after }, rest)| (change, Some(after), rest))?,
        };
        let (key, given) = (take_piece(&mut value)?, take_piece(&mut value)?);
        if !(1..=KEY_BYTES_MAX).contains(&key.len()) || value.len() > ROW_BYTES_MAX {
            return Err(Malformed("a row past the size limit"));
        }
        Ok(Self {
            link,
            head,
            after,
            hash: hash(key),
            key,
            given,
            value: (head.deletes == 0).then_some(value),
        })
    }
}

impl Waiting {
    fn write(&self) -> Write<'_> {
        let frame = Frame::parse(&self.frame).ok().flatten();
        frame.and_then(|frame| Write::parse(self.link, frame).ok()).expect("it was checked")
    }
}

/// Calls `visit` for each indexlet that is to have the entry of a held key.
#[inline]
fn for_indexlets(
    index: &Index,
    held: HeldKey,
    key: &[u8],
    entry: &mut Vec<u8>,
    mut visit: impl FnMut(&Indexlet, &[u8]),
) {
    entry.clear();
    put_entry(entry, held.key, key, Some(held.id));
    index
        .indexlets
        .iter()
        .filter(|indexlet| indexlet.range.contains(entry))
        .for_each(|indexlet| visit(indexlet, entry));
}

/// The same, for all of `keys` that have this id.
#[inline]
fn for_new_entries(
    table: &Table,
    (keys, id, key): (&[u8], EntryId, &[u8]),
    entry: &mut Vec<u8>,
    mut visit: impl FnMut(&Indexlet, &[u8]),
) {
    for index in table.indexes.iter().filter(|index| !index.spec.is_local) {
        if let Some(held) = HeldKey::find(keys, index.id).filter(|held| held.id == id) {
            for_indexlets(index, held, key, entry, &mut visit);
        }
    }
}

#[inline]
fn put_removal(buffer: &mut Vec<u8>, indexlet: &Indexlet, entry: &[u8], context: &Context) {
    let head = Remove { to: context.address(indexlet.epoch, Tag::default()) };
    let frame = OpenFrame::begin(buffer, VIEW, &head);
    put_piece(buffer, entry);
    frame.finish(buffer);
}

impl Tablet {
    #[inline]
    pub(super) fn handle_change(
        &mut self,
        link: LinkId,
        frame: Frame,
        context: &mut Context,
    ) -> Taken {
        let write = Write::parse(link, frame)?;
        check_given(&self.table, write.given)?;
        if self.table.tablet_of(write.hash) != self.number {
            return Err(Malformed("a row of another tablet"));
        }
        if self.waiting.contains_key(&write.hash) {
            return Ok(Some(Wait::Row(write.hash)));
        }
        let has_room = self.log.is_half_empty(context) && self.waiting_bytes < WAITING_BYTES_MAX;
        if !has_room && !self.log.is_full() {
            return Ok(Some(Wait::Room));
        }
        let (origin, Shared { services, cluster, .. }) = (write.head.origin, &*context.shared);
        let is_persistent =
            origin.is_persistent() && services.have_client(cluster, origin.client.0);
        let highest = if is_persistent { Stamp::MAX } else { Stamp(self.log.next().0) };
        match self.dedup.recall(origin, highest) {
            Memory::Unseen
                if write
                    .after
                    .is_some_and(|request| !self.is_past(Origin { request, ..origin })) =>
            {
                let declined = Declined { re: write.head.to.tag, code: Refusal::Busy.code() };
                context.outbox.send(link, VIEW, &declined, &[]);
            }
            Memory::Unseen => return Ok(self.begin(write, frame, context)),
            Memory::Ended(code, version) => {
                trace!(name: "RetryRecognised", "recognised a retried write");
                self.answer(write, (code, version), "", self.log.next(), context);
            }
            Memory::Forgotten => {
                let outcome = (refusal::FORGOTTEN.code(), RowVersion(0));
                self.answer(write, outcome, "", Offset(0), context);
            }
            // Its successor has got further.
            Memory::Obsolete if origin.is_persistent() => {
                self.answer(write, (0, RowVersion(0)), "", Offset(0), context)
            }
            Memory::Obsolete => {}
        }
        Ok(None)
    }

    /// Whether no later sending of the write can be applied. A refusal is not in the log, so a successor
    /// might decide otherwise.
    #[inline]
    fn is_past(&self, write: Origin) -> bool {
        matches!(self.dedup.recall(write, Stamp::MAX), Memory::Ended(0, _) | Memory::Obsolete)
    }

    #[inline]
    fn begin(&mut self, write: Write, frame: Frame, context: &mut Context) -> Option<Wait> {
        self.last_id = self.last_id.next();
        if self.last_id.0.trailing_zeros() >= COUNT_BITS {
            self.log.fail(None, "it has used up its ids".into());
            return Some(Wait::Service);
        }
        if let Err((refusal, why)) = self.vet(write, context) {
            self.refuse(write, refusal, &why, context);
            return None;
        }
        let (keys, id) = (take(&mut self.scratch.keys.held), self.last_id);
        let (new, entry) = ((&keys[..], id, write.key), &mut self.scratch.entry);
        let (mut unanswered, mut is_linked) = (0, true);
        for_new_entries(&self.table, new, entry, |indexlet, _| {
            unanswered += 1;
            is_linked &= context.shared.peers.link(indexlet.assignment).is_some();
        });
        if is_linked && unanswered > 0 {
            let from = self.table.tablets[self.number].epoch;
            for_new_entries(&self.table, new, entry, |indexlet, entry| {
                let to = context.address(indexlet.epoch, Tag::default());
                let insert = |bytes: &mut _| {
                    encode(bytes, VIEW, &Insert { to, from, hash: write.hash }, entry)
                };
                context.shared.peers.send(indexlet.assignment, context.outbox, insert);
            });
        }
        if unanswered == 0 {
            self.commit(write, &keys, context);
        } else if is_linked {
            let (link, frame, keys) = (write.link, frame.bytes().into(), keys[..].into());
            let waiting = Waiting { link, frame, keys, id, unanswered };
            self.waiting_bytes += waiting.frame.len() + waiting.keys.len();
            trace!(table = %self.table.id, hash = write.hash, %id, unanswered, "a write waits for its entries");
            let earlier = self.waiting.insert(write.hash, waiting);
            assert!(earlier.is_none(), "a row has one write at a time");
        }
        self.scratch.keys.held = keys;
        (!is_linked).then_some(Wait::Link)
    }

    /// Decides whether the write may be made, and works out its keys.
    #[inline]
    fn vet(&mut self, write: Write, context: &Context) -> Result<(), (Refusal, String)> {
        let (old, refuse) = (self.rows.get(write.hash, write.key), |why| Err((why, String::new())));
        let (version, condition) =
            (old.map_or(RowVersion(0), |row| row.version), write.head.condition);
        self.scratch.keys.held.clear();
        if condition != RowVersion::MAX && condition != version
            || write.value.or(old.map(|row| row.key)).is_none()
        {
            return refuse(refusal::UNMET);
        }
        if self.log.is_full() || context.shared.is_log_full && write.value.is_some() {
            return refuse(Refusal::DiskFull);
        }
        let Some(value) = write.value else { return Ok(()) };
        let grows = old.is_none_or(|old| value.len() > old.body().value.len());
        if grows && (self.bytes() + self.waiting_bytes) as u64 >= self.table.spec.tablet_bytes
            || old.is_none() && self.rows.namesakes(write.hash) >= NAMESAKES_MAX
        {
            return refuse(refusal::TABLET_FULL);
        }
        if grows && !self.charge.has_room() {
            return refuse(refusal::OUT_OF_MEMORY);
        }
        let keys = self.scratch.keys.work_out(&self.table, (value, write.given), old, self.last_id);
        keys.map_err(|why| (refusal::MISFIT, why))
    }

    /// It is remembered, since an earlier sending of the write may be on its way still.
    fn refuse(&mut self, write: Write, refusal: Refusal, why: &str, context: &mut Context) {
        trace!(table = %self.table.id, hash = write.hash, ?refusal, "refusing a write");
        let old = self.rows.get(write.hash, write.key).map(|old| old.version);
        let (code, version) = (refusal.code(), old.unwrap_or_default());
        let shown = old.map_or(self.deleted, |version| Offset(version.0));
        let record = DedupRecord { origin: write.head.origin, code, version };
        let mut shown = if refusal == refusal::UNMET { shown } else { Offset(0) };
        // A persistent client tries a full tablet again. Any other refusal has to outlast a
        // failover, or a replay could get the write in behind later ones.
        let is_final =
            !matches!(refusal, Refusal::DiskFull | refusal::TABLET_FULL | refusal::OUT_OF_MEMORY);
        if is_final || !record.origin.is_persistent() {
            self.dedup.record(record, context.now, context.shared.tuning.dedup_records_max);
        }
        if is_final && record.origin.is_persistent() && self.log.has_room(context) {
            shown = self.log.append(None, Note::DedupRecords(Stamp(0), record.as_bytes()), context);
        }
        self.answer(write, (code, version), why, shown, context);
    }

    /// The answer waits until the log has committed all below `shown`.
    #[inline]
    fn answer(
        &mut self,
        write: Write,
        (code, version): (u64, RowVersion),
        why: &str,
        shown: Offset,
        context: &mut Context,
    ) {
        let stamp = self.dedup.horizon.max(Stamp(self.log.committed().0));
        let head = Changed { re: write.head.to.tag, stamp, code, version };
        self.log.answer(write.link, context, |buffer| {
            encode(buffer, VIEW, &head, why.as_bytes());
            shown
        });
    }

    #[inline]
    pub(super) fn handle_inserted(
        &mut self,
        Inserted { id, hash, code, .. }: Inserted,
        context: &mut Context,
    ) -> Result<(), Malformed> {
        let Some(waiting) = self.waiting.get_mut(&hash).filter(|waiting| waiting.id == id) else {
            return Ok(());
        };
        assert!(waiting.unanswered > 0, "a write waits only while an indexlet has yet to answer");
        waiting.unanswered -= 1;
        if waiting.unanswered > 0 && code == 0 {
            return Ok(());
        }
        let waiting = self.waiting.remove(&hash).expect("it was found");
        self.waiting_bytes -= waiting.frame.len() + waiting.keys.len();
        assert_eq!(self.waiting.is_empty(), self.waiting_bytes == 0);
        if code != 0 {
            self.withdraw(&waiting, context);
            self.refuse(waiting.write(), refusal::from_code(code), "", context);
        } else if self.log.has_room(context) {
            assert_eq!(waiting.unanswered, 0, "the entries come before the row");
            self.commit(waiting.write(), &waiting.keys, context);
        } else {
            self.redo(waiting, context);
        }
        Ok(())
    }

    pub(super) fn redo_all(&mut self, context: &mut Context) {
        self.waiting_bytes = 0;
        take(&mut self.waiting).into_values().for_each(|waiting| self.redo(waiting, context));
    }

    fn redo(&mut self, waiting: Waiting, context: &mut Context) {
        debug!(name: "WriteRedone", table = %self.table.id, id = %waiting.id, "a write starts again for a new indexlet");
        self.withdraw(&waiting, context);
        self.to_redo.push((waiting.link, waiting.frame));
    }

    /// Removes the entries of an attempt that will never commit.
    fn withdraw(&mut self, waiting: &Waiting, context: &mut Context) {
        let new = (&waiting.keys[..], waiting.id, waiting.write().key);
        for_new_entries(&self.table, new, &mut self.scratch.entry, |indexlet, entry| {
            self.scratch.body.clear();
            put_removal(&mut self.scratch.body, indexlet, entry, context);
            context.shared.peers.defer(indexlet.assignment, &self.scratch.body, context.outbox);
        });
    }

    #[inline]
    fn commit(&mut self, write: Write, keys: &[u8], context: &mut Context) {
        let (Write { hash, key, .. }, origin) = (write, write.head.origin);
        debug_assert!(!self.waiting.contains_key(&hash), "a write overtakes another to its row");
        let body = &mut self.scratch.body;
        body.clear();
        let last_index = self.table.last_index;
        write.value.inspect(|value| Body { last_index, keys, value }.encode(body));
        let note = write.value.map_or(Note::Delete(origin), |_| Note::Put(origin, body));
        let end = self.log.append(Some(key), note, context);
        let version = RowVersion(end.0);
        assert!(end > self.log.committed(), "a new version is held until the log has it");
        assert!(end > self.deleted, "versions only rise");
        trace!(table = %self.table.id, hash, %version, deletes = write.value.is_none(), "appended a write");
        let old = match write.value {
            Some(_) => self.rows.put(Row { hash, version, key, body }),
            None => {
                self.deleted = end;
                self.rows.remove(hash, key)
            }
        };
        let record = DedupRecord { origin, code: 0, version };
        self.dedup.record(record, context.now, context.shared.tuning.dedup_records_max);
        self.answer(write, (0, version), "", end, context);
        self.reindex(key, old.as_ref().map(|slot| slot.row()), keys, context);
        self.account(context);
    }

    /// Brings the local indexes up to date, and has the old entries of the others removed.
    #[inline]
    fn reindex(&mut self, key: &[u8], old: Option<Row>, keys: &[u8], context: &mut Context) {
        let entry = &mut self.scratch.entry;
        for index in &self.table.indexes {
            let new = HeldKey::find(keys, index.id);
            let old = old.and_then(|old| key_in(index, old, &mut self.scratch.key).ok().flatten());
            if old == new {
                continue;
            }
            if let Some(local) = self.locals.iter_mut().find(|local| local.id == index.id) {
                for (held, is_new) in
                    old.map(|held| (held, false)).into_iter().chain(new.map(|held| (held, true)))
                {
                    entry.clear();
                    put_entry(entry, held.key, key, None);
                    _ = if is_new { local.tree.insert(entry) } else { local.tree.remove(entry) };
                }
            } else if let Some(old) = old {
                for_indexlets(index, old, key, entry, |indexlet, entry| {
                    let removal = |bytes: &mut _| put_removal(bytes, indexlet, entry, context);
                    self.log.hold(To::TableHost(indexlet.assignment), removal);
                });
            }
        }
    }
}
