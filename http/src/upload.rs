//! A request's body, which is received whole before any of it is carried out.

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tailrace_client::ErrorKind;
use tailrace_nic::Clock;
use tailrace_wire::limits::MIB;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::gate::Admitted;
use crate::limits::{BODY_BYTES_MAX, IDLE_TIMEOUT};
use crate::problem::{Problem, Result};

pub struct Upload {
    bytes: Vec<u8>,
    /// Its share of the caller's room and of the node's.
    shares: [Option<OwnedSemaphorePermit>; 2],
}

impl Upload {
    pub async fn receive(body: Body, Admitted { caller, meter }: &Admitted) -> Result<Self> {
        let too_large = || {
            Problem::new(
                ErrorKind::Limit,
                format!(
                    "a body may be {} MiB. Send it in parts. Nothing was written",
                    BODY_BYTES_MAX / MIB
                ),
            )
        };
        if body.size_hint().lower() > BODY_BYTES_MAX as u64 {
            return Err(too_large());
        }
        let (mut upload, mut pieces) =
            (Self { bytes: Vec::new(), shares: [None, None] }, body.into_data_stream());
        let stalled = |_| {
            Problem::new(ErrorKind::TimedOut, "the body has stopped coming. Nothing was written")
                .with_status(StatusCode::REQUEST_TIMEOUT)
        };
        while let Some(piece) = timeout(IDLE_TIMEOUT, pieces.next()).await.map_err(stalled)? {
            let piece =
                piece.map_err(|why| Problem::invalid(format!("{why}. Nothing was written")))?;
            if upload.bytes.len() + piece.len() > BODY_BYTES_MAX {
                return Err(too_large());
            }
            for (room, share) in caller.body_bytes.iter().zip(&mut upload.shares) {
                let more = room.clone().try_acquire_many_owned(piece.len() as u32);
                let more = more.map_err(|_| {
                    Problem::busy(
                        "the node has no room for another body just now. Nothing was written",
                    )
                })?;
                match share {
                    Some(share) => share.merge(more),
                    None => *share = Some(more),
                }
            }
            meter.count_passed_on(piece.len(), Clock::of_node().now().monotonic);
            upload.bytes.extend_from_slice(&piece);
        }
        Ok(upload)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
