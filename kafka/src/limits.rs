//! The limits that a client of Kafka's protocol can meet, beside the log's own. `docs/kafka.md` lists them.

use std::ops::RangeInclusive;

use tailrace_wire::limits::{KIB, MIB};

pub const CONNECTIONS_MAX: usize = 16_384;
pub const REQUEST_BYTES_MAX: usize = 16 * MIB;
/// Until a connection has shown its token.
pub const STRANGER_REQUEST_BYTES_MAX: usize = 16 * KIB;
/// The items of one list in a request, and the fields of a whole request.
pub const LIST_ITEMS_MAX: usize = 65_536;
pub const REQUEST_FIELDS_MAX: usize = 500_000;
/// All that the connections of one broker have yet to be served, or to read.
pub const BUFFERED_BYTES_MAX: usize = 512 * MIB;
/// What a batch's records unpack to.
pub const BATCH_BYTES_MAX: usize = 4 * MIB;
/// The records in the answer to one fetch.
pub const FETCH_BYTES_MAX: usize = 4 * MIB;

/// Of a group, an instance or a protocol.
pub const NAME_BYTES_MAX: usize = 255;
pub const OFFSET_METADATA_BYTES_MAX: usize = 4 * KIB;
pub const GROUPS_IN_A_SLOT_MAX: usize = 8192;
pub const MEMBERS_MAX: usize = 4096;
/// What the members of a group say of themselves, and what its leader gives them. Both are stored in one entry.
pub const MEMBER_BYTES_MAX: usize = 2 * MIB;
pub const ASSIGNMENT_BYTES_MAX: usize = MIB;
pub const SESSION_TIMEOUTS_MS: RangeInclusive<i32> = 500..=3_600_000;

pub(crate) const MS: u64 = 1_000_000;
