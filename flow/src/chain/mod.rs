//! One task's operators. A record goes through them depth first, and nothing waits between two.

mod aggregate;
mod carry;
mod cells;
mod distinct;
mod elements;
mod errors;
mod expiry;
mod firing;
mod folds;
mod given;
mod interval;
mod join;
mod keys;
mod links;
mod meta;
mod migration;
mod results;
mod sessions;
mod sets;
mod sinks;
mod top;
mod totals;
mod unmatched;
mod wiring;

use tailrace_flow_logic::{Expression, Fault, Guest, Scope, Value};
use tailrace_flow_plan::{Logic, Plan, Sink};
use tailrace_wire::limits::VALUE_BYTES_MAX;

pub(crate) use self::carry::{carry_over, comes_of_rows, give_again, owner_of};
pub(crate) use self::errors::{Culprit, gap, rejection};
pub(crate) use self::firing::{Firing, Review};
pub(crate) use self::folds::{Merge, merges};
pub(crate) use self::totals::Totals;
pub(crate) use self::wiring::Wiring;
use crate::envelope::{Envelope, Role};
use crate::output::Output;
use crate::state::State;
use crate::store::FOR_EVER;

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub value: Value<'a>,
    /// Until an operator changes it. It then leaves as it came.
    pub packed: Option<&'a [u8]>,
}

/// A window's start and end.
type Bounds = (i64, i64);

/// What one step works with.
pub(crate) struct Chain<'a> {
    pub plan: &'a Plan,
    pub wiring: &'a Wiring,
    pub scope: &'a Scope,
    pub state: &'a mut State,
    pub output: &'a mut Output,
    pub scratch: &'a mut Vec<u8>,
    /// Of the task's input.
    pub watermark: i64,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn new(value: Value<'a>) -> Self {
        Self { value, packed: None }
    }
}

/// Gives an expression its `meta`, if it reads that.
#[inline]
pub(crate) fn evaluate<'a>(
    expression: &'a Expression,
    (value, envelope): (Value<'a>, &Envelope<'a>),
    plan: &'a Plan,
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    if !expression.reads_meta() {
        return expression.evaluate(value, scope);
    }
    expression.evaluate_with(value, meta::of(envelope, plan, scope)?, scope)
}

impl<'a> Chain<'a> {
    /// Gives an operator a record, or else the error stream.
    #[inline]
    pub fn feed(&mut self, at: usize, input: usize, record: Record<'a>, envelope: &Envelope<'a>) {
        if let Err(fault) = self.apply(at, input, record, envelope) {
            self.reject(at, record.into(), envelope, &fault);
        }
    }

    fn apply(
        &mut self,
        at: usize,
        input: usize,
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<(), Fault> {
        match &self.plan.operators[at].logic {
            Logic::Source(_) => self.pass(at, 0, record, envelope),
            Logic::Union => self.pass(at, 0, record, &through_union(envelope, input)),
            Logic::Filter(condition) => {
                match self.evaluate(condition, record, envelope)?.as_bool()? {
                    true => self.pass(at, 0, record, envelope),
                    false => Ok(()),
                }
            }
            Logic::Map(to) => {
                self.pass(at, 0, Record::new(self.evaluate(to, record, envelope)?), envelope)
            }
            Logic::FlatMap(to) => match self.evaluate(to, record, envelope)? {
                Value::List(all) => {
                    self.pass_all(at, all.len(), |_, number| Ok((all[number], *envelope)))
                }
                other => Err(format!("`to` is {}, and must be a list", other.kind())),
            },
            Logic::Route(routes) => {
                for (route, (_, condition)) in routes.iter().enumerate() {
                    if self.evaluate(condition, record, envelope)?.as_bool()? {
                        return self.pass(at, route, record, envelope);
                    }
                }
                Ok(())
            }
            Logic::Aggregate(aggregate) => self.aggregate(at, aggregate, record, envelope),
            Logic::Join(join) => self.join(at, (input, join), record, envelope),
            Logic::Top(top) => self.rank((at, top), record, envelope),
            Logic::Distinct(key) => self.deduplicate((at, key), record, envelope),
            Logic::Wasm(guest, key) => self.host(at, (guest, key.as_ref()), record, envelope),
            Logic::Sink(Sink::Stream(_, key)) => {
                self.write_record(at, key.as_ref(), record, envelope)
            }
            Logic::Sink(Sink::Table { key_field, .. }) => {
                self.write_row(at, key_field.as_deref(), record, envelope)
            }
        }
    }

    /// Gives an operator a withdrawal or a settlement.
    pub fn notify(&mut self, at: usize, input: usize, notice: &Envelope<'a>) {
        match (&self.plan.operators[at].logic, notice.role) {
            (Logic::Aggregate(aggregate), Role::Withdrawal(id) | Role::Settlement(id))
                if let Some(gap_ms) = aggregate.gap_ms =>
            {
                self.notify_sessions((at, aggregate), gap_ms, id, notice)
            }
            (Logic::Top(top), Role::Withdrawal(id) | Role::Settlement(id)) => {
                self.notify_top((at, top), id, notice)
            }
            (Logic::Distinct(_), Role::Withdrawal(id)) => {
                self.withdraw_from_distinct(at, id, notice.time)
            }
            (Logic::Distinct(_), _) => {}
            (Logic::Aggregate(aggregate), Role::Withdrawal(id)) => {
                self.withdraw_from_groups((at, aggregate), id, notice.time)
            }
            (Logic::Aggregate(aggregate), Role::Settlement(id)) => {
                self.settle_in_groups(aggregate, id)
            }
            (Logic::Join(..), Role::Withdrawal(id) | Role::Settlement(id)) => {
                self.notify_join((at, input), id, notice)
            }
            (Logic::Sink(Sink::Table { .. }), role) => self.notify_table(role),
            (Logic::Union, _) => self.notify_next(at, &through_union(notice, input)),
            _ => self.notify_next(at, notice),
        }
    }

    /// Gives what is due for a key, or else an error that names the key.
    fn for_key(
        &mut self,
        at: usize,
        key: &[u8],
        time: i64,
        give: impl FnOnce(&mut Self, &'a [u8]) -> Result<(), Fault>,
    ) {
        if let Err(fault) = self.scope.bytes(key).and_then(|key| give(self, key)) {
            let envelope = Envelope::regrouped(Role::Event, time, self.output.signal.position, 0);
            let when =
                Value::rfc3339(time).map_or_else(|_| String::new(), |time| format!(" at {time}"));
            let culprit =
                if Value::is_json(key) { Culprit::Json(key) } else { Culprit::Bytes(key) };
            self.reject(
                at,
                culprit,
                &envelope,
                &format!("{fault}, so this key has no result{when}"),
            );
        }
    }

    #[inline]
    pub fn evaluate(
        &self,
        expression: &'a Expression,
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<Value<'a>, Fault> {
        evaluate(expression, (record.value, envelope), self.plan, self.scope)
    }

    #[inline]
    fn write<'v>(
        &mut self,
        value: Value<'v>,
        bytes_max: usize,
        form: impl FnOnce(Value<'v>, &mut Vec<u8>, usize) -> Result<(), Fault>,
    ) -> Result<&'a [u8], Fault> {
        self.scratch.clear();
        form(value, self.scratch, bytes_max)
            .inspect_err(|_| _ = self.scope.spend_bytes(bytes_max))?;
        self.scope.bytes(self.scratch)
    }

    /// For another task, or for state.
    #[inline]
    fn packed(&mut self, record: Record<'a>, bytes_max: usize) -> Result<&'a [u8], Fault> {
        match record.packed.filter(|packed| packed.len() <= bytes_max) {
            Some(packed) => self.scope.spend_bytes(packed.len()).map(|()| packed),
            None => self.write(record.value, bytes_max, Value::pack).map_err(in_output),
        }
    }

    /// For a sink or a guest.
    #[inline]
    fn json(&mut self, record: Record<'a>, bytes_max: usize) -> Result<&'a [u8], Fault> {
        match record.packed.filter(|packed| packed.len() <= bytes_max && Value::is_json(packed)) {
            Some(json) => self.scope.spend_bytes(json.len()).map(|()| json),
            None => self.write(record.value, bytes_max, Value::encode).map_err(in_output),
        }
    }

    /// Calls `take` for each pane that a record of this time goes into. If any has closed, it goes
    /// into none.
    #[inline]
    fn for_panes(
        &mut self,
        at: usize,
        time: i64,
        mut take: impl FnMut(&mut Self, i64) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some(window) = self.plan.operators[at].logic.window() else {
            return take(self, FOR_EVER);
        };
        if time < self.watermark
            && self.plan.operators[at].closes_windows()
            && let Some(end) = window.ends(time).find(|&end| end <= self.watermark)
        {
            return Err(self.late(
                time,
                &format!("the window that ends at {} has closed", self.time_text(end)?),
            ));
        }
        window.ends(time).try_for_each(|end| take(self, end))
    }

    #[cold]
    fn late(&self, time: i64, cause: &str) -> Fault {
        self.time_text(time).map_or_else(
            |fault| fault,
            |time| format!("it is late: its time is {time}, and {cause}. To wait for such records, raise the source's `lateness`"),
        )
    }

    #[inline]
    fn bounds(&self, at: usize, pane: i64) -> Option<Bounds> {
        self.plan.operators[at].logic.window().map(|window| (window.start(pane), pane))
    }

    fn time_text(&self, ms: i64) -> Result<&'a str, Fault> {
        self.scope.text(&Value::rfc3339(ms)?)
    }

    /// What every output of an operator with state starts with.
    fn heading(
        &self,
        key: Value<'a>,
        bounds: Option<Bounds>,
    ) -> Result<Vec<(&'a str, Value<'a>)>, Fault> {
        let mut fields = Vec::with_capacity(8);
        fields.push(("key", key));
        if let Some((start, end)) = bounds {
            fields.push(("window_start", Value::Text(self.time_text(start)?)));
            fields.push(("window_end", Value::Text(self.time_text(end)?)));
        }
        Ok(fields)
    }

    fn object(
        &self,
        fields: impl IntoIterator<Item = (&'a str, Value<'a>)>,
    ) -> Result<Value<'a>, Fault> {
        self.scope.collect(fields.into_iter().map(Ok)).map(Value::Map)
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.state.store.bytes < self.plan.state_bytes_max
    }

    /// Charges the record for so many bytes of state, or refuses it.
    #[inline]
    fn pay_for(&mut self, bytes: usize, fits: bool) -> Result<(), Fault> {
        if !fits {
            self.state.store.has_refused = true;
            let limit = self.plan.state_bytes_max;
            return Err(format!(
                "the task's state has reached the flow's `state_limit` of {limit} bytes"
            ));
        }
        self.scope.spend_bytes(bytes)
    }

    fn host(
        &mut self,
        at: usize,
        (guest, key): (&Guest, Option<&'a Expression>),
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<(), Fault> {
        let (scope, json) = (self.scope, self.json(record, VALUE_BYTES_MAX)?);
        let key =
            key.map(|key| self.key(Some(key), record, envelope)).transpose()?.map(|key| key.bytes);
        key.map_or(Ok(()), |key| self.renew(at, key, envelope.time))?;
        let old = key.and_then(|key| self.state.store.get(FOR_EVER, key));
        let output = guest.run(json, old.unwrap_or_default(), scope)?;
        let parse = |json: &Vec<u8>| Value::parse(scope.bytes(json)?, scope);
        let outputs = scope.collect(output.records.iter().map(parse));
        let outputs = outputs.map_err(|why| format!("the guest's output: {why}"))?;
        if let Some((key, state)) = key.zip(output.state) {
            let grows = old.is_none_or(|old| old.len() < state.len());
            self.pay_for(state.len(), !grows || self.has_room())?;
            self.state.store.put(FOR_EVER, key, &state);
        }
        // What has entered a guest's state cannot be withdrawn.
        let role = if key.is_some() { Role::Event } else { envelope.role };
        self.pass_all(at, outputs.len(), |_, number| {
            Ok((outputs[number], Envelope { role, ..*envelope }))
        })
    }
}

/// One row may come in by several inputs, and each is withdrawn by itself.
#[inline]
fn through_union<'a>(envelope: &Envelope<'a>, input: usize) -> Envelope<'a> {
    Envelope { role: envelope.role.within(&[input as u8]), ..*envelope }
}

#[cold]
fn in_output(fault: Fault) -> Fault {
    format!("its output: {fault}")
}
