//! The names, trim points, retention and cursors of all streams.

use serde::{Deserialize, Serialize};
use tailrace_client_machines::jobs::{CursorListing, Listing, StreamListing};
use tailrace_client_machines::{ListedCursor, ListedStream};
use tailrace_wire::catalog::BACKUP_CURSOR;
use tailrace_wire::{CatalogVersion, StreamId};

use super::files::{Cursor, Stream};
use crate::driver::{Mode, blocking};
use crate::{Client, Error};

#[derive(Default, Serialize, Deserialize)]
pub struct Catalog {
    pub version: CatalogVersion,
    pub last_stream: StreamId,
    /// By id.
    pub streams: Vec<Stream>,
    pub cursors: Vec<Cursor>,
}

impl Catalog {
    /// It has every change through its `version`, and perhaps later ones.
    pub fn fetch(client: &Client) -> Result<Self, Error> {
        let version = list_streams_after(client, StreamId::MAX)?.version;
        let cursors = list_cursors(client)?;
        let Listing { streams, last_stream, .. } = list_streams(client)?;
        Ok(Self {
            version,
            last_stream,
            streams: streams.into_iter().map(Stream::from).collect(),
            cursors,
        })
    }
}

impl From<ListedStream> for Stream {
    fn from(ListedStream { facts, name, .. }: ListedStream) -> Self {
        Self::new(facts.stream, name, facts.first, facts.retention)
    }
}

/// Every stream, the system's too.
pub(super) fn list_streams(client: &Client) -> Result<Listing, Error> {
    list_streams_after(client, StreamId::LOG)
}

fn list_streams_after(client: &Client, after: StreamId) -> Result<Listing, Error> {
    let listing = client.run(Mode::Blocking, |session| StreamListing::start(session, after));
    blocking(listing).map_err(Error::failed)
}

/// All but those that hold the log for a backup.
pub(super) fn list_cursors(client: &Client) -> Result<Vec<Cursor>, Error> {
    let listed =
        blocking(client.run(Mode::Blocking, CursorListing::start)).map_err(Error::failed)?;
    let cursors = listed.into_iter().map(|ListedCursor { facts, name }| Cursor {
        stream: facts.stream,
        name,
        offset: facts.offset,
    });
    let is_hold =
        |cursor: &Cursor| cursor.stream == StreamId::LOG && cursor.name.starts_with(BACKUP_CURSOR);
    Ok(cursors.filter(|cursor| !is_hold(cursor)).collect())
}
