//! The thread that runs a node's broker of Kafka's protocol. It is a client of the cluster, off the dataplane.

mod socket;
mod sockets;

use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use tailrace_client::{Builder, Client};
use tailrace_kafka::{Broker, Metrics, Settings, Tuning};
use tailrace_kafka_store::Listener;
use tailrace_nic::Clock;
use tailrace_nic::tls::{self, Credentials};
use tailrace_wire::access::TokenLease;
use tailrace_wire::control::Directive;
use tailrace_wire::meter::Meters;
use tailrace_wire::{ClusterId, Level, NodeId};

use self::sockets::Sockets;
use crate::page::Page;

const RETRY: Duration = Duration::from_millis(100);

/// What the broker's thread has counted.
#[derive(Clone, Default)]
pub struct Counts(Arc<Mutex<Metrics>>);

/// The broker stops when this is dropped.
pub struct Kafka {
    running: Option<(Sender<Directive>, JoinHandle<()>)>,
    waker: mio::Waker,
}

impl Kafka {
    pub fn start(
        (cluster, node, listener): (ClusterId, NodeId, Listener),
        socket: TcpListener,
        (credentials, client): (Credentials, Builder),
        (counts, meters): (Counts, Meters),
    ) -> Result<Self> {
        let digest = credentials.has_tls().then_some(tls::digest as _);
        let settings = Settings { cluster, node, listener, digest, tuning: Tuning::default() };
        let ((sockets, waker), (sender, directives)) =
            (Sockets::new(socket, credentials, meters)?, mpsc::channel());
        let thread = thread::Builder::new().name("kafka".into()).spawn(move || {
            if let Some(client) = connect(&client, &sockets, &directives) {
                serve(Broker::new(settings), &client, sockets, &directives, &counts);
            }
        })?;
        Ok(Self { running: Some((sender, thread)), waker })
    }

    /// It never blocks.
    pub fn direct(&self, directive: &Directive) {
        if let (Directive::State(_) | Directive::Lease(_), Some((sender, _))) =
            (directive, &self.running)
        {
            _ = sender.send(directive.clone());
            _ = self.waker.wake();
        }
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let thread = self.running.take().map(|(_, thread)| thread);
        _ = self.waker.wake();
        thread.into_iter().for_each(|thread| _ = thread.join());
    }
}

/// `None` if the node stops first.
fn connect(
    builder: &Builder,
    sockets: &Sockets,
    directives: &Receiver<Directive>,
) -> Option<Client> {
    let mut state = None;
    loop {
        match directives.recv_timeout(RETRY) {
            Ok(Directive::State(new)) => state = Some(new),
            Ok(_) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return None,
        }
        let Some(state) = &state else { continue };
        let connected = builder.clone().connect().map_err(anyhow::Error::from).and_then(|client| {
            client.be_patient();
            client.wake_for(sockets.readiness()?);
            client.adopt_state(state);
            Ok(client)
        });
        match connected {
            Ok(client) => return Some(client),
            Err(why) => tracing::debug!("Kafka's broker cannot reach the cluster yet: {why}"),
        }
    }
}

fn serve(
    mut broker: Broker,
    client: &Client,
    mut sockets: Sockets,
    directives: &Receiver<Directive>,
    counts: &Counts,
) {
    let (mut lease, mut clock, mut has_warned) = (TokenLease::default(), Clock::of_node(), false);
    loop {
        match directives.try_recv() {
            Ok(Directive::State(state)) => client.adopt_state(&state),
            Ok(Directive::Lease(new)) => lease = new,
            Ok(_) => {}
            Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) => client.drive(|context| {
                // A state that revokes a token comes before any more of its requests.
                if sockets.poll_events() {
                    return Some(());
                }
                let state = context.session.cluster();
                broker.handle_lease(
                    lease.version <= state.version && clock.now().monotonic < lease.until,
                );
                let has_received = sockets.receive(&mut broker, state, context.now);
                if has_received
                    && state.level < Level::KAFKA
                    && !std::mem::replace(&mut has_warned, true)
                {
                    tracing::warn!(
                        "the cluster's level has no Kafka yet. Run `tailrace cluster upgrade`"
                    );
                }
                broker.poll(context);
                context.due = sockets
                    .wait_ns()
                    .map_or(context.due, |wait_ns| context.due.min(context.now.plus(wait_ns)));
                let has_worked = sockets.send(&mut broker, context.now) || has_received;
                if has_worked {
                    *counts.0.lock().expect("a panic ends the process") = broker.metrics();
                }
                // The broker may have come to want bytes that are there already.
                (has_worked || sockets.has_input(&broker)).then_some(())
            }),
        }
    }
}

impl Counts {
    pub fn export(&self, page: &mut Page) {
        let own = *self.0.lock().expect("a panic ends the process");
        page.gauge("kafka_connections", "The connections of Kafka's clients", &[], own.connections);
        for (name, help, count) in [
            ("kafka_requests_total", "Their requests", own.requests),
            (
                "kafka_bad_connections_total",
                "The connections that were closed for a bad request or token",
                own.bad_connections,
            ),
            (
                "kafka_produced_records_total",
                "The records that producers have sent",
                own.produced_records,
            ),
            ("kafka_produced_bytes_total", "Their size, unpacked", own.produced_bytes),
            (
                "kafka_repeated_batches_total",
                "The batches that came again, and were stored once",
                own.repeated_batches,
            ),
            (
                "kafka_refused_batches_total",
                "The batches that were answered with an error",
                own.refused_batches,
            ),
            (
                "kafka_fetched_records_total",
                "The records that consumers have got",
                own.fetched_records,
            ),
            ("kafka_fetched_bytes_total", "Their size", own.fetched_bytes),
        ] {
            page.counter(name, help, &[], count);
        }
    }
}
