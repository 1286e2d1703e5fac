//! Tokens and keys that have lost their rights, and what a write token may not touch.

use std::io::{Read as _, Write};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use tailrace_client::{Client, Read};
use tailrace_client_machines::{Answer, Failure, Query};
use tailrace_harness::{Fleet, Hosts, PATIENCE, await_value, is_in_own_namespaces};
use tailrace_nic::dial;
use tailrace_wire::Service;
use tailrace_wire::handshake::Secret;
use tailrace_wire::message::{Append, AppendRefused};
use tailrace_wire::record::{Draft, encode_entry, set_origin};
use tailrace_wire::*;

use crate::security::{credentials, hello};
use crate::support::*;

const COPYING: &str = "name = 'f'\n[operators]
    in = { kind = 'source', stream = 's' }
    out = { kind = 'sink', input = 'in', stream = 'copy' }";

#[test]
fn a_revoked_token_stays_revoked_on_a_node_that_restarts_alone() {
    let mut fleet = fleet(3, GUARDED);
    let reader = token(&fleet, "read");
    fleet.done("token revoke read").unwrap();
    fleet.end(&fleet.ids(), SIGKILL).unwrap();
    for id in fleet.ids() {
        fleet.start_nodes(&[id]).unwrap();
        let line = format!("status --timeout 1s --cluster {}", fleet.address(id));
        let answer = || {
            Some(run_with(&fleet, &reader, &line))
                .filter(|output| !text(&output.stderr).contains("Connection refused"))
        };
        assert_fails(&await_value("the node", answer).unwrap(), 1, "does not know the token");
        fleet.end(&[id], SIGTERM).unwrap();
    }
}

#[test]
fn a_node_that_is_cut_off_stops_serving_a_token_that_is_revoked_meanwhile() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    let fleet = Fleet::start_on(Hosts::new(3).unwrap(), BINARY.as_ref(), SCRATCH.as_ref(), GUARDED)
        .unwrap();
    let secret = Secret::parse(&token(&fleet, "read")).unwrap();
    let reader = credentials(&fleet, None).with_token(secret);
    let connect =
        || dial::tcp(fleet.address(1), &hello(Service::Shard(ShardId(0)), None), &reader, PATIENCE);
    let mut open = connect().unwrap();

    fleet.hosts.as_ref().unwrap().cut(1, &[2, 3]).unwrap();
    let has_moved = || {
        let status = fleet
            .done(&format!("status --json --timeout 1s --cluster {}", fleet.address(2)))
            .ok()?;
        (json_lines(status.as_bytes())[0]["leader"] != 1).then_some(())
    };
    await_value("another leader", has_moved).unwrap();
    fleet.done(&format!("token revoke read --timeout 60s --cluster {}", fleet.address(2))).unwrap();
    assert!(connect().is_err_and(|error| error.to_string().contains("hears too few others")));
    open.socket.set_read_timeout(Some(PATIENCE)).unwrap();
    assert!(
        !open.read(&mut [0; 64]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    );
}

#[test]
fn a_write_token_cannot_touch_the_streams_of_tables_and_flows_or_append_as_a_restore() {
    let fleet = fleet(3, GUARDED);
    fed(&fleet, "append s", "1\n");
    fleet.start_flow(COPYING).and_then(|()| fleet.drain("f")).unwrap();
    fleet.done("table create t --key k --tablets 1").unwrap();
    fleet.done("table put t {\"k\":\"a\"}").unwrap();
    let secret = token(&fleet, "write");
    let client = fleet.builder().unwrap().token(&secret).connect().unwrap();
    let list = Query::ListStreams { after: StreamId::LOG, through: StreamId::MAX };
    let Ok(Answer::Streams { page, .. }) = ask(&client, list) else { panic!() };
    assert!(page.len() >= 5);
    let (view, credentials) = (ViewNumber(fleet.status().unwrap().view), credentials(&fleet, None));
    let credentials = credentials.with_token(Secret::parse(&secret).unwrap());
    for (listed, is_restored) in page.iter().map(|listed| (listed, false)).chain([(&page[0], true)])
    {
        let (stream, is_system) = (listed.facts.stream, listed.name.starts_with('_'));
        let Ok(Answer::WriterOpened(writer, ..)) = ask(&client, Query::OpenWriter) else {
            panic!()
        };
        let (mut records, mut frame) = (Vec::new(), Vec::new());
        encode_entry(&mut records, [Draft::new(stream, None, b"2")].into_iter(), false);
        if is_restored {
            assert!(!is_system);
            set_origin(&mut records, Default::default());
        }
        let head = Append {
            writer,
            attempt: Attempt(1),
            first: EntryNumber(1),
            confirmed: EntryNumber(0),
        };
        encode(&mut frame, view, &head, &records);
        let hello = hello(Service::Sequencer, None);
        let mut link = dial::tcp(fleet.address(1), &hello, &credentials, PATIENCE).unwrap();
        let mut answer = [0; 256];
        let count = link.write_all(&frame).and_then(|()| link.read(&mut answer)).unwrap();
        let kind = Frames(&answer[..count]).next().unwrap().unwrap().kind;
        let code = Frames(&answer[..count]).flatten().find(|_| kind == AppendRefused::KIND);
        let code = code.map(|frame| frame.head::<AppendRefused>().unwrap().code);
        assert_eq!(
            code,
            (is_system || is_restored).then_some(Refusal::NeedsAdmin.code()),
            "{}",
            listed.name
        );
    }
    fleet.done("table get t a").unwrap();
}

#[test]
fn a_removed_nodes_key_has_no_rights_even_on_a_node_that_has_just_started() {
    let mut fleet = fleet(4, GUARDED);
    let key = fleet.ca().with_file_name("node-4.pem");
    let create =
        format!("token create stolen --rights admin --node-key {} --timeout 1s", key.display());
    fleet.done("cluster remove-node 4 --timeout 60s").and_then(|_| fleet.await_end(4)).unwrap();
    assert_fails(&run_with(&fleet, "", &create), 1, "removed");

    fleet.end(&[1, 2, 3], SIGKILL).and_then(|()| fleet.start_nodes(&[1])).unwrap();
    let create = format!("{create} --cluster {}", fleet.address(1));
    let answer = || {
        Some(run_with(&fleet, "", &create))
            .filter(|output| !text(&output.stderr).contains("Connection refused"))
    };
    assert_fails(&await_value("the node", answer).unwrap(), 1, "removed");
}

#[test]
fn a_refused_command_changes_nothing_and_a_missing_stream_is_named() {
    let fleet = fleet(3, GUARDED);
    let writer = token(&fleet, "write");
    assert_fails(&run_with(&fleet, &writer, "stream create s --max-age 1h"), 1, "admin rights");
    assert_fails(&feed(&fleet, "append s --if-offset 5", "x\n"), 1, "no stream named \"s\"");
    assert_eq!(fleet.done("stream list --json").unwrap(), "");

    let client = fleet.client(TRANSPORTS[0]).unwrap();
    let gone = client.create_stream("gone").unwrap();
    client.delete_stream(&gone).unwrap();
    for error in [
        client.writer().unwrap().append(&gone, b"x").unwrap_err(),
        client.read(Read::stream(&gone)).unwrap_err(),
        client.check_tail(Some(&gone)).unwrap_err(),
        client.set_cursor(Some(&gone), "c", 0).unwrap_err(),
        client.trim(&gone, 0).unwrap_err(),
    ] {
        assert!(error.to_string().contains("the stream \"gone\" does not exist"), "{error}");
    }
}

#[test]
fn the_cursor_of_a_flow_cannot_be_deleted() {
    let fleet = fleet(1, "durability = 'memory'");
    fed(&fleet, "append s", "1\n");
    fleet.start_flow(COPYING).and_then(|()| fleet.drain("f")).unwrap();
    let held = || {
        let cursors = json_lines(fleet.done("cursor list --json").unwrap().as_bytes());
        cursors.into_iter().find(|cursor| cursor["stream"] == "s")
    };
    let line = format!("cursor delete {} --stream s", held().unwrap()["name"].as_str().unwrap());
    assert_fails(&fleet.run(&line).unwrap(), 1, "the cursor belongs to");
    fleet.done("flow delete f").unwrap();
    await_value("it to go with its flow", || held().is_none().then_some(())).unwrap();
}

pub fn ask(client: &Client, query: Query) -> Result<Answer, Failure> {
    let mut query = Some(query);
    let request = client.drive(|context| Some(context.session.ask(query.take()?)));
    client.drive(|context| context.session.take_answer(request))
}
