//! A node, its administration, a backup and a flow, all by library calls.

use std::fs;
use std::process::Command;

use tailrace_client::flows::FlowFile;
use tailrace_client::{Client, Read};
use tailrace_harness::{PATIENCE, Ports, await_value, is_in_own_namespaces};
use tailrace_node::{Node, Options};
use tempfile::TempDir;

use crate::support::*;

fn start_node(ports: &Ports, index: u16) -> (Node, Client, TempDir) {
    let (dir, address) = (tempfile::tempdir_in(SCRATCH).unwrap(), ports.address(index));
    let config = dir.path().join("cluster.toml");
    let text = format!(
        "cluster_id = '000000000000000{}'\ndurability = 'disk'\n[[node]]\nid = 1\naddress = '{address}'\ndir = 'data'",
        index + 1
    );
    fs::write(&config, text).unwrap();
    let node = Node::start(&config, 1, Options::default()).unwrap();
    let client =
        await_value("the node", || Client::builder(&address).timeout(PATIENCE).connect().ok())
            .unwrap();
    (node, client, dir)
}

#[test]
fn a_program_starts_nodes_runs_a_flow_and_moves_it_by_a_backup() {
    // A node sets its process's umask, so this runs in a process of its own.
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    assert!(Command::new("ip").args(words("link set lo up")).status().unwrap().success());
    let ports = Ports::claim().unwrap();
    let admin = |index| Client::builder(&ports.address(index)).timeout(PATIENCE).admin().unwrap();
    let append = |client: &Client, value: &[u8]| {
        client.writer().unwrap().append(&client.stream("in").unwrap(), value).unwrap();
        client.flow("sum").unwrap().drain().unwrap();
    };
    let (node, client, dir) = start_node(&ports, 0);
    let (file, backup) = (dir.path().join("sum.toml"), dir.path().join("backup"));
    let text = "name = 'sum'\n[operators]
        in = { kind = 'source', stream = 'in' }
        sum = { kind = 'aggregate', input = 'in', values = { sum = 'sum(record)' } }
        only = { kind = 'map', input = 'sum', to = 'record.sum' }
        out = { kind = 'sink', input = 'only', stream = 'out' }";
    fs::write(&file, text).unwrap();
    client.start_flow(FlowFile::read(&file, || Ok(client.clone())).unwrap()).unwrap();
    append(&client, b"2");
    admin(0).add_shard(&[], &[]).unwrap();
    admin(0).backup(&backup).unwrap();
    // Its lock and its port are free once it is dropped.
    drop(node);
    let start = || Node::start(&dir.path().join("cluster.toml"), 1, Options::default()).ok();
    await_value("a second start", start).unwrap().stop().unwrap();

    let (node, client, _dir) = start_node(&ports, 1);
    client.check_tail(None).unwrap();
    admin(1).restore(&backup).unwrap();
    append(&client, b"3");
    assert_eq!(values(&client, Read::stream(&client.stream("out").unwrap())), [b"2", b"5"]);
    node.stop().unwrap();
}
