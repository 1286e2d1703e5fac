//! What writes and transactions have in common: whether one is taken, whether it may be made, and its answer.

use tailrace_tables_session::message::{Changed, Tag};
use tailrace_tables_session::note::{DedupRecord, HeldKey, Origin};
use tailrace_tables_session::step::{Effect, Step};
use tailrace_tables_session::{EntryId, IndexId, RowVersion, Stamp, refusal};
use tailrace_wire::limits::MIB;
use tailrace_wire::{LinkId, Offset, Refusal, encode};
use tracing::trace;

use super::dedup_records::Memory;
use super::{COUNT_BITS, Tablet};
use crate::partition::{Context, Shared, VIEW, Wait};

const WAITING_BYTES_MAX: usize = MIB;
/// A scan's page cannot end among rows with one hash, and only malice makes this many.
const NAMESAKES_MAX: usize = 4;

/// One sending of a write or a prepare.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub link: LinkId,
    pub tag: Tag,
    pub origin: Origin,
}

impl Tablet {
    /// What any new one has to wait for.
    #[inline]
    pub(super) fn hindrance(&self, context: &mut Context) -> Option<Wait> {
        let has_room = self.log.is_half_empty(context) && self.waiting_bytes < WAITING_BYTES_MAX;
        if !has_room && !self.log.is_full() {
            return Some(Wait::Room);
        }
        (self.table.spec.ttl_ns.is_some() && context.shared.time.is_none()).then_some(Wait::Service)
    }

    /// Answers it, if it is not new.
    #[inline]
    pub(super) fn is_new(&mut self, caller: Caller, context: &mut Context) -> bool {
        let (origin, Shared { services, cluster, .. }) = (caller.origin, &*context.shared);
        let is_persistent =
            origin.is_persistent() && services.have_client(cluster, origin.client.0);
        let highest = if is_persistent { Stamp::MAX } else { Stamp(self.log.next().0) };
        match self.dedup.recall(origin, highest) {
            Memory::Unseen => return true,
            Memory::Ended(code, version) => {
                trace!(name: "RetryRecognised", "recognised a retried write");
                self.answer(caller, (code, version), "", self.log.next(), context);
            }
            Memory::Forgotten => self.answer(
                caller,
                (refusal::FORGOTTEN.code(), RowVersion(0)),
                "",
                Offset(0),
                context,
            ),
            // Its successor has got further.
            Memory::Obsolete if origin.is_persistent() => {
                self.answer(caller, (0, RowVersion(0)), "", Offset(0), context)
            }
            Memory::Obsolete => {}
        }
        false
    }

    /// `None` if the tablet has to be replaced for that.
    #[inline]
    pub(super) fn take_id(&mut self) -> Option<EntryId> {
        self.last_id = self.last_id.next();
        if self.last_id.0.trailing_zeros() >= COUNT_BITS {
            self.log.fail(None, "it has used up its ids".into());
            return None;
        }
        Some(self.last_id)
    }

    /// Decides whether the step may be made, and works out its keys. The new ones get the last id.
    #[inline]
    pub(super) fn vet(
        &mut self,
        hash: u64,
        step: Step,
        context: &Context,
    ) -> Result<(), (Refusal, String)> {
        let (old, refuse) = (self.rows.get(hash, step.key), |why| Err((why, String::new())));
        self.scratch.keys.held.clear();
        if ![RowVersion::MAX, old.map_or(RowVersion(0), |row| row.version)]
            .contains(&step.condition)
        {
            return refuse(refusal::UNMET);
        }
        if self.log.is_full() || context.shared.is_log_full && step.effect.put().is_some() {
            return refuse(Refusal::DiskFull);
        }
        let Effect::Put(value) = step.effect else { return Ok(()) };
        if context.is_over_quota {
            return refuse(Refusal::OverQuota);
        }
        let grows = old.is_none_or(|old| value.len() > old.body().value.len());
        if grows && (self.bytes() + self.waiting_bytes) as u64 >= self.table.spec.tablet_bytes
            || old.is_none() && self.rows.namesakes(hash) >= NAMESAKES_MAX
        {
            return refuse(refusal::TABLET_FULL);
        }
        if grows && !self.charge.has_room() {
            return refuse(refusal::OUT_OF_MEMORY);
        }
        let keys = self.scratch.keys.work_out(&self.table, (value, step.given), old, self.last_id);
        if let Some(time) = context.shared.time.filter(|_| self.table.spec.ttl_ns.is_some()) {
            HeldKey::of_time(time.time.plus(context.now.since(time.at)))
                .put(&mut self.scratch.keys.held);
        }
        keys.map_err(|why| (refusal::MISFIT, why))
    }

    /// What there is to say of an indexlet's refusal.
    pub(super) fn explain(&self, refusal: Refusal, tag: Tag) -> String {
        match self.table.index(IndexId(tag.request.0 as u32)) {
            Ok(index) if refusal == refusal::DUPLICATE => {
                format!("another row has this row's key in the unique index {:?}", index.spec.name)
            }
            _ => String::new(),
        }
    }

    #[inline]
    pub(super) fn remember(&mut self, record: DedupRecord, context: &Context) {
        self.dedup.record(record, context.now, context.shared.tuning.dedup_records_max);
    }

    /// The answer waits until the log has committed all below `shown`.
    #[inline]
    pub(super) fn answer(
        &mut self,
        caller: Caller,
        (code, version): (u64, RowVersion),
        why: &str,
        shown: Offset,
        context: &mut Context,
    ) {
        let stamp = self.dedup.horizon.max(Stamp(self.log.committed().0));
        let head = Changed { re: caller.tag, stamp, code, version };
        self.log.answer(caller.link, context, |buffer| {
            encode(buffer, VIEW, &head, why.as_bytes());
            shown
        });
    }
}
