//! From the log's records to a batch for a consumer. It is not compressed.

use tailrace_wire::Offset;
use tailrace_wire::record::{Draft, Record};
use tailrace_wire::time::{TimeReset, corrected};

use super::Head;
use super::head::MAGIC;

/// Makes one batch of records with consecutive offsets.
#[derive(Default)]
pub struct Writer {
    head: Head,
    bytes: Vec<u8>,
}

impl Writer {
    /// No record makes a batch grow by more than this beyond what it takes in the log.
    pub const OVERHEAD_BYTES: usize = size_of::<Head>();

    /// The writer's own, or else the log's, in milliseconds.
    #[inline]
    pub fn timestamp_of(record: Record, resets: &[TimeReset]) -> i64 {
        const NS_PER_MS: i64 = 1_000_000;
        match record.extras().timestamp_ns() {
            Some(ns) => match i64::try_from(ns) {
                Ok(ns) => ns.div_euclid(NS_PER_MS),
                Err(_) => ns.div_euclid(NS_PER_MS.into()) as i64,
            },
            None => {
                (corrected(resets, record.header.position, record.header.timestamp).0
                    / NS_PER_MS as u64) as i64
            }
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn count(&self) -> usize {
        self.head.records.get() as usize
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// Without a record after this, the batch tells a consumer to go on behind `offset`.
    pub fn begin(&mut self, offset: Offset, timestamp_ms: i64) {
        self.head = Head {
            base_offset: (offset.0 as i64).into(),
            leader_epoch: (-1).into(),
            magic: MAGIC,
            base_timestamp: timestamp_ms.into(),
            max_timestamp: timestamp_ms.into(),
            producer_id: (-1).into(),
            producer_epoch: (-1).into(),
            base_sequence: (-1).into(),
            ..Head::default()
        };
        self.bytes.resize(size_of::<Head>(), 0);
    }

    #[inline]
    pub fn push(&mut self, offset: Offset, timestamp_ms: i64, record: Draft) {
        if self.is_empty() {
            self.begin(offset, timestamp_ms);
        }
        let head = &mut self.head;
        let (time_delta, offset_delta) =
            (timestamp_ms - head.base_timestamp.get(), head.records.get());
        assert_eq!(
            offset.0 as i64,
            head.base_offset.get() + i64::from(offset_delta),
            "a batch has no hole"
        );
        (head.last_offset_delta, head.records) = (offset_delta.into(), (offset_delta + 1).into());
        head.max_timestamp = head.max_timestamp.get().max(timestamp_ms).into();

        let (value, headers) =
            ((!record.extras.is_null).then_some(record.value), record.extras.headers());
        let (count, header_bytes) =
            headers.clone().fold((0, 0), |(count, bytes), (name, value)| {
                (count + 1, bytes + nullable_bytes(Some(name.as_bytes())) + nullable_bytes(value))
            });
        let bytes = 1
            + number_bytes(time_delta)
            + number_bytes(offset_delta.into())
            + nullable_bytes(record.key)
            + nullable_bytes(value)
            + number_bytes(count)
            + header_bytes;
        self.put_number(bytes as i64);
        self.bytes.push(0);
        self.put_number(time_delta);
        self.put_number(offset_delta.into());
        self.put_nullable(record.key);
        self.put_nullable(value);
        self.put_number(count);
        for (name, value) in headers {
            self.put_nullable(Some(name.as_bytes()));
            self.put_nullable(value);
        }
    }

    /// Empty if it was never begun.
    pub fn finish(mut self) -> Vec<u8> {
        if !self.is_empty() {
            self.head.seal(&mut self.bytes);
        }
        self.bytes
    }

    #[inline]
    fn put_number(&mut self, number: i64) {
        let mut rest = zigzag(number);
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }

    #[inline]
    fn put_nullable(&mut self, bytes: Option<&[u8]>) {
        self.put_number(bytes.map_or(-1, |bytes| bytes.len() as i64));
        self.bytes.extend_from_slice(bytes.unwrap_or_default());
    }
}

#[inline]
fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

#[inline]
fn number_bytes(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn nullable_bytes(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| number_bytes(bytes.len() as i64) + bytes.len())
}
