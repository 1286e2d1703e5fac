//! Clusters on Soft-RoCE, in a guest. No time that is taken there means anything.

mod security;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{self, Command, Output};
use std::time::Instant;

use nix::sys::signal::Signal::SIGKILL;
use serde_json::Value;
use tailrace_client::{Client, Transport};
use tailrace_harness::guest::{self, SCRATCH, is_in_guest};
use tailrace_harness::{Fleet, Load, Status, await_value, text};
use tailrace_wire::handshake::{Denial, Hello, RING_SOCKET, Welcome};
use tailrace_wire::{ClusterId, Endpoint, NodeId, Service};
use zerocopy::IntoBytes;

const BINARY: &str = env!("CARGO_BIN_EXE_tailrace");

fn fleet(settings: &str) -> Fleet {
    let settings = format!(
        "durability = 'memory'\nfailure_timeout = '10s'\nquick_suspicion = false\n{settings}"
    );
    Fleet::start(Path::new(BINARY), Path::new(SCRATCH), 3, &settings).unwrap()
}

/// So that `auto` behaves as it does on another host.
fn hide_rings(fleet: &Fleet) {
    fleet
        .ids()
        .into_iter()
        .for_each(|id| fs::remove_file(fleet.node_dir(id).join(RING_SOCKET)).unwrap());
}

#[track_caller]
fn succeed(fleet: &Fleet, line: &str) -> Output {
    let output = fleet.run(&format!("{line} --timeout 60s")).unwrap();
    assert!(output.status.success(), "{line}: {}", text(&output.stderr));
    output
}

fn all_use(status: &Status, transport: &str) -> bool {
    status.nodes.iter().all(|node| node.transport.as_deref() == Some(transport))
}

/// The bytes that have passed the interface that all TCP here goes by.
fn loopback_bytes() -> u64 {
    fs::read_to_string("/sys/class/net/lo/statistics/tx_bytes").unwrap().trim().parse().unwrap()
}

fn packets() -> u64 {
    guest::counters().unwrap()["sent_pkts"]
}

fn judge(load: Load, fleet: &Fleet) {
    load.await_progress().unwrap();
    let errors = load.judge(&fleet.client(Transport::Tcp).unwrap()).unwrap();
    assert!(errors.is_empty(), "{errors:?}");
    succeed(fleet, "verify");
}

#[test]
#[ignore = "slow"]
fn a_file_goes_in_and_out_by_rdma_and_a_killed_sequencer_loses_nothing() {
    if !is_in_guest().unwrap() {
        return;
    }
    let mut fleet = fleet("transport = \"rdma\"\nshards = 2");
    let lines = (0..5000).map(|number| format!("{number} {}\n", "x".repeat(number % 700)));
    let file = lines.chain(["y".repeat(1 << 20) + "\n"]).collect::<String>();
    fs::write("/var/tmp/input", &file).unwrap();
    let before = (packets(), loopback_bytes());
    succeed(&fleet, "append file /var/tmp/input --transport rdma");
    assert!(succeed(&fleet, "read file --transport rdma").stdout == file.as_bytes());
    // To two sequencers, to a replica on another node, and back, in packets of up to 1 KiB.
    assert!(packets() - before.0 > 4 * file.len() as u64 / 1024);
    assert!(loopback_bytes() - before.1 < file.len() as u64 / 4);
    let status = text(&succeed(&fleet, "status --transport rdma").stdout);
    assert!(
        status.contains("reached by rdma") && status.matches(" rdma ").count() == 3,
        "{status}"
    );
    drop(fleet);

    fleet = self::fleet("transport = \"rdma\"");
    let clients = [Transport::Rdma, Transport::Ring, Transport::Rdma]
        .map(|transport| fleet.client(transport).unwrap());
    let load = Load::start(clients.into()).unwrap();
    for rank in [0, 1] {
        load.await_progress().unwrap();
        let victim = fleet.await_whole().unwrap().sequencers[rank];
        fleet.end(&[victim], SIGKILL).unwrap();
        load.await_progress().unwrap();
        fleet.start_nodes(&[victim]).unwrap();
    }
    fleet.await_whole().unwrap();
    judge(load, &fleet);
    assert_eq!(guest::counters().unwrap()["send_rnr_err"], 0);
}

/// A cluster and two clients under load, all on `auto` and all by RDMA.
fn loaded() -> (Fleet, [Client; 2], Load) {
    let fleet = fleet("");
    hide_rings(&fleet);
    let clients = [(); 2].map(|()| fleet.client(Transport::Auto).unwrap());
    let load = Load::start(clients.to_vec()).unwrap();
    await_rdma(&fleet, &clients, &load);
    (fleet, clients, load)
}

fn await_rdma(fleet: &Fleet, clients: &[Client], load: &Load) {
    fleet.await_status("RDMA between nodes", |status| all_use(status, "rdma")).unwrap();
    let have_rdma = || clients.iter().all(|client| client.transport() == Transport::Rdma);
    await_value("RDMA from clients", || have_rdma().then_some(())).unwrap();
    // The last links by TCP are closed within a tick.
    let is_carried = || {
        let before = packets();
        load.await_progress().unwrap();
        (packets() - before > 80).then_some(())
    };
    await_value("appends by RDMA", is_carried).unwrap();
}

#[test]
fn queue_pairs_that_break_under_load_give_way_to_tcp_and_come_back() {
    if !is_in_guest().unwrap() {
        return;
    }
    let (fleet, clients, load) = loaded();
    let Status { view, leader, nodes, .. } = fleet.status().unwrap();
    let pids = [nodes[leader as usize - 1].pid.unwrap(), process::id()];
    for (pid, cause) in pids.into_iter().zip(["queue pair", "error state"]) {
        guest::break_queue_pairs(pid).unwrap();
        let has_fallen_back = |client: &Client| {
            client.transport() == Transport::Tcp
                && client.fallback_reason().is_some_and(|text| text.contains(cause))
        };
        await_value("the fallback", || clients.iter().any(has_fallen_back).then_some(())).unwrap();
        load.await_progress().unwrap();
        await_rdma(&fleet, &clients, &load);
    }
    let log = fleet.log();
    assert!(log.contains("so TCP is used") && log.contains("works again"), "{log}");
    assert_eq!(fleet.status().unwrap().view, view);
    judge(load, &fleet);
}

#[test]
#[ignore = "slow"]
fn a_device_that_is_deleted_under_load_gives_way_to_tcp_until_it_is_back() {
    if !is_in_guest().unwrap() {
        return;
    }
    let (fleet, clients, load) = loaded();
    let view = fleet.status().unwrap().view;
    guest::delete_device().unwrap();
    load.await_progress().unwrap();
    assert!(clients.iter().all(|client| client.transport() == Transport::Tcp));
    let status = fleet.status().unwrap();
    assert!(status.nodes[status.leader as usize - 1].rdma_fault.is_some(), "{status:?}");

    let refused = fleet.run("check-tail --transport rdma").unwrap();
    let remedy = "this host has no RDMA device. If it has such a NIC, install rdma-core";
    assert!(
        refused.status.code() == Some(1) && text(&refused.stderr).contains(remedy),
        "{refused:?}"
    );
    let told = text(&succeed(&fleet, "check-tail").stderr);
    // A host without a device, where nobody has asked for RDMA, hears nothing of it.
    assert!(told.starts_with("using tcp: ") && !told.contains("RDMA"), "{told}");

    guest::add_device().unwrap();
    await_rdma(&fleet, &clients, &load);
    assert_eq!(fleet.status().unwrap().view, view);
    judge(load, &fleet);
}

#[test]
#[ignore = "slow"]
fn each_mistake_has_its_remedy_and_auto_goes_on_by_tcp() {
    if !is_in_guest().unwrap() {
        return;
    }
    let fleet = fleet("");
    hide_rings(&fleet);
    guest::add_isolated_device().unwrap();
    let limited = |line: &str| {
        let inner = fleet.command(line);
        let mut command = Command::new("prlimit");
        command.args("--memlock=65536 setpriv --bounding-set=-ipc_lock".split(' ')).arg(BINARY);
        command
            .args(inner.get_args())
            .envs(inner.get_envs().filter_map(|(key, value)| Some((key, value?))));
        command.output().unwrap()
    };
    for (flags, expected) in [
        ("--rdma-gid-index 9", "Leave the index unset, or choose from: rxe0 port 1 GID 0"),
        (
            "--rdma-gid-index 0",
            "cannot talk to GID 1 (192.0.2.1, RoCE v2). Set a GID index at each end",
        ),
        ("--rdma-device mlx5_0", "Leave them unset, or choose from: rxe0 port 1"),
        ("--rdma-mtu 4096", "the RDMA MTU of rxe0 port 1 is only 1024. Leave the MTU unset"),
        ("--rdma-device rxe1", "RDMA packets get no answer. Check that both ends' GIDs"),
        ("--rdma-port 1", "may lock only 64 KiB of memory. Raise `ulimit -l`"),
    ] {
        for (transport, status, start) in
            [("rdma", 1, "error: cannot use RDMA: "), ("auto", 0, "using tcp: ")]
        {
            let line = format!("check-tail --timeout 60s --transport {transport} {flags}");
            let output = if expected.contains("ulimit") {
                limited(&line)
            } else {
                fleet.run(&line).unwrap()
            };
            let told = text(&output.stderr);
            println!("{line}\n{told}");
            assert!(output.status.code() == Some(status) && told.starts_with(start), "{output:?}");
            assert!(told.contains(expected) && told.lines().count() == 1, "{told}");
        }
    }
    succeed(&fleet, "check-tail --transport rdma --rdma-mtu 256 --rdma-traffic-class 106");

    // A peer that says anything in place of its card is hung up on.
    let to = Endpoint { node: NodeId(1), service: Service::Sequencer };
    let flood = Welcome::encode(Err(&Denial::NoRdma("x".repeat(1 << 20))));
    for card in [Welcome::encode(Ok("{}")), flood, vec![0xff; 100]] {
        let mut stream = TcpStream::connect(fleet.address(1)).unwrap();
        stream.write_all(Hello::new(ClusterId(0xf1), to, None).by_rdma().as_bytes()).unwrap();
        let (_, mut answer) = (stream.write_all(&card), Vec::new());
        let _ = stream.read_to_end(&mut answer);
        assert!(answer.len() < 1000, "{}", answer.len());
    }
    succeed(&fleet, "check-tail --transport rdma");

    // A wrong GID in a node's config.
    let config = fleet.dir.path().join("cluster.toml");
    let sound = fs::read_to_string(&config).unwrap();
    let mut fleet = fleet;
    fleet.end(&[3], SIGKILL).unwrap();
    fs::write(&config, format!("transport = \"rdma\"\n{sound}rdma.gid_index = 9\n")).unwrap();
    let node =
        Command::new(BINARY).args(["node", "--id", "3", "--config"]).arg(&config).output().unwrap();
    assert!(
        node.status.code() == Some(1) && text(&node.stderr).contains("GID at index 9"),
        "{node:?}"
    );
    fs::write(&config, format!("{sound}rdma.gid_index = 9\n")).unwrap();
    fleet.start_nodes(&[3]).unwrap();
    fleet.await_whole().unwrap();
    let is_told = |status: &Status| {
        status.nodes[2].rdma_fault.as_ref().is_some_and(|text| text.contains("index 9"))
    };
    assert_eq!(
        fleet.await_status("the reason", is_told).unwrap().nodes[2].transport.as_deref(),
        Some("tcp")
    );
}

/// With `--nocapture` it prints the table that docs/rdma.md has.
#[test]
#[ignore = "slow"]
fn the_work_for_each_append_is_small_and_shrinks_with_more_in_flight() {
    const NAMES: [&str; 6] =
        ["sends", "inline_sends", "doorbells", "receives", "completions", "copies"];
    if !is_in_guest().unwrap() {
        return;
    }
    let fleet = fleet("transport = \"rdma\"");
    // A node adds its links' counts up only every second or two.
    let settled = || {
        let mut last = (Vec::new(), Instant::now());
        let poll = || {
            let counts = Vec::from_iter(
                fleet.status().ok()?.nodes.into_iter().map(|status| status.rdma_counts),
            );
            if counts != last.0 {
                last = (counts.clone(), Instant::now());
            }
            (last.1.elapsed().as_secs() >= 3).then_some(counts)
        };
        await_value("the counts to settle", poll).unwrap()
    };
    println!("| In flight | Process | {} |", NAMES.join(" | "));
    for (in_flight, count) in [(1, 2000), (64, 64_000)] {
        let before = settled();
        let line = format!(
            "bench append --transport rdma --json --duration 300s --in-flight {in_flight} --count {count}"
        );
        let report: Value = serde_json::from_slice(&succeed(&fleet, &line).stdout).unwrap();
        assert_eq!((&report["transport"], &report["records"]), (&"rdma".into(), &count.into()));
        let client = NAMES.map(|name| report["rdma_counts"][name].as_f64().unwrap());
        let nodes = (before.iter().zip(settled())).map(|(before, after)| {
            NAMES.map(|name| (after[name] - before[name]) as f64 / count as f64)
        });
        for (name, row) in ["Client", "Leader", "Follower", "Replica"]
            .iter()
            .zip([client].into_iter().chain(nodes))
        {
            println!(
                "| {in_flight} | {name} | {} |",
                row.map(|each| format!("{each:.3}")).join(" | ")
            );
        }
        let [sends, inline, doorbells, _, completions, _] = client;
        if in_flight == 1 {
            assert!(
                (2.0..2.1).contains(&sends) && inline > 0.99 * sends && completions < 2.4,
                "{client:?}"
            );
        } else {
            assert!(sends < 0.5 && doorbells < sends && completions < 0.5, "{client:?}");
        }
    }
}

#[test]
#[ignore = "slow"]
fn tune_applies_and_reverts_on_a_real_kernel() {
    if !is_in_guest().unwrap() {
        return;
    }
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tune/guest");
    let output = Command::new(script).env_remove("LD_PRELOAD").output().unwrap();
    assert!(text(&output.stdout).contains("ok: revert puts back"), "{}", text(&output.stderr));
}
