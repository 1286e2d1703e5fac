//! What a writer shares with its appends in flight.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tailrace_client_machines::{Failure, Fate, Query, Topic};
use tailrace_wire::{EntryNumber, WriterId};

use crate::driver::State;
use crate::{Client, Error};

/// Shared by a writer and its pending appends. The writer is closed when the last of them goes.
pub(crate) struct Open {
    pub client: Client,
    pub id: WriterId,
    /// An entry known to be complete, so that most waits in a pipeline need no lock.
    pub complete: AtomicU64,
    pub closed: AtomicBool,
}

impl Open {
    #[inline]
    pub fn result(&self, state: &mut State, entry: EntryNumber) -> Option<Result<(), Error>> {
        let writer = state.session.writer(self.id);
        self.complete.store(writer.complete().0, Ordering::Relaxed);
        let result = writer.result(entry)?;
        Some(result.map_err(|(failure, fate)| self.error(state, failure, fate)))
    }

    #[cold]
    pub fn error(&self, state: &State, failure: Failure, fate: Fate) -> Error {
        Error::failed(failure).about(&state.names.used_by(self.id)).with_fate(fate)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let driver = &self.client.driver;
        let state = &mut *driver.lock();
        driver.send(state);
        driver.forget(state, Topic::Writer(self.id));
        state.names.forget(self.id);
        let id = state.session.remove_writer(self.id, &mut state.links);
        if !*self.closed.get_mut() {
            let request = state.session.ask(Query::CloseWriter(id));
            state.session.abandon(request);
        }
        driver.send(state);
    }
}
