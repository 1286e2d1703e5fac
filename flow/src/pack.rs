//! The records of an inbox. Each is a *pack* of items from one channel.
//!
//! ```text
//! pack     │ format: 4 │ channel: 4 │ Sent: 16 │ item … │
//! item     │ length: 4 │ time: 8 │ watermark: 8 │ JSON … │
//!   or     │ 0xffffffff │ Signal: 24 │
//! ```
//!
//! A record has its sender's watermark with it, so where a pack ends makes no record late.

use tailrace_wire::limits::KIB;
use tailrace_wire::{Edition, Malformed, take, take_bytes};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const FORMAT: u32 = 1;
const SIGNAL: u32 = u32::MAX;
pub(crate) const HEAD_BYTES: usize = size_of::<Head>();
/// With a key and a head it still fits a record of the log, in a pack or in a checkpoint.
pub(crate) const RECORD_BYTES_MAX: usize = 1020 * KIB;

/// All that has gone through a channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Sent {
    pub bytes: u64,
    pub records: u64,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Head {
    format: u32,
    pub channel: u32,
    /// With this pack.
    pub sent: Sent,
}

/// How far a task has got. It states a situation, so to send it twice does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Signal {
    /// The windows that end here or earlier are closed.
    pub watermark: i64,
    /// Of the logic that made what follows. On a channel that is 0, unless it is a marker.
    pub edition: Edition,
    /// The last drain that it has finished.
    pub drains: u32,
    pub is_idle: u32,
}

const _: () = assert!(HEAD_BYTES == 24 && size_of::<Signal>() == 24);

impl Default for Signal {
    fn default() -> Self {
        Self { watermark: i64::MIN, edition: Edition(0), drains: 0, is_idle: 0 }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Item<'a> {
    Record { time: i64, watermark: i64, json: &'a [u8] },
    Signal(Signal),
}

impl Head {
    pub fn new(channel: u32, sent: Sent) -> Self {
        Self { format: FORMAT, channel, sent }
    }

    pub fn take(bytes: &mut &[u8]) -> Result<Self, Malformed> {
        let head = take(bytes).ok().filter(|head: &Self| head.format == FORMAT);
        head.ok_or(Malformed("a flow's record in a format that this version lacks"))
    }
}

impl<'a> Item<'a> {
    #[inline]
    pub fn put(&self, buffer: &mut Vec<u8>) {
        match self {
            &Self::Record { time, watermark, json } => {
                buffer.extend_from_slice((json.len() as u32).as_bytes());
                buffer.extend_from_slice([time, watermark].as_bytes());
                buffer.extend_from_slice(json);
            }
            Self::Signal(signal) => {
                buffer.extend_from_slice(SIGNAL.as_bytes());
                buffer.extend_from_slice(signal.as_bytes());
            }
        }
    }

    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        Ok(match take(bytes)? {
            SIGNAL => Self::Signal(take(bytes)?),
            length => match take::<[i64; 2]>(bytes)? {
                // Windows must be able to reckon with it.
                [time, _] if time.unsigned_abs() >> 60 != 0 => return Err(Malformed("not a time")),
                [time, watermark] => {
                    Self::Record { time, watermark, json: take_bytes(bytes, length as usize)? }
                }
            },
        })
    }
}
