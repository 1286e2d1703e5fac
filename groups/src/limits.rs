//! A group's limits and times. Every worker has to come to the same state, so all but the first two are part of the format.

/// Leaves room for the rest of the name of the group's stream.
pub const NAME_BYTES_MAX: usize = 200;
/// Of a refusal's reason, in a dead letter.
pub const REASON_BYTES_MAX: usize = 1024;

pub const MILLISECOND_NS: u64 = 1_000_000;
pub const SECOND_NS: u64 = 1000 * MILLISECOND_NS;

/// Records that the group has admitted, and that are neither done nor dead.
pub const OPEN_MAX: u64 = 65_536;
/// Records of one claim.
pub const CLAIM_MAX: usize = 4096;
/// Further workers take records too, but nobody counts them or notices their silence.
pub const MEMBERS_MAX: usize = 4096;
/// A worker appends some command at least this often.
pub const HEARTBEAT_NS: u64 = 2 * SECOND_NS;
/// A worker that has appended nothing for this long has died.
pub const SILENCE_NS: u64 = 10 * SECOND_NS;
/// The backoff doubles this often at most.
pub const DOUBLINGS_MAX: u32 = 6;
