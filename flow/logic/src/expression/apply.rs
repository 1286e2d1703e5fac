//! What each operator with two sides makes of its values.

use super::operators::Operator::{self, *};
use super::{Absent, arithmetic};
use crate::Value::{self, Bool, Integer, List, Map, Null, Span, Text, Time};
use crate::{Fault, Scope};

impl Operator {
    #[inline]
    pub fn apply<'a>(
        self,
        left: Value<'a>,
        right: Value<'a>,
        scope: &'a Scope,
    ) -> Result<Value<'a>, Fault> {
        match (self, left, right) {
            (Equal(wanted), ..) => Ok(Bool(left.equals(right, scope)? == wanted)),
            (Order(order, wanted), Integer(left), Integer(right)) => {
                Ok(Bool((left.cmp(&right) == order) == wanted))
            }
            (Order(order, wanted), ..) => {
                scope.spend_bytes(left.text_bytes() + right.text_bytes())?;
                let found = left.compare(right).ok_or_else(|| self.misfit(left, right))?;
                if found.is_ne() && (tie_in_cel(left, right) || tie_in_cel(right, left)) {
                    return Err("an integer just under 2^63 is too close to that float to be \
                                ordered. Write the float as an integer"
                        .into());
                }
                Ok(Bool((found == order) == wanted))
            }
            (In, _, List(items)) => {
                let mut tests = items.iter().map(|item| item.equals(left, scope));
                tests.find(|test| *test != Ok(false)).unwrap_or(Ok(false)).map(Bool)
            }
            (In, Text(name), Map(_)) => Ok(Bool(right.field(name, scope)?.is_some())),
            (Index(absent), Map(_), Text(name)) => super::field(left, name, absent, scope),
            (Index(Absent::Null), Null, _) => Ok(Null),
            (Index(_), List(items), _) if right.is_number() => {
                let Integer(at) = right.canonical(scope)? else {
                    return Err(self.misfit(left, right));
                };
                let item = usize::try_from(at).ok().and_then(|at| items.get(at).copied());
                item.ok_or_else(|| format!("a list of {} has no element {at}", items.len()))
            }
            (Add, Text(left), Text(right)) => scope.text(&[left, right].concat()).map(Text),
            (Add, List(left), List(right)) => {
                scope.collect(left.iter().chain(right).copied().map(Ok)).map(List)
            }
            (Add, Map(left), Map(added)) => {
                let kept = left.iter().filter_map(|&(name, value)| {
                    right
                        .field(name, scope)
                        .map(|new| new.is_none().then_some((name, value)))
                        .transpose()
                });
                scope.collect(kept.chain(added.iter().copied().map(Ok))).map(Map)
            }
            (Add, Time(time), Span(span)) | (Add, Span(span), Time(time)) => {
                Value::time(time + span)
            }
            (Subtract, Time(time), Span(span)) => Value::time(time - span),
            (Add, Span(left), Span(right)) => Value::span(left + right),
            (Subtract, Time(left), Time(right)) | (Subtract, Span(left), Span(right)) => {
                Value::span(left - right)
            }
            (Add | Subtract | Multiply | Divide | Remainder, Integer(left), Integer(right)) => {
                arithmetic::of_integers(self, left, right)
            }
            _ => {
                scope.spend_bytes(left.text_bytes() + right.text_bytes())?;
                arithmetic::of_floats(self, left, right)
            }
        }
    }
}

/// CEL requires that the greatest integers of 64 bits tie with the float that they round to, 2⁶³,
/// though they are less. Either answer would be wrong for somebody, so neither is given.
#[inline]
fn tie_in_cel(integer: Value, float: Value) -> bool {
    const LIMIT: f64 = i64::MAX as f64;
    matches!(integer, Integer(number) if i64::try_from(number).is_ok_and(|short| short as f64 == LIMIT))
        && !float.is_whole_number()
        && float.as_float() == Some(LIMIT)
}
