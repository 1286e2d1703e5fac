//! What a session has news of.

use tailrace_wire::{RequestId, WriterId};

/// Something that can be waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Call(RequestId),
    Writer(WriterId),
    Reader(RequestId),
    /// For room for more of an extension's requests.
    Room,
    /// For any of the others.
    Any,
}
