//! Connecting when there is no memory for a ring. A limit holds for a whole process, so each test
//! runs itself again in a child.

use std::net::TcpListener;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tailrace_nic::{Connection, Entrance, Visitor, Waker, dial};
use tailrace_wire::handshake::{Denial, Hello};
use tailrace_wire::{ClusterId, Endpoint, NodeId, Service};

const IS_CHILD: &str = "TAILRACE_TEST_CHILD";
/// Less than an agent's ring takes.
const SHORT_BYTES: u64 = 200 << 10;

fn in_child(name: &str, test: impl FnOnce()) {
    if env::var_os(IS_CHILD).is_some() {
        return test();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args(["--exact", name]).env(IS_CHILD, "1").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("1 passed"), "{}: {said}", output.status);
}

/// Connects without a limit, with the one that `limit` works out, and without again.
fn connect_under(resource: Resource, limit: fn() -> u64) {
    let (dir, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut entrance = Entrance::new(listener, dir.path(), Default::default()).unwrap();
    let node = thread::spawn(move || {
        let never = Waker::new().unwrap();
        let callers = std::iter::repeat_with(|| entrance.wait(never.as_fd()).unwrap().unwrap());
        let accept = |visitor| match visitor {
            Visitor::Caller(caller) => caller.accept(Service::Agent),
            Visitor::Web(_) => unreachable!(),
        };
        callers.flatten().take(3).map(accept).collect::<Vec<_>>()
    });
    let agent = Endpoint { node: NodeId(1), service: Service::Agent };
    let connect = || -> io::Result<_> {
        dial::ring(
            dir.path(),
            &Hello::new(ClusterId(1), agent, None),
            &Default::default(),
            Duration::from_secs(60),
        )
    };

    let before = connect().unwrap();
    let (soft, hard) = getrlimit(resource).unwrap();
    setrlimit(resource, limit(), hard).unwrap();
    let refused = connect().err();
    setrlimit(resource, soft, hard).unwrap();
    let after = connect().unwrap();

    let denial = Denial::from(refused.expect("there is no memory for a ring"));
    assert!(matches!(&denial, Denial::Limit(why) if why.contains("make a ring")), "{denial:?}");
    let accepted: Vec<_> = node.join().unwrap().into_iter().flatten().collect();
    assert_eq!(accepted.len(), 2);
    for ends in [before, after].into_iter().zip(accepted) {
        let (Connection::Ring(_, mut client), Connection::Ring(_, mut node)) = ends else {
            panic!("both ends are rings");
        };
        let (bytes, mut received) = (vec![7; 1 << 20], Vec::new());
        let sent = client.send(&bytes).unwrap();
        node.receive(&mut received).unwrap();
        assert!(sent as u64 > SHORT_BYTES && received == bytes[..sent]);
    }
}

#[test]
fn shared_memory_that_runs_out_is_an_error_at_connect_and_never_a_signal() {
    in_child("shared_memory_that_runs_out_is_an_error_at_connect_and_never_a_signal", || {
        connect_under(Resource::RLIMIT_FSIZE, || SHORT_BYTES);
    });
}

#[test]
fn address_space_that_runs_out_is_an_error_at_connect_and_never_a_signal() {
    in_child("address_space_that_runs_out_is_an_error_at_connect_and_never_a_signal", || {
        connect_under(Resource::RLIMIT_AS, || {
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let mut words = status.split_whitespace().skip_while(|&word| word != "VmSize:");
            words.nth(1).unwrap().parse::<u64>().unwrap() * 1024 + SHORT_BYTES
        });
    });
}
