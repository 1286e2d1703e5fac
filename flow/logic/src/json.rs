//! Values from JSON, and back.

use std::{fmt, io};

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::ser::{Error, Serialize, Serializer};

use crate::value::{DEPTH_MAX, too_deep};
use crate::{Fault, Scope, Value, time};

impl<'a> Value<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8], scope: &'a Scope) -> Result<Self, Fault> {
        let complain = |cause: &dyn fmt::Display| format!("it is not JSON: {cause}");
        scope.spend_bytes(4 * bytes.len())?;
        let text = str::from_utf8(bytes).map_err(|error| complain(&error))?;
        let mut parser = serde_json::Deserializer::from_str(text);
        let value = Parsing(&scope.arena).deserialize(&mut parser);
        value.and_then(|value| parser.end().map(|()| value)).map_err(|error| complain(&error))
    }

    /// Its timestamps and durations become text.
    pub fn through_json(self, scope: &'a Scope) -> Result<Self, Fault> {
        Self::parse(self.to_text(scope)?.as_bytes(), scope)
    }

    pub(crate) fn to_text(self, scope: &'a Scope) -> Result<&'a str, Fault> {
        let (mut bytes, bytes_max) = (Vec::new(), 2 << 20);
        self.encode(&mut bytes, bytes_max).inspect_err(|_| _ = scope.spend_bytes(bytes_max))?;
        scope.text(&String::from_utf8_lossy(&bytes))
    }

    /// Appends its JSON, of `bytes_max` at most. After an error the buffer is as it was.
    #[inline]
    pub fn encode(self, buffer: &mut Vec<u8>, bytes_max: usize) -> Result<(), Fault> {
        let start = buffer.len();
        let mut bounded = Bounded { end: start + bytes_max, buffer };
        serde_json::to_writer(&mut bounded, &Nested(self, 0)).map_err(|error| {
            buffer.truncate(start);
            match error.is_io() {
                true => format!("it is larger than the limit of {} KiB", bytes_max >> 10),
                false => error.to_string(),
            }
        })
    }
}

#[derive(Clone, Copy)]
struct Parsing<'a>(&'a Bump);

impl<'a> DeserializeSeed<'a> for Parsing<'a> {
    type Value = Value<'a>;

    #[inline]
    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<Value<'a>, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Parsing<'a> {
    type Value = Value<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value<'a>, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, is_so: bool) -> Result<Value<'a>, E> {
        Ok(Value::Bool(is_so))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value<'a>, E> {
        Ok(Value::Integer(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value<'a>, E> {
        Ok(Value::Integer(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value<'a>, E> {
        Ok(Value::Float(number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Value<'a>, E> {
        Ok(Value::Text(text))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value<'a>, E> {
        Ok(Value::Text(self.0.alloc_str(text)))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut elements: A) -> Result<Value<'a>, A::Error> {
        let mut all = ArenaVec::new_in(self.0);
        while let Some(element) = elements.next_element_seed(self)? {
            all.push(element);
        }
        Ok(Value::List(all.into_bump_slice()))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut fields: A) -> Result<Value<'a>, A::Error> {
        let mut all = ArenaVec::new_in(self.0);
        while let Some((Value::Text(name), value)) = fields.next_entry_seed(self, self)? {
            if all.is_empty() {
                all.reserve(8);
            }
            all.push((name, value));
        }
        Ok(Value::Map(all.into_bump_slice()))
    }
}

/// A value may hold another many times over, so its text can be far larger than its memory.
struct Bounded<'a> {
    buffer: &'a mut Vec<u8>,
    end: usize,
}

impl io::Write for Bounded<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.buffer.len() + bytes.len() > self.end {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// With its depth.
struct Nested<'a>(Value<'a>, u32);

impl Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let inner = |value| Nested(value, self.1 + 1);
        match self.0 {
            Value::Null => out.serialize_unit(),
            Value::Bool(is_so) => out.serialize_bool(is_so),
            Value::Integer(number) if number < 0 => out.serialize_i64(number as i64),
            Value::Integer(number) => out.serialize_u64(number as u64),
            Value::Float(number) => out.serialize_f64(number),
            Value::Text(text) => out.serialize_str(text),
            Value::Time(ns) => out.serialize_str(&time::rfc3339(ns)),
            Value::Span(ns) => out.serialize_str(&time::seconds(ns)),
            _ if self.1 >= DEPTH_MAX => Err(S::Error::custom(too_deep())),
            Value::List(items) => out.collect_seq(items.iter().copied().map(inner)),
            Value::Map(fields) => out.collect_map(fields.iter().map(|it| (it.0, inner(it.1)))),
        }
    }
}
