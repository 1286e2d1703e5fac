//! `POST /v1/streams/NAME/records`

use std::collections::VecDeque;

use anyhow::Context;
use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use encoding_rs::{Encoding, UTF_8};
use mime::Mime;
use serde::Serialize;
use tailrace_client::{Client, ErrorKind, Fate, Pending, SharedWriter, Stream};
use tailrace_text::decode::encoding;
use tailrace_text::json_record::Content;
use tailrace_text::lines::{Lines, Next};
use tailrace_text::record_lines::{Atomic, Format, Shape, header};
use tailrace_text::reword;
use tailrace_wire::Refusal;
use tailrace_wire::limits::{
    ENTRIES_IN_FLIGHT_MAX, KEY_BYTES_MAX, VALUE_BYTES_MAX, is_system_stream,
};

use crate::gate::Admitted;
use crate::parameters::{Names, Query};
use crate::problem::{Problem, Result};
use crate::upload::Upload;

#[derive(Default, Serialize)]
pub struct Appended {
    appended: u64,
    /// Of the first record of an atomic entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
}

struct Input {
    upload: Upload,
    encoding: Option<&'static Encoding>,
    format: Format,
}

fn format(query: &mut Query) -> Result<Format> {
    let separator = |text: &str| {
        Some(text.to_owned()).filter(|text| !text.is_empty()).ok_or("it cannot be empty")
    };
    let shape = match (
        query.flag("json")?,
        query.text("key")?,
        query.parsed("key_separator", separator)?,
    ) {
        (true, None, None) => Shape::Json,
        (false, key, None) => Shape::Value(key),
        (false, None, Some(separator)) => Shape::Keyed(separator),
        _ => return Err(Problem::invalid("give only one of `json`, `key` and `key_separator`")),
    };
    let headers =
        query.all("header").iter().map(|text| header(text)).collect::<std::result::Result<_, _>>();
    Ok(Format::new(shape, headers.map_err(|why| Problem::invalid(format!("in `header`, {why}")))?)?)
}

/// Any other Content-Type is taken for lines, since curl calls every body a form.
fn charset(headers: &HeaderMap) -> Result<Option<&'static Encoding>> {
    let media = headers.get(CONTENT_TYPE).and_then(|own| own.to_str().ok()?.parse::<Mime>().ok());
    if media.as_ref().is_some_and(|media| media.type_() == mime::MULTIPART) {
        return Err(Problem::invalid(
            "the body is a form with parts. Send the lines themselves, as `curl --data-binary @FILE` does",
        ));
    }
    let named = media.and_then(|media| encoding(media.get_param(mime::CHARSET)?.as_str()).ok());
    Ok(named.filter(|&named| named != UTF_8))
}

pub async fn append(
    admitted: Admitted,
    Names(name): Names<String>,
    mut query: Query,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Appended>> {
    let (format, encoding) =
        (format(&mut query)?, query.parsed("encoding", encoding)?.or(charset(&headers)?));
    let (is_atomic, if_offset) = (query.flag("atomic")?, query.number("if_offset")?);
    query.finish()?;
    let input = Input { upload: Upload::receive(body, &admitted).await?, encoding, format };
    let appended = admitted.caller.run(move |caller| {
        let entry = input.check(is_atomic || if_offset.is_some())?;
        caller.with_writer(|client, writer| {
            let (stream, writer) = (find(client, &name, if_offset)?, &writer.pinned()?);
            match entry {
                Some(entry) => append_entry(writer, &stream, &entry, if_offset),
                None => input.append_lines(writer, &stream),
            }
        })
    });
    appended.await.map(Json)
}

fn find(client: &Client, name: &str, if_offset: Option<u64>) -> Result<Stream> {
    Ok(match if_offset {
        // A new stream could not meet the condition.
        Some(1..) if !is_system_stream(name) => client.stream(name)?,
        _ => client.create_stream(name)?,
    })
}

fn append_entry(
    writer: &SharedWriter,
    stream: &Stream,
    entry: &Atomic,
    if_offset: Option<u64>,
) -> Result<Appended> {
    let drafts = Vec::from_iter(entry.contents.iter().map(|content| content.draft(stream)));
    let placed = writer.submit_eager(&drafts, if_offset)?.wait()?;
    Ok(Appended {
        appended: drafts.len() as u64,
        position: Some(placed.position()),
        offset: Some(placed.offset()),
    })
}

impl Input {
    fn for_each(
        &self,
        mut take: impl FnMut(u64, Content) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut lines =
            Lines::open(self.upload.bytes(), self.encoding, self.format.line_bytes_max())?;
        while let Next::Line(number, line) = lines.read()? {
            let taken = self
                .format
                .parse(line)
                .and_then(|content| content.map_or(Ok(()), |content| take(number, content)));
            taken.with_context(|| format!("line {number}"))?;
        }
        Ok(())
    }

    /// Finds a bad line before any is appended. Returns the entry, if the lines are to be one.
    fn check(&self, is_atomic: bool) -> Result<Option<Atomic>> {
        let mut entry = is_atomic.then(Atomic::default);
        let checked = self.for_each(|number, content| {
            let bytes = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
            anyhow::ensure!(bytes(content.key.as_deref()) <= KEY_BYTES_MAX, Refusal::KeyTooLarge);
            anyhow::ensure!(
                bytes(content.value.as_deref()) + content.extras.bytes() <= VALUE_BYTES_MAX,
                Refusal::ValueTooLarge
            );
            entry.as_mut().map_or(Ok(()), |entry| entry.add(number, content))
        });
        checked.map(|()| entry).map_err(|error| {
            let kind = if error.downcast_ref::<Refusal>().is_some() {
                ErrorKind::Limit
            } else {
                ErrorKind::Invalid
            };
            Problem::new(kind, format!("{error:#}. Nothing was appended"))
                .with("fate", format!("{:?}", Fate::NotWritten))
        })
    }

    fn append_lines(&self, writer: &SharedWriter, stream: &Stream) -> Result<Appended> {
        let mut pipeline = Pipeline::default();
        let submitted = self.for_each(|number, content| {
            pipeline.in_flight.push_back((number, writer.submit(&[content.draft(stream)])?));
            if pipeline.in_flight.len() < ENTRIES_IN_FLIGHT_MAX {
                Ok(())
            } else {
                pipeline.complete(ENTRIES_IN_FLIGHT_MAX / 4)
            }
        });
        let (completed, Pipeline { appended, last_line, .. }) =
            (pipeline.complete(pipeline.in_flight.len()), pipeline);
        completed.and(submitted).map(|()| Appended { appended, ..Appended::default() }).map_err(
            |error| {
                let cause = error.root_cause().to_string();
                let error = match last_line {
                    0 => reword!(error, "{cause}. No line was acknowledged"),
                    _ => reword!(error, "{cause}. The lines through {last_line} were acknowledged"),
                };
                let problem =
                    Problem::from(error).with("appended", appended).with("through_line", last_line);
                let rest = problem.body["fate"].clone();
                // To send it all again would repeat those.
                let fate =
                    if appended > 0 { format!("{:?}", Fate::Unknown).into() } else { rest.clone() };
                problem.with("fate", fate).with("fate_of_rest", rest)
            },
        )
    }
}

#[derive(Default)]
struct Pipeline {
    /// With their lines.
    in_flight: VecDeque<(u64, Pending<()>)>,
    appended: u64,
    last_line: u64,
}

impl Pipeline {
    /// Waits for the oldest. Behind one that fails, none is written.
    fn complete(&mut self, count: usize) -> anyhow::Result<()> {
        let completed = self.in_flight.drain(..count).try_for_each(|(line, pending)| {
            pending.wait().map(|()| (self.appended, self.last_line) = (self.appended + 1, line))
        });
        Ok(completed.inspect_err(|_| self.in_flight.clear())?)
    }
}
