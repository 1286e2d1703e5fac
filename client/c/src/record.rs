//! A record, as a reader or a worker gets it.

use std::time::SystemTime;

use ::tailrace_client::Record;

use crate::arguments::tailrace_bytes;

/// The name is UTF-8, and needs no zero byte at its end.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct tailrace_header {
    pub name: tailrace_bytes,
    pub value: tailrace_bytes,
}

/// Its bytes belong to the reader or the job that it came from.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct tailrace_record {
    pub position: u64,
    pub offset: u64,
    /// When it was ordered, since 1970.
    pub timestamp_ns: u64,
    /// The name of its stream.
    pub stream: tailrace_bytes,
    pub key: tailrace_bytes,
    pub value: tailrace_bytes,
    pub headers: *const tailrace_header,
    pub header_count: usize,
}

impl tailrace_record {
    /// It points into the record and into `headers`.
    #[inline]
    pub(crate) fn new(record: Record, headers: &mut Vec<tailrace_header>) -> Self {
        headers.clear();
        headers.extend(record.headers().map(|(name, value)| tailrace_header {
            name: tailrace_bytes::of(Some(name.as_bytes())),
            value: tailrace_bytes::of(value),
        }));
        let since_1970 =
            record.timestamp().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self {
            position: record.position(),
            offset: record.offset(),
            timestamp_ns: since_1970.as_nanos() as u64,
            stream: tailrace_bytes::of(Some(record.stream().name().as_bytes())),
            key: tailrace_bytes::of(record.key()),
            value: tailrace_bytes::of((!record.is_null()).then(|| record.value())),
            headers: headers.as_ptr(),
            header_count: headers.len(),
        }
    }
}
