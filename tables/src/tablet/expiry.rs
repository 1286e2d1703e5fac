//! Deleting the rows that have outlived their table's time to live.

use std::collections::BTreeMap;

use tailrace_tables_session::note::{Note, Origin};
use tailrace_tables_session::{EntryId, RowVersion};
use tailrace_wire::Timestamp;
use tracing::trace;

use super::Tablet;
use super::rows::Row;
use crate::partition::Context;

/// An entry in a node that is half full.
const AGE_BYTES: usize = 48;
/// Two hosts' readings of the log's clock differ by far less.
const FUTURE_NS: u64 = 60_000_000_000;

/// The hash of each row that expires, oldest first.
#[derive(Default)]
pub(super) struct Ages(BTreeMap<(Timestamp, RowVersion), u64>);

impl Ages {
    pub fn bytes(&self) -> usize {
        self.0.len() * AGE_BYTES
    }

    pub fn replace(&mut self, [old, new]: [Option<Row>; 2]) {
        let entry = |row: Row| Some(((row.body().written()?, row.version), row.hash));
        old.and_then(entry).inspect(|(age, _)| _ = self.0.remove(age));
        self.0.extend(new.and_then(entry));
    }
}

impl Tablet {
    /// Deletes a slice of them, as one entry. A row that a write or a transaction is at has its turn after that.
    #[inline]
    pub(super) fn expire(&mut self, context: &mut Context) -> bool {
        let Some((ttl_ns, time)) = self.table.spec.ttl_ns.zip(context.shared.time) else {
            return false;
        };
        let end = Timestamp(time.for_retention(ttl_ns).0.saturating_sub(ttl_ns));
        // A row from the future was written before the log's time was set back, and its age counts from then.
        let reset = context.shared.cluster.time_resets.last().filter(|reset| reset.timestamp < end);
        let future = reset
            .map_or(Timestamp::MAX, |_| time.time.plus(context.now.since(time.at) + FUTURE_NS));
        let is_free = |&(_, &hash): &(_, &u64)| {
            !self.waiting.contains_key(&hash) && !self.intents.is_locked(hash)
        };
        let due = self
            .ages
            .0
            .range(..(end, RowVersion(0)))
            .chain(self.ages.0.range((future, RowVersion(0))..))
            .filter(is_free);
        let due = due.filter_map(|(&(_, version), &hash)| self.rows.get_version(hash, version));
        if due.clone().next().is_none()
            || !self.serves(context)
            || !self.log.is_half_empty(context)
            || self.log.is_full()
        {
            return false;
        }
        let due = Vec::from_iter(
            due.take(context.shared.tuning.slice_rows).map(|row| (row.hash, row.key.to_vec())),
        );
        trace!(name: "RowsExpired", table = %self.table.id, count = due.len(), "deleting rows that have expired");
        context.shared.metrics.expired += due.len() as u64;
        for (hash, key) in due {
            let end = self.log.stage(Some(&key), Note::Delete(Origin::of_intent(EntryId(0))));
            self.apply((hash, &key), None, end, context);
        }
        self.log.append_staged(context);
        true
    }
}
