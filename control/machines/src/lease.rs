//! For how long a node may go on serving the tokens of its state.
//!
//! A peer *vouches* for a moment by echoing it in a heartbeat that shows no later state. The lease runs from
//! the last moment that a majority has vouched for. Any majority has a node that knows of a revocation
//! once a majority does, so from then on no node without it can renew.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_wire::access::TokenLease;
use tailrace_wire::{ClusterState, Monotonic, NodeId, StateVersion};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Voucher {
    /// By the sender's clock, and the last such time that it had from the receiver.
    sent: Monotonic,
    echo: Option<Monotonic>,
    /// What was left of the sender's own lease. A node that hears few others shares in that.
    left_ns: u64,
}

pub(crate) struct Lease {
    length_ns: u64,
    until: Monotonic,
    heard: BTreeMap<NodeId, (StateVersion, Voucher)>,
}

impl Lease {
    pub fn new(length_ns: u64) -> Self {
        Self { length_ns, until: Monotonic(0), heard: BTreeMap::new() }
    }

    /// The next connection may be to another process, whose clock is another.
    pub fn handle_link(&mut self, node: NodeId) {
        self.heard.remove(&node);
    }

    pub fn handle_voucher(&mut self, node: NodeId, version: StateVersion, voucher: Voucher) {
        self.heard.insert(node, (version, voucher));
    }

    pub fn voucher(&self, to: NodeId, now: Monotonic) -> Voucher {
        let echo = self.heard.get(&to).map(|(_, voucher)| voucher.sent);
        Voucher { sent: now, echo, left_ns: self.until.since(now) }
    }

    pub fn renew(&mut self, state: &ClusterState, now: Monotonic) -> TokenLease {
        let vouchers = self.heard.iter().filter_map(|(node, (version, voucher))| {
            let counts = state.members.contains_key(node) && *version <= state.version;
            Some((voucher.echo.filter(|&echo| counts && echo <= now)?, voucher.left_ns))
        });
        let mut moments = Vec::from_iter(vouchers.clone().map(|(echo, _)| echo).chain([now]));
        moments.sort_unstable();
        let own = moments.into_iter().nth_back(state.members.len() / 2);
        let shared = vouchers.map(|(echo, left_ns)| echo.plus(left_ns.min(self.length_ns)));
        self.until =
            shared.chain(own.map(|time| time.plus(self.length_ns))).fold(self.until, Ord::max);
        TokenLease { version: state.version, until: self.until }
    }
}
