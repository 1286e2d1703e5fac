//! What the server takes. A *caller* is a token, or without credentials everybody.

use std::time::Duration;

use tailrace_wire::limits::{KIB, MIB};

pub const CONNECTIONS_MAX: usize = 512;
/// Beyond those, so many at a time are answered once: `/health` as usual, and all else with a refusal.
pub const SPARE_CONNECTIONS_MAX: usize = 64;
pub const HEAD_BYTES_MAX: usize = 32 * KIB;
pub const BODY_BYTES_MAX: usize = 32 * MIB;
/// Of the bodies that are being received or carried out.
pub const CALLER_BODY_BYTES_MAX: usize = 96 * MIB;
pub const NODE_BODY_BYTES_MAX: usize = 256 * MIB;
/// A caller's further requests wait for their turn.
pub const CALLER_THREADS_MAX: usize = 16;
/// Answers that are sent as they are read.
pub const CALLER_READS_MAX: usize = 128;
/// A page of a lookup ends with the row that passes this.
pub const PAGE_BYTES_MAX: usize = 4 * MIB;

/// For a connection that has not proved any right.
pub const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);
/// For the next request's head, and for more of a body.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
