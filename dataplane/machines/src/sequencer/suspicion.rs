//! Quick suspicion: noticing within milliseconds that another sequencer of the view has gone silent.
//!
//! A host that fails closes no link, and every append waits for it. A view change is cheap and safe at any time, so a
//! sequencer asks for one long before the silent node is evicted. The leader watches its followers, and each of
//! those the leader, from when an append comes until the other has been heard after that.
//!
//! Time is counted in steps, and missed steps are not made up, so a node that was paused blames nobody.

use tailrace_wire::message::Ping;
use tailrace_wire::{ClusterState, LinkId, Monotonic, NodeId, Outbox, ViewNumber};
use tracing::debug;

/// Ordering brings a sign of life sooner than this, so an ordinary load causes no ping.
const PING_STEPS: u32 = 4;
/// A peer is suspected after so many, and `SLOWNESS_FACTOR` times the longest that a ping has lately taken.
const SILENT_STEPS: u32 = 8;
const SLOWNESS_FACTOR: u32 = 4;
/// That longest time is halved once in so many ticks.
const SLOWNESS_TICKS: u64 = 100;
/// What is heard sooner after an append may have been sent before it.
const STALE_STEPS: u32 = 2;
/// After so many view changes for which no node went down, nobody is suspected. One is forgiven in `FORGIVING_TICKS`.
/// Every node sees every change, so that bounds what overload can cause in the whole cluster.
const NEEDLESS_CHANGES_MAX: u32 = 3;
const FORGIVING_TICKS: u64 = 600;

struct Peer {
    node: NodeId,
    link: LinkId,
    silent_steps: u32,
    /// In the present step.
    is_heard: bool,
    /// It has been heard since the last append.
    is_cleared: bool,
}

#[derive(Default)]
pub(super) struct Suspicion {
    /// `None` if it suspects nobody.
    step_ns: Option<u64>,
    peers: Vec<Peer>,
    /// While it watches.
    next_step: Option<Monotonic>,
    steps_since_append: u32,
    slowness_steps: u32,
    needless_changes: u32,
    ticks: u64,
    suspect: Option<NodeId>,
}

impl Suspicion {
    pub fn handle_state(&mut self, earlier: &ClusterState, state: &ClusterState) {
        let has_failed = |&&node: &&NodeId| state.is_down(node) && !earlier.is_down(node);
        let changes = state.attempt > earlier.attempt && earlier.has_view();
        self.needless_changes = (self.needless_changes + u32::from(changes))
            .saturating_sub(state.members.keys().filter(has_failed).count() as u32)
            .min(NEEDLESS_CHANGES_MAX);
    }

    /// A view starts, or with `None` ends.
    pub fn restart(&mut self, step_ns: Option<u64>) {
        self.peers.clear();
        (self.step_ns, self.next_step, self.suspect) = (step_ns, None, None);
    }

    pub fn handle_tick(&mut self) {
        self.ticks += 1;
        if self.ticks.is_multiple_of(SLOWNESS_TICKS) {
            self.slowness_steps /= 2;
        }
        if self.ticks.is_multiple_of(FORGIVING_TICKS) {
            self.needless_changes = self.needless_changes.saturating_sub(1);
        }
    }

    #[inline]
    pub fn handle_append(&mut self, now: Monotonic) {
        self.steps_since_append = 0;
        if self.next_step.is_none() {
            self.next_step = self.step_ns.map(|step_ns| now.plus(step_ns));
        }
    }

    /// Any frame but an append has come by `link`.
    #[inline]
    pub fn handle_frame(&mut self, link: LinkId) {
        self.peers.iter_mut().for_each(|peer| peer.is_heard |= peer.link == link);
    }

    pub fn suspect(&self) -> Option<NodeId> {
        self.suspect
    }

    #[inline]
    pub fn deadline(&self) -> Option<Monotonic> {
        self.next_step
    }

    /// Takes the step that is due, with the links that there are now. Returns whether the suspect has changed.
    pub fn step(
        &mut self,
        view: ViewNumber,
        links: impl Iterator<Item = (NodeId, LinkId)> + Clone,
        now: Monotonic,
        outbox: &mut dyn Outbox,
    ) -> bool {
        if !links.clone().eq(self.peers.iter().map(|peer| (peer.node, peer.link))) {
            let peer = |(node, link)| Peer {
                node,
                link,
                silent_steps: 0,
                is_heard: false,
                is_cleared: false,
            };
            self.peers = links.map(peer).collect();
        }
        for peer in &mut self.peers {
            peer.is_cleared &= self.steps_since_append > 0;
            if std::mem::take(&mut peer.is_heard) {
                let late_steps = std::mem::take(&mut peer.silent_steps).saturating_sub(PING_STEPS);
                self.slowness_steps = self.slowness_steps.max(late_steps);
                peer.is_cleared = self.steps_since_append >= STALE_STEPS;
            } else if !peer.is_cleared {
                peer.silent_steps = peer.silent_steps.saturating_add(1);
                if peer.silent_steps == PING_STEPS {
                    outbox.send(peer.link, view, &Ping::default(), &[]);
                }
            }
        }
        self.steps_since_append = self.steps_since_append.saturating_add(1);
        let is_watching = self.peers.iter().any(|peer| !peer.is_cleared);
        self.next_step = self.step_ns.filter(|_| is_watching).map(|step_ns| now.plus(step_ns));

        let limit =
            SLOWNESS_FACTOR.saturating_mul(self.slowness_steps).saturating_add(SILENT_STEPS);
        let silent = self.peers.iter().find(|peer| peer.silent_steps >= limit);
        let suspect =
            silent.map(|peer| peer.node).filter(|_| self.needless_changes < NEEDLESS_CHANGES_MAX);
        let has_changed = std::mem::replace(&mut self.suspect, suspect) != suspect;
        if let Some(node) = suspect.filter(|_| has_changed) {
            debug!(name: "SequencerSuspected", %node, limit, "a sequencer keeps appends waiting");
        }
        has_changed
    }
}
