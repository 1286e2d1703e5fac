//! Which value a JSON number becomes, so that it keeps its digits.

use jiter::{
    Jiter, JiterError, JiterErrorType, JiterResult, JsonErrorType, NumberAny, NumberInt, Peek,
};

use crate::Value;

/// It keeps an exponent well inside 32 bits, also in the number's canonical form.
const EXPONENT_MAX: u32 = 999_999_999;

impl<'a> Value<'a> {
    /// The value of a JSON number's text, as [`parse`](Self::parse) gives it.
    pub fn number(text: &'a str) -> Option<Self> {
        let first = text.bytes().next().map(Peek::new).filter(|first| first.is_num())?;
        let (mut parser, mut number) = (Jiter::new(text.as_bytes()), Self::Null);
        read(&mut parser, text, first, &mut number).ok()?;
        (parser.current_index() == text.len()).then_some(number)
    }
}

/// Reads the number that the parser of `text` stands at into `slot`.
#[inline(always)]
pub(super) fn read<'a>(
    parser: &mut Jiter,
    text: &'a str,
    first: Peek,
    slot: &mut Value<'a>,
) -> JiterResult<()> {
    let start = parser.current_index();
    *slot = match parser.known_number(first) {
        Ok(NumberAny::Int(NumberInt::Int(0))) if first == Peek::Minus => Value::Decimal("-0"),
        Ok(NumberAny::Int(NumberInt::Int(integer))) => Value::Integer(integer.into()),
        Ok(NumberAny::Float(float)) => {
            let digits = &text[start..parser.current_index()];
            if !float.is_finite() || float == 0.0 && has_huge_exponent(digits) {
                return Err(out_of_range(start));
            }
            Value::Decimal(digits)
        }
        // The parser has not moved. Of valid numbers, it refuses the integers beyond an `i64`.
        Err(_) => {
            let length = parser.known_number_bytes(first)?.len();
            long_integer(&text[start..start + length]).ok_or_else(|| out_of_range(start))?
        }
    };
    Ok(())
}

fn has_huge_exponent(digits: &str) -> bool {
    digits.split_once(['e', 'E']).is_some_and(|(_, exponent)| {
        !exponent.parse().is_ok_and(|exponent: i32| exponent.unsigned_abs() <= EXPONENT_MAX)
    })
}

/// `None` if it lies beyond the range of a float.
fn long_integer(digits: &str) -> Option<Value<'_>> {
    let decimal = || digits.parse().is_ok_and(f64::is_finite).then_some(Value::Decimal(digits));
    digits.parse().ok().map(Value::Integer).or_else(decimal)
}

#[cold]
pub(super) fn out_of_range(index: usize) -> JiterError {
    JiterError { error_type: JiterErrorType::JsonError(JsonErrorType::NumberOutOfRange), index }
}
