//! A shard's own link to the leader. The link that its records come by may be held up by its disk,
//! and this one never is. It is made when it is first needed, and lasts for the view.

use tailrace_wire::{ClusterState, Endpoint, LinkId, Outbox, ViewNumber};

#[derive(Default)]
pub(crate) struct LeaderLink {
    /// While a view runs.
    leader: Option<(Endpoint, ViewNumber)>,
    is_wanted: bool,
    link: Option<LinkId>,
}

impl LeaderLink {
    /// Returns whether the view has changed, which ends the link.
    pub fn handle_state(&mut self, cluster: &ClusterState, outbox: &mut dyn Outbox) -> bool {
        let leader = cluster.sequencers().next().filter(|_| cluster.has_view());
        let leader = leader.map(|leader| (leader, cluster.view.number));
        let has_changed = self.leader != leader;
        if has_changed {
            self.link.into_iter().for_each(|link| outbox.close(link));
            *self = Self { leader, ..Self::default() };
        }
        has_changed
    }

    /// Returns whether that is news.
    #[inline]
    pub fn want(&mut self) -> bool {
        !std::mem::replace(&mut self.is_wanted, true)
    }

    pub fn call(&self) -> Option<Endpoint> {
        self.leader.filter(|_| self.is_wanted).map(|(leader, _)| leader)
    }

    pub fn handle_open(&mut self, link: LinkId) {
        self.link = Some(link);
    }

    /// Returns whether it was this link.
    pub fn handle_close(&mut self, link: LinkId) -> bool {
        self.link.take_if(|own| *own == link).is_some()
    }

    #[inline]
    pub fn is(&self, link: LinkId) -> bool {
        self.link == Some(link)
    }

    /// While it is up.
    #[inline]
    pub fn get(&self) -> Option<(LinkId, ViewNumber)> {
        Some((self.link?, self.leader?.1))
    }
}
