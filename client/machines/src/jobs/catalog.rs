//! Changing and listing the catalog of streams and cursors.

use std::collections::BTreeMap;
use std::mem::take;

use tailrace_wire::{CatalogVersion, Refusal, RequestId, StreamId};

use super::Job;
use crate::{Answer, Extension, Failure, ListedCursor, ListedStream, Query, Session};

/// Makes an amendment, and tries again for as long as another comes between.
pub struct Amending {
    topic: RequestId,
    request: RequestId,
    stream: StreamId,
    amendment: Vec<u8>,
    knows_version: bool,
}

impl Amending {
    pub fn start<X: Extension>(
        session: &mut Session<X>,
        stream: StreamId,
        amendment: Vec<u8>,
    ) -> Self {
        let topic = session.ask(Query::VERSION);
        Self { topic, request: topic, stream, amendment, knows_version: false }
    }
}

impl<X: Extension> Job<X> for Amending {
    type Output = Result<(), Failure>;

    fn topic(&self) -> RequestId {
        self.topic
    }

    fn poll(&mut self, session: &mut Session<X>) -> Option<Self::Output> {
        loop {
            let query = match (session.take_answer(self.request)?, self.knows_version) {
                (Ok(Answer::Streams { version: seen, .. }), false) => {
                    Query::Amend { stream: self.stream, seen, amendment: self.amendment.clone() }
                }
                (other, false) => return Some(other.and(Err(Failure::UNEXPECTED))),
                (Err(Failure::Refused(Refusal::Revised)), true) => Query::VERSION,
                (outcome, true) => return Some(outcome.map(drop)),
            };
            self.knows_version = !self.knows_version;
            self.request = session.ask_for(self.topic, query);
        }
    }
}

#[derive(Debug, Default)]
pub struct Listing {
    /// By id, with the system's.
    pub streams: Vec<ListedStream>,
    /// The highest id that a stream has had.
    pub last_stream: StreamId,
    /// Of the catalog, as of the last page.
    pub version: CatalogVersion,
}

/// Lists the streams past one id, page by page.
pub struct StreamListing {
    topic: RequestId,
    request: RequestId,
    streams: Vec<ListedStream>,
}

impl StreamListing {
    pub fn start<X: Extension>(session: &mut Session<X>, after: StreamId) -> Self {
        let topic = session.ask(Query::ListStreams { after, through: StreamId::MAX });
        Self { topic, request: topic, streams: Vec::new() }
    }
}

impl<X: Extension> Job<X> for StreamListing {
    type Output = Result<Listing, Failure>;

    fn topic(&self) -> RequestId {
        self.topic
    }

    fn poll(&mut self, session: &mut Session<X>) -> Option<Self::Output> {
        let (version, last_stream, page, more) = match session.take_answer(self.request)? {
            Ok(Answer::Streams { version, last_stream, page, more }) => {
                (version, last_stream, page, more)
            }
            other => return Some(other.and(Err(Failure::UNEXPECTED))),
        };
        let after = page.last().filter(|_| more).map(|last| last.facts.stream);
        self.streams.extend(page);
        let Some(after) = after else {
            return Some(Ok(Listing { streams: take(&mut self.streams), last_stream, version }));
        };
        self.request =
            session.ask_for(self.topic, Query::ListStreams { after, through: StreamId::MAX });
        None
    }
}

/// Lists all cursors, page by page.
pub struct CursorListing {
    topic: RequestId,
    request: RequestId,
    /// A page starts with the last cursor of the one before.
    cursors: BTreeMap<(StreamId, String), ListedCursor>,
}

impl CursorListing {
    pub fn start<X: Extension>(session: &mut Session<X>) -> Self {
        let topic = session.ask(Query::ListCursors { stream: StreamId::LOG, name: String::new() });
        Self { topic, request: topic, cursors: BTreeMap::new() }
    }
}

impl<X: Extension> Job<X> for CursorListing {
    /// By stream, and then by name.
    type Output = Result<Vec<ListedCursor>, Failure>;

    fn topic(&self) -> RequestId {
        self.topic
    }

    fn poll(&mut self, session: &mut Session<X>) -> Option<Self::Output> {
        let (page, more) = match session.take_answer(self.request)? {
            Ok(Answer::Cursors { page, more }) => (page, more),
            other => return Some(other.and(Err(Failure::UNEXPECTED))),
        };
        let keyed =
            page.into_iter().map(|cursor| ((cursor.facts.stream, cursor.name.clone()), cursor));
        self.cursors.extend(keyed);
        let Some((stream, name)) = self.cursors.keys().next_back().filter(|_| more).cloned() else {
            return Some(Ok(take(&mut self.cursors).into_values().collect()));
        };
        self.request = session.ask_for(self.topic, Query::ListCursors { stream, name });
        None
    }
}
