//! Working for a group.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::time::Duration;

use ::tailrace_client::{Consume, Consumer, Job, Verdict, within};

use crate::arguments::{
    Start, TAILRACE_FOLLOW, TAILRACE_ORDERED_BY_KEY, check_flags, given, optional_text, put, start,
    text, timeout,
};
use crate::client::{tailrace_client, tailrace_stream};
use crate::record::{tailrace_header, tailrace_record};
use crate::request::{Answer, tailrace_request};
use crate::status::tailrace_status::{self, TAILRACE_AGAIN, TAILRACE_END, TAILRACE_OK};
use crate::status::{Failure, Outcome, free, guard};

/// One worker of a group.
pub struct tailrace_consumer(Consumer);

/// One attempt at a record.
pub struct tailrace_job {
    job: Job,
    record: tailrace_record,
    /// The record points into them.
    _headers: Vec<tailrace_header>,
}

/// A group's settings. One that is zero or null stays as the group has it.
#[repr(C)]
pub struct tailrace_group_settings {
    pub ack_wait_ms: u64,
    pub backoff_ms: u64,
    pub max_attempts: u32,
    /// The name of a stream.
    pub dead_letter: *const c_char,
}

fn unless_zero(span_ms: u64) -> Option<Duration> {
    (span_ms > 0).then(|| Duration::from_millis(span_ms))
}

/// Becomes a worker of a group, which is made if there is none, and then starts at `from`.
/// It takes the flags TAILRACE_FOLLOW and TAILRACE_ORDERED_BY_KEY. `settings` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_consumer_open(
    client: Option<&tailrace_client>,
    stream: Option<&tailrace_stream>,
    group: *const c_char,
    from: i64,
    settings: Option<&tailrace_group_settings>,
    flags: u32,
    consumer: Option<&mut MaybeUninit<*mut tailrace_consumer>>,
) -> tailrace_status {
    guard(|| {
        let (client, output) = (given(client, "client")?, given(consumer, "consumer")?);
        check_flags(flags, TAILRACE_FOLLOW | TAILRACE_ORDERED_BY_KEY)?;
        // SAFETY: the caller's promise.
        let mut consume =
            Consume::new(&given(stream, "stream")?.0, unsafe { text(group, "group") }?);
        if let Some(settings) = settings {
            consume =
                unless_zero(settings.ack_wait_ms).into_iter().fold(consume, Consume::ack_wait);
            consume = unless_zero(settings.backoff_ms).into_iter().fold(consume, Consume::backoff);
            consume = Some(settings.max_attempts)
                .filter(|&count| count > 0)
                .into_iter()
                .fold(consume, Consume::max_attempts);
            // SAFETY: the caller's promise.
            let dead_letter = unsafe { optional_text(settings.dead_letter, "dead_letter") }?;
            consume = dead_letter.into_iter().fold(consume, Consume::dead_letter);
        }
        let consume = if flags & TAILRACE_FOLLOW == 0 { consume } else { consume.follow() };
        let consume =
            if flags & TAILRACE_ORDERED_BY_KEY == 0 { consume } else { consume.ordered_by_key() };
        let consume = match start(from)? {
            Start::First => consume,
            Start::At(offset) => consume.from(offset),
            Start::Tail => consume.from_tail(),
        };
        put(output, tailrace_consumer(client.client.consume(consume)?));
        Ok(TAILRACE_OK)
    })
}

/// Gives the next job, or returns TAILRACE_AGAIN or TAILRACE_END. After a failure it can go on.
/// A job that it was in the middle of taking waits for the next call, for a second at most.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_next_job(
    consumer: Option<&tailrace_consumer>,
    timeout_ms: c_int,
    job: Option<&mut MaybeUninit<*mut tailrace_job>>,
) -> tailrace_status {
    guard(|| {
        let (consumer, output) = (given(consumer, "consumer")?, given(job, "job")?);
        Ok(match within(timeout(timeout_ms), consumer.0.receive_async()).transpose()? {
            None => TAILRACE_AGAIN,
            Some(None) => TAILRACE_END,
            Some(Some(job)) => {
                let mut headers = Vec::new();
                let record = tailrace_record::new(job.as_record(), &mut headers);
                put(output, tailrace_job { job, record, _headers: headers });
                TAILRACE_OK
            }
        })
    })
}

/// Leaves the group, so that the jobs which it still has go to other workers. It frees the consumer in any case, and takes null.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_consumer_close(
    consumer: Option<Box<tailrace_consumer>>,
) -> tailrace_status {
    guard(|| Ok(consumer.map_or(Ok(()), |consumer| consumer.0.close()).map(|()| TAILRACE_OK)?))
}

/// It is good until the job is freed. For a null job it is null.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_job_record(job: Option<&tailrace_job>) -> Option<&tailrace_record> {
    job.map(|job| &job.record)
}

/// From 1. For a null job it is 0.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_job_attempt(job: Option<&tailrace_job>) -> u32 {
    job.map_or(0, |job| job.job.attempt())
}

fn settle(
    job: Option<&tailrace_job>,
    verdict: Verdict,
    request: Option<&mut MaybeUninit<*mut tailrace_request>>,
) -> Outcome {
    let settling = given(job, "job").map_err(Failure::unwritten)?.job.settle(verdict);
    tailrace_request::new(async { settling.await.map(|()| Answer::Done) }).start(request)
}

/// Says that the job is done. With a null `request` it waits for the confirmation, and otherwise it never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_ack(
    job: Option<&tailrace_job>,
    request: Option<&mut MaybeUninit<*mut tailrace_request>>,
) -> tailrace_status {
    guard(|| settle(job, Verdict::Ack, request))
}

/// Says in the same way that it has failed. A negative delay stands for the group's backoff. `reason` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_refuse(
    job: Option<&tailrace_job>,
    delay_ms: i64,
    reason: *const c_char,
    request: Option<&mut MaybeUninit<*mut tailrace_request>>,
) -> tailrace_status {
    guard(|| {
        let delay = delay_ms.try_into().ok().map(Duration::from_millis);
        // SAFETY: the caller's promise.
        let reason = unsafe { optional_text(reason, "reason") }.map_err(Failure::unwritten)?;
        settle(job, Verdict::Refuse { delay, reason }, request)
    })
}

/// Keeps the job in the same way for so long from now, or with 0 for the group's ack_wait.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_extend(
    job: Option<&tailrace_job>,
    span_ms: u64,
    request: Option<&mut MaybeUninit<*mut tailrace_request>>,
) -> tailrace_status {
    guard(|| settle(job, Verdict::Extend(unless_zero(span_ms)), request))
}

/// A job without a verdict goes to another worker once its time is up.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_job_free(job: Option<Box<tailrace_job>>) {
    free(job);
}
