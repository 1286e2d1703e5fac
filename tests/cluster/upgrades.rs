//! Nodes of different levels in one cluster. `level_max` makes this binary stand in for an earlier release.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal::{self, SIGKILL, SIGTERM};
use tailrace_client::{Client, Transport};
use tailrace_harness::{Fleet, Load, PATIENCE, TableLoad};
use tailrace_nic::dial;
use tailrace_nic::tls::Credentials;
use tailrace_wire::handshake::Hello;
use tailrace_wire::message::{CheckTail, Refused, Tail};
use tailrace_wire::{Endpoint, Frames, Level, Message, NodeId, Refusal, Service};
use zerocopy::IntoBytes;

use crate::members::{Feeder, assert_counted};
use crate::support::*;

fn give_release(fleet: &mut Fleet, level: u16) {
    fleet.settings = format!("durability = 'disk'\nlevel_max = {level}");
    fleet.configure(&fleet.ids()).unwrap();
}

fn roll(fleet: &mut Fleet, node: u32, level: u16, signal: Signal) {
    fleet.end(&[node], signal).unwrap();
    give_release(fleet, level);
    fleet.start_nodes(&[node]).unwrap();
    let runs_it =
        |status: &tailrace_harness::Status| status.nodes[node as usize - 1].level == Some(level);
    fleet.await_status("the node's level", runs_it).unwrap();
    fleet.await_whole().unwrap();
}

#[test]
fn nodes_are_rolled_rolled_back_and_killed_under_load_and_no_client_sees_an_error() {
    let mut fleet = fleet(3, "durability = 'disk'\nlevel_max = 2");
    let clients = TRANSPORTS.map(|transport| fleet.client(transport).unwrap());
    let (load, rows) =
        (Load::start(clients.to_vec()).unwrap(), TableLoad::start(&clients, 200).unwrap());
    rows.table.create_index(&TableLoad::index("i")).unwrap();
    let feeder = Feeder::start(&fleet);
    let progress = || load.await_progress().and_then(|()| rows.await_progress()).unwrap();

    // Node 1 goes up and back, and node 2 is killed half way.
    for (node, level, signal) in
        [(1, 4, SIGTERM), (2, 4, SIGTERM), (1, 2, SIGTERM), (2, 4, SIGKILL), (3, 4, SIGTERM)]
    {
        roll(&mut fleet, node, level, signal);
        progress();
    }
    assert_fails(&fleet.run("cluster upgrade").unwrap(), 1, "node 1 cannot run level 4");
    roll(&mut fleet, 1, 4, SIGTERM);
    let status = fleet
        .await_status("the advice", |status| status.warns("tailrace cluster upgrade"))
        .unwrap();
    assert_eq!(status.level, 2);
    for placement in ["inline", "split"] {
        let refused =
            feed(&fleet, &format!("append s --header a=b --placement {placement}"), "early\n");
        assert_fails(&refused, 1, "run `tailrace cluster upgrade`");
    }
    let refused = feed(
        &fleet,
        "append mixed --json",
        "{\"value\": \"1\"}\n".repeat(3000) + "{\"value\": null}\n",
    );
    assert_fails(&refused, 1, "line 3001: ");
    assert_eq!(fleet.read("mixed").unwrap().len(), 3000);

    fleet.done("cluster upgrade --timeout 60s").unwrap();
    assert_eq!(fleet.await_whole().unwrap().level, 4);
    progress();
    fed(&fleet, "append s --header a=b", "late\n");
    assert_eq!(fleet.read("s").unwrap(), ["late"]);
    assert_counted(&fleet, feeder.end());
    let errors = [rows.judge().unwrap(), load.judge_among_others(&clients[1]).unwrap()].concat();
    assert!(errors.is_empty(), "{errors:?}");
}

#[test]
fn a_node_below_the_level_refuses_to_start_and_touches_nothing() {
    let mut fleet = fleet(3, "durability = 'disk'");
    assert_eq!(fleet.status().unwrap().level, Level::HIGHEST.0);
    fed(&fleet, "append s --header a=b", "kept\n");
    fleet.end(&[1], SIGKILL).unwrap();
    let before = fingerprint(&fleet.node_dir(1));
    give_release(&mut fleet, 2);
    let output = node(&fleet.config(), 1).output().unwrap();
    assert_fails(&output, 1, "the cluster is at level 4, and this node runs level 2 at most");
    assert_eq!(fingerprint(&fleet.node_dir(1)), before);

    give_release(&mut fleet, 4);
    fleet.start_nodes(&[1]).and_then(|()| fleet.await_whole()).unwrap();
    assert_eq!(fleet.read("s").unwrap(), ["kept"]);
}

#[test]
fn a_node_that_has_missed_the_upgrade_ends_when_it_hears_of_it() {
    let mut fleet = fleet(3, "durability = 'disk'");
    fleet.end(&[3], SIGKILL).unwrap();
    std::fs::remove_dir_all(fleet.node_dir(3)).unwrap();
    give_release(&mut fleet, 2);
    let output = node(&fleet.config(), 3).output().unwrap();
    assert_fails(&output, 1, "the cluster is at level 4, and this node runs level 2 at most");
    fed(&fleet, "append s --header a=b --timeout 60s", "goes on\n");
}

#[test]
fn a_newcomer_that_the_level_has_passed_is_not_added() {
    let mut fleet = fleet(3, "durability = 'disk'\nlevel_max = 2");
    [1, 2, 3].into_iter().for_each(|node| roll(&mut fleet, node, 4, SIGTERM));
    give_release(&mut fleet, 2);
    let newcomer = fleet.start_newcomer(&[1, 2, 3]).unwrap();
    fleet.done("cluster upgrade --timeout 60s").unwrap();
    let added = fleet.run(&format!("cluster add-node {} --timeout 2s", fleet.address(newcomer)));
    assert_fails(&added.unwrap(), 1, "nothing was changed");
    assert_eq!(fleet.await_whole().unwrap().nodes.len(), 3);
}

#[test]
fn a_request_of_a_later_level_gets_an_error_and_keeps_its_link() {
    let (fleet, credentials) = (fleet(1, "durability = 'disk'"), Credentials::default());
    let map = dial::status(fleet.address(1), &credentials, PATIENCE).unwrap().map;
    let sequencer = Endpoint { node: NodeId(1), service: Service::Sequencer };
    let hello = Hello::new(map.cluster, sequencer, None).offering(Level::LOWEST..=Level(9));
    let mut link = dial::tcp(fleet.address(1), &hello, &credentials, PATIENCE).unwrap().socket;
    link.set_nonblocking(false).unwrap();
    let mut ask = |kind: u16| {
        let (view, body) = (map.state.view.number, [0; size_of::<CheckTail>()]);
        let length = 16 + body.len() as u32;
        link.write_all(
            &[length.as_bytes(), kind.as_bytes(), &[0; 2], view.as_bytes(), &body].concat(),
        )
        .unwrap();
        loop {
            let mut answer = vec![0; 4];
            link.read_exact(&mut answer).unwrap();
            answer.resize(u32::from_le_bytes(answer[..].try_into().unwrap()) as usize, 0);
            link.read_exact(&mut answer[4..]).unwrap();
            let frame = Frames(&answer).next().unwrap().unwrap();
            if [Refused::KIND, Tail::KIND].contains(&frame.kind) {
                return (frame.kind == Refused::KIND)
                    .then(|| frame.head::<Refused>().unwrap().code);
            }
        }
    };
    assert_eq!(ask(999), Some(Refusal::Unknown.code()));
    assert_eq!(ask(CheckTail::KIND), None);
}

#[test]
fn the_handshake_of_release_0_1_0_is_refused_by_name_in_both_directions() {
    let fleet = fleet(1, "durability = 'disk'");
    let (mut link, mut answer) = (TcpStream::connect(fleet.address(1)).unwrap(), Vec::new());
    link.write_all(&[&b"TAILRACE\x01\0\0\0\x01"[..], &[0; 51]].concat()).unwrap();
    link.read_to_end(&mut answer).unwrap();
    assert!(
        text(&answer).ends_with("and the caller 1 to 1. Give the caller a later release"),
        "{}",
        text(&answer)
    );

    let released = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = released.local_addr().unwrap().to_string();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut link = released.accept().unwrap().0;
            link.read_exact(&mut [0; 64]).unwrap();
            link.write_all(b"TAILRACE\x01\0\0\0\x01\0\0\0\0\0\0\0").unwrap();
        });
        let error = Client::builder(&address).transport(Transport::Tcp).connect().unwrap_err();
        assert!(error.to_string().contains("Give the node a later release"), "{error}");
    });
}
