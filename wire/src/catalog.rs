//! The catalog of streams and cursors, as it travels.
//!
//! ```text
//! amendment       │ kind: 8 │ two numbers: 16 │ name … │
//! listed stream   │ Listed │ Name of the stream │ Name of the cursor that is furthest behind │
//! listed cursor   │ ListedCursor │ Name │
//! Name            │ length: 1 │ text … │
//! ```

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Malformed, Offset, StreamId, Timestamp, limits, take, take_bytes};

/// Records past either limit are trimmed. Zero is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Retention {
    pub age_ns: u64,
    pub bytes: u64,
}

/// A change to what the catalog says of one stream. The whole log can only have cursors,
/// advance, and have its time reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amendment<'a> {
    Create(&'a str),
    Delete,
    /// What a cursor has yet to pass goes once it has.
    Trim(Offset),
    Retain(Retention),
    SetCursor(&'a str, Offset),
    DeleteCursor(&'a str),
    /// For a restore: the next offset, or the log's next position, is at least this.
    Advance(Offset),
    /// No record so far counts as later than this. Only the leader makes it.
    ResetTime(Timestamp),
}

/// While the log has a cursor whose name starts so, no trim takes effect and no stream is deleted.
/// The leader deletes such a cursor if it stands still for a minute.
pub const BACKUP_CURSOR: &str = "_backup-";
/// A restore makes and deletes this stream, with the last id that one had, so that no new stream takes that.
pub const RESTORE_STOPGAP: &str = "_restore";

impl<'a> Amendment<'a> {
    pub fn decode(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        Ok(match take::<[u64; 3]>(&mut bytes)? {
            [1, ..] => Self::Create(name(bytes)?),
            [2, ..] => Self::Delete,
            [3, before, _] => Self::Trim(Offset(before)),
            [4, age_ns, bytes] => Self::Retain(Retention { age_ns, bytes }),
            [5, offset, _] => Self::SetCursor(name(bytes)?, Offset(offset)),
            [6, ..] => Self::DeleteCursor(name(bytes)?),
            [7, offset, _] => Self::Advance(Offset(offset)),
            [8, time, _] => Self::ResetTime(Timestamp(time)),
            _ => return Err(Malformed("an amendment of an unknown kind")),
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let (head, name): ([u64; 3], _) = match *self {
            Self::Create(name) => ([1, 0, 0], name),
            Self::Delete => ([2, 0, 0], ""),
            Self::Trim(before) => ([3, before.0, 0], ""),
            Self::Retain(Retention { age_ns, bytes }) => ([4, age_ns, bytes], ""),
            Self::SetCursor(name, offset) => ([5, offset.0, 0], name),
            Self::DeleteCursor(name) => ([6, 0, 0], name),
            Self::Advance(offset) => ([7, offset.0, 0], ""),
            Self::ResetTime(time) => ([8, time.0, 0], ""),
        };
        [head.as_bytes(), name.as_bytes()].concat()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Listed {
    pub stream: StreamId,
    pub first: Offset,
    pub next: Offset,
    /// Of the records between those, with their headers.
    pub bytes: u64,
    pub retention: Retention,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ListedCursor {
    pub stream: StreamId,
    pub offset: Offset,
    /// Of its stream.
    pub next: Offset,
}

/// The name of a stream or a cursor, from a peer or a disk.
pub fn name(bytes: &[u8]) -> Result<&str, Malformed> {
    limits::stream_name(bytes).map_err(|_| Malformed("a name is not valid"))
}

pub fn put_name(buffer: &mut Vec<u8>, name: Option<&str>) {
    let name = name.unwrap_or_default();
    buffer.push(u8::try_from(name.len()).expect("a name is checked where it comes in"));
    buffer.extend_from_slice(name.as_bytes());
}

pub fn take_optional_name<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a str>, Malformed> {
    match take::<u8>(bytes)? {
        0 => Ok(None),
        length => name(take_bytes(bytes, length.into())?).map(Some),
    }
}

pub fn take_name<'a>(bytes: &mut &'a [u8]) -> Result<&'a str, Malformed> {
    take_optional_name(bytes)?.ok_or(Malformed("a name is missing"))
}
