//! A session inside a node's core, on links that the core makes and numbers.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tailrace_wire::handshake::Denial;
use tailrace_wire::{ClusterState, Endpoint, Frame, LinkId, Malformed, Outbox, Service};

use crate::{Paths, Session};

/// It never gives up: whoever owns it knows when to stop waiting.
const PATIENCE_TICKS: u32 = u32::MAX - 1;

pub struct HostedSession {
    pub session: Session,
    /// The host's link for each of the session's, and the other way round.
    links: FxHashMap<LinkId, LinkId>,
    tickets: FxHashMap<LinkId, LinkId>,
    dials: VecDeque<(Endpoint, LinkId)>,
    unwanted: Vec<LinkId>,
}

/// The host's outbox, by the session's ids.
struct Translated<'a> {
    links: &'a FxHashMap<LinkId, LinkId>,
    outbox: &'a mut dyn Outbox,
    has_sent: bool,
}

impl Translated<'_> {
    #[inline]
    fn own(&self, link: LinkId) -> LinkId {
        self.links.get(&link).copied().unwrap_or(LinkId(0))
    }
}

impl Outbox for Translated<'_> {
    #[inline]
    fn buffer(&mut self, link: LinkId) -> &mut Vec<u8> {
        self.has_sent = true;
        self.outbox.buffer(self.own(link))
    }

    fn write(&mut self, link: LinkId, parts: &[&[u8]]) {
        self.has_sent = true;
        self.outbox.write(self.own(link), parts);
    }

    #[inline]
    fn backlog_bytes(&self, link: LinkId) -> usize {
        self.outbox.backlog_bytes(self.own(link))
    }

    fn close(&mut self, link: LinkId) {
        self.has_sent = true;
        self.outbox.close(self.own(link));
    }
}

impl HostedSession {
    pub fn new(cluster: Arc<ClusterState>) -> Self {
        let paths = Paths { locals: Vec::new(), direct: true };
        let session = Session::new(cluster, paths, PATIENCE_TICKS, ());
        let (links, tickets, dials, unwanted) = Default::default();
        Self { session, links, tickets, dials, unwanted }
    }

    /// For a call of the session that sends. Returns whether it did.
    #[inline]
    pub fn sending(
        &mut self,
        outbox: &mut dyn Outbox,
        send: impl FnOnce(&mut Session, &mut dyn Outbox),
    ) -> bool {
        let mut translated = Translated { links: &self.links, outbox, has_sent: false };
        send(&mut self.session, &mut translated);
        translated.has_sent
    }

    /// Returns whether there was anything to send or to dial.
    #[inline]
    pub fn transmit(&mut self, outbox: &mut dyn Outbox) -> bool {
        let any = !self.unwanted.is_empty();
        self.unwanted.drain(..).for_each(|link| outbox.close(link));
        let has_sent = self.sending(outbox, Session::transmit);
        while let Some(dial) = self.session.poll_dial() {
            // The session must not hear of a state before its owner does.
            if dial.to.service != Service::StateWatch {
                self.dials.push_back((dial.to, dial.link));
            }
        }
        any | has_sent | !self.dials.is_empty()
    }

    #[inline]
    pub fn poll_dial(&mut self) -> Option<(Endpoint, LinkId)> {
        self.dials.pop_front()
    }

    pub fn handle_undialled(&mut self, ticket: LinkId) {
        self.session.handle_down(ticket, Denial::Other("no answer".into()));
    }

    pub fn handle_open(&mut self, link: LinkId, ticket: LinkId) {
        self.links.insert(ticket, link);
        self.tickets.insert(link, ticket);
        self.unwanted.extend((!self.session.handle_up(ticket)).then_some(link));
    }

    pub fn handle_close(&mut self, link: LinkId) {
        if let Some(ticket) = self.tickets.remove(&link) {
            self.links.remove(&ticket);
            self.handle_undialled(ticket);
        }
    }

    /// `None` if the link is not the session's.
    #[inline]
    pub fn handle_frame(&mut self, link: LinkId, frame: Frame) -> Option<Result<(), Malformed>> {
        Some(self.session.handle_frame(*self.tickets.get(&link)?, frame))
    }
}
