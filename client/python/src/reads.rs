//! Reading streams.

use std::sync::Arc;

use pyo3::prelude::*;
use tailrace_client::{ErrorKind, Read};

use crate::call::Answer;
use crate::connection::Open;
use crate::errors::Failure;
use crate::feed::Feed;
use crate::source::Source;
use crate::values::NOTHING;

/// `refine` says where the read starts and ends. A stream whose own name ends in a star is read as that.
/// A reader that follows may well start before the first writer, so it makes the stream.
pub async fn start(
    open: Arc<Open>,
    name: Option<String>,
    follow: bool,
    refine: impl FnOnce(Read) -> Read,
) -> Result<Source, Failure> {
    let read = match &name {
        None => Read::log(),
        Some(name) => match (open.client.stream_async(name).await, name.strip_suffix('*')) {
            (Err(error), Some(prefix)) if error.kind() == ErrorKind::NoSuchStream => {
                Read::prefix(prefix)
            }
            (Err(error), None) if follow && error.kind() == ErrorKind::NoSuchStream => {
                Read::stream(&open.client.create_stream_async(name).await.map_err(|_| error)?)
            }
            (stream, _) => Read::stream(&stream?),
        },
    };
    Ok(Source::Records(open.client.read_async(refine(read)).await?.into()))
}

/// An iterator over records, in order. It raises `Trimmed` or `Lost` once for records that are gone, and can then go on.
#[pyclass(frozen, extends = Feed, module = "tailrace")]
pub struct Reader;

#[pymethods]
impl Reader {
    /// Saves its cursor behind the last record that it has given, and waits for that.
    fn commit(this: &Bound<Self>) -> Answer {
        let feed = this.as_super().get();
        let shared = feed.shared()?;
        feed.connection.style.run(this.py(), async move { shared.commit().await.map(|()| NOTHING) })
    }
}
