//! Running a protocol machine on a client's links.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use tailrace_client_machines::script::{Context, Log, Script};
use tailrace_tables_session::TableCalls;
use tailrace_wire::{ClusterState, Monotonic};

use crate::Client;
use crate::driver::State;

/// Enough for all that comes while a caller computes. Less would let its answers fall ever further behind.
const TURNS_MAX: usize = 1024;

/// For a node, whose workers are clients. The types are those of Tailrace's inner crates, which may change in any release.
impl Client {
    /// Receives, and then calls `turn` whenever the session may have news, until that gives a value. What it queues is sent.
    pub fn drive<T>(&self, mut turn: impl FnMut(&mut Context<TableCalls>) -> Option<T>) -> T {
        self.driver.receive_turns(TURNS_MAX);
        self.driver.block(|state| {
            let (now, State { session, links, .. }) = (state.now(), &mut *state);
            let mut context = Context::new(session, links, now);
            let value = turn(&mut context);
            state.alarm = if value.is_none() { context.due } else { Monotonic::MAX };
            self.driver.send(state);
            value
        })
    }

    pub(crate) fn run_script<T>(
        &self,
        body: impl AsyncFnOnce(&Log<TableCalls>) -> T + 'static,
    ) -> T {
        let mut script = Script::new(body);
        self.drive(|context| script.poll(context))
    }

    /// From now on nothing fails for taking long.
    pub fn be_patient(&self) {
        self.driver.lock().session.be_patient();
    }

    /// Has [`drive`](Self::drive) call its `turn` also while `fd` is readable. It comes before any other call.
    pub fn wake_for(&self, fd: OwnedFd) {
        self.driver.wake_for(fd);
    }

    /// Tells the client of a state before any node would.
    pub fn adopt_state(&self, state: &Arc<ClusterState>) {
        self.driver.adopt(state);
    }
}
