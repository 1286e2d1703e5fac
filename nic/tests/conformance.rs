//! What every transport must do, with an echoing core at one end and a client's links at the other.

use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tailrace_nic::*;
use tailrace_uring::Uring;
use tailrace_wire::handshake::{Endpoint, Hello, Service};
use tailrace_wire::message::Records;
use tailrace_wire::*;

const PATIENCE: Duration = Duration::from_secs(60);
const LINK: LinkId = LinkId(0);

/// The client's end and the node's, by TCP and by ring.
fn connections() -> [(Connection, Connection); 2] {
    let (dir, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap().to_string();
    let (mut entrance, never) =
        (Entrance::new(listener, dir.path()).unwrap(), Waker::new().unwrap());
    let hello =
        Hello::new(ClusterId(1), Endpoint { node: NodeId(1), service: Service::Agent }, None);
    [false, true].map(|ring| {
        thread::scope(|scope| {
            let near = scope.spawn(|| {
                if ring {
                    dial::ring(dir.path(), &hello, PATIENCE)
                } else {
                    dial::tcp(&address, &hello, PATIENCE)
                }
            });
            let caller = std::iter::repeat_with(|| entrance.wait(never.as_fd()).unwrap().unwrap())
                .flatten()
                .next();
            let far = caller.unwrap().accept(Service::Agent).unwrap();
            (near.join().unwrap().unwrap(), far)
        })
    })
}

#[derive(Default)]
struct End {
    echoes: bool,
    paused: Arc<AtomicBool>,
    received: Vec<(u64, usize)>,
    closed: bool,
}

impl Receiver for End {
    fn frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        if self.paused.load(Ordering::Relaxed) {
            return Ok(Handled::Later);
        }
        let (Records { request }, payload) = frame.split()?;
        assert!(payload.iter().all(|&byte| byte == request.0 as u8));
        self.received.push((request.0, payload.len()));
        if self.echoes {
            outbox.buffer(link).extend_from_slice(frame.bytes());
        }
        Ok(Handled::Done)
    }

    fn closed(&mut self, _: LinkId, _: Closed, _: &mut dyn Outbox) {
        self.closed = true;
    }
}

/// Runs until the link closes. It sleeps whenever it can, so a lost wake-up hangs it.
fn echoing_core(connection: Connection, paused: Arc<AtomicBool>) -> JoinHandle<usize> {
    thread::spawn(move || {
        let (mut uring, mut nic) = (Uring::new().unwrap(), Nic::new(0));
        let mut end = End { echoes: true, paused, ..End::default() };
        nic.adopt(connection, Side::Answering);
        while !end.closed {
            let was_paused = end.paused.load(Ordering::Relaxed);
            while let Some(completion) = uring.completion() {
                nic.complete(completion);
            }
            if nic.poll() | nic.deliver(&mut end) | nic.flush(&mut uring) || !nic.arm() {
                uring.enter().unwrap();
            } else {
                uring.sleep(was_paused.then_some(Duration::from_millis(1))).unwrap();
            }
        }
        end.received.len()
    })
}

fn send(links: &mut Links, number: u64, bytes: usize) {
    encode(
        links.buffer(LINK),
        ViewNumber(1),
        &Records { request: RequestId(number) },
        &vec![number as u8; bytes],
    );
}

fn drive(links: &mut Links, end: &mut End, done: impl Fn(&End) -> bool) {
    let mut watch = Watch::default();
    while !done(end) {
        if !(links.deliver(end) | links.flush()) && links.arm() {
            links.watch(&mut watch);
            watch.wait(None, PATIENCE);
            links.read_sockets(&mut watch);
        }
        links.disarm();
    }
}

fn client(connection: Connection) -> (Links, End) {
    let mut links = Links::default();
    links.install(LINK, connection);
    (links, End::default())
}

#[test]
fn frames_of_every_size_keep_their_order_and_no_wake_up_is_lost() {
    for (near, far) in connections() {
        let (core, (mut links, mut end)) = (echoing_core(far, Arc::default()), client(near));
        let sizes = (0..1100).chain([32 << 10, 1 << 20, limits::FRAME_BYTES_MAX - 24, 0]);
        let expected: Vec<_> = (0..).zip(sizes.clone().chain(sizes)).collect();
        for (index, &(number, bytes)) in expected.iter().enumerate() {
            send(&mut links, number, bytes);
            if index < expected.len() / 2 {
                drive(&mut links, &mut end, |end| end.received.len() > index);
            }
        }
        drive(&mut links, &mut end, |end| end.received.len() == expected.len());
        assert!(end.received == expected);
        drop(links);
        assert_eq!(core.join().unwrap(), expected.len());
    }
}

#[test]
fn a_receiver_that_takes_nothing_pushes_back_and_then_gets_everything() {
    for (near, far) in connections() {
        let paused = Arc::new(AtomicBool::new(true));
        let (_core, (mut links, mut end)) = (echoing_core(far, paused.clone()), client(near));
        (0..1000).for_each(|number| send(&mut links, number, 100_000));
        for _ in 0..20_000 {
            links.flush();
            thread::yield_now();
        }
        assert!(links.backlog_bytes(LINK) > 50_000_000);
        paused.store(false, Ordering::Relaxed);
        drive(&mut links, &mut end, |end| end.received.len() == 1000);
        assert!(end.received.iter().map(|&(number, _)| number).eq(0..1000));
    }
}

#[test]
fn a_peer_that_goes_away_closes_the_link() {
    for (near, far) in connections() {
        let (mut links, mut end) = client(near);
        drop(far);
        drive(&mut links, &mut end, |end| end.closed);
        assert_eq!(end.received, []);
    }
}
