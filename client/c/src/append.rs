//! Appending.

use std::mem::MaybeUninit;
use std::time::Duration;

use ::tailrace_client::{Draft, Extras, Writer, within};
use tailrace_wire::limits::{ENTRY_RECORDS_MAX, KEY_BYTES_MAX, VALUE_BYTES_MAX};

use crate::arguments::{TAILRACE_EAGER, array, check_flags, given, invalid, put, tailrace_bytes};
use crate::client::{tailrace_client, tailrace_stream};
use crate::record::tailrace_header;
use crate::request::{Answer, tailrace_request, tailrace_result};
use crate::status::tailrace_status::{self, TAILRACE_AGAIN, TAILRACE_OK};
use crate::status::{Failure, Outcome, guard};

/// cbindgen:ignore
const HEADERS_MAX: usize = 65_536;

/// Its appends keep their order. Once one has failed for any reason but its arguments, all later ones do: open another.
pub struct tailrace_writer(Writer);

/// A record that is about to be appended. Set all of it to zero first.
#[repr(C)]
pub struct tailrace_draft {
    pub stream: *const tailrace_stream,
    /// 1 KiB at most.
    pub key: tailrace_bytes,
    /// 1 MiB at most, with the headers.
    pub value: tailrace_bytes,
    pub headers: *const tailrace_header,
    pub header_count: usize,
}

impl tailrace_draft {
    /// Its pointers have to be null or valid.
    unsafe fn extras(&self) -> Result<Extras, Failure> {
        let mut extras = Extras::new();
        // SAFETY: the caller's promise.
        unsafe {
            for header in array(self.headers, self.header_count, "headers", HEADERS_MAX)? {
                let name =
                    given(header.name.get("a header's name", u16::MAX.into())?, "a header's name")?;
                let name = str::from_utf8(name)
                    .map_err(|_| invalid("a header's name is not UTF-8".into()))?;
                extras.add_header(name, header.value.get("a header's value", VALUE_BYTES_MAX)?)?;
            }
        }
        Ok(extras)
    }

    /// Its pointers have to be null or valid.
    #[inline]
    unsafe fn draft<'a>(&self, extras: &'a Extras) -> Result<Draft<'a>, Failure> {
        // SAFETY: the caller's promise.
        let (stream, key, value) = unsafe {
            (
                self.stream.as_ref(),
                self.key.get("a key", KEY_BYTES_MAX)?,
                self.value.get("a value", VALUE_BYTES_MAX)?,
            )
        };
        let stream = &given(stream, "a draft's stream")?.0;
        let draft = value.map_or_else(|| Draft::null(stream), |value| Draft::new(stream, value));
        Ok(key.into_iter().fold(draft.extras(extras), Draft::key))
    }
}

/// Gives `submit` the entry. `drafts` and the pointers in them have to be null or valid.
#[inline]
pub(crate) unsafe fn with_entry(
    drafts: *const tailrace_draft,
    count: usize,
    submit: impl FnOnce(&[Draft]) -> Outcome,
) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        match array(drafts, count, "drafts", ENTRY_RECORDS_MAX).map_err(Failure::unwritten)? {
            // The usual entry needs no allocation.
            [only] => {
                let extras = only.extras().map_err(Failure::unwritten)?;
                submit(&[only.draft(&extras).map_err(Failure::unwritten)?])
            }
            all => {
                let extras: Result<Vec<_>, _> = all.iter().map(|draft| draft.extras()).collect();
                let extras = extras.map_err(Failure::unwritten)?;
                let entry: Result<Vec<_>, _> =
                    all.iter().zip(&extras).map(|(draft, extras)| draft.draft(extras)).collect();
                submit(&entry.map_err(Failure::unwritten)?)
            }
        }
    }
}

/// Opens a writer, which may append to any stream. That takes a round trip, so keep it.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_writer_open(
    client: Option<&tailrace_client>,
    writer: Option<&mut MaybeUninit<*mut tailrace_writer>>,
) -> tailrace_status {
    guard(|| {
        let (client, output) = (given(client, "client")?, given(writer, "writer")?);
        put(output, tailrace_writer(client.client.writer()?));
        Ok(TAILRACE_OK)
    })
}

/// Appends the drafts as one atomic entry, and waits for the acknowledgement.
/// `placed` may be null. If it is not, the call also waits for the position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_append(
    writer: Option<&mut tailrace_writer>,
    drafts: *const tailrace_draft,
    count: usize,
    placed: Option<&mut MaybeUninit<tailrace_result>>,
) -> tailrace_status {
    guard(|| {
        let writer = &mut given(writer, "writer").map_err(Failure::unwritten)?.0;
        let append = |entry: &[Draft]| match placed {
            None => Ok(writer.submit(entry)?.wait().map(|()| TAILRACE_OK)?),
            Some(_) => Ok(Answer::Placed(writer.submit_eager(entry)?.wait()?).tell(placed)),
        };
        // SAFETY: the caller's promise.
        unsafe { with_entry(drafts, count, append) }
    })
}

/// Starts the same, and never blocks. It takes the flag TAILRACE_EAGER.
/// While 4 MiB or 16,384 entries are in flight it does nothing, and returns TAILRACE_AGAIN.
/// `request` may be null: a writer's appends end in order, so a later one speaks for this too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_submit(
    writer: Option<&mut tailrace_writer>,
    drafts: *const tailrace_draft,
    count: usize,
    flags: u32,
    request: Option<&mut MaybeUninit<*mut tailrace_request>>,
) -> tailrace_status {
    guard(|| {
        let writer = &mut given(writer, "writer").map_err(Failure::unwritten)?.0;
        check_flags(flags, TAILRACE_EAGER).map_err(Failure::unwritten)?;
        let submit = |entry: &[Draft]| {
            let started = if flags == 0 {
                let pending = within(Duration::ZERO, writer.submit_async(entry)).transpose()?;
                pending.map(|pending| {
                    tailrace_request::new(async { pending.await.map(|()| Answer::Done) })
                })
            } else {
                let pending =
                    within(Duration::ZERO, writer.submit_eager_async(entry)).transpose()?;
                pending.map(|pending| {
                    tailrace_request::new(async { pending.await.map(Answer::Placed) })
                })
            };
            let Some(started) = started else { return Ok(TAILRACE_AGAIN) };
            request.into_iter().zip([started]).for_each(|(output, started)| put(output, started));
            Ok(TAILRACE_OK)
        };
        // SAFETY: the caller's promise.
        unsafe { with_entry(drafts, count, submit) }
    })
}

/// Waits for the appends in flight, and fails if one of them has. It frees the writer in any case, and takes null.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_writer_close(writer: Option<Box<tailrace_writer>>) -> tailrace_status {
    guard(|| Ok(writer.map_or(Ok(()), |mut writer| writer.0.flush()).map(|()| TAILRACE_OK)?))
}
