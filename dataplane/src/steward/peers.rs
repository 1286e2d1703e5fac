//! The links that a steward makes to others, its own included.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_wire::handshake::Endpoint;
use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::tables::Seat;
use tailrace_wire::{LinkId, Outbox};

const DEFERRED_BYTES: usize = 8 * KIB;
/// Nothing bounds removals but this. A link that is so far behind is closed.
const BACKLOG_BYTES_MAX: usize = 64 * MIB;

#[derive(Default)]
struct Peer {
    link: Option<LinkId>,
    /// Frames that nobody waits for. They leave behind the next one that somebody does.
    deferred: Vec<u8>,
}

impl Peer {
    /// What is lost here is swept up, since the next link's opening tells of the loss.
    #[inline]
    fn flush(&mut self, outbox: &mut dyn Outbox) {
        match self.link.filter(|_| !self.deferred.is_empty()) {
            Some(link) if outbox.backlog_bytes(link) > BACKLOG_BYTES_MAX => outbox.close(link),
            Some(link) => outbox.buffer(link).extend_from_slice(&self.deferred),
            None => {}
        }
        self.deferred.clear();
    }
}

#[derive(Default)]
pub(crate) struct Peers(BTreeMap<Seat, Peer>);

impl Peers {
    pub(super) fn want(&mut self, seats: BTreeSet<Seat>) {
        self.0.retain(|seat, _| seats.contains(seat));
        seats.into_iter().for_each(|seat| _ = self.0.entry(seat).or_default());
    }

    pub(super) fn calls(&self) -> Vec<Endpoint> {
        self.0.keys().map(|seat| seat.endpoint()).collect()
    }

    /// Returns whether it is one of its links.
    pub(super) fn handle_open(&mut self, link: LinkId, endpoint: Endpoint) -> bool {
        let peer = self.0.iter_mut().find(|(seat, _)| seat.endpoint() == endpoint);
        peer.map(|(_, peer)| peer.link = Some(link)).is_some()
    }

    pub(super) fn handle_close(&mut self, link: LinkId) -> bool {
        self.0.values_mut().any(|peer| peer.link.take_if(|own| *own == link).is_some())
    }

    #[inline]
    pub(super) fn has(&self, link: LinkId) -> bool {
        self.0.values().any(|peer| peer.link == Some(link))
    }

    #[inline]
    pub fn link(&self, seat: Seat) -> Option<LinkId> {
        self.0.get(&seat)?.link
    }

    /// Sends the frames that `write` appends. Returns false if there is no link.
    #[inline]
    pub fn send(
        &mut self,
        seat: Seat,
        outbox: &mut dyn Outbox,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> bool {
        let Some(peer @ &mut Peer { link: Some(link), .. }) = self.0.get_mut(&seat) else {
            return false;
        };
        write(outbox.buffer(link));
        peer.flush(outbox);
        true
    }

    #[inline]
    pub fn defer(&mut self, seat: Seat, frame: &[u8], outbox: &mut dyn Outbox) {
        let Some(peer) = self.0.get_mut(&seat) else { return };
        peer.deferred.extend_from_slice(frame);
        if peer.deferred.len() >= DEFERRED_BYTES {
            peer.flush(outbox);
        }
    }

    pub(super) fn flush(&mut self, outbox: &mut dyn Outbox) {
        self.0.values_mut().for_each(|peer| peer.flush(outbox));
    }
}
