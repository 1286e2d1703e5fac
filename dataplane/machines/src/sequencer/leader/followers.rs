//! The followers as their leader knows them: what each has been sent, and has answered.

use tailrace_wire::message::{Echo, Free, Ordered, Probe, Unhurried};
use tailrace_wire::{
    BatchNumber, ClusterState, Endpoint, LinkId, Malformed, NodeId, Outbox, Round,
};

use super::patience::Patience;
use crate::sequencer::follow::BATCHES_IN_FLIGHT_MAX;
use crate::sequencer::ledger::Batch;
use crate::sequencer::state::State;

pub(super) struct Member {
    endpoint: Endpoint,
    link: Option<LinkId>,
    applied: BatchNumber,
    echoed: Round,
    patience: Patience,
    // What has been sent on the present link.
    sent: BatchNumber,
    sent_free: BatchNumber,
    probed: Round,
}

impl Member {
    pub fn handle_ordered(
        &mut self,
        Ordered { through }: Ordered,
        head: BatchNumber,
    ) -> Result<(), Malformed> {
        if through > head {
            return Err(Malformed("a follower is ahead of its leader"));
        }
        self.patience.note(through > self.applied);
        (self.applied, self.sent) = (self.applied.max(through), self.sent.max(through));
        Ok(())
    }

    pub fn handle_echo(&mut self, Echo { round }: Echo, head: BatchNumber) {
        self.echoed = round.min(self.probed);
        self.patience.note(self.applied == head);
    }
}

pub(super) struct Followers(Vec<Member>);

impl Followers {
    /// Each has installed the batches through `head`.
    pub fn new(cluster: &ClusterState, head: BatchNumber) -> Self {
        let member = |endpoint| Member {
            endpoint,
            link: None,
            applied: head,
            echoed: Round(0),
            patience: Patience::default(),
            sent: head,
            sent_free: BatchNumber(0),
            probed: Round(0),
        };
        Self(cluster.sequencers().skip(1).map(member).collect())
    }

    pub fn calls(&self) -> impl Iterator<Item = Endpoint> {
        self.0.iter().map(|follower| follower.endpoint)
    }

    pub fn links(&self) -> impl Iterator<Item = (NodeId, LinkId)> + Clone {
        self.0.iter().filter_map(|follower| Some((follower.endpoint.node, follower.link?)))
    }

    pub fn stuck_on(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().filter(|member| member.patience.is_out()).map(|member| member.endpoint.node)
    }

    #[inline]
    pub fn applied(&self) -> impl Iterator<Item = BatchNumber> {
        self.0.iter().map(|follower| follower.applied)
    }

    #[inline]
    pub fn echoed(&self) -> impl Iterator<Item = Round> {
        self.0.iter().map(|follower| follower.echoed)
    }

    #[inline]
    pub fn on(&mut self, link: LinkId) -> Option<&mut Member> {
        self.0.iter_mut().find(|follower| follower.link == Some(link))
    }

    pub fn handle_open(&mut self, link: LinkId, endpoint: Endpoint) {
        for follower in self.0.iter_mut().filter(|follower| follower.endpoint == endpoint) {
            (follower.link, follower.sent) = (Some(link), follower.applied);
            (follower.sent_free, follower.probed) = (BatchNumber(0), follower.echoed);
        }
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.0.iter_mut().for_each(|follower| _ = follower.link.take_if(|own| *own == link));
    }

    pub fn handle_tick(&mut self, head: BatchNumber, round: Round, outbox: &mut dyn Outbox) {
        for Member { link, applied, echoed, patience, .. } in &mut self.0 {
            patience.handle_tick(*applied < head || *echoed < round, *link, outbox);
        }
    }

    /// Returns whether it had anything to send.
    #[inline]
    pub fn send(
        &mut self,
        state: &State,
        round: Round,
        is_unhurried: impl Fn(&Batch) -> bool,
        outbox: &mut dyn Outbox,
    ) -> bool {
        let (ledger, mut any) = (&state.ledger, false);
        for follower in &mut self.0 {
            let Some(link) = follower.link else { continue };
            assert!(follower.applied <= follower.sent && follower.sent <= ledger.head().batch);
            assert!(follower.echoed <= round, "no round is echoed before it begins");
            let before = (follower.sent, follower.sent_free, follower.probed);
            while follower.sent
                < ledger.head().batch.min(follower.applied.plus(BATCHES_IN_FLIGHT_MAX))
            {
                follower.sent = follower.sent.next();
                let batch = ledger.batch(follower.sent);
                if is_unhurried(batch) {
                    outbox.send(link, state.view, &Unhurried { batch: follower.sent }, &[]);
                }
                outbox.send(link, state.view, &batch.order, &batch.payload);
            }
            if std::mem::replace(&mut follower.sent_free, ledger.freed().batch)
                < ledger.freed().batch
            {
                outbox.send(link, state.view, &Free { through: ledger.freed().batch }, &[]);
            }
            if std::mem::replace(&mut follower.probed, round) < round {
                outbox.send(link, state.view, &Probe { round }, &[]);
            }
            any |= before != (follower.sent, follower.sent_free, follower.probed);
        }
        any
    }
}
