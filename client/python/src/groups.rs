//! Working for a group.

use std::sync::Arc;

use pyo3::prelude::*;
use tailrace_client::{self as client, Consume, ErrorKind, Verdict};

use crate::call::Answer;
use crate::connection::Open;
use crate::errors::Failure;
use crate::feed::Feed;
use crate::records::Job;
use crate::source::Source;
use crate::values::{Many, NOTHING, Span};

/// A worker that follows may well start before the first writer, so it makes the stream.
pub async fn join(
    open: Arc<Open>,
    (stream, group): (String, String),
    follow: bool,
    refine: impl FnOnce(Consume) -> Consume,
) -> Result<Source, Failure> {
    // To make such a stream would hide those that the prefix stands for.
    if stream.ends_with('*')
        && open
            .client
            .stream_async(&stream)
            .await
            .is_err_and(|error| error.kind() == ErrorKind::NoSuchStream)
    {
        return Err(Failure::invalid("a group works on one stream, and not on a prefix"));
    }
    let consume = match follow {
        true => Consume::new(&open.client.create_stream_async(&stream).await?, &group).follow(),
        false => Consume::new(&open.client.stream_async(&stream).await?, &group),
    };
    let consumer = Arc::new(open.client.consume_async(refine(consume)).await?);
    open.adopt(Arc::<client::Consumer>::downgrade(&consumer));
    Ok(Source::Jobs(consumer))
}

/// One worker of a group, and an iterator over its jobs. Threads may share it.
#[pyclass(frozen, extends = Feed, module = "tailrace")]
pub struct Consumer;

#[pymethods]
impl Consumer {
    /// Up to `count` jobs for the price of one, and 4,096 at most. It waits only for the first. It gives none at the
    /// end, and if none has come within `timeout` seconds.
    #[pyo3(signature = (count, timeout=None))]
    fn receive_many(this: &Bound<Self>, count: usize, timeout: Option<Span>) -> Answer {
        if count == 0 {
            return Err(Failure::invalid("ask for one job at least").into());
        }
        this.as_super().get().receive_as(this.py(), count, timeout, |jobs| jobs)
    }

    /// Acknowledges these jobs in one step. If it raises `TooLate` for some, it still holds for the others.
    fn ack_many(this: &Bound<Self>, jobs: Many<Bound<Job>>) -> Answer {
        let jobs = Vec::from_iter(jobs.0.iter().map(|job| job.as_super().get().job()));
        this.as_super().get().connection.call(this.py(), |_| {
            let all = jobs.iter().map(|(job, _)| job);
            let settling = jobs.first().map(|(_, consumer)| consumer.settle(all, Verdict::Ack));
            async {
                match settling {
                    Some(settling) => Ok(settling.await.map(|()| NOTHING)?),
                    None => Ok(NOTHING),
                }
            }
        })
    }
}
