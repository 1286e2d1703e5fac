//! The client, which drives the chain. It waits as the product's does.

use std::thread;

use anyhow::{Result, ensure};
use tailrace_harness::PATIENCE;
use tailrace_load::Workload;
use tailrace_nic::rdma::Pools;
use tailrace_nic::{Clock, Closed, Idler, Links, Receiver, Rest, Transport, Watch};
use tailrace_wire::{
    Endpoint, Frame, Handled, LinkId, Malformed, Outbox, Service, ViewNumber, encode,
};

use super::{Store, Ticket, network, node};
use crate::Options;
use crate::load::{Load, Log};
use crate::measure::Timing;
use crate::site::{Job, Server};

/// The sequencer, and then the chain.
const SERVERS: usize = 3;
const VIEW: ViewNumber = ViewNumber(1);

fn link(server: usize) -> LinkId {
    LinkId::new(1, server)
}

/// Each link answers in order, so an answer only has to be passed on to the next server.
#[derive(Default)]
struct Chain {
    value: Vec<u8>,
    done: u64,
    is_broken: bool,
}

impl Receiver for Chain {
    fn frame(
        &mut self,
        from: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let position =
            if from == link(0) { frame.head::<Ticket>()?.0 } else { frame.head::<Store>()?.0 };
        match (1..SERVERS).find(|&next| from == link(next - 1)) {
            Some(next) => encode(outbox.buffer(link(next)), VIEW, &Store(position), &self.value),
            None => self.done += 1,
        }
        Ok(Handled::Done)
    }

    fn closed(&mut self, _: LinkId, _: Closed, _: &mut dyn Outbox) {
        self.is_broken = true;
    }
}

pub struct Corfu {
    chain: Chain,
    links: Links,
    watch: Watch,
    idler: Idler,
    clock: Clock,
    _pools: Pools,
    _servers: Vec<Server>,
}

impl Corfu {
    pub fn start(options: &Options) -> Result<Self> {
        let servers = (0..SERVERS).map(|index| Server::start(options, index, Job::Corfu));
        let servers = servers.collect::<Result<Vec<_>>>()?;
        let transport = if options.transport == "rdma" { Transport::Rdma } else { Transport::Tcp };
        let network =
            network(transport, &Vec::from_iter(servers.iter().map(|server| &*server.greeting)));
        let (mut links, pools) = (Links::default(), Pools::default());
        for server in 0..SERVERS {
            let to = Endpoint { node: node(server), service: Service::Agent };
            links.install(link(server), network.dial(network.hello(to, None), &pools)?);
        }
        let (chain, watch, idler, clock) = Default::default();
        Ok(Self { chain, links, watch, idler, clock, _pools: pools, _servers: servers })
    }

    fn turn(&mut self) -> bool {
        self.links.read_sockets(&mut self.watch);
        self.links.deliver(&mut self.chain) | self.links.flush()
    }

    fn check_sockets(&mut self) {
        if self.links.needs_sockets() {
            self.links.watch(&mut self.watch);
            self.watch.wait(None, Default::default());
        }
    }
}

impl Log for Corfu {
    fn append(&mut self, load: Load) -> Result<Timing> {
        self.chain.value = load.value();
        load.drive(self)
    }
}

impl Workload for &mut Corfu {
    fn start(&mut self) -> Result<()> {
        encode(self.links.buffer(link(0)), VIEW, &Ticket(0), &[]);
        Ok(())
    }

    fn is_done(&mut self) -> bool {
        if self.chain.done == 0 {
            self.check_sockets();
            self.turn();
        }
        self.chain.done > 0 || self.chain.is_broken
    }

    fn wait(&mut self) -> Result<usize> {
        while self.chain.done == 0 {
            ensure!(!self.chain.is_broken, "a server of the Corfu baseline has hung up");
            let now = self.clock.now().monotonic;
            if self.turn() {
                self.idler.worked(now);
                continue;
            }
            match self.idler.rest(now) {
                Rest::Spin => std::hint::spin_loop(),
                Rest::Yield => thread::yield_now(),
                Rest::Sleep => {
                    if self.links.arm() {
                        self.links.watch(&mut self.watch);
                        self.watch.wait(None, PATIENCE);
                    }
                    self.links.disarm();
                    continue;
                }
            }
            self.check_sockets();
        }
        self.chain.done -= 1;
        Ok(self.chain.value.len())
    }

    fn close(self) -> Result<()> {
        Ok(())
    }
}
