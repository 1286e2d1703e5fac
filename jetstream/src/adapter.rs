//! Serves one link from an external shard, over a connection of its own.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tailrace_wire::external_store::{
    Conflict, GETS_MAX, Got, Login, PAGE_BYTES_MAX, Request, Taken,
};
use tailrace_wire::{ExternalStore, Frame, ViewNumber, encode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::stream::Stream;
use crate::{Error, run};

const TIMEOUT: Duration = Duration::from_secs(3);
/// Before a link that has failed is closed, and so made again.
const PAUSE: Duration = Duration::from_millis(100);
const REQUESTS_MAX: usize = 2 * GETS_MAX;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(30);

/// Blocks until the external shard hangs up, or anything fails.
pub fn serve(external_store: &ExternalStore, logins: &[Login], link: UnixStream) {
    let served = run(async {
        link.set_nonblocking(true)?;
        let link = tokio::net::UnixStream::from_std(link.try_clone()?)?;
        converse(&Stream::connect(external_store, logins, TIMEOUT).await?, link).await
    });
    if let Err(error) = served {
        complain(external_store, &error);
        std::thread::sleep(PAUSE);
    }
}

async fn converse(stream: &Stream, mut link: tokio::net::UnixStream) -> Result<(), Error> {
    let (mut input, mut requests) = (Vec::new(), FuturesUnordered::new());
    loop {
        while requests.len() < REQUESTS_MAX
            && let Some(frame) = Frame::parse(&input).map_err(io::Error::other)?
        {
            requests.push(answer(stream, Request::decode(frame).map_err(io::Error::other)?));
            input.drain(..frame.bytes().len());
        }
        input.reserve(PAGE_BYTES_MAX);
        let is_open = tokio::select! {
            Some(frame) = requests.next() => link.write_all(&frame?).await.is_ok(),
            read = link.read_buf(&mut input), if requests.len() < REQUESTS_MAX => {
                read.is_ok_and(|count| count > 0)
            }
        };
        if !is_open {
            return Ok(());
        }
    }
}

async fn answer(stream: &Stream, request: Request) -> Result<Vec<u8>, Error> {
    let (mut frame, view) = (Vec::new(), ViewNumber(0));
    match request {
        Request::Put(sequence, page) => match stream.put(sequence, page).await? {
            true => encode(&mut frame, view, &Taken { sequence }, &[]),
            false => encode(&mut frame, view, &Conflict { sequence }, &[]),
        },
        Request::Get(sequence) => {
            encode(&mut frame, view, &Got { sequence }, &stream.get(sequence).await?);
        }
        Request::Bounds => encode(&mut frame, view, &stream.bounds().await?, &[]),
        Request::Purge(before) => stream.purge(before).await?,
    }
    Ok(frame)
}

/// A link is made again several times a second, for as long as an outage lasts.
fn complain(ExternalStore::JetStream { servers, stream }: &ExternalStore, error: &Error) {
    static LAST: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());
    let mut last = LAST.lock().expect("a panic ends the process");
    if last.get(stream).is_none_or(|time| time.elapsed() >= COMPLAINT_INTERVAL) {
        last.insert(stream.clone(), Instant::now());
        let servers = servers.join(",");
        tracing::warn!("the stream {stream} at {servers} is tried again until it works: {error}");
    }
}
