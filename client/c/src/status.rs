//! How a call ends.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ::tailrace_client::{Error, ErrorKind, Fate};

/// How a call has ended. The negative ones are the kinds of docs/errors.md, and later releases may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum tailrace_status {
    TAILRACE_OK = 0,
    /// The timeout has passed, or there is no room. Nothing is lost: call again.
    TAILRACE_AGAIN = 1,
    /// A read or a consumer has nothing more to give.
    TAILRACE_END = 2,
    /// The table has no such row.
    TAILRACE_NO_ROW = 3,
    TAILRACE_OTHER = -1,
    TAILRACE_INVALID = -2,
    TAILRACE_LIMIT = -3,
    TAILRACE_UNREACHABLE = -4,
    TAILRACE_NO_RDMA = -5,
    TAILRACE_FORBIDDEN = -6,
    TAILRACE_TIMED_OUT = -7,
    TAILRACE_NO_SUCH_STREAM = -8,
    TAILRACE_NO_SUCH_TABLE = -9,
    TAILRACE_NO_SUCH_INDEX = -10,
    TAILRACE_CONDITION_FAILED = -11,
    TAILRACE_IN_USE = -12,
    TAILRACE_WRITER_CLOSED = -13,
    TAILRACE_FENCED = -14,
    TAILRACE_DISK_FULL = -15,
    TAILRACE_TRIMMED = -16,
    TAILRACE_LOST = -17,
    TAILRACE_DAMAGED = -18,
    TAILRACE_TOO_LATE = -19,
    TAILRACE_CONFLICT = -20,
    TAILRACE_DUPLICATE = -21,
}

use tailrace_status::*;

/// What is known of an append, a write or a verdict that has failed.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum tailrace_fate {
    /// The call had nothing to write.
    TAILRACE_FATE_NONE = 0,
    TAILRACE_FATE_NOT_WRITTEN = 1,
    TAILRACE_FATE_UNKNOWN = 2,
}

#[derive(Clone)]
pub(crate) struct Failure {
    status: tailrace_status,
    fate: tailrace_fate,
    message: String,
}

pub(crate) type Outcome = Result<tailrace_status, Failure>;

impl Failure {
    pub fn new(status: tailrace_status, message: String) -> Self {
        Self { status, fate: tailrace_fate::TAILRACE_FATE_NONE, message }
    }

    /// Of an argument of a call that writes.
    pub fn unwritten(self) -> Self {
        Self { fate: tailrace_fate::TAILRACE_FATE_NOT_WRITTEN, ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => TAILRACE_INVALID,
            ErrorKind::Limit => TAILRACE_LIMIT,
            ErrorKind::Unreachable => TAILRACE_UNREACHABLE,
            ErrorKind::NoRdma => TAILRACE_NO_RDMA,
            ErrorKind::Forbidden => TAILRACE_FORBIDDEN,
            ErrorKind::TimedOut => TAILRACE_TIMED_OUT,
            ErrorKind::NoSuchStream => TAILRACE_NO_SUCH_STREAM,
            ErrorKind::NoSuchTable => TAILRACE_NO_SUCH_TABLE,
            ErrorKind::NoSuchIndex => TAILRACE_NO_SUCH_INDEX,
            ErrorKind::ConditionFailed => TAILRACE_CONDITION_FAILED,
            ErrorKind::InUse => TAILRACE_IN_USE,
            ErrorKind::WriterClosed => TAILRACE_WRITER_CLOSED,
            ErrorKind::Fenced => TAILRACE_FENCED,
            ErrorKind::DiskFull => TAILRACE_DISK_FULL,
            ErrorKind::Trimmed => TAILRACE_TRIMMED,
            ErrorKind::Lost => TAILRACE_LOST,
            ErrorKind::Damaged => TAILRACE_DAMAGED,
            ErrorKind::TooLate => TAILRACE_TOO_LATE,
            ErrorKind::Conflict => TAILRACE_CONFLICT,
            ErrorKind::Duplicate => TAILRACE_DUPLICATE,
            _ => TAILRACE_OTHER,
        };
        let fate = match error.fate() {
            None => tailrace_fate::TAILRACE_FATE_NONE,
            Some(Fate::NotWritten) => tailrace_fate::TAILRACE_FATE_NOT_WRITTEN,
            Some(_) => tailrace_fate::TAILRACE_FATE_UNKNOWN,
        };
        Self { status, fate, message: error.to_string() }
    }
}

thread_local! {
    static LAST: RefCell<Option<(CString, tailrace_fate)>> = const { RefCell::new(None) };
}

/// Runs the body of a call. No panic gets past it.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Outcome) -> tailrace_status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        let message =
            "the library has met a bug of its own: free the client, and connect again".into();
        Err(Failure { status: TAILRACE_OTHER, fate: tailrace_fate::TAILRACE_FATE_UNKNOWN, message })
    });
    outcome.unwrap_or_else(|Failure { status, fate, message }| {
        let message = CString::new(message.replace('\0', "")).unwrap_or_default();
        _ = LAST.try_with(|last| last.replace(Some((message, fate))));
        status
    })
}

pub(crate) fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(TAILRACE_OK)
    });
}

/// The cause of this thread's last failure. It is never null, and is good until the next failure.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_error_message() -> *const c_char {
    let message = LAST.try_with(|last| last.borrow().as_ref().map(|(message, _)| message.as_ptr()));
    message.ok().flatten().unwrap_or(c"".as_ptr())
}

/// What became of the write that was this thread's last failure.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_error_fate() -> tailrace_fate {
    let fate = LAST.try_with(|last| last.borrow().as_ref().map(|&(_, fate)| fate));
    fate.ok().flatten().unwrap_or(tailrace_fate::TAILRACE_FATE_NONE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("a bug")), TAILRACE_OTHER);
        assert!(
            LAST.with_borrow(|last| last.as_ref().unwrap().0.to_str().unwrap().contains("bug"))
        );
    }
}
