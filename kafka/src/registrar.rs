//! Has the cluster's state name this broker.

use tailrace_kafka_store::Registration;
use tailrace_wire::{ServiceRequest, StateVersion, Verdict};

use crate::{Context, Script};

pub(crate) struct Registrar {
    registration: Registration,
    asking: Option<Script<()>>,
    /// The last state that it has gone by.
    version: Option<StateVersion>,
    is_registered: bool,
}

impl Registrar {
    pub fn new(registration: Registration) -> Self {
        Self { registration, asking: None, version: None, is_registered: false }
    }

    pub fn is_registered(&self) -> bool {
        self.is_registered
    }

    pub fn poll(&mut self, context: &mut Context) {
        if Script::poll_slot(&mut self.asking, context).is_some() {
            self.version = None;
        }
        let state = context.session.cluster();
        if self.version.replace(state.version) == Some(state.version) {
            return;
        }
        let verdict = self.registration.judge(state);
        self.is_registered = verdict == Ok(Verdict::Met);
        if verdict == Ok(Verdict::Open) && self.asking.is_none() {
            let registration = self.registration.clone();
            self.asking = Some(Script::new(async |log| _ = log.request(registration).await));
            context.due = context.now;
        }
    }
}
