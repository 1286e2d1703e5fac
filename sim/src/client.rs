//! The client processes: each is a real session, driven by a workload or by a test.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_client_machines::script::Context;
use tailrace_client_machines::{Dial, Paths};
use tailrace_tables_session::{ClientId, Session, TableCalls};
use tailrace_wire::handshake::Denial;
use tailrace_wire::message::State;
use tailrace_wire::{ClusterState, Frame, Handled, LinkId, Malformed, Message, Monotonic};

use crate::cluster::Cluster;
use crate::environment::Environment;
use crate::flow_host::FlowHost;
use crate::group_user::GroupUser;
use crate::kafka::BrokerHost;
use crate::net::{Port, Receiver};
use crate::party::Party;
use crate::tables::User;
use crate::time::MS;
use crate::workload::Workload;

const TICK: u64 = 100 * MS;

pub(crate) struct Client {
    party: Party,
    session: Session,
    paths: Paths,
    patience_ticks: u32,
    /// How often it has crashed.
    life: u32,
    next_tick: u64,
    workload: Option<Workload>,
    user: Option<User>,
    group_user: Option<GroupUser>,
    flow_host: FlowHost,
    broker_host: Option<BrokerHost>,
    /// A broker hears of no new state until then, and so goes on with slots that it has lost.
    deaf_until: Option<u64>,
    /// What has come on each link that bypasses the session.
    bare: BTreeMap<LinkId, Vec<u8>>,
}

fn table_calls(id: ClientId) -> TableCalls {
    TableCalls::new(id, tailrace_tables_session::ReturnAddress(id.0))
}

fn client_id(party: Party, life: u32) -> ClientId {
    ClientId((party as u64) << 32 | u64::from(life))
}

impl Receiver for Client {
    fn frame(&mut self, link: LinkId, frame: Frame, _: &mut Port) -> Result<Handled, Malformed> {
        match self.bare.get_mut(&link) {
            Some(received) => received.extend_from_slice(frame.bytes()),
            None if frame.kind == State::KIND && self.deaf_until.is_some() => {}
            None => self.session.handle_frame(link, frame)?,
        }
        Ok(Handled::Done)
    }

    fn closed(&mut self, link: LinkId, _: &mut Port) {
        self.session.handle_down(link, Denial::Other("it closed the connection".into()));
    }
}

impl Client {
    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    pub fn life(&self) -> u32 {
        self.life
    }

    pub fn set_workload(&mut self, workload: Workload) {
        self.workload = Some(workload);
    }

    pub fn set_user(&mut self, user: User) {
        self.user = Some(user);
    }

    pub fn set_group_user(&mut self, user: GroupUser) {
        self.group_user = Some(user);
    }

    /// For a node's worker.
    pub fn set_broker_host(&mut self, host: BrokerHost) {
        self.broker_host = Some(host);
    }

    pub fn user(&mut self) -> Option<&mut User> {
        self.user.as_mut()
    }

    pub fn flow_host(&mut self) -> &mut FlowHost {
        &mut self.flow_host
    }

    /// Returns the id for a link that bypasses the session.
    pub fn add_bare_link(&mut self) -> LinkId {
        let link = LinkId(u64::MAX - self.bare.len() as u64);
        self.bare.insert(link, Vec::new());
        link
    }

    fn tend_deafness(&mut self, nodes: &Cluster, env: &mut Environment) {
        let state = self.flow_host.node().and_then(|node| nodes[node].known_state());
        if self.deaf_until.take_if(|until| *until <= env.now).is_some() {
            let news = state.filter(|state| state.version > self.session.cluster().version);
            news.into_iter().for_each(|state| self.session.adopt_state(state.clone()));
        } else if self.deaf_until.is_none() && env.is_unlucky(15) {
            self.deaf_until = Some(env.now + env.random.spread(100 * MS..3000 * MS));
        }
    }

    /// Returns the links that its session wants made, or `None` if it could not run.
    pub fn turn(&mut self, nodes: &Cluster, env: &mut Environment) -> Option<Vec<Dial>> {
        let (party, now) = (self.party, env.now);
        if !self.flow_host.follow_node(nodes) {
            env.net.wake(party, now + 5 * MS);
            return None;
        }
        if self.next_tick <= now {
            self.next_tick = now + TICK;
            self.session.handle_tick();
            if self.broker_host.is_some() {
                self.tend_deafness(nodes, env);
            }
        }
        while env.net.deliver(party, now, &mut env.random, self) {}
        let port = env.net.port(party);
        let due = self.workload.as_mut().map_or(u64::MAX, |workload| {
            workload.poll(&mut self.session, port, &mut env.observer.history, &mut env.random, now)
        });
        let (session, history) = (&mut self.session, &mut env.observer.tables);
        let due = self
            .user
            .as_mut()
            .map_or(due, |user| user.poll(session, history, &mut env.random, now));
        let mut context = Context::new(session, port, Monotonic(now));
        if let Some(user) = &mut self.group_user {
            user.poll(&mut context, &mut env.observer.groups, &mut env.random);
        }
        let process = self.flow_host.node().and_then(|node| nodes[node].process());
        if let Some((host, process)) = self.broker_host.as_mut().zip(process) {
            host.poll(process.setup(), &mut env.wires.borrow_mut(), &mut env.random, &mut context);
        }
        let due = due.min(context.due.0);
        let (flows_due, notes) = self.flow_host.poll(session, port, &mut env.random, now);
        notes
            .iter()
            .for_each(|note| env.observer.trace(now, format_args!("party {party}: {note}")));
        let due = due.min(flows_due);
        while self.session.poll_news().is_some() {}
        self.session.transmit(port);
        let due = if self.session.has_news() { now } else { due };
        env.net.wake(party, due.min(self.next_tick));
        env.wires.borrow_mut().wakes.drain(..).for_each(|(party, time)| env.net.wake(party, time));
        Some(Vec::from_iter(std::iter::from_fn(|| self.session.poll_dial())))
    }
}

pub(crate) struct Clients {
    all: Vec<Client>,
    /// The party of the first, which comes after the nodes.
    first: Party,
}

impl Clients {
    pub fn new(first: Party) -> Self {
        Self { all: Vec::new(), first }
    }

    pub fn add(
        &mut self,
        state: Arc<ClusterState>,
        paths: Paths,
        patience_ticks: u32,
        env: &mut Environment,
    ) -> Party {
        let party = env.net.add_party();
        let session =
            Session::new(state, paths.clone(), patience_ticks, table_calls(client_id(party, 0)));
        let (life, workload, user, group_user, flow_host, bare) = Default::default();
        let next_tick = env.now + TICK;
        self.all.push(Client {
            party,
            session,
            paths,
            patience_ticks,
            life,
            next_tick,
            workload,
            user,
            group_user,
            flow_host,
            broker_host: None,
            deaf_until: None,
            bare,
        });
        party
    }

    pub fn get(&mut self, party: Party) -> &mut Client {
        &mut self.all[party - self.first]
    }

    /// The same, and the client gets a turn to act on what the caller does to it.
    pub fn wake(&mut self, party: Party, env: &mut Environment) -> &mut Client {
        env.wake(party);
        self.get(party)
    }

    pub fn bare_frames(&self, party: Party, link: LinkId) -> &[u8] {
        &self.all[party - self.first].bare[&link]
    }

    pub fn workloads(&mut self) -> impl Iterator<Item = &mut Workload> {
        self.all.iter_mut().flat_map(|client| &mut client.workload)
    }

    pub fn users(&mut self) -> impl Iterator<Item = &mut User> {
        self.all.iter_mut().flat_map(|client| &mut client.user)
    }

    pub fn group_users(&mut self) -> impl Iterator<Item = &mut GroupUser> {
        self.all.iter_mut().flat_map(|client| &mut client.group_user)
    }

    pub fn trace_workloads(&self, env: &Environment) {
        for workload in self.all.iter().flat_map(|client| &client.workload) {
            env.trace(format_args!("{workload}"));
        }
    }

    pub fn worker_of(&self, node: Party) -> Option<Party> {
        self.all
            .iter()
            .find(|client| client.flow_host.node() == Some(node))
            .map(|client| client.party)
    }

    /// Passes a state that a node has learnt on to its worker.
    pub fn tell_worker(&mut self, node: Party, state: &Arc<ClusterState>, env: &mut Environment) {
        let Some(worker) = self.worker_of(node) else { return };
        let Client { session, deaf_until, .. } = self.wake(worker, env);
        if state.version > session.cluster().version && deaf_until.is_none() {
            session.adopt_state(state.clone());
        }
    }

    /// The client dies without closing its writer, and another takes its place.
    pub fn replace(&mut self, party: Party, state: Arc<ClusterState>, env: &mut Environment) {
        env.net.unplug(party, env.now + env.random.spread(1..100 * MS), &mut env.random);
        let client = self.wake(party, env);
        client.life += 1;
        let id = client_id(party, client.life);
        client.session =
            Session::new(state, client.paths.clone(), client.patience_ticks, table_calls(id));
        client.workload.iter_mut().for_each(Workload::forget);
        client.user.iter_mut().for_each(User::forget);
        client.group_user.iter_mut().for_each(GroupUser::forget);
        client.broker_host.iter_mut().for_each(BrokerHost::forget);
        client.flow_host.restart(client.life);
    }
}
