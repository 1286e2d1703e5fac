//! How records enter an aggregate's groups, and leave them again.
//!
//! The records that count for good are merged into their group's entry. Each that can be withdrawn is a
//! contribution of its own. A group's *summary* is both together.

use tailrace_flow_logic::{Fault, Value};
use tailrace_flow_plan::{Aggregate, Contents, Fold};

use super::cells::{Kept, put_cell, shown, take_cell};
use super::cells::{LEAST_ORDER, value_in};
use super::folds::{Merge, cells_of, merge_of, merges};
use super::keys::GroupKey;
use super::sets::Sets;
use super::totals::{Cell, Totals, check_size};
use super::{Chain, Record};
use crate::batch::RECORD_BYTES_MAX;
use crate::envelope::{Envelope, Id, Role};
use crate::state::Touched;
use crate::store::Key;

/// Writes a group's entry, with more cells merged into it.
#[inline(always)]
pub(super) fn merge_into<'a>(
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

/// A record's cells, as its group's entry takes them.
#[inline(always)]
pub(super) fn settled<'a>(cells: &[Cell<'a>]) -> impl Iterator<Item = Result<Cell<'a>, Fault>> {
    cells.iter().map(|&(name, merge, cell)| {
        Ok((name, merge, if merge == Merge::Set { Value::Null } else { cell }))
    })
}

/// The cells of a kept record or group.
pub(super) fn cells_in<'a>(
    aggregate: &'a Aggregate,
    mut body: &'a [u8],
) -> impl Iterator<Item = Result<Cell<'a>, Fault>> {
    merges(aggregate).map(move |(name, merge)| Ok((name, merge, take_cell(&mut body)?)))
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
        let cells = self.cells((at, aggregate), record, envelope)?;
        if let Some(gap_ms) = aggregate.gap_ms {
            return self.add_to_session((at, aggregate), gap_ms, key, cells, envelope);
        }
        if let Role::Current(id) = envelope.role {
            return self.contribute((at, aggregate), id, key, cells, envelope.time);
        }
        let operator = &self.plan.operators[at];
        let (closes, gives_rows) =
            (operator.closes_windows(), operator.properties.gives == Contents::Rows);
        let has_sets = aggregate.has_sets();
        self.renew(at, key.bytes, envelope.time)?;
        let (stored_key, has_room) = (Key::new(key.bytes), self.has_room());
        self.for_panes(at, envelope.time, |chain, pane| {
            // A result that can be withdrawn replaces the last, once the change is whole.
            let replaces =
                !closes && (gives_rows || chain.has_been_contributed_to(pane, key.bytes));
            if replaces {
                chain.touch(aggregate, pane, key.bytes, envelope.time)?;
            }
            let (slot, old) = chain.state.store.find(pane, stored_key);
            let kept = Kept::take(old.unwrap_or_default())?;
            merge_into(chain.scratch, kept, key.spelling, settled(cells))?;
            let sets = Sets { pane, key: key.bytes, piece: 0 };
            if has_sets {
                sets.check_lists(&chain.state.store, aggregate, cells)?;
            }
            let fits = has_room
                || old.is_some_and(|old| old.len() >= chain.scratch.len())
                    && !sets.would_grow(&chain.state.store, aggregate, cells);
            chain.pay_for(chain.scratch.len(), fits)?;
            chain.state.store.fill(slot, chain.scratch);
            if has_sets {
                sets.add(&mut chain.state.store, aggregate, cells);
            }
            if closes || replaces {
                return Ok(());
            }
            let summary = match has_sets {
                true => {
                    &chain.summary(aggregate, pane, key.bytes, chain.scratch)?.unwrap_or_default()
                }
                false => &*chain.scratch,
            };
            let summary = Kept::take(chain.scope.bytes(summary)?)?;
            let result = chain.result(
                aggregate,
                key.shown_with(summary.spelling, chain.scope)?,
                None,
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
        (at, aggregate): (usize, &'a Aggregate),
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<&'a [Cell<'a>], Fault> {
        let means = aggregate.values.iter().filter(|(_, fold, _)| *fold == Fold::Mean).count();
        let cells =
            self.scope.slice(aggregate.values.len() + means, ("", Merge::Add, Value::Null))?;
        let mut free = cells.iter_mut();
        for &(ref name, fold, ref argument) in &aggregate.values {
            let argument = match argument {
                Some(argument) => self.evaluate(argument, record, envelope)?,
                None => Value::Integer(1),
            };
            let own = self
                .element(at, fold, argument, envelope)
                .and_then(|argument| cells_of(fold, argument));
            let (first, second) = own.map_err(|why| format!("`{name}`: {why}"))?;
            *free.next().expect("each value has a cell") = (name, merge_of(fold), first);
            if let Some(count) = second {
                *free.next().expect("a mean has two") = (name, Merge::Add, count);
            }
        }
        Ok(cells)
    }

    #[inline]
    fn has_been_contributed_to(&self, pane: i64, key: &[u8]) -> bool {
        let touched = &self.state.touched;
        self.state.contributions.totals(pane, key).is_some()
            || !touched.is_empty() && touched.contains_key(&(pane, key.into()))
    }

    /// What is kept of a record that can be withdrawn.
    pub(super) fn kept_cells(
        &mut self,
        spelling: &[u8],
        cells: &[Cell<'a>],
    ) -> Result<&'a [u8], Fault> {
        for &(name, merge, cell) in cells {
            check_size(merge, cell).map_err(|why| format!("`{name}`: {why}"))?;
        }
        merge_into(self.scratch, Kept::default(), spelling, cells.iter().copied().map(Ok))?;
        self.scope.bytes(self.scratch)
    }

    fn contribute(
        &mut self,
        (at, aggregate): (usize, &'a Aggregate),
        id: Id,
        key: GroupKey<'a>,
        cells: &[Cell<'a>],
        time: i64,
    ) -> Result<(), Fault> {
        let (kept, has_room) = (self.kept_cells(key.spelling, cells)?, self.has_room());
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
            let own =
                store.get(pane, &contribution.member.entry_key(key)).unwrap_or_default().to_vec();
            let merged = Kept::take(&own).and_then(|Kept { spelling, body, .. }| {
                let cells = cells_in(aggregate, body).collect::<Result<Vec<_>, _>>()?;
                merge_into(
                    self.scratch,
                    Kept::take(store.get(pane, key).unwrap_or_default())?,
                    spelling,
                    settled(&cells),
                )
                .map(|()| cells)
            });
            if let Ok(cells) = merged {
                store.put(pane, key, self.scratch);
                Sets { pane, key, piece: 0 }.add(store, aggregate, &cells);
                self.state.contributions.remove(store, &contribution);
            }
        }
    }

    /// Notes what a group is like, before the change in hand first alters it.
    pub(super) fn touch(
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
        let (settled, sets) =
            (Kept { given: None, ..Kept::take(entry)? }, [Sets { pane, key, piece: 0 }]);
        self.summarize(
            aggregate,
            settled,
            &sets[..usize::from(!settled.body.is_empty())],
            self.state.contributions.totals(pane, key),
        )
    }

    /// Of the records that count for good, with their sets, and of the others.
    pub(super) fn summarize(
        &self,
        aggregate: &Aggregate,
        settled: Kept,
        sets: &[Sets],
        totals: Option<&Totals>,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let mut summary = Vec::new();
        match totals {
            None if settled.body.is_empty() => return Ok(None),
            None => settled.put(&mut summary),
            Some(totals) => {
                let cells = merges(aggregate)
                    .zip(totals.cells())
                    .map(|((name, merge), total)| Ok((name, merge, total?)));
                merge_into(&mut summary, settled, totals.spelling(), cells)?;
            }
        }
        if !aggregate
            .values
            .iter()
            .any(|(_, fold, _)| fold.has_set() || matches!(fold, Fold::First | Fold::Last))
        {
            return Ok(Some(summary));
        }
        let (mut kept, mut current) =
            (Kept::take(&summary)?, totals.into_iter().flat_map(Totals::sets));
        let mut whole = Kept { body: &[], ..kept }.to_vec();
        for &(ref name, fold, _) in &aggregate.values {
            match (fold, take_cell(&mut kept.body)?) {
                // Only the value is to tell one result from the next.
                (Fold::First | Fold::Last, Value::Text(element)) => {
                    put_cell(&mut whole, Value::Text(&[LEAST_ORDER, value_in(element)].concat()))
                }
                (Fold::Mean, sum) => [sum, take_cell(&mut kept.body)?]
                    .into_iter()
                    .for_each(|cell| put_cell(&mut whole, cell)),
                _ if fold.has_set() => put_cell(
                    &mut whole,
                    self.finish_set((name, fold), sets, current.next())
                        .map_err(|why| format!("`{name}`: {why}"))?,
                ),
                (_, cell) => put_cell(&mut whole, cell),
            }
        }
        Ok(Some(whole))
    }
}
