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
//! From the lowest bit, the flags are `HAS_KEY`, `ENDS_ENTRY`, `EAGER`, `CONDITIONAL`, `SPLIT`,
//! `RESTORED`, and for [`Extras`] `EXTENDED` and `NULL`.
//!
//! The sequencers get only a *stub* of each record of a split entry. It has `SPLIT`, no key, and a
//! [`Ticket`] for its value:
//!
//! ```text
//! 0        8       16     24      28      30     32
//! ┌────────┬───────┬──────┬───────┬───────┬──────┐
//! │ writer │ entry │ view │ bytes │ shard │ zero │
//! └────────┴───────┴──────┴───────┴───────┴──────┘
//! ```
//!
//! A header without a stream is a *mark*, which only a shard's own files hold.

mod entry_range;
mod extras;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub use self::entry_range::EntryRange;
pub use self::extras::{Extras, ExtrasBuilder};
use crate::limits::{ENTRY_BYTES_MAX, ENTRY_RECORDS_MAX, KEY_BYTES_MAX, VALUE_BYTES_MAX};
use crate::{
    EntryNumber, Malformed, Offset, Position, Refusal, ShardId, StreamId, Timestamp, ViewNumber,
    WriterId,
};

/// The record has a key, which may be empty.
const HAS_KEY: u16 = 1 << 0;
const ENDS_ENTRY: u16 = 1 << 1;
/// Set beside `ENDS_ENTRY` when the writer waits for the entry's position.
const EAGER: u16 = 1 << 2;
/// On an entry's first record, which then names the offset that it must get.
const CONDITIONAL: u16 = 1 << 3;
const SPLIT: u16 = 1 << 4;
/// On the first record of an entry from a backup, which keeps its position and its timestamp.
const RESTORED: u16 = 1 << 5;
/// The value has [`Extras`] ahead of it. A stub has this flag and the next for its record, and no extras itself.
const EXTENDED: u16 = 1 << 6;
const NULL: u16 = 1 << 7;
const ALL_FLAGS: u16 = (1 << 8) - 1;
/// Those that go with the key and the value.
const OF_CONTENT: u16 = HAS_KEY | EXTENDED | NULL;

/// Says where a stub's record is.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ticket {
    /// Stamped, like a position.
    pub writer: WriterId,
    pub entry: EntryNumber,
    /// No payload buffer has acknowledged the record in an earlier one.
    pub view: ViewNumber,
    /// Of the record, with its header.
    pub bytes: u32,
    pub shard: ShardId,
    zero: u16,
}

pub const STUB_BYTES: usize = HEADER_BYTES + size_of::<Ticket>();
const _: () = assert!(STUB_BYTES == 72);

impl Ticket {
    /// Writes the ticket back into the stub that it was read from.
    pub fn store(&self, stub: &mut [u8]) {
        stub[HEADER_BYTES..STUB_BYTES].copy_from_slice(self.as_bytes());
    }
}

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
const _: () = assert!(HEADER_BYTES == crate::limits::RECORD_HEADER_BYTES);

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
            || header.flags & !ALL_FLAGS != 0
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

    #[inline]
    pub fn is_restored(&self) -> bool {
        self.flags & RESTORED != 0
    }

    /// Whether it needs [`Level::RECORD_EXTRAS`](crate::Level::RECORD_EXTRAS).
    #[inline]
    pub fn has_extras(&self) -> bool {
        self.flags & (EXTENDED | NULL) != 0
    }

    /// The offset that the record must get, if its entry is to be written.
    #[inline]
    pub fn condition(&self) -> Option<Offset> {
        (self.flags & CONDITIONAL != 0).then_some(self.offset)
    }

    /// Of the `record` that this header was parsed from, if that is a stub.
    #[inline]
    pub fn ticket(&self, record: &[u8]) -> Option<Ticket> {
        let is_stub = self.flags & SPLIT != 0 && self.record_bytes() == STUB_BYTES;
        is_stub.then(|| Ticket::read_from_bytes(&record[HEADER_BYTES..STUB_BYTES]).ok())?
    }

    /// The record's offset as a reader of `stream` counts, if that reader wants it at all.
    #[inline]
    pub fn offset_in(&self, stream: StreamId) -> Option<Offset> {
        match stream {
            StreamId::LOG => (!self.is_mark()).then_some(Offset(self.position.0)),
            _ => (self.stream == stream).then_some(self.offset),
        }
    }

    /// Of the same record, had it neither key nor value.
    #[inline]
    pub(crate) fn hollow(self) -> Self {
        Self { value_bytes: 0, key_bytes: 0, flags: self.flags & !OF_CONTENT, ..self }
    }

    /// Of a record that tells only of its position.
    #[inline]
    pub(crate) fn hidden(self) -> Self {
        Self { position: self.position, stream: StreamId::HIDDEN, ..Self::new_zeroed() }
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
    pub fn ticket(&self) -> Option<Ticket> {
        self.header.ticket(self.bytes)
    }

    /// Appends the stub that stands for this record to `buffer`.
    #[inline]
    pub fn encode_stub(&self, buffer: &mut Vec<u8>, shard: ShardId, view: ViewNumber) {
        let (value_bytes, flags) =
            (size_of::<Ticket>() as u32, self.header.flags & !HAS_KEY | SPLIT);
        let header = Header { value_bytes, key_bytes: 0, flags, ..self.header };
        let ticket = Ticket { view, bytes: self.bytes.len() as u32, shard, ..Ticket::default() };
        buffer.extend_from_slice(header.as_bytes());
        buffer.extend_from_slice(ticket.as_bytes());
    }

    /// Appends to `buffer` the record that this stamped stub stands for. Only the key, the value and the extras
    /// come from the `payload`, so no client can break the log's order with it. One that is larger than its ticket has not been paid for.
    #[inline]
    pub fn bind(&self, payload: Option<Record>, buffer: &mut Vec<u8>) {
        let payload = payload.filter(|own| {
            self.ticket().is_some_and(|ticket| own.bytes.len() <= ticket.bytes as usize)
        });
        let Header { value_bytes, key_bytes, flags, .. } =
            payload.map_or(Header::new_zeroed(), |payload| payload.header);
        let flags = self.header.flags & (ENDS_ENTRY | EAGER) | flags & OF_CONTENT;
        buffer
            .extend_from_slice(Header { value_bytes, key_bytes, flags, ..self.header }.as_bytes());
        buffer.extend_from_slice(payload.map_or(&[], |payload| &payload.bytes[HEADER_BYTES..]));
    }

    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        (self.header.flags & HAS_KEY != 0)
            .then(|| &self.bytes[HEADER_BYTES..][..self.header.key_bytes as usize])
    }

    /// Empty if it is null.
    #[inline]
    pub fn value(&self) -> &'a [u8] {
        self.split_value().1
    }

    #[inline]
    pub fn extras(&self) -> Extras<'a> {
        Extras { encoded: self.split_value().0, is_null: self.header.flags & NULL != 0 }
    }

    /// To append it again.
    #[inline]
    pub fn draft(&self) -> Draft<'a> {
        Draft { extras: self.extras(), ..Draft::new(self.header.stream, self.key(), self.value()) }
    }

    #[inline]
    fn split_value(&self) -> (&'a [u8], &'a [u8]) {
        let area = &self.bytes[HEADER_BYTES + self.header.key_bytes as usize..];
        if self.header.flags & EXTENDED == 0 { (&[], area) } else { Extras::split(area) }
    }

    #[cold]
    fn check_extras(&self) -> Result<(), Malformed> {
        let (encoded, value) = self.split_value();
        if self.header.flags & NULL != 0 && !value.is_empty() {
            return Err(Malformed("a null value that has bytes"));
        }
        if self.header.flags & EXTENDED == 0 { Ok(()) } else { Extras::check(encoded) }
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
    pub extras: Extras<'a>,
}

impl<'a> Draft<'a> {
    #[inline]
    pub fn new(stream: StreamId, key: Option<&'a [u8]>, value: &'a [u8]) -> Self {
        Self { stream, key, value, extras: Extras::NONE }
    }

    /// With the extras.
    #[inline]
    pub fn value_bytes(&self) -> usize {
        self.extras.encoded.len() + self.value.len()
    }
}

/// Checks an entry against the limits.
#[inline]
pub fn check_entry<'a>(drafts: impl ExactSizeIterator<Item = Draft<'a>>) -> Result<(), Refusal> {
    let (records, mut bytes) = (drafts.len(), 0);
    for draft in drafts {
        let key_bytes = draft.key.map_or(0, <[u8]>::len);
        if draft.value_bytes() > VALUE_BYTES_MAX {
            return Err(Refusal::ValueTooLarge);
        }
        if key_bytes > KEY_BYTES_MAX {
            return Err(Refusal::KeyTooLarge);
        }
        bytes += key_bytes + draft.value_bytes();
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
            value_bytes: draft.value_bytes() as u32,
            key_bytes: key.len() as u16,
            flags: if draft.key.is_some() { HAS_KEY } else { 0 }
                | if draft.extras.encoded.is_empty() { 0 } else { EXTENDED }
                | if draft.extras.is_null { NULL } else { 0 }
                | if index + 1 == records { last_flags } else { 0 },
        };
        buffer.extend_from_slice(header.as_bytes());
        buffer.extend_from_slice(key);
        if !draft.extras.encoded.is_empty() {
            buffer.extend_from_slice(draft.extras.encoded);
        }
        buffer.extend_from_slice(draft.value);
    }
}

/// Makes the entry that `bytes` start with conditional on its first record getting `offset`.
pub fn set_condition(bytes: &mut [u8], offset: Offset) {
    let header = Header::parse(bytes).expect("the entry has just been encoded");
    Header { offset, flags: header.flags | CONDITIONAL, ..header }.store(bytes);
}

/// Has the entry that `bytes` start with go back to where a backup had it.
pub fn set_origin(bytes: &mut [u8], (position, timestamp): (Position, Timestamp)) {
    let header = Header::parse(bytes).expect("the entry has just been encoded");
    Header { position, timestamp, flags: header.flags | RESTORED, ..header }.store(bytes);
}
