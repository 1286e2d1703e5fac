//! Equality and order of values.

use std::cmp::Ordering;

use crate::number::Decimal;
use crate::value::{DEPTH_MAX, too_deep};
use crate::{Fault, Scope, Value};

/// The groups of [`Value::order`], from the first to the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Number,
    Text,
    Time,
    Span,
}

impl Value<'_> {
    /// `None` unless both are of one kind that has an order. All numbers are one kind.
    #[inline]
    pub fn compare(self, other: Value) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Value::Integer(right))
            | (Self::Time(left), Value::Time(right))
            | (Self::Span(left), Value::Span(right)) => Some(left.cmp(&right)),
            (Self::Float(left), Value::Float(right)) => left.partial_cmp(&right),
            (Self::Text(left), Value::Text(right)) => Some(left.cmp(right)),
            (Self::Bool(left), Value::Bool(right)) => Some(left.cmp(&right)),
            _ => self.compare_numbers(other),
        }
    }

    #[inline]
    pub fn equals(self, other: Value, scope: &Scope) -> Result<bool, Fault> {
        self.equals_at(other, 0, scope)
    }

    fn equals_at(self, other: Value, depth: u32, scope: &Scope) -> Result<bool, Fault> {
        scope.spend(1)?;
        match (self, other) {
            _ if depth > DEPTH_MAX => return Err(too_deep()),
            (Self::Null, Value::Null) => {}
            (Self::Integer(left), Value::Integer(right)) => return Ok(left == right),
            (Self::Text(left), Value::Text(right)) => {
                return scope.spend_bytes(left.len().min(right.len())).map(|()| left == right);
            }
            (Self::List(left), Value::List(right)) if left.len() == right.len() => {
                for (left, &right) in left.iter().zip(right) {
                    if !left.equals_at(right, depth + 1, scope)? {
                        return Ok(false);
                    }
                }
            }
            (Self::Map(left), Value::Map(right)) if left.len() == right.len() => {
                for (name, left) in left {
                    let Some(right) = other.field(name, scope)? else { return Ok(false) };
                    if !left.equals_at(right, depth + 1, scope)? {
                        return Ok(false);
                    }
                }
            }
            _ => {
                scope.spend_bytes(self.text_bytes() + other.text_bytes())?;
                return Ok(self.compare(other) == Some(Ordering::Equal));
            }
        }
        Ok(true)
    }

    /// The length of its text or digits, which is what it costs to read them.
    #[inline]
    pub(crate) fn text_bytes(self) -> usize {
        if let Self::Text(text) | Self::Decimal(text) = self { text.len() } else { 0 }
    }

    /// The total order of `min` and `max`. First come numbers and text that spells one, by value,
    /// then other text, timestamps and durations. Other kinds have no order.
    ///
    /// Of two with one value, a number comes before text, and then the spelling decides. So only
    /// values that print alike are equal.
    #[inline]
    pub fn order(self, other: Value) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Value::Integer(right)) => Some(left.cmp(&right)),
            _ => self.order_by_rank(other),
        }
    }

    fn order_by_rank(self, other: Value) -> Option<Ordering> {
        match (self.rank()?, other.rank()?) {
            (Rank::Number, Rank::Number) => {
                let by_value = self.compare_numbers(other).or_else(|| {
                    self.with_spelled(|left| other.with_spelled(|right| Some(left.compare(right))))
                })?;
                Some(by_value.then_with(|| self.tie_breaker().cmp(&other.tie_breaker())))
            }
            (left, right) if left == right => self.compare(other),
            (left, right) => Some(left.cmp(&right)),
        }
    }

    fn rank(self) -> Option<Rank> {
        Some(match self {
            Self::Integer(_) | Self::Float(_) | Self::Decimal(_) => Rank::Number,
            Self::Text(text) if Decimal::parse(text).is_some() => Rank::Number,
            Self::Text(_) => Rank::Text,
            Self::Time(_) => Rank::Time,
            Self::Span(_) => Rank::Span,
            Self::Null | Self::Bool(_) | Self::List(_) | Self::Map(_) => return None,
        })
    }

    /// Calls `then` with the exact value of a number, or of text that spells one.
    fn with_spelled<T>(self, then: impl FnOnce(Decimal) -> Option<T>) -> Option<T> {
        match self {
            Self::Text(text) => then(Decimal::parse(text)?),
            number => number.with_exact(then),
        }
    }

    /// Whether it is text, and its spelling.
    fn tie_breaker(self) -> (bool, String) {
        match self {
            Self::Text(text) => (true, text.into()),
            Self::Decimal(digits) => (false, digits.into()),
            Self::Integer(number) => (false, number.to_string()),
            Self::Float(number) => (false, zmij::Buffer::new().format_finite(number).into()),
            _ => unreachable!("only numbers and text have the rank of numbers"),
        }
    }
}
