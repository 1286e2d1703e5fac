//! When an aggregate gives a result: as a window closes, at a drain, and once a change is whole.

use tailrace_flow_logic::{Fault, Value};
use tailrace_flow_plan::{Aggregate, Contents, Logic};
use tracing::trace;
use zerocopy::IntoBytes;

use super::cells::{GIVEN_BEFORE_RESET, Kept};
use super::folds::finish;
use super::keys::spelled;
use super::{Bounds, Chain, Record};
use crate::envelope::{Envelope, Id, Role};
use crate::state::Touched;
use crate::store::{Entry, Key};

/// One key of one of an aggregate's panes.
#[derive(Clone, Copy)]
struct Group<'a> {
    at: usize,
    aggregate: &'a Aggregate,
    pane: i64,
    key: &'a [u8],
    /// Of its results. In a window that is the last moment.
    time: i64,
}

impl<'a> Chain<'a> {
    pub(super) fn result(
        &self,
        aggregate: &'a Aggregate,
        key: Value<'a>,
        bounds: Option<Bounds>,
        mut cells: &'a [u8],
    ) -> Result<Value<'a>, Fault> {
        let mut fields = self.heading(key, bounds)?;
        for (name, fold, _) in &aggregate.values {
            fields.push((name, finish(*fold, &mut cells, self.scope)?));
        }
        self.object(fields)
    }

    fn envelope(&self, group: Group, role: Role) -> Envelope<'a> {
        Envelope::regrouped(
            role,
            group.time,
            self.output.signal.position,
            Key::new(group.key).lane(),
        )
    }

    fn id(&self, Group { at, pane, key, .. }: Group) -> Id {
        Id::of(&[self.plan.operators[at].name.as_bytes(), pane.as_bytes(), key])
    }

    fn give(&mut self, group: Group<'a>, summary: Kept<'a>, role: Role) -> Result<(), Fault> {
        let key = spelled(group.key, summary.spelling, self.scope)?;
        let result = Record::new(self.result(
            group.aggregate,
            key,
            self.bounds(group.at, group.pane),
            summary.body,
        )?);
        let envelope = self.envelope(group, role);
        if let Err(fault) = self.pass(group.at, 0, result, &envelope) {
            self.reject(group.at, result.into(), &envelope, &fault);
        }
        Ok(())
    }

    /// Gives a summary in place of the last. For a group that is gone, that is the result over no records.
    fn replace(
        &mut self,
        group: Group<'a>,
        before: Option<&[u8]>,
        summary: Option<&[u8]>,
        role: Role,
    ) -> Result<(), Fault> {
        // A migration that fails empties a group without a word, and rows that come of a stream may be migrated.
        let properties = self.plan.operators[group.at].properties;
        if before.is_some() || properties.gives == Contents::Rows && !properties.is_tabular {
            self.notify_next(group.at, &self.envelope(group, Role::Withdrawal(self.id(group))));
        }
        let kept = Kept::take(self.scope.bytes(summary.or(before).unwrap_or_default())?)?;
        match summary {
            Some(_) => self.give(group, kept, role),
            None => self.give(group, Kept { body: &[], ..kept }, Role::Tombstone),
        }
    }

    fn for_group(
        &mut self,
        at: usize,
        (pane, key, time): (i64, &[u8], i64),
        give: impl FnOnce(&mut Self, Group<'a>) -> Result<(), Fault>,
    ) {
        let Logic::Aggregate(aggregate) = &self.plan.operators[at].logic else { return };
        let time = if aggregate.window.is_some() { pane.saturating_sub(1) } else { time };
        self.for_key(at, key, time, |chain, key| {
            give(chain, Group { at, aggregate, pane, key, time })
        });
    }

    /// Gives a group's result, unless a drain has given the same.
    pub(super) fn fire_group(&mut self, at: usize, pane: i64, entry: &Entry, is_final: bool) {
        self.for_group(at, (pane, entry.key(), 0), |chain, group| {
            let kept = Kept::take(chain.scope.bytes(entry.value())?)?;
            let is_plain = kept.given.is_none()
                && chain.state.contributions.is_empty()
                && !group.aggregate.has_sets();
            if is_final && is_plain && !kept.body.is_empty() {
                return chain.give(group, kept, Role::Event);
            }
            let summary = chain.summary(group.aggregate, group.pane, group.key, entry.value());
            if summary.is_err() && kept.given.is_some() {
                chain.notify_next(at, &chain.envelope(group, Role::Withdrawal(chain.id(group))));
            }
            let summary = summary?;
            let (given, id) = (summary.as_deref().map(|bytes| Id::of(&[bytes])), chain.id(group));
            // A reset takes back no output.
            if given.is_none() && kept.given == Some(GIVEN_BEFORE_RESET) {
                return Ok(());
            }
            if given == kept.given {
                let Some(summary) = summary else { return Ok(()) };
                if chain.plan.operators[at].properties.feeds_repeats {
                    chain.give(
                        group,
                        Kept::take(chain.scope.bytes(&summary)?)?,
                        Role::Repeat(id),
                    )?;
                }
                if is_final {
                    chain.notify_next(at, &chain.envelope(group, Role::Settlement(id)));
                }
                return Ok(());
            }
            if !is_final {
                chain.state.store.put(group.pane, group.key, &Kept { given, ..kept }.to_vec());
            }
            let before = kept
                .given
                .inspect(|_| trace!(name: "WindowGivenAgain", "giving a window's result again"))
                .map(|_| entry.value());
            let role = if is_final { Role::Event } else { Role::Current(id) };
            chain.replace(group, before, summary.as_deref(), role)
        });
    }

    /// Gives the result of the next group that a change has touched, unless that is as it was.
    pub(super) fn give_touched(&mut self, at: usize, pane: i64, key: &[u8], touched: Touched) {
        self.for_group(at, (pane, key, touched.time), |chain, group| {
            let entry = chain.state.store.get(pane, key).unwrap_or_default();
            let summary = chain.summary(group.aggregate, pane, key, entry);
            let (before, id) = (touched.before.as_deref(), chain.id(group));
            match summary {
                Ok(summary) if summary.as_deref() == before => Ok(()),
                Ok(summary) => chain.replace(group, before, summary.as_deref(), Role::Current(id)),
                Err(fault) => {
                    chain.notify_next(at, &chain.envelope(group, Role::Withdrawal(id)));
                    Err(fault)
                }
            }
        });
    }
}
