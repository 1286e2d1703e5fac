//! The threads that run a node's flow tasks. Each is a client of the cluster, and starts with its
//! first task.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, thread};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use tailrace_client::{Builder, Client};
use tailrace_flow::schema::Flows;
use tailrace_flow::{Tuning, Worker};
use tailrace_wire::memory::MemoryBudget;
use tailrace_wire::{Boot, ClusterState, NodeId};

/// Operators call each other, and expressions nest.
const STACK_BYTES: usize = 32 << 20;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Settings {
    pub node: NodeId,
    pub boot: Boot,
    pub client: Builder,
    pub count: usize,
    pub memory: Arc<MemoryBudget>,
    /// Where they may run, or with none anywhere.
    pub cpus: Vec<usize>,
}

/// Returns where to send each new state. That never blocks. The workers end when it is dropped.
pub fn start(settings: Settings) -> io::Result<mpsc::Sender<Arc<ClusterState>>> {
    let (sender, states) = mpsc::channel();
    thread::Builder::new().name("workers".into()).spawn(move || oversee(&settings, &states))?;
    Ok(sender)
}

fn oversee(settings: &Settings, states: &mpsc::Receiver<Arc<ClusterState>>) {
    let mut clients: Vec<Option<Client>> = vec![None; settings.count];
    let alive = Arc::new(());
    let mut next = states.recv().ok();
    while let Some(state) = states.try_iter().last().or(next) {
        let mut has_failed = false;
        for task in Flows::of(&state).tasks().filter(|task| task.is_on(settings.node)) {
            let number = task.worker(settings.count);
            if clients[number].is_none() && !has_failed {
                let started = spawn(settings.clone(), number, Arc::downgrade(&alive));
                clients[number] =
                    started.inspect_err(|why| tracing::warn!("cannot start a worker: {why}")).ok();
                has_failed = clients[number].is_none();
            }
        }
        clients.iter().flatten().for_each(|client| client.adopt_state(&state));
        next = if has_failed {
            match states.recv_timeout(RETRY) {
                Err(RecvTimeoutError::Timeout) => Some(state),
                other => other.ok(),
            }
        } else {
            states.recv().ok()
        };
    }
}

fn spawn(settings: Settings, number: usize, overseer: Weak<()>) -> anyhow::Result<Client> {
    let (client, mut cpus) = (settings.client.clone().connect()?, CpuSet::new());
    settings.cpus.iter().try_for_each(|&cpu| cpus.set(cpu))?;
    client.be_patient();
    let own = client.clone();
    thread::Builder::new().name(format!("worker-{number}")).stack_size(STACK_BYTES).spawn(
        move || {
            // An empty set is refused, and changes nothing.
            _ = sched_setaffinity(Pid::from_raw(0), &cpus);
            let mut worker = Worker::new(
                settings.node,
                settings.boot,
                (number, settings.count),
                Tuning::default(),
                settings.memory,
            );
            let is_over = || overseer.strong_count() == 0;
            while !is_over() {
                own.drive(|context| {
                    let has_work = worker.exchange(context);
                    worker.take_notes().into_iter().for_each(|note| tracing::warn!("{note}"));
                    (has_work || is_over()).then_some(())
                });
                worker.compute();
                // A core that shares this CPU has yielded it, and would wait out a whole time slice.
                thread::yield_now();
            }
        },
    )?;
    Ok(client)
}
