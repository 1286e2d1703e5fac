//! A shard's records as its external shard has them: the recent ones, and the link to all others.

use std::ops::Range;

use tailrace_wire::external_store::{Got, PAGE_BYTES_MAX};
use tailrace_wire::{
    ClusterState, Frame, Gap, LinkId, Malformed, Message, Outbox, Position, ShardId, StateVersion,
};

use super::page::{HEAD_BYTES, Head};
use super::page_cache::PageCache;
use super::page_writer::PageWriter;
use super::recent::Recent;
use crate::Setup;

pub(super) struct Archive {
    /// The state that made this node the external shard.
    pub epoch: StateVersion,
    /// The shard has no records outside these.
    pub positions: Range<Position>,
    pub gaps: Vec<Gap>,
    pub link: Option<LinkId>,
    pub recent: Recent,
    pub page_writer: PageWriter,
    pub page_cache: PageCache,
}

impl Archive {
    pub fn new(setup: &Setup, id: ShardId, epoch: StateVersion, cluster: &ClusterState) -> Self {
        // Pages shrink with the segments, so that the simulator gets to their edges too.
        let page_bytes = (setup.tuning.segment_bytes as usize / 8).min(PAGE_BYTES_MAX) - HEAD_BYTES;
        let positions = cluster.layout.shard(id).positions.clone();
        let blank = Head::blank(setup.map.cluster, id, positions.start);
        Self {
            epoch,
            positions,
            gaps: Vec::new(),
            link: None,
            recent: Recent::new(page_bytes),
            page_writer: PageWriter::new(epoch, blank, page_bytes),
            page_cache: PageCache::new(blank),
        }
    }

    /// The shard's records below this have been purged, or are about to be.
    pub fn floor(&self) -> Position {
        self.page_writer.stored().cut.floor
    }

    pub fn is_writing(&self) -> bool {
        self.page_writer.has_work(&self.recent)
    }

    pub fn handle_frame(&mut self, frame: Frame) -> Result<(), Malformed> {
        if frame.kind == Got::KIND {
            let (Got { sequence }, page) = frame.split()?;
            return self.page_cache.handle_got(sequence, page);
        }
        self.page_writer.handle_frame(frame, &mut self.page_cache)
    }

    pub fn handle_close(&mut self, link: LinkId) {
        if self.link.take_if(|own| *own == link).is_some() {
            self.page_writer.doubt();
            self.page_cache.handle_close();
        }
    }

    pub fn handle_tick(&mut self) {
        self.page_writer.handle_tick(&self.recent);
        self.page_cache.handle_tick();
    }

    /// Returns whether it did anything.
    pub fn poll(&mut self, outbox: &mut dyn Outbox) -> bool {
        let Some(link) = self.link else { return false };
        let wrote = self.page_writer.poll(link, &self.recent, &mut self.page_cache, outbox);
        self.recent.release(self.page_writer.stored().until);
        wrote | self.page_cache.poll(link, outbox)
    }
}
