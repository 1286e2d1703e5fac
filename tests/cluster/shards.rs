//! Shards that are added and retired while real nodes serve.

use std::sync::mpsc;
use std::{fs, thread};

use nix::sys::signal::Signal::SIGKILL;
use tailrace_client::{Draft, Placement, Read, Transport};
use tailrace_harness::{Load, await_value};

use crate::support::*;

const RECORDS: usize = 100_000;

fn value(number: usize) -> Vec<u8> {
    format!("{number:0100}").into_bytes()
}

#[test]
#[ignore = "slow"]
fn a_shard_is_added_and_one_retired_during_a_load_of_100_000_records() {
    [Placement::Inline, Placement::Split].into_iter().for_each(change_shards_under_load);
}

fn change_shards_under_load(placement: Placement) {
    let mut cluster = start("--durability disk");
    let [ring, tcp] = TRANSPORTS.map(|transport| cluster.client(transport).unwrap());
    let stream = ring.create_stream("s").unwrap();
    let mut follower = tcp.read(Read::stream(&tcp.stream("s").unwrap()).follow()).unwrap();
    thread::scope(|scope| {
        scope.spawn(move || {
            for number in 0..RECORDS {
                assert_eq!(follower.receive().unwrap().unwrap().value(), value(number));
            }
        });
        // The writer goes on while each command runs, and ends only after the last.
        let (due, commands) = mpsc::sync_channel(0);
        let cluster = &cluster;
        scope.spawn(move || commands.iter().for_each(|line| drop(run(cluster, line, b""))));
        let mut writer = ring.writer().unwrap();
        writer.set_placement(placement);
        let mut pending = Vec::new();
        for number in 0..RECORDS {
            match number {
                20_000 => due.send("cluster add-shard").unwrap(),
                50_000 => due.send("cluster retire-shard 0").unwrap(),
                80_000 => due.send("status").unwrap(),
                _ => {}
            }
            pending.push(writer.submit(&[Draft::new(&stream, &value(number))]).unwrap());
            if pending.len() == 50 {
                pending.drain(..).for_each(|append| append.wait().unwrap());
            }
        }
    });

    let status = &json_lines(&run(&cluster, "status --json", b""))[0];
    let (old, new) = (&status["shards"][0], &status["shards"][1]);
    assert!(old["state"] == "retired" && new["state"] == "active", "{status}");
    let (from, until) = (new["from"].as_u64().unwrap(), old["until"].as_u64().unwrap());
    assert!(0 < from && from < until && until <= 80_000, "{status}");
    let sums = json_lines(&run(&cluster, "verify --json", b""));
    let [old, new] = [0, 2].map(|row| sums[row]["records"].as_u64().unwrap());
    assert!(old + new == RECORDS as u64 && (from..=until).contains(&old), "{sums:?}");

    cluster.stop().unwrap();
    cluster.resume(&["--shards", "1"]).unwrap();
    for transport in TRANSPORTS {
        let client = cluster.client(transport).unwrap();
        let read = values(&client, Read::stream(&client.stream("s").unwrap()));
        assert!(read.into_iter().eq((0..RECORDS).map(value)));
    }
    assert_serves(&cluster);
}

#[test]
fn every_promise_holds_while_shards_change_and_a_node_is_killed() {
    let mut fleet = fleet(3, "durability = \"memory\"");
    let load =
        Load::start(TRANSPORTS.map(|transport| fleet.client(transport).unwrap()).into()).unwrap();
    for line in ["add-shard", "add-shard --nodes 1,2", "retire-shard 1"] {
        load.await_progress().unwrap();
        let output = fleet.run(&format!("cluster {line}")).unwrap();
        assert!(output.status.success(), "{line}: {}", text(&output.stderr));
    }
    fleet.end(&[2], SIGKILL).unwrap();
    load.await_progress().unwrap();
    fleet.start_nodes(&[2]).unwrap();
    assert_eq!(load.judge(&fleet.client(Transport::Tcp).unwrap()).unwrap().len(), 0);
    fleet.await_whole().unwrap();
    fleet.done("verify").unwrap();
}

#[test]
fn verify_goes_on_through_changes_of_view() {
    let fleet = fleet(3, "durability = \"memory\"");
    fed(&fleet, "append numbers", numbers(0..1000));
    std::thread::scope(|scope| {
        let changes =
            scope.spawn(|| (0..12).for_each(|_| drop(fleet.done("cluster add-shard").unwrap())));
        while !changes.is_finished() {
            fleet.done("verify").unwrap();
        }
    });
}

#[test]
fn a_change_of_shards_that_cannot_be_made_names_its_reason() {
    let cluster = patient();
    for (line, status, expected) in [
        ("retire-shard 0", 1, "nothing was changed: shard 0 is the last that takes records"),
        ("retire-shard 7", 1, "there is no shard 7"),
        ("retire-shard x", 2, "invalid value"),
        ("add-shard --nodes 1", 1, "name 2 different nodes"),
        ("add-shard --nodes 1,4", 1, "no node 4"),
    ] {
        assert_fails(&attempt(&cluster, &format!("cluster {line}"), b""), status, expected);
    }
    let added = json_lines(&run(&cluster, "cluster add-shard --nodes 2,3 --json", b""));
    assert_eq!(added, [serde_json::json!({"id": 1, "from": 0, "replicas": [2, 3]})]);
    assert_eq!(run(&cluster, "cluster add-shard", b""), b"2\n");
    (0..2).for_each(|_| drop(run(&cluster, "cluster retire-shard 1", b"")));
    assert!(
        text(&run(&cluster, "status", b"")).contains("1      retired  native  0     0      2,3")
    );
}

#[test]
fn a_node_that_cannot_make_a_shards_directory_goes_on_and_makes_it_later() {
    let cluster = patient();
    let obstacle = cluster.dir.path().join("node-2/shard-1");
    fs::write(&obstacle, b"").unwrap();
    run(&cluster, "cluster add-shard --nodes 2,3", b"");
    await_value("a warning", || cluster.log().contains("tried again").then_some(())).unwrap();
    fs::remove_file(&obstacle).unwrap();
    await_value("the directory", || obstacle.is_dir().then_some(())).unwrap();
    let input = sample(1000);
    run(&cluster, "append s", &input);
    assert!(run(&cluster, "read s", b"") == input);
    run(&cluster, "verify", b"");
}

#[cfg(not(feature = "jetstream"))]
#[test]
fn a_build_without_jetstream_says_how_to_get_it() {
    let (cluster, ports) = (in_memory(), tailrace_harness::Ports::claim().unwrap());
    let line = format!("cluster add-shard --jetstream nats://{}", ports.address(0));
    assert_fails(&attempt(&cluster, &line, b""), 1, "--features jetstream");
}
