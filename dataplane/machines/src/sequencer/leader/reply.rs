//! What working out the answer to a query comes to.

use tailrace_wire::{Message, Refusal, ViewNumber, encode};

/// An answer, or `None` if the query has to wait for entries that came after it.
pub(super) type Reply = Result<Option<Vec<u8>>, Refusal>;

pub(super) fn reply(view: ViewNumber, head: impl Message, payload: &[u8]) -> Reply {
    let mut frame = Vec::new();
    encode(&mut frame, view, &head, payload);
    Ok(Some(frame))
}
