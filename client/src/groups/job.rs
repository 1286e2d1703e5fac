//! A record that a worker has, and the worker's verdict on it.

use std::fmt;
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tailrace_client_machines::Fate;
use tailrace_groups::{self as groups, Grant, Outcome, Receipt};

use super::member::Member;
use crate::driver::{Mode, blocking};
use crate::{Error, ErrorKind, OwnedRecord};

pub(super) fn nanoseconds(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// What a worker says of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict<'a> {
    /// It is done. Once that is confirmed, no worker gets it again.
    Ack,
    /// It has failed. It comes again, or after its last attempt becomes a dead letter.
    Refuse {
        /// In place of the group's backoff.
        delay: Option<Duration>,
        /// For the dead letter, which takes its first KiB.
        reason: Option<&'a str>,
    },
    /// The worker keeps it for at least this long from now, or else for the group's `ack_wait`.
    Extend(Option<Duration>),
    /// It has not been tried. It comes again at once, and the attempt does not count.
    Release,
}

/// One attempt at a record, whose methods it has too. If it gets no verdict in time, the record goes to another worker.
pub struct Job {
    member: Arc<Member>,
    grant: Grant,
    record: OwnedRecord,
}

impl fmt::Debug for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Job(attempt {} at offset {})", self.attempt(), self.offset())
    }
}

impl Deref for Job {
    type Target = OwnedRecord;

    fn deref(&self) -> &OwnedRecord {
        &self.record
    }
}

impl Job {
    pub(super) fn new(member: Arc<Member>, grant: Grant, record: OwnedRecord) -> Self {
        Self { member, grant, record }
    }

    /// From 1.
    pub fn attempt(&self) -> u32 {
        self.grant.attempt
    }

    /// Says that it is done, and waits until the group has confirmed that.
    pub fn ack(&self) -> Result<(), Error> {
        self.settle(Verdict::Ack).wait()
    }

    /// Says that it has failed, and waits until the group has confirmed that. It comes again after the group's backoff.
    pub fn refuse(&self, reason: &str) -> Result<(), Error> {
        self.settle(Verdict::Refuse { delay: None, reason: Some(reason) }).wait()
    }

    /// Keeps it for another `ack_wait`, and waits until the group has confirmed that.
    pub fn extend(&self) -> Result<(), Error> {
        self.settle(Verdict::Extend(None)).wait()
    }

    /// Sends any verdict, and returns at once.
    pub fn settle(&self, verdict: Verdict) -> Settling {
        Settling::start(&self.member, [self], verdict)
    }
}

/// A verdict in flight. [`wait`](Self::wait) for it, or `.await` it. Dropping this does not take the verdict back.
pub struct Settling {
    member: Arc<Member>,
    receipt: Result<Receipt, Error>,
}

impl fmt::Debug for Settling {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Settling({:?})", self.receipt)
    }
}

impl Settling {
    pub(super) fn start<'a>(
        member: &Arc<Member>,
        jobs: impl IntoIterator<Item = &'a Job>,
        verdict: Verdict,
    ) -> Self {
        let (verdict, reason) = match verdict {
            Verdict::Ack => (groups::Verdict::Done, None),
            Verdict::Refuse { delay, reason } => {
                (groups::Verdict::Refused(delay.map(nanoseconds)), reason)
            }
            Verdict::Extend(span) => (groups::Verdict::Extended(span.map(nanoseconds)), None),
            Verdict::Release => (groups::Verdict::Released, None),
        };
        let own = |job: &Job| {
            Arc::ptr_eq(&job.member, member).then_some((job.grant.lease, job.grant.offset))
        };
        let records: Option<Vec<_>> = jobs.into_iter().map(own).collect();
        let records =
            records.ok_or_else(|| Error::new(ErrorKind::Invalid, "a job is another consumer's"));
        let receipt = records.and_then(|records| {
            let receipt = member.turn(&mut member.client.driver.lock(), |worker, context| {
                worker.settle(verdict, records, reason).inspect(|_| worker.poll(context))
            });
            receipt
                .ok_or_else(|| Error::new(ErrorKind::TooLate, "the job's consumer has been closed"))
        });
        Self {
            member: member.clone(),
            receipt: receipt.map_err(|error| error.with_fate(Fate::NotWritten)),
        }
    }

    /// Waits until the group has confirmed the verdict. After an error whose fate is unknown, the worker goes on trying.
    pub fn wait(self) -> Result<(), Error> {
        blocking(self.outcome(Mode::Blocking))
    }

    async fn outcome(&self, mode: Mode) -> Result<(), Error> {
        let receipt = self.receipt.as_ref().map_err(Error::clone)?;
        let outcome = self.member.wait(mode, |worker, context| {
            worker.poll(context);
            worker.outcome(receipt)
        });
        Err(match outcome.await {
            Outcome::Confirmed => return Ok(()),
            Outcome::TooLate => {
                let text = "the job has been settled already, or has taken so long that the group has taken it back";
                Error::new(ErrorKind::TooLate, text)
            }
            Outcome::Unknown => {
                let text = "the worker has fallen behind its group, and has missed what became of the verdict";
                Error::new(ErrorKind::TooLate, text).with_fate(Fate::Unknown)
            }
            Outcome::Failed(failure) => Error::failed(failure).with_fate(Fate::Unknown),
        })
    }
}

impl Future for Settling {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        pin!(self.outcome(Mode::Async)).poll(context)
    }
}

impl Drop for Settling {
    fn drop(&mut self) {
        if let Ok(receipt) = &self.receipt {
            self.member.with(|worker| worker.forget(receipt));
        }
    }
}
