//! What a transaction does with one row, as a tablet is told. The steps of a message are in the order of their keys.
//!
//! ```text
//! step   │ condition: 8 │ effect: 1 │ piece: primary key │ piece: given keys │ value_bytes: 4 │ value … │
//! ```

use tailrace_wire::{Malformed, take, take_bytes};
use zerocopy::IntoBytes;

use crate::RowVersion;
use crate::page::{put_piece, take_piece};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effect<T> {
    /// The row has only to stay as it is.
    #[default]
    Check,
    Delete,
    Put(T),
}

impl<T> Effect<T> {
    pub fn decode(code: u8, put: T) -> Result<Self, Malformed> {
        match code {
            0 => Ok(Self::Check),
            1 => Ok(Self::Delete),
            2 => Ok(Self::Put(put)),
            _ => Err(Malformed("a step of an unknown kind")),
        }
    }

    pub fn code(&self) -> u8 {
        match self {
            Self::Check => 0,
            Self::Delete => 1,
            Self::Put(_) => 2,
        }
    }

    pub fn writes(&self) -> bool {
        !matches!(self, Self::Check)
    }

    pub fn put(self) -> Option<T> {
        if let Self::Put(put) = self { Some(put) } else { None }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Effect<U> {
        match self {
            Self::Check => Effect::Check,
            Self::Delete => Effect::Delete,
            Self::Put(put) => Effect::Put(change(put)),
        }
    }
}

impl Effect<Vec<u8>> {
    pub fn as_slice(&self) -> Effect<&[u8]> {
        match self {
            Self::Check => Effect::Check,
            Self::Delete => Effect::Delete,
            Self::Put(bytes) => Effect::Put(bytes),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    pub key: &'a [u8],
    /// The version that the row must have, unless it is [`RowVersion::MAX`].
    pub condition: RowVersion,
    pub effect: Effect<&'a [u8]>,
    /// [Held keys](crate::note::HeldKey), whose ids the tablet will choose.
    pub given: &'a [u8],
}

impl<'a> Step<'a> {
    pub fn put(&self, buffer: &mut Vec<u8>) {
        let value = self.effect.put().unwrap_or_default();
        buffer.extend_from_slice(self.condition.as_bytes());
        buffer.push(self.effect.code());
        put_piece(buffer, self.key);
        put_piece(buffer, self.given);
        buffer.extend_from_slice((value.len() as u32).as_bytes());
        buffer.extend_from_slice(value);
    }

    pub fn take(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let (condition, code) = (take(bytes)?, take(bytes)?);
        let (key, given, value_bytes) =
            (take_piece(bytes)?, take_piece(bytes)?, take::<u32>(bytes)?);
        let effect = Effect::decode(code, take_bytes(bytes, value_bytes as usize)?)?;
        Ok(Self { key, condition, effect, given })
    }
}
