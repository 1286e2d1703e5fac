//! What a broker is started with.

use tailrace_kafka_store::Listener;
use tailrace_wire::access::Digest;
use tailrace_wire::handshake::Secret;
use tailrace_wire::limits::{KIB, MIB, VALUE_BYTES_MAX};
use tailrace_wire::{ClusterId, NodeId};

#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster: ClusterId,
    pub node: NodeId,
    pub listener: Listener,
    /// With this, a connection has to show a token.
    pub digest: Option<fn(&Secret) -> Digest>,
    pub tuning: Tuning,
}

/// Sizes that only the simulator changes.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// A slot writes a checkpoint when its stream has this much more than twice the last.
    pub checkpoint_bytes: usize,
    /// Notes go into one entry until it has this much.
    pub entry_bytes: usize,
    pub piece_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { checkpoint_bytes: MIB, entry_bytes: 64 * KIB, piece_bytes: VALUE_BYTES_MAX }
    }
}
