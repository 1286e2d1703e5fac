//! The records without a match, in an outer join with a window or of two tables.

use tailrace_flow_logic::{Fault, Value};
use tailrace_flow_plan::{Contents, Logic};
use tracing::trace;

use super::cells::Kept;
use super::join::{SIDES, outlet_of, split_key};
use super::keys::spelled;
use super::{Bounds, Chain};
use crate::store::FOR_EVER;

impl<'a> Chain<'a> {
    pub(super) fn alone(
        &self,
        (side, key): (usize, Value<'a>),
        bounds: Option<Bounds>,
        record: Value<'a>,
    ) -> Result<Value<'a>, Fault> {
        trace!(name: "RecordUnmatched", "giving a record without a match");
        let mut sides = [Value::Null; 2];
        sides[side] = record;
        self.object(self.heading(key, bounds)?.into_iter().chain(SIDES.into_iter().zip(sides)))
    }

    /// The same, of a record that is kept.
    pub(super) fn unmatched(
        &self,
        (side, key): (usize, &'a [u8]),
        bounds: Option<Bounds>,
        kept: &[u8],
    ) -> Result<Value<'a>, Fault> {
        let Kept { spelling, body, .. } = Kept::take(self.scope.bytes(kept)?)?;
        self.alone(
            (side, spelled(key, spelling, self.scope)?),
            bounds,
            Value::unpack(body, self.scope)?,
        )
    }

    /// Gives the record in this entry if it has no match, and otherwise takes that back.
    pub(super) fn review_unmatched(
        &mut self,
        at: usize,
        (pane, entry_key): (i64, &[u8]),
        time: i64,
        is_final: bool,
    ) {
        let ((Some(side), key), outlet) = (split_key(entry_key), outlet_of(at, pane, entry_key))
        else {
            return;
        };
        let time = if pane == FOR_EVER { time } else { pane - 1 };
        self.for_key(at, key, time, |chain, key| {
            let is_alone = chain.count_up_to_two(1 - side, (pane, key)) == 0
                || Value::unpack(key, chain.scope)?.holds_null();
            let Some(kept) =
                chain.state.store.get(pane, entry_key).filter(|kept| is_alone && !kept.is_empty())
            else {
                chain.take_back(outlet, |_, _| None);
                return Ok(());
            };
            let kept = chain.scope.bytes(kept)?;
            chain.give_through(outlet, (time, &[]), is_final, |chain| {
                chain.unmatched((side, key), chain.bounds(at, pane), kept)
            })
        });
    }

    /// Of two tables, a side has gained the row in this entry, or lost it. The other side's rows are looked at too if that `is_only` one.
    pub(super) fn touch_unmatched(
        &mut self,
        at: usize,
        (pane, entry_key): (i64, &[u8]),
        is_only: bool,
        time: i64,
    ) {
        let operator = &self.plan.operators[at];
        let (Logic::Join(join), Contents::Rows, (Some(side), key)) =
            (&operator.logic, operator.properties.gives, split_key(entry_key))
        else {
            return;
        };
        if join.is_outer[side] {
            self.state.touch(pane, entry_key, time);
        }
        if join.is_outer[1 - side] && is_only {
            self.entry_keys(1 - side, (pane, key))
                .iter()
                .for_each(|other| self.state.touch(pane, other, time));
        }
    }
}
