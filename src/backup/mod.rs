//! Backups. The log is the only durable state of tables and flows, so a backup is the log up to one
//! position, with the catalog and the definitions as of then. To restore it is to go on as after a crash
//! of every node at that moment.

pub mod catalog;
mod files;
mod offsets;
mod restore;
mod salvage;
mod take;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use tailrace_client::{Client, internal};
use tailrace_client_machines::{Answer, ListedStream, Question};
use tailrace_wire::catalog::BACKUP_CURSOR;
use tailrace_wire::{Position, StreamId};

use self::files::{Cursor, Stream};
pub use self::restore::restore;
pub use self::salvage::salvage;
pub use self::take::take;

impl From<ListedStream> for Stream {
    fn from(ListedStream { facts, name, .. }: ListedStream) -> Self {
        Self::new(facts.stream, name, facts.first, facts.retention)
    }
}

/// Every stream, the system's too, and the highest id that any has had.
fn list_streams(client: &Client) -> Result<(Vec<ListedStream>, StreamId)> {
    let mut streams = Vec::<ListedStream>::new();
    loop {
        let after = streams.last().map_or(StreamId::LOG, |last| last.facts.stream);
        match internal::ask(client, Question::ListStreams { after, through: StreamId::MAX })? {
            Answer::Streams { page, more: true, .. } => streams.extend(page),
            Answer::Streams { page, last_stream, .. } => {
                return Ok(([streams, page].concat(), last_stream));
            }
            _ => bail!("the cluster's answer does not fit the question"),
        }
    }
}

/// All but those that hold the log for a backup.
fn list_cursors(client: &Client) -> Result<Vec<Cursor>> {
    let (mut cursors, mut from) = (BTreeMap::new(), (StreamId::LOG, String::new()));
    loop {
        let question = Question::ListCursors { stream: from.0, name: from.1.clone() };
        let Answer::Cursors { page, more } = internal::ask(client, question)? else {
            bail!("the cluster's answer does not fit the question");
        };
        cursors
            .extend(page.into_iter().map(|its| ((its.facts.stream, its.name), its.facts.offset)));
        match cursors.last_key_value().filter(|_| more) {
            Some((last, _)) => from = last.clone(),
            None => break,
        }
    }
    cursors
        .retain(|(stream, name), _| *stream != StreamId::LOG || !name.starts_with(BACKUP_CURSOR));
    Ok(cursors
        .into_iter()
        .map(|((stream, name), offset)| Cursor { stream, name, offset })
        .collect())
}

/// The answer to `CheckTail` or `CheckStored`.
fn position(client: &Client, question: Question) -> Result<Position> {
    match internal::ask(client, question)? {
        Answer::Tail(position, _) => Ok(position),
        _ => bail!("the cluster's answer does not fit the question"),
    }
}
