//! The unit of the index, in memory and on disk.

use tailrace_wire::Offset;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A block of a segment, and the last offset that one stream has in it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Extent {
    pub last: Offset,
    pub offset: u32,
    pub bytes: u32,
}
