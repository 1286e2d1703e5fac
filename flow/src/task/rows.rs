//! A table sink's writes. They cannot be part of an entry, so the entry waits for them, and the tablets
//! drop those that a replay makes again.

use std::collections::VecDeque;

use tailrace_client_machines::Failure;
use tailrace_client_machines::jobs::Job;
use tailrace_flow_plan::{Logic, Sink};
use tailrace_tables_session::field::primary_key;
use tailrace_tables_session::note::Origin;
use tailrace_tables_session::{ClientId, Tables, Write, Writing, refusal};
use tailrace_wire::record::Draft;
use tailrace_wire::{Monotonic, Objection, RequestId, StreamId};
use tracing::debug;

use super::runner::Runner;
use crate::chain::{Culprit, rejection};
use crate::output::{Entry, Row, RowChange};
use crate::{Context, TaskId, Trouble};

const PATIENCE_NS: u64 = 3_000_000_000;

pub(super) struct Rows {
    operator: String,
    table: String,
    client: ClientId,
    /// Those of the first entry that have not ended, each with its row.
    writing: VecDeque<(Result<Writing, String>, Row)>,
    refused: u64,
    waits_since: Option<Monotonic>,
}

impl Rows {
    pub fn new(runner: &Runner, task: TaskId) -> Self {
        let table = match &runner.head().logic {
            Logic::Sink(Sink::Table { name, .. }) => name.clone(),
            _ => String::new(),
        };
        let (writing, refused, waits_since) = Default::default();
        Self {
            operator: runner.head().name.clone(),
            table,
            client: ClientId(task.0),
            writing,
            refused,
            waits_since,
        }
    }

    /// Returns how many rows it has turned into errors, once all are done. It begins only when all
    /// earlier entries are acknowledged: the `floor` is then what no replay will go back behind.
    pub fn write(
        &mut self,
        entry: &mut Entry,
        floor: Option<RequestId>,
        errors: StreamId,
        context: &mut Context,
    ) -> Option<u64> {
        if !entry.rows.is_empty() && self.writing.is_empty() {
            self.waits_since.get_or_insert(context.now);
            let (floor, table) =
                (floor?, Tables::of(context.session.cluster()).named(&self.table)?.clone());
            for (request, row) in entry.rows.drain(..) {
                let client = self.client;
                let mut start = |key: &[u8], value| {
                    let write = Write { key, value, given: &[], condition: None };
                    let origin = Some(Origin::persistent(client, request, floor));
                    Writing::start_as(context.session, table.id, write, origin)
                        .map_err(|why| why.to_string())
                };
                let field =
                    table.spec.key_field.as_deref().ok_or("the table has no key field".into());
                let writing = match &row {
                    RowChange::Put(row) => field
                        .and_then(|field| primary_key(row, field))
                        .and_then(|key| start(key.as_bytes(), Some(row))),
                    RowChange::Delete(key) => start(key, None),
                };
                self.writing.push_back((writing, (request, row)));
            }
        }
        while let Some((writing, _)) = self.writing.front_mut() {
            let result = match writing {
                Ok(writing) => {
                    writing.poll(context.session)?.map(drop).map_err(|(failure, _)| failure)
                }
                Err(why) => Err(Failure::Objected(Objection(refusal::MISFIT, why.clone()))),
            };
            let (_, row) = self.writing.pop_front().expect("it is the first");
            match result {
                Ok(()) => {}
                Err(failure) if is_rows_fault(&failure) => {
                    let reason = Trouble::from(failure).to_string();
                    let culprit = match &row.1 {
                        RowChange::Put(row) => Culprit::Json(row),
                        RowChange::Delete(key) => Culprit::Bytes(key),
                    };
                    entry.push(Draft::new(
                        errors,
                        None,
                        &rejection(&self.operator, &reason, None, culprit),
                    ));
                    self.refused += 1;
                }
                // The table is gone. Another of its name may come.
                Err(failure) => {
                    debug!(task = %self.client, table = self.table, ?failure, "a row waits for its table");
                    entry.rows.push(row);
                }
            }
        }
        entry.rows.is_empty().then(|| {
            self.waits_since = None;
            std::mem::take(&mut self.refused)
        })
    }

    pub fn trouble(&self, context: &mut Context) -> Option<String> {
        let table = &self.table;
        let since = self.waits_since?;
        match Tables::of(context.session.cluster()).named(table) {
            Some(_) => context.has_reached(since.plus(PATIENCE_NS)).then(|| {
                format!(
                    "it waits for the table {table:?}. Is a tablet, a disk or a node's memory full?"
                )
            }),
            None => Some(format!(
                "it waits for the table {table:?}, which has been dropped. Make it again. \
 A reset of the flow then writes the earlier rows too"
            )),
        }
    }

    pub fn close(&mut self, context: &mut Context) {
        let writings = self.writing.iter().filter_map(|(writing, _)| writing.as_ref().ok());
        writings.for_each(|writing| context.session.end_job(writing.topic()));
    }
}

fn is_rows_fault(failure: &Failure) -> bool {
    matches!(
        failure,
        Failure::Refused(refusal::MISFIT | refusal::DUPLICATE)
            | Failure::Objected(Objection(refusal::MISFIT | refusal::DUPLICATE, _))
    )
}
