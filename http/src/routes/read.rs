//! `GET /v1/streams/NAME/records`

use std::io::Write;
use std::time::Duration;

use axum::http::{HeaderMap, header};
use axum::response::Response;
use serde_json::json;
use tailrace_client::{Client, Error, ErrorKind, Read, Reader};
use tailrace_text::json_record::Printed;
use tokio::time::timeout;

use crate::answer::{EVENTS, JSON_LINES, PIECE_BYTES, Pieces, streamed};
use crate::gate::Admitted;
use crate::parameters::{Names, Query};
use crate::problem::{Problem, Result};

/// So that proxies keep a quiet connection, and a client that has gone is noticed.
const COMMENT_INTERVAL: Duration = Duration::from_secs(15);

pub async fn read(
    Admitted { caller, .. }: Admitted,
    Names(name): Names<String>,
    mut query: Query,
    headers: HeaderMap,
) -> Result<Response> {
    let (from, last, count, follows) = (
        query.number("from")?,
        query.number("last")?,
        query.number("count")?,
        query.flag("follow")?,
    );
    query.finish()?;
    if from.and(last).is_some() {
        return Err(Problem::invalid("give only one of `from` and `last`"));
    }
    let accepts = |media| {
        headers
            .get(header::ACCEPT)
            .and_then(|own| own.to_str().ok())
            .is_some_and(|own| own.contains(media))
    };
    let has_events = accepts(EVENTS) || follows && !accepts(JSON_LINES);
    let seen = headers
        .get("last-event-id")
        .map(|id| id.to_str().ok().and_then(|id| id.parse::<u64>().ok()));
    let seen = seen
        .map(|id| id.ok_or_else(|| Problem::invalid("Last-Event-ID must be an event's id")))
        .transpose()?;
    let reading = caller.begin_read()?;
    let records = caller.run(move |caller| {
        let client = caller.client()?;
        let (read, is_prefix) = choose(client, &name, from.filter(|_| seen.is_none()))?;
        let read = last.into_iter().fold(read, Read::last);
        let read = seen.map(|id| id.saturating_add(1)).or(from).into_iter().fold(read, Read::from);
        let read = count.into_iter().fold(read, Read::count);
        let reader = client.read(if follows { read.follow() } else { read })?;
        Ok(Records { reader, is_prefix, has_events, is_greeted: !follows, end: None })
    });
    streamed(if has_events { EVENTS } else { JSON_LINES }, records.await?, reading).await
}

/// With whether it is of a prefix. A stream whose own name ends in a star is read as that.
fn choose(client: &Client, name: &str, from: Option<u64>) -> Result<(Read, bool)> {
    let stream = match (client.stream(name), name.strip_suffix('*')) {
        (Err(error), Some(prefix))
            if matches!(error.kind(), ErrorKind::NoSuchStream | ErrorKind::Forbidden) =>
        {
            return Ok((Read::prefix(prefix), true));
        }
        (found, _) => found?,
    };
    if let Some(from) = from
        && let first = client.stream_info(&stream)?.first_offset()
        && from < first
    {
        return Err(Problem::new(
            ErrorKind::Trimmed,
            format!("offset {from} has been trimmed: the first that is left is offset {first}"),
        ));
    }
    Ok((Read::stream(&stream), false))
}

struct Records {
    reader: Reader,
    /// Then an event's id is its position, and otherwise its offset.
    is_prefix: bool,
    has_events: bool,
    /// The head of an answer that follows leaves at once, with an empty piece.
    is_greeted: bool,
    end: Option<std::result::Result<(), Error>>,
}

impl Records {
    async fn add_next(&mut self, piece: &mut Vec<u8>) -> std::io::Result<()> {
        match self.reader.receive_async().await {
            Ok(Some(record)) if self.has_events => {
                write!(
                    piece,
                    "id: {}\ndata: ",
                    if self.is_prefix { record.position() } else { record.offset() }
                )?;
                serde_json::to_writer(&mut *piece, &Printed::from(record))?;
                piece.extend(b"\n\n");
            }
            Ok(Some(record)) => {
                serde_json::to_writer(&mut *piece, &Printed::from(record))?;
                piece.push(b'\n');
            }
            Ok(None) => self.end = Some(Ok(())),
            Err(error) => match error.trimmed().or(error.lost()) {
                Some(range) if self.has_events => {
                    let kind = format!("{:?}", error.kind());
                    write!(
                        piece,
                        "event: skipped\ndata: {}\n\n",
                        json!({"kind": kind, "from": range.start, "until": range.end, "message": error.to_string()})
                    )?;
                }
                Some(_) => {}
                None if self.has_events => {
                    self.end = Some(Ok(()));
                    write!(piece, "event: failed\ndata: {}\n\n", Problem::from(error).body)?;
                }
                None => self.end = Some(Err(error)),
            },
        }
        Ok(())
    }
}

impl Pieces for Records {
    async fn next(&mut self) -> std::result::Result<Option<Vec<u8>>, Error> {
        let mut piece = Vec::new();
        while self.is_greeted
            && self.end.is_none()
            && (piece.is_empty() || piece.len() < PIECE_BYTES && self.reader.is_ready())
        {
            match timeout(COMMENT_INTERVAL, self.add_next(&mut piece)).await {
                Ok(added) => added.expect("memory takes every write"),
                Err(_) if self.has_events => piece.extend(b":\n\n"),
                Err(_) => {}
            }
        }
        self.is_greeted = true;
        match self.end.clone().filter(|_| piece.is_empty()) {
            Some(end) => end.map(|()| None),
            None => Ok(Some(piece)),
        }
    }
}
