//! JSON's numbers.

use crate::Value;

/// A `u64` holds any integer of this many digits.
const SHORT_DIGITS_MAX: usize = 19;
/// A number without an exponent lies in the range of a float if it is no longer than this.
const FINITE_BYTES_MAX: usize = f64::MAX_10_EXP as usize;
/// It keeps an exponent well inside 32 bits, also in the number's canonical form.
const EXPONENT_MAX: u32 = 999_999_999;

impl<'a> Value<'a> {
    /// The value of a JSON number's text, as [`parse`](Self::parse) gives it.
    pub fn number(text: &'a str) -> Option<Self> {
        let mut number = Self::Null;
        (read(text, 0, &mut number)? == text.len()).then_some(number)
    }
}

/// Reads the number at `start` into `slot`, and returns where it ends. `None` if there is none, or
/// it lies beyond the range of a float.
#[inline(always)]
pub(super) fn read<'a>(text: &'a str, start: usize, slot: &mut Value<'a>) -> Option<usize> {
    let bytes = text.as_bytes();
    let is_negative = bytes.get(start) == Some(&b'-');
    let first = start + usize::from(is_negative);
    let (mut end, mut size) = (first, 0u64);
    while let Some(digit @ 0..=9) = bytes.get(end).map(|byte| byte.wrapping_sub(b'0')) {
        size = size.wrapping_mul(10).wrapping_add(digit.into());
        end += 1;
    }
    if end == first || (bytes[first] == b'0' && end > first + 1) {
        return None;
    }
    if matches!(bytes.get(end), Some(b'.' | b'e' | b'E'))
        || end - first > SHORT_DIGITS_MAX
        || (is_negative && size == 0)
    {
        return read_rest(text, start, end, slot);
    }
    *slot = Value::Integer(if is_negative { -i128::from(size) } else { size.into() });
    Some(end)
}

/// Goes on after the digits of the whole part, for any number but a short integer.
fn read_rest<'a>(
    text: &'a str,
    start: usize,
    whole_end: usize,
    slot: &mut Value<'a>,
) -> Option<usize> {
    let bytes = text.as_bytes();
    let skip_digits = |from: usize| {
        let count = bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
    };
    let mut end = whole_end;
    if bytes.get(end) == Some(&b'.') {
        end = skip_digits(end + 1)?;
    }
    let has_exponent = matches!(bytes.get(end), Some(b'e' | b'E'));
    if has_exponent {
        let first = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        end = skip_digits(first)?;
        text[first..end].parse().ok().filter(|&exponent: &u32| exponent <= EXPONENT_MAX)?;
    }
    let digits = &text[start..end];
    if has_exponent || digits.len() > FINITE_BYTES_MAX {
        digits.parse().ok().filter(|float: &f64| float.is_finite())?;
    }
    let is_integer = end == whole_end && digits != "-0";
    let integer = is_integer.then(|| digits.parse().ok()).flatten();
    *slot = integer.map_or(Value::Decimal(digits), Value::Integer);
    Some(end)
}
