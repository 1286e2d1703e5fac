//! The broker's copy of the list of streams. A request that needs a fresh one waits for a *refresh* that begins after it
//! has come, and all that wait at once share that.

use std::rc::Rc;

use tailrace_client_machines::jobs::{Listing, StreamListing};
use tailrace_client_machines::{Answer, Failure, Query};
use tailrace_kafka_store::Topics;
use tailrace_wire::{CatalogVersion, Position, StreamId};

use crate::limits::MS;
use crate::{Context, Log, Script};

const RETRY_NS: u64 = 100 * MS;

/// What a refresh has to find out. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    NewStreams,
    Changes,
    Tails,
}

/// The number of a refresh.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// It has every record below `position`, and every change through `seen`.
pub(crate) struct Refreshed {
    pub listing: Listing,
    pub position: Position,
    seen: Seen,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    version: CatalogVersion,
    last_stream: StreamId,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub topics: Rc<Topics>,
    seen: Seen,
    wanted: Option<Depth>,
    running: Option<Script<Option<Refreshed>>>,
    finished: Ticket,
}

impl Catalog {
    pub fn request(&mut self, depth: Depth) -> Ticket {
        self.wanted = self.wanted.max(Some(depth));
        Ticket(self.finished.0 + 1 + u64::from(self.running.is_some()))
    }

    pub fn has(&self, ticket: Ticket) -> bool {
        ticket <= self.finished
    }

    /// Returns the listing if a refresh has just needed one.
    pub fn poll(&mut self, context: &mut Context) -> Option<Refreshed> {
        let refreshed = Script::poll_slot(&mut self.running, context);
        self.finished.0 += u64::from(refreshed.is_some());
        let refreshed = refreshed.flatten().inspect(|refreshed| {
            (self.topics, self.seen) =
                (Topics::new(&refreshed.listing.streams).into(), refreshed.seen);
        });
        if let Some(depth) = self.wanted.take_if(|_| self.running.is_none()) {
            let seen = self.seen;
            let mut script = Script::new(async move |log| {
                loop {
                    match refresh(log, depth, seen).await {
                        Ok(refreshed) => return refreshed,
                        Err(_) => log.pause(RETRY_NS).await,
                    }
                }
            });
            assert!(script.poll(context).is_none(), "it has to ask the leader");
            self.running = Some(script);
        }
        refreshed
    }
}

async fn refresh(log: &Log, depth: Depth, known: Seen) -> Result<Option<Refreshed>, Failure> {
    let Answer::Streams { version, last_stream, .. } = log.ask(Query::VERSION).await? else {
        return Err(Failure::UNEXPECTED);
    };
    let is_current = match depth {
        Depth::NewStreams => last_stream == known.last_stream,
        Depth::Changes => (version, last_stream) == (known.version, known.last_stream),
        Depth::Tails => false,
    };
    if is_current {
        return Ok(None);
    }
    let (position, _) = log.tail(StreamId::LOG).await?;
    let listing = log.run(|session| StreamListing::start(session, StreamId::LOG)).await?;
    Ok(Some(Refreshed { listing, position, seen: Seen { version, last_stream } }))
}
