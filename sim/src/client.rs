//! A client process: a real session, driven by a workload or by a test.

use std::collections::BTreeMap;

use tailrace_client_machines::Paths;
use tailrace_dataplane_machines::Peer;
use tailrace_tables_session::{ClientId, Session, TableCalls};
use tailrace_wire::handshake::Denial;
use tailrace_wire::{Endpoint, Frame, Handled, LinkId, Malformed, NodeId, Outbox};

use crate::dial::Caller;
use crate::flows::Crew;
use crate::net::{Port, Receiver};
use crate::tables::User;
use crate::workload::Workload;
use crate::world::{MS, Party, World};

const TICK: u64 = 100 * MS;

pub(crate) struct Client {
    session: Session,
    paths: Paths,
    patience_ticks: u32,
    /// How often it has crashed.
    pub life: u32,
    next_tick: u64,
    pub workload: Option<Workload>,
    pub user: Option<User>,
    pub crew: Crew,
    /// What has come on each link that bypasses the session.
    bare: BTreeMap<LinkId, Vec<u8>>,
}

fn client_id(party: Party, life: u32) -> ClientId {
    ClientId((party as u64) << 32 | u64::from(life))
}

impl Receiver for Client {
    fn frame(&mut self, link: LinkId, frame: Frame, _: &mut Port) -> Result<Handled, Malformed> {
        match self.bare.get_mut(&link) {
            Some(received) => received.extend_from_slice(frame.bytes()),
            None => self.session.handle_frame(link, frame)?,
        }
        Ok(Handled::Done)
    }

    fn closed(&mut self, link: LinkId, _: &mut Port) {
        self.session.handle_down(link, Denial::Other("it closed the connection".into()));
    }
}

impl World {
    /// Whatever it waits for fails after `patience_ticks` tenths of a second without progress.
    pub fn add_client(&mut self, paths: Paths, patience_ticks: u32) -> Party {
        let session = Session::new(
            self.raft.state.clone(),
            paths.clone(),
            patience_ticks,
            TableCalls::new(client_id(self.net.ports.len(), 0)),
        );
        let (life, workload, user, crew, bare) = Default::default();
        self.clients.push(Client {
            session,
            paths,
            patience_ticks,
            life,
            next_tick: self.now + TICK,
            workload,
            user,
            crew,
            bare,
        });
        self.net.add_party()
    }

    /// One that reaches every node itself, and never gives up.
    pub fn add_patient_client(&mut self) -> Party {
        self.add_client(Paths { locals: Vec::new(), direct: true }, u32::MAX - 1)
    }

    pub(crate) fn client(&mut self, party: Party) -> &mut Client {
        self.net.wake(party, self.now);
        &mut self.clients[party - self.nodes.len()]
    }

    pub fn session(&mut self, client: Party) -> &mut Session {
        &mut self.client(client).session
    }

    pub fn session_and_outbox(&mut self, client: Party) -> (&mut Session, &mut dyn Outbox) {
        self.net.wake(client, self.now);
        (&mut self.clients[client - self.nodes.len()].session, &mut self.net.ports[client])
    }

    /// A link for a test's own frames. It may claim to be from a node.
    pub fn open_bare(&mut self, client: Party, to: Endpoint, from: Option<NodeId>) -> LinkId {
        let bare = &mut self.client(client).bare;
        let link = LinkId(u64::MAX - bare.len() as u64);
        bare.insert(link, Vec::new());
        self.open((client, link), to, from.map_or(Peer::Client, Peer::Node), false);
        link
    }

    /// All that has come on such a link.
    pub fn bare_frames(&self, client: Party, link: LinkId) -> &[u8] {
        &self.clients[client - self.nodes.len()].bare[&link]
    }

    /// The client dies without closing its writer, and another takes its place.
    pub(crate) fn replace_client(&mut self, party: Party) {
        self.net.unplug(party, self.now + self.random.spread(1..100 * MS), &mut self.random);
        let state = self.raft.state.clone();
        let client = self.client(party);
        client.life += 1;
        let id = client_id(party, client.life);
        client.session =
            Session::new(state, client.paths.clone(), client.patience_ticks, TableCalls::new(id));
        client.workload.iter_mut().for_each(Workload::forget);
        client.user.iter_mut().for_each(User::forget);
        client.crew.restart(client.life);
    }

    pub(crate) fn client_turn(&mut self, party: Party) {
        if !self.tend_worker(party) {
            return self.net.wake(party, self.now + 5 * MS);
        }
        let (now, client) = (self.now, &mut self.clients[party - self.nodes.len()]);
        if client.next_tick <= now {
            client.next_tick = now + TICK;
            client.session.handle_tick();
        }
        while self.net.deliver(party, now, &mut self.random, client) {}
        let port = &mut self.net.ports[party];
        let due = client.workload.as_mut().map_or(u64::MAX, |workload| {
            workload.poll(
                &mut client.session,
                port,
                &mut self.observer.history,
                &mut self.random,
                now,
            )
        });
        let (session, history) = (&mut client.session, &mut self.observer.tables);
        let due = client
            .user
            .as_mut()
            .map_or(due, |user| user.poll(session, history, &mut self.random, now));
        let (crew_due, notes) = client.crew.poll(session, port, &mut self.random, now);
        notes
            .iter()
            .for_each(|note| self.observer.trace(now, format_args!("party {party}: {note}")));
        let due = due.min(crew_due);
        while client.session.poll_news().is_some() {}
        client.session.transmit(port);
        let due = if client.session.has_news() { now } else { due };
        self.net.wake(party, due.min(client.next_tick));
        let life = client.life;
        for dial in Vec::from_iter(std::iter::from_fn(|| client.session.poll_dial())) {
            self.dial(party, Caller::Client(life, dial), dial.to);
        }
        self.net.flush(party, now, &mut self.random);
    }
}
