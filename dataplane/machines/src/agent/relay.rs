//! Joins a client's ring to a connection of its own to a role on another node.

use rustc_hash::FxHashMap;
use tailrace_wire::limits::MIB;
use tailrace_wire::{Frame, Handled, LinkId, Malformed, Now, Outbox};

use crate::{Machine, Peer};

const BACKLOG_BYTES_MAX: usize = MIB / 2;

#[derive(Default)]
pub struct Relay {
    other_end: FxHashMap<LinkId, LinkId>,
}

impl Machine for Relay {
    fn handle_open(&mut self, link: LinkId, peer: Peer) {
        if let Peer::Joined(other) = peer {
            self.other_end.insert(link, other);
        }
    }

    fn handle_close(&mut self, link: LinkId, outbox: &mut dyn Outbox) {
        self.other_end.remove(&link).into_iter().for_each(|other_end| outbox.close(other_end));
    }

    fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        _: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let &other = self.other_end.get(&link).ok_or(Malformed("a link that leads nowhere"))?;
        if outbox.backlog_bytes(other) >= BACKLOG_BYTES_MAX {
            return Ok(Handled::Later);
        }
        frame.pass_on(outbox.buffer(other));
        Ok(Handled::Done)
    }
}
