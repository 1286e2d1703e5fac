//! When an aggregate gives a result: as a window closes, at a drain, and once a change is whole.

use tailrace_flow_logic::{Fault, Value};
use tailrace_flow_plan::{Aggregate, Logic};
use tracing::trace;
use zerocopy::IntoBytes;

use super::cells::{GIVEN_BEFORE_RESET, Kept};
use super::folds::finish;
use super::keys::spelled;
use super::{Chain, Culprit, Record};
use crate::contributions::Member;
use crate::envelope::{Envelope, Id, Role};
use crate::state::Touched;
use crate::store::{Entry, Key, Store};

/// A window whose results are being given. They leave one at a time, in the order of their keys' bytes.
pub(crate) struct Firing {
    pub end: i64,
    /// If not, a drain looks at it, and it stays open.
    pub is_final: bool,
    left: Vec<Entry>,
}

impl Firing {
    pub fn new(store: &mut Store, end: i64, is_final: bool) -> Self {
        let mut left = if is_final { store.drop_pane(end) } else { store.copy_pane(end) };
        left.retain(|entry| Member::split(entry.key()).is_none());
        left.sort_unstable_by(|one, other| other.key().cmp(one.key()));
        Self { end, is_final, left }
    }

    pub fn is_done(&self) -> bool {
        self.left.is_empty()
    }
}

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
        pane: i64,
        mut cells: &'a [u8],
    ) -> Result<Value<'a>, Fault> {
        let mut fields = self.heading(key, aggregate.window.as_ref(), pane)?;
        for (name, fold, _) in &aggregate.values {
            fields.push((name, finish(*fold, &mut cells)?));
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
        let result = Record::new(self.result(group.aggregate, key, group.pane, summary.body)?);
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
        if before.is_some() {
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
        let given = self
            .scope
            .bytes(key)
            .and_then(|key| give(self, Group { at, aggregate, pane, key, time }));
        if let Err(fault) = given {
            let envelope = Envelope::regrouped(Role::Event, time, self.output.signal.position, 0);
            self.reject(at, Culprit::Bytes(key), &envelope, &fault);
        }
    }

    /// Gives the next key's result, unless a drain has given the same.
    pub fn fire(&mut self, at: usize, firing: &mut Firing) {
        let (Some(entry), is_final) = (firing.left.pop(), firing.is_final) else { return };
        self.for_group(at, (firing.end, entry.key(), 0), |chain, group| {
            let kept = Kept::take(chain.scope.bytes(entry.value())?)?;
            let is_plain = kept.given.is_none() && chain.state.contributions.is_empty();
            if is_final && is_plain && !kept.body.is_empty() {
                return chain.give(group, kept, Role::Event);
            }
            let summary = chain.summary(group.aggregate, group.pane, group.key, entry.value())?;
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
