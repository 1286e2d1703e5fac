//! A replica's links to the followers, and how far each has said that it has the order.
//!
//! They are made when a reader first waits at the replica's tail, and last for the view.

use tailrace_wire::message::{Attend, Ordered};
use tailrace_wire::{
    BatchNumber, ClusterState, Endpoint, Frame, Level, LinkId, Malformed, Message, Outbox, ShardId,
    ViewNumber,
};

struct Follower {
    endpoint: Endpoint,
    link: Option<LinkId>,
    has_asked: bool,
    ordered: BatchNumber,
}

#[derive(Default)]
pub(super) struct Followers {
    view: ViewNumber,
    all: Vec<Follower>,
    is_wanted: bool,
}

impl Followers {
    pub fn handle_state(&mut self, cluster: &ClusterState, outbox: &mut dyn Outbox) {
        let runs = cluster.has_view() && cluster.level >= Level::DIRECT_FINALITY;
        let view = if runs { cluster.view.number } else { ViewNumber(0) };
        if view != self.view {
            self.all
                .iter()
                .filter_map(|follower| follower.link)
                .for_each(|link| outbox.close(link));
            let follower = |endpoint| Follower {
                endpoint,
                link: None,
                has_asked: false,
                ordered: BatchNumber(0),
            };
            let all = cluster.sequencers().skip(1).filter(|_| runs).map(follower).collect();
            *self = Self { view, all, is_wanted: false };
        }
    }

    pub fn calls(&self) -> impl Iterator<Item = Endpoint> {
        self.all.iter().filter(|_| self.is_wanted).map(|follower| follower.endpoint)
    }

    pub fn handle_open(&mut self, link: LinkId, to: Endpoint) {
        let called = self.all.iter_mut().filter(|follower| follower.endpoint == to);
        called.for_each(|follower| (follower.link, follower.has_asked) = (Some(link), false));
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.all.iter_mut().for_each(|follower| _ = follower.link.take_if(|own| *own == link));
    }

    #[inline]
    pub fn has(&self, link: LinkId) -> bool {
        self.all.iter().any(|follower| follower.link == Some(link))
    }

    #[inline]
    pub fn handle_frame(&mut self, link: LinkId, frame: Frame) -> Result<(), Malformed> {
        frame.expect_view(self.view)?;
        if frame.kind != Ordered::KIND {
            return Err(Malformed("a message that a shard does not take from a follower"));
        }
        let Ordered { through } = frame.head()?;
        let from = self.all.iter_mut().filter(|follower| follower.link == Some(link));
        from.for_each(|follower| follower.ordered = follower.ordered.max(through));
        Ok(())
    }

    /// Has the links made, if `is_wanted`. Returns whether that is news.
    #[inline]
    pub fn want(&mut self, is_wanted: bool) -> bool {
        is_wanted && !self.all.is_empty() && !std::mem::replace(&mut self.is_wanted, true)
    }

    /// Asks for each follower's word, once on each link. Returns whether it did.
    #[inline]
    pub fn poll(&mut self, shard: ShardId, outbox: &mut dyn Outbox) -> bool {
        let mut any = false;
        for Follower { link, has_asked, .. } in &mut self.all {
            if let Some(link) = link.filter(|_| !std::mem::replace(has_asked, true)) {
                outbox.send(link, self.view, &Attend { shard: shard.0.into() }, &[]);
                any = true;
            }
        }
        any
    }

    /// Whether it has a link to every follower of `view`.
    #[inline]
    pub fn are_heard(&self, view: ViewNumber) -> bool {
        view == self.view
            && !self.all.is_empty()
            && self.all.iter().all(|follower| follower.link.is_some())
    }

    /// The last batch that every follower of `view` is known to have.
    #[inline]
    pub fn ordered(&self, view: ViewNumber) -> BatchNumber {
        let least = self.all.iter().map(|follower| follower.ordered).min();
        least.filter(|_| view == self.view).unwrap_or_default()
    }
}
