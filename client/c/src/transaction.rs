//! Transactions.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use ::tailrace_client::{Draft, Row, Transaction};

use crate::append::{tailrace_draft, with_entry};
use crate::arguments::{given, tailrace_bytes};
use crate::client::tailrace_client;
use crate::rows::{ROW_BYTES_MAX, row_key, tailrace_table};
use crate::status::tailrace_status::{self, TAILRACE_NO_ROW, TAILRACE_OK};
use crate::status::{Failure, Outcome, guard};

/// One attempt at a transaction. It is good only within the function that is given it.
pub struct tailrace_transaction {
    steps: Transaction,
    /// The caller may point into these.
    rows: Vec<Row>,
    /// Of the first step that has failed. Nothing is committed then.
    failure: Option<Failure>,
}

fn step(
    transaction: Option<&mut tailrace_transaction>,
    take: impl FnOnce(&mut tailrace_transaction) -> Outcome,
) -> tailrace_status {
    guard(|| {
        let own = given(transaction, "transaction")?;
        take(own)
            .map_err(Failure::unwritten)
            .inspect_err(|failure| _ = own.failure.get_or_insert(failure.clone()))
    })
}

/// Calls `body` with `context`, and commits all that it has done or nothing. It blocks.
/// After a conflict it calls it again, until the client's timeout has passed, and then fails with TAILRACE_CONFLICT.
/// If `body` returns anything but TAILRACE_OK, nothing is written and that is returned. No exception or longjmp may leave it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_transact(
    client: Option<&tailrace_client>,
    body: Option<
        unsafe extern "C" fn(
            transaction: *mut tailrace_transaction,
            context: *mut c_void,
        ) -> std::ffi::c_int,
    >,
    context: *mut c_void,
) -> std::ffi::c_int {
    let mut returned = 0;
    let status = guard(|| {
        let (client, body) = (&given(client, "client")?.client, given(body, "body")?);
        let mut retries = client.retries();
        loop {
            let mut own = tailrace_transaction {
                steps: client.transaction(),
                rows: Vec::new(),
                failure: None,
            };
            // SAFETY: the caller's promise.
            returned = unsafe { body(&raw mut own, context) };
            let has_failed = returned != 0 || own.failure.is_some();
            let Err(error) = if has_failed { own.steps.reads_only() } else { own.steps }.commit()
            else {
                return own.failure.map_or(Ok(TAILRACE_OK), Err);
            };
            std::thread::sleep(retries.pause_after(&error).ok_or(error)?);
        }
    });
    if status == TAILRACE_OK { returned } else { status as _ }
}

/// Reads a row, with the transaction's own writes, or returns TAILRACE_NO_ROW. It blocks. `value` is good until `body` returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_transaction_get(
    transaction: Option<&mut tailrace_transaction>,
    table: Option<&tailrace_table>,
    key: tailrace_bytes,
    value: Option<&mut MaybeUninit<tailrace_bytes>>,
) -> tailrace_status {
    step(transaction, |own| {
        // SAFETY: the caller's promise.
        let (key, output) = (unsafe { row_key(key) }?, given(value, "value")?);
        let row = own
            .steps
            .get(&given(table, "table")?.0, key)?
            .map(|row| own.rows.push_mut(row).value());
        output.write(tailrace_bytes::of(row));
        Ok(row.map_or(TAILRACE_NO_ROW, |_| TAILRACE_OK))
    })
}

/// Makes or replaces a row, with the commit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_transaction_put(
    transaction: Option<&mut tailrace_transaction>,
    table: Option<&tailrace_table>,
    key: tailrace_bytes,
    value: tailrace_bytes,
) -> tailrace_status {
    step(transaction, |own| {
        // SAFETY: the caller's promise.
        let (key, value) = unsafe { (row_key(key)?, value.get("value", ROW_BYTES_MAX)?) };
        own.steps.put(&given(table, "table")?.0, key, given(value, "value")?);
        Ok(TAILRACE_OK)
    })
}

/// Deletes a row with the commit, if there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_transaction_delete(
    transaction: Option<&mut tailrace_transaction>,
    table: Option<&tailrace_table>,
    key: tailrace_bytes,
) -> tailrace_status {
    step(transaction, |own| {
        // SAFETY: the caller's promise.
        own.steps.delete(&given(table, "table")?.0, unsafe { row_key(key) }?);
        Ok(TAILRACE_OK)
    })
}

/// Has the commit fail with TAILRACE_CONDITION_FAILED unless the row has this version, or with 0 unless there is no row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_transaction_check(
    transaction: Option<&mut tailrace_transaction>,
    table: Option<&tailrace_table>,
    key: tailrace_bytes,
    version: u64,
) -> tailrace_status {
    step(transaction, |own| {
        // SAFETY: the caller's promise.
        own.steps.check(&given(table, "table")?.0, unsafe { row_key(key) }?, version);
        Ok(TAILRACE_OK)
    })
}

/// Appends records with the commit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_transaction_append(
    transaction: Option<&mut tailrace_transaction>,
    drafts: *const tailrace_draft,
    count: usize,
) -> tailrace_status {
    step(transaction, |own| {
        let append = |drafts: &[Draft]| {
            drafts.iter().for_each(|&draft| own.steps.append(draft));
            Ok(TAILRACE_OK)
        };
        // SAFETY: the caller's promise.
        unsafe { with_entry(drafts, count, append) }
    })
}
