//! A node that echoes frames, and a client's end of links to it.

use std::net::TcpListener;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tailrace_harness::PATIENCE;
use tailrace_nic::rdma::Pools;
use tailrace_nic::tls::Credentials;
use tailrace_nic::*;
use tailrace_uring::{Options, Token, Uring};
use tailrace_wire::handshake::Hello;
use tailrace_wire::message::Records;
use tailrace_wire::*;
use tailrace_wire::{Endpoint, Service};

const AGENT: Endpoint = Endpoint { node: NodeId(1), service: Service::Agent };
const WAKER: u32 = 1;

/// Of the echoing core.
#[derive(Default)]
pub struct Shared {
    pub is_paused: AtomicBool,
    pub echoed: AtomicUsize,
    pub closed: AtomicUsize,
    is_ending: AtomicBool,
}

impl Receiver for &Shared {
    fn frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        if self.is_paused.load(SeqCst) {
            return Ok(Handled::Later);
        }
        // Both ways of sending, in every order.
        match self.echoed.load(SeqCst) % 3 {
            0 => outbox.pass_on(link, frame),
            _ => outbox.buffer(link).extend_from_slice(frame.bytes()),
        }
        self.echoed.fetch_add(1, SeqCst);
        Ok(Handled::Done)
    }

    fn closed(&mut self, _: LinkId, _: Closed, _: &mut dyn Outbox) {
        self.closed.fetch_add(1, SeqCst);
    }
}

/// It sleeps whenever it can, so a lost wake-up hangs it.
fn run_core(mut shared: &Shared, connections: &mpsc::Receiver<Connection>, waker: &Waker) {
    let options = Options { busy_poll_us: 1, zero_copy_send: true, ..Options::default() };
    let (mut uring, mut nic) = (Uring::with(options).unwrap(), Nic::new(0));
    let token = Token { owner: WAKER, kind: 0, subject: 0 };
    uring.watch(&Rc::new(waker.as_fd().try_clone_to_owned().unwrap()), token);
    loop {
        waker.arm();
        if shared.is_ending.load(SeqCst) {
            return;
        }
        connections.try_iter().for_each(|connection| _ = nic.adopt(connection, Side::Answering));
        while let Some(completion) = uring.completion() {
            if completion.token.owner != WAKER {
                nic.complete(completion);
            }
        }
        if nic.poll() | nic.deliver(&mut shared) | nic.flush(&mut uring) || !nic.arm(&mut uring) {
            uring.enter().unwrap();
        } else {
            nic.trim(&mut uring);
            uring.sleep(None).unwrap();
        }
    }
}

/// It dies when it is dropped.
pub struct Node {
    pub shared: Arc<Shared>,
    map: ClusterMap,
    credentials: Credentials,
    dir: tempfile::TempDir,
    wakers: [Arc<Waker>; 2],
    threads: Vec<JoinHandle<()>>,
}

fn network(transport: Transport, credentials: &Credentials, map: &ClusterMap) -> Arc<Network> {
    Network::new(transport, rdma::Settings::default(), credentials.clone(), map, None, PATIENCE)
}

/// The node's, and a client's.
fn certify() -> [Credentials; 2] {
    let key = rcgen::generate_simple_self_signed([tls::name_of(AGENT.node, ClusterId(1))]).unwrap();
    let own = key.cert.pem() + &key.signing_key.serialize_pem();
    [Some(own.as_bytes()), None]
        .map(|own| Credentials::new(key.cert.pem().as_bytes(), own).unwrap())
}

impl Node {
    pub fn start(has_tls: bool) -> Self {
        let [own, credentials] = if has_tls { certify() } else { Default::default() };
        let (dir, listener) =
            (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let info = NodeInfo {
            id: AGENT.node,
            address: listener.local_addr().unwrap().to_string(),
            dir: "".into(),
        };
        let map = ClusterMap::founding(ClusterId(1), Durability::Memory, vec![info], 0, 1);
        let (mut entrance, shared) =
            (Entrance::new(listener, dir.path(), own.clone()).unwrap(), Arc::<Shared>::default());
        let wakers = [(); 2].map(|()| Arc::new(Waker::new().unwrap()));
        let ([core, door], (deliver, connections)) = (wakers.clone(), mpsc::channel());
        let (network, pools, for_core) = (
            network(Transport::Auto, &own, &map),
            Pools::default(),
            (shared.clone(), core.clone()),
        );
        door.arm();
        let run_door = move || {
            while let Some(callers) = entrance.wait(door.as_fd()).unwrap() {
                for visitor in callers {
                    let Visitor::Caller(caller) = visitor else { unreachable!() };
                    let connection = match caller.hello.service().unwrap() {
                        Service::Probe => {
                            network.answer_probe(caller);
                            continue;
                        }
                        _ if caller.hello.wants_rdma() => network.answer(caller, &pools).unwrap(),
                        service => caller.accept(service).unwrap(),
                    };
                    deliver.send(connection).unwrap();
                    core.wake();
                }
            }
        };
        let threads = vec![
            thread::spawn(run_door),
            thread::spawn(move || run_core(&for_core.0, &connections, &for_core.1)),
        ];
        Self { shared, map, credentials, dir, wakers, threads }
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.shared.is_paused.store(is_paused, SeqCst);
        self.wakers[0].wake();
    }

    /// `None` is for rings.
    pub fn client(&self, transport: Option<Transport>) -> Client {
        let way = transport
            .map(|transport| network(transport, &self.credentials, &self.map))
            .ok_or(self.dir.path().to_owned());
        let (pools, links, end) = Default::default();
        Client { way, pools, links, end, made: 0 }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.shared.is_ending.store(true, SeqCst);
        self.wakers.iter().for_each(|waker| waker.wake());
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
    }
}

#[derive(Default)]
pub struct End {
    /// The number and the size of each.
    pub received: Vec<(u64, usize)>,
    pub closed: Vec<Closed>,
}

/// Bytes that tell a piece from its neighbours, and one frame from another.
fn payload(number: u64, bytes: usize) -> Vec<u8> {
    let mut payload =
        Vec::from_iter((0..251).map(|at: u64| (at + number) as u8)).repeat(bytes / 251 + 1);
    payload.truncate(bytes);
    payload
}

impl Receiver for End {
    fn frame(&mut self, _: LinkId, frame: Frame, _: &mut dyn Outbox) -> Result<Handled, Malformed> {
        let (Records { request }, bytes) = frame.split()?;
        assert!(bytes == payload(request.0, bytes.len()));
        self.received.push((request.0, bytes.len()));
        Ok(Handled::Done)
    }

    fn closed(&mut self, _: LinkId, cause: Closed, _: &mut dyn Outbox) {
        self.closed.push(cause);
    }
}

pub struct Client {
    way: Result<Arc<Network>, std::path::PathBuf>,
    pools: Pools,
    pub links: Links,
    pub end: End,
    made: u64,
}

impl Client {
    pub fn dial(&self) -> Connection {
        match &self.way {
            Ok(network) => network.dial(network.hello(AGENT, None), &self.pools).unwrap(),
            Err(dir) => dial::ring(
                dir,
                &Hello::new(ClusterId(1), AGENT, None),
                &Credentials::default(),
                PATIENCE,
            )
            .unwrap(),
        }
    }

    pub fn connect(&mut self, slot: usize) -> LinkId {
        self.made += 1;
        let link = LinkId::new(self.made, slot);
        self.links.install(link, self.dial());
        link
    }

    pub fn send(&mut self, link: LinkId, number: u64, bytes: usize) {
        let head = Records { request: RequestId(number) };
        let (payload, outbox) = (payload(number, bytes), &mut self.links as &mut dyn Outbox);
        match number % 3 {
            0 => outbox.send(link, ViewNumber(1), &head, &payload),
            1 => outbox.send_bulk(link, ViewNumber(1), &head, &[&payload]),
            _ => outbox.send_bulk(link, ViewNumber(1), &head, &Vec::from_iter(payload.chunks(700))),
        }
    }

    /// One turn, which sleeps for up to `timeout` if there is nothing to do.
    pub fn turn(&mut self, timeout: Duration) {
        let (links, mut watch) = (&mut self.links, Watch::default());
        if !(links.deliver(&mut self.end) | links.flush()) && links.arm() {
            links.watch(&mut watch);
            watch.wait(None, timeout);
            links.read_sockets(&mut watch);
        }
        links.disarm();
    }

    pub fn drive(&mut self, is_done: impl Fn(&End) -> bool) {
        while !is_done(&self.end) {
            let start = Instant::now();
            self.turn(PATIENCE);
            assert!(start.elapsed() < PATIENCE, "nothing woke it");
        }
    }

    /// Sends one frame, and waits for its echo.
    pub fn exchange(&mut self, link: LinkId, number: u64, bytes: usize) {
        self.send(link, number, bytes);
        self.drive(|end| end.received.last() == Some(&(number, bytes)));
    }
}
