//! Shards that a real cluster of NATS servers keeps.

use std::net::TcpListener;
use std::path::Path;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::Value;
use tailrace_client::{Read, Transport};
use tailrace_harness::{Fleet, Load, Nats, Ports, await_value};

use crate::support::*;

#[track_caller]
fn succeed(fleet: &Fleet, line: &str) -> Vec<u8> {
    let output = fleet.run(line).unwrap();
    assert!(output.status.success(), "{line}: {}{}", text(&output.stdout), text(&output.stderr));
    output.stdout
}

/// Three nodes whose only shards that take records are `count` on JetStream, and their streams.
fn on_jetstream(durability: &str, count: usize) -> (Fleet, Nats, Vec<String>) {
    let nats = Nats::start(Path::new(SCRATCH)).unwrap();
    let fleet = fleet(3, &format!("durability = \"{durability}\""));
    for _ in 0..count {
        succeed(&fleet, &format!("cluster add-shard --timeout 60s --jetstream {}", nats.urls()));
    }
    succeed(&fleet, "cluster retire-shard --timeout 60s 0");
    let status = json_lines(&succeed(&fleet, "status --json")).remove(0);
    let stream = |shard: usize| status["shards"][shard]["jetstream"]["stream"].as_str();
    let streams = (1..=count).map(|shard| stream(shard).unwrap().into()).collect();
    (fleet, nats, streams)
}

fn state_of(nats: &Nats, stream: &str, field: &str) -> u64 {
    nats.call("INFO", stream, "").unwrap()["state"][field].as_u64().unwrap()
}

/// The live records that each replica has, once it has stored all.
fn verified(fleet: &Fleet) -> Vec<u64> {
    let records = |row: &Value| row["records"].as_u64().unwrap();
    json_lines(&succeed(fleet, "verify --json --timeout 60s")).iter().map(records).collect()
}

fn append(fleet: &Fleet, input: &[u8]) {
    fed(fleet, "append s --timeout 60s", input);
}

fn restart(fleet: &mut Fleet) {
    fleet.end(&[1, 2, 3], SIGTERM).unwrap();
    fleet.start_nodes(&[1, 2, 3]).unwrap();
    fleet.await_whole().unwrap();
}

#[test]
fn two_jetstream_shards_keep_one_order_of_records_of_any_size_across_a_restart() {
    let (mut fleet, nats, streams) = on_jetstream("disk", 2);
    let largest = [vec![b'x'; 1 << 20], b"\n".into()].concat();
    let input = [sample(10_000), largest.repeat(2), sample(10_000)].concat();
    append(&fleet, &input);
    let records = verified(&fleet);
    assert!(records[..2] == [0, 0] && records[2] > 9000 && records[2] + records[3] == 20_002);
    for stream in &streams {
        let config = &nats.call("INFO", stream, "").unwrap()["config"];
        assert!(config["num_replicas"] == 3 && config["storage"] == "file", "{config}");
    }

    restart(&mut fleet);
    assert!(succeed(&fleet, "read s --transport ring") == input);
    assert!(succeed(&fleet, "read --transport tcp") == input);
    assert!(succeed(&fleet, "read s --from 10002") == sample(10_000));
}

#[test]
fn nothing_is_lost_when_a_nats_server_and_a_gateway_are_killed_under_load() {
    let (mut fleet, mut nats, streams) = on_jetstream("memory", 2);
    let load =
        Load::start(TRANSPORTS.map(|transport| fleet.client(transport).unwrap()).into()).unwrap();
    let await_pages = |nats: &Nats| {
        for stream in &streams {
            let goal = state_of(nats, stream, "last_seq") + 20;
            await_value("pages", || (state_of(nats, stream, "last_seq") > goal).then_some(()))
                .unwrap();
        }
    };
    await_pages(&nats);
    nats.kill(nats.leader_of(&streams[0]).unwrap()).unwrap();
    load.await_progress().unwrap();
    await_pages(&nats);

    let gateway = fleet.status().unwrap().shards[1].replicas[0];
    fleet.end(&[gateway], SIGKILL).unwrap();
    fleet.await_status("another gateway", |status| status.shards[1].replicas != [gateway]).unwrap();
    await_pages(&nats);
    fleet.start_nodes(&[gateway]).unwrap();
    load.await_progress().unwrap();

    let client = fleet.client(Transport::Tcp).unwrap();
    assert_eq!(load.judge(&client).unwrap().len(), 0);
    fleet.await_whole().unwrap();
    // Unlike a read, this takes nothing from a gateway's memory.
    assert_eq!(verified(&fleet).iter().sum::<u64>(), client.check_tail(None).unwrap());
}

#[test]
fn a_trim_purges_a_streams_prefix_and_a_page_that_goes_otherwise_is_reported() {
    let (mut fleet, nats, streams) = on_jetstream("disk", 1);
    let (stream, input) = (&streams[0], sample(20_000));
    append(&fleet, &input);
    verified(&fleet);
    let (bytes, last) = (state_of(&nats, stream, "bytes"), state_of(&nats, stream, "last_seq"));
    append(&fleet, &input);
    succeed(&fleet, "trim s --before 20000");
    await_value("the purge", || (state_of(&nats, stream, "first_seq") > last).then_some(()))
        .unwrap();
    assert_eq!(verified(&fleet)[2], 20_000);
    assert!(state_of(&nats, stream, "bytes") < bytes * 3 / 2);

    restart(&mut fleet);
    assert!(succeed(&fleet, "read s --from 20000") == input);
    assert_fails(&fleet.run("read s --from 5").unwrap(), 1, "20000");

    nats.call("PURGE", stream, r#"{"keep": 1}"#).unwrap();
    assert_fails(&fleet.run("verify").unwrap(), 1, "could not be verified");
    let client = fleet.client(Transport::Tcp).unwrap();
    restart(&mut fleet);
    let mut reader = client.read(Read::stream(&client.stream("s").unwrap()).from(20_000)).unwrap();
    assert!(reader.receive().err().unwrap().to_string().contains("damaged"));
}

#[test]
fn a_jetstream_shard_that_cannot_be_had_is_refused_with_its_reason() {
    let (cluster, ports) = (in_memory(), Ports::claim().unwrap());
    let _silent = TcpListener::bind(ports.address(1)).unwrap();
    for (url, status, expected) in [
        (format!("nats://{}", ports.address(0)), 1, "cannot create a stream at"),
        (format!("nats://{}", ports.address(1)), 1, "no server answers"),
        (format!("nats://me:secret@{}", ports.address(0)), 2, "no credentials"),
        (ports.address(0), 2, "nats://HOST:PORT"),
    ] {
        let line = format!("cluster add-shard --timeout 1s --jetstream {url}");
        let output = attempt(&cluster, &line, b"");
        assert_fails(&output, status, expected);
        assert!(!text(&output.stderr).contains("secret"));
    }
    assert_eq!(json_lines(&run(&cluster, "status --json", b""))[0]["shards"][1], Value::Null);
}

#[test]
fn a_lone_leaf_node_that_asks_for_tls_and_a_password_keeps_a_shard_and_no_client_sees_the_secret() {
    let ports = Ports::claim().unwrap();
    let (url, hub) =
        (format!("tls://{}", ports.address(0)), TcpListener::bind(ports.address(1)).unwrap());
    let login = "user = 'gateway'\npassword_file = 'password'\nca = 'certs/ca.pem'";
    let mut fleet = fleet(3, &format!("{GUARDED}\n[[jetstream]]\nservers = ['{url}']\n{login}"));
    let dir = fleet.dir.path().to_owned();
    let config = format!(
        "listen: {}\nserver_name: leaf\njetstream {{ store_dir: nats }}
         authorization {{ user: gateway, password: sesame }}
         tls {{ cert_file: certs/node-1.pem, key_file: certs/node-1.pem }}
         leafnodes {{ remotes: [{{ url: \"nats://{}\" }}] }}",
        ports.address(0),
        hub.local_addr().unwrap()
    );
    std::fs::write(dir.join("nats.conf"), config).unwrap();
    let mut server = Nats::command();
    server.args(["--config", "nats.conf", "--log", "nats.log"]).current_dir(&dir);
    let _server = tailrace_harness::Process::spawn(&mut server).unwrap();
    let is_ready = || {
        std::fs::read_to_string(dir.join("nats.log"))
            .ok()
            .filter(|text| text.contains("Server is ready"))
    };
    await_value("the server", is_ready).unwrap();

    let line = format!("cluster add-shard --timeout 60s --jetstream {url}");
    std::fs::write(dir.join("password"), "wrong\n").unwrap();
    assert_fails(&fleet.run(&line).unwrap(), 1, "authorization");
    std::fs::write(dir.join("password"), "sesame\n").unwrap();
    succeed(&fleet, &line);
    succeed(&fleet, "cluster retire-shard --timeout 60s 0");
    append(&fleet, &sample(2000));
    assert_eq!(verified(&fleet), [0, 0, 2000]);
    restart(&mut fleet);
    assert!(succeed(&fleet, "read s") == sample(2000));
    let raft_store = std::fs::read(fleet.node_dir(1).join("control-a")).unwrap();
    let shown = [text(&succeed(&fleet, "status --json")), text(&raft_store), fleet.log()];
    assert!(shown.iter().all(|text| !text.contains("sesame")));
}

#[test]
fn headers_null_values_and_timestamps_come_back_from_jetstream() {
    let (mut fleet, _nats, _) = on_jetstream("disk", 1);
    crate::extras::append_records(&fleet, "s");
    assert_eq!(verified(&fleet), [0, 0, 7]);
    restart(&mut fleet);
    crate::extras::assert_has_records(&fleet, "s");
}
