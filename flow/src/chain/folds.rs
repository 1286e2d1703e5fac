//! The arithmetic of aggregates. A record gives the cells of a group with only itself in it, and the
//! cells of two groups merge. As in SQL nulls are skipped, and all but a count are null if nothing else
//! has come.

use std::cmp::Ordering;

use tailrace_flow_logic::Value::{Float, Integer, Null};
use tailrace_flow_logic::{Fault, Value};
use tailrace_flow_plan::{Aggregate, Fold};

use super::cells::take_cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Merge {
    Add,
    /// The one that compares so with the other wins.
    Extreme(Ordering),
}

/// For each cell, with the name of its value.
#[inline]
pub(crate) fn merges(aggregate: &Aggregate) -> impl Iterator<Item = (&str, Merge)> {
    aggregate.values.iter().flat_map(|(name, fold, _)| {
        let (merge, cells) = match fold {
            Fold::Count | Fold::Sum => (Merge::Add, 1),
            Fold::Mean => (Merge::Add, 2),
            Fold::Min => (Merge::Extreme(Ordering::Less), 1),
            Fold::Max => (Merge::Extreme(Ordering::Greater), 1),
        };
        std::iter::repeat_n((&**name, merge), cells)
    })
}

/// The cell of one argument, and for a mean a second.
#[inline]
pub(super) fn cells_of<'a>(
    fold: Fold,
    argument: Value<'a>,
) -> Result<(Value<'a>, Option<Value<'a>>), Fault> {
    let count = Integer((!matches!(argument, Null)).into());
    Ok(match fold {
        Fold::Count => (count, None),
        Fold::Sum => (summand(argument)?, None),
        Fold::Mean => (summand(argument)?, Some(count)),
        Fold::Min | Fold::Max => match argument {
            Null | Integer(_) => (argument, None),
            // An empty cell of a file has no place in an index either.
            Value::Text("") => (Null, None),
            _ if argument.order(argument).is_some() => (argument, None),
            _ => return Err(format!("{} has no least or greatest", argument.kind())),
        },
    })
}

#[inline]
pub(super) fn summand(value: Value) -> Result<Value, Fault> {
    match value {
        Null | Integer(_) | Float(_) => Ok(value),
        _ if value.is_whole_number() => Err("an integer is too long to be added exactly".into()),
        _ => match value.as_float() {
            Some(number) => Value::float(number),
            None if matches!(value, Value::Text(_)) => {
                Err("text cannot be added up. Convert it with int() or double()".into())
            }
            None => Err(format!("{} cannot be added up", value.kind())),
        },
    }
}

impl Merge {
    #[inline]
    pub(super) fn apply<'a>(self, one: Value<'a>, other: Value<'a>) -> Result<Value<'a>, Fault> {
        match (self, one, other) {
            (_, Null, only) | (_, only, Null) => Ok(only),
            (Self::Add, Integer(one), Integer(other)) => {
                one.checked_add(other).map(Integer).ok_or_else(|| "the sum overflows".into())
            }
            (Self::Add, ..) => match one.as_float().zip(other.as_float()) {
                Some((one, other)) => Value::float(one + other),
                None => Err("its state has a sum that is no number".into()),
            },
            (Self::Extreme(wanted), ..) => {
                Ok(if other.order(one) == Some(wanted) { other } else { one })
            }
        }
    }
}

/// Takes the cells of one value, and gives that.
#[inline]
pub(super) fn finish<'a>(fold: Fold, cells: &mut &'a [u8]) -> Result<Value<'a>, Fault> {
    match (fold, take_cell(cells)?) {
        (Fold::Count, Null) => Ok(Integer(0)),
        (Fold::Mean, sum) => {
            let parts = sum.as_float().zip(take_cell(cells)?.as_float());
            parts.map_or(Ok(Null), |(sum, count)| Value::float(sum / count))
        }
        (_, value) => Ok(value),
    }
}
