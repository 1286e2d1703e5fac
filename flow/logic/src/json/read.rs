//! Builds a value from the tokens of `jiter`, a parser that can give a number's digits.

use bumpalo::collections::Vec as ArenaVec;
use jiter::{Jiter, JiterError, JiterErrorType, JiterResult, JsonErrorType, Peek};

use super::{Form, SPAN, TIME, number};
use crate::value::{DEPTH_MAX, too_deep, without_repeats};
use crate::{Fault, Scope, Value};

/// In an object with more fields, names are not compared one by one to find a repeated one.
const COMPARED_NAMES_MAX: usize = 64;
const TOO_DEEP: JiterErrorType = JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded);

/// It fills a value in where that lies, since to hand values up takes a sixth longer.
pub(super) struct Reader<'a> {
    parser: Jiter<'a>,
    /// What the parser was given: all of the input, or what follows the latest tag.
    text: &'a str,
    form: Form,
    scope: &'a Scope,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn read(bytes: &'a [u8], form: Form, scope: &'a Scope) -> Result<Value<'a>, Fault> {
        scope.spend_bytes(4 * bytes.len())?;
        let text = simdutf8::compat::from_utf8(bytes)
            .map_err(|error| format!("it is not JSON: {error}"))?;
        let mut reader = Self { parser: Jiter::new(bytes), text, form, scope };
        let mut value = Value::Null;
        match reader.whole(&mut value) {
            Ok(()) => Ok(value),
            Err(error) => Err(describe(&error, text.len() - reader.text.len())),
        }
    }

    #[inline]
    fn whole(&mut self, slot: &mut Value<'a>) -> JiterResult<()> {
        let first = self.parser.peek()?;
        self.value(first, 0, slot)?;
        self.parser.finish()
    }

    #[inline(always)]
    fn value(&mut self, first: Peek, depth: u32, slot: &mut Value<'a>) -> JiterResult<()> {
        match first.into_inner() {
            b'"' => *slot = Value::Text(keep(self.parser.known_str()?, self.text, self.scope)),
            b'-' | b'0'..=b'9' => number::read(&mut self.parser, self.text, first, slot)?,
            b'{' | b'[' if depth >= DEPTH_MAX => {
                return Err(JiterError {
                    error_type: TOO_DEEP,
                    index: self.parser.current_index(),
                });
            }
            b'{' => self.object(depth + 1, slot)?,
            b'[' => self.list(depth + 1, slot)?,
            _ => self.word(first, slot)?,
        }
        Ok(())
    }

    fn word(&mut self, first: Peek, slot: &mut Value<'a>) -> JiterResult<()> {
        *slot = match first.into_inner() {
            b'n' => self.parser.known_null().map(|()| Value::Null)?,
            b't' | b'f' => Value::Bool(self.parser.known_bool(first)?),
            TIME if self.form == Form::Packed => self.tagged(Value::time)?,
            SPAN if self.form == Form::Packed => self.tagged(Value::span)?,
            _ => {
                let error_type = JiterErrorType::JsonError(JsonErrorType::ExpectedSomeValue);
                return Err(JiterError { error_type, index: self.parser.current_index() });
            }
        };
        Ok(())
    }

    /// A tag is not JSON, so a new parser goes on after it. A parser keeps no track of nesting.
    fn tagged(&mut self, make: fn(i128) -> Result<Value<'a>, Fault>) -> JiterResult<Value<'a>> {
        self.text = &self.text[self.parser.current_index() + 1..];
        self.parser = Jiter::new(self.text.as_bytes());
        let length = self.parser.next_number_bytes()?.len();
        let ns = self.text.get(..length).and_then(|digits| digits.parse().ok());
        ns.and_then(|ns| make(ns).ok()).ok_or_else(|| number::out_of_range(0))
    }

    fn list(&mut self, depth: u32, slot: &mut Value<'a>) -> JiterResult<()> {
        let (mut items, mut item) = (ArenaVec::new_in(&self.scope.arena), Value::Null);
        let mut next = self.parser.known_array()?;
        while let Some(first) = next {
            self.value(first, depth, &mut item)?;
            items.push(item);
            next = self.parser.array_step()?;
        }
        *slot = Value::List(items.into_bump_slice());
        Ok(())
    }

    fn object(&mut self, depth: u32, slot: &mut Value<'a>) -> JiterResult<()> {
        let Some(name) = self.parser.known_object()? else {
            *slot = Value::Map(&[]);
            return Ok(());
        };
        let mut name = keep(name, self.text, self.scope);
        let mut fields = ArenaVec::with_capacity_in(8, &self.scope.arena);
        let (mut name_bits, mut may_repeat) = (0, false);
        loop {
            let bit = name_bit(name);
            if name_bits & bit != 0 {
                may_repeat |= fields.len() > COMPARED_NAMES_MAX
                    || fields.iter().any(|&(earlier, _)| earlier == name);
            }
            name_bits |= bit;
            fields.push((name, Value::Null));
            let (_, value) = fields.last_mut().expect("it was just added");
            let first = self.parser.peek()?;
            self.value(first, depth, value)?;
            let Some(next) = self.parser.next_key()? else { break };
            name = keep(next, self.text, self.scope);
        }
        let fields = fields.into_bump_slice();
        *slot = Value::Map(if may_repeat { without_repeats(fields, self.scope) } else { fields });
        Ok(())
    }
}

/// The parser lends a string only until its next step. One without escapes lies in the input, and
/// is borrowed from there. Any other is copied.
#[inline(always)]
fn keep<'a>(string: &str, input: &'a str, scope: &'a Scope) -> &'a str {
    let start = string.as_ptr().addr().wrapping_sub(input.as_ptr().addr());
    let borrowed = input.get(start..start.wrapping_add(string.len()));
    borrowed.unwrap_or_else(|| copy(string, scope))
}

#[cold]
fn copy<'a>(string: &str, scope: &'a Scope) -> &'a str {
    scope.arena.alloc_str(string)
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

/// `offset` is where in the input the parser started.
#[cold]
fn describe(error: &JiterError, offset: usize) -> Fault {
    match &error.error_type {
        cause if *cause == TOO_DEEP => format!("it is not JSON: {}", too_deep()),
        cause => format!("it is not JSON: {cause} at byte {}", offset + error.index + 1),
    }
}
