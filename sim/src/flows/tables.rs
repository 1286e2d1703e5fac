//! Making, writing and reading the tables of a run with flows.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_client_machines::jobs::Job;
use tailrace_client_machines::{Answer, Failure, Query};
use tailrace_flow::{Log, Trouble};
use tailrace_tables_session::note::{Body, Note};
use tailrace_tables_session::{
    Pages, Table, TableAdmin, TableRequest, TableSpec, Tables, Write, Writing, tablet_stream,
};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::{Offset, Refusal, StreamId};

use super::input::{Change, text_of};
use crate::tables::drain_pages;
use crate::time::MS;

pub(super) const KEY_FIELD: &str = "key";
const CURSOR: &str = "history";

/// A row's key, and the row unless it is to be deleted.
pub(crate) type RowWrite = (String, Option<String>);

pub(super) async fn create(log: &Log, name: &str, tablets: u16) -> Result<(), Trouble> {
    let (name, key_field) = (name.into(), Some(KEY_FIELD.into()));
    let spec =
        TableSpec { name, key_field, tablets: Some(tablets), tablet_bytes: 1 << 30, ttl_ns: None };
    log.run(|session| TableAdmin::start(session, TableRequest::CreateTable(spec))).await?;
    Ok(())
}

async fn find(log: &Log, name: &str) -> Result<Arc<Table>, Trouble> {
    let state = log.with(|context| context.session.cluster().clone()).await;
    Ok(Tables::of(&state).named(name).ok_or("a table is gone")?.clone())
}

/// Has all writes under way at once. Returns the version of each that is known to have been made.
pub(super) async fn write(
    log: &Log,
    name: &str,
    writes: Vec<RowWrite>,
) -> Result<Vec<Option<u64>>, Trouble> {
    let table = find(log, name).await?.id;
    let started = log.with(move |context| {
        Vec::from_iter(writes.iter().map(|(key, row)| {
            let (key, value) = (key.as_bytes(), row.as_deref().map(str::as_bytes));
            let write = Write { key, value, given: &[], condition: None };
            Writing::start(context.session, table, write).expect("it is within the limits")
        }))
    });
    let mut versions = Vec::new();
    for mut writing in started.await {
        let ended = log.until(move |context| {
            writing.poll(context.session).inspect(|_| context.session.end_job(writing.topic()))
        });
        versions.push(ended.await.ok().and_then(Result::ok).map(|version| version.0));
    }
    Ok(versions)
}

/// Its rows by key.
pub(super) async fn scan(log: &Log, name: &str) -> Result<BTreeMap<String, String>, Trouble> {
    let table = find(log, name).await?.id;
    let mut pages = log.with(move |context| Pages::scan(context.session, table, u64::MAX)).await;
    let mut rows = BTreeMap::new();
    let scanned = log.until(move |context| {
        let result = drain_pages(&mut pages, context.session, |row| {
            rows.insert(text_of(&row.key), text_of(&row.value));
        })?;
        context.session.end_job(pages.topic());
        Some(result.map(|()| std::mem::take(&mut rows)))
    });
    Ok(scanned.await?)
}

async fn amend(log: &Log, stream: StreamId, amendment: Amendment<'_>) -> Result<(), Failure> {
    loop {
        let Answer::Streams { version, .. } = log.ask(Query::VERSION).await? else {
            unreachable!("it has asked for the catalog's version")
        };
        match log.ask(Query::amend(stream, version, amendment)).await {
            Err(Failure::Refused(Refusal::Revised)) => {}
            answer => return answer.map(drop),
        }
    }
}

/// All changes of a table. Checkpoints trim its tablets' streams, so cursors hold those.
#[derive(Clone)]
pub(super) struct History {
    table: String,
    /// The changes before the cursors, which a trim may have taken.
    earlier: Vec<Change>,
    cursors: Vec<(StreamId, Offset)>,
}

impl History {
    /// Makes the first writes of an empty table, and holds all that come after them.
    pub async fn begin(log: &Log, name: &str, writes: Vec<RowWrite>) -> Result<Self, Trouble> {
        let (mut earlier, mut cursors) = (Vec::new(), Vec::new());
        for (key, row) in writes {
            if let [Some(version)] = write(log, name, vec![(key.clone(), row.clone())]).await?[..] {
                // Only their order matters, and that they come before the flow's start.
                earlier.push(Change { position: earlier.len() as u64, key, version, row });
            }
        }
        let table = find(log, name).await?;
        for (number, tablet) in table.tablets.iter().enumerate() {
            let stream = match tablet.stream {
                Some(stream) => stream,
                None => log.stream(tablet_stream(table.id, number)).await?,
            };
            let end = log.tail(stream).await?.1.end;
            amend(log, stream, Amendment::SetCursor(CURSOR, end)).await?;
            cursors.push((stream, end));
        }
        Ok(Self { table: name.into(), earlier, cursors })
    }

    /// Reads it in the log's order, and deletes the cursors.
    pub async fn end(self, log: &Log) -> Result<Vec<Change>, Trouble> {
        // A write whose client has crashed may still wait at its tablet. A scan is answered after it.
        while scan(log, &self.table).await.is_err() {
            log.pause(100 * MS).await;
        }
        let mut changes = self.earlier;
        for (stream, from) in self.cursors {
            let (tail, offsets) = log.tail(stream).await?;
            if offsets.start > from {
                return Err("a trim has passed a cursor".into());
            }
            let read = log.fold(stream, from..offsets.end, tail, changes, |changes, record| {
                let row = match Note::decode(record.value()).expect("a tablet has written it") {
                    Note::Put(_, body) => Some(Body::decode(body).expect("it is a row").value),
                    Note::Delete(_) => None,
                    _ => return,
                };
                changes.push(Change {
                    position: record.header.position.0,
                    key: text_of(record.key().expect("a row has a key")),
                    version: record.header.offset.next().0,
                    row: row.map(text_of),
                });
            });
            changes = read.await?;
            amend(log, stream, Amendment::DeleteCursor(CURSOR)).await?;
        }
        changes.sort_by_key(|change| change.position);
        Ok(changes)
    }
}
