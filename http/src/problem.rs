//! A failed request: a status, and `{"kind", "fate", "message"}` as the command prints it.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tailrace_client::{Error, ErrorKind};
use tailrace_text::failure::{as_json, client_error};

pub type Result<T> = std::result::Result<T, Problem>;

pub struct Problem {
    pub status: StatusCode,
    pub body: Value,
}

fn status_of(kind: ErrorKind) -> StatusCode {
    use ErrorKind::*;
    match kind {
        Invalid => StatusCode::BAD_REQUEST,
        Forbidden => StatusCode::FORBIDDEN,
        NoSuchStream | NoSuchTable | NoSuchIndex => StatusCode::NOT_FOUND,
        Conflict | Duplicate | InUse | Fenced => StatusCode::CONFLICT,
        Trimmed => StatusCode::GONE,
        ConditionFailed => StatusCode::PRECONDITION_FAILED,
        Limit => StatusCode::PAYLOAD_TOO_LARGE,
        Unreachable | TimedOut | WriterClosed | Lost => StatusCode::SERVICE_UNAVAILABLE,
        DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl Problem {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { status: status_of(kind), body: as_json(&anyhow::Error::msg(message.into()), kind) }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Other, message).with_status(StatusCode::NOT_FOUND)
    }

    /// The same request may be taken a moment later.
    pub fn busy(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Limit, message).with_status(StatusCode::TOO_MANY_REQUESTS)
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.body[field] = value.into();
        self
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

/// What does not come from the cluster is about the request.
impl From<anyhow::Error> for Problem {
    fn from(failure: anyhow::Error) -> Self {
        let kind = client_error(&failure).map_or(ErrorKind::Invalid, Error::kind);
        Self { status: status_of(kind), body: as_json(&failure, kind) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        anyhow::Error::new(error).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some([(header::RETRY_AFTER, "1")])
            }
            _ => None,
        };
        (self.status, advice, Json(self.body)).into_response()
    }
}
