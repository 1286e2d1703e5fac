//! Calls on tables that are under way.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use tailrace_client_machines::Topic;
use tailrace_client_machines::jobs::Job;
use tailrace_tables_session::{Gets, Session, TableCalls, Writing};
use tailrace_wire::{EntryNumber, RequestId};

use crate::driver::{Mode, State, blocking};
use crate::running::Running;
use crate::{Client, Error};

/// A write or a get, with what makes its output a caller's result.
pub(super) enum Request<T> {
    Write(Writing, fn(<Writing as Job<TableCalls>>::Output) -> Result<T, Error>),
    Get(Gets, fn(<Gets as Job<TableCalls>>::Output) -> Result<T, Error>),
}

impl<T> Job<TableCalls> for Request<T> {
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
            let is_alone = state.session.extension.is_empty();
            let request = state.session.extension.has_room().then(|| start(&mut state.session))?;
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
