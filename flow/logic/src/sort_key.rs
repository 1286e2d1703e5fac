//! Bytes that sort as values rank. None is the start of another.
//!
//! The first byte orders the kinds, in the same way for either direction, so that a placeholder such as `-` never beats a number. To descend,
//! the bytes behind it are inverted.
//!
//! ```text
//! 1 number      │ 0 negative │ inverted size │,  │ 1 zero │  or  │ 2 positive │ size │
//! 2 text        │ bytes, with 0 as 0 1 │ 0 0 │
//! 3 timestamp: 16   4 duration: 16   5 boolean: 1
//! 6 list        │ item … │ 0, or 255 to descend │, whose items are not inverted again
//! 7 null, or empty text
//!
//! size   │ place of the decimal point: 8 │ digits … │ 0 │
//! ```

use crate::number::Decimal;
use crate::{Fault, Value};

const BYTES_MAX: usize = 4096;

fn put_number(number: Decimal, buffer: &mut Vec<u8>) {
    let (is_negative, point, mut digits) = number.parts();
    let Some(first) = digits.next() else { return buffer.extend([1, 1]) };
    buffer.extend([1, if is_negative { 0 } else { 2 }]);
    let size = (point ^ i64::MIN).to_be_bytes().into_iter().chain([first]).chain(digits).chain([0]);
    buffer.extend(size.map(|byte| if is_negative { !byte } else { byte }));
}

impl Value<'_> {
    /// Appends them to `buffer`, which may so grow to 4 KiB.
    pub fn put_sort_key(self, is_ascending: bool, buffer: &mut Vec<u8>) -> Result<(), Fault> {
        let start = buffer.len();
        match self {
            _ if start + self.text_bytes() >= BYTES_MAX => {
                return Err("it is larger than the limit of 4 KiB".into());
            }
            Self::Null | Self::Text("") => buffer.push(7),
            Self::Text(text) if let Some(number) = Decimal::parse(text) => {
                put_number(number, buffer)
            }
            Self::Text(text) => {
                buffer.push(2);
                buffer.extend(
                    text.bytes()
                        .flat_map(|byte| [byte].into_iter().chain((byte == 0).then_some(1)))
                        .chain([0, 0]),
                );
            }
            Self::Time(ns) | Self::Span(ns) => {
                buffer.push(if matches!(self, Self::Time(_)) { 3 } else { 4 });
                buffer.extend((ns ^ i128::MIN).to_be_bytes());
            }
            Self::Bool(is_so) => buffer.extend([5, u8::from(is_so)]),
            Self::List(items) => {
                buffer.push(6);
                items.iter().try_for_each(|item| item.put_sort_key(is_ascending, buffer))?;
                buffer.push(if is_ascending { 0 } else { u8::MAX });
                return Ok(());
            }
            Self::Map(_) => {
                return Err("an object has no order. To sort by several values, list them".into());
            }
            number => {
                number.with_exact(|exact| {
                    put_number(exact, buffer);
                    Some(())
                });
            }
        }
        if !is_ascending {
            buffer.iter_mut().skip(start + 1).for_each(|byte| *byte = !*byte);
        }
        Ok(())
    }
}
