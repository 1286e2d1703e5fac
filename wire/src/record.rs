//! Records. One layout serves in an append, in the journal, in a segment and in a read, so that
//! every hop is a plain copy.
//!
//! ```text
//! 0          8        16          24       32            36          38      40
//! ┌──────────┬────────┬───────────┬────────┬─────────────┬───────────┬───────┬─────┬───────┐
//! │ position │ offset │ timestamp │ stream │ value_bytes │ key_bytes │ flags │ key │ value │
//! └──────────┴────────┴───────────┴────────┴─────────────┴───────────┴───────┴─────┴───────┘
//! ```
//!
//! A writer leaves the first three fields zero. Each sequencer stamps them in place when it
//! orders the record. An entry is a run of records, of which the last has `ENDS_ENTRY`.
//! From the lowest bit, the flags are `HAS_KEY`, `ENDS_ENTRY` and `EAGER`.
//!
//! A header without a stream is a *mark*, which only a shard's own files hold.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::limits::{ENTRY_BYTES_MAX, ENTRY_RECORDS_MAX, KEY_BYTES_MAX, VALUE_BYTES_MAX};
use crate::{Malformed, Offset, Position, Refusal, StreamId, Timestamp};

/// The record has a key, which may be empty.
const HAS_KEY: u16 = 1 << 0;
const ENDS_ENTRY: u16 = 1 << 1;
/// Set beside `ENDS_ENTRY` when the writer waits for the entry's position.
const EAGER: u16 = 1 << 2;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub position: Position,
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub stream: StreamId,
    value_bytes: u32,
    key_bytes: u16,
    flags: u16,
}

pub const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES == 40);

impl Header {
    /// Says that a shard has no other records below `until`, and whether an entry ends there.
    pub fn mark(until: Position, ends_entry: bool, timestamp: Timestamp) -> Self {
        let flags = if ends_entry { ENDS_ENTRY } else { 0 };
        let position = Position(until.since(Position(1)));
        Self { position, timestamp, flags, ..Self::new_zeroed() }
    }

    #[inline]
    pub fn is_mark(&self) -> bool {
        self.stream == StreamId::LOG
    }

    /// The header at the start of `bytes`, if the whole record is there and within the limits.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let (header, _) = Self::read_from_prefix(bytes).map_err(|_| Malformed("a cut record"))?;
        let key_bytes_max = if header.flags & HAS_KEY == 0 { 0 } else { KEY_BYTES_MAX };
        if header.value_bytes as usize > VALUE_BYTES_MAX
            || header.key_bytes as usize > key_bytes_max
            || header.flags & !(HAS_KEY | ENDS_ENTRY | EAGER) != 0
            || header.record_bytes() > bytes.len()
        {
            return Err(Malformed("a record that is cut, or past the size limit"));
        }
        Ok(header)
    }

    #[inline]
    pub fn record_bytes(&self) -> usize {
        HEADER_BYTES + self.key_bytes as usize + self.value_bytes as usize
    }

    #[inline]
    pub fn ends_entry(&self) -> bool {
        self.flags & ENDS_ENTRY != 0
    }

    #[inline]
    pub fn is_eager(&self) -> bool {
        self.flags & EAGER != 0
    }

    /// The record's offset as a reader of `stream` counts, if that reader wants it at all.
    #[inline]
    pub fn offset_in(&self, stream: StreamId) -> Option<Offset> {
        match stream {
            StreamId::LOG => (!self.is_mark()).then_some(Offset(self.position.0)),
            _ => (self.stream == stream).then_some(self.offset),
        }
    }

    /// Writes the header back over the one that it was parsed from.
    #[inline]
    pub fn store(&self, record: &mut [u8]) {
        record[..HEADER_BYTES].copy_from_slice(self.as_bytes());
    }
}

/// A checked record, borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub header: Header,
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Header::parse(bytes).map(|header| Self { header, bytes: &bytes[..header.record_bytes()] })
    }

    /// The record as it travels, header included.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        (self.header.flags & HAS_KEY != 0)
            .then(|| &self.bytes[HEADER_BYTES..][..self.header.key_bytes as usize])
    }

    #[inline]
    pub fn value(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES + self.header.key_bytes as usize..]
    }
}

/// The records of a buffer. Ends after the first error.
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let bytes = std::mem::take(&mut self.0);
        (!bytes.is_empty())
            .then(|| Record::parse(bytes).inspect(|record| self.0 = &bytes[record.bytes.len()..]))
    }
}

/// A record that is about to be appended.
#[derive(Clone, Copy, Debug)]
pub struct Draft<'a> {
    pub stream: StreamId,
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
}

/// Checks an entry against the limits.
#[inline]
pub fn check_entry<'a>(drafts: impl ExactSizeIterator<Item = Draft<'a>>) -> Result<(), Refusal> {
    let (records, mut bytes) = (drafts.len(), 0);
    for draft in drafts {
        let key_bytes = draft.key.map_or(0, <[u8]>::len);
        if draft.value.len() > VALUE_BYTES_MAX {
            return Err(Refusal::ValueTooLarge);
        }
        if key_bytes > KEY_BYTES_MAX {
            return Err(Refusal::KeyTooLarge);
        }
        bytes += key_bytes + draft.value.len();
    }
    if records > ENTRY_RECORDS_MAX || bytes > ENTRY_BYTES_MAX {
        return Err(Refusal::EntryTooLarge);
    }
    if records == 0 { Err(Refusal::EntryEmpty) } else { Ok(()) }
}

/// Appends an entry that has passed [`check_entry`] to `buffer`.
#[inline]
pub fn encode_entry<'a>(
    buffer: &mut Vec<u8>,
    drafts: impl ExactSizeIterator<Item = Draft<'a>>,
    eager: bool,
) {
    let records = drafts.len();
    let last_flags = if eager { ENDS_ENTRY | EAGER } else { ENDS_ENTRY };
    for (index, draft) in drafts.enumerate() {
        let key = draft.key.unwrap_or_default();
        let header = Header {
            position: Position(0),
            offset: Offset(0),
            timestamp: Timestamp(0),
            stream: draft.stream,
            value_bytes: draft.value.len() as u32,
            key_bytes: key.len() as u16,
            flags: if draft.key.is_some() { HAS_KEY } else { 0 }
                | if index + 1 == records { last_flags } else { 0 },
        };
        buffer.extend_from_slice(header.as_bytes());
        buffer.extend_from_slice(key);
        buffer.extend_from_slice(draft.value);
    }
}

/// Whole entries that have been checked, and what a sequencer needs to know of them.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    pub bytes: &'a [u8],
    pub entries: u64,
    pub records: u64,
    pub eager: bool,
    pub highest_stream: StreamId,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut run =
            Self { bytes, entries: 0, records: 0, eager: false, highest_stream: StreamId::LOG };
        let (mut entry_records, mut entry_bytes) = (0, 0);
        for record in Records(bytes) {
            let header = record?.header;
            entry_records += 1;
            entry_bytes += header.record_bytes() - HEADER_BYTES;
            if entry_records > ENTRY_RECORDS_MAX || entry_bytes > ENTRY_BYTES_MAX {
                return Err(Malformed("an entry past the size limit"));
            }
            if header.stream == StreamId::LOG {
                return Err(Malformed("a record without a stream"));
            }
            run.records += 1;
            run.eager |= header.is_eager();
            run.highest_stream = run.highest_stream.max(header.stream);
            if header.ends_entry() {
                run.entries += 1;
                (entry_records, entry_bytes) = (0, 0);
            }
        }
        if entry_records != 0 || run.entries == 0 {
            return Err(Malformed("an entry without an end"));
        }
        Ok(run)
    }

    /// The run without its first `entries`, or `None` if that leaves nothing.
    #[inline]
    pub fn skip(mut self, entries: u64) -> Option<Self> {
        let left = self.entries.checked_sub(entries).filter(|&left| left > 0)?;
        while self.entries > left {
            let header = Header::parse(self.bytes).expect("a run was checked when it was made");
            self.bytes = &self.bytes[header.record_bytes()..];
            self.records -= 1;
            self.entries -= u64::from(header.ends_entry());
        }
        Some(self)
    }
}
