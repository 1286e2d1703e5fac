//! What an update does to an operator's state.

use tailrace_flow_logic::{Expression, Fault, Scope, Value};
use tailrace_flow_plan::{Aggregate, Carry, Fold, Logic, Operator};
use tailrace_wire::tables::hash;

use super::cells::{put_cell, take_cell};
use super::join::split_key;
use super::{Culprit, rejection};
use crate::pack::RECORD_BYTES_MAX;
use crate::store::Store;

/// Which of an operator's tasks has this key of a record.
#[inline]
pub(crate) fn share_of(key: &[u8], tasks: usize) -> usize {
    (hash(key) & 0xffff_ffff) as usize % tasks
}

/// The same, for a key of its store.
pub(crate) fn owner_of(operator: &Operator, key: &[u8]) -> usize {
    let key = if matches!(operator.logic, Logic::Join(..)) { split_key(key).1 } else { key };
    share_of(key, operator.parallelism)
}

/// Makes the state of `old` into that of `new`. Returns an error record for each key that a migration
/// has failed on, which then starts afresh.
pub(crate) fn carry_over(
    store: &mut Store,
    old: &Logic,
    new: &Operator,
    carry: Carry,
    bytes_max: u64,
) -> Vec<Vec<u8>> {
    let migration = new.migration.as_ref().filter(|_| carry == Carry::Migrate);
    let (mut scope, mut value, mut errors) = (Scope::default(), Vec::new(), Vec::new());
    let names = |its: &Aggregate| Vec::from_iter(its.values.iter().map(|(name, ..)| name.clone()));
    match (old, &new.logic) {
        _ if carry == Carry::Reset => store.clear(),
        (Logic::Aggregate(old), Logic::Aggregate(new))
            if migration.is_none() && names(old) == names(new) => {}
        (Logic::Join(..) | Logic::Wasm(..), _) if migration.is_none() => {}
        _ => {
            let all =
                store.all().map(|(pane, its)| (pane, its.key().to_vec(), its.value().to_vec()));
            let mut all = Vec::from_iter(all);
            // A store's order depends on how it was loaded.
            all.sort_unstable();
            for (pane, key, was) in all {
                scope.reset();
                value.clear();
                let mut state = Value::Null;
                let result = match (old, &new.logic, migration) {
                    (Logic::Aggregate(old), Logic::Aggregate(new), _) => {
                        fields_of(old, &key, &was, &scope)
                            .inspect(|fields| state = *fields)
                            .and_then(|fields| {
                                migration.map_or(Ok(fields), |its| its.evaluate(fields, &scope))
                            })
                            .and_then(|fields| cells_of(new, fields, &mut value, &scope))
                    }
                    (Logic::Join(..), _, Some(migration)) => {
                        let Some(side) = split_key(&key).0 else { continue };
                        rewrite(migration, Some(side), &was, &mut state, &mut value, &scope)
                    }
                    (.., Some(migration)) => {
                        rewrite(migration, None, &was, &mut state, &mut value, &scope)
                    }
                    (.., None) => continue,
                };
                let is_too_much =
                    migration.is_some() && store.bytes >= bytes_max && value.len() > was.len();
                let limit =
                    || is_too_much.then(|| "it would grow past the flow's `state_limit`".into());
                if let Some(fault) = result.err().or_else(limit) {
                    let culprit = if matches!(state, Value::Null) {
                        Culprit::Bytes(&was)
                    } else {
                        Culprit::Value(state)
                    };
                    errors.push(rejection(
                        &new.name,
                        &format!("`migrate` drops this state: {fault}"),
                        None,
                        culprit,
                    ));
                    value.clear();
                }
                store.put(pane, &key, &value);
            }
        }
    }
    errors
}

/// Of a join's record, which comes and goes under the name of its `side`, or of a guest's JSON.
fn rewrite<'a>(
    migration: &'a Expression,
    side: Option<&'a str>,
    was: &'a [u8],
    state: &mut Value<'a>,
    value: &mut Vec<u8>,
    scope: &'a Scope,
) -> Result<(), Fault> {
    if was.is_empty() {
        return Ok(());
    }
    *state = Value::parse(was, scope)?;
    if let Some(side) = side {
        *state = Value::Map(scope.collect([Ok((side, *state))].into_iter())?);
    }
    let mut new = migration.evaluate(*state, scope)?;
    if let Some(side) = side {
        new = new
            .field(side, scope)?
            .ok_or_else(|| format!("it must give an object with `{side}`"))?;
    }
    new.encode(value, RECORD_BYTES_MAX)
}

/// An object with the key and each value. A mean is one with its `sum` and its `count`.
fn fields_of<'a>(
    aggregate: &'a Aggregate,
    key: &'a [u8],
    mut cells: &'a [u8],
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    let values = aggregate.values.iter().map(|(name, kind, _)| {
        let mut cell = || take_cell(&mut cells).map(narrow);
        let value = match kind {
            Fold::Mean => Value::Map(
                scope.collect(["sum", "count"].into_iter().map(|name| Ok((name, cell()?))))?,
            ),
            _ => cell()?,
        };
        Ok((&**name, value))
    });
    scope
        .collect([Value::parse(key, scope).map(|key| ("key", key))].into_iter().chain(values))
        .map(Value::Map)
}

/// A sum may outgrow 64 bits.
pub(super) fn narrow(cell: Value) -> Value {
    match cell {
        Value::Integer(number) => Value::integer(number).unwrap_or(Value::Float(number as f64)),
        other => other,
    }
}

/// A value that `fields` lacks starts empty.
fn cells_of(
    aggregate: &Aggregate,
    fields: Value,
    cells: &mut Vec<u8>,
    scope: &Scope,
) -> Result<(), Fault> {
    use Value::{Float, Integer, Map, Null, Text, Time};
    if !matches!(fields, Map(_)) {
        return Err(format!("it gives {}, and must give an object of the values", fields.kind()));
    }
    for (name, kind, _) in &aggregate.values {
        let value = fields.field(name, scope)?.unwrap_or(Null);
        let part = |name| value.field(name, scope).map(|its| its.unwrap_or(Null));
        match (kind, value, part("sum")?, part("count")?) {
            (Fold::Count, Null, ..) => put_cell(cells, Integer(0)),
            (Fold::Count, Integer(0..), ..)
            | (Fold::Sum, Null | Integer(_) | Float(_), ..)
            | (Fold::Min | Fold::Max, Null | Integer(_) | Float(_) | Text(_) | Time(_), ..) => {
                put_cell(cells, value)
            }
            (Fold::Mean, Null | Map(_), sum @ Null, count)
            | (Fold::Mean, _, sum @ (Integer(_) | Float(_)), count @ Integer(1..)) => {
                [sum, if matches!(sum, Null) { Null } else { count }]
                    .into_iter()
                    .for_each(|cell| put_cell(cells, cell))
            }
            _ => return Err(format!("`{name}` cannot go on from {}", value.kind())),
        }
        if cells.len() > RECORD_BYTES_MAX {
            return Err("the values are larger than the limit of 1020 KiB".into());
        }
    }
    Ok(())
}
