//! What workers append to their group's stream. Each record's value is one command, in format 1.
//!
//! ```text
//! 0        4      8        16         24         32
//! ┌────────┬──────┬────────┬──────────┬──────────┬────────┐
//! │ format │ kind │ worker │ sequence │ clock_ns │ body … │
//! └────────┴──────┴────────┴──────────┴──────────┴────────┘
//!
//! 1 heartbeat    nothing
//! 2 leave        nothing
//! 3 configure    │ Settings │
//! 4 admit        │ after: 8 │ first: 8 │ count: 8 │ key hash: 8 … │
//! 5 claim        │ count: 8 │
//! 6 settle       │ verdict: 8 │ nanoseconds: 8 │ Span: 24 … │
//! 7 checkpoint   │ as_of: 8 │ part: 4 │ parts: 4 │ bytes … │
//! ```
//!
//! A worker may append a command twice. Only a second claim has an effect, and its worker gives those records back.

use tailrace_wire::{Malformed, Offset, items, take};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ids::{KeyHash, Lease, Sequence, WorkerId};
use crate::settings::Settings;

const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Head {
    pub worker: WorkerId,
    pub sequence: Sequence,
    /// The group's clock has got this far at least, by what the worker's own has counted.
    pub clock_ns: u64,
}

/// Records with consecutive offsets, under one lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Span {
    pub lease: Lease,
    pub from: Offset,
    pub until: Offset,
}

impl Span {
    /// Takes each record once, however often it is named.
    pub fn covering(records: impl IntoIterator<Item = (Lease, Offset)>) -> Vec<Self> {
        let (mut records, mut spans) = (Vec::from_iter(records), Vec::<Self>::new());
        records.sort_unstable();
        for (lease, offset) in records {
            match spans.last_mut() {
                Some(last) if last.lease == lease && last.until >= offset => {
                    last.until = offset.next()
                }
                _ => spans.push(Self { lease, from: offset, until: offset.next() }),
            }
        }
        spans
    }
}

/// Tells the group of its source's next records, so that its state needs nothing but commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission {
    /// The source has no records from here to below `first`.
    pub after: Offset,
    pub first: Offset,
    pub count: u64,
    /// One for each record, if the group is ordered.
    pub keys: Vec<KeyHash>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    /// It is due again after so many nanoseconds, or else after the group's backoff.
    Refused(Option<u64>),
    /// The lease lasts at least so many nanoseconds from now, or else the group's wait.
    Extended(Option<u64>),
    /// The attempt does not count.
    Released,
    /// The same entry has their dead letters. It needs no lease.
    Dead,
    /// The source no longer has them.
    Absent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command<'a> {
    Heartbeat,
    Leave,
    Configure(Settings),
    Admit(Admission),
    Claim(u64),
    Settle(Verdict, Vec<Span>),
    /// A part of the state that the commands below `as_of` have made. One entry has all parts.
    Checkpoint {
        as_of: Offset,
        part: u32,
        parts: u32,
        bytes: &'a [u8],
    },
}

impl<'a> Command<'a> {
    pub fn encode(&self, head: Head) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64);
        let mut put = |kind: u32, body: &[&[u8]]| {
            bytes.extend_from_slice([FORMAT, kind].as_bytes());
            bytes.extend_from_slice(head.as_bytes());
            body.iter().for_each(|part| bytes.extend_from_slice(part));
        };
        match self {
            Self::Heartbeat => put(1, &[]),
            Self::Leave => put(2, &[]),
            Self::Configure(settings) => {
                put(3, &[]);
                settings.encode(&mut bytes);
            }
            Self::Admit(Admission { after, first, count, keys }) => {
                put(4, &[[after.0, first.0, *count].as_bytes(), keys.as_bytes()])
            }
            Self::Claim(count) => put(5, &[count.as_bytes()]),
            Self::Settle(verdict, spans) => {
                put(6, &[verdict.encode().as_bytes(), spans.as_bytes()])
            }
            Self::Checkpoint { as_of, part, parts, bytes } => {
                put(7, &[as_of.as_bytes(), [*part, *parts].as_bytes(), bytes])
            }
        }
        bytes
    }

    /// To skip what it does not know would make one worker's state differ from another's.
    pub fn decode(mut bytes: &'a [u8]) -> Result<(Head, Self), Malformed> {
        let body = &mut bytes;
        let (label, head) = (take::<[u32; 2]>(body)?, take(body)?);
        let command = match label {
            [FORMAT, 1] => Self::Heartbeat,
            [FORMAT, 2] => Self::Leave,
            [FORMAT, 3] => Self::Configure(Settings::decode(body)?),
            [FORMAT, 4] => {
                let (after, first, count) = (take(body)?, take(body)?, take(body)?);
                Self::Admit(Admission { after, first, count, keys: items(body)?.collect() })
            }
            [FORMAT, 5] => Self::Claim(take(body)?),
            [FORMAT, 6] => Self::Settle(Verdict::decode(take(body)?)?, items(body)?.collect()),
            [FORMAT, 7] => {
                let (as_of, [part, parts]) = (take(body)?, take::<[u32; 2]>(body)?);
                Self::Checkpoint { as_of, part, parts, bytes: body }
            }
            _ => return Err(Malformed("a group's command of a later release")),
        };
        Ok((head, command))
    }
}

impl Verdict {
    fn encode(self) -> [u64; 2] {
        match self {
            Self::Done => [1, 0],
            Self::Refused(None) => [2, 0],
            Self::Refused(Some(ns)) => [3, ns],
            Self::Extended(None) => [4, 0],
            Self::Extended(Some(ns)) => [5, ns],
            Self::Released => [6, 0],
            Self::Dead => [7, 0],
            Self::Absent => [8, 0],
        }
    }

    fn decode([code, ns]: [u64; 2]) -> Result<Self, Malformed> {
        Ok(match code {
            1 => Self::Done,
            2 => Self::Refused(None),
            3 => Self::Refused(Some(ns)),
            4 => Self::Extended(None),
            5 => Self::Extended(Some(ns)),
            6 => Self::Released,
            7 => Self::Dead,
            8 => Self::Absent,
            _ => return Err(Malformed("a group's verdict of a later release")),
        })
    }
}
