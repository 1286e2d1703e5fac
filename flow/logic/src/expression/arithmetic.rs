//! Arithmetic. That of integers is exact or an error, and an integer that meets a float becomes one.

use super::operators::Operator::{self, Add, Divide, Multiply, Remainder, Subtract};
use crate::Value::{self, Decimal, Float, Integer};
use crate::number::fits_64_bits;
use crate::{Fault, Scope};

/// As in CEL, a result that outgrows 64 bits is an error. With a wider operand, such as a sum, the
/// limit is 128 bits.
#[inline]
pub(super) fn of_integers(
    operator: Operator,
    left: i128,
    right: i128,
) -> Result<Value<'static>, Fault> {
    let result = match operator {
        Divide | Remainder if right == 0 => return Err(division_by_zero()),
        Add => left.checked_add(right),
        Subtract => left.checked_sub(right),
        Multiply => left.checked_mul(right),
        // The processor divides 64 bits, and a library call the rest.
        Divide | Remainder
            if let (Ok(left), Ok(right)) = (u64::try_from(left), u64::try_from(right)) =>
        {
            Some(if operator == Divide { left / right } else { left % right }.into())
        }
        Divide => left.checked_div(right),
        Remainder => Some(left.wrapping_rem(right)),
        _ => return Err(operator.misfit(Integer(left), Integer(right))),
    };
    match result {
        Some(result) if fits_64_bits(result) => Ok(Integer(result)),
        _ if fits_64_bits(left) && fits_64_bits(right) => Value::integer(i128::MAX),
        _ => result.map(Integer).ok_or_else(too_long),
    }
}

/// For any two values but two `Integer`s.
pub(super) fn of_floats(
    operator: Operator,
    left: Value,
    right: Value,
) -> Result<Value<'static>, Fault> {
    let misfit = || operator.misfit(left, right);
    let (one, other) = left.as_float().zip(right.as_float()).ok_or_else(misfit)?;
    Value::float(match operator {
        Operator::In | Operator::Index(_) => return Err(misfit()),
        _ if left.is_whole_number() && right.is_whole_number() => return Err(too_long()),
        Divide | Remainder if other == 0.0 => return Err(division_by_zero()),
        Add => one + other,
        Subtract => one - other,
        Multiply => one * other,
        Divide => one / other,
        Remainder => one % other,
        _ => return Err(misfit()),
    })
}

/// A decimal keeps its digits.
pub(super) fn negate<'a>(number: Value<'a>, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    match number {
        Integer(number) => of_integers(Subtract, 0, number),
        Float(number) => Ok(Float(-number)),
        Decimal(digits) if !digits.starts_with('-') => reread(scope.text(&["-", digits].concat())?),
        negative => abs(negative),
    }
}

/// A decimal keeps its digits.
pub(super) fn abs(number: Value) -> Result<Value, Fault> {
    match number {
        Integer(number) => number.checked_abs().map(Integer).ok_or_else(too_long),
        Float(number) => Ok(Float(number.abs())),
        Decimal("-0") => Ok(Float(0.0)),
        Decimal(digits) => reread(digits.trim_start_matches('-')),
        other => Ok(other),
    }
}

/// With the other sign, the same digits may fit an integer.
fn reread(digits: &str) -> Result<Value<'_>, Fault> {
    Value::number(digits).ok_or_else(too_long)
}

#[cold]
pub(super) fn too_long() -> Fault {
    "an integer overflows 128 bits".into()
}

#[cold]
fn division_by_zero() -> Fault {
    "division by zero".into()
}
