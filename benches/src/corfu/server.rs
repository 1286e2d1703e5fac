//! A server, which is the sequencer or a unit by what it is asked. It polls and rests as a core does.

use std::net::TcpListener;
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Result;
use tailrace_nic::rdma::Pools;
use tailrace_nic::tls::Credentials;
use tailrace_nic::{
    Clock, Closed, Connection, Entrance, Idler, Network, Nic, Receiver, Rest, Side, Transport,
    Visitor, Waker,
};
use tailrace_uring::{Token, Uring};
use tailrace_wire::{Frame, Handled, LinkId, Malformed, Message, Outbox, Service, encode};

use super::{Store, Ticket, network};

/// When a unit has this much, all of it is trimmed.
const KEPT_BYTES: usize = 64 << 20;
const NIC: u32 = 0;
const WAKER: u32 = 1;

#[derive(Default)]
struct Unit {
    next_position: u64,
    records: Vec<u8>,
}

impl Receiver for Unit {
    fn frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        if frame.kind == Ticket::KIND {
            encode(outbox.buffer(link), frame.view, &Ticket(self.next_position), &[]);
            self.next_position += 1;
            return Ok(Handled::Done);
        }
        let (Store(position), record) = frame.split()?;
        if position < std::mem::replace(&mut self.next_position, position.saturating_add(1)) {
            return Err(Malformed("a position is written twice"));
        }
        if self.records.len() + record.len() > KEPT_BYTES {
            self.records.clear();
        }
        self.records.extend_from_slice(record);
        encode(outbox.buffer(link), frame.view, &Store(position), &[]);
        Ok(Handled::Done)
    }

    fn closed(&mut self, _: LinkId, _: Closed, _: &mut dyn Outbox) {}
}

/// It serves until the process ends.
pub fn spawn(listener: TcpListener, dir: &Path) -> Result<()> {
    let network = network(Transport::Auto, &[&listener.local_addr()?.to_string()]);
    let entrance = Entrance::new(listener, dir, Credentials::default())?;
    let (waker, (deliver, connections)) = (Arc::new(Waker::new()?), mpsc::channel());
    let core = waker.clone();
    thread::spawn(move || admit(entrance, &network, &deliver, &core).expect("the door has failed"));
    thread::spawn(move || run(&connections, &waker).expect("the core has failed"));
    Ok(())
}

fn admit(
    mut entrance: Entrance,
    network: &Network,
    deliver: &mpsc::Sender<Connection>,
    core: &Waker,
) -> Result<()> {
    let (never, pools) = (Waker::new()?, Pools::default());
    while let Some(visitors) = entrance.wait(never.as_fd())? {
        for visitor in visitors {
            let Visitor::Caller(caller) = visitor else { continue };
            let connection = match caller.hello.service() {
                Some(Service::Probe) => {
                    network.answer_probe(caller);
                    None
                }
                Some(_) if caller.hello.wants_rdma() => network.answer(caller, &pools).ok(),
                service => service.and_then(|service| caller.accept(service).ok()),
            };
            connection.into_iter().for_each(|connection| _ = deliver.send(connection));
            core.wake();
        }
    }
    Ok(())
}

fn run(connections: &mpsc::Receiver<Connection>, waker: &Waker) -> Result<()> {
    let (mut uring, mut nic) = (Uring::new()?, Nic::new(NIC));
    let (mut unit, mut idler, mut clock) = (Unit::default(), Idler::default(), Clock::default());
    let waker_fd = Rc::new(waker.as_fd().try_clone_to_owned()?);
    uring.watch(&waker_fd, Token { owner: WAKER, kind: 0, subject: 0 });
    loop {
        waker.arm();
        connections.try_iter().for_each(|connection| _ = nic.adopt(connection, Side::Answering));
        while let Some(completion) = uring.completion() {
            if completion.token.owner == NIC {
                nic.complete(completion);
            }
        }
        let now = clock.now().monotonic;
        if nic.poll() | nic.deliver(&mut unit) | nic.flush(&mut uring) | uring.enter()? {
            idler.worked(now);
            continue;
        }
        match idler.rest(now) {
            Rest::Spin => std::hint::spin_loop(),
            Rest::Yield => thread::yield_now(),
            Rest::Sleep if nic.arm(&mut uring) => uring.sleep(None)?,
            Rest::Sleep => {}
        }
    }
}
