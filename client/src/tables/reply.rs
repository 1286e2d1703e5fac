//! Calls on tables that are under way.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use tailrace_client_machines::tables::{Gets, Job, Writing};
use tailrace_client_machines::{Session, Topic};
use tailrace_wire::{EntryNumber, RequestId};

use crate::driver::{Interest, Mode, State, blocking};
use crate::{Client, Error};

/// Gives its job up if it is dropped before that has ended.
pub(super) struct Running<J: Job> {
    client: Client,
    pub job: J,
    has_ended: bool,
}

impl<J: Job> Running<J> {
    #[inline]
    pub fn new(client: &Client, job: J) -> Self {
        Self { client: client.clone(), job, has_ended: false }
    }

    #[inline]
    fn interest(&self) -> Interest {
        (Topic::Call(self.job.topic()), EntryNumber(0))
    }

    #[inline]
    fn step(job: &mut J, client: &Client, state: &mut State) -> Option<J::Output> {
        let output = job.poll(&mut state.session);
        if output.is_none() {
            client.driver.send(state);
        }
        output
    }

    /// Waits for the job's next output.
    #[inline]
    pub async fn next(&mut self, mode: Mode) -> J::Output {
        let (interest, Self { client, job, .. }) = (self.interest(), self);
        client.driver.wait(mode, interest, |state| Self::step(job, client, state)).await
    }

    #[inline]
    pub async fn finish(mut self, mode: Mode) -> J::Output {
        self.next(mode).await
    }

    /// Sends and receives, but never blocks.
    pub fn try_next(&mut self) -> Option<J::Output> {
        let step =
            |own: &mut Self| Self::step(&mut own.job, &own.client, &mut own.client.driver.lock());
        step(self).or_else(|| {
            self.client.driver.receive_now();
            step(self)
        })
    }

    /// Notes that the job has left nothing behind, which spares a look for that.
    #[inline]
    pub fn set_ended(&mut self, has_ended: bool) {
        self.has_ended = has_ended;
    }
}

impl<J: Job> Drop for Running<J> {
    #[inline]
    fn drop(&mut self) {
        if !self.has_ended {
            let (driver, topic) = (&self.client.driver, self.job.topic());
            let state = &mut *driver.lock();
            state.session.end_job(topic);
            driver.forget(state, Topic::Call(topic));
        }
    }
}

/// A write or a get, with what makes its output a caller's result.
pub(super) enum Request<T> {
    Write(Writing, fn(<Writing as Job>::Output) -> Result<T, Error>),
    Get(Gets, fn(<Gets as Job>::Output) -> Result<T, Error>),
}

impl<T> Job for Request<T> {
    type Output = Result<T, Error>;

    #[inline]
    fn topic(&self) -> RequestId {
        match self {
            Self::Write(job, _) => job.topic(),
            Self::Get(job, _) => job.topic(),
        }
    }

    #[inline]
    fn poll(&mut self, session: &mut Session) -> Option<Self::Output> {
        match self {
            Self::Write(job, finish) => job.poll(session).map(*finish),
            Self::Get(job, finish) => job.poll(session).map(*finish),
        }
    }
}

/// A request to a table that is in flight. [`wait`](Self::wait) for it, or `.await` it.
///
/// Requests leave together when one is waited for, or else by themselves within a millisecond. Dropping
/// this does not take a write back.
pub struct Reply<T> {
    running: Running<Request<T>>,
    result: Option<Result<T, Error>>,
}

impl<T> Unpin for Reply<T> {}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Reply(to request {})", self.running.job.topic())
    }
}

impl<T> Reply<T> {
    /// Waits for room, and then has `start` make the request.
    #[inline]
    pub(super) async fn start(
        client: &Client,
        mode: Mode,
        start: impl Fn(&mut Session) -> Result<Request<T>, Error>,
    ) -> Result<Self, Error> {
        let ready = |state: &mut State| {
            let is_alone = !state.session.has_errands();
            let request = state.session.has_room().then(|| start(&mut state.session))?;
            client.driver.dispatch(state, is_alone);
            Some(request)
        };
        let request = client.driver.wait(mode, (Topic::Room, EntryNumber(0)), ready).await?;
        Ok(Self { running: Running::new(client, request), result: None })
    }

    /// Whether [`wait`](Self::wait) would return at once. Sends and receives, but never blocks.
    pub fn is_done(&mut self) -> bool {
        self.result = self.result.take().or_else(|| self.running.try_next());
        self.result.is_some()
    }

    /// Waits for the answer. For a write, an error says what is known of its [`Fate`](crate::Fate).
    #[inline]
    pub fn wait(mut self) -> Result<T, Error> {
        let result =
            self.result.take().unwrap_or_else(|| blocking(self.running.next(Mode::Blocking)));
        self.running.set_ended(result.is_ok());
        result
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let result = match self.result.take() {
            Some(result) => result,
            None => std::task::ready!(std::pin::pin!(self.running.next(Mode::Async)).poll(context)),
        };
        self.running.set_ended(result.is_ok());
        Poll::Ready(result)
    }
}
