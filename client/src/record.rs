//! A record, as a reader gets it.

use std::fmt;
use std::time::{Duration, SystemTime};

use tailrace_wire::record;
use tailrace_wire::time::{TimeReset, corrected};

use crate::Stream;

/// A record of the log, borrowed from its [`Reader`](crate::Reader).
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub(crate) record: record::Record<'a>,
    pub(crate) stream: &'a Stream,
    pub(crate) time_resets: &'a [TimeReset],
}

impl<'a> Record<'a> {
    /// Its place in the log.
    pub fn position(&self) -> u64 {
        self.record.header.position.0
    }

    /// The stream that it belongs to.
    pub fn stream(&self) -> &'a Stream {
        self.stream
    }

    /// Its place in its stream.
    pub fn offset(&self) -> u64 {
        self.record.header.offset.0
    }

    /// When it was ordered, by the clocks of a majority of the nodes. It never falls as positions rise.
    pub fn timestamp(&self) -> SystemTime {
        let record::Header { position, timestamp, .. } = self.record.header;
        SystemTime::UNIX_EPOCH
            + Duration::from_nanos(corrected(self.time_resets, position, timestamp).0)
    }

    /// Its key, if it was given one.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.record.key()
    }

    /// Its value, which is empty if it [is null](Self::is_null).
    #[inline]
    pub fn value(&self) -> &'a [u8] {
        self.record.value()
    }

    /// Whether its value is null.
    pub fn is_null(&self) -> bool {
        self.record.extras().is_null
    }

    /// Each header's name and value, in the order that the writer gave them. `None` is a null value.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + Clone + use<'a> {
        self.record.extras().headers()
    }

    /// The time that its writer gave it, if any.
    pub fn writer_timestamp(&self) -> Option<SystemTime> {
        self.record.extras().timestamp()
    }

    /// A copy that needs no reader.
    pub fn into_owned(self) -> OwnedRecord {
        OwnedRecord::new(self.record.bytes().into(), self.stream.clone(), self.time_resets)
    }
}

/// A record that has its bytes to itself, so that it can be kept or sent to another thread. Its methods are those of
/// a [`Record`].
#[derive(Clone)]
pub struct OwnedRecord {
    /// With the header, which has the corrected timestamp.
    bytes: Box<[u8]>,
    stream: Stream,
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "OwnedRecord(offset {} of {:?})", self.offset(), self.stream.name())
    }
}

/// Passes each call on to the [`Record`].
macro_rules! like_a_record {
    ($($name:ident -> $output:ty;)*) => {$(
        #[doc = concat!("See [`Record::", stringify!($name), "`].")]
        #[inline]
        pub fn $name(&self) -> $output {
            self.as_record().$name()
        }
    )*};
}

impl OwnedRecord {
    pub(crate) fn new(mut bytes: Box<[u8]>, stream: Stream, time_resets: &[TimeReset]) -> Self {
        let mut header = record::Header::parse(&bytes).expect("it has been read as a record");
        header.timestamp = corrected(time_resets, header.position, header.timestamp);
        header.store(&mut bytes);
        Self { bytes, stream }
    }

    /// Borrows it.
    #[inline]
    pub fn as_record(&self) -> Record<'_> {
        let record = record::Record::parse(&self.bytes).expect("it has been read as a record");
        Record { record, stream: &self.stream, time_resets: &[] }
    }

    like_a_record! {
        position -> u64;
        stream -> &Stream;
        offset -> u64;
        timestamp -> SystemTime;
        key -> Option<&[u8]>;
        value -> &[u8];
        is_null -> bool;
        headers -> impl Iterator<Item = (&str, Option<&[u8]>)> + Clone;
        writer_timestamp -> Option<SystemTime>;
    }
}
