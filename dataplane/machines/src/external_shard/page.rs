//! A page, as an external store keeps it.
//!
//! ```text
//! 0          4        8         10      12     14     16        24         32      40
//! ┌──────────┬────────┬─────────┬───────┬──────┬──────┬─────────┬──────────┬───────┐
//! │ checksum │ "TLPG" │ version │ shard │ part │ more │ cluster │ sequence │ epoch │
//! └──────────┴────────┴─────────┴───────┴──────┴──────┴─────────┴──────────┴───────┘
//! 40     48      56          64          72               80     88      96
//! ┌──────┬───────┬───────────┬───────────┬────────────────┬──────┬───────┬───────────┐
//! │ from │ until │ entry_end │ timestamp │ highest_stream │ kept │ floor │ records … │
//! └──────┴───────┴───────────┴───────────┴────────────────┴──────┴───────┴───────────┘
//! ```
//!
//! `checksum` is the CRC-32C of all that follows it. The first three fields are the same in every
//! version. The page has all the shard's records from `from` to below `until`. The fields after
//! those are of the whole shard so far, so the last page is all that an external shard has to load.
//!
//! A record that is too large for a page is cut into parts, numbered from 0. All but the last have
//! a nonzero `more` and cover no position, so those of an external shard that died half way do no
//! harm.

use std::ops::Range;

use tailrace_wire::external_store::Sequence;
use tailrace_wire::record::{Record, Records};
use tailrace_wire::{ClusterId, Malformed, Position, ShardId, StateVersion, StreamId, Timestamp};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const MAGIC: [u8; 4] = *b"TLPG";
const VERSION: u16 = 1;

/// How far the shard has been trimmed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub(super) struct Cut {
    /// Earlier pages may be purged. A later one that is missing has been lost.
    pub kept: Sequence,
    /// Every record below this is dead.
    pub floor: Position,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Head {
    pub checksum: u32,
    pub magic: [u8; 4],
    pub version: u16,
    pub shard: ShardId,
    pub part: u16,
    pub more: u16,
    pub cluster: ClusterId,
    pub sequence: Sequence,
    /// The state that made its writer the external shard.
    pub epoch: StateVersion,
    pub from: Position,
    pub until: Position,
    /// The last end of an entry, up to `until`.
    pub entry_end: Position,
    pub timestamp: Timestamp,
    pub highest_stream: StreamId,
    pub cut: Cut,
}

pub(super) const HEAD_BYTES: usize = size_of::<Head>();
const _: () = assert!(HEAD_BYTES == 96);

impl Head {
    /// Stands for the pages of a shard that begins at `start`, while there are none.
    pub fn blank(cluster: ClusterId, shard: ShardId, start: Position) -> Self {
        Self {
            magic: MAGIC,
            version: VERSION,
            shard,
            cluster,
            from: start,
            until: start,
            entry_end: start,
            cut: Cut { kept: Sequence(1), floor: start },
            ..Self::new_zeroed()
        }
    }

    pub fn encode(&self, records: &[u8], buffer: &mut Vec<u8>) {
        let start = buffer.len();
        buffer.extend_from_slice(self.as_bytes());
        buffer.extend_from_slice(records);
        let (sum, rest) = buffer[start..].split_at_mut(4);
        sum.copy_from_slice(checksum(rest).as_bytes());
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, bytes) as u32
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    /// It is missing, damaged, or not this shard's.
    Unreadable,
    OtherVersion,
}

#[derive(Debug)]
pub(super) struct Page {
    pub head: Head,
    pub records: Vec<u8>,
}

impl Page {
    /// `own` is any head of the shard.
    pub fn decode(bytes: &[u8], sequence: Sequence, own: &Head) -> Result<Self, Flaw> {
        let (head, records) = Head::read_from_prefix(bytes).map_err(|_| Flaw::Unreadable)?;
        if head.magic != MAGIC || head.checksum != checksum(&bytes[4..]) {
            return Err(Flaw::Unreadable);
        }
        if head.version != VERSION {
            return Err(Flaw::OtherVersion);
        }
        let is_sound = (head.cluster, head.shard, head.sequence)
            == (own.cluster, own.shard, sequence)
            && head.from.max(head.entry_end) <= head.until
            && head.cut.kept <= sequence;
        is_sound.then(|| Self { head, records: records.into() }).ok_or(Flaw::Unreadable)
    }
}

/// Checks that `records` are whole, in order, and among `positions`.
pub(super) fn check(records: &[u8], positions: Range<Position>) -> Result<(), Malformed> {
    let follow = |next, record: Result<Record, Malformed>| {
        let header = record?.header;
        let fits = (next..positions.end).contains(&header.position) && !header.is_mark();
        fits.then_some(header.position.next()).ok_or(Malformed("a record out of its place"))
    };
    Records(records).try_fold(positions.start, follow).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(head: Head) -> Vec<u8> {
        let mut bytes = Vec::new();
        Head { sequence: Sequence(7), ..head }.encode(b"records", &mut bytes);
        bytes
    }

    #[test]
    fn a_page_is_read_only_whole_and_in_its_own_place() {
        let own = Head::blank(ClusterId(1), ShardId(2), Position(3));
        let flaw = |bytes: &[u8], sequence| Page::decode(bytes, Sequence(sequence), &own).err();
        let bytes = encoded(own);
        assert_eq!(Page::decode(&bytes, Sequence(7), &own).unwrap().records, b"records");
        assert_eq!(bytes[4..12], *b"TLPG\x01\0\x02\0");
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert_eq!([flaw(&flipped, 7), flaw(&bytes[..at], 7)], [Some(Flaw::Unreadable); 2]);
        }
        assert_eq!(flaw(&bytes, 8), Some(Flaw::Unreadable));
        assert_eq!(flaw(&encoded(Head { shard: ShardId(1), ..own }), 7), Some(Flaw::Unreadable));
        assert_eq!(flaw(&encoded(Head { version: 2, ..own }), 7), Some(Flaw::OtherVersion));
    }
}
