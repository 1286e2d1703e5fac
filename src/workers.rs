//! The threads that run a node's flow tasks. Each is a client of the cluster, and starts with its
//! first task.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use tailrace_client::{Builder, Client, internal};
use tailrace_flow::{Context, Tuning, Worker};
use tailrace_nic::tls::Credentials;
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

/// The way for a node to be a client of its own cluster.
pub fn client(address: &str, credentials: Credentials) -> Builder {
    internal::with_credentials(Client::builder(address), credentials)
}

/// Returns where to send each new state. That never blocks.
pub fn start(settings: Settings) -> io::Result<mpsc::Sender<Arc<ClusterState>>> {
    let (sender, states) = mpsc::channel();
    thread::Builder::new().name("foreman".into()).spawn(move || oversee(&settings, &states))?;
    Ok(sender)
}

fn oversee(settings: &Settings, states: &mpsc::Receiver<Arc<ClusterState>>) {
    let mut clients: Vec<Option<Client>> = vec![None; settings.count];
    let mut next = states.recv().ok();
    while let Some(state) = states.try_iter().last().or(next) {
        let mut has_failed = false;
        for task in state.flows.tasks().filter(|task| task.is_on(settings.node)) {
            let number = task.worker(settings.count);
            if clients[number].is_none() && !has_failed {
                let started = spawn(settings.clone(), number);
                clients[number] =
                    started.inspect_err(|why| tracing::warn!("cannot start a worker: {why}")).ok();
                has_failed = clients[number].is_none();
            }
        }
        clients.iter().flatten().for_each(|client| internal::adopt(client, &state));
        next = if has_failed {
            states.recv_timeout(RETRY).ok().or(Some(state))
        } else {
            states.recv().ok()
        };
    }
}

fn spawn(settings: Settings, number: usize) -> anyhow::Result<Client> {
    let (client, mut cpus) = (settings.client.clone().connect()?, CpuSet::new());
    settings.cpus.iter().try_for_each(|&cpu| cpus.set(cpu))?;
    internal::be_patient(&client);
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
            loop {
                internal::drive(&own, |session, outbox, now, due| {
                    let mut context = Context::new(session, outbox, now);
                    let has_work = worker.exchange(&mut context);
                    worker.take_notes().into_iter().for_each(|note| tracing::warn!("{note}"));
                    *due = context.due;
                    has_work.then_some(())
                });
                worker.compute();
                // A core that shares this CPU has yielded it, and would wait out a whole time slice.
                thread::yield_now();
            }
        },
    )?;
    Ok(client)
}
