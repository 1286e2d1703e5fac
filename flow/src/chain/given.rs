//! The results of which a key may have several, and which may be replaced: sessions, ranks, and records without a match or a
//! forerunner. Each has a name, under which a [part](crate::parts) notes what has been given.
//!
//! ```text
//! │ time: 8 │ Standing: 1 │ version … │
//! ```

use tailrace_flow_logic::{Fault, Value};
use tracing::trace;
use zerocopy::IntoBytes;

use super::{Chain, Record};
use crate::envelope::{Envelope, Id, Role};
use crate::parts::{Held, Part};
use crate::store::Key;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Valid,
    /// It is given again, though its version is the same.
    Outdated,
    /// The next result replaces it, but nothing else takes it back.
    BeforeReset,
}

#[derive(Clone, Copy)]
pub(super) struct Outlet<'a> {
    pub at: usize,
    pub pane: i64,
    pub key: &'a [u8],
    pub name: &'a [u8],
}

impl Standing {
    /// The value of a part, with this standing unless it is from before a reset.
    pub fn put_into(self, given: &[u8]) -> Vec<u8> {
        let Held { number, kept } = Held::take(given);
        Held { number, kept: &[(self as u8).max(kept.first().copied().unwrap_or(0))] }.to_vec()
    }
}

impl Outlet<'_> {
    pub fn entry_key(self) -> Vec<u8> {
        Part::Given.of(self.key, self.name)
    }
}

impl<'a> Chain<'a> {
    fn envelope_for(&self, outlet: Outlet, time: i64, role: fn(Id) -> Role) -> Envelope<'a> {
        let Outlet { at, pane, key, name } = outlet;
        let id = Id::of(&[self.plan.operators[at].name.as_bytes(), pane.as_bytes(), key, name]);
        Envelope::regrouped(role(id), time, self.output.signal.position, Key::new(key).lane())
    }

    fn give_value(&mut self, at: usize, value: Value<'a>, envelope: &Envelope<'a>) {
        if let Err(fault) = self.pass(at, 0, Record::new(value), envelope) {
            self.reject(at, Record::new(value).into(), envelope, &fault);
        }
    }

    pub(super) fn withdraw(&mut self, outlet: Outlet, time: i64) {
        if self.plan.operators[outlet.at].properties.feeds_withdrawals {
            self.notify_next(outlet.at, &self.envelope_for(outlet, time, Role::Withdrawal));
        }
    }

    /// Gives a result in place of the last, unless that had the same `version`. One that `is_final` counts for good.
    pub(super) fn give_through(
        &mut self,
        outlet: Outlet,
        (time, version): (i64, &[u8]),
        is_final: bool,
        value: impl FnOnce(&Self) -> Result<Value<'a>, Fault>,
    ) -> Result<(), Fault> {
        let (entry_key, operator) = (outlet.entry_key(), &self.plan.operators[outlet.at]);
        let old = self.state.store.get(outlet.pane, &entry_key).map(Held::take);
        let is_same = old
            .is_some_and(|old| old.kept.split_first() == Some((&(Standing::Valid as u8), version)));
        if let Some(time) = old.map(|old| old.number).filter(|_| !is_same) {
            trace!(name: "ResultReplaced", "replacing a result");
            self.withdraw(outlet, time);
        }
        if is_final {
            self.state.store.remove(outlet.pane, &entry_key);
        } else if !is_same {
            self.state.store.put(
                outlet.pane,
                &entry_key,
                &[time.as_bytes(), &[Standing::Valid as u8], version].concat(),
            );
        }
        if !is_same {
            let role: fn(Id) -> Role = if is_final { |_| Role::Event } else { Role::Current };
            self.give_value(outlet.at, value(self)?, &self.envelope_for(outlet, time, role));
        } else if operator.closes_windows() && operator.properties.feeds_repeats {
            self.give_value(
                outlet.at,
                value(self)?,
                &self.envelope_for(outlet, time, Role::Repeat),
            );
        }
        if is_same && is_final {
            self.notify_next(outlet.at, &self.envelope_for(outlet, time, Role::Settlement));
        }
        Ok(())
    }

    /// Withdraws what has been given, if anything has. A stream sink gets the `tombstone` for its time, if there is one.
    pub(super) fn take_back(
        &mut self,
        outlet: Outlet,
        tombstone: impl FnOnce(&Self, i64) -> Option<Value<'a>>,
    ) {
        let Some(given) = self.state.store.remove(outlet.pane, &outlet.entry_key()) else { return };
        let Held { number: time, kept } = Held::take(&given);
        if kept != [Standing::BeforeReset as u8] {
            self.withdraw(outlet, time);
            if let Some(value) = tombstone(self, time) {
                self.give_value(
                    outlet.at,
                    value,
                    &self.envelope_for(outlet, time, |_| Role::Tombstone),
                );
            }
        }
    }
}
