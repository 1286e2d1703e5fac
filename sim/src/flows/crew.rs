//! What a client runs for flows: a node's worker, or a script.
//!
//! A worker is a party of its own, which lives and pauses with its node's process.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tailrace_client_machines::Paths;
use tailrace_flow::{Context, Log, Script, Trouble, Tuning, Worker};
use tailrace_tables_session::Session;
use tailrace_wire::{ClusterState, Monotonic, Outbox};

use crate::node::Process;
use crate::random::Random;
use crate::trial::Failure;
use crate::world::{MS, Party, US, World, node_of};

#[derive(Default)]
pub(crate) struct Crew {
    /// Its node, and the worker while that has a process.
    pub worker: Option<(Party, Tuning, Option<Worker>)>,
    busy_until: u64,
    script: Option<Script<()>>,
    /// Makes the script anew for each life of the client.
    routine: Option<Box<dyn Fn(u32) -> Script<()>>>,
}

impl Crew {
    pub fn restart(&mut self, life: u32) {
        self.worker.iter_mut().for_each(|(_, _, worker)| *worker = None);
        self.script = self.routine.as_ref().map(|make| make(life));
    }

    /// Returns when it next has something to do, and what its worker has to tell.
    pub fn poll(
        &mut self,
        session: &mut Session,
        outbox: &mut dyn Outbox,
        random: &mut Random,
        now: u64,
    ) -> (u64, Vec<String>) {
        let mut context = Context::new(session, outbox, Monotonic(now));
        if let Some(result) = self.script.as_mut().and_then(|script| script.poll(&mut context)) {
            assert_eq!(result, Ok(()), "a script deals with its own trouble");
            self.script = None;
        }
        let Some((_, _, Some(worker))) = &mut self.worker else {
            return (context.due.0, Vec::new());
        };
        if context.has_reached(Monotonic(self.busy_until)) && worker.exchange(&mut context) {
            worker.compute();
            self.busy_until = now + random.spread(10 * US..MS);
            context.has_reached(Monotonic(self.busy_until));
        }
        (context.due.0, worker.take_notes())
    }
}

impl World {
    pub fn add_workers(&mut self, tuning: Tuning) {
        for node in 0..self.nodes.len() {
            let locals = Vec::from_iter((!self.random.one_in(3)).then_some(node_of(node)));
            let client = self.add_client(Paths { locals, direct: true }, u32::MAX - 1);
            self.client(client).crew.worker = Some((node, tuning, None));
        }
    }

    pub fn worker_of(&self, node: Party) -> Option<Party> {
        let is_its = |client: &crate::client::Client| {
            client.crew.worker.as_ref().is_some_and(|entry| entry.0 == node)
        };
        self.clients.iter().position(is_its).map(|at| self.nodes.len() + at)
    }

    /// Returns whether the client may have a turn.
    pub(crate) fn tend_worker(&mut self, client: Party) -> bool {
        let crew = &mut self.clients[client - self.nodes.len()].crew;
        let Some((node, tuning, worker)) = &mut crew.worker else { return true };
        let Some(Process { setup, is_paused: false, .. }) = &self.nodes[*node].process else {
            return false;
        };
        worker.get_or_insert_with(|| {
            Worker::new(setup.node, setup.boot, (0, 1), *tuning, setup.memory.clone())
        });
        true
    }

    pub(crate) fn tell_worker(&mut self, node: Party, state: &Arc<ClusterState>) {
        let Some(session) = self.worker_of(node).map(|client| self.session(client)) else { return };
        if state.version > session.cluster().version {
            session.adopt_state(state.clone());
        }
    }

    /// Adds a client that runs this script, and again after each of its crashes.
    pub(crate) fn add_routine(&mut self, make: impl Fn(u32) -> Script<()> + 'static) {
        let client = self.add_patient_client();
        let crew = &mut self.client(client).crew;
        crew.routine = Some(Box::new(make));
        crew.restart(0);
    }

    /// Runs a script on a client, to its end.
    pub fn perform<T: 'static>(
        &mut self,
        client: Party,
        what: &'static str,
        body: impl AsyncFnOnce(&Log) -> Result<T, Trouble> + 'static,
    ) -> Result<T, Failure> {
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        self.client(client).crew.script = Some(Script::new(async move |log| {
            let result = body(log).await;
            slot.replace(Some(result));
            Ok(())
        }));
        self.expect(what, |_| result.borrow().is_some())?;
        result
            .take()
            .expect("it has ended")
            .map_err(|trouble| Failure::Flow(format!("not {what}: {trouble}")))
    }
}
