//! Each mistake gets a clear error or a closed connection, and the cluster goes on.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

use tailrace_client::{ErrorKind, Transport};
use tailrace_harness::{Cluster, PATIENCE, Ports, Process, await_value};
use tailrace_nic::tls::Credentials;
use tailrace_nic::{Connection, dial};
use tailrace_wire::handshake::Hello;
use tailrace_wire::limits::RINGS_MAX;
use tailrace_wire::{ClusterId, Endpoint, Level, NodeId, Service, ShardId};

use crate::support::*;

const SERVICES: [Service; 4] =
    [Service::Sequencer, Service::Agent, Service::Shard(ShardId(0)), Service::Core(0)];

fn hello(cluster: &Cluster, service: Service) -> Hello {
    let id =
        dial::status(&cluster.address(), &Credentials::default(), PATIENCE).unwrap().map.cluster;
    Hello::new(id, Endpoint { node: NodeId(1), service }, None)
}

/// Bytes that are no frame, frames of no known kind or view, and a frame with a cut head.
fn garbage() -> Vec<Vec<u8>> {
    let frame = |kind: u16, view: u64| {
        [&24u32.to_le_bytes()[..], &kind.to_le_bytes(), &[0; 2], &view.to_le_bytes(), &[9; 8]]
            .concat()
    };
    vec![
        b"GET / HTTP/1.1\r\nHost: x\r\n\r\n".to_vec(),
        vec![0; 64],
        vec![0xff; 64],
        frame(159, 1),
        frame(22, 7),
        frame(1, 1),
        frame(48, 1),
    ]
}

#[track_caller]
fn assert_closed(mut stream: impl Read) {
    let ended = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
}

#[test]
fn a_record_past_the_limit_is_refused_by_line_and_what_came_before_is_kept() {
    let cluster = in_memory();
    let line = |bytes| [vec![b'x'; bytes], b"\r\n".to_vec()].concat();
    let output =
        attempt(&cluster, "append s", &[line(1 << 20), line((1 << 20) + 1), line(1)].concat());
    assert_fails(
        &output,
        1,
        "line 2: a record's value, with any headers, is larger than the limit of 1 MiB. Acknowledged: 1 record, through line 1",
    );
    let output = attempt(&cluster, "append s --atomic", &line(1 << 20).repeat(5));
    assert_fails(&output, 1, "line 5: an atomic entry is larger than the limit of 4 MiB");
    let output = attempt(
        &cluster,
        "append s --json",
        format!("{{\"key\": \"{}\", \"value\": \"\"}}", "k".repeat(1025)).as_bytes(),
    );
    assert_fails(&output, 1, "line 1: a record's key is larger than the limit of 1 KiB");
    assert_fails(
        &attempt(&cluster, "append s --json", b"{\"status\": 200}"),
        1,
        "line 1: unknown field `status`",
    );
    assert_eq!(run(&cluster, "check-tail", b""), b"1\n");
}

#[test]
fn a_wrong_call_exits_with_2_and_any_other_failure_with_1() {
    let cluster = in_memory();
    for (line, status, expected) in [
        ("read nothing", 1, "there is no stream named \"nothing\""),
        ("check-tail nothing", 1, "there is no stream named \"nothing\""),
        ("append s /no/such/file", 1, "cannot read /no/such/file"),
        ("append _mine", 1, "belong to the system"),
        ("append a\u{1}b", 2, "without control characters"),
        ("read --cluster localhost", 2, "is not HOST:PORT"),
        ("read --timeout soon", 2, "--timeout"),
        ("bench append --rate 5 --in-flight 5", 2, "cannot be used with"),
    ] {
        assert_fails(&attempt(&cluster, line, b""), status, expected);
    }
    assert_eq!(run(&cluster, "stream list --json", b""), b"");
}

#[test]
fn garbage_on_the_port_closes_only_its_own_connection() {
    let cluster = in_memory();
    let _silent = TcpStream::connect(cluster.address()).unwrap();
    for bytes in garbage() {
        let greeted = SERVICES.map(|service| {
            dial::tcp(
                &cluster.address(),
                &hello(&cluster, service),
                &Credentials::default(),
                PATIENCE,
            )
            .unwrap()
            .socket
        });
        for mut stream in
            greeted.into_iter().chain([TcpStream::connect(cluster.address()).unwrap()])
        {
            stream.write_all(&bytes).unwrap();
            assert_closed(stream);
        }
    }
    let sequencer = Endpoint { node: NodeId(1), service: Service::Sequencer };
    let stranger = Hello::new(ClusterId(5), sequencer, None);
    let newer = hello(&cluster, Service::Agent).offering(Level(8)..=Level(9));
    for (hello, expected) in [
        (stranger, "not 0000000000000005"),
        (newer, "and the caller 8 to 9. Give the node a later release"),
    ] {
        let error = dial::tcp(&cluster.address(), &hello, &Credentials::default(), PATIENCE)
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert_serves(&cluster);
}

#[test]
fn ring_a_client_that_scribbles_closes_only_its_own_ring() {
    let cluster = in_memory();
    let dir = cluster.dir.path().join("node-1");
    let ring_doorbell = |mut socket: UnixStream| {
        // A node that is awake may have hung up already.
        let _ = socket.write_all(&[0]);
        assert_closed(socket);
    };
    for service in SERVICES {
        for bytes in garbage() {
            let Ok(Connection::Ring(socket, mut ring)) =
                dial::ring(&dir, &hello(&cluster, service), &Credentials::default(), PATIENCE)
            else {
                panic!()
            };
            ring.send(&bytes).unwrap();
            ring_doorbell(socket);
        }
        let (socket, memory) =
            dial::ring_memory(&dir, &hello(&cluster, service), PATIENCE).unwrap();
        File::from(memory).write_all_at(&sample(200)[..16_384], 0).unwrap();
        ring_doorbell(socket);
    }
    assert_serves(&cluster);
}

#[test]
fn ring_a_client_that_pauses_in_the_middle_of_a_write_holds_up_nobody_else() {
    let cluster = in_memory();
    let dir = cluster.dir.path().join("node-1");
    let Ok(Connection::Ring(_socket, mut ring)) =
        dial::ring(&dir, &hello(&cluster, Service::Agent), &Credentials::default(), PATIENCE)
    else {
        panic!()
    };
    // The head of a frame whose body never comes.
    ring.send(&[200, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0]).unwrap();
    let (mut client, mut acks) = spawn(&cluster, "append s --acks --transport ring");
    let mut input = client.0.stdin.take().unwrap();
    let feeder = std::thread::spawn(move || input.write_all(&b"line\n".repeat(1_000_000)));
    next_line(&mut acks);
    tailrace_harness::signal(client.0.id(), nix::sys::signal::Signal::SIGSTOP).unwrap();
    assert_serves(&cluster);

    tailrace_harness::signal(client.0.id(), nix::sys::signal::Signal::SIGCONT).unwrap();
    assert_eq!(std::io::BufRead::lines(acks).count(), 999_999);
    feeder.join().unwrap().unwrap();
}

#[test]
fn ring_a_killed_client_leaves_a_prefix_with_all_its_acks_and_its_rings_are_freed() {
    let cluster = in_memory();
    let maps = format!("/proc/{}/maps", cluster.pids().unwrap()[0]);
    let rings = || std::fs::read_to_string(&maps).unwrap().matches("tailrace-ring").count();
    let (mut client, mut acks) = spawn(&cluster, "append s --acks --transport ring");
    let mut input = std::io::BufWriter::new(client.0.stdin.take().unwrap());
    let feeder =
        std::thread::spawn(move || (1..50_000_000).try_for_each(|line| writeln!(input, "{line}")));
    (0..50_000).for_each(|_| drop(next_line(&mut acks)));
    assert_eq!(rings(), 2);
    client.0.kill().unwrap();
    assert!(feeder.join().unwrap().is_err());

    await_value("the rings to be freed", || (rings() == 0).then_some(())).unwrap();
    let lines: Vec<usize> =
        text(&run(&cluster, "read s", b"")).lines().map(|line| line.parse().unwrap()).collect();
    assert!(lines.len() >= 50_000 && lines.iter().copied().eq(1..=lines.len()));
    assert_serves(&cluster);
}

#[test]
fn past_the_limit_of_rings_a_ring_client_is_refused_and_an_auto_client_falls_back() {
    let cluster = in_memory();
    let (dir, hello) = (cluster.dir.path().join("node-1"), hello(&cluster, Service::Sequencer));
    let _rings: Vec<_> = (0..RINGS_MAX)
        .map(|_| {
            dial::ring(&dir, &hello.writing_if(true), &Credentials::default(), PATIENCE).unwrap()
        })
        .collect();
    let error = cluster.client(Transport::Ring).unwrap().check_tail(None).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Limit && error.to_string().contains("limit of 512 rings"),
        "{error}"
    );

    let client = cluster.client(Transport::Auto).unwrap();
    client.writer().unwrap().append(&client.create_stream("s").unwrap(), b"by tcp").unwrap();
    assert_eq!(values(&client, tailrace_client::Read::log()), [b"by tcp"]);
    assert!(client.fallback_reason().unwrap().contains("limit of 512 rings"));
}

#[test]
fn clients_cannot_use_up_the_descriptors_that_the_disk_needs() {
    let mut cluster = start("--nodes 1");
    cluster.stop().unwrap();
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "ulimit -n 500 && exec \"$@\"", "sh", BINARY])
        .args(node(&config_of(&cluster), 1).get_args());
    let mut node = Process::spawn(&mut limited).unwrap();
    let client = await_value("the node", || cluster.client(Transport::Tcp).ok()).unwrap();
    let (stream, mut writer) = (client.create_stream("s").unwrap(), client.writer().unwrap());
    writer.append(&stream, b"first").unwrap();

    let hello = hello(&cluster, Service::Sequencer);
    let crowd: Vec<_> = (0..500)
        .map(|_| dial::tcp(&cluster.address(), &hello, &Credentials::default(), PATIENCE))
        .collect();
    assert!(crowd[499].as_ref().err().unwrap().to_string().contains("already has its limit of"));
    (0..100).for_each(|_| writer.append(&stream, &vec![0; 1 << 20]).unwrap());
    assert!(node.stop().unwrap().success());
}

#[test]
fn with_no_server_a_command_names_the_address_and_the_remedy() {
    let ports = Ports::claim().unwrap();
    let _silent = TcpListener::bind(ports.address(1)).unwrap();
    for (address, cause) in
        [(ports.address(0), "Connection refused"), (ports.address(1), "it did not answer in time")]
    {
        let output = Command::new(BINARY)
            .args(["read", "--cluster", &address, "--timeout", "1s"])
            .output()
            .unwrap();
        assert_fails(&output, 1, &format!("no Tailrace node answers at {address}: {cause}"));
        assert_fails(&output, 1, "`tailrace dev`");
    }
}

#[test]
fn a_port_in_use_a_directory_in_use_and_a_typo_each_stop_only_the_newcomer() {
    let cluster = in_memory();
    assert_fails(
        &node(&config_of(&cluster), 2).output().unwrap(),
        1,
        "node-2 is in use by another node",
    );
    assert_fails(
        &cluster.dev_command().output().unwrap(),
        1,
        "is in use by another `tailrace dev`",
    );
    assert_fails(&node(&config_of(&cluster), 9).output().unwrap(), 1, "has no node with the id 9");

    let elsewhere = tempfile::tempdir_in(SCRATCH).unwrap();
    let (copy, config) =
        (elsewhere.path().join("copy.toml"), std::fs::read_to_string(config_of(&cluster)).unwrap());
    let in_use = format!("cannot listen on {}: the port is in use", cluster.address());
    std::fs::write(&copy, &config).unwrap();
    assert_fails(&node(&copy, 1).output().unwrap(), 1, &in_use);
    let mut dev = Command::new(BINARY);
    dev.args(["dev", "--port", &cluster.ports.port(0).to_string(), "--dir"]).arg(elsewhere.path());
    assert_fails(&dev.output().unwrap(), 1, &in_use);

    std::fs::write(&copy, config.replace("shards", "shrads")).unwrap();
    assert_fails(&node(&copy, 1).output().unwrap(), 1, "copy.toml: line 4: unknown field `shrads`");
    assert_serves(&cluster);
}
