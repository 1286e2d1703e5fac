//! A table's rows.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use ::tailrace_client::{Error, ErrorKind, Table, TableSpec, Write};
use tailrace_wire::limits::KEY_BYTES_MAX;

use crate::arguments::{
    TAILRACE_CREATE, check_flags, given, invalid, optional_text, put, tailrace_bytes, text,
};
use crate::client::tailrace_client;
use crate::request::{Answer, tailrace_request};
use crate::status::tailrace_status::{self, TAILRACE_OK};
use crate::status::{Failure, free, guard};

/// In place of a version: a write has no condition.
pub const TAILRACE_ANY_VERSION: i64 = -1;
/// cbindgen:ignore
const ROW_BYTES_MAX: usize = 1_000_000;

/// A table.
pub struct tailrace_table(Table);

/// A write's table, key and condition, copied.
struct Target {
    table: Table,
    key: Vec<u8>,
    if_version: Option<u64>,
}

impl Target {
    /// `key` has to be null or valid.
    unsafe fn new(
        table: Option<&tailrace_table>,
        key: tailrace_bytes,
        if_version: i64,
    ) -> Result<Self, Failure> {
        // SAFETY: the caller's promise.
        let key = given(unsafe { key.get("key", KEY_BYTES_MAX) }?, "key")?.into();
        let if_version = (if_version != TAILRACE_ANY_VERSION).then(|| if_version.try_into());
        let if_version =
            if_version.transpose().map_err(|_| invalid("a version is not negative".into()))?;
        Ok(Self { table: given(table, "table")?.0.clone(), key, if_version })
    }

    async fn write(&self, write: Write<'_>) -> Result<Answer, Error> {
        let write = self.if_version.into_iter().fold(write, Write::if_version);
        match self.table.write_async(&write).await {
            Err(error)
                if error.kind() == ErrorKind::ConditionFailed && self.if_version.is_none() =>
            {
                Ok(Answer::NoRow)
            }
            written => written.map(Answer::Written),
        }
    }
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
        let Target { table, key, .. } = unsafe { Target::new(table, key, TAILRACE_ANY_VERSION) }?;
        let get =
            async move { Ok(table.get_async(&key).await?.map_or(Answer::NoRow, Answer::Row)) };
        tailrace_request::new(get).start(Some(given(request, "request")?))
    })
}

/// Makes or replaces a row, if it has `if_version`. 0 is no row, and TAILRACE_ANY_VERSION no condition.
/// With a null `request` it waits. Otherwise it never blocks, and tailrace_wait() gives the new version.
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
        let (target, value) =
            unsafe { (Target::new(table, key, if_version), value.get("value", ROW_BYTES_MAX)) };
        let value =
            value.and_then(|value| given(value, "value")).map_err(Failure::unwritten)?.to_vec();
        let target = target.map_err(Failure::unwritten)?;
        tailrace_request::new(async move { target.write(Write::put(&target.key, &value)).await })
            .start(request)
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
        let target = unsafe { Target::new(table, key, if_version) }.map_err(Failure::unwritten)?;
        tailrace_request::new(async move { target.write(Write::delete(&target.key)).await })
            .start(request)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tailrace_table_free(table: Option<Box<tailrace_table>>) {
    free(table);
}
