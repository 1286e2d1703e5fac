//! Which cursors have a live reader. Only the leader knows, and readers tell each new one again.

use std::collections::BTreeMap;

use tailrace_wire::limits::{CURSORS_MAX, stream_name};
use tailrace_wire::message::ClaimCursor;
use tailrace_wire::{Claim, LinkId, Refusal, StreamId};

#[derive(Default)]
pub(super) struct CursorReaders(BTreeMap<(StreamId, Box<str>), (Claim, LinkId)>);

impl CursorReaders {
    pub fn handle_claim(
        &mut self,
        link: LinkId,
        (ClaimCursor { stream, reader, is_reading, .. }, name): (ClaimCursor, &[u8]),
    ) -> Result<(), Refusal> {
        let cursor = (stream, stream_name(name).or(Err(Refusal::BadCursorName))?.into());
        match (self.0.get(&cursor), is_reading != 0) {
            (Some(&(other, _)), true) if other != reader => return Err(Refusal::CursorInUse),
            (Some(&(other, _)), false) if other != reader => {}
            (None, true) if self.0.len() >= CURSORS_MAX => return Err(Refusal::TooManyCursors),
            (_, true) => _ = self.0.insert(cursor, (reader, link)),
            (_, false) => _ = self.0.remove(&cursor),
        }
        Ok(())
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.0.retain(|_, &mut (_, own)| own != link);
    }
}
