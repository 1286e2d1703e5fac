//! A NATS JetStream stream as a shard's external store. Internal to Tailrace.
//!
//! [`create`] makes the stream, and [`serve`] is the adapter at the other end of an external shard's link:
//! see [`tailrace_wire::external_store`]. A page is one message, and its sequence is the stream's.

mod adapter;
mod login;
mod stream;

use std::time::Duration;

use tailrace_wire::ExternalStore;
use tailrace_wire::external_store::Login;

pub use self::adapter::serve;
use self::stream::Stream;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no server answers and lets the node in: {0}")]
    Connect(#[from] async_nats::ConnectError),
    #[error("JetStream does not answer: {0}")]
    Request(#[from] async_nats::RequestError),
    #[error("JetStream refuses: {0}")]
    Refused(#[from] async_nats::jetstream::Error),
    #[error("{0}")]
    Unfit(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Makes the stream. Returns how many copies the servers keep: three, or one for a lone server.
pub fn create(
    external_store: &ExternalStore,
    logins: &[Login],
    timeout: Duration,
) -> Result<usize, Error> {
    run(async { Stream::connect(external_store, logins, timeout).await?.create().await })
}

/// Deletes a stream that no shard has come to use.
pub fn delete(
    external_store: &ExternalStore,
    logins: &[Login],
    timeout: Duration,
) -> Result<(), Error> {
    run(async { Stream::connect(external_store, logins, timeout).await?.delete().await })
}

/// The client's own tasks end with the runtime, so none goes on reconnecting.
fn run<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
