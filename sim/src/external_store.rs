//! The external stores, and the adapters on the nodes that lead to them.
//!
//! A request takes effect at some later time, even if its link or its node has gone by then.

use std::collections::BTreeMap;

use tailrace_wire::AdminRequest;
use tailrace_wire::external_store::{Bounds, Conflict, Got, Request, Sequence, Taken};
use tailrace_wire::{Boot, ExternalStore, LinkId, Outbox, ShardId, ViewNumber, encode};

use crate::world::{Event, MS, Party, US, World};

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
    pub cut_off: Vec<Party>,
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

impl World {
    pub fn pages(&mut self, shard: ShardId) -> &mut Pages {
        self.external_stores.pages.entry(shard).or_default()
    }

    fn external_store_latency(&mut self) -> u64 {
        match self.net.is_rough {
            true if self.random.one_in(100) => self.random.spread(2 * MS..100 * MS),
            true => self.random.spread(50 * US..2 * MS),
            false => 200 * US,
        }
    }

    pub(crate) fn ask_external_store(&mut self, adapter: Adapter, request: Request) {
        let is_cut_off = self.external_stores.cut_off.contains(&adapter.node);
        let is_lost = is_cut_off || self.net.is_rough && self.random.one_in(60);
        if !is_lost {
            let delay = self.external_store_latency();
            return self
                .plan_external_store(delay, Step::Arrive(adapter.shard, request, Some(adapter)));
        }
        let delay = self.random.spread(MS..TIMEOUT);
        self.plan_external_store(delay, Step::GiveUp(adapter));
        if self.net.is_rough && self.random.one_in(2) {
            // Often while the external shard is loading the last page.
            let delay = delay + self.random.spread(500 * US..30 * MS);
            self.plan_external_store(delay, Step::Arrive(adapter.shard, request, None));
        }
    }

    fn plan_external_store(&mut self, delay: u64, step: Step) {
        self.plan(delay, Event::ExternalStore(step));
    }

    pub(crate) fn external_store_step(&mut self, step: Step) {
        match step {
            Step::Arrive(shard, request, adapter) => {
                let frame = self.pages(shard).answer(request);
                if let Some(adapter) = adapter {
                    let delay = self.external_store_latency();
                    self.plan_external_store(delay, Step::Answer(adapter, frame));
                }
            }
            Step::Answer(its, _) | Step::GiveUp(its) if self.boot(its.node) != Some(its.boot) => {}
            Step::Answer(Adapter { node, link, .. }, frame) => {
                self.net.ports[node].buffer(link).extend(frame);
                self.net.wake(node, self.now);
            }
            Step::GiveUp(Adapter { node, link, .. }) => {
                self.net.ports[node].close(link);
                self.net.wake(node, self.now);
            }
        }
    }
}
