//! The ordered write.
//!
//! 1. An entry for each new secondary key goes to every indexlet whose range has it.
//! 2. When all have answered, the row is appended. That is the commit.
//! 3. When the log has answered, so is the client, and the old entries are removed.
//!
//! An index so has an entry for every key that a row holds, and some that none does.

use std::mem::take;

use tailrace_tables_session::limits::ROW_BYTES_MAX;
use tailrace_tables_session::message::{Change, ChangeAfter, Declined, Inserted};
use tailrace_tables_session::note::{Body, DedupRecord, Note, Origin};
use tailrace_tables_session::page::take_piece;
use tailrace_tables_session::step::{Effect, Step};
use tailrace_tables_session::{EntryId, RowVersion, Stamp, TransactionId, hash, refusal};
use tailrace_wire::limits::KEY_BYTES_MAX;
use tailrace_wire::{Frame, LinkId, Malformed, Message, Monotonic, Offset, Refusal, RequestId};
use tracing::{debug, trace};
use zerocopy::IntoBytes;

use super::Tablet;
use super::callers::Caller;
use super::dedup_records::Memory;
use super::keys::NewEntries;
use super::keys::check_given;
use super::rows::Row;
use crate::partition::{Context, Taken, VIEW, Wait};

pub(super) struct Waiting {
    link: LinkId,
    frame: Box<[u8]>,
    /// Its held keys. The new ones have its `id`.
    keys: Box<[u8]>,
    pub id: EntryId,
    unanswered: usize,
    since: Monotonic,
}

/// A checked [`Change`].
#[derive(Clone, Copy)]
struct Write<'a> {
    caller: Caller,
    /// See [`ChangeAfter`].
    after: Option<RequestId>,
    hash: u64,
    step: Step<'a>,
}

impl<'a> Write<'a> {
    #[inline]
    fn parse(link: LinkId, frame: Frame<'a>) -> Result<Self, Malformed> {
        let (Change { to, origin, condition, deletes }, after, mut value) = match frame.kind {
            Change::KIND => frame.split().map(|(head, rest)| (head, None, rest))?,
            _ => frame
                .split()
                .map(|(ChangeAfter { change, after }, rest)| (change, Some(after), rest))?,
        };
        let (key, given) = (take_piece(&mut value)?, take_piece(&mut value)?);
        let effect = if deletes == 0 { Effect::Put(value) } else { Effect::Delete };
        let (caller, step) =
            (Caller { link, tag: to.tag, origin }, Step { key, condition, effect, given });
        Ok(Self { caller, after, hash: hash(key), step })
    }
}

impl Waiting {
    fn write(&self) -> Write<'_> {
        let frame = Frame::parse(&self.frame).ok().flatten();
        frame.and_then(|frame| Write::parse(self.link, frame).ok()).expect("it was checked")
    }

    fn entries(&self) -> NewEntries<'_> {
        let Write { hash, step, .. } = self.write();
        NewEntries { hash, key: step.key, keys: &self.keys, id: self.id }
    }

    fn bytes(&self) -> usize {
        self.frame.len() + self.keys.len()
    }
}

impl Tablet {
    #[inline]
    pub(super) fn check_step(&self, hash: u64, step: Step) -> Result<(), Malformed> {
        let is_too_long = |value: &[u8]| value.len() > ROW_BYTES_MAX;
        if !(1..=KEY_BYTES_MAX).contains(&step.key.len())
            || step.effect.put().is_some_and(is_too_long)
        {
            return Err(Malformed("a row past the size limit"));
        }
        if self.table.tablet_of(hash) != self.number {
            return Err(Malformed("a row of another tablet"));
        }
        check_given(&self.table, step.given)
    }

    #[inline]
    pub(super) fn handle_change(
        &mut self,
        link: LinkId,
        frame: Frame,
        context: &mut Context,
    ) -> Taken {
        let write @ Write { caller, hash, .. } = Write::parse(link, frame)?;
        self.check_step(hash, write.step)?;
        if self.waiting.contains_key(&hash) || self.intents.bars(hash, true) {
            return Ok(Some(Wait::Row(hash)));
        }
        if let Some(wait) = self.hindrance(context) {
            return Ok(Some(wait));
        }
        if !self.is_new(caller, context) {
            return Ok(None);
        }
        if write.after.is_some_and(|request| !self.is_past(Origin { request, ..caller.origin })) {
            context.outbox.send(
                link,
                VIEW,
                &Declined { re: caller.tag, code: Refusal::Busy.code() },
                &[],
            );
            return Ok(None);
        }
        Ok(self.begin(write, frame, context))
    }

    /// Whether no later sending of the write can be applied. A refusal is not in the log, so a successor
    /// might decide otherwise.
    #[inline]
    fn is_past(&self, write: Origin) -> bool {
        matches!(self.dedup.recall(write, Stamp::MAX), Memory::Ended(0, _) | Memory::Obsolete)
    }

    #[inline]
    fn begin(&mut self, write: Write, frame: Frame, context: &mut Context) -> Option<Wait> {
        let (Some(id), Write { hash, step, .. }) = (self.take_id(), write) else {
            return Some(Wait::Service);
        };
        let vetted = match step.effect {
            Effect::Delete if self.rows.get(hash, step.key).is_none() => {
                Err((refusal::UNMET, String::new()))
            }
            _ => self.vet(hash, step, context),
        };
        if let Err((refusal, why)) = vetted {
            self.refuse(write, refusal, &why, context);
            return None;
        }
        let keys = take(&mut self.scratch.keys.held);
        let new = NewEntries { hash, key: step.key, keys: &keys, id };
        let inserts = self.count_inserts(new, context);
        match inserts {
            None => {}
            Some(0) => self.commit(write, &keys, context),
            Some(unanswered) => {
                self.send_inserts(new, TransactionId::default(), context);
                let (link, frame, keys) =
                    (write.caller.link, frame.to_vec().into(), keys[..].into());
                let waiting = Waiting { link, frame, keys, id, unanswered, since: context.now };
                self.waiting_bytes += waiting.bytes();
                trace!(table = %self.table.id, hash, %id, unanswered, "a write waits for its entries");
                let earlier = self.waiting.insert(hash, waiting);
                assert!(earlier.is_none(), "a row has one write at a time");
            }
        }
        self.scratch.keys.held = keys;
        inserts.is_none().then_some(Wait::Link)
    }

    /// It is remembered, since an earlier sending of the write may be on its way still.
    fn refuse(&mut self, write: Write, refusal: Refusal, why: &str, context: &mut Context) {
        trace!(table = %self.table.id, hash = write.hash, ?refusal, "refusing a write");
        let old = self.rows.get(write.hash, write.step.key).map(|old| old.version);
        let (code, version) = (refusal.code(), old.unwrap_or_default());
        let shown = old.map_or(self.deleted, |version| Offset(version.0));
        let record = DedupRecord { origin: write.caller.origin, code, version };
        let mut shown = if refusal == refusal::UNMET { shown } else { Offset(0) };
        // A persistent client tries a full tablet again. Any other refusal has to outlast a
        // failover, or a replay could get the write in behind later ones.
        let is_final = !matches!(
            refusal,
            Refusal::DiskFull | Refusal::OverQuota | refusal::TABLET_FULL | refusal::OUT_OF_MEMORY
        );
        if is_final || !record.origin.is_persistent() {
            self.remember(record, context);
        }
        if is_final && record.origin.is_persistent() && self.log.has_room(context) {
            shown = self.log.append(None, Note::DedupRecords(Stamp(0), record.as_bytes()), context);
        }
        self.answer(write.caller, (code, version), why, shown, context);
    }

    #[inline]
    pub(super) fn handle_inserted(
        &mut self,
        inserted: Inserted,
        rival: &[u8],
        context: &mut Context,
    ) {
        let Inserted { to, id, hash, code } = inserted;
        let Some(waiting) = self.waiting.get_mut(&hash).filter(|waiting| waiting.id == id) else {
            return self.handle_inserted_for_intent(inserted, rival, context);
        };
        assert!(waiting.unanswered > 0, "a write waits only while an indexlet has yet to answer");
        waiting.unanswered -= 1;
        if waiting.unanswered > 0 && code == 0 {
            return;
        }
        let (waiting, refusal) =
            (self.waiting.remove(&hash).expect("it was found"), refusal::from_code(code));
        self.waiting_bytes -= waiting.bytes();
        if refusal == refusal::LOCKED {
            self.withdraw(waiting.entries(), context);
            self.yielding.push((waiting.link, waiting.frame));
        } else if code != 0 && refusal != Refusal::Busy {
            self.withdraw(waiting.entries(), context);
            self.refuse(waiting.write(), refusal, &self.explain(refusal, to.tag), context);
        } else if code == 0 && self.log.has_room(context) {
            assert_eq!(waiting.unanswered, 0, "the entries come before the row");
            self.commit(waiting.write(), &waiting.keys, context);
        } else {
            self.redo(waiting, context);
        }
    }

    /// Has all start again that have waited for their entries since that time, or longer.
    pub(super) fn redo_all(&mut self, since: Monotonic, context: &mut Context) {
        for (_, waiting) in
            Vec::from_iter(self.waiting.extract_if(|_, waiting| waiting.since <= since))
        {
            self.waiting_bytes -= waiting.bytes();
            self.redo(waiting, context);
        }
        self.redo_intents(since, context);
    }

    fn redo(&mut self, waiting: Waiting, context: &mut Context) {
        debug!(name: "WriteRedone", table = %self.table.id, id = %waiting.id, "a write starts again");
        self.withdraw(waiting.entries(), context);
        self.to_redo.push((waiting.link, waiting.frame));
    }

    #[inline]
    fn commit(
        &mut self,
        Write { caller, hash, step, .. }: Write,
        keys: &[u8],
        context: &mut Context,
    ) {
        debug_assert!(!self.waiting.contains_key(&hash), "a write overtakes another to its row");
        let (mut bytes, origin, last_index) =
            (take(&mut self.scratch.body), caller.origin, self.table.last_index);
        bytes.clear();
        let body = step
            .effect
            .put()
            .map(|value| Body { last_index, keys, value }.encode(&mut bytes))
            .map(|()| &bytes[..]);
        let note = body.map_or(Note::Delete(origin), |body| Note::Put(origin, body));
        let end = self.log.append(Some(step.key), note, context);
        self.remember(DedupRecord { origin, code: 0, version: RowVersion(end.0) }, context);
        self.answer(caller, (0, RowVersion(end.0)), "", end, context);
        self.apply((hash, step.key), body, end, context);
        self.scratch.body = bytes;
    }

    /// Makes a put or a delete in memory, whose record lies just before `end`.
    #[inline]
    pub(super) fn apply(
        &mut self,
        (hash, key): (u64, &[u8]),
        body: Option<&[u8]>,
        end: Offset,
        context: &mut Context,
    ) {
        assert!(end > self.log.committed(), "a new version is held until the log has it");
        assert!(end > self.deleted, "versions only rise");
        trace!(table = %self.table.id, hash, version = %end, deletes = body.is_none(), "appended a write");
        let new = body.map(|body| Row { hash, version: RowVersion(end.0), key, body });
        let old = match new {
            Some(row) => self.rows.put(row),
            None => {
                self.deleted = end;
                self.rows.remove(hash, key)
            }
        };
        let rows = [old.as_ref().map(|slot| slot.row()), new];
        if self.table.spec.ttl_ns.is_some() {
            self.ages.replace(rows);
        }
        self.reindex(key, rows, context);
        self.account(context);
    }
}
