//! The loop that feeds a monitor, and carries out what it asks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tailrace_control_machines::{Identity, Monitor, Output, Policy, RaftRequest};
use tailrace_nic::Clock;
use tailrace_wire::control::SILENCE_TICKS;
use tailrace_wire::handshake::Denial;
use tailrace_wire::limits::NODES_MAX;
use tailrace_wire::{AdminResponse, Level, NodeId};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Interval, MissedTickBehavior, interval_at, timeout};

use crate::event::Event;
use crate::exchange::{Exchange, Greeting};
use crate::links::{Links, Ticket};
use crate::raft::{self, Storage};
use crate::{Node, Settings, operator};

struct Driver<'a> {
    settings: Settings,
    node: &'a dyn Node,
    monitor: Monitor,
    exchange: Exchange,
    links: Links,
    /// The members that this node dials. Its task ends when an entry is dropped.
    dialled: BTreeMap<NodeId, Arc<()>>,
    clock: Clock,
    store: Storage,
    voter_change: Option<JoinHandle<()>>,
    /// The last complaint about each node, so that it is logged once.
    complaints: BTreeMap<NodeId, String>,
    /// Those whose request the monitor has taken. It answers in order.
    operators: VecDeque<oneshot::Sender<AdminResponse>>,
    is_retired: bool,
    is_stopped: bool,
    /// In a row, without a controller.
    lone_ticks: u32,
}

/// Returns when it is stopped, or with the reason why it cannot go on.
pub(crate) async fn run(
    settings: Settings,
    store: Storage,
    node: &dyn Node,
    sender: mpsc::Sender<Event>,
    mut events: mpsc::Receiver<Event>,
) -> Result<(), String> {
    let Settings {
        node: own,
        boot,
        ref map,
        cores,
        ref credentials,
        failure_timeout,
        services,
        placements,
        ..
    } = settings;
    let (tick, links) = (failure_timeout / SILENCE_TICKS, Links::default());
    let (identity, mut committed) = (
        Identity { incarnation: store.incarnation(), boot, level_max: settings.level_max },
        store.committed(),
    );
    let raft =
        raft::start(store.clone(), links.clone()).await.map_err(|error| error.to_string())?;
    // Raft's first status follows its start. Before it, a member would pass for an empty node.
    let mut running = raft.metrics().changed().await;
    let exchange = Exchange {
        node: own,
        greeting: Greeting {
            identity,
            founding_config: map.founding_config(),
            level: Level::LOWEST,
        },
        founding: map.state.clone(),
        storage: store.clone(),
        services,
        credentials: credentials.clone(),
        raft: raft.clone(),
        events: sender,
        patience: 2 * failure_timeout,
    };
    let policy = Policy {
        services,
        placements,
        lease_ns: 4 * failure_timeout.as_nanos() as u64,
        ..Policy::default()
    };
    let mut driver = Driver {
        monitor: Monitor::new(own, identity, map, cores, policy, raft::status(&raft), store.memo()),
        settings,
        node,
        exchange,
        links,
        dialled: BTreeMap::new(),
        clock: Clock::of_node(),
        store,
        voter_change: None,
        complaints: BTreeMap::new(),
        operators: VecDeque::new(),
        is_retired: false,
        is_stopped: false,
        lone_ticks: 0,
    };
    let mut ticks = ticks(tick);
    let (mut server, mut data) = (raft.server_metrics(), raft.data_metrics());
    if let Some(state) = committed.borrow_and_update().clone() {
        driver.monitor.handle_committed(state).map_err(|error| error.to_string())?;
    }
    while running.is_ok() {
        if driver.is_stopped {
            return Ok(());
        }
        driver.monitor.handle_raft(raft::status(&raft));
        driver.carry_out()?;
        driver.follow_members();
        tokio::select! {
            Some(event) = events.recv() => driver.handle(event)?,
            _ = ticks.tick(), if !driver.is_retired => driver.tick(),
            changed = server.changed() => running = changed,
            changed = data.changed() => running = changed,
            Ok(()) = committed.changed() => if let Some(state) = committed.borrow().clone() {
                driver.monitor.handle_committed(state).map_err(|error| error.to_string())?;
            },
        }
        while let Ok(event) = events.try_recv() {
            driver.handle(event)?;
        }
    }
    let cause = raft.metrics().borrow().running_state.clone().err();
    Err(cause.map_or("Raft has ended".to_owned(), |cause| cause.to_string()))
}

/// Ticks that were missed are not made up, so time spent paused counts against no one.
///
/// They fall on round times of the wall clock. All nodes then trade their heartbeats in one burst, which
/// disturbs far fewer requests on CPUs that they share with cores.
fn ticks(period: Duration) -> Interval {
    let into_period =
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() % period.as_nanos();
    let first = Instant::now() + period - Duration::from_nanos(into_period as u64);
    let mut ticks = interval_at(first.into(), period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticks
}

impl Driver<'_> {
    fn handle(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Report(core, report) => self.monitor.handle_report(core, *report),
            Event::Accepted(None, stream) => {
                tokio::spawn(operator::serve(
                    stream,
                    self.exchange.clone(),
                    self.settings.external_stores.clone(),
                ));
            }
            Event::Accepted(Some(from), stream) => {
                // It need not be a member: this node may be the one that is behind.
                if from > self.settings.node && self.links.lock().len() < 2 * NODES_MAX {
                    tokio::spawn(self.exchange.clone().converse(from, stream));
                }
            }
            Event::Stop => self.is_stopped = true,
            Event::Outdated(outdated) => return Err(outdated.to_string()),
            Event::Retire => self.is_retired = true,
            Event::Linked(node, _) if self.monitor.state().has_removed(node) => {}
            Event::Linked(node, link) => {
                self.monitor.handle_link(node, Some(link.identity));
                self.links.lock().insert(node, link);
                self.complaints.remove(&node);
            }
            Event::Unlinked(ticket) | Event::Heartbeat(ticket, _) | Event::Answer(ticket, ..)
                if !self.links.is_current(&ticket) => {}
            Event::Unlinked(Ticket(node, ..)) => self.unlink(node),
            Event::Denied(_, Denial::Removed(_)) => self.node.leave(),
            Event::Denied(node, denial) => self.complain(node, denial.to_string()),
            Event::Differs(node, difference) => {
                let text = format!("node {node} {difference}. Give every node the same config");
                // A member has its data to show that it is right.
                if raft::status(&self.exchange.raft).log.entries == 0 {
                    return Err(text);
                }
                self.complain(node, text);
            }
            Event::Heartbeat(Ticket(node, ..), heartbeat) => {
                if let Err(malformed) =
                    self.monitor.handle_heartbeat(node, *heartbeat, self.clock.now())
                {
                    self.complain(node, malformed.to_string());
                    self.unlink(node);
                }
            }
            Event::Answer(Ticket(node, ..), id, answer) => {
                self.links.handle_answer(node, id, answer)
            }
            Event::Proposed(term, committed) => {
                self.monitor.handle_proposed(term, committed, self.clock.now())
            }
            Event::AcceptLoss(reply) => _ = reply.send(self.monitor.accept_loss()),
            Event::Restart(reply) => _ = reply.send(self.node.restart(self.monitor.state().level)),
            Event::AdminRequest(admin_request, reply) => {
                match self.monitor.admin_request(*admin_request) {
                    Ok(()) => self.operators.push_back(reply),
                    Err(outcome) => _ = reply.send(outcome),
                }
            }
        }
        Ok(())
    }

    /// Nobody dials a node that has been removed, so one that is left alone asks those that would.
    fn tick(&mut self) {
        self.monitor.handle_tick();
        self.lone_ticks = if self.monitor.has_controller() { 0 } else { self.lone_ticks + 1 };
        if self.lone_ticks > 2 * SILENCE_TICKS {
            self.lone_ticks = 0;
            for higher in self.settings.map.members().filter(|node| node.id > self.settings.node) {
                tokio::spawn(self.exchange.clone().ask_if_removed(higher.clone()));
            }
        }
    }

    /// Dials the members with lower ids, and hangs up on nodes that have been removed. Those have
    /// been sent the state that says so.
    fn follow_members(&mut self) {
        let (state, map) = (self.monitor.state(), &mut self.settings.map);
        if Arc::ptr_eq(state, &map.state) && !self.dialled.is_empty() {
            return;
        }
        map.state = state.clone();
        self.dialled.retain(|node, _| map.state.members.contains_key(node));
        for lower in map.members().filter(|other| other.id < self.settings.node) {
            self.dialled.entry(lower.id).or_insert_with(|| {
                let wanted = Arc::new(());
                tokio::spawn(
                    self.exchange.clone().keep_dialling(lower.clone(), Arc::downgrade(&wanted)),
                );
                wanted
            });
        }
        let removed = Vec::from_iter(
            self.links.lock().keys().copied().filter(|&node| state.has_removed(node)),
        );
        removed.into_iter().for_each(|node| self.unlink(node));
    }

    fn unlink(&mut self, node: NodeId) {
        self.links.lock().remove(&node);
        self.monitor.handle_link(node, None);
    }

    fn complain(&mut self, node: NodeId, text: String) {
        if self.complaints.get(&node) != Some(&text) {
            tracing::warn!("no link to node {node}: {text}");
            self.complaints.insert(node, text);
        }
    }

    fn carry_out(&mut self) -> Result<(), String> {
        let now = self.clock.now();
        while !self.is_retired
            && let Some(output) = self.monitor.poll(now)
        {
            match output {
                Output::Send(node, heartbeat) => self.links.send(node, heartbeat),
                Output::Direct(directive) => self.node.direct(&directive),
                Output::Publish(control_status) => self.node.publish(control_status),
                Output::Note(text) => tracing::info!("{text}"),
                Output::Warn(text) => tracing::warn!("{text}"),
                Output::Remember(memo) => self.store.remember(memo),
                Output::Outdated(outdated) => return Err(outdated.to_string()),
                Output::Removed => self.node.leave(),
                Output::Raft(request) => self.request(request),
                Output::AdminResponse(outcome) => {
                    let _ = self.operators.pop_front().map(|reply| reply.send(outcome));
                }
            }
        }
        Ok(())
    }

    fn request(&mut self, request: RaftRequest) {
        let (raft, events) = (self.exchange.raft.clone(), self.exchange.events.clone());
        match request {
            RaftRequest::Found(voters) => _ = tokio::spawn(raft::found(raft, voters)),
            RaftRequest::Elect => _ = tokio::spawn(async move { raft.trigger().elect().await }),
            RaftRequest::Heartbeat => {
                _ = tokio::spawn(async move { raft.trigger().heartbeat().await })
            }
            RaftRequest::Propose(term, state) => {
                tokio::spawn(async move {
                    let committed =
                        raft.client_write(state).await.is_ok_and(|written| written.data);
                    let _ = events.send(Event::Proposed(term, committed)).await;
                });
            }
            RaftRequest::SetVoters(voters) => {
                if self.voter_change.as_ref().is_none_or(JoinHandle::is_finished) {
                    let seated =
                        timeout(4 * self.exchange.patience, raft::set_voters(raft, voters));
                    self.voter_change = Some(tokio::spawn(async { _ = seated.await }));
                }
            }
        }
    }
}
