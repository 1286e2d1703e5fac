//! Cursors: named places that the cluster remembers for readers.

use tailrace_client_machines::jobs::CursorListing;
use tailrace_client_machines::{Answer, ListedCursor, Query};
use tailrace_groups::group_of_cursor;
use tailrace_wire::catalog::{self, Amendment};
use tailrace_wire::limits::stream_name;
use tailrace_wire::{Offset, Refusal, StreamId};

use crate::driver::{Mode, blocking};
use crate::{Client, Error, ErrorKind, Stream};

/// A flow holds its input by cursors whose names start so. Not even an admin sets those.
const FLOW_CURSOR_PREFIX: &str = "_flow-";

/// A cursor, as [`Client::cursors`] found it.
#[derive(Clone, Debug)]
pub struct CursorInfo {
    stream: Option<Stream>,
    name: String,
    facts: catalog::ListedCursor,
}

impl CursorInfo {
    /// Its stream, or `None` for the whole log.
    pub fn stream(&self) -> Option<&Stream> {
        self.stream.as_ref()
    }

    /// Its name, which is its own among its stream's cursors.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The offset to read next, or the position.
    pub fn offset(&self) -> u64 {
        self.facts.offset.0
    }

    /// How far the tail lies past it.
    pub fn lag(&self) -> u64 {
        self.facts.next.since(self.facts.offset)
    }

    /// True if a flow or a worker group moves it, and no reader.
    pub fn is_managed(&self) -> bool {
        self.name.starts_with(FLOW_CURSOR_PREFIX) || group_of_cursor(&self.name).is_some()
    }
}

/// Checks a cursor's name, and gives the id of its stream.
pub(crate) fn place(stream: Option<&Stream>, name: &str) -> Result<StreamId, Error> {
    stream_name(name.as_bytes()).map_err(|_| Error::refused(Refusal::BadCursorName))?;
    Ok(stream.map_or(StreamId::LOG, |stream| stream.id))
}

fn refuse_if_of_a_group(cursor: &str) -> Result<(), Error> {
    let text = "the cursor belongs to a worker group, and goes with `tailrace group delete`";
    group_of_cursor(cursor).map_or(Ok(()), |_| Err(Error::new(ErrorKind::InUse, text)))
}

impl Client {
    /// Where a cursor of `stream` is, or with `None` one of the whole log, if it exists.
    pub fn cursor(&self, stream: Option<&Stream>, name: &str) -> Result<Option<u64>, Error> {
        blocking(self.find_cursor(Mode::Blocking, stream, name))
    }

    /// Like [`cursor`](Self::cursor).
    pub async fn cursor_async(
        &self,
        stream: Option<&Stream>,
        name: &str,
    ) -> Result<Option<u64>, Error> {
        self.find_cursor(Mode::Async, stream, name).await
    }

    /// Makes or moves a cursor. It is on every sequencer's disk when this returns, in either mode.
    ///
    /// No trim of a stream goes past its cursors. Those of the whole log hold nothing back.
    pub fn set_cursor(
        &self,
        stream: Option<&Stream>,
        name: &str,
        offset: u64,
    ) -> Result<(), Error> {
        blocking(self.move_cursor(Mode::Blocking, stream, name, offset))
    }

    /// Like [`set_cursor`](Self::set_cursor).
    pub async fn set_cursor_async(
        &self,
        stream: Option<&Stream>,
        name: &str,
        offset: u64,
    ) -> Result<(), Error> {
        self.move_cursor(Mode::Async, stream, name, offset).await
    }

    /// Deletes a cursor, if it exists.
    pub fn delete_cursor(&self, stream: Option<&Stream>, name: &str) -> Result<(), Error> {
        refuse_if_of_a_group(name)?;
        blocking(self.remove(Mode::Blocking, place(stream, name)?, Amendment::DeleteCursor(name)))
    }

    /// Like [`delete_cursor`](Self::delete_cursor).
    pub async fn delete_cursor_async(
        &self,
        stream: Option<&Stream>,
        name: &str,
    ) -> Result<(), Error> {
        refuse_if_of_a_group(name)?;
        self.remove(Mode::Async, place(stream, name)?, Amendment::DeleteCursor(name)).await
    }

    /// All cursors: those of the whole log, and then each stream's, by name.
    pub fn cursors(&self) -> Result<Vec<CursorInfo>, Error> {
        blocking(self.all_cursors(Mode::Blocking))
    }

    /// Like [`cursors`](Self::cursors).
    pub async fn cursors_async(&self) -> Result<Vec<CursorInfo>, Error> {
        self.all_cursors(Mode::Async).await
    }

    async fn move_cursor(
        &self,
        mode: Mode,
        stream: Option<&Stream>,
        name: &str,
        offset: u64,
    ) -> Result<(), Error> {
        refuse_if_of_a_group(name)?;
        if name.starts_with(FLOW_CURSOR_PREFIX) {
            return Err(Error::new(
                ErrorKind::InUse,
                "the cursor belongs to a flow, and goes when the flow is deleted",
            ));
        }
        let amended = self
            .amend(mode, place(stream, name)?, Amendment::SetCursor(name, Offset(offset)))
            .await;
        amended.map_err(|failure| Error::failed(failure).about_stream(stream))
    }

    async fn find_cursor(
        &self,
        mode: Mode,
        stream: Option<&Stream>,
        name: &str,
    ) -> Result<Option<u64>, Error> {
        let stream = place(stream, name)?;
        let query = Query::ListCursors { stream, name: name.into() };
        let Answer::Cursors { page, .. } = self.ask(mode, query).await? else {
            return Err(Error::unexpected());
        };
        let found =
            page.first().filter(|cursor| cursor.facts.stream == stream && cursor.name == name);
        Ok(found.map(|cursor| cursor.facts.offset.0))
    }

    async fn all_cursors(&self, mode: Mode) -> Result<Vec<CursorInfo>, Error> {
        let listed = self.run(mode, CursorListing::start).await.map_err(Error::failed)?;
        let streams = self.streams_after(mode, StreamId::LOG).await?;
        let describe = |ListedCursor { facts, name }| {
            let stream = match streams.binary_search_by_key(&facts.stream, |info| info.stream.id) {
                Ok(index) => Some(streams[index].stream.clone()),
                Err(_) if facts.stream == StreamId::LOG => None,
                Err(_) => return None,
            };
            Some(CursorInfo { stream, name, facts })
        };
        Ok(listed.into_iter().filter_map(describe).collect())
    }
}
