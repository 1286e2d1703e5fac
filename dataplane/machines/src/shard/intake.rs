//! What a replica takes in: final records from the leader, and payloads from clients.

use tailrace_wire::message::{self, Demand, Payloads, Stored};
use tailrace_wire::{Frame, Handled, LinkId, Malformed, Outbox, Position, ViewNumber};
use tracing::{debug, trace};

use super::Shard;
use super::payload_buffer::Bound;

/// The link that the leader feeds records by, and what has been said on it.
pub(super) struct FeedLink {
    view: ViewNumber,
    pub link: LinkId,
    told_stored: Position,
    told_demand: Demand,
}

impl Shard {
    pub(super) fn handle_store(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let (message::Store { version, previous, progress }, records) = frame.split()?;
        if version > self.version && self.node_links.contains(&link) {
            return Ok(Handled::Later);
        }
        let present = self.leader.as_ref().map(|leader| (leader.view, leader.link));
        if present != Some((frame.view, link)) {
            if !self.node_links.contains(&link) {
                return Err(Malformed("records from elsewhere than a node"));
            }
            if !self.is_replica || present > Some((frame.view, link)) {
                outbox.close(link);
                return Ok(Handled::Done);
            }
            debug!(view = %frame.view, ?link, %previous, "taking records from a new link");
            let (told_stored, told_demand) = Default::default();
            self.leader = Some(FeedLink { view: frame.view, link, told_stored, told_demand });
        }
        if previous > self.runs.last().end() {
            debug!(end = %self.runs.last().end(), %previous, "starting a run behind missing records");
            self.runs.start_run(previous);
            self.copier.stir();
        }
        // Readers must not wait for a full disk. The leader then admits no more, which bounds this.
        if !self.runs.last().has_room() && !self.runs.is_full() && !self.lacks_disk_space {
            return Ok(Handled::Later);
        }
        let records = match self.payload_buffer.bind(records, self.runs.last().end(), outbox)? {
            Bound::Records(records) => records,
            Bound::Waiting => return Ok(Handled::Later),
            Bound::TooLate => {
                debug!(%previous, "closing the leader's link: a missing payload has been freed");
                outbox.close(link);
                return Ok(Handled::Done);
            }
        };
        trace!(%previous, %progress, bytes = records.len(), "storing records");
        self.subscriptions.stir();
        self.runs.last_mut().append(records)?;
        self.runs.last_mut().cover(progress, true);
        self.runs.rotate_if_large(progress);
        self.fed = self.fed.max(version);
        self.has_upkeep |= self.verification.is_some();
        Ok(Handled::Done)
    }

    #[inline]
    pub(super) fn handle_payloads(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        match frame.head::<Payloads>()?.version {
            _ if self.is_replica => {
                return self.payload_buffer.handle_payloads(link, frame, outbox);
            }
            version if version > self.version => return Ok(Handled::Later),
            // That sends the client to look for a later state.
            _ => outbox.close(link),
        }
        Ok(Handled::Done)
    }

    #[inline]
    pub(super) fn tell_leader(&mut self, outbox: &mut dyn Outbox) -> bool {
        let Some(leader) = &mut self.leader else { return false };
        let through = self.runs.stored();
        let stored = through > leader.told_stored;
        if stored {
            leader.told_stored = through;
            outbox.send(leader.link, leader.view, &Stored { through }, &[]);
        }
        let demand = Demand {
            waiting: self.subscriptions.any_follows().into(),
            full: (self.runs.is_full() || self.payload_buffer.is_full() || self.lacks_disk_space)
                .into(),
            excused: 0,
        };
        let changed = std::mem::replace(&mut leader.told_demand, demand) != demand;
        if changed {
            trace!(?demand, "telling the leader of a new demand");
            outbox.send(leader.link, leader.view, &demand, &[]);
        }
        stored || changed
    }
}
