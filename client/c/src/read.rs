//! Reading.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use ::tailrace_client::{Read, Reader, within};

use crate::arguments::{
    Start, TAILRACE_FOLLOW, check_flags, given, optional_text, put, start, timeout,
};
use crate::client::{tailrace_client, tailrace_stream};
use crate::record::{tailrace_header, tailrace_record};
use crate::status::tailrace_status::{self, TAILRACE_AGAIN, TAILRACE_END, TAILRACE_OK};
use crate::status::{free, guard};

/// Gives records in order.
pub struct tailrace_reader {
    reader: Reader,
    headers: Vec<tailrace_header>,
}

/// Starts a read of a stream, or with a null `stream` of the whole log. It takes the flag TAILRACE_FOLLOW.
/// `from` is an offset, TAILRACE_FIRST or TAILRACE_TAIL.
/// `cursor` may be null. If it is not, the reader moves that cursor past each record when it is asked for the next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_reader_open(
    client: Option<&tailrace_client>,
    stream: Option<&tailrace_stream>,
    from: i64,
    cursor: *const c_char,
    flags: u32,
    reader: Option<&mut MaybeUninit<*mut tailrace_reader>>,
) -> tailrace_status {
    guard(|| {
        let (client, output) = (given(client, "client")?, given(reader, "reader")?);
        check_flags(flags, TAILRACE_FOLLOW)?;
        let read = stream.map_or_else(Read::log, |stream| Read::stream(&stream.0));
        // SAFETY: the caller's promise.
        let read = unsafe { optional_text(cursor, "cursor") }?.into_iter().fold(read, Read::cursor);
        let read = match start(from)? {
            Start::First => read,
            Start::At(offset) => read.from(offset),
            Start::Tail => read.last(0),
        };
        let reader = client.client.read(if flags == 0 { read } else { read.follow() })?;
        put(output, tailrace_reader { reader, headers: Vec::new() });
        Ok(TAILRACE_OK)
    })
}

/// Gives the next record, which is good until the reader's next call. Or it returns TAILRACE_AGAIN or TAILRACE_END.
/// After TAILRACE_TRIMMED or TAILRACE_LOST it goes on behind those records.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_receive(
    reader: Option<&mut tailrace_reader>,
    timeout_ms: c_int,
    record: Option<&mut MaybeUninit<tailrace_record>>,
) -> tailrace_status {
    guard(|| {
        let (tailrace_reader { reader, headers }, output) =
            (given(reader, "reader")?, given(record, "record")?);
        Ok(match within(timeout(timeout_ms), reader.receive_async()).transpose()? {
            None => TAILRACE_AGAIN,
            Some(None) => TAILRACE_END,
            Some(Some(record)) => {
                output.write(tailrace_record::new(record, headers));
                TAILRACE_OK
            }
        })
    })
}

/// Saves the reader's cursor behind the last record that it has given, and waits for that.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_commit(reader: Option<&mut tailrace_reader>) -> tailrace_status {
    guard(|| Ok(given(reader, "reader")?.reader.commit().map(|()| TAILRACE_OK)?))
}

/// With a cursor, it waits up to a second for that to be saved.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_reader_free(reader: Option<Box<tailrace_reader>>) {
    free(reader);
}
