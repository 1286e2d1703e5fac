//! Hands a value to the JSON writer of `jiter`, within the limits of size and depth.

use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};

use itoa::Integer;
use jiter::{CompactFormat, JsonBuffer, JsonWriter};

use super::{Form, PACKED, SPAN, TIME};
use crate::value::{DEPTH_MAX, too_deep};
use crate::{Fault, Value, time};

pub(super) struct Writer<'a, 'b> {
    json: JsonWriter<'a, CompactFormat, Output<'b>>,
    /// A value may hold another many times over, so its text can be far larger than its memory.
    length_max: usize,
    form: Form,
    /// Whether it has written what is not JSON.
    has_tags: bool,
}

enum Excess {
    Size,
    Depth,
}

impl Writer<'_, '_> {
    #[inline]
    pub fn write(
        value: &Value,
        form: Form,
        buffer: &mut Vec<u8>,
        bytes_max: usize,
    ) -> Result<(), Fault> {
        let start = buffer.len();
        let length_max = start.saturating_add(bytes_max);
        let mut output = Output(buffer);
        let json = JsonWriter::new(&mut output);
        let mut writer = Writer { json, length_max, form, has_tags: false };
        let written = writer.value(value, 0);
        let has_tags = writer.has_tags;
        writer.json.finish();
        let written = written.and_then(|()| {
            if has_tags {
                buffer.insert(start, PACKED);
            }
            if buffer.len() > length_max { Err(Excess::Size) } else { Ok(()) }
        });
        written.map_err(|excess| {
            buffer.truncate(start);
            match excess {
                Excess::Size => format!("it is larger than the limit of {} KiB", bytes_max >> 10),
                Excess::Depth => too_deep(),
            }
        })
    }

    #[inline]
    fn check_room(&self, bytes: usize) -> Result<(), Excess> {
        if self.json.position() + bytes > self.length_max { Err(Excess::Size) } else { Ok(()) }
    }

    fn value(&mut self, value: &Value, depth: u32) -> Result<(), Excess> {
        match *value {
            Value::Null => self.json.write_null(),
            Value::Bool(is_so) => self.json.write_bool(is_so),
            Value::Integer(number) => match u64::try_from(number) {
                Ok(short) => self.json.write_u64(short),
                Err(_) => self.json.write_i128(number),
            },
            Value::Float(number) => self.json.write_f64(number),
            Value::Decimal(digits) => self.json.write_raw(digits),
            Value::Text(text) => {
                self.check_room(text.len())?;
                self.json.write_str(text)
            }
            Value::Time(ns) if self.form == Form::Packed => self.tagged(TIME, ns),
            Value::Span(ns) if self.form == Form::Packed => self.tagged(SPAN, ns),
            Value::Time(ns) => self.printed(time::rfc3339, ns),
            Value::Span(ns) => self.printed(time::seconds, ns),
            _ if depth >= DEPTH_MAX => Err(Excess::Depth),
            Value::List(items) => {
                self.json.start_array()?;
                for item in items {
                    self.check_room(0)?;
                    self.value(item, depth + 1)?;
                }
                self.json.end_array()
            }
            Value::Map(fields) => {
                self.json.start_object()?;
                for (name, value) in fields {
                    self.check_room(name.len())?;
                    self.json.write_key(name)?;
                    self.value(value, depth + 1)?;
                }
                self.json.end_object()
            }
        }
    }

    #[inline(never)]
    fn printed(&mut self, print: fn(i128) -> String, ns: i128) -> Result<(), Excess> {
        self.json.write_str(&print(ns))
    }

    #[inline(never)]
    fn tagged(&mut self, tag: u8, ns: i128) -> Result<(), Excess> {
        self.has_tags = true;
        let (mut digits, mut token) = (itoa::Buffer::new(), [tag; 1 + i128::MAX_STR_LEN]);
        let digits = digits.format(ns).as_bytes();
        token[1..=digits.len()].copy_from_slice(digits);
        self.json.write_raw_ascii(&token[..=digits.len()])
    }
}

/// The JSON writer zeroes room ahead of what it writes. In a plain `Vec` that holds a batch, it
/// would zero 8 KiB for each record.
struct Output<'a>(&'a mut Vec<u8>);

impl JsonBuffer for Output<'_> {
    type Error = Excess;

    const MIN_LEN: usize = 0;
    const MAX_STEP: NonZeroUsize = NonZeroUsize::new(512).unwrap();

    #[inline]
    fn extend_zeroed(&mut self, length: usize) -> Result<(), Excess> {
        self.0.resize(length, 0);
        Ok(())
    }

    #[inline]
    fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    #[inline]
    fn capacity(&self) -> usize {
        self.0.capacity()
    }

    #[inline]
    fn make_room(&mut self) -> Result<(), Excess> {
        self.0.extend_from_slice(&[0; Output::ROOM]);
        Ok(())
    }
}

impl Deref for Output<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0
    }
}

impl DerefMut for Output<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0
    }
}
