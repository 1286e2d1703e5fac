//! Rewrites one entry of a store, for other values or by a `migrate`.

use tailrace_flow_logic::Value::{Integer, Map, Null, Text};
use tailrace_flow_logic::{Expression, Fault, Scope, Value};
use tailrace_flow_plan::{Aggregate, Fold, Logic, Operator};

use super::cells::{Kept, LEAST_ORDER, order_in, put_cell, take_cell, value_in};
use super::firing::is_plain;
use super::folds::{cells_of, summand};
use super::join::{SIDES, split_key};
use super::keys::spelled;
use super::top::RANKED_BYTES_MAX;
use crate::batch::RECORD_BYTES_MAX;
use crate::contributions::Member;
use crate::parts::{Held, Part, key_of, member_of};

pub(super) struct Rewriting<'a> {
    migration: Option<&'a Expression>,
    /// What the migration has been given.
    pub state: Option<Value<'a>>,
    pub new: Vec<u8>,
    /// So much of `new` stays if the rest fails: a time, or what a drain has given.
    pub head_bytes: usize,
    /// The old and the new name of each set that goes on.
    pub sets: Vec<[&'a str; 2]>,
    scope: &'a Scope,
}

impl<'a> Rewriting<'a> {
    pub fn new(migration: Option<&'a Expression>, scope: &'a Scope) -> Self {
        Self { migration, state: None, new: Vec::new(), head_bytes: 0, sets: Vec::new(), scope }
    }

    pub fn entry(
        &mut self,
        [old, new]: [&'a Operator; 2],
        entry_key: &'a [u8],
        was: &'a [u8],
    ) -> Result<(), Fault> {
        let (part, member) =
            (Part::split(entry_key).map(|(_, part, _)| part), Member::split(entry_key));
        let has_parts = new.logic.span_ms().is_some()
            || matches!(new.logic, Logic::Top(_) | Logic::Distinct(_));
        let name = match (&new.logic, part) {
            (_, Some(Part::Record | Part::Current)) => Some("record"),
            (_, Some(Part::Left)) => Some(SIDES[0]),
            (_, Some(Part::Right)) => Some(SIDES[1]),
            _ if has_parts || key_of(entry_key).is_some() => None,
            (Logic::Wasm(..), _) => return self.guest(was),
            (Logic::Join(_), _) => split_key(entry_key).0.map(|side| SIDES[side]),
            _ => Some("record"),
        };
        let Some(name) = name else {
            self.new = was.into();
            return Ok(());
        };
        let kept = if part.is_some() { Held::take(was).kept } else { was };
        self.new.extend_from_slice(&was[..was.len() - kept.len()]);
        self.head_bytes = self.new.len();
        let kept = Kept::take(kept)?;
        if matches!(new.logic, Logic::Aggregate(_)) {
            self.head_bytes += Kept { given: kept.given, ..Kept::default() }.to_vec().len();
        }
        Kept { body: &[], ..kept }.put(&mut self.new);
        match [&old.logic, &new.logic] {
            _ if kept.body.is_empty() => Ok(()),
            [Logic::Aggregate(old), Logic::Aggregate(new)] => {
                let key = member.map(|(_, key)| key).or(key_of(entry_key)).unwrap_or(entry_key);
                let is_group =
                    is_plain(entry_key) || part.is_some() && member_of(entry_key).is_none();
                self.group(
                    [old, new],
                    spelled(key, kept.spelling, self.scope)?,
                    kept.body,
                    is_group,
                )
            }
            _ => self.record(name, kept.body),
        }
    }

    fn migrate(&mut self, state: Value<'a>) -> Result<Value<'a>, Fault> {
        self.state = Some(state);
        self.migration.map_or(Ok(state), |migration| migration.evaluate(state, self.scope))
    }

    fn guest(&mut self, was: &'a [u8]) -> Result<(), Fault> {
        if was.is_empty() {
            Ok(())
        } else {
            self.migrate(Value::parse(was, self.scope)?)?.encode(&mut self.new, RECORD_BYTES_MAX)
        }
    }

    /// It comes and goes under this name.
    fn record(&mut self, name: &'a str, was: &'a [u8]) -> Result<(), Fault> {
        let scope = self.scope;
        let state =
            Map(scope
                .collect([Value::unpack(was, scope).map(|value| (name, value))].into_iter())?);
        let new = self
            .migrate(state)?
            .field(name, scope)?
            .ok_or_else(|| format!("it must give an object with `{name}`"))?;
        new.pack(&mut self.new, if name == "record" { RANKED_BYTES_MAX } else { RECORD_BYTES_MAX })
    }

    /// A contribution has the cells of a group with one record. A group's set stands in the state as its name, and a mean as an
    /// object with its `sum` and its `count`.
    fn group(
        &mut self,
        [old, new]: [&'a Aggregate; 2],
        key: Value<'a>,
        mut cells: &'a [u8],
        is_group: bool,
    ) -> Result<(), Fault> {
        let (scope, mut orders) = (self.scope, Vec::new());
        let values = old.values.iter().map(|(name, fold, _)| {
            let value = match (fold, take_cell(&mut cells)?) {
                (Fold::Mean, sum) => Map(scope.collect(
                    [Ok(("sum", sum)), take_cell(&mut cells).map(|count| ("count", count))]
                        .into_iter(),
                )?),
                (Fold::First | Fold::Last, Text(element)) => {
                    orders.push((name, order_in(element)));
                    Value::unpack_text(value_in(element), scope)?
                }
                _ if fold.has_set() && is_group => Text(name),
                (_, cell) => cell,
            };
            Ok((&**name, value))
        });
        let fields =
            self.migrate(Map(scope.collect([Ok(("key", key))].into_iter().chain(values))?))?;
        if !matches!(fields, Map(_)) {
            return Err(format!(
                "it gives {}, and must give an object of the values",
                fields.kind()
            ));
        }
        for (name, fold, _) in &new.values {
            // A value that is not there starts empty.
            let value = fields.field(name, scope)?.unwrap_or(Null);
            let part = |name| value.field(name, scope).map(|part| part.unwrap_or(Null));
            let own = match (fold, value, summand(part("sum")?), part("count")?) {
                (Fold::Count, Null, ..) => Some((Integer(0), None)),
                (Fold::Count, Integer(0..), ..) => Some((value, None)),
                (Fold::Sum | Fold::Min | Fold::Max, ..) => cells_of(*fold, value).ok(),
                (Fold::Mean, Null | Map(_), Ok(Null), _) => Some((Null, Some(Integer(0)))),
                (Fold::Mean, _, Ok(sum), count @ Integer(1..)) => Some((sum, Some(count))),
                (_, Null, ..) => Some((Null, None)),
                (Fold::First | Fold::Last, ..) => {
                    let mut element = Vec::from(
                        orders
                            .iter()
                            .find(|(own, _)| *own == name)
                            .map_or(LEAST_ORDER, |(_, order)| order),
                    );
                    value.pack_as_text(&mut element, RECORD_BYTES_MAX)?;
                    Some((Text(scope.text(str::from_utf8(&element).expect("JSON is text"))?), None))
                }
                (_, Text(_), ..) if fold.has_set() && !is_group => Some((value, None)),
                (_, Text(from), ..)
                    if fold.has_set()
                        && old
                            .values
                            .iter()
                            .any(|(name, old, _)| name == from && old.is_like(*fold)) =>
                {
                    self.sets.push([from, name]);
                    Some((Null, None))
                }
                _ => None,
            };
            let (first, second) =
                own.ok_or_else(|| format!("`{name}` cannot go on from {}", value.kind()))?;
            [first].into_iter().chain(second).for_each(|cell| put_cell(&mut self.new, cell));
            if self.new.len() > RECORD_BYTES_MAX {
                return Err("the values are larger than the limit of 1020 KiB".into());
            }
        }
        Ok(())
    }
}
