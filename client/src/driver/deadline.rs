//! Running an async call on the calling thread, for a limited time.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// As good as no limit, and no overflow of an `Instant`.
const TIMEOUT_MAX: Duration = Duration::from_secs(u32::MAX as u64);

thread_local! {
    /// Set while [`within`] polls a call. That then waits as a blocking call does.
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Puts the former deadline back, also after a panic.
struct Restore(Option<Instant>);

impl Drop for Restore {
    fn drop(&mut self) {
        DEADLINE.set(self.0);
    }
}

/// Calls `wait` if there is a deadline. Any task that it wakes meanwhile sees none.
#[inline]
pub(super) fn with<T>(wait: impl FnOnce(Instant) -> T) -> Option<T> {
    let restore = Restore(DEADLINE.take());
    restore.0.map(wait)
}

/// Runs one `_async` call, or waits for one [`Pending`](crate::Pending) or [`Reply`](crate::Reply), for `timeout` at most.
/// Returns `None` if that is not enough. The calling thread does the I/O, as in a blocking call.
///
/// With a timeout of zero it sends and receives, and never blocks. Pass `&mut` to keep the future for another try.
///
/// ```no_run
/// # use std::time::Duration;
/// # use tailrace_client::{Client, Draft, within};
/// # fn main() -> Result<(), tailrace_client::Error> {
/// # let client = Client::connect("127.0.0.1:7460")?;
/// # let orders = client.stream("orders")?;
/// let mut append = client.writer()?.submit(&[Draft::new(&orders, b"pizza")])?;
/// while within(Duration::from_millis(1), &mut append).transpose()?.is_none() {
///     println!("not yet");
/// }
/// # Ok(()) }
/// ```
#[inline]
pub fn within<F: Future>(timeout: Duration, call: F) -> Option<F::Output> {
    let (deadline, mut call) = (Instant::now() + timeout.min(TIMEOUT_MAX), std::pin::pin!(call));
    let _restore = Restore(DEADLINE.replace(Some(deadline)));
    // Nearly every call waits inside its poll, and needs no waker.
    let mut unpark: Option<Waker> = None;
    loop {
        let mut context = Context::from_waker(unpark.as_ref().unwrap_or(Waker::noop()));
        if let Poll::Ready(output) = call.as_mut().poll(&mut context) {
            return Some(output);
        }
        let left = Some(deadline.saturating_duration_since(Instant::now()))
            .filter(|left| !left.is_zero())?;
        match unpark {
            Some(_) => thread::park_timeout(left),
            None => unpark = Some(Arc::new(Unpark(thread::current())).into()),
        }
    }
}

/// Gives a handle that is dropped a second to tell the cluster.
pub(crate) fn last_word(call: impl Future) {
    if !thread::panicking() {
        within(Duration::from_secs(1), call);
    }
}
