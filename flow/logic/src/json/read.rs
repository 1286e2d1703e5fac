//! Reads JSON into a scope's arena, and keeps each number's digits. This is the largest cost of
//! most flows. serde's parsers do not give the digits, and `jiter`, which does, takes 1.6 times the
//! instructions.

use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use wide::u8x16;

use super::{Form, SPAN, TIME, number};
use crate::value::{DEPTH_MAX, too_deep, without_repeats};
use crate::{Fault, Scope, Value};

/// In an object with more fields, names are not compared one by one to find a repeated one.
const COMPARED_NAMES_MAX: usize = 64;

/// Each method takes where its part starts, and returns where that ends. It fills a value in where
/// that lies, since to hand values up takes a sixth longer.
pub(super) struct Reader<'a> {
    text: &'a str,
    form: Form,
    scope: &'a Scope,
}

#[derive(Clone, Copy)]
enum Flaw {
    Expected(Part),
    TooDeep,
}

#[derive(Clone, Copy)]
enum Part {
    Value,
    Number,
    Name,
    Colon,
    ListEnd,
    ObjectEnd,
    TextEnd,
    Escape,
    End,
}

/// A flaw comes with its place.
type Outcome = Result<usize, (usize, Flaw)>;

#[cold]
fn expected<T>(at: usize, part: Part) -> Result<T, (usize, Flaw)> {
    Err((at, Flaw::Expected(part)))
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn read(bytes: &'a [u8], form: Form, scope: &'a Scope) -> Result<Value<'a>, Fault> {
        scope.spend_bytes(4 * bytes.len())?;
        let text = simdutf8::compat::from_utf8(bytes)
            .map_err(|error| format!("it is not JSON: {error}"))?;
        let (reader, mut value) = (Self { text, form, scope }, Value::Null);
        let end = reader.value(0, 0, &mut value).and_then(|end| match reader.token(end) {
            (end, _) if end == text.len() => Ok(end),
            (end, _) => expected(end, Part::End),
        });
        end.map(|_| value).map_err(|(at, flaw)| describe(at, flaw))
    }

    /// The next byte that is no white space, after its place. At the end it is zero.
    #[inline(always)]
    fn token(&self, mut at: usize) -> (usize, u8) {
        loop {
            match self.text.as_bytes().get(at) {
                Some(&byte) if byte > b' ' => return (at, byte),
                Some(b' ' | b'\n' | b'\r' | b'\t') => at += 1,
                _ => return (at, 0),
            }
        }
    }

    #[inline(always)]
    fn value(&self, at: usize, depth: u32, slot: &mut Value<'a>) -> Outcome {
        match self.token(at) {
            (at, b'"') => {
                let (text, end) = self.string(at + 1)?;
                *slot = Value::Text(text);
                Ok(end)
            }
            (at, b'-' | b'0'..=b'9') => {
                number::read(self.text, at, slot).map_or_else(|| expected(at, Part::Number), Ok)
            }
            (at, b'{' | b'[') if depth >= DEPTH_MAX => Err((at, Flaw::TooDeep)),
            (at, b'{') => self.object(at + 1, depth + 1, slot),
            (at, b'[') => self.list(at + 1, depth + 1, slot),
            (at, _) => self.word(at, slot),
        }
    }

    fn word(&self, at: usize, slot: &mut Value<'a>) -> Outcome {
        let (value, length) = match self.text.as_bytes()[at..] {
            [b'n', b'u', b'l', b'l', ..] => (Value::Null, 4),
            [b't', b'r', b'u', b'e', ..] => (Value::Bool(true), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Value::Bool(false), 5),
            [tag @ (TIME | SPAN), ..] if self.form == Form::Packed => {
                let (Some(end), Value::Integer(ns)) =
                    (number::read(self.text, at + 1, slot), *slot)
                else {
                    return expected(at + 1, Part::Number);
                };
                let value = if tag == TIME { Value::time(ns) } else { Value::span(ns) };
                (value.or_else(|_| expected(at + 1, Part::Number))?, end - at)
            }
            _ => return expected(at, Part::Value),
        };
        *slot = value;
        Ok(at + length)
    }

    fn list(&self, mut at: usize, depth: u32, slot: &mut Value<'a>) -> Outcome {
        let (mut items, mut item) = (ArenaVec::new_in(&self.scope.arena), Value::Null);
        let end = match self.token(at) {
            (end, b']') => end,
            _ => loop {
                let item_end = self.value(at, depth, &mut item)?;
                items.push(item);
                match self.token(item_end) {
                    (comma, b',') => at = comma + 1,
                    (end, b']') => break end,
                    (other, _) => return expected(other, Part::ListEnd),
                }
            },
        };
        *slot = Value::List(items.into_bump_slice());
        Ok(end + 1)
    }

    fn object(&self, mut at: usize, depth: u32, slot: &mut Value<'a>) -> Outcome {
        if let (end, b'}') = self.token(at) {
            *slot = Value::Map(&[]);
            return Ok(end + 1);
        }
        let mut fields = ArenaVec::with_capacity_in(8, &self.scope.arena);
        let (mut name_bits, mut may_repeat) = (0, false);
        let end = loop {
            let (name, name_end) = match self.token(at) {
                (quote, b'"') => self.string(quote + 1)?,
                (other, _) => return expected(other, Part::Name),
            };
            let colon = match self.token(name_end) {
                (colon, b':') => colon,
                (other, _) => return expected(other, Part::Colon),
            };
            let bit = name_bit(name);
            if name_bits & bit != 0 {
                may_repeat |= fields.len() > COMPARED_NAMES_MAX
                    || fields.iter().any(|&(earlier, _)| earlier == name);
            }
            name_bits |= bit;
            fields.push((name, Value::Null));
            let (_, value) = fields.last_mut().expect("it was just added");
            match self.token(self.value(colon + 1, depth, value)?) {
                (comma, b',') => at = comma + 1,
                (end, b'}') => break end,
                (other, _) => return expected(other, Part::ObjectEnd),
            }
        };
        let fields = fields.into_bump_slice();
        *slot = Value::Map(if may_repeat { without_repeats(fields, self.scope) } else { fields });
        Ok(end + 1)
    }

    /// It starts after the opening quote.
    #[inline(always)]
    fn string(&self, start: usize) -> Result<(&'a str, usize), (usize, Flaw)> {
        let end = next_special(self.text.as_bytes(), start);
        match self.text.as_bytes().get(end) {
            Some(b'"') => Ok((&self.text[start..end], end + 1)),
            _ => self.escaped_string(start),
        }
    }

    #[inline(never)]
    fn escaped_string(&self, mut at: usize) -> Result<(&'a str, usize), (usize, Flaw)> {
        let (bytes, mut text) = (self.text.as_bytes(), ArenaString::new_in(&self.scope.arena));
        loop {
            let special = next_special(bytes, at);
            text.push_str(&self.text[at..special]);
            match bytes.get(special) {
                Some(b'"') => return Ok((text.into_bump_str(), special + 1)),
                Some(b'\\') => {
                    let Some((character, length)) = unescape(&bytes[special..]) else {
                        return expected(special, Part::Escape);
                    };
                    text.push(character);
                    at = special + length;
                }
                _ => return expected(special, Part::TextEnd),
            }
        }
    }
}

/// Where the next byte is that JSON escapes in text, or else the end.
#[inline(always)]
fn next_special(bytes: &[u8], mut from: usize) -> usize {
    let specials = |chunk: &[u8; 16]| {
        let chunk = u8x16::from_array(*chunk);
        let controls = chunk.min(u8x16::splat(0x1F)).simd_eq(chunk);
        (chunk.simd_eq(u8x16::splat(b'"')) | chunk.simd_eq(u8x16::splat(b'\\')) | controls)
            .to_bitmask()
    };
    while let Some(chunk) = bytes[from..].first_chunk() {
        match specials(chunk) {
            0 => from += 16,
            found => return from + found.trailing_zeros() as usize,
        }
    }
    let left = bytes.len() - from;
    from + match bytes.last_chunk() {
        Some(chunk) => left.min((specials(chunk) >> (16 - left)).trailing_zeros() as usize),
        None => {
            let is_special = |&byte: &u8| matches!(byte, b'"' | b'\\' | ..0x20);
            bytes[from..].iter().position(is_special).unwrap_or(left)
        }
    }
}

/// One of 64 bits. Names that have different bits need not be compared.
#[inline(always)]
fn name_bit(name: &str) -> u64 {
    let ends = match *name.as_bytes() {
        [first, .., last] => usize::from(first) * 5 + usize::from(last),
        [only] => only.into(),
        [] => 0,
    };
    1 << ((ends + name.len() * 9) % 64)
}

/// The character that these bytes start with an escape for, and the length of that.
fn unescape(bytes: &[u8]) -> Option<(char, usize)> {
    let code_unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        let add = |unit: u16, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16);
        digits.iter().try_fold(0, add)
    };
    let character = match *bytes.get(1)? {
        byte @ (b'"' | b'\\' | b'/') => byte.into(),
        b'b' => '\x08',
        b'f' => '\x0c',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let character = char::decode_utf16([0, 6].into_iter().map_while(code_unit)).next()?;
            return character.ok().map(|character| (character, 6 * character.len_utf16()));
        }
    };
    Some((character, 2))
}

#[cold]
fn describe(at: usize, flaw: Flaw) -> Fault {
    let Flaw::Expected(part) = flaw else { return format!("it is not JSON: {}", too_deep()) };
    let part = match part {
        Part::Value => "a value",
        Part::Number => "a number in the range of a float",
        Part::Name => "a field's name in quotes",
        Part::Colon => "`:`",
        Part::ListEnd => "`,` or `]`",
        Part::ObjectEnd => "`,` or `}`",
        Part::TextEnd => "a closing quote",
        Part::Escape => "a valid escape",
        Part::End => "the end",
    };
    format!("it is not JSON: expected {part} at byte {}", at + 1)
}
