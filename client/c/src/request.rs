//! An append, a verdict or a call on a table that is in flight.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::time::Duration;

use ::tailrace_client::{Error, Placed, Row, within};

use crate::arguments::{given, put, tailrace_bytes, timeout};
use crate::status::tailrace_status::{self, TAILRACE_AGAIN, TAILRACE_NO_ROW, TAILRACE_OK};
use crate::status::{Outcome, free, guard};

/// What a request has come to. The fields that it has no use for are zero.
#[repr(C)]
pub struct tailrace_result {
    /// Of an eager append's first record.
    pub position: u64,
    pub offset: u64,
    /// Of the row that was read or written.
    pub version: u64,
    /// Of the row that was read. It is good until the request is freed.
    pub value: tailrace_bytes,
}

pub(crate) enum Answer {
    Done,
    Placed(Placed),
    Written(u64),
    Row(Row),
    NoRow,
}

impl Answer {
    #[inline]
    pub fn tell(&self, output: Option<&mut MaybeUninit<tailrace_result>>) -> tailrace_status {
        let none =
            tailrace_result { position: 0, offset: 0, version: 0, value: tailrace_bytes::of(None) };
        let result = match self {
            Self::Done | Self::NoRow => none,
            Self::Placed(placed) => {
                tailrace_result { position: placed.position(), offset: placed.offset(), ..none }
            }
            &Self::Written(version) => tailrace_result { version, ..none },
            Self::Row(row) => tailrace_result {
                version: row.version(),
                value: tailrace_bytes::of(Some(row.value())),
                ..none
            },
        };
        output.map(|output| output.write(result));
        if matches!(self, Self::NoRow) { TAILRACE_NO_ROW } else { TAILRACE_OK }
    }
}

/// Something that is in flight.
pub struct tailrace_request {
    call: Pin<Box<dyn Future<Output = Result<Answer, Error>> + Send>>,
    answer: Option<Result<Answer, Error>>,
}

impl tailrace_request {
    pub(crate) fn new(call: impl Future<Output = Result<Answer, Error>> + Send + 'static) -> Self {
        Self { call: Box::pin(call), answer: None }
    }

    /// Sends it and hands it out, or with no place for it waits for its end.
    pub(crate) fn start(mut self, output: Option<&mut MaybeUninit<*mut Self>>) -> Outcome {
        let Some(output) = output else { return self.wait(Duration::MAX, None) };
        self.answer = within(Duration::ZERO, &mut self.call);
        put(output, self);
        Ok(TAILRACE_OK)
    }

    fn wait(
        &mut self,
        timeout: Duration,
        result: Option<&mut MaybeUninit<tailrace_result>>,
    ) -> Outcome {
        if self.answer.is_none() {
            self.answer = within(timeout, &mut self.call);
        }
        match &self.answer {
            None => Ok(TAILRACE_AGAIN),
            Some(Ok(answer)) => Ok(answer.tell(result)),
            Some(Err(error)) => Err(error.clone().into()),
        }
    }
}

/// Does the client's I/O until the request has ended, or returns TAILRACE_AGAIN. `result` may be null.
/// Once it has ended, each call gives the same.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_wait(
    request: Option<&mut tailrace_request>,
    timeout_ms: c_int,
    result: Option<&mut MaybeUninit<tailrace_result>>,
) -> tailrace_status {
    guard(|| given(request, "request")?.wait(timeout(timeout_ms), result))
}

/// A request that has not ended may still take effect.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_request_free(request: Option<Box<tailrace_request>>) {
    free(request);
}
