//! The broker: it lets connections in, and takes their requests to the server.

use std::collections::VecDeque;

use tailrace_kafka_store::Registration;
use tailrace_wire::access::Pass;
use tailrace_wire::{Malformed, Monotonic, StateVersion};
use tracing::{debug, trace};

use crate::call::{Answer, Call, ConnectionId};
use crate::catalog::{Depth, Ticket};
use crate::connection::Connection;
use crate::connections::{Connections, Output};
use crate::grant::Grant;
use crate::limits::MS;
use crate::registrar::Registrar;
use crate::request::Request;
use crate::sasl::{Standing, Tokens};
use crate::server::{Begun, Job, Server};
use crate::{Context, Metrics, Settings};

const TICK_NS: u64 = 1000 * MS;
/// A broker that cannot serve for this long sends its clients away, so that they ask another who leads.
const STALLED_TICKS_MAX: u32 = 5;
/// After so many rounds of requests, its owner gets to send and receive.
const ROUNDS_MAX: usize = 64;

/// Its owner passes on what the connections bring, calls [`poll`](Self::poll) then and whenever the session may have news, and
/// carries out the [outputs](Self::poll_output).
pub struct Broker {
    server: Server,
    registrar: Registrar,
    connections: Connections,
    /// The requests that have yet to begin, oldest first. A connection has one at most.
    waiting: VecDeque<Box<Job>>,
    known: Option<StateVersion>,
    is_serving: bool,
    has_lease: bool,
    next_tick: Monotonic,
    /// The refresh that shows whether the log's leader is in reach.
    probe: Ticket,
    stalled_ticks: u32,
}

impl Broker {
    pub fn new(settings: Settings) -> Self {
        Self {
            registrar: Registrar::new(Registration(settings.node, settings.listener.clone())),
            server: Server::new(settings),
            connections: Connections::default(),
            waiting: VecDeque::new(),
            known: None,
            is_serving: false,
            has_lease: false,
            next_tick: Monotonic(0),
            probe: Ticket::default(),
            stalled_ticks: 0,
        }
    }

    pub fn metrics(&self) -> Metrics {
        Metrics { connections: self.connections.count() as u64, ..self.server.metrics }
    }

    /// `host` is the client's address.
    pub fn handle_open(&mut self, host: String, now: Monotonic) -> ConnectionId {
        let standing = self
            .server
            .settings
            .digest
            .map_or(Standing::Admitted(Pass::Free), |_| Standing::AwaitsHandshake);
        self.connections.add(Connection::new(host, standing, now))
    }

    /// `None` until it has been let in.
    pub fn pass(&self, id: ConnectionId) -> Option<Pass> {
        self.connections.get(id)?.standing.pass()
    }

    /// While this is false, nothing should be read from the connection.
    pub fn wants_bytes(&self, id: ConnectionId) -> bool {
        self.connections.get(id).is_some_and(Connection::wants_bytes)
    }

    pub fn handle_bytes(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.connections.stir(id, bytes.len()).into_iter().for_each(|own| own.handle_bytes(bytes));
        self.connections.audit();
    }

    /// Nothing more will come. The broker says when to close it.
    pub fn handle_end(&mut self, id: ConnectionId) {
        self.connections.stir(id, 0).into_iter().for_each(Connection::handle_end);
    }

    /// So much of what it was given to send has left, or has been dropped.
    pub fn handle_sent(&mut self, id: ConnectionId, bytes: usize, now: Monotonic) {
        self.connections.stir(id, 0).into_iter().for_each(|own| own.handle_sent(bytes, now));
    }

    /// Whether the node may serve the tokens that the session's state has. With credentials, it comes before each poll.
    pub fn handle_lease(&mut self, has_lease: bool) {
        if std::mem::replace(&mut self.has_lease, has_lease) && !has_lease {
            self.connections.close_where("its token may have been revoked", |own| {
                own.standing.pass().is_some()
            });
        }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.connections.outputs.pop_front()
    }

    pub fn poll(&mut self, context: &mut Context) {
        self.registrar.poll(context);
        let state = context.session.cluster().clone();
        if self.known.replace(state.version) != Some(state.version) {
            self.is_serving = self.registrar.is_registered() && state.restoring.is_none();
            self.server.handle_state(self.is_serving, context);
            let is_revoked =
                |own: &Connection| own.standing.pass().is_some_and(|pass| state.has_revoked(pass));
            self.connections.close_where("its token has been revoked", is_revoked);
        }
        while self.connections.count() > 0 && context.has_reached(self.next_tick) {
            self.handle_tick(context.now);
        }
        self.server.begin_turn();
        for _ in 0..ROUNDS_MAX {
            for id in std::mem::take(&mut self.connections.closed) {
                self.server.handle_close(id, context);
            }
            self.server.poll(context);
            self.server.answers.drain(..).for_each(|answer| self.connections.handle_answer(answer));
            self.connections.audit();
            if !self.serve(context) && self.connections.closed.is_empty() {
                return;
            }
        }
        context.due = context.now;
    }

    /// Ticks that are missed are not made up, so a pause of its own does not count as a stall.
    fn handle_tick(&mut self, now: Monotonic) {
        self.next_tick = now.plus(TICK_NS);
        self.connections.handle_tick(now);
        let has_answered = self.server.catalog.has(self.probe);
        if has_answered {
            self.probe = self.server.catalog.request(Depth::Changes);
        }
        self.stalled_ticks =
            if has_answered && self.may_serve() { 0 } else { self.stalled_ticks.saturating_add(1) };
        if self.stalled_ticks >= STALLED_TICKS_MAX {
            debug!(name: "BrokerStalled", has_answered, self.is_serving, "a broker sends its clients away");
            self.connections.close_where("the broker cannot serve", |_| true);
        }
    }

    fn may_serve(&self) -> bool {
        self.is_serving && (self.has_lease || self.server.settings.digest.is_none())
    }

    /// Returns whether any request has come or begun.
    fn serve(&mut self, context: &mut Context) -> bool {
        let mut any = false;
        for job in std::mem::take(&mut self.waiting) {
            any |= self.begin(job, context);
        }
        if !self.may_serve() {
            return any;
        }
        for id in std::mem::take(&mut self.connections.ready) {
            match self.take_request(id, context) {
                Ok(has_taken) => any |= has_taken,
                Err(fault) => {
                    self.server.metrics.bad_connections += 1;
                    self.connections.close(id, fault.0);
                }
            }
        }
        any
    }

    /// Returns whether there was one.
    fn take_request(&mut self, id: ConnectionId, context: &mut Context) -> Result<bool, Malformed> {
        let Some(connection) = self.connections.get_mut(id) else { return Ok(false) };
        let Some((number, frame)) = connection.poll_request(context.now)? else {
            if connection.standing == Standing::Refused {
                return Err(Malformed("it has not shown a valid token in the right way"));
            }
            if connection.is_used_up() && !connection.has_waiting_request {
                self.connections.close(id, "its client has closed it");
            }
            return Ok(false);
        };
        self.server.metrics.requests += 1;
        let tokens =
            Tokens { state: context.session.cluster(), digest: self.server.settings.digest };
        let mut call = Call { connection: id, number, ..Call::default() };
        if connection.standing == Standing::AwaitsBareToken {
            let body = connection.standing.handle_bare_token(&frame, tokens);
            self.connections.handle_answer(Answer(call, body));
            return Ok(true);
        }
        let (header, request) = Request::decode(frame)?;
        (call.correlation_id, call.version) = (header.correlation_id, header.request_api_version);
        trace!(connection = id.0, api = header.request_api_key, call.version, "a Kafka request");
        if let Some(body) = connection.standing.handle_request(call, &request, tokens) {
            self.connections.handle_answer(Answer(call, body));
            return Ok(true);
        }
        let pass = connection
            .standing
            .pass()
            .ok_or(Malformed("it has sent a request before its token"))?;
        let client = (
            Grant::of(pass, context.session.cluster()),
            header.client_id.unwrap_or_default(),
            connection.host.clone(),
        );
        let job = self.server.admit(call, request, client, context);
        self.begin(job.into(), context);
        Ok(true)
    }

    /// Returns false if it has to wait.
    fn begin(&mut self, job: Box<Job>, context: &mut Context) -> bool {
        let Call { connection: id, number, .. } = job.call;
        // A commit that its client has given up on must not undo a later one.
        if self.connections.get(id).is_none_or(|own| own.is_hung_up() && job.is_commit()) {
            self.connections.close(id, "its client has closed it");
            return false;
        }
        let (begun, connection) =
            (self.server.begin(job, context), self.connections.get_mut(id).expect("it is open"));
        connection.has_waiting_request = begun.is_err();
        match (begun, connection) {
            (Err(job), _) => {
                self.waiting.push_back(job);
                return false;
            }
            (Ok(Begun::Overlapping), connection) => connection.overlap(number),
            (Ok(Begun::WithFallback(fallback)), connection) => {
                connection.set_fallback(number, fallback)
            }
            (Ok(Begun::Plain), _) => {}
        }
        self.connections.ready.insert(id);
        true
    }
}
