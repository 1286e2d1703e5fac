//! One task's operators. A record goes through them depth first, and nothing waits between two.

mod aggregate;
mod carry;
mod cells;
mod errors;
mod join;
mod wiring;

use tailrace_flow_logic::{Expression, Fault, Guest, Scope, Value};
use tailrace_flow_plan::{Logic, Plan, Sink, Window};
use tailrace_wire::limits::{KEY_BYTES_MAX, ROW_BYTES_MAX, VALUE_BYTES_MAX};

pub(crate) use self::aggregate::Firing;
pub(crate) use self::carry::{carry_over, owner_of};
pub(crate) use self::errors::{Culprit, gap, rejection};
pub(crate) use self::wiring::Wiring;
use crate::output::Output;
use crate::pack::RECORD_BYTES_MAX;
use crate::store::{FOR_EVER, Store};

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub value: Value<'a>,
    /// Until an operator changes it. It then leaves as it came.
    pub json: Option<&'a [u8]>,
    pub time: i64,
}

/// What one step works with.
pub(crate) struct Chain<'a> {
    pub plan: &'a Plan,
    pub wiring: &'a Wiring,
    pub scope: &'a Scope,
    pub store: &'a mut Store,
    pub output: &'a mut Output,
    pub scratch: &'a mut Vec<u8>,
    /// Of the task's input.
    pub watermark: i64,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn parse(json: &'a [u8], time: i64, scope: &'a Scope) -> Result<Self, Fault> {
        Ok(Self { value: Value::parse(json, scope)?, json: Some(json), time })
    }

    #[inline]
    pub fn new(value: Value<'a>, time: i64) -> Self {
        Self { value, json: None, time }
    }
}

impl<'a> Chain<'a> {
    /// Gives an operator a record, or else the error stream.
    #[inline]
    pub fn feed(&mut self, at: usize, input: usize, record: Record<'a>) {
        if let Err(fault) = self.apply(at, input, record) {
            self.reject(at, record.into(), &fault);
        }
    }

    fn apply(&mut self, at: usize, input: usize, record: Record<'a>) -> Result<(), Fault> {
        let (scope, Record { value, time, .. }) = (self.scope, record);
        match &self.plan.operators[at].logic {
            Logic::Source(_) | Logic::Union => self.pass(at, 0, record),
            Logic::Filter(condition) => match condition.evaluate(value, scope)?.as_bool()? {
                true => self.pass(at, 0, record),
                false => Ok(()),
            },
            Logic::Map(to) => self.pass(at, 0, Record::new(to.evaluate_json(value, scope)?, time)),
            Logic::FlatMap(to) => match to.evaluate_json(value, scope)? {
                Value::List(all) => self.pass_all(at, all.len(), time, |_, number| Ok(all[number])),
                other => Err(format!("`to` is {}, and must be a list", other.kind())),
            },
            Logic::Route(routes) => {
                for (route, (_, condition)) in routes.iter().enumerate() {
                    if condition.evaluate(value, scope)?.as_bool()? {
                        return self.pass(at, route, record);
                    }
                }
                Ok(())
            }
            Logic::Aggregate(aggregate) => self.aggregate(at, aggregate, record),
            Logic::Join(keys, window) => self.join(at, (input, &keys[input]), *window, record),
            Logic::Wasm(guest, key) => self.host(at, guest, key.as_ref(), record),
            Logic::Sink(Sink::Stream(_, key)) => {
                let key =
                    match key.as_ref().map(|key| key.evaluate_json(value, scope)).transpose()? {
                        None | Some(Value::Null) => None,
                        Some(Value::Text(text)) if text.len() <= KEY_BYTES_MAX => {
                            Some(text.as_bytes())
                        }
                        Some(other) => Some(self.key_bytes(other)?),
                    };
                let json = self.json(record, VALUE_BYTES_MAX)?;
                self.output.record(self.wiring.sinks[at], key, json);
                Ok(())
            }
            Logic::Sink(Sink::Table(_)) => {
                self.json(record, ROW_BYTES_MAX).map(|json| self.output.row(json))
            }
        }
    }

    /// Gives an operator's output to all that take it. It fails only when the scope is exhausted.
    #[inline]
    fn pass(&mut self, at: usize, route: usize, mut record: Record<'a>) -> Result<(), Fault> {
        self.scope.spend(4)?;
        for link in self.wiring.links[at].iter().filter(|link| link.route == route) {
            if link.pipes.is_empty() {
                self.feed(link.operator, link.input, record);
                continue;
            }
            let json = match self.json(record, RECORD_BYTES_MAX) {
                Ok(json) => *record.json.insert(json),
                Err(fault) => {
                    self.reject(at, record.into(), &fault);
                    continue;
                }
            };
            let share = match self.plan.operators[link.operator].logic.key(link.input) {
                _ if link.pipes.len() == 1 => 0,
                // The receiver comes to the same fault, and reports it.
                Some(key) => self
                    .key(Some(key), record)
                    .map_or(0, |(_, key)| carry::share_of(key, link.pipes.len())),
                None => {
                    self.output.commit.sent[link.pipes.clone()]
                        .iter()
                        .map(|its| its.records as usize)
                        .sum::<usize>()
                        % link.pipes.len()
                }
            };
            self.output.send(link.pipes.start + share, record.time, json);
        }
        Ok(())
    }

    /// For the outputs that one record has, by their numbers.
    #[inline]
    fn pass_all(
        &mut self,
        at: usize,
        count: usize,
        time: i64,
        output: impl Fn(&Self, usize) -> Result<Value<'a>, Fault>,
    ) -> Result<(), Fault> {
        (0..count).try_for_each(|number| {
            let passed =
                output(self, number).and_then(|value| self.pass(at, 0, Record::new(value, time)));
            passed.map_err(|fault| format!("{fault}, after {number} of its {count} outputs"))
        })
    }

    #[inline]
    fn encode(&mut self, value: Value, bytes_max: usize) -> Result<&'a [u8], Fault> {
        self.scratch.clear();
        value
            .encode(self.scratch, bytes_max)
            .inspect_err(|_| _ = self.scope.spend_bytes(bytes_max))?;
        self.scope.bytes(self.scratch)
    }

    #[inline]
    fn json(&mut self, record: Record<'a>, bytes_max: usize) -> Result<&'a [u8], Fault> {
        match record.json.filter(|json| json.len() <= bytes_max) {
            Some(json) => self.scope.spend_bytes(json.len()).map(|()| json),
            None => {
                self.encode(record.value, bytes_max).map_err(|why| format!("its output: {why}"))
            }
        }
    }

    #[inline]
    fn key_bytes(&mut self, key: Value) -> Result<&'a [u8], Fault> {
        self.encode(key, KEY_BYTES_MAX).map_err(|why| format!("its key: {why}"))
    }

    /// Keys that are equal have the same bytes. Without an expression, all records have the key null.
    #[inline]
    fn key(
        &mut self,
        key: Option<&'a Expression>,
        record: Record<'a>,
    ) -> Result<(Value<'a>, &'a [u8]), Fault> {
        let key = key.map_or(Ok(Value::Null), |key| key.evaluate_json(record.value, self.scope))?;
        let key = key.canonical(self.scope)?;
        Ok((key, self.key_bytes(key)?))
    }

    /// Calls `take` for each pane that a record of this time goes into. It is an error if any has closed.
    #[inline]
    fn for_panes(
        &mut self,
        window: Option<Window>,
        time: i64,
        mut take: impl FnMut(&mut Self, i64) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some(window) = window else { return take(self, FOR_EVER) };
        for (open, end) in window.ends(time).enumerate() {
            if end <= self.watermark {
                let (time, end) = (self.time_text(time)?, self.time_text(end)?);
                let rest = if open > 0 { ", though it is in the later ones" } else { "" };
                return Err(format!(
                    "it is late: its time is {time}, and the window that ends at {end} has closed{rest}"
                ));
            }
            take(self, end)?;
        }
        Ok(())
    }

    fn time_text(&self, ms: i64) -> Result<&'a str, Fault> {
        self.scope.text(&Value::rfc3339(ms)?)
    }

    /// What every output of an operator with state starts with.
    fn heading(
        &self,
        key: Value<'a>,
        window: Option<Window>,
        end: i64,
    ) -> Result<Vec<(&'a str, Value<'a>)>, Fault> {
        let mut fields = Vec::with_capacity(8);
        fields.push(("key", key));
        if let Some(window) = window {
            fields.push((
                "window_start",
                Value::Text(self.time_text(end.saturating_sub(window.size_ms))?),
            ));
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

    /// Refuses to let the store grow past its limit.
    #[inline]
    fn check_room(&mut self, old_bytes: Option<usize>, new_bytes: usize) -> Result<(), Fault> {
        let limit = self.plan.state_bytes_max;
        if self.store.bytes >= limit && old_bytes.is_none_or(|old| old < new_bytes) {
            self.store.has_refused = true;
            return Err(format!(
                "the task's state has reached the flow's `state_limit` of {limit} bytes"
            ));
        }
        self.scope.spend_bytes(new_bytes)
    }

    fn host(
        &mut self,
        at: usize,
        guest: &Guest,
        key: Option<&'a Expression>,
        record: Record<'a>,
    ) -> Result<(), Fault> {
        let (scope, json) = (self.scope, self.json(record, VALUE_BYTES_MAX)?);
        let key = key.map(|key| self.key(Some(key), record)).transpose()?.map(|(_, bytes)| bytes);
        let old = key.and_then(|key| self.store.get(FOR_EVER, key));
        let harvest = guest.run(json, old.unwrap_or_default(), scope)?;
        let parse = |json: &Vec<u8>| Value::parse(scope.bytes(json)?, scope);
        let outputs = scope.collect(harvest.records.iter().map(parse));
        let outputs = outputs.map_err(|why| format!("the guest's output: {why}"))?;
        if let Some((key, state)) = key.zip(harvest.state) {
            self.check_room(old.map(<[u8]>::len), state.len())?;
            self.store.put(FOR_EVER, key, &state);
        }
        self.pass_all(at, outputs.len(), record.time, |_, number| Ok(outputs[number]))
    }
}
