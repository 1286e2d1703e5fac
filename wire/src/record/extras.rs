//! What a record may have beside its key and its value: headers, a writer's timestamp, and a null value.
//!
//! A record without them is as it always was. One with the flag `NULL` has a null value. One with `EXTENDED` has this
//! ahead of its value, and counts it in `value_bytes`, so that every hop still makes a plain copy:
//!
//! ```text
//!           0       4         12            16
//!           ┌───────┬─────────┬─────────────┬──────────┐
//! extras    │ bytes │ seconds │ nanoseconds │ header … │
//!           └───────┴─────────┴─────────────┴──────────┘
//!           0            2             6
//!           ┌────────────┬─────────────┬────────┬─────────┐
//! header    │ name_bytes │ value_bytes │ name … │ value … │
//!           └────────────┴─────────────┴────────┴─────────┘
//! ```
//!
//! `bytes` counts all of the extras. `seconds` is signed, and counts from 1970. All ones in `nanoseconds` stand for no
//! timestamp, and in `value_bytes` for null. A name is UTF-8, and may repeat.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Malformed, Refusal, take, take_bytes};

const NONE: u32 = u32::MAX;
const NANOSECONDS: u32 = 1_000_000_000;
/// The years 0 to 9999, which RFC 3339 can spell.
const SECONDS: Range<i64> = -62_167_219_200..253_402_300_800;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Head {
    bytes: u32,
    seconds: i64,
    nanoseconds: u32,
}

const HEAD_BYTES: usize = size_of::<Head>();
const _: () = assert!(HEAD_BYTES == 16);

/// A record's extras, borrowed as they are encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras<'a> {
    /// Empty if it has neither headers nor a timestamp.
    pub encoded: &'a [u8],
    pub is_null: bool,
}

impl<'a> Extras<'a> {
    pub const NONE: Self = Self { encoded: &[], is_null: false };

    /// Parts the value area of an extended record. It trusts no length, so it is safe on bytes that were never checked.
    #[inline]
    pub fn split(area: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let bytes = take::<u32>(&mut { area }).map_or(area.len(), |bytes| bytes as usize);
        area.split_at(bytes.min(area.len()))
    }

    /// For extras as they come in from a client.
    pub fn check(encoded: &[u8]) -> Result<(), Malformed> {
        let mut rest = encoded;
        let Head { bytes, seconds, nanoseconds } = take(&mut rest)?;
        let is_time =
            nanoseconds == NONE || nanoseconds < NANOSECONDS && SECONDS.contains(&seconds);
        if bytes as usize != encoded.len() || !is_time {
            return Err(Malformed("a record's extras have a wrong length or time"));
        }
        while !rest.is_empty() {
            take_header(&mut rest)?;
        }
        Ok(())
    }

    /// Since 1970.
    pub fn timestamp_ns(self) -> Option<i128> {
        let Head { seconds, nanoseconds, .. } = take(&mut { self.encoded }).ok()?;
        let is_time = nanoseconds < NANOSECONDS && SECONDS.contains(&seconds);
        is_time.then(|| i128::from(seconds) * i128::from(NANOSECONDS) + i128::from(nanoseconds))
    }

    pub fn timestamp(self) -> Option<SystemTime> {
        let ns = self.timestamp_ns()?;
        let span = Duration::from_nanos_u128(ns.unsigned_abs());
        Some(if ns < 0 { SystemTime::UNIX_EPOCH - span } else { SystemTime::UNIX_EPOCH + span })
    }

    /// Each name with its value, in the order that they were given.
    pub fn headers(self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + Clone {
        let mut rest = self.encoded.get(HEAD_BYTES..).unwrap_or_default();
        std::iter::from_fn(move || take_header(&mut rest).inspect_err(|_| rest = &[]).ok())
    }
}

fn take_header<'a>(rest: &mut &'a [u8]) -> Result<(&'a str, Option<&'a [u8]>), Malformed> {
    let (name_bytes, value_bytes) = (take::<u16>(rest)?, take::<u32>(rest)?);
    let name = str::from_utf8(take_bytes(rest, name_bytes.into())?);
    let name = name.map_err(|_| Malformed("a header's name is not UTF-8"))?;
    let value =
        (value_bytes != NONE).then(|| take_bytes(rest, value_bytes as usize)).transpose()?;
    Ok((name, value))
}

/// Encodes headers and a timestamp.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExtrasBuilder(Vec<u8>);

impl ExtrasBuilder {
    pub fn encoded(&self) -> &[u8] {
        &self.0
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn set_timestamp(&mut self, time: SystemTime) -> Result<(), Refusal> {
        let nanoseconds = match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        let second = i128::from(NANOSECONDS);
        let (seconds, nanoseconds) =
            (nanoseconds.div_euclid(second) as i64, nanoseconds.rem_euclid(second) as u32);
        if !SECONDS.contains(&seconds) {
            return Err(Refusal::BadTimestamp);
        }
        self.edit_head(|head| Head { seconds, nanoseconds, ..head });
        Ok(())
    }

    pub fn add_header(&mut self, name: &str, value: Option<&[u8]>) -> Result<(), Refusal> {
        let name_bytes = u16::try_from(name.len()).map_err(|_| Refusal::HeaderNameTooLong)?;
        let bytes = value.unwrap_or_default();
        if self.0.len() + name.len() + bytes.len() > crate::limits::VALUE_BYTES_MAX {
            return Err(Refusal::ValueTooLarge);
        }
        let value_bytes = value.map_or(NONE, |value| value.len() as u32);
        self.edit_head(|head| head);
        for part in [name_bytes.as_bytes(), value_bytes.as_bytes(), name.as_bytes(), bytes] {
            self.0.extend_from_slice(part);
        }
        self.edit_head(|head| head);
        Ok(())
    }

    /// Makes a head if there is none, and brings its length up to date.
    fn edit_head(&mut self, edit: impl FnOnce(Head) -> Head) {
        let head =
            take(&mut &self.0[..]).unwrap_or(Head { bytes: 0, seconds: 0, nanoseconds: NONE });
        self.0.resize(self.0.len().max(HEAD_BYTES), 0);
        let head = Head { bytes: self.0.len() as u32, ..edit(head) };
        self.0[..HEAD_BYTES].copy_from_slice(head.as_bytes());
    }
}
