//! A steward's client of the log: an ordinary session, on links that its host makes.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tailrace_client_machines::{Paths, Session};
use tailrace_wire::handshake::{Denial, Endpoint, Service};
use tailrace_wire::{ClientId, ClusterState, Epoch, Frame, LinkId, Malformed, Outbox, WriterId};

/// A part waits for the log for as long as it has its epoch.
const PATIENCE_TICKS: u32 = u32::MAX - 1;

pub(crate) struct Log {
    pub session: Session,
    /// The host's link for each of the session's, and the other way round.
    links: FxHashMap<LinkId, LinkId>,
    tickets: FxHashMap<LinkId, LinkId>,
    dials: VecDeque<(Endpoint, LinkId)>,
    unwanted: Vec<LinkId>,
    pub(super) owners: FxHashMap<WriterId, Epoch>,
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

    #[inline]
    fn backlog_bytes(&self, link: LinkId) -> usize {
        self.outbox.backlog_bytes(self.own(link))
    }

    fn close(&mut self, link: LinkId) {
        self.has_sent = true;
        self.outbox.close(self.own(link));
    }
}

impl Log {
    pub(super) fn new(cluster: Arc<ClusterState>) -> Self {
        let paths = Paths { locals: Vec::new(), direct: true };
        let session = Session::new(cluster, paths, PATIENCE_TICKS, ClientId(0));
        let (links, tickets, dials, unwanted, owners) = Default::default();
        Self { session, links, tickets, dials, unwanted, owners }
    }

    #[inline]
    pub(super) fn owner(&self, writer: WriterId) -> Option<Epoch> {
        self.owners.get(&writer).copied()
    }

    /// For a call of the session that sends. Returns whether it did.
    #[inline]
    pub(super) fn sending(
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
    pub(super) fn transmit(&mut self, outbox: &mut dyn Outbox) -> bool {
        let any = !self.unwanted.is_empty();
        self.unwanted.drain(..).for_each(|link| outbox.close(link));
        let has_sent = self.sending(outbox, Session::transmit);
        while let Some(dial) = self.session.poll_dial() {
            // The session must not hear of a state before the steward does.
            if dial.to.service != Service::Herald {
                self.dials.push_back((dial.to, dial.link));
            }
        }
        any | has_sent | !self.dials.is_empty()
    }

    #[inline]
    pub(super) fn poll_dial(&mut self) -> Option<(Endpoint, LinkId)> {
        self.dials.pop_front()
    }

    pub(super) fn handle_undialled(&mut self, ticket: LinkId) {
        self.session.handle_down(ticket, Denial::Other("no answer".into()));
    }

    pub(super) fn handle_open(&mut self, link: LinkId, ticket: LinkId) {
        self.links.insert(ticket, link);
        self.tickets.insert(link, ticket);
        self.unwanted.extend((!self.session.handle_up(ticket)).then_some(link));
    }

    pub(super) fn handle_close(&mut self, link: LinkId) {
        if let Some(ticket) = self.tickets.remove(&link) {
            self.links.remove(&ticket);
            self.handle_undialled(ticket);
        }
    }

    /// `None` if the link is not the session's.
    #[inline]
    pub(super) fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
    ) -> Option<Result<(), Malformed>> {
        Some(self.session.handle_frame(*self.tickets.get(&link)?, frame))
    }
}
