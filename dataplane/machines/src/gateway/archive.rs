//! A shard's records as its gateway has them: the recent ones, and the link to all others.

use std::ops::Range;

use tailrace_wire::black_box::{Got, PAGE_BYTES_MAX};
use tailrace_wire::{
    ClusterState, Frame, Gap, LinkId, Malformed, Message, Outbox, Position, ShardId, StateVersion,
};

use super::page::{HEAD_BYTES, Head};
use super::recent::Recent;
use super::scribe::Scribe;
use super::shelf::Shelf;
use crate::Setup;

pub(super) struct Archive {
    /// The state that made this node the gateway.
    pub epoch: StateVersion,
    /// The shard has no records outside these.
    pub positions: Range<Position>,
    pub gaps: Vec<Gap>,
    pub link: Option<LinkId>,
    pub recent: Recent,
    pub scribe: Scribe,
    pub shelf: Shelf,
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
            scribe: Scribe::new(epoch, blank, page_bytes),
            shelf: Shelf::new(blank),
        }
    }

    /// The shard's records below this have been purged, or are about to be.
    pub fn floor(&self) -> Position {
        self.scribe.stored().cut.floor
    }

    pub fn is_writing(&self) -> bool {
        self.scribe.has_work(&self.recent)
    }

    pub fn handle_frame(&mut self, frame: Frame) -> Result<(), Malformed> {
        if frame.kind == Got::KIND {
            let (Got { sequence }, page) = frame.split()?;
            return self.shelf.handle_got(sequence, page);
        }
        self.scribe.handle_frame(frame, &mut self.shelf)
    }

    pub fn handle_close(&mut self, link: LinkId) {
        if self.link.take_if(|own| *own == link).is_some() {
            self.scribe.doubt();
            self.shelf.handle_close();
        }
    }

    pub fn handle_tick(&mut self) {
        self.scribe.handle_tick(&self.recent);
        self.shelf.handle_tick();
    }

    /// Returns whether it did anything.
    pub fn poll(&mut self, outbox: &mut dyn Outbox) -> bool {
        let Some(link) = self.link else { return false };
        let wrote = self.scribe.poll(link, &self.recent, &mut self.shelf, outbox);
        self.recent.release(self.scribe.stored().until);
        wrote | self.shelf.poll(link, outbox)
    }
}
