//! Every limit of the log that a user can meet. `docs/reference.md` lists them.

use crate::Refusal;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

pub const VALUE_BYTES_MAX: usize = MIB;
pub const KEY_BYTES_MAX: usize = KIB;
/// The keys and values of one atomic entry, together.
pub const ENTRY_BYTES_MAX: usize = 4 * MIB;
pub const ENTRY_RECORDS_MAX: usize = 65_536;
pub const STREAM_NAME_BYTES_MAX: usize = 255;
pub const STREAMS_MAX: usize = 65_536;
pub const CURSORS_MAX: usize = 65_536;
/// Writers that are open at once.
pub const WRITERS_MAX: usize = 65_536;
/// Entries that a writer has sent and not yet seen complete.
pub const ENTRIES_IN_FLIGHT_MAX: usize = 16_384;
/// Reads that are open at once on one shard replica.
pub const SUBSCRIPTIONS_MAX: usize = 16_384;
/// Clients' connections to one node, rings included, if its limit of open files allows as many.
pub const LINKS_MAX: usize = 65_536;
/// Rings to one node. Each takes shared memory.
pub const RINGS_MAX: usize = 512;
/// Clients' RDMA links to one node. Each takes locked memory.
pub const RDMA_LINKS_MAX: usize = 4096;
pub const NODES_MAX: usize = 100;
pub const TOKENS_MAX: usize = 1024;
/// Of one token.
pub const PREFIXES_MAX: usize = 16;
/// In bytes a second.
pub const RATE_MIN: u64 = 1000;
pub const TIME_RESETS_MAX: usize = 256;
/// Connections to one node that have not finished their handshake.
pub const STRANGERS_MAX: usize = 256;
pub const SHARDS_MAX: usize = 256;
/// f, the number of nodes that may be lost.
pub const FAULTS_MAX: usize = 3;
pub const SEQUENCERS_MAX: usize = FAULTS_MAX + 1;

pub(crate) const RECORD_HEADER_BYTES: usize = 40;
/// The records of one append message, headers included: enough for the largest entry.
pub const APPEND_BYTES_MAX: usize = ENTRY_BYTES_MAX + ENTRY_RECORDS_MAX * RECORD_HEADER_BYTES;
/// A whole frame. What one sender has batched, plus one largest append, stays below it.
pub const FRAME_BYTES_MAX: usize = 9 * MIB;

/// Checks that `name` may name a stream.
pub fn stream_name(name: &[u8]) -> Result<&str, Refusal> {
    str::from_utf8(name)
        .ok()
        .filter(|name| (1..=STREAM_NAME_BYTES_MAX).contains(&name.len()))
        .filter(|name| !name.chars().any(char::is_control))
        .ok_or(Refusal::BadStreamName)
}

/// Whether the stream belongs to Tailrace itself, and so is hidden from users.
pub fn is_system_stream(name: &str) -> bool {
    name.starts_with('_')
}
