//! How records enter an aggregate's groups, and leave them again.
//!
//! The records that count for good are merged into their group's entry. Each that can be withdrawn is a
//! contribution of its own. A group's *summary* is both together.

use tailrace_flow_logic::{Fault, Value};
use tailrace_flow_plan::{Aggregate, Contents};

use super::cells::{Kept, put_cell, shown, take_cell};
use super::folds::{Merge, cells_of, merges};
use super::keys::GroupKey;
use super::totals::check_size;
use super::{Chain, Record};
use crate::batch::RECORD_BYTES_MAX;
use crate::envelope::{Envelope, Id, Role};
use crate::state::Touched;
use crate::store::Key;

/// With the name of its value.
type Cell<'a> = (&'a str, Merge, Value<'a>);

/// Writes a group's entry, with more cells merged into it.
#[inline(always)]
fn merge_into<'a>(
    buffer: &mut Vec<u8>,
    old: Kept,
    spelling: &[u8],
    cells: impl Iterator<Item = Result<Cell<'a>, Fault>>,
) -> Result<(), Fault> {
    let mut old_cells = old.body;
    let spelling = if old_cells.is_empty() { spelling } else { shown(old.spelling, spelling) };
    buffer.clear();
    Kept { spelling, body: &[], ..old }.put(buffer);
    for cell in cells {
        let (name, merge, value) = cell?;
        let merged = merge.apply(take_cell(&mut old_cells)?, value);
        put_cell(buffer, merged.map_err(|why| format!("`{name}`: {why}"))?);
        if buffer.len() > RECORD_BYTES_MAX {
            return Err("its key's values would be larger than the limit of 1020 KiB".into());
        }
    }
    Ok(())
}

impl<'a> Chain<'a> {
    #[inline]
    pub(super) fn aggregate(
        &mut self,
        at: usize,
        aggregate: &'a Aggregate,
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<(), Fault> {
        let key = self.key(aggregate.key.as_ref(), record, envelope)?;
        let cells = self.cells(aggregate, record, envelope)?;
        if let Role::Current(id) = envelope.role {
            return self.contribute((at, aggregate), id, key, cells, envelope.time);
        }
        let operator = &self.plan.operators[at];
        let (closes, takes_rows) =
            (operator.closes_windows(), operator.properties.takes == Contents::Rows);
        let (stored_key, has_room) = (Key::new(key.bytes), self.has_room());
        self.for_panes(at, envelope.time, |chain, pane| {
            // A result that can be withdrawn replaces the last, once the change is whole.
            let replaces =
                !closes && (takes_rows || chain.has_been_contributed_to(pane, key.bytes));
            if replaces {
                chain.touch(aggregate, pane, key.bytes, envelope.time)?;
            }
            let (slot, old) = chain.state.store.find(pane, stored_key);
            let kept = Kept::take(old.unwrap_or_default())?;
            merge_into(chain.scratch, kept, key.spelling, cells.iter().copied().map(Ok))?;
            let grows = old.is_none_or(|old| old.len() < chain.scratch.len());
            chain.pay_for(chain.scratch.len(), has_room || !grows)?;
            chain.state.store.fill(slot, chain.scratch);
            if closes || replaces {
                return Ok(());
            }
            let summary = Kept::take(chain.scope.bytes(chain.scratch)?)?;
            let result = chain.result(
                aggregate,
                key.shown_with(summary.spelling, chain.scope)?,
                pane,
                summary.body,
            )?;
            let Envelope { time, position, .. } = *envelope;
            let envelope = Envelope::regrouped(Role::Event, time, position, stored_key.lane());
            chain.pass(at, 0, Record::new(result), &envelope)
        })
    }

    #[inline]
    fn cells(
        &mut self,
        aggregate: &'a Aggregate,
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<&'a [Cell<'a>], Fault> {
        let (mut values, mut second) = (aggregate.values.iter(), None);
        self.scope.collect(merges(aggregate).map(|(name, merge)| {
            if let Some(count) = second.take() {
                return Ok((name, merge, count));
            }
            let (_, fold, argument) = values.next().expect("each value has a cell");
            let argument = match argument {
                Some(argument) => self.evaluate(argument, record, envelope)?,
                None => Value::Integer(1),
            };
            let first;
            (first, second) =
                cells_of(*fold, argument).map_err(|why| format!("`{name}`: {why}"))?;
            Ok((name, merge, first))
        }))
    }

    #[inline]
    fn has_been_contributed_to(&self, pane: i64, key: &[u8]) -> bool {
        let touched = &self.state.touched;
        self.state.contributions.totals(pane, key).is_some()
            || !touched.is_empty() && touched.contains_key(&(pane, key.into()))
    }

    fn contribute(
        &mut self,
        (at, aggregate): (usize, &'a Aggregate),
        id: Id,
        key: GroupKey<'a>,
        cells: &[Cell<'a>],
        time: i64,
    ) -> Result<(), Fault> {
        for &(name, merge, cell) in cells {
            check_size(merge, cell).map_err(|why| format!("`{name}`: {why}"))?;
        }
        merge_into(self.scratch, Kept::default(), key.spelling, cells.iter().copied().map(Ok))?;
        let (kept, has_room) = (self.scope.bytes(self.scratch)?, self.has_room());
        let closes = self.plan.operators[at].closes_windows();
        self.for_panes(at, time, |chain, pane| {
            chain.pay_for(kept.len(), has_room)?;
            if !closes {
                chain.touch(aggregate, pane, key.bytes, time)?;
            } else if chain.state.store.get(pane, key.bytes).is_none() {
                // A window fires the groups that have an entry.
                chain.state.store.put(pane, key.bytes, &[]);
            }
            let state = &mut *chain.state;
            state.contributions.insert(&mut state.store, (0, id), (pane, key.bytes), kept);
            Ok(())
        })
    }

    pub(super) fn withdraw_from_groups(
        &mut self,
        (at, aggregate): (usize, &'a Aggregate),
        id: Id,
        time: i64,
    ) {
        for contribution in self.state.contributions.of(0, id) {
            if !self.plan.operators[at].closes_windows() {
                // Whoever gives the result comes to the same fault, and reports it.
                _ = self.touch(aggregate, contribution.pane, &contribution.key, time);
            }
            self.state.contributions.remove(&mut self.state.store, &contribution);
        }
    }

    /// Merges contributions into their groups' entries, which take less room.
    pub(super) fn settle_in_groups(&mut self, aggregate: &'a Aggregate, id: Id) {
        for contribution in self.state.contributions.of(0, id) {
            let (store, pane, key) = (&mut self.state.store, contribution.pane, &*contribution.key);
            let own = store.get(pane, &contribution.member.entry_key(key)).unwrap_or_default();
            let merged = Kept::take(own).and_then(|Kept { spelling, mut body, .. }| {
                let old = Kept::take(store.get(pane, key).unwrap_or_default())?;
                let cells =
                    merges(aggregate).map(|(name, merge)| Ok((name, merge, take_cell(&mut body)?)));
                merge_into(self.scratch, old, spelling, cells)
            });
            if merged.is_ok() {
                store.put(pane, key, self.scratch);
                self.state.contributions.remove(store, &contribution);
            }
        }
    }

    /// Notes what a group is like, before the change in hand first alters it.
    fn touch(
        &mut self,
        aggregate: &Aggregate,
        pane: i64,
        key: &[u8],
        time: i64,
    ) -> Result<(), Fault> {
        let group = (pane, Box::from(key));
        if self.state.touched.contains_key(&group) {
            return Ok(());
        }
        let before =
            self.summary(aggregate, pane, key, self.state.store.get(pane, key).unwrap_or_default());
        let touched = Touched { before: before.clone().unwrap_or_default(), time };
        self.state.touched.insert(group, touched);
        before.map(drop)
    }

    /// Laid out as an entry, without its `given`. `None` if the group has no record.
    pub(super) fn summary(
        &self,
        aggregate: &Aggregate,
        pane: i64,
        key: &[u8],
        entry: &[u8],
    ) -> Result<Option<Vec<u8>>, Fault> {
        let settled = Kept { given: None, ..Kept::take(entry)? };
        let Some(totals) = self.state.contributions.totals(pane, key) else {
            return Ok((!settled.body.is_empty()).then(|| settled.to_vec()));
        };
        let cells = merges(aggregate).zip(totals.cells());
        let mut summary = Vec::new();
        let cells = cells.map(|((name, merge), total)| Ok((name, merge, total?)));
        merge_into(&mut summary, settled, totals.spelling(), cells).map(|()| Some(summary))
    }
}
