//! Values from JSON and back, and the packed form, which also keeps timestamps and durations.
//!
//! A value without timestamps and durations is packed as its JSON. Any other is packed so:
//!
//! ```text
//! byte 0    0xFF, which no UTF-8 has
//! bytes 1…  JSON, in which two more kinds of value may stand, outside any quotes:
//!
//!           'T' INTEGER   a timestamp, in nanoseconds since 1970
//!           'D' INTEGER   a duration, in nanoseconds
//!
//! FF {"at":T1500000000,"took":D-20,"text":"T1"}
//! ```

mod number;
mod read;
mod write;

use self::read::Reader;
use self::write::Writer;
use crate::{Fault, Scope, Value};

const PACKED: u8 = 0xFF;
const TIME: u8 = b'T';
const SPAN: u8 = b'D';

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Json,
    Packed,
}

impl<'a> Value<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8], scope: &'a Scope) -> Result<Self, Fault> {
        Reader::read(bytes, Form::Json, scope)
    }

    /// Reads what [`pack`](Self::pack) has written, or any JSON.
    #[inline]
    pub fn unpack(bytes: &'a [u8], scope: &'a Scope) -> Result<Self, Fault> {
        match bytes {
            [PACKED, rest @ ..] => Reader::read(rest, Form::Packed, scope),
            json => Self::parse(json, scope),
        }
    }

    /// Whether what [`pack`](Self::pack) has written is plain JSON.
    #[inline]
    pub fn is_json(bytes: &[u8]) -> bool {
        bytes.first() != Some(&PACKED)
    }

    /// Appends its JSON, of `bytes_max` at most. Timestamps and durations become text. After an
    /// error the buffer is as it was.
    #[inline]
    pub fn encode(self, buffer: &mut Vec<u8>, bytes_max: usize) -> Result<(), Fault> {
        Writer::write(&self, Form::Json, buffer, bytes_max)
    }

    /// As [`encode`](Self::encode), but [`unpack`](Self::unpack) gets timestamps and durations back.
    #[inline]
    pub fn pack(self, buffer: &mut Vec<u8>, bytes_max: usize) -> Result<(), Fault> {
        Writer::write(&self, Form::Packed, buffer, bytes_max)
    }

    /// Appends its packed form without the first byte that marks that, and so text.
    pub fn pack_as_text(self, buffer: &mut Vec<u8>, bytes_max: usize) -> Result<(), Fault> {
        let start = buffer.len();
        self.pack(buffer, bytes_max)?;
        if buffer[start] == PACKED {
            buffer.remove(start);
        }
        Ok(())
    }

    pub fn unpack_text(text: &'a str, scope: &'a Scope) -> Result<Self, Fault> {
        Reader::read(text.as_bytes(), Form::Packed, scope)
    }

    pub(crate) fn to_text(self, scope: &'a Scope) -> Result<&'a str, Fault> {
        let (mut bytes, bytes_max) = (Vec::new(), 2 << 20);
        self.encode(&mut bytes, bytes_max).inspect_err(|_| _ = scope.spend_bytes(bytes_max))?;
        scope.text(&String::from_utf8_lossy(&bytes))
    }
}
