//! Checking what a caller passes. A length is checked before any byte is read.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;
use std::{ptr, slice};

use crate::status::Failure;
use crate::status::tailrace_status::{TAILRACE_INVALID, TAILRACE_LIMIT};

/// Waits at the tail for more.
pub const TAILRACE_FOLLOW: u32 = 1;
/// Makes the stream or the table if there is none.
pub const TAILRACE_CREATE: u32 = 2;
/// The append completes once it has its position.
pub const TAILRACE_EAGER: u32 = 4;
/// A group gives out one record of a key at a time.
pub const TAILRACE_ORDERED_BY_KEY: u32 = 8;

/// In place of an offset: where the cursor or the group is, or else the first record that is left.
pub const TAILRACE_FIRST: i64 = -1;
/// In place of an offset: the next record that is appended.
pub const TAILRACE_TAIL: i64 = -2;

/// With null `data` and a `size` of 0 it is absent: no key, or a null value. That differs from empty.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct tailrace_bytes {
    pub data: *const c_void,
    pub size: usize,
}

impl tailrace_bytes {
    pub(crate) fn of(bytes: Option<&[u8]>) -> Self {
        bytes.map_or(Self { data: ptr::null(), size: 0 }, |bytes| Self {
            data: bytes.as_ptr().cast(),
            size: bytes.len(),
        })
    }

    /// `data` has to be null, or valid for `size` bytes if that is within `limit`.
    #[inline]
    pub(crate) unsafe fn get<'a>(
        self,
        what: &str,
        limit: usize,
    ) -> Result<Option<&'a [u8]>, Failure> {
        // SAFETY: the caller's promise.
        let bytes = unsafe { array(self.data.cast(), self.size, what, limit) }?;
        Ok((!self.data.is_null()).then_some(bytes))
    }
}

pub(crate) fn invalid(message: String) -> Failure {
    Failure::new(TAILRACE_INVALID, message)
}

#[inline]
pub(crate) fn given<T>(argument: Option<T>, what: &str) -> Result<T, Failure> {
    argument.ok_or_else(|| invalid(format!("{what} is null")))
}

pub(crate) fn put<T>(output: &mut MaybeUninit<*mut T>, handle: T) {
    output.write(Box::into_raw(Box::new(handle)));
}

/// `first` has to be null, or valid for `count` items if that is within `limit`.
#[inline]
pub(crate) unsafe fn array<'a, T>(
    first: *const T,
    count: usize,
    what: &str,
    limit: usize,
) -> Result<&'a [T], Failure> {
    match count {
        0 => Ok(&[]),
        _ if count > limit => Err(Failure::new(
            TAILRACE_LIMIT,
            format!("the size of {what} is past the limit of {limit}"),
        )),
        _ if first.is_null() => Err(invalid(format!("{what} is null, and yet has a size"))),
        // SAFETY: the caller's promise, and the checks above.
        _ => Ok(unsafe { slice::from_raw_parts(first, count) }),
    }
}

/// `text` has to be null, or end with a zero byte.
pub(crate) unsafe fn optional_text<'a>(
    text: *const c_char,
    what: &str,
) -> Result<Option<&'a str>, Failure> {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str());
    text.transpose().map_err(|_| invalid(format!("{what} is not UTF-8")))
}

/// `text` has to be null, or end with a zero byte.
pub(crate) unsafe fn text<'a>(text: *const c_char, what: &str) -> Result<&'a str, Failure> {
    // SAFETY: the caller's promise.
    given(unsafe { optional_text(text, what) }?, what)
}

/// A flag of a later release must not be taken for none.
pub(crate) fn check_flags(flags: u32, known: u32) -> Result<(), Failure> {
    (flags & !known == 0)
        .then_some(())
        .ok_or_else(|| invalid(format!("this call does not take the flags {flags:#x}")))
}

pub(crate) enum Start {
    First,
    At(u64),
    Tail,
}

pub(crate) fn start(from: i64) -> Result<Start, Failure> {
    match from {
        TAILRACE_FIRST => Ok(Start::First),
        TAILRACE_TAIL => Ok(Start::Tail),
        _ => from.try_into().map(Start::At).map_err(|_| invalid(format!("{from} is no offset"))),
    }
}

#[inline]
pub(crate) fn timeout(timeout_ms: c_int) -> Duration {
    timeout_ms.try_into().map_or(Duration::MAX, Duration::from_millis)
}
