//! What an update does to an operator's state.

use tailrace_flow_logic::{Expression, Fault, Scope, Value};
use tailrace_flow_plan::{Aggregate, Carry, Fold, Logic, Operator};

use super::cells::{GIVEN_BEFORE_RESET, GIVEN_BEFORE_UPDATE, Kept, put_cell, take_cell};
use super::folds::{cells_of, summand};
use super::join::split_key;
use super::keys::{share_of, spelled};
use super::{Culprit, rejection};
use crate::batch::RECORD_BYTES_MAX;
use crate::contributions::Member;
use crate::store::Store;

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
    let names = |aggregate: &Aggregate| {
        Vec::from_iter(aggregate.values.iter().map(|(name, ..)| name.clone()))
    };
    let has_other_values = match (old, &new.logic) {
        (Logic::Aggregate(old), Logic::Aggregate(new)) => names(old) != names(new),
        _ => false,
    };
    if carry == Carry::Reset && !new.is_table_sink() {
        let is_remembered = matches!(old, Logic::Aggregate(_)) && new.properties.feeds_withdrawals;
        let given = if is_remembered { given_windows(store) } else { Vec::new() };
        store.clear();
        let stub = Kept { given: Some(GIVEN_BEFORE_RESET), ..Kept::default() }.to_vec();
        given.iter().for_each(|(pane, key, _)| store.put(*pane, key, &stub));
    }
    if migration.is_none() && !has_other_values {
        return Vec::new();
    }
    let all = store.all().map(|(pane, entry)| (pane, entry.key().to_vec(), entry.value().to_vec()));
    let mut all = Vec::from_iter(all);
    // A store's order depends on how it was loaded.
    all.sort_unstable();
    let (mut scope, mut errors) = (Scope::default(), Vec::new());
    for (pane, key, was) in all {
        scope.reset();
        let mut rewriting =
            Rewriting { migration, state: Value::Null, new: Vec::new(), scope: &scope };
        let result = rewriting.entry([old, &new.logic], &key, &was);
        let Rewriting { state, new: mut value, .. } = rewriting;
        let is_too_much =
            migration.is_some() && store.bytes >= bytes_max && value.len() > was.len();
        let limit = || is_too_much.then(|| "it would grow past the flow's `state_limit`".into());
        if let Some(fault) = result.err().or_else(limit) {
            let culprit = match state {
                Value::Null => Culprit::Bytes(&was),
                state => Culprit::Value(state),
            };
            let reason = format!("`migrate` drops this state: {fault}");
            errors.push(rejection(&new.name, &reason, None, culprit));
            // What a drain has given is still to be replaced.
            let kept = Kept::take(&was).ok().filter(|_| matches!(old, Logic::Aggregate(_)));
            value = Kept { given: kept.and_then(|kept| kept.given), ..Kept::default() }.to_vec();
        }
        store.put(pane, &key, &value);
    }
    errors
}

/// Has an aggregate give again what a drain has given, since the operators after it have changed.
pub(crate) fn give_again(store: &mut Store) {
    for (pane, key, value) in given_windows(store) {
        if let Some(kept) =
            Kept::take(&value).ok().filter(|kept| kept.given != Some(GIVEN_BEFORE_RESET))
        {
            store.put(pane, &key, &Kept { given: Some(GIVEN_BEFORE_UPDATE), ..kept }.to_vec());
        }
    }
}

fn given_windows(store: &Store) -> Vec<(i64, Vec<u8>, Vec<u8>)> {
    let is_given = |value| Kept::take(value).is_ok_and(|kept| kept.given.is_some());
    let given = store.all().filter(|(_, entry)| is_given(entry.value()));
    given.map(|(pane, entry)| (pane, entry.key().to_vec(), entry.value().to_vec())).collect()
}

/// Of one entry.
struct Rewriting<'a> {
    migration: Option<&'a Expression>,
    /// What the migration has been given.
    state: Value<'a>,
    new: Vec<u8>,
    scope: &'a Scope,
}

impl<'a> Rewriting<'a> {
    fn entry(&mut self, logic: [&'a Logic; 2], key: &'a [u8], was: &'a [u8]) -> Result<(), Fault> {
        if let [_, Logic::Wasm(..)] = logic {
            return self.record(None, was);
        }
        let side = split_key(key).0;
        if side.is_none() && matches!(logic, [_, Logic::Join(..)]) {
            self.new = was.into();
            return Ok(());
        }
        let kept = Kept::take(was)?;
        Kept { body: &[], ..kept }.put(&mut self.new);
        match logic {
            [Logic::Aggregate(old), Logic::Aggregate(new)] => self.group([old, new], key, kept),
            _ => self.record(side, kept.body),
        }
    }

    /// A contribution has the cells of a group with one record.
    fn group(
        &mut self,
        [old, new]: [&'a Aggregate; 2],
        key: &'a [u8],
        kept: Kept<'a>,
    ) -> Result<(), Fault> {
        if kept.body.is_empty() {
            return Ok(());
        }
        let key =
            spelled(Member::split(key).map_or(key, |(_, key)| key), kept.spelling, self.scope)?;
        self.state = fields_of(old, key, kept.body, self.scope)?;
        let fields = self
            .migration
            .map_or(Ok(self.state), |expression| expression.evaluate(self.state, self.scope))?;
        put_cells(new, fields, &mut self.new, self.scope)
    }

    /// A join's, which comes and goes under the name of its `side`, or a guest's JSON.
    fn record(&mut self, side: Option<&'a str>, was: &'a [u8]) -> Result<(), Fault> {
        let (Some(migration), false) = (self.migration, was.is_empty()) else { return Ok(()) };
        let scope = self.scope;
        let Some(side) = side else {
            self.state = Value::parse(was, scope)?;
            return migration.evaluate(self.state, scope)?.encode(&mut self.new, RECORD_BYTES_MAX);
        };
        self.state = Value::Map(
            scope.collect([Value::unpack(was, scope).map(|value| (side, value))].into_iter())?,
        );
        let new = migration.evaluate(self.state, scope)?.field(side, scope)?;
        let new = new.ok_or_else(|| format!("it must give an object with `{side}`"))?;
        new.pack(&mut self.new, RECORD_BYTES_MAX)
    }
}

/// An object with the key and each value. A mean is one with its `sum` and its `count`.
fn fields_of<'a>(
    aggregate: &'a Aggregate,
    key: Value<'a>,
    mut cells: &'a [u8],
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    let values = aggregate.values.iter().map(|(name, fold, _)| {
        let mut cell = || take_cell(&mut cells);
        let value = match fold {
            Fold::Mean => Value::Map(
                scope.collect(["sum", "count"].into_iter().map(|name| Ok((name, cell()?))))?,
            ),
            _ => cell()?,
        };
        Ok((&**name, value))
    });
    scope.collect([Ok(("key", key))].into_iter().chain(values)).map(Value::Map)
}

/// A value that `fields` lacks starts empty.
fn put_cells(
    aggregate: &Aggregate,
    fields: Value,
    cells: &mut Vec<u8>,
    scope: &Scope,
) -> Result<(), Fault> {
    use Value::{Integer, Map, Null};
    if !matches!(fields, Map(_)) {
        return Err(format!("it gives {}, and must give an object of the values", fields.kind()));
    }
    for (name, fold, _) in &aggregate.values {
        let value = fields.field(name, scope)?.unwrap_or(Null);
        let part = |name| value.field(name, scope).map(|part| part.unwrap_or(Null));
        let own = match (fold, value, summand(part("sum")?), part("count")?) {
            (Fold::Count, Null, ..) => Some((Integer(0), None)),
            (Fold::Count, Integer(0..), ..) => Some((value, None)),
            (Fold::Sum | Fold::Min | Fold::Max, ..) => cells_of(*fold, value).ok(),
            (Fold::Mean, Null | Map(_), Ok(Null), _) => Some((Null, Some(Integer(0)))),
            (Fold::Mean, _, Ok(sum), count @ Integer(1..)) => Some((sum, Some(count))),
            _ => None,
        };
        let (first, second) =
            own.ok_or_else(|| format!("`{name}` cannot go on from {}", value.kind()))?;
        [first].into_iter().chain(second).for_each(|cell| put_cell(cells, cell));
        if cells.len() > RECORD_BYTES_MAX {
            return Err("the values are larger than the limit of 1020 KiB".into());
        }
    }
    Ok(())
}

/// Which of an operator's tasks has this key of its store.
pub(crate) fn owner_of(operator: &Operator, key: &[u8]) -> usize {
    let key = match (Member::split(key), &operator.logic) {
        (Some((_, key)), _) => key,
        (None, Logic::Join(..)) => split_key(key).1,
        (None, _) => key,
    };
    share_of(key, operator.parallelism)
}
