//! Writes JSON, and the packed form.

use super::{Form, PACKED, SPAN, TIME, next_special};
use crate::value::{DEPTH_MAX, too_deep};
use crate::{Fault, Value, time};

pub(super) struct Writer<'a> {
    buffer: &'a mut Vec<u8>,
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

impl<'a> Writer<'a> {
    #[inline]
    pub fn write(
        value: &Value,
        form: Form,
        buffer: &'a mut Vec<u8>,
        bytes_max: usize,
    ) -> Result<(), Fault> {
        let start = buffer.len();
        let length_max = start.saturating_add(bytes_max);
        let mut writer = Self { buffer, length_max, form, has_tags: false };
        let written = writer.value(value, 0).and_then(|()| {
            if writer.has_tags {
                writer.buffer.insert(start, PACKED);
            }
            writer.check_room(0)
        });
        written.map_err(|excess| {
            writer.buffer.truncate(start);
            match excess {
                Excess::Size => format!("it is larger than the limit of {} KiB", bytes_max >> 10),
                Excess::Depth => too_deep(),
            }
        })
    }

    #[inline]
    fn check_room(&self, bytes: usize) -> Result<(), Excess> {
        if self.buffer.len() + bytes > self.length_max { Err(Excess::Size) } else { Ok(()) }
    }

    #[inline]
    fn put(&mut self, text: &str) {
        self.buffer.extend_from_slice(text.as_bytes());
    }

    fn value(&mut self, value: &Value, depth: u32) -> Result<(), Excess> {
        match *value {
            Value::Null => self.put("null"),
            Value::Bool(is_so) => self.put(if is_so { "true" } else { "false" }),
            Value::Integer(number) => match u64::try_from(number) {
                Ok(short) => self.put(itoa::Buffer::new().format(short)),
                Err(_) => self.put(itoa::Buffer::new().format(number)),
            },
            Value::Float(number) => self.put(zmij::Buffer::new().format_finite(number)),
            Value::Decimal(digits) => self.put(digits),
            Value::Text(text) => self.string(text)?,
            Value::Time(ns) if self.form == Form::Packed => self.tagged(TIME, ns),
            Value::Span(ns) if self.form == Form::Packed => self.tagged(SPAN, ns),
            Value::Time(ns) => self.string(&time::rfc3339(ns))?,
            Value::Span(ns) => self.string(&time::seconds(ns))?,
            _ if depth >= DEPTH_MAX => return Err(Excess::Depth),
            Value::List(items) => {
                self.buffer.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.buffer.push(b',');
                    }
                    self.check_room(0)?;
                    self.value(item, depth + 1)?;
                }
                self.buffer.push(b']');
            }
            Value::Map(fields) => {
                self.buffer.push(b'{');
                for (index, (name, value)) in fields.iter().enumerate() {
                    if index > 0 {
                        self.buffer.push(b',');
                    }
                    self.string(name)?;
                    self.buffer.push(b':');
                    self.value(value, depth + 1)?;
                }
                self.buffer.push(b'}');
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn string(&mut self, text: &str) -> Result<(), Excess> {
        self.check_room(text.len())?;
        if next_special(text.as_bytes(), 0) < text.len() {
            return self.escaped_string(text);
        }
        self.buffer.push(b'"');
        self.put(text);
        self.buffer.push(b'"');
        Ok(())
    }

    #[inline(never)]
    fn escaped_string(&mut self, text: &str) -> Result<(), Excess> {
        serde_json::to_writer(&mut *self.buffer, text).map_err(|_| Excess::Size)
    }

    fn tagged(&mut self, tag: u8, ns: i128) {
        self.has_tags = true;
        self.buffer.push(tag);
        self.put(itoa::Buffer::new().format(ns));
    }
}
