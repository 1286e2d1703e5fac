//! The handshake's two readers, over real sockets, against a peer that may say anything.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tailrace_nic::{Entrance, Visitor, Waker, dial};
use tailrace_wire::NodeStatus;
use tailrace_wire::handshake::{Hello, RING_SOCKET, Welcome};
use tailrace_wire::*;
use zerocopy::IntoBytes;

fn welcome() -> Vec<u8> {
    let node = |id| NodeInfo { id: NodeId(id), address: String::new(), dir: "".into() };
    let nodes = vec![node(1), node(2), node(3)];
    let map = ClusterMap::founding(ClusterId(1), Durability::Disk, nodes, 1, 2);
    let directory = NodeStatus::new(NodeId(1), Incarnation(1), Boot(1), map);
    Welcome::encode(Ok(&serde_json::to_string(&directory).unwrap()))
}

fn ask_a_node_that_answers(answer: &[u8]) -> io::Result<NodeStatus> {
    let dir = tempfile::tempdir().unwrap();
    let listener = UnixListener::bind(dir.path().join(RING_SOCKET)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut socket, _) = listener.accept().unwrap();
            socket.read_exact(&mut [0; size_of::<Hello>()]).unwrap();
            socket.write_all(answer).unwrap();
        });
        dial::local_status(dir.path(), Duration::from_secs(60))
    })
}

/// Any bytes, or `valid` cut short, or with one byte or one digit changed.
fn near(valid: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let changed = (0..3, any::<Index>(), any::<u8>()).prop_map(move |(how, at, byte)| {
        let mut bytes = valid.clone();
        let digits: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at].is_ascii_digit()).collect();
        match how {
            0 => bytes.truncate(at.index(valid.len())),
            1 if !digits.is_empty() => bytes[*at.get(&digits)] = b'0' + byte % 10,
            _ => *at.get_mut(&mut bytes) = byte,
        }
        bytes
    });
    prop_oneof![1 => vec(any::<u8>(), 0..128), 5 => changed]
}

#[test]
fn a_sound_directory_is_accepted() {
    assert_eq!(ask_a_node_that_answers(&welcome()).unwrap().map.members().count(), 3);
}

proptest! {
    #[test]
    fn a_directory_that_is_accepted_names_only_nodes_of_its_map(answer in near(welcome())) {
        if let Ok(NodeStatus { map, .. }) = ask_a_node_that_answers(&answer) {
            prop_assert!(answer.starts_with(b"TAILRACE"));
            let mut endpoints = map.state.sequencers().chain(map.state.replicas());
            prop_assert!(endpoints.all(|endpoint| map.node(endpoint.node).is_some()));
        }
    }

    #[test]
    fn only_a_whole_hello_makes_a_caller(said in near(Hello::status().as_bytes().to_vec())) {
        let dir = tempfile::tempdir().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut entrance = Entrance::new(listener, dir.path(), Default::default()).unwrap();
        let mut socket = UnixStream::connect(dir.path().join(RING_SOCKET)).unwrap();
        socket.write_all(&said).unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        socket.set_nonblocking(true).unwrap();

        let (never, mut heard) = (Waker::new().unwrap(), Vec::<u8>::new());
        while socket.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            for visitor in entrance.wait(never.as_fd()).unwrap().unwrap() {
                let Visitor::Caller(caller) = visitor else { panic!("the ring socket takes no HTTP") };
                heard.extend(caller.hello.as_bytes());
            }
        }
        let hello = said.get(..size_of::<Hello>()).filter(|said| said.starts_with(b"TAILRACE"));
        prop_assert_eq!(heard, hello.unwrap_or_default());
    }
}
