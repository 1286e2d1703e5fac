//! What a replica takes in: records from the leader, and payloads from clients.
//!
//! Records that are only *offered* wait in memory until they are known to be final. They belong to the leader's link,
//! and so go with it when its view ends.

use std::collections::VecDeque;

use tailrace_uring::Buffer;
use tailrace_wire::message::{
    Demand, Final, OFFERS_MAX, Offer, Payloads, Store, Stored, TAKES_OFFERS,
};
use tailrace_wire::{
    BatchNumber, Frame, Handled, LinkId, Malformed, Message, Outbox, Position, ViewNumber, take,
};
use tracing::{debug, trace};

use super::Shard;
use super::payload_buffer::Bound;

/// The link that the leader feeds records by, and what has been said on it.
pub(super) struct FeedLink {
    view: ViewNumber,
    pub link: LinkId,
    /// Oldest first, each with its records.
    offers: VecDeque<(Offer, Buffer)>,
    final_batch: BatchNumber,
    told_stored: Position,
    told_demand: Demand,
}

#[inline]
pub(super) fn is_feed(kind: u16) -> bool {
    matches!(kind, Store::KIND | Offer::KIND | Final::KIND)
}

impl Shard {
    pub(super) fn handle_feed(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let is_early =
            frame.kind != Final::KIND && take::<Store>(&mut frame.body())?.version > self.version;
        if is_early && self.node_links.contains(&link) {
            return Ok(Handled::Later);
        }
        let present = self.leader.as_ref().map(|leader| (leader.view, leader.link));
        if present != Some((frame.view, link)) {
            if !self.node_links.contains(&link) {
                return Err(Malformed("records from elsewhere than a node"));
            }
            if !self.is_replica || present > Some((frame.view, link)) || frame.kind != Store::KIND {
                outbox.close(link);
                return Ok(Handled::Done);
            }
            debug!(view = %frame.view, ?link, "taking records from a new link");
            let (offers, final_batch, told_stored, told_demand) = Default::default();
            self.leader = Some(FeedLink {
                view: frame.view,
                link,
                offers,
                final_batch,
                told_stored,
                told_demand,
            });
        }
        if self.take_offers(outbox) == Handled::Later {
            return Ok(Handled::Later);
        }
        let Some(leader) = &mut self.leader else { return Ok(Handled::Done) };
        match frame.kind {
            Store::KIND => return self.store(link, frame.split()?, outbox),
            Final::KIND => leader.final_batch = frame.head::<Final>()?.through,
            _ if leader.offers.len() == OFFERS_MAX => {
                return Err(Malformed("more offers than a leader may have out"));
            }
            _ => {
                let (offer, records) = frame.split()?;
                let mut copy = Buffer::with_capacity(records.len());
                copy.extend(records);
                leader.offers.push_back((offer, copy));
            }
        }
        Ok(Handled::Done)
    }

    /// Stores the offers that have become final. Returns `Later` if one of those has to wait.
    #[inline]
    pub(super) fn take_offers(&mut self, outbox: &mut dyn Outbox) -> Handled {
        while let Some(leader) = self.leader.as_mut().filter(|leader| !leader.offers.is_empty()) {
            let (link, through) =
                (leader.link, leader.final_batch.max(self.followers.ordered(leader.view)));
            let Some((offer, records)) =
                leader.offers.pop_front_if(|(offer, _)| offer.batch <= through)
            else {
                break;
            };
            if offer.batch > leader.final_batch {
                trace!(name: "OfferConfirmed", batch = %offer.batch, "every follower has an offered batch");
            }
            match self.store(link, (offer.store, &records), outbox) {
                Ok(Handled::Done) => {}
                Ok(Handled::Later) => {
                    self.leader
                        .as_mut()
                        .expect("it has not been closed")
                        .offers
                        .push_front((offer, records));
                    return Handled::Later;
                }
                Err(error) => {
                    debug!(?error, "closing the leader's link over a bad offer");
                    self.leader = None;
                    outbox.close(link);
                }
            }
        }
        Handled::Done
    }

    /// Takes final records.
    fn store(
        &mut self,
        link: LinkId,
        (Store { version, previous, progress }, records): (Store, &[u8]),
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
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
                self.leader = None;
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
            waiting: match self.subscriptions.any_follows() {
                true if self.followers.are_heard(leader.view) => TAKES_OFFERS,
                waits => waits.into(),
            },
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
