//! The external stores, and the adapters on the nodes that lead to them.
//!
//! A request takes effect at some later time, even if its link or its node has gone by then.

use std::collections::BTreeMap;

use tailrace_wire::AdminRequest;
use tailrace_wire::external_store::{Bounds, Conflict, Got, Request, Sequence, Taken};
use tailrace_wire::{Boot, ExternalStore, LinkId, Outbox, ShardId, ViewNumber, encode};

use crate::cluster::Cluster;
use crate::environment::Environment;
use crate::net::set_cause;
use crate::party::Party;
use crate::time::{MS, US};

/// When an adapter gives up.
const TIMEOUT: u64 = 300 * MS;

/// What one external store holds.
#[derive(Default)]
pub struct Pages {
    pub all: BTreeMap<Sequence, Vec<u8>>,
    pub last: Sequence,
    /// How many gets it has answered.
    pub gets: u64,
}

#[derive(Default)]
pub(crate) struct ExternalStores {
    pages: BTreeMap<ShardId, Pages>,
    /// A node is listed once for each cause.
    cut_off: Vec<Party>,
}

/// The adapter's end of an external shard's link.
#[derive(Clone, Copy)]
pub(crate) struct Adapter {
    pub node: Party,
    pub boot: Boot,
    pub link: LinkId,
    pub shard: ShardId,
}

pub(crate) enum Step {
    /// Without an adapter, the answer is lost.
    Arrive(ShardId, Request, Option<Adapter>),
    Answer(Adapter, Vec<u8>),
    GiveUp(Adapter),
}

/// The request for a shard that a modelled external store keeps.
pub fn add_external_store() -> AdminRequest {
    let (servers, stream) = (vec!["nats://modelled:1".into()], "modelled".into());
    AdminRequest::AddShard {
        nodes: Vec::new(),
        external_store: Some(ExternalStore::JetStream { servers, stream }),
    }
}

impl Pages {
    fn answer(&mut self, request: Request) -> Vec<u8> {
        let (mut frame, view) = (Vec::new(), ViewNumber(0));
        match request {
            Request::Put(sequence, page) if sequence == self.last.plus(1) => {
                self.all.insert(sequence, page);
                self.last = sequence;
                encode(&mut frame, view, &Taken { sequence }, &[]);
            }
            Request::Put(sequence, _) => encode(&mut frame, view, &Conflict { sequence }, &[]),
            Request::Get(sequence) => {
                self.gets += 1;
                let page = self.all.get(&sequence).map_or(&[][..], Vec::as_slice);
                encode(&mut frame, view, &Got { sequence }, page);
            }
            Request::Bounds => {
                let first = self.all.keys().next().copied().unwrap_or(self.last.plus(1));
                encode(&mut frame, view, &Bounds { first, last: self.last }, &[]);
            }
            Request::Purge(before) => self.all = self.all.split_off(&before),
        }
        frame
    }
}

impl ExternalStores {
    pub fn pages(&mut self, shard: ShardId) -> &mut Pages {
        self.pages.entry(shard).or_default()
    }

    pub fn set_cut_off(&mut self, node: Party, is_on: bool) {
        set_cause(&mut self.cut_off, node, is_on);
    }

    /// Returns the steps that follow, each with its delay.
    pub fn ask(
        &self,
        adapter: Adapter,
        request: Request,
        env: &mut Environment,
    ) -> Vec<(u64, Step)> {
        let is_lost = self.cut_off.contains(&adapter.node) || env.is_unlucky(60);
        if !is_lost {
            return vec![(latency(env), Step::Arrive(adapter.shard, request, Some(adapter)))];
        }
        let delay = env.random.spread(MS..TIMEOUT);
        let mut steps = vec![(delay, Step::GiveUp(adapter))];
        if env.is_unlucky(2) {
            // Often while the external shard is loading the last page.
            let delay = delay + env.random.spread(500 * US..30 * MS);
            steps.push((delay, Step::Arrive(adapter.shard, request, None)));
        }
        steps
    }

    /// Returns the step that follows, with its delay.
    pub fn step(
        &mut self,
        step: Step,
        nodes: &Cluster,
        env: &mut Environment,
    ) -> Option<(u64, Step)> {
        match step {
            Step::Arrive(shard, request, adapter) => {
                let frame = self.pages(shard).answer(request);
                return adapter.map(|adapter| (latency(env), Step::Answer(adapter, frame)));
            }
            Step::Answer(adapter, _) | Step::GiveUp(adapter)
                if nodes[adapter.node].boot() != Some(adapter.boot) => {}
            Step::Answer(Adapter { node, link, .. }, frame) => {
                env.net.port(node).buffer(link).extend(frame);
                env.wake(node);
            }
            Step::GiveUp(Adapter { node, link, .. }) => {
                env.net.port(node).close(link);
                env.wake(node);
            }
        }
        None
    }
}

fn latency(env: &mut Environment) -> u64 {
    match env.net.is_rough() {
        true if env.random.one_in(100) => env.random.spread(2 * MS..100 * MS),
        true => env.random.spread(50 * US..2 * MS),
        false => 200 * US,
    }
}
