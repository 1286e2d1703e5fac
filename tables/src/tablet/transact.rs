//! A tablet's part in a transaction.
//!
//! | Step    | It                                                                            |
//! |---------|-------------------------------------------------------------------------------|
//! | Prepare | Checks the versions, locks the rows, inserts their entries, appends an intent |
//! | Finish  | Appends the outcome as ordinary puts and deletes, and unlocks                 |
//!
//! One that needs no decision appends its outcome in place of an intent. Only such a one may wait for a lock, since it holds none.

use tailrace_tables_session::limits::TRANSACTION_ROWS_MAX;
use tailrace_tables_session::message::{Finish, Inserted, Prepare};
use tailrace_tables_session::note::{Body, DedupRecord, IntentHead, Note, Origin};
use tailrace_tables_session::page::each;
use tailrace_tables_session::step::{Effect, Step};
use tailrace_tables_session::{EntryId, IndexId, RowVersion, Stamp, hash, refusal};
use tailrace_wire::limits::{ENTRY_BYTES_MAX, KIB};
use tailrace_wire::{Frame, Level, LinkId, Malformed, Monotonic, Offset, Refusal};
use tracing::{debug, trace};
use zerocopy::IntoBytes;

use super::Tablet;
use super::callers::Caller;
use super::intents::{Intent, IntentRow, Stage};
use crate::partition::{Context, Taken, Wait};

/// With its rows' secondary keys. It has to be one entry.
const INTENT_BYTES_MAX: usize = ENTRY_BYTES_MAX - KIB;

/// With the number of the step that is its cause, if one is.
type Objection = (Refusal, String, Option<usize>);

impl Tablet {
    pub(super) fn handle_prepare(
        &mut self,
        link: LinkId,
        frame: Frame,
        context: &mut Context,
    ) -> Taken {
        let (Prepare { to, origin, transaction }, steps) = frame.split()?;
        let steps = each(steps, Step::take)
            .take(TRANSACTION_ROWS_MAX + 1)
            .map(|step| step.map(|step| (hash(step.key), step)));
        let (mut steps, caller) =
            (steps.collect::<Result<Vec<_>, _>>()?, Caller { link, tag: to.tag, origin });
        if transaction.needs_decision() {
            steps.retain(|&(hash, _)| self.table.tablet_of(hash) == self.number);
        }
        steps.iter().try_for_each(|&(hash, step)| self.check_step(hash, step))?;
        let is_sound = (1..=TRANSACTION_ROWS_MAX).contains(&steps.len())
            && steps.is_sorted_by(|(_, one), (_, next)| one.key < next.key)
            && context.shared.cluster.level >= Level::TRANSACTIONS;
        if !is_sound {
            return Err(Malformed("a transaction that no client would make"));
        }
        if let Some(wait) = self.hindrance(context) {
            return Ok(Some(wait));
        }
        if !self.is_new(caller, context) {
            return Ok(None);
        }
        // An earlier sending of it waits for its entries.
        if self.intents.id_of(transaction).is_some() {
            return Ok(Some(Wait::Row(steps[0].0)));
        }
        let barred = steps.iter().position(|&(hash, step)| {
            self.waiting.contains_key(&hash) || self.intents.bars(hash, step.effect.writes())
        });
        let held = match barred {
            Some(number) if !transaction.needs_decision() => {
                return Ok(Some(Wait::Row(steps[number].0)));
            }
            Some(number) => Err((refusal::LOCKED, String::new(), Some(number))),
            None if !transaction.needs_decision() => Ok(Default::default()),
            None => match self.decisions.lower_bound() {
                None => return Ok(Some(Wait::Decisions)),
                Some(held) => held.map_err(|refusal| (refusal, String::new(), None)),
            },
        };
        let (Some(id), epoch) = (self.take_id(), to.epoch) else { return Ok(Some(Wait::Service)) };
        match held.and_then(|held| Ok((held, self.vet_all(&steps, context)?))) {
            Err(objection) => self.refuse_transaction(caller, objection, context),
            Ok(((decisions, from), rows)) => {
                let (head, stage) = (
                    IntentHead {
                        id,
                        transaction,
                        epoch,
                        decisions,
                        from,
                        token: frame.token,
                        zero: 0,
                    },
                    Stage::Decided { commits: false },
                );
                return Ok(self.lock(
                    Intent { head, rows, stage, since: context.now },
                    caller,
                    frame,
                    context,
                ));
            }
        }
        Ok(None)
    }

    fn vet_all(
        &mut self,
        steps: &[(u64, Step)],
        context: &Context,
    ) -> Result<Vec<IntentRow>, Objection> {
        let (mut rows, mut objection) = (Vec::with_capacity(steps.len()), None);
        for (number, &(hash, step)) in steps.iter().enumerate() {
            match self.vet(hash, step, context) {
                Ok(()) => {}
                // What its client has read may be the cause of any other fault.
                Err((refusal::UNMET, why)) => return Err((refusal::UNMET, why, Some(number))),
                Err((refusal, why)) => _ = objection.get_or_insert((refusal, why, Some(number))),
            }
            let effect = step.effect.map(|value| {
                let (mut body, keys) = (Vec::new(), &self.scratch.keys.held);
                Body { last_index: self.table.last_index, keys, value }.encode(&mut body);
                body
            });
            rows.push(IntentRow { hash, key: step.key.into(), effect });
        }
        objection.map_or(Ok(()), Err)?;
        match rows.iter().map(IntentRow::bytes).sum() {
            ..=INTENT_BYTES_MAX => Ok(rows),
            _ => Err((
                refusal::TRANSACTION_TOO_LARGE,
                "a transaction's rows with their index keys are past the limit of 4 MiB".into(),
                None,
            )),
        }
    }

    fn lock(
        &mut self,
        mut intent: Intent,
        caller: Caller,
        frame: Frame,
        context: &mut Context,
    ) -> Option<Wait> {
        match intent.entries().map(|new| self.count_inserts(new, context)).sum() {
            None => return Some(Wait::Link),
            Some(0) => self.append_intent(intent, caller, context),
            Some(unanswered) => {
                intent
                    .entries()
                    .for_each(|new| self.send_inserts(new, intent.head.transaction, context));
                intent.stage =
                    Stage::Inserting { caller, frame: frame.to_vec().into(), unanswered };
                self.waiting_bytes += frame.bytes().len();
                self.intents.add(intent);
            }
        }
        None
    }

    fn refuse_transaction(
        &mut self,
        caller: Caller,
        (refusal, why, step): Objection,
        context: &mut Context,
    ) {
        trace!(table = %self.table.id, ?refusal, step, "refusing a transaction");
        context.shared.metrics.conflicts +=
            u64::from(matches!(refusal, refusal::UNMET | refusal::LOCKED));
        let (code, version) =
            (refusal.code(), step.map_or(RowVersion::MAX, |number| RowVersion(number as u64)));
        self.remember(DedupRecord { origin: caller.origin, code, version }, context);
        let shown = if refusal == refusal::UNMET { self.log.next() } else { Offset(0) };
        self.answer(caller, (code, version), &why, shown, context);
    }

    pub(super) fn handle_inserted_for_intent(
        &mut self,
        Inserted { to, id, hash, code }: Inserted,
        rival: &[u8],
        context: &mut Context,
    ) {
        let index = IndexId(to.tag.request.0 as u32);
        let more = (code == refusal::DUPLICATE.code())
            .then(|| self.pass_rival((id, hash), index, rival, context))
            .flatten();
        let Some(Stage::Inserting { caller, unanswered, .. }) = self.intents.stage_mut(id) else {
            return;
        };
        *unanswered += more.unwrap_or(0);
        *unanswered -= 1;
        let (caller, refusal) = (*caller, refusal::from_code(code));
        if more.is_some() || code == 0 && *unanswered > 0 {
            return;
        }
        let (intent, frame) = self.unlock_inserting(id);
        if code == 0 && self.log.has_room(context) {
            return self.append_intent(intent, caller, context);
        }
        intent.entries().for_each(|new| self.withdraw(new, context));
        if code == 0 || refusal == Refusal::Busy {
            return self.to_redo.push((caller.link, frame));
        }
        if refusal == refusal::LOCKED && !intent.head.transaction.needs_decision() {
            return self.yielding.push((caller.link, frame));
        }
        let step = intent.rows.iter().position(|row| row.hash == hash);
        self.refuse_transaction(caller, (refusal, self.explain(refusal, to.tag), step), context);
    }

    fn unlock_inserting(&mut self, id: EntryId) -> (Intent, Box<[u8]>) {
        let mut intent = self.intents.remove(id).expect("it was found");
        let Stage::Inserting { frame, .. } = &mut intent.stage else {
            unreachable!("it was found so")
        };
        let frame = std::mem::take(frame);
        self.waiting_bytes -= frame.len();
        (intent, frame)
    }

    pub(super) fn redo_intents(&mut self, since: Monotonic, context: &mut Context) {
        let link_of = |intent: &Intent| match intent.stage {
            Stage::Inserting { caller, .. } if intent.since <= since => {
                Some((intent.head.id, caller.link))
            }
            _ => None,
        };
        for (id, link) in Vec::from_iter(self.intents.iter().filter_map(link_of)) {
            let (intent, frame) = self.unlock_inserting(id);
            intent.entries().for_each(|new| self.withdraw(new, context));
            self.to_redo.push((link, frame));
        }
    }

    fn append_intent(&mut self, mut intent: Intent, caller: Caller, context: &mut Context) {
        if intent.head.transaction.needs_decision() {
            for row in &intent.rows {
                self.log.stage(Some(&row.key), Note::Intent(intent.head, row.effect.as_slice()));
            }
            (intent.stage, intent.since) =
                (Stage::Prepared { is_inherited: false, is_sought: false }, context.now);
            self.intents.add(intent);
        } else {
            self.stage_writes(&intent, context);
        }
        let record = DedupRecord { origin: caller.origin, ..DedupRecord::default() };
        self.log.stage(None, Note::DedupRecords(Stamp(0), record.as_bytes()));
        let end = self.log.append_staged(context);
        self.remember(record, context);
        self.answer(caller, (0, RowVersion(0)), "", end, context);
    }

    fn stage_writes(&mut self, intent: &Intent, context: &mut Context) {
        context.shared.metrics.commits += 1;
        let origin = Origin::of_intent(intent.head.id);
        for IntentRow { hash, key, effect } in &intent.rows {
            let note = match effect {
                Effect::Put(body) => Note::Put(origin, body),
                Effect::Delete if self.rows.get(*hash, key).is_some() => Note::Delete(origin),
                _ => continue,
            };
            let end = self.log.stage(Some(key), note);
            self.apply((*hash, key), effect.as_slice().put(), end, context);
        }
    }

    /// A gap may have taken the decision and left the intent. It has then also ended the tablet that appended that.
    pub(super) fn handle_finish(
        &mut self,
        Finish { transaction, commits, .. }: Finish,
        context: &mut Context,
    ) {
        let Some(id) = self.intents.id_of(transaction) else { return };
        match self.intents.stage_mut(id) {
            Some(Stage::Prepared { is_inherited: true, is_sought }) if commits != 0 => {
                *is_sought = false
            }
            _ => self.decide(id, commits != 0, context),
        }
    }

    pub(super) fn decide(&mut self, id: EntryId, commits: bool, context: &mut Context) {
        if let Some(stage @ Stage::Prepared { .. }) = self.intents.stage_mut(id) {
            *stage = Stage::Decided { commits };
            self.decided.push_back(id);
            self.finish_decided(context);
        }
    }

    /// Returns whether it has finished any.
    #[inline]
    pub(super) fn finish_decided(&mut self, context: &mut Context) -> bool {
        let before = self.decided.len();
        while let Some(id) = self.decided.pop_front_if(|_| self.log.has_room(context)) {
            let intent = self.intents.remove(id).expect("only this removes one that is decided");
            if matches!(intent.stage, Stage::Decided { commits: true }) {
                self.stage_writes(&intent, context);
            } else {
                debug!(name: "IntentAborted", table = %self.table.id, %id, "aborting a transaction");
                context.shared.metrics.aborts += 1;
                intent.entries().for_each(|new| self.withdraw(new, context));
            }
            self.log.stage(None, Note::Finished(id));
            self.log.append_staged(context);
        }
        self.decided.len() < before
    }
}
