//! The session of a client, for the `tailrace` binary's flows. This is no part of the public surface.

use std::sync::Arc;

use tailrace_client_machines::{Failure, Session};
use tailrace_wire::{ClusterState, Monotonic, Outbox};

use crate::driver::State;
use crate::{Client, Error};

/// Gets the session, its outbox and the time, and lowers the last to when it is due again.
pub trait Turn<T>:
    FnMut(&mut Session, &mut dyn Outbox, Monotonic, &mut Monotonic) -> Option<T>
{
}

impl<T, F> Turn<T> for F where
    F: FnMut(&mut Session, &mut dyn Outbox, Monotonic, &mut Monotonic) -> Option<T>
{
}

/// Enough for all that comes while a caller computes. Less would let its answers fall ever further behind.
const TURNS_MAX: usize = 1024;

/// Receives, and then takes turns until one gives a value. What each has queued is sent.
pub fn drive<T>(client: &Client, mut turn: impl Turn<T>) -> T {
    client.driver.receive_turns(TURNS_MAX);
    client.driver.block(|state| {
        let (now, State { session, links, alarm, .. }) = (state.now(), &mut *state);
        *alarm = Monotonic::MAX;
        let value = turn(session, links, now, alarm);
        client.driver.send(state);
        value
    })
}

/// Tells the client of a state before a herald would.
pub fn adopt(client: &Client, cluster: &Arc<ClusterState>) {
    let mut state = client.driver.lock();
    if cluster.version > state.session.cluster().version {
        state.session.adopt_state(cluster.clone());
    }
    client.driver.wake();
}

/// From now on nothing times out.
pub fn be_patient(client: &Client) {
    client.driver.lock().session.be_patient();
}

pub fn error(failure: Failure) -> Error {
    Error::failed(failure)
}
