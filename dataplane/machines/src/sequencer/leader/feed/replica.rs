//! One shard replica as the leader knows it: what it has been sent, and has answered.

use tailrace_wire::message::{Demand, Stored, TAKES_OFFERS};
use tailrace_wire::{
    BatchNumber, Endpoint, LinkId, NodeId, Outbox, Position, Service, ShardId, StateVersion,
};

use crate::sequencer::leader::patience::Patience;

pub(super) struct Replica {
    pub node: NodeId,
    pub shard: ShardId,
    since: StateVersion,
    /// Where its shard has retired, or [`Position::MAX`].
    pub until: Position,
    pub link: Option<LinkId>,
    /// The last batch sent on the present link. `None` until the replica has been told anything.
    pub sent: Option<BatchNumber>,
    /// The last batch that it has been offered, and the last that it has been told is final.
    pub offered: BatchNumber,
    pub told_final: BatchNumber,
    /// Whether it is on the feed's list of those that are owed something.
    pub is_listed: bool,
    stored: Position,
    /// `stored` as last heard on any link. To say it again on a new one is no progress.
    furthest: Position,
    demand: Demand,
    patience: Patience,
}

impl Replica {
    pub fn new(node: NodeId, shard: ShardId) -> Self {
        let (since, link, sent, offered, told_final, is_listed, stored, furthest, demand, patience) =
            Default::default();
        let until = Position::MAX;
        Self {
            node,
            shard,
            since,
            until,
            link,
            sent,
            offered,
            told_final,
            is_listed,
            stored,
            furthest,
            demand,
            patience,
        }
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { node: self.node, service: Service::Shard(self.shard) }
    }

    /// A replica that has to show again that it is whole is sent all that is not freed.
    pub fn handle_state(&mut self, since: StateVersion, until: Position) {
        if std::mem::replace(&mut self.since, since) != since {
            self.sent = None;
        }
        (self.until, self.is_listed) = (until, false);
    }

    pub fn use_link(&mut self, link: Option<LinkId>) {
        (self.link, self.sent, self.offered) = (link, None, self.told_final);
        // What it has said may not be true of whatever answers there next.
        (self.stored, self.demand) = Default::default();
    }

    /// `position` is how far the order is final.
    pub fn handle_tick(&mut self, position: Position, outbox: &mut dyn Outbox) {
        let is_late = self.reach() < position && self.demand.full == 0 && self.demand.excused == 0;
        self.patience.handle_tick(is_late, self.link, outbox);
    }

    #[inline]
    pub fn handle_stored(&mut self, Stored { through }: Stored) {
        self.stored = through;
        self.patience.note(std::mem::replace(&mut self.furthest, through) < through);
    }

    pub fn handle_demand(&mut self, demand: Demand) {
        self.demand = demand;
    }

    /// A retired shard that has all its records holds nothing back.
    #[inline]
    pub fn reach(&self) -> Position {
        if self.stored >= self.until { Position::MAX } else { self.stored }
    }

    pub fn has_waiting_reader(&self) -> bool {
        self.demand.waiting != 0
    }

    #[inline]
    pub fn takes_offers(&self) -> bool {
        self.demand.waiting == TAKES_OFFERS && self.sent.is_some()
    }

    pub fn is_full(&self) -> bool {
        self.demand.full != 0 && self.reach() < Position::MAX
    }

    pub fn is_stuck(&self) -> bool {
        self.patience.is_out()
    }
}
