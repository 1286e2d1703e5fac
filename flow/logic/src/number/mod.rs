//! Numbers: integers, floats, and decimals that keep their digits.
//!
//! A float that is encoded and parsed again is a decimal, and no result may depend on whether that
//! has happened. So both have one exact value, by which they are compared and made keys: that of
//! the digits that the float prints. Only a whole float in the range of 64-bit integers is the
//! integer that it holds, though it may print fewer digits.

mod decimal;

use std::cmp::Ordering;

pub(crate) use self::decimal::{Decimal, Rounding, split_digits};
use crate::{Fault, Scope, Value};

/// A float tells apart all numbers that have this many digits.
const FLOAT_DIGITS: usize = f64::DIGITS as usize;

/// With a sign or without.
#[inline]
pub(crate) fn fits_64_bits(number: i128) -> bool {
    (i64::MIN.into()..=u64::MAX.into()).contains(&number)
}

#[inline]
fn whole_float(number: f64) -> Option<i128> {
    let is_whole = number.abs() >= 2f64.powi(53) || number as i64 as f64 == number;
    if is_whole { Some(number as i128).filter(|&whole| fits_64_bits(whole)) } else { None }
}

#[inline]
fn is_short(digits: &str) -> bool {
    digits.len() <= FLOAT_DIGITS && !digits.contains(['e', 'E'])
}

/// The float that prints as a number of the same value, if there is one.
#[inline]
fn printing_float(digits: &str) -> Option<f64> {
    let float = digits.parse().ok().filter(|float: &f64| float.is_finite())?;
    let is_same = || {
        let mut buffer = zmij::Buffer::new();
        Some(Decimal::parse(digits)?.compare(Decimal::parse(buffer.format_finite(float))?).is_eq())
    };
    (is_short(digits) || is_same()?).then_some(float)
}

impl<'a> Value<'a> {
    /// An error unless it fits 64 bits, with a sign or without.
    #[inline]
    pub fn integer(number: i128) -> Result<Self, Fault> {
        match fits_64_bits(number) {
            true => Ok(Self::Integer(number)),
            false => Err("an integer overflows 64 bits".into()),
        }
    }

    #[inline]
    pub fn float(number: f64) -> Result<Self, Fault> {
        if number.is_finite() { Ok(Self::Float(number)) } else { Err("a number overflows".into()) }
    }

    /// The digits of a number that keeps them.
    #[inline]
    pub fn digits(self) -> Option<&'a str> {
        if let Self::Decimal(digits) = self { Some(digits) } else { None }
    }

    #[inline]
    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Integer(_) | Self::Float(_) | Self::Decimal(_))
    }

    /// Whether it is a number that is spelled as an integer. `-0` is a float.
    #[inline]
    pub fn is_whole_number(self) -> bool {
        match self {
            Self::Integer(_) => true,
            Self::Decimal(digits) => {
                digits != "-0" && digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
            }
            _ => false,
        }
    }

    /// The float that is nearest to a number.
    #[inline]
    pub fn as_float(self) -> Option<f64> {
        match self {
            // The processor converts 64 bits, and a library call the rest.
            Self::Integer(number) => Some(
                i64::try_from(number).map_or_else(|_| wide_float(number), |short| short as f64),
            ),
            Self::Float(number) => Some(number),
            Self::Decimal(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    /// Calls `then` with the exact value of a number.
    pub(crate) fn with_exact<T>(self, then: impl FnOnce(Decimal) -> Option<T>) -> Option<T> {
        let (mut integer_buffer, mut float_buffer) = (itoa::Buffer::new(), zmij::Buffer::new());
        let digits = match self {
            Self::Integer(number) => integer_buffer.format(number),
            Self::Float(number) => match whole_float(number) {
                Some(whole) => integer_buffer.format(whole),
                None => float_buffer.format_finite(number),
            },
            Self::Decimal(digits) => match printing_float(digits).and_then(whole_float) {
                Some(whole) => integer_buffer.format(whole),
                None => digits,
            },
            _ => return None,
        };
        then(Decimal::parse(digits)?)
    }

    /// By exact value. `None` unless both are numbers.
    pub(crate) fn compare_numbers(self, other: Value) -> Option<Ordering> {
        match self.as_float()?.partial_cmp(&other.as_float()?)? {
            Ordering::Equal if !(self.is_plainly_float() && other.is_plainly_float()) => {
                self.with_exact(|left| other.with_exact(|right| Some(left.compare(right))))
            }
            order => Some(order),
        }
    }

    /// Whether it is quick to see that a float has its exact value.
    fn is_plainly_float(self) -> bool {
        match self {
            Self::Integer(number) => number.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS,
            Self::Decimal(digits) => is_short(digits),
            _ => true,
        }
    }

    /// `None` if it is no number, or the result does not fit.
    pub(crate) fn round(self, rounding: Rounding) -> Option<i128> {
        let round_float = |number: f64| match rounding {
            Rounding::Floor => number.floor(),
            Rounding::Ceiling => number.ceil(),
            Rounding::TowardZero => number,
            Rounding::Nearest => number.round(),
        };
        let float = match self {
            Self::Integer(number) => return Some(number),
            Self::Decimal(digits) => printing_float(digits),
            other => other.as_float(),
        };
        match float.filter(|number| number.abs() < i64::MAX as f64) {
            Some(number) => Some((round_float(number) as i64).into()),
            None => self.with_exact(|exact| exact.round(rounding)),
        }
    }

    /// The one form of all numbers of its value. That is the first of these that has the value: an
    /// integer of 64 bits, a float, an integer of 128 bits, a decimal. Stored keys rely on it.
    pub(crate) fn canonical_number(self, scope: &'a Scope) -> Result<Self, Fault> {
        let from_float = |number| whole_float(number).map_or(Self::Float(number), Self::Integer);
        Ok(match self {
            Self::Float(number) => from_float(number),
            Self::Integer(number) if !fits_64_bits(number) => {
                printing_float(itoa::Buffer::new().format(number))
                    .filter(|&float| whole_float(float).is_none())
                    .map_or(self, Self::Float)
            }
            Self::Decimal(digits) => {
                scope.spend_bytes(digits.len())?;
                if let Some(number) = printing_float(digits) {
                    return Ok(from_float(number));
                }
                let Some(exact) = Decimal::parse(digits) else { return Ok(self) };
                match exact.round(Rounding::TowardZero).filter(|_| exact.is_whole()) {
                    Some(whole) => Self::Integer(whole),
                    None => Self::Decimal(scope.text(&exact.spelling())?),
                }
            }
            other => other,
        })
    }
}

#[cold]
#[inline(never)]
fn wide_float(number: i128) -> f64 {
    number as f64
}
