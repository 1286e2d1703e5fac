//! A group's worker on a client's links, and the thread that keeps it alive while its program is busy.

use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use tailrace_client_machines::Failure;
use tailrace_client_machines::script::Context;
use tailrace_groups::{Choices, Chores, Group, Shared, Tuning, Worker, WorkerId};
use tailrace_tables_session::TableCalls;

use crate::dialler::{random, spawn};
use crate::driver::{ANY, Mode, State, last_word};
use crate::sync::lock;
use crate::{Client, Error, Stream};

/// Between the thread's looks. A delayed record is given out up to this much late.
const LOOK_INTERVAL: Duration = Duration::from_millis(25);

/// What the thread tells the program.
#[derive(Default)]
struct Reports {
    worker: OnceLock<Result<Shared, Failure>>,
    left: OnceLock<Result<(), Failure>>,
}

/// Shared by a consumer and its jobs. The worker leaves when the last of them goes.
pub(super) struct Member {
    pub client: Client,
    pub stream: Stream,
    worker: Shared,
    reports: Arc<Reports>,
    keeper: Thread,
}

impl Member {
    pub async fn join(
        client: &Client,
        mode: Mode,
        stream: Stream,
        group: Group,
        choices: Choices,
    ) -> Result<Arc<Self>, Error> {
        let (id, reports) = (WorkerId(random()?), Arc::<Reports>::default());
        let (own_client, own_reports) = (client.clone(), reports.clone());
        let keeper = spawn("tailrace-group", move || {
            let join = async move |log: &_| {
                tailrace_groups::join(log, (id, Tuning::default()), group, choices).await
            };
            let joined = own_client.run_script(join);
            let joined = own_reports.worker.get_or_init(|| joined);
            own_client.driver.announce();
            if let Ok(worker) = joined {
                _ = own_reports.left.set(keep(&own_client, worker, &own_reports));
                own_client.driver.announce();
            }
        })?;
        let worker = client.driver.wait(mode, ANY, |_| reports.worker.get().cloned()).await;
        let member = Self {
            client: client.clone(),
            stream,
            worker: worker.map_err(Error::failed)?,
            reports,
            keeper,
        };
        let joined = member.wait(mode, |worker, context| {
            worker.poll(context);
            worker.has_joined()
        });
        joined.await.map_err(Error::failed)?;
        Ok(Arc::new(member))
    }

    /// Gives `turn` the worker, and sends what it has queued.
    pub fn turn<T>(
        &self,
        state: &mut State,
        turn: impl FnOnce(&mut Worker, &mut Context<TableCalls>) -> T,
    ) -> T {
        let mut worker = lock(&self.worker);
        let (now, State { session, links, .. }) = (state.now(), &mut *state);
        let value = turn(&mut worker, &mut Context::new(session, links, now));
        if worker.has_urgent_chores() {
            self.keeper.unpark();
        }
        self.client.driver.send(state);
        value
    }

    pub async fn wait<T>(
        &self,
        mode: Mode,
        mut ready: impl FnMut(&mut Worker, &mut Context<TableCalls>) -> Option<T>,
    ) -> T {
        self.client.driver.wait(mode, ANY, |state| self.turn(state, &mut ready)).await
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut Worker) -> T) -> T {
        act(&mut lock(&self.worker))
    }

    pub async fn close(&self, mode: Mode) -> Result<(), Error> {
        self.with(Worker::close);
        self.keeper.unpark();
        let left = self.client.driver.wait(mode, ANY, |_| self.reports.left.get().cloned());
        left.await.map_err(Error::failed)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.with(Worker::close);
        last_word(self.close(Mode::Async));
    }
}

/// Runs the worker's chores until it has left.
fn keep(client: &Client, worker: &Shared, reports: &Arc<Reports>) -> Result<(), Failure> {
    let mut chores = Chores::new(worker.clone());
    loop {
        // The call that wanted this worker has been given up.
        if Arc::strong_count(reports) == 1 {
            lock(worker).close();
        }
        let (left, is_alarmed) = client.drive(|context| {
            let left = chores.poll(context);
            let mut worker = lock(worker);
            let is_alarmed = worker.poll_alarm(context);
            let is_busy = chores.is_busy() || worker.is_closing();
            (left.is_some() || is_alarmed || !is_busy).then_some((left, is_alarmed))
        });
        match left {
            Some(result) => return result,
            None if is_alarmed => client.driver.announce(),
            None => thread::park_timeout(LOOK_INTERVAL),
        }
    }
}
