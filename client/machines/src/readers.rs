//! A session's readers, and the map that they share.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_wire::{Frame, Layout, LinkId, Malformed, Outbox, RequestId, Share, take};
use tracing::trace;

use crate::position_map::PositionMap;
use crate::reader::Reader;
use crate::{Failure, Merge, ReadRange, Routes, Topic};

#[derive(Default)]
pub(crate) struct Readers {
    /// By the first of each one's requests.
    all: BTreeMap<RequestId, Reader>,
    to_send: BTreeSet<RequestId>,
    position_map: PositionMap,
    /// A fetch of the map that is to be cancelled.
    stale: Option<RequestId>,
}

impl Readers {
    /// It may take the requests from `spare` for a fetch of the map.
    pub fn add(
        &mut self,
        id: RequestId,
        spare: RequestId,
        range: ReadRange,
        share: Share,
        layout: &Layout,
    ) {
        let mut reader = Reader::new(id, range, layout);
        reader.share = share;
        if let Some(shards) = self.position_map.shards_of(range) {
            trace!(name: "ReadByMap", "a read asks only the shards that have its records");
            reader.narrow(|shard| shards.contains(&shard));
        } else if let Some(page) =
            (layout.shards.len() > 1).then(|| self.position_map.miss(spare, range)).flatten()
        {
            let mut fetch = Reader::new(spare, page, layout);
            fetch.narrow(|shard| layout.shard(shard).external_store.is_none());
            self.all.insert(spare, fetch);
            self.to_send.insert(spare);
        }
        self.all.insert(id, reader);
        self.to_send.insert(id);
    }

    pub fn remove(&mut self, id: RequestId, outbox: &mut dyn Outbox) {
        self.to_send.remove(&id);
        self.all.remove(&id).into_iter().for_each(|reader| reader.cancel(outbox));
    }

    pub fn refill(&mut self, id: RequestId, merge: &mut Merge) -> Option<Result<(), Failure>> {
        self.all.get_mut(&id)?.refill(merge).inspect(|_| _ = self.to_send.insert(id))
    }

    #[inline]
    pub fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        routes: &mut Routes,
        news: &mut Vec<Topic>,
    ) -> Result<(), Malformed> {
        let request = take(&mut frame.body())?;
        let Some((&id, reader)) = self.all.range_mut(..=request).next_back() else { return Ok(()) };
        reader.handle_frame(request, link, frame, routes)?;
        self.to_send.insert(id);
        if !self.position_map.is_fetching(id) {
            news.push(Topic::Reader(id));
        } else if reader.drain(|shard, spans| self.position_map.handle_spans(shard, spans)) {
            self.position_map.handle_fetched();
            self.all.remove(&id);
            self.to_send.remove(&id);
        }
        Ok(())
    }

    pub fn handle_rerouted(&mut self, routes: &Routes) {
        self.all.values_mut().for_each(|reader| reader.handle_rerouted(routes));
        self.to_send.extend(self.all.keys());
    }

    /// Returns the longest that any has waited.
    pub fn handle_tick(&mut self, routes: &Routes, news: &mut Vec<Topic>) -> u32 {
        self.stale = self.stale.or_else(|| self.position_map.handle_tick());
        for (&id, reader) in &mut self.all {
            news.extend(reader.handle_tick(routes).then_some(Topic::Reader(id)));
        }
        self.all.values().map(Reader::waited_ticks).max().unwrap_or(0)
    }

    #[inline]
    pub fn transmit(&mut self, routes: &mut Routes, outbox: &mut dyn Outbox) {
        if let Some(id) = self.stale.take() {
            self.remove(id, outbox);
        }
        if !self.to_send.is_empty() {
            self.to_send.retain(|id| {
                let reader = self.all.get_mut(id).expect("a removed reader is not listed");
                !reader.transmit(routes, outbox)
            });
        }
    }
}
