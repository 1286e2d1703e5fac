//! One user does not stop the others.

use std::io::Write;
use std::process::Stdio;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use tailrace_client::{Read, Transport};
use tailrace_harness::{Fleet, Hosts, Process, await_value, is_in_own_namespaces};

use crate::support::*;

#[test]
fn idle_readers_leave_room_for_a_writer_to_fail_over() {
    let mut fleet = fleet(3, "durability = 'memory'");
    fleet.end(&fleet.ids(), SIGTERM).unwrap();
    (1..=3).for_each(|id| fleet.start_node_by(id, &["prlimit", "--nofile=560"]).unwrap());
    let leader = fleet.await_whole().unwrap().leader;
    let client = fleet.client(Transport::Tcp).unwrap();
    let (stream, mut writer) = (client.create_stream("s").unwrap(), client.writer().unwrap());
    writer.append(&stream, b"before").unwrap();

    let hello = |id| {
        use tailrace_wire::handshake::Hello;
        use tailrace_wire::{Endpoint, Service};
        let to = Endpoint {
            node: tailrace_wire::NodeId(id),
            service: Service::Shard(Default::default()),
        };
        Hello::new(tailrace_wire::ClusterId(0xf1), to, None)
    };
    let dial = |id| {
        tailrace_nic::dial::tcp(
            fleet.address(id),
            &hello(id),
            &Default::default(),
            tailrace_harness::PATIENCE,
        )
    };
    let mut crowd = Vec::new();
    for id in 1..=3 {
        let refusal = (0..560).find_map(|_| dial(id).map(|link| crowd.push(link)).err());
        assert!(refusal.unwrap().to_string().contains("already has its limit of"));
    }

    fleet.end(&[leader], SIGKILL).unwrap();
    writer.append(&stream, b"after").unwrap();
    fleet.await_log("turning connections away").unwrap();
    assert!(fleet.log().contains("ulimit -Hn"));
    drop(crowd);
    assert_eq!(values(&client, Read::stream(&stream)), [&b"before"[..], b"after"]);
}

/// It takes as long as the timeouts that it is about.
#[test]
fn a_vanished_host_with_an_acknowledgement_in_flight_soon_loses_its_exclusive_stream() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    let settings = "durability = 'memory'\nfailure_timeout = '100ms'";
    let fleet =
        Fleet::start_on(Hosts::new(1).unwrap(), BINARY.as_ref(), SCRATCH.as_ref(), settings)
            .unwrap();
    let mut holder = fleet.command("append s --exclusive --transport tcp --timeout 1h");
    let mut holder = Process::spawn(holder.stdin(Stdio::piped()).stderr(Stdio::null())).unwrap();
    let mut input = holder.0.stdin.take().unwrap();
    let on_its_host = |line: &str| {
        let line = format!("{line} --transport ring --cluster {}", fleet.address(1));
        Hosts::command(1, BINARY).args(words(&line)).stdin(Stdio::null()).output().unwrap()
    };
    writeln!(input, "one").unwrap();
    await_value("a record", || (on_its_host("read s").stdout == b"one\n").then_some(())).unwrap();

    // The node takes the second record, and its answer is never acknowledged.
    let hosts = fleet.hosts.as_ref().unwrap();
    hosts.mute(1, 0).unwrap();
    writeln!(input, "two").unwrap();
    await_value("a record", || on_its_host("read s").stdout.ends_with(b"two\n").then_some(()))
        .unwrap();
    hosts.cut(1, &[0]).unwrap();
    assert_fails(&on_its_host("append s --exclusive"), 1, "exclusive");
    let is_free = || on_its_host("append s --exclusive").status.success().then_some(());
    await_value("the stream", is_free).unwrap();
    holder.0.kill().unwrap();
}

#[test]
fn a_quadratic_pattern_is_an_error_and_other_flows_go_on() {
    let fleet = fleet(1, "durability = 'memory'");
    let flow = "name = 'f'\n[operators]
        in = { kind = 'source', stream = 's', format = 'text' }
        found = { kind = 'map', input = 'in', to = \"record.findAll('[a-z0-9]+@[a-z]+|[0-9]').size()\" }
        out = { kind = 'sink', input = 'found', stream = 'sizes' }";
    fleet.start_flow(flow).unwrap();
    fed(&fleet, "append s", format!("{}\na@b 12\n", "7".repeat(30_000)));
    fleet.drain("f").unwrap();
    assert_eq!(fleet.done("read sizes").unwrap(), "3\n");
    assert!(fleet.done("read f.errors").unwrap().contains("million steps"));
}
