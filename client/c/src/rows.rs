//! A table's rows.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::time::Duration;

use ::tailrace_client::{ErrorKind, Table, TableSpec, Write, within};
use tailrace_wire::limits::KEY_BYTES_MAX;

use crate::arguments::{
    TAILRACE_CREATE, check_flags, given, invalid, optional_text, put, tailrace_bytes, text,
};
use crate::client::tailrace_client;
use crate::request::{Answer, tailrace_request};
use crate::status::tailrace_status::{self, TAILRACE_AGAIN, TAILRACE_OK};
use crate::status::{Failure, Outcome, free, guard};

/// In place of a version: a write has no condition.
pub const TAILRACE_ANY_VERSION: i64 = -1;
/// cbindgen:ignore
pub(crate) const ROW_BYTES_MAX: usize = 1_000_000;

/// A table.
pub struct tailrace_table(pub(crate) Table);

/// `key` has to be null or valid.
pub(crate) unsafe fn row_key<'a>(key: tailrace_bytes) -> Result<&'a [u8], Failure> {
    // SAFETY: the caller's promise.
    given(unsafe { key.get("key", KEY_BYTES_MAX) }?, "key")
}

/// Starts a write, unless the client has no room for it and the caller does not want to wait.
fn start(
    table: Option<&tailrace_table>,
    write: Result<Write, Failure>,
    if_version: i64,
    request: Option<&mut MaybeUninit<*mut tailrace_request>>,
) -> Outcome {
    let write = write.and_then(|write| match if_version {
        TAILRACE_ANY_VERSION => Ok(write),
        0.. => Ok(write.if_version(if_version as u64)),
        _ => Err(invalid("a version is not negative".into())),
    });
    let (table, write) =
        (given(table, "table").map_err(Failure::unwritten)?, write.map_err(Failure::unwritten)?);
    let patience = if request.is_some() { Duration::ZERO } else { Duration::MAX };
    let Some(reply) = within(patience, table.0.submit_async(&write)).transpose()? else {
        return Ok(TAILRACE_AGAIN);
    };
    let answer = async move {
        match reply.await {
            Err(error)
                if error.kind() == ErrorKind::ConditionFailed
                    && if_version == TAILRACE_ANY_VERSION =>
            {
                Ok(Answer::NoRow)
            }
            written => written.map(Answer::Written),
        }
    };
    tailrace_request::new(answer).start(request)
}

/// Finds a table. With the flag TAILRACE_CREATE it makes one if there is none.
/// `key_field` then names the field of a JSON row that has its key, for the command and for flows. It may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_table_open(
    client: Option<&tailrace_client>,
    name: *const c_char,
    key_field: *const c_char,
    flags: u32,
    table: Option<&mut MaybeUninit<*mut tailrace_table>>,
) -> tailrace_status {
    guard(|| {
        let (client, output) = (&given(client, "client")?.client, given(table, "table")?);
        check_flags(flags, TAILRACE_CREATE)?;
        // SAFETY: the caller's promise.
        let (name, key_field) =
            unsafe { (text(name, "name")?, optional_text(key_field, "key_field")?) };
        let spec = key_field.into_iter().fold(TableSpec::new(name), TableSpec::key_field);
        put(
            output,
            tailrace_table(if flags == 0 {
                client.table(name)
            } else {
                client.create_table(&spec)
            }?),
        );
        Ok(TAILRACE_OK)
    })
}

/// Asks for a row, and never blocks. tailrace_wait() gives its value and version, or TAILRACE_NO_ROW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_get(
    table: Option<&tailrace_table>,
    key: tailrace_bytes,
    request: Option<&mut MaybeUninit<*mut tailrace_request>>,
) -> tailrace_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (key, table) = (unsafe { row_key(key) }?.to_vec(), given(table, "table")?.0.clone());
        let get =
            async move { Ok(table.get_async(&key).await?.map_or(Answer::NoRow, Answer::Row)) };
        tailrace_request::new(get).start(Some(given(request, "request")?))
    })
}

/// Makes or replaces a row, if it has `if_version`. 0 is no row, and TAILRACE_ANY_VERSION no condition.
/// With a null `request` it waits. Otherwise it never blocks, and tailrace_wait() gives the new version.
/// While 4 MiB or 4,096 requests are in flight it then does nothing, and returns TAILRACE_AGAIN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_put(
    table: Option<&tailrace_table>,
    key: tailrace_bytes,
    value: tailrace_bytes,
    if_version: i64,
    request: Option<&mut MaybeUninit<*mut tailrace_request>>,
) -> tailrace_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (key, value) = unsafe { (row_key(key), value.get("value", ROW_BYTES_MAX)) };
        start(
            table,
            key.and_then(|key| Ok(Write::put(key, given(value?, "value")?))),
            if_version,
            request,
        )
    })
}

/// Deletes a row in the same way. Without a condition it ends with TAILRACE_NO_ROW if there was none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_delete(
    table: Option<&tailrace_table>,
    key: tailrace_bytes,
    if_version: i64,
    request: Option<&mut MaybeUninit<*mut tailrace_request>>,
) -> tailrace_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let key = unsafe { row_key(key) };
        start(table, key.map(Write::delete), if_version, request)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tailrace_table_free(table: Option<Box<tailrace_table>>) {
    free(table);
}
