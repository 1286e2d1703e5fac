//! Tokio, with one change: Raft waits long for every answer.
//!
//! openraft has one setting for two things: how long a candidate waits for a vote, and how long a
//! node withholds its vote after hearing from a leader. The first must outlast a slow disk's sync.
//! The second would only delay a failover, since monitors call no needless election. So the setting
//! is tiny, and the wait is made long here. A call to a node that has failed ends with its link.

use std::time::Duration;

use openraft::{AsyncRuntime, TokioRuntime};

pub(super) const WAIT_MIN: Duration = Duration::from_secs(5);

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Patient;

impl AsyncRuntime for Patient {
    type JoinError = tokio::task::JoinError;
    type JoinHandle<T: Send + 'static> = tokio::task::JoinHandle<T>;
    type Sleep = tokio::time::Sleep;
    type Instant = tokio::time::Instant;
    type TimeoutError = tokio::time::error::Elapsed;
    type Timeout<R, T: Future<Output = R> + Send> = tokio::time::Timeout<T>;
    type ThreadLocalRng = <TokioRuntime as AsyncRuntime>::ThreadLocalRng;
    type OneshotSender<T: Send> = <TokioRuntime as AsyncRuntime>::OneshotSender<T>;
    type OneshotReceiver<T: Send> = tokio::sync::oneshot::Receiver<T>;
    type OneshotReceiverError = tokio::sync::oneshot::error::RecvError;

    fn timeout<R, F: Future<Output = R> + Send>(wait: Duration, future: F) -> Self::Timeout<R, F> {
        tokio::time::timeout(wait.max(WAIT_MIN), future)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(
        deadline: Self::Instant,
        future: F,
    ) -> Self::Timeout<R, F> {
        tokio::time::timeout_at(deadline, future)
    }

    fn spawn<T: Future<Output: Send> + Send + 'static>(future: T) -> Self::JoinHandle<T::Output> {
        tokio::spawn(future)
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        tokio::time::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        tokio::time::sleep_until(deadline)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        error.is_panic()
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        TokioRuntime::thread_rng()
    }

    fn oneshot<T: Send>() -> (Self::OneshotSender<T>, Self::OneshotReceiver<T>) {
        TokioRuntime::oneshot()
    }
}
