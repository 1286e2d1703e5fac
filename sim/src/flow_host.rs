//! What a client runs for flows: a node's worker, or a script.
//!
//! A worker is a party of its own, which lives and pauses with its node's process.

use tailrace_flow::{Context, Script, Tuning, Worker};
use tailrace_tables_session::Session;
use tailrace_wire::{Monotonic, Outbox};

use crate::cluster::Cluster;
use crate::party::Party;
use crate::random::Random;
use crate::time::{MS, US};

#[derive(Default)]
pub(crate) struct FlowHost {
    /// The node whose worker it runs, and that worker's settings.
    assignment: Option<(Party, Tuning)>,
    /// It has one while that node has a process.
    worker: Option<Worker>,
    busy_until: u64,
    script: Option<Script<()>>,
    /// Makes the script anew for each life of the client.
    routine: Option<Box<dyn Fn(u32) -> Script<()>>>,
}

impl FlowHost {
    pub fn assign(&mut self, node: Party, tuning: Tuning) {
        self.assignment = Some((node, tuning));
    }

    pub fn node(&self) -> Option<Party> {
        self.assignment.map(|(node, _)| node)
    }

    pub fn run_once(&mut self, script: Script<()>) {
        self.script = Some(script);
    }

    /// Runs a script now, and again after each crash of the client.
    pub fn run_always(&mut self, make: impl Fn(u32) -> Script<()> + 'static) {
        self.routine = Some(Box::new(make));
        self.restart(0);
    }

    /// Starts the worker if its node runs. Returns whether the client may have a turn.
    pub fn follow_node(&mut self, nodes: &Cluster) -> bool {
        let Some((node, tuning)) = self.assignment else { return true };
        let Some(process) = nodes[node].process().filter(|process| !process.is_paused()) else {
            return false;
        };
        let setup = process.setup();
        self.worker.get_or_insert_with(|| {
            Worker::new(setup.node, setup.boot, (0, 1), tuning, setup.memory.clone())
        });
        true
    }

    pub fn restart(&mut self, life: u32) {
        self.worker = None;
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
        let Some(worker) = &mut self.worker else {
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
