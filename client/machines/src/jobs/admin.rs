//! Changing the cluster's state, and catching up with it.
//!
//! The leader's state is the measure. A request is done only when the leader has a state that meets
//! it, and every call starts by catching up with the leader. So it sees all requests before it.

use tailrace_wire::{RequestId, ServiceRequest, StateVersion, Verdict};

use super::Job;
use crate::{Answer, Extension, Failure, Query, Session};

/// Ends when the session has the leader's state, or a later one.
pub struct CatchingUp {
    topic: RequestId,
    request: RequestId,
    knows_version: bool,
}

impl CatchingUp {
    pub fn start<X: Extension>(session: &mut Session<X>) -> Self {
        let topic = session.new_request();
        Self::with(session, topic, Query::CheckState)
    }

    /// Goes by the version in the answer to `query`.
    fn with<X: Extension>(session: &mut Session<X>, topic: RequestId, query: Query) -> Self {
        Self { topic, request: session.ask_for(topic, query), knows_version: false }
    }
}

impl<X: Extension> Job<X> for CatchingUp {
    /// The version of the leader's state.
    type Output = Result<StateVersion, Failure>;

    fn topic(&self) -> RequestId {
        self.topic
    }

    fn poll(&mut self, session: &mut Session<X>) -> Option<Self::Output> {
        loop {
            match session.take_answer(self.request)? {
                Ok(Answer::State(version)) if self.knows_version => return Some(Ok(version)),
                Ok(Answer::State(version)) => {
                    self.request = session.ask_for(self.topic, Query::AwaitState(version));
                    self.knows_version = true;
                }
                other => return Some(other.and(Err(Failure::UNEXPECTED))),
            }
        }
    }
}

/// Has the leader relay a request to the controller, for as long as the request is open.
pub struct Requesting<R> {
    pub request: R,
    /// The first version that has met it.
    met: Option<StateVersion>,
    catching_up: CatchingUp,
    /// Whether `catching_up` has asked for the leader's state. Only that answer is a barrier.
    is_checking: bool,
}

impl<R: ServiceRequest> Requesting<R> {
    pub fn start<X: Extension>(session: &mut Session<X>, request: R) -> Self {
        Self { request, met: None, catching_up: CatchingUp::start(session), is_checking: true }
    }

    /// After a wait, judges the request again once the session has a state of this version.
    pub fn resume<X: Extension>(&mut self, session: &mut Session<X>, version: StateVersion) {
        self.ask(session, Query::AwaitState(version));
    }

    fn ask<X: Extension>(&mut self, session: &mut Session<X>, query: Query) {
        self.is_checking = matches!(query, Query::CheckState);
        self.catching_up = CatchingUp::with(session, self.catching_up.topic, query);
    }
}

impl<X: Extension, R: ServiceRequest> Job<X> for Requesting<R> {
    /// `None` if the request is met, or else what it waits for.
    type Output = Result<Option<R::Wait>, Failure>;

    fn topic(&self) -> RequestId {
        self.catching_up.topic
    }

    fn poll(&mut self, session: &mut Session<X>) -> Option<Self::Output> {
        loop {
            let leader = match self.catching_up.poll(session)? {
                Ok(version) => version,
                Err(failure) => return Some(Err(failure)),
            };
            if !self.is_checking {
                self.ask(session, Query::CheckState);
                continue;
            }
            let state = session.cluster();
            let query = match self
                .met
                .map_or_else(|| self.request.judge(state), |_| Ok(Verdict::Met))
            {
                Err(objection) => return Some(Err(Failure::Objected(objection))),
                Ok(Verdict::Waits(wait)) => return Some(Ok(Some(wait))),
                Ok(Verdict::Met) if *self.met.get_or_insert(state.version) <= leader => {
                    return Some(Ok(None));
                }
                Ok(Verdict::Met) => Query::CheckState,
                Ok(Verdict::Open) => {
                    let json = serde_json::to_vec(&self.request.wrap());
                    Query::Propose(state.revision, json.expect("it has no value that JSON lacks"))
                }
            };
            self.ask(session, query);
        }
    }
}
