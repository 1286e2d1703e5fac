//! Taking a group's jobs.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tailrace_groups::{Taken, Worker};

use super::job::{Job, Settling, Verdict};
use super::member::Member;
use crate::driver::{Mode, blocking, within};
use crate::{Error, ErrorKind, OwnedRecord};

/// One worker of a group. Made by [`Client::consume`](crate::Client::consume). It is also a `futures` stream of jobs.
///
/// It takes a record only when it is asked for one, and a thread tells the group meanwhile that it is alive. After any
/// error it can go on. Once it and its jobs have been dropped it leaves the group, which waits for a second at most.
/// Clones are the same worker.
#[derive(Clone)]
pub struct Consumer {
    member: Arc<Member>,
}

impl fmt::Debug for Consumer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Consumer(of {:?})", self.member.stream.name())
    }
}

impl Consumer {
    /// The longest that a job waits for the program that has asked for it.
    pub const GRACE: Duration = Duration::from_secs(1);

    pub(super) fn new(member: Arc<Member>) -> Self {
        Self { member }
    }

    /// The next job. Unless the worker follows, it gives `None` once every record that the stream had at its start is
    /// done, dead, or a job that this worker still has.
    pub fn receive(&self) -> Result<Option<Job>, Error> {
        self.receive_many(1).map(|mut jobs| jobs.pop())
    }

    /// Like [`receive`](Self::receive). Dropping the future loses no job.
    pub async fn receive_async(&self) -> Result<Option<Job>, Error> {
        self.receive_many_async(1).await.map(|mut jobs| jobs.pop())
    }

    /// Like [`receive`](Self::receive), but fails with [`TimedOut`](ErrorKind::TimedOut) if no job comes in time.
    ///
    /// If it is in the middle of taking one then, it takes up to a second more.
    pub fn receive_timeout(&self, timeout: Duration) -> Result<Option<Job>, Error> {
        let late = || {
            within(Self::GRACE, self.finish_receive_async(1))?
                .map(|mut jobs| jobs.pop())
                .transpose()
        };
        within(timeout, self.receive_async())
            .or_else(|| late().map(|job| job.map(Some)))
            .unwrap_or_else(|| Err(Error::new(ErrorKind::TimedOut, "no job has come in time")))
    }

    /// After a receive that was given up: the jobs that it was in the middle of taking, or else none. Otherwise they go back to
    /// the group within [`GRACE`](Self::GRACE), untried.
    pub async fn finish_receive_async(&self, count: usize) -> Result<Vec<Job>, Error> {
        self.receive_in(Mode::Async, count, false).await
    }

    /// Up to `count` jobs for the price of one, and 4,096 at most. It waits only for the first, and gives none at the end.
    pub fn receive_many(&self, count: usize) -> Result<Vec<Job>, Error> {
        blocking(self.receive_in(Mode::Blocking, count, true))
    }

    /// Like [`receive_many`](Self::receive_many).
    pub async fn receive_many_async(&self, count: usize) -> Result<Vec<Job>, Error> {
        self.receive_in(Mode::Async, count, true).await
    }

    /// Sends one verdict on any number of this worker's jobs, and returns at once. It fails with
    /// [`TooLate`](ErrorKind::TooLate) if it is too late for any of them, and still holds for the others.
    pub fn settle<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a Job>,
        verdict: Verdict,
    ) -> Settling {
        Settling::start(&self.member, jobs, verdict)
    }

    /// The time that the group gives a worker for a job. `None` for the moments in which this one loads the group's state.
    pub fn ack_wait(&self) -> Option<Duration> {
        self.member.with(|worker| {
            worker.settings().map(|settings| Duration::from_nanos(settings.ack_wait_ns))
        })
    }

    /// Finishes its verdicts and dead letters, and leaves the group. The jobs that it still has go to other workers at
    /// once, as if they had taken too long.
    pub fn close(&self) -> Result<(), Error> {
        blocking(self.member.close(Mode::Blocking))
    }

    /// Like [`close`](Self::close), for a program that has been told to stop: the attempts at its jobs do not count.
    pub fn release_and_close(&self) -> Result<(), Error> {
        self.member.with(Worker::release_all);
        self.close()
    }

    /// Like [`close`](Self::close).
    pub async fn close_async(&self) -> Result<(), Error> {
        self.member.close(Mode::Async).await
    }

    async fn receive_in(
        &self,
        mode: Mode,
        count: usize,
        may_claim: bool,
    ) -> Result<Vec<Job>, Error> {
        let member = &self.member;
        let taken = member.wait(mode, |worker, context| {
            Some((
                worker.take(context, count, may_claim)?,
                context.session.cluster().time_resets.clone(),
            ))
        });
        let (taken, time_resets) = taken.await;
        match taken.map_err(Error::failed)? {
            Taken::Finished => Ok(Vec::new()),
            Taken::Absent(why, offsets) => {
                Err(Error::absent(why, "offset", offsets.start.0..offsets.end.0))
            }
            Taken::Records(deliveries) => {
                Ok(Vec::from_iter(deliveries.into_iter().map(|delivery| {
                    let record =
                        OwnedRecord::new(delivery.record, member.stream.clone(), &time_resets);
                    Job::new(member.clone(), delivery.grant, record)
                })))
            }
        }
    }
}

impl futures_core::Stream for Consumer {
    type Item = Result<Job, Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        pin!(self.receive_async()).poll(context).map(Result::transpose)
    }
}
