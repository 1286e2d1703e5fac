//! Bytes that sort as values do in [`Value::order`], with lists item by item. None is the start of another.
//!
//! ```text
//! 1 null   2 negative │ inverted size │   3 zero   4 positive │ size │   5 text │ bytes, with 0 as 0 1 │ 0 0 │
//! 6 timestamp: 16   7 duration: 16   8 false   9 true   10 list │ item … │ 0 │
//!
//! size   │ place of the decimal point: 8 │ digits … │ 0 │
//! ```

use crate::number::Decimal;
use crate::{Fault, Value};

const BYTES_MAX: usize = 4096;

fn put_number(number: Decimal, buffer: &mut Vec<u8>) {
    let (is_negative, point, mut digits) = number.parts();
    let Some(first) = digits.next() else { return buffer.push(3) };
    buffer.push(if is_negative { 2 } else { 4 });
    let size = (point ^ i64::MIN).to_be_bytes().into_iter().chain([first]).chain(digits).chain([0]);
    buffer.extend(size.map(|byte| if is_negative { !byte } else { byte }));
}

impl Value<'_> {
    /// Appends them to `buffer`, which may so grow to 4 KiB.
    pub fn put_sort_key(self, buffer: &mut Vec<u8>) -> Result<(), Fault> {
        match self {
            _ if buffer.len() + self.text_bytes() >= BYTES_MAX => {
                return Err("it is larger than the limit of 4 KiB".into());
            }
            Self::Null => buffer.push(1),
            Self::Text(text) if let Some(number) = Decimal::parse(text) => {
                put_number(number, buffer)
            }
            Self::Text(text) => {
                buffer.push(5);
                buffer.extend(
                    text.bytes()
                        .flat_map(|byte| [byte].into_iter().chain((byte == 0).then_some(1)))
                        .chain([0, 0]),
                );
            }
            Self::Time(ns) | Self::Span(ns) => {
                buffer.push(if matches!(self, Self::Time(_)) { 6 } else { 7 });
                buffer.extend((ns ^ i128::MIN).to_be_bytes());
            }
            Self::Bool(is_so) => buffer.push(8 + u8::from(is_so)),
            Self::List(items) => {
                buffer.push(10);
                items.iter().try_for_each(|item| item.put_sort_key(buffer))?;
                buffer.push(0);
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
        Ok(())
    }
}
