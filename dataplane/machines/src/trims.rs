//! A shard's copy of the streams' trim points.
//!
//! It is kept only in memory, and is fetched from the leader whenever the controller names a
//! version that it does not have. It may be behind, which only keeps dead records for longer.

use rustc_hash::FxHashMap;
use tailrace_wire::message::{self, AskTrims, TrimPoint};
use tailrace_wire::{
    CatalogVersion, Frame, LinkId, Malformed, Offset, Outbox, RequestId, StreamId, ViewNumber,
    items,
};

#[derive(Default)]
pub(crate) struct Trims {
    version: CatalogVersion,
    wanted: CatalogVersion,
    is_asking: bool,
    points: FxHashMap<StreamId, Offset>,
    /// Any stream through this one that has no point has been deleted.
    last_stream: StreamId,
}

impl Trims {
    /// The stream's records below this offset are dead. [`Offset::MAX`] if it has been deleted.
    #[inline]
    pub fn before(&self, stream: StreamId) -> Offset {
        let is_deleted = stream <= self.last_stream && stream != StreamId::LOG;
        self.points.get(&stream).copied().unwrap_or(if is_deleted {
            Offset::MAX
        } else {
            Offset(0)
        })
    }

    pub fn want(&mut self, version: CatalogVersion) {
        self.wanted = version;
    }

    pub fn is_behind(&self) -> bool {
        self.version != self.wanted
    }

    pub fn handle_close(&mut self) {
        self.is_asking = false;
    }

    /// Returns whether it has all the points now. An answer may be for the copy that it replaced.
    pub fn handle_frame(&mut self, frame: Frame) -> Result<bool, Malformed> {
        let (message::Trims { version, last_stream, whole, .. }, points) = frame.split()?;
        let points = items(points)?.map(|TrimPoint { stream, before }| (stream, before));
        if whole != 0 {
            self.points.clear();
            self.last_stream = last_stream;
        } else if self.version == CatalogVersion(0) {
            return Ok(false);
        }
        self.points.extend(points);
        (self.version, self.wanted, self.is_asking) = (version, version, false);
        Ok(true)
    }

    /// Returns whether it has asked.
    #[inline]
    pub fn poll(&mut self, (link, view): (LinkId, ViewNumber), outbox: &mut dyn Outbox) -> bool {
        let asks = self.is_behind() && !std::mem::replace(&mut self.is_asking, true);
        if asks {
            outbox.send(link, view, &AskTrims { request: RequestId(0), since: self.version }, &[]);
        }
        asks
    }
}
