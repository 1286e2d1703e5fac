//! From a producer's batch to the log's records.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use kafka_protocol::ResponseError;
use tailrace_wire::limits::ENTRY_RECORDS_MAX;
use tailrace_wire::record::{Draft, Extras, ExtrasBuilder};
use tailrace_wire::{Refusal, StreamId};

use super::Head;
use super::unpack::unpack;
use crate::Rejection;

const NO_TIMESTAMP: i64 = -1;

/// Where a record's parts lie. `None` is null.
struct Parts {
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    extras: Range<usize>,
}

/// Keeps its buffers from one batch to the next.
#[derive(Default)]
pub struct Reader {
    unpacked: Vec<u8>,
    builder: ExtrasBuilder,
    extras: Vec<u8>,
    parts: Vec<Parts>,
}

/// The records of one batch.
#[derive(Clone, Copy)]
pub struct Parsed<'a> {
    bytes: &'a [u8],
    extras: &'a [u8],
    parts: &'a [Parts],
}

impl<'a> Parsed<'a> {
    pub fn count(self) -> usize {
        self.parts.len()
    }

    pub fn unpacked_bytes(self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn draft(self, stream: StreamId, index: usize) -> Draft<'a> {
        let Parts { key, value, extras } = &self.parts[index];
        let [key, value] = [key, value].map(|part| part.clone().map(|range| &self.bytes[range]));
        let extras = Extras { encoded: &self.extras[extras.clone()], is_null: value.is_none() };
        Draft { stream, key, value: value.unwrap_or_default(), extras }
    }
}

impl Reader {
    pub fn read<'a>(&'a mut self, head: &Head, packed: &'a [u8]) -> Result<Parsed<'a>, Rejection> {
        // An entry has one more record, for the note.
        if head.records.get() as usize >= ENTRY_RECORDS_MAX {
            return Err(Rejection::new(
                ResponseError::MessageTooLarge,
                "a batch has 65,535 records at most",
            ));
        }
        let Self { unpacked, builder, extras, parts } = self;
        let bytes = unpack(head.attributes.get(), packed, unpacked)?;
        extras.clear();
        parts.clear();
        let mut fields = Fields { bytes, at: 0 };
        // Neighbours mostly have one timestamp and no headers, and then share their extras.
        let mut shared: Option<(i64, Range<usize>)> = None;
        for offset_delta in 0..head.records.get() {
            let (end, delta, key, value, headers) =
                fields.record(offset_delta).ok_or_else(garbled)?;
            let timestamp = head.base_timestamp.get().wrapping_add(delta);
            let own = match &shared {
                Some((last, range)) if *last == timestamp && headers == 0 => range.clone(),
                _ => {
                    fields.build_extras(timestamp, headers, builder)?;
                    let range = extras.len()..extras.len() + builder.encoded().len();
                    extras.extend_from_slice(builder.encoded());
                    shared = (headers == 0).then(|| (timestamp, range.clone()));
                    range
                }
            };
            if fields.at != end {
                return Err(garbled());
            }
            parts.push(Parts { key, value, extras: own });
        }
        if fields.at == bytes.len() { Ok(Parsed { bytes, extras, parts }) } else { Err(garbled()) }
    }
}

fn garbled() -> Rejection {
    Rejection::new(ResponseError::InvalidRecord, "a record in the batch is garbled")
}

type Nullable = Option<Range<usize>>;

struct Fields<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Fields<'_> {
    #[inline]
    fn number(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.bytes.get(self.at)?;
            self.at += 1;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    #[inline]
    fn count(&mut self) -> Option<usize> {
        usize::try_from(self.number()?).ok().filter(|&count| count <= self.bytes.len() - self.at)
    }

    #[inline]
    fn nullable(&mut self) -> Option<Nullable> {
        let length = match self.number()? {
            -1 => return Some(None),
            length => usize::try_from(length)
                .ok()
                .filter(|&length| length <= self.bytes.len() - self.at)?,
        };
        self.at += length;
        Some(Some(self.at - length..self.at))
    }

    /// Reads up to a record's headers. Returns its end, its timestamp's delta, its key, its value and its count of headers.
    #[inline]
    fn record(&mut self, offset_delta: i32) -> Option<(usize, i64, Nullable, Nullable, usize)> {
        let end = self.count()? + self.at;
        // Its attributes are unused.
        self.at += 1;
        let delta = self.number()?;
        self.number().filter(|&own| own == i64::from(offset_delta))?;
        Some((end, delta, self.nullable()?, self.nullable()?, self.count()?))
    }

    fn build_extras(
        &mut self,
        timestamp_ms: i64,
        headers: usize,
        builder: &mut ExtrasBuilder,
    ) -> Result<(), Rejection> {
        builder.clear();
        if timestamp_ms != NO_TIMESTAMP {
            let span = Duration::from_millis(timestamp_ms.unsigned_abs());
            let time = match timestamp_ms {
                0.. => SystemTime::UNIX_EPOCH.checked_add(span),
                _ => SystemTime::UNIX_EPOCH.checked_sub(span),
            };
            builder.set_timestamp(time.ok_or(Refusal::BadTimestamp)?)?;
        }
        for _ in 0..headers {
            let name =
                self.nullable().flatten().and_then(|name| str::from_utf8(&self.bytes[name]).ok());
            let (name, value) = name.zip(self.nullable()).ok_or_else(garbled)?;
            builder.add_header(name, value.map(|value| &self.bytes[value]))?;
        }
        Ok(())
    }
}
