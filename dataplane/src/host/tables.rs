//! The tables' machine, as one role among the log's.

use tailrace_dataplane_machines::{Machine, Peer};
use tailrace_tables::TableHost;
use tailrace_wire::control::{Directive, RolesReport};
use tailrace_wire::{Endpoint, Frame, Handled, LinkId, Malformed, Monotonic, Now, Outbox};

pub(super) struct TablesRole(pub TableHost);

impl Machine for TablesRole {
    fn calls(&self, wanted: &mut Vec<Endpoint>) {
        self.0.calls(wanted);
    }

    fn poll_dial(&mut self) -> Option<(Endpoint, LinkId)> {
        self.0.poll_dial()
    }

    fn handle_undialled(&mut self, ticket: LinkId) {
        self.0.handle_undialled(ticket);
    }

    fn handle_open(&mut self, link: LinkId, peer: Peer) {
        match peer {
            Peer::Dialled(ticket) => self.0.handle_dialled(link, ticket),
            Peer::Called(endpoint) => self.0.handle_called(link, endpoint),
            Peer::Node(_) => self.0.handle_visitor(link),
            Peer::Client | Peer::Joined(_) => {}
        }
    }

    fn handle_close(&mut self, link: LinkId, _: &mut dyn Outbox) {
        self.0.handle_close(link);
    }

    fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        self.0.handle_frame(link, frame, now, outbox).map(|()| Handled::Done)
    }

    fn handle_directive(&mut self, directive: &Directive, now: Now, outbox: &mut dyn Outbox) {
        self.0.handle_directive(directive, now, outbox);
    }

    fn report(&self, _: u32, report: &mut RolesReport) {
        self.0.report(report);
    }

    fn poll_news(&mut self) -> bool {
        self.0.poll_news()
    }

    fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        self.0.poll(now, outbox)
    }

    fn deadline(&self) -> Option<Monotonic> {
        self.0.deadline()
    }
}
