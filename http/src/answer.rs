//! Answers that are sent as they are read.

use std::future::Future;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tailrace_client::Error;

use crate::callers::Reading;
use crate::problem::Result;

pub const JSON_LINES: &str = "application/x-ndjson";
pub const EVENTS: &str = "text/event-stream";
/// A piece ends with the line that passes this.
pub const PIECE_BYTES: usize = 64 << 10;

pub trait Pieces: Send + 'static {
    /// `None` at the end.
    fn next(&mut self) -> impl Future<Output = std::result::Result<Option<Vec<u8>>, Error>> + Send;
}

/// A failure before the first piece gets its status. A later one breaks the answer off, so that nobody takes it for whole.
pub async fn streamed(
    content_type: &'static str,
    mut pieces: impl Pieces,
    reading: Reading,
) -> Result<Response> {
    let Some(first) = pieces.next().await? else {
        return Ok([(header::CONTENT_TYPE, content_type)].into_response());
    };
    let rest = stream::try_unfold((pieces, reading), |(mut pieces, reading)| async move {
        // The other connections get their turn, and what has been read leaves before any failure.
        tokio::task::yield_now().await;
        Ok::<_, Error>(pieces.next().await?.map(|piece| (piece, (pieces, reading))))
    });
    Ok((
        [(header::CONTENT_TYPE, content_type)],
        Body::from_stream(stream::iter([Ok(first)]).chain(rest)),
    )
        .into_response())
}
