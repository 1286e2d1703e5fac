//! The arithmetic of aggregates. A record gives the cells of a group with only itself in it, and the
//! cells of two groups merge. As in SQL nulls are skipped, and all but a count are null if nothing else
//! has come.

use std::cmp::Ordering;

use tailrace_flow_logic::Value::{Float, Integer, Null};
use tailrace_flow_logic::{Fault, Scope, Value};
use tailrace_flow_plan::{Aggregate, Fold};

use super::cells::{take_cell, value_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Merge {
    Add,
    /// The one that compares so with the other wins.
    Extreme(Ordering),
    /// A record's cell is its element of a set, a group's is null, and a summary's is the result.
    Set,
}

/// For each cell, with the name of its value.
#[inline]
pub(crate) fn merges(aggregate: &Aggregate) -> impl Iterator<Item = (&str, Merge)> {
    aggregate.values.iter().flat_map(|&(ref name, fold, _)| {
        std::iter::repeat_n((&**name, merge_of(fold)), 1 + usize::from(fold == Fold::Mean))
    })
}

#[inline]
pub(super) fn merge_of(fold: Fold) -> Merge {
    match fold {
        Fold::Count | Fold::Sum | Fold::Mean => Merge::Add,
        Fold::Min | Fold::First => Merge::Extreme(Ordering::Less),
        Fold::Max | Fold::Last => Merge::Extreme(Ordering::Greater),
        Fold::CountDistinct | Fold::Percentile { .. } | Fold::Collect => Merge::Set,
    }
}

/// The cell of one argument, and for a mean a second. Where the fold has [elements](super::elements), the argument is that.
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
        _ => (argument, None),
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
            (Self::Set, _, only) | (_, Null, only) | (_, only, Null) => Ok(only),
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
pub(super) fn finish<'a>(
    fold: Fold,
    cells: &mut &'a [u8],
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    match (fold, take_cell(cells)?) {
        (Fold::Count | Fold::CountDistinct, Null) => Ok(Integer(0)),
        (Fold::Collect, Null) => Ok(Value::List(&[])),
        (Fold::Collect, Value::Text(list)) => Value::unpack_text(list, scope),
        (Fold::First | Fold::Last, Value::Text(element)) => {
            Value::unpack_text(value_in(element), scope)
        }
        (Fold::Mean, sum) => {
            let parts = sum.as_float().zip(take_cell(cells)?.as_float());
            parts.map_or(Ok(Null), |(sum, count)| Value::float(sum / count))
        }
        (_, value) => Ok(value),
    }
}
