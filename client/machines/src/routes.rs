//! The links that a client may need. Each is dialled when it is first used.

use std::collections::VecDeque;
use std::ops::Range;

use tailrace_wire::handshake::{Denial, Endpoint, Service};
use tailrace_wire::{ClusterMap, LinkId, NodeId, ShardId};

use crate::Failure;

/// To the leader, apart from appends so that calls never wait behind them.
pub(crate) const CALLS: LinkId = LinkId(0);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Down,
    Dialling,
    Up,
    /// It failed, and is not dialled again before the next tick.
    Resting,
}

struct Route {
    endpoint: Endpoint,
    state: State,
    trouble: Option<Denial>,
}

pub(crate) struct Routes {
    routes: Vec<Route>,
    appends: Range<u64>,
    shards: Vec<Range<u64>>,
    to_dial: VecDeque<LinkId>,
    /// The ticks that anything may go without progress.
    patience: u32,
}

impl Routes {
    /// Appends go through the agent of `local` if there is one, and else to every sequencer.
    pub fn new(map: &ClusterMap, local: Option<NodeId>, patience: u32) -> Self {
        let mut endpoints: Vec<Endpoint> = map.sequencers().take(1).collect();
        match local {
            Some(node) => endpoints.push(Endpoint { node, service: Service::Agent }),
            None => endpoints.extend(map.sequencers()),
        }
        let appends = 1..endpoints.len() as u64;
        let shards = map.layout.shard_ids().map(|shard| {
            let first = endpoints.len();
            let replica = |&node| Endpoint { node, service: Service::Shard(shard) };
            endpoints.extend(map.layout.replicas(shard).iter().map(replica));
            endpoints[first..].sort_by_key(|replica| Some(replica.node) != local);
            first as u64..endpoints.len() as u64
        });
        let shards = shards.collect();
        let route = |endpoint| Route { endpoint, state: State::Down, trouble: None };
        let routes = endpoints.into_iter().map(route).collect();
        Self { routes, appends, shards, to_dial: VecDeque::new(), patience }
    }

    #[inline]
    pub fn appends(&self) -> impl Iterator<Item = LinkId> + Clone + use<> {
        self.appends.clone().map(LinkId)
    }

    /// Which of the append links this is, if any.
    #[inline]
    pub fn append_target(&self, link: LinkId) -> Option<usize> {
        self.appends.contains(&link.0).then(|| (link.0 - self.appends.start) as usize)
    }

    pub fn replica_count(&self, shard: ShardId) -> usize {
        self.shards[usize::from(shard.0)].clone().count()
    }

    /// The link to use for `shard` after `moves` failures.
    pub fn replica(&self, shard: ShardId, moves: usize) -> LinkId {
        let first = self.shards[usize::from(shard.0)].start;
        LinkId(first + (moves % self.replica_count(shard)) as u64)
    }

    #[inline]
    pub fn is_up(&self, link: LinkId) -> bool {
        self.routes[link.0 as usize].state == State::Up
    }

    /// Whether `link` is up. If not, has it dialled.
    #[inline]
    pub fn want(&mut self, link: LinkId) -> bool {
        let route = &mut self.routes[link.0 as usize];
        if route.state == State::Down {
            route.state = State::Dialling;
            self.to_dial.push_back(link);
        }
        route.state == State::Up
    }

    #[inline]
    pub fn want_appends(&mut self) -> bool {
        self.appends().filter(|&link| !self.want(link)).count() == 0
    }

    #[inline]
    pub fn poll_dial(&mut self) -> Option<(LinkId, Endpoint)> {
        self.to_dial.pop_front().map(|link| (link, self.routes[link.0 as usize].endpoint))
    }

    pub fn handle_up(&mut self, link: LinkId) {
        let route = &mut self.routes[link.0 as usize];
        (route.state, route.trouble) = (State::Up, None);
    }

    pub fn handle_down(&mut self, link: LinkId, cause: Denial) {
        let route = &mut self.routes[link.0 as usize];
        (route.state, route.trouble) = (State::Resting, Some(cause));
    }

    pub fn handle_tick(&mut self) {
        for route in self.routes.iter_mut().filter(|route| route.state == State::Resting) {
            route.state = State::Down;
        }
    }

    /// Whether something that has waited for `links` for `ticks` should now give up, and why.
    pub fn failure(
        &self,
        links: impl Iterator<Item = LinkId> + Clone,
        ticks: u32,
    ) -> Option<Failure> {
        let routes = links.map(|link| &self.routes[link.0 as usize]);
        let mut troubles = routes.filter(|route| route.trouble.is_some());
        let is_full = |route: &&Route| {
            route.state == State::Resting && matches!(route.trouble, Some(Denial::Limit(_)))
        };
        let full = troubles.clone().find(is_full).filter(|_| ticks > 0);
        let cause = |route: &Route| route.trouble.clone().map(|denial| (route.endpoint, denial));
        (full.is_some() || ticks > self.patience).then(|| {
            full.or(troubles.next())
                .and_then(cause)
                .map_or(Failure::TimedOut, |(to, why)| Failure::Unreachable(to, why))
        })
    }
}
