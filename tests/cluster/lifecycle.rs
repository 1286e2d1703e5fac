//! Founding, stopping and starting.

use std::fs;
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use nix::sys::signal::Signal;
use tailrace_client::{Draft, Read};
use tailrace_harness::{Cluster, Process, await_value, is_in_own_namespaces, signal};

use crate::support::*;

fn await_end(cluster: &Cluster, id: u32) {
    await_value("the node to end", || {
        cluster.log().contains(&format!("node {id} has ended")).then_some(())
    })
    .unwrap();
}

#[test]
fn writers_and_readers_carry_on_through_clean_restarts_of_each_node_and_of_all() {
    for flags in ["--durability memory --shards 2", "--durability disk --shards 2 --cores 2"] {
        let mut cluster = start(flags);
        let (stop, acknowledged) = (&AtomicBool::new(false), &[0, 0].map(AtomicU64::new));
        let clients = TRANSPORTS.map(|transport| cluster.client(transport).unwrap());
        let await_progress = || {
            let goals = acknowledged.each_ref().map(|count| count.load(Ordering::Relaxed) + 2000);
            let reached = || {
                acknowledged
                    .iter()
                    .zip(goals)
                    .all(|(count, goal)| count.load(Ordering::Relaxed) >= goal)
            };
            await_value("appends to go on", || reached().then_some(())).unwrap();
        };
        thread::scope(|scope| {
            for (client, count) in clients.iter().zip(acknowledged) {
                let stream = client.create_stream(&client.transport().to_string()).unwrap();
                let mut reader = client.read(Read::stream(&stream).follow()).unwrap();
                let mut writer = client.writer().unwrap();
                scope.spawn(move || {
                    for number in (0u64..5_000_000).take_while(|_| !stop.load(Ordering::Relaxed)) {
                        let pending =
                            writer.submit(&[Draft::new(&stream, &number.to_le_bytes())]).unwrap();
                        if number % 50 == 49 {
                            pending.wait().unwrap();
                            count.store(number, Ordering::Relaxed);
                        }
                    }
                    writer.append(&stream, b"").unwrap();
                });
                scope.spawn(move || {
                    for number in 0u64.. {
                        match reader.receive().unwrap().unwrap().value() {
                            [] => return assert!(number > count.load(Ordering::Relaxed)),
                            value => assert_eq!(value, number.to_le_bytes()),
                        }
                    }
                });
            }
            await_progress();
            cluster.stop().unwrap();
            let start_node = |id| Process::spawn(&mut node(&config_of(&cluster), id)).unwrap();
            let mut nodes = [1, 2, 3].map(start_node);
            for id in [2, 3, 1] {
                await_progress();
                assert!(nodes[id as usize - 1].stop().unwrap().success());
                nodes[id as usize - 1] = start_node(id);
            }
            await_progress();
            stop.store(true, Ordering::Relaxed);
            nodes
        });
    }
}

#[test]
fn under_dev_a_dead_node_stays_dead_until_the_next_start() {
    let mut cluster = in_memory();
    run(&cluster, "append s", b"kept\n");
    assert_eq!(run(&cluster, "read s", b""), b"kept\n");
    signal(cluster.pids().unwrap()[2], Signal::SIGKILL).unwrap();
    await_end(&cluster, 3);
    assert_eq!(json_lines(&run(&cluster, "status --json", b""))[0]["nodes"][2]["state"], "down");
    assert_eq!(run(&cluster, "read s --transport tcp", b""), b"kept\n", "the other replica serves");

    cluster.stop().unwrap();
    cluster.resume(&[]).unwrap();
    assert_eq!(
        (cluster.pids().unwrap().len(), run(&cluster, "read s", b"")),
        (3, b"kept\n".into())
    );
}

#[test]
fn what_was_fixed_at_founding_cannot_be_changed() {
    let mut cluster = in_memory();
    cluster.stop().unwrap();
    assert_fails(
        &cluster.dev_command().args(["--shards", "2"]).output().unwrap(),
        1,
        "3 nodes, 1 shard and memory",
    );
    let (changed, config) =
        (cluster.dir.path().join("changed.toml"), fs::read_to_string(config_of(&cluster)).unwrap());
    for (from, to, expected) in [
        ("\"memory\"", "\"disk\"", "has durability `memory`, not `disk`"),
        ("faults = 1", "faults = 0", "has `faults = 1`, not 0"),
        ("node-1", "node-2", "holds the data of node 2, not 1"),
        ("node-1", ".", "A new node needs an empty directory"),
    ] {
        fs::write(&changed, config.replace(from, to)).unwrap();
        assert_fails(&node(&changed, 1).output().unwrap(), 1, expected);
    }
    cluster.resume(&["--cores", "2"]).unwrap();
    assert_serves(&cluster);
}

#[test]
fn nodes_with_different_configs_found_no_cluster() {
    let cluster = unfounded();
    let (changed, config) = (cluster.dir.path().join("changed.toml"), config_of(&cluster));
    fs::write(&changed, fs::read_to_string(&config).unwrap().replace("\"memory\"", "\"disk\""))
        .unwrap();
    let _first = Process::spawn(node(&config, 1).stderr(std::process::Stdio::null())).unwrap();
    assert_fails(
        &node(&changed, 2).output().unwrap(),
        1,
        "node 1 has durability `memory`, not `disk`",
    );
}

#[test]
fn dev_listens_beyond_loopback_only_while_it_is_told_to() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    for line in ["link set lo up", "address add 10.1.2.3/32 dev lo"] {
        assert!(Command::new("ip").args(words(line)).status().unwrap().success());
    }
    let mut cluster = in_memory();
    let outer = format!("10.1.2.3:{}", cluster.ports.port(0));
    // A flag that is left out keeps its value.
    for (flags, is_open) in [
        (&[][..], false),
        (&["--listen", "0.0.0.0"], true),
        (&[], true),
        (&["--listen", "127.0.0.1"], false),
    ] {
        cluster.stop().unwrap();
        let warnings = |cluster: &Cluster| cluster.log().matches("has every right").count();
        let before = warnings(&cluster);
        cluster.resume(flags).unwrap();
        assert_eq!(TcpStream::connect(&outer).is_ok(), is_open, "{flags:?}");
        run(&cluster, "append lines", b"one");
        if is_open {
            await_value("the warning", || (warnings(&cluster) > before).then_some(())).unwrap();
            assert_eq!(http_get(&outer, "/health").0, 200);
        }
    }
}
