//! What a tablet does for the indexes when a row changes.

use tailrace_tables_session::key::{put_entry, split_entry};
use tailrace_tables_session::message::{Insert, InsertUnique, Prepare, Remove, Tag};
use tailrace_tables_session::note::HeldKey;
use tailrace_tables_session::page::{each, put_piece};
use tailrace_tables_session::step::Step;
use tailrace_tables_session::{EntryId, Index, IndexId, Indexlet, Table, TransactionId};
use tailrace_wire::{Epoch, Frame, OpenFrame, encode};
use tracing::debug;

use super::Tablet;
use super::intents::Stage;
use super::keys::{NewEntries, NewKeys, key_in};
use super::rows::Row;
use crate::partition::{Context, To, VIEW};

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

impl NewEntries<'_> {
    #[inline]
    fn head(self, from: Epoch, indexlet: &Indexlet, context: &Context) -> Insert {
        Insert { to: context.address(indexlet.epoch, Tag::default()), from, hash: self.hash }
    }

    #[inline]
    fn each(
        self,
        table: &Table,
        entry: &mut Vec<u8>,
        mut visit: impl FnMut(&Index, &Indexlet, &[u8]),
    ) {
        for index in table.indexes.iter().filter(|index| index.spec.has_indexlets()) {
            if let Some(held) = HeldKey::find(self.keys, index.id).filter(|held| held.id == self.id)
            {
                for_indexlets(index, held, self.key, entry, |indexlet, entry| {
                    visit(index, indexlet, entry)
                });
            }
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
    /// How many inserts they take. `None` if some indexlet cannot be reached.
    #[inline]
    pub(super) fn count_inserts(&mut self, new: NewEntries, context: &Context) -> Option<usize> {
        let (mut count, mut is_linked) = (0, true);
        new.each(&self.table, &mut self.scratch.entry, |_, indexlet, _| {
            count += 1;
            is_linked &= context.shared.peers.link(indexlet.assignment).is_some();
        });
        is_linked.then_some(count)
    }

    #[inline]
    pub(super) fn send_inserts(
        &mut self,
        new: NewEntries,
        transaction: TransactionId,
        context: &mut Context,
    ) {
        let from = self.table.tablets[self.number].epoch;
        new.each(&self.table, &mut self.scratch.entry, |index, indexlet, entry| {
            let insert = new.head(from, indexlet, context);
            context.shared.peers.send(indexlet.assignment, context.outbox, |bytes| {
                match index.spec.is_unique {
                    false => encode(bytes, VIEW, &insert, entry),
                    true => encode(
                        bytes,
                        VIEW,
                        &InsertUnique { insert, transaction, passed_bytes: 0 },
                        entry,
                    ),
                }
            });
        });
    }

    /// If `rival` has had an entry of this intent refused, and the transaction takes the key from the rival's row, inserts the entry
    /// past it. Returns how many inserts that took.
    ///
    /// That is safe whatever the other tablet has seen so far. The entry counts only if the transaction commits, and so writes that row too.
    pub(super) fn pass_rival(
        &mut self,
        (id, hash): (EntryId, u64),
        index: IndexId,
        rival: &[u8],
        context: &mut Context,
    ) -> Option<usize> {
        let (intent, index) = (self.intents.get(id)?, self.table.index(index).ok()?);
        let Stage::Inserting { frame, .. } = &intent.stage else { return None };
        let (_, steps) = Frame::parse(frame).ok()??.split::<Prepare>().ok()?;
        let (key, row) = (index.spec.unique_key(rival)?, &mut self.scratch.key);
        index.spec.primary_key(split_entry(rival).ok()?.0, row).ok()?;
        let step = each(steps, Step::take)
            .map_while(Result::ok)
            .find(|step| step.key == &row[..] && step.effect.writes())?;
        let has_key = |keys| HeldKey::find(keys, index.id).is_some_and(|held| held.key == key);
        let mut next = NewKeys::default();
        if let Some(value) = step.effect.put() {
            next.work_out(&self.table, (value, step.given), None, id).ok()?;
        }
        let new = intent
            .entries()
            .find(|new| new.hash == hash && has_key(new.keys))
            .filter(|_| !has_key(&next.held))?;
        let (from, transaction, mut count) =
            (self.table.tablets[self.number].epoch, intent.head.transaction, 0);
        debug!(name: "KeyHandedOver", table = %self.table.id, %id, "a transaction hands a unique key to another row");
        new.each(&self.table, &mut self.scratch.entry, |own, indexlet, entry| {
            if own.id == index.id {
                let head = InsertUnique {
                    insert: new.head(from, indexlet, context),
                    transaction,
                    passed_bytes: rival.len() as u64,
                };
                let insert = |bytes: &mut _| encode(bytes, VIEW, &head, &[entry, rival].concat());
                context.shared.peers.send(indexlet.assignment, context.outbox, insert);
                count += 1;
            }
        });
        (count > 0).then_some(count)
    }

    /// Removes the entries of an attempt that will never commit. That goes ahead of the next attempt, whose rivals they might be.
    pub(super) fn withdraw(&mut self, new: NewEntries, context: &mut Context) {
        new.each(&self.table, &mut self.scratch.entry, |_, indexlet, entry| {
            self.scratch.body.clear();
            put_removal(&mut self.scratch.body, indexlet, entry, context);
            let removal = |bytes: &mut Vec<u8>| bytes.extend_from_slice(&self.scratch.body);
            context.shared.peers.send(indexlet.assignment, context.outbox, removal);
        });
    }

    /// Brings the local indexes up to date, and has the indexlets' old entries removed.
    #[inline]
    pub(super) fn reindex(
        &mut self,
        key: &[u8],
        [old, new]: [Option<Row>; 2],
        context: &mut Context,
    ) {
        let entry = &mut self.scratch.entry;
        for index in &self.table.indexes {
            let old = old.and_then(|old| key_in(index, old, &mut self.scratch.key).ok().flatten());
            let new =
                new.and_then(|new| key_in(index, new, &mut self.scratch.new_key).ok().flatten());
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
            }
            if let Some(old) = old.filter(|_| index.spec.has_indexlets()) {
                for_indexlets(index, old, key, entry, |indexlet, entry| {
                    let removal = |bytes: &mut _| put_removal(bytes, indexlet, entry, context);
                    self.log.hold(To::TableHost(indexlet.assignment), removal);
                });
            }
        }
    }
}
