//! Blocks: the unit of checksumming in every file.
//!
//! ```text
//! 0          4        8          12        14      16         24        32
//! ┌──────────┬────────┬──────────┬─────────┬───────┬──────────┬─────────┬───────────┐
//! │ checksum │ length │ previous │ version │ flags │ location │ durable │ payload … │
//! └──────────┴────────┴──────────┴─────────┴───────┴──────────┴─────────┴───────────┘
//! ```
//!
//! - `checksum` is the CRC32C of the rest of the block, XORed with a [`Salt`].
//! - `length` counts the header, so zeros never parse as a block.
//! - `previous` is the checksum of the block before, so a block left over from a write that was
//!   cut never continues a newer one.
//! - `location` is where the block belongs, so an old or misdirected one is not believed.
//! - `durable` is how far the file was known to be synced when the block was made. It tells
//!   damage from a torn tail.
//!
//! Every format has this header and this checksum, so a block of a later one is told from damage.
//!
//! Blocks follow one another without a gap, except that after one with [`ENDS_WRITE`] the next
//! starts on a page boundary. No page is ever written twice while it holds live data, except to
//! repair it.
//!
//! A [`REPAIRED`] block replaces damaged ones, whose headers are lost. It bridges the chain: its
//! `durable` is where the next block starts, and its `previous` is the checksum that that one names.

use tailrace_uring::PAGE_BYTES;
use tailrace_wire::ClusterId;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::disk::{FORMAT_VERSION, FileId, StorageError};

const ENDS_WRITE: u16 = 1;
const REPAIRED: u16 = 2;

/// A byte's place among all that were ever written to a journal, or to a shard's segments.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(transparent)]
pub struct Location(pub u64);

impl Location {
    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

/// A place where a block may start, and the checksum of the block before it.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Mark {
    pub location: Location,
    pub previous: u32,
    zero: u32,
}

impl Mark {
    /// Past every block.
    pub const END: Self = Self::new(Location(u64::MAX), 0);

    pub const fn new(location: Location, previous: u32) -> Self {
        Self { location, previous, zero: 0 }
    }
}

/// Keeps a block of another cluster or another role from passing as ours.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Salt(u32);

impl Salt {
    pub fn new(cluster: ClusterId, role: &str) -> Self {
        Self(crc_fast::crc32_iscsi(&[cluster.as_bytes(), role.as_bytes()].concat()))
    }

    fn checksum(self, block: &[u8]) -> u32 {
        crc_fast::crc32_iscsi(&block[4..]) ^ self.0
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Header {
    pub checksum: u32,
    pub length: u32,
    pub previous: u32,
    version: u16,
    flags: u16,
    pub location: Location,
    pub durable: Location,
}

pub(crate) const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES == 32);

impl Header {
    pub fn new(at: Mark, durable: Location, ends_write: bool) -> Self {
        let flags = if ends_write { ENDS_WRITE } else { 0 };
        let Mark { location, previous, .. } = at;
        Self { checksum: 0, length: 0, previous, version: FORMAT_VERSION, flags, location, durable }
    }

    /// The header of a block that is part of no chain.
    pub fn lone(location: Location) -> Self {
        Self::new(Mark::new(location, 0), Location(0), false)
    }

    pub fn repaired(location: Location, next: Mark) -> Self {
        let header = Self::new(Mark::new(location, next.previous), next.location, true);
        Self { flags: header.flags | REPAIRED, ..header }
    }

    /// The format that it names, unless that is this one.
    pub fn other_format(&self) -> Option<u16> {
        Some(self.version).filter(|&version| version != FORMAT_VERSION)
    }

    pub fn continues(&self, at: Mark) -> bool {
        self.previous == at.previous || self.flags & REPAIRED != 0
    }

    /// Where the next block starts, unless a lap ends first.
    pub fn next(&self) -> Mark {
        let end = self.location.plus(self.length as usize);
        if self.flags & REPAIRED != 0 {
            Mark::new(self.durable.max(end), self.previous)
        } else if self.ends_write() {
            Mark::new(Location(end.0.next_multiple_of(PAGE_BYTES as u64)), self.checksum)
        } else {
            Mark::new(end, self.checksum)
        }
    }

    pub fn ends_write(&self) -> bool {
        self.flags & ENDS_WRITE != 0
    }

    /// Writes the header over the room left for it in `block`. Returns the checksum.
    pub fn seal(mut self, salt: Salt, block: &mut [u8]) -> u32 {
        self.length = u32::try_from(block.len()).expect("the limits keep a block below 4 GiB");
        block[..HEADER_BYTES].copy_from_slice(self.as_bytes());
        let checksum = salt.checksum(block);
        block[..4].copy_from_slice(checksum.as_bytes());
        checksum
    }

    /// Appends a whole block to `file`. Returns its length.
    pub fn append(self, salt: Salt, file: &mut Vec<u8>, payload: &[&[u8]]) -> usize {
        let start = file.len();
        file.resize(start + HEADER_BYTES, 0);
        payload.iter().for_each(|part| file.extend_from_slice(part));
        self.seal(salt, &mut file[start..]);
        file.len() - start
    }
}

/// A block whose checksum holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block<'a> {
    pub header: Header,
    pub payload: &'a [u8],
}

impl<'a> Block<'a> {
    /// The intact block that starts at `file[offset]` and belongs at `location`, if there is one.
    pub fn parse(salt: Salt, file: &'a [u8], offset: usize, location: Location) -> Option<Self> {
        Self::parse_if(salt, file, offset, location, |header| header.other_format().is_none())
    }

    /// Fails if the block there is intact and in another format. To take that for damage would lose it.
    pub fn check_format(
        salt: Salt,
        (id, file): (FileId, &'a [u8]),
        offset: usize,
        location: Location,
    ) -> Result<(), StorageError> {
        let other =
            Self::parse_if(salt, file, offset, location, |header| header.other_format().is_some());
        other.map_or(Ok(()), |block| Err(StorageError::Format(id, block.header.version)))
    }

    fn parse_if(
        salt: Salt,
        file: &'a [u8],
        offset: usize,
        location: Location,
        is_wanted: impl Fn(&Header) -> bool,
    ) -> Option<Self> {
        let bytes = file.get(offset..)?;
        let (header, _) = Header::read_from_prefix(bytes).ok()?;
        let block = bytes.get(..header.length as usize)?;
        let payload = block.get(HEADER_BYTES..)?;
        let intact = header.location == location
            && is_wanted(&header)
            && header.checksum == salt.checksum(block);
        intact.then_some(Self { header, payload })
    }
}
