//! A flow under a team's name, where another token has more prefixes than the team's.

use tailrace_client::Transport;
use tailrace_client_machines::{Answer, Failure, Query};
use tailrace_flow::schema::{FlowRequest, Flows};
use tailrace_harness::Fleet;
use tailrace_wire::{Refusal, ServiceRequest};

use super::{client_with, copying, done_with, file_with, team_token};
use crate::access::ask;
use crate::support::*;

fn assert_update_is_refused(fleet: &Fleet, token: &str, source: &str) {
    let file = file_with(fleet, &copying("us/f", source, "stream = 'us/other'"));
    let output = run_with(fleet, token, &format!("flow update {file} --method restart"));
    assert_fails(&output, 1, "prefix");
}

/// As a client would send it that has filed no definition.
fn assert_bare_update_is_refused(fleet: &Fleet, token: &str) {
    let client = client_with(fleet, token, Transport::Tcp);
    let Ok(Answer::State(version)) = ask(&client, Query::CheckState) else { panic!("no state") };
    ask(&client, Query::AwaitState(version)).unwrap();
    let state = client.drive(|context| Some(context.session.cluster().clone()));
    let flow = Flows::of(&state).named("us/f").unwrap();
    let (id, from, to) = (flow.id, flow.revision, flow.revision.next());
    let update = FlowRequest::Update { id, from, to, gaps: 0, successors: None }.wrap();
    let answer = ask(&client, Query::Propose(state.revision, serde_json::to_vec(&update).unwrap()));
    assert_eq!(answer.err(), Some(Failure::Refused(Refusal::OutOfScope)));
}

#[test]
fn a_flow_that_reaches_past_a_token_can_be_seen_and_stopped_by_it_but_not_changed() {
    let fleet = fleet(1, GUARDED);
    let us = team_token(&fleet, "us", "--rights admin --prefix us/");
    for (name, prefixes) in [("all", ""), ("both", " --prefix us/ --prefix them/")] {
        let wider = team_token(&fleet, name, &format!("--rights admin{prefixes}"));
        let file = file_with(&fleet, &copying("us/f", "stream = 'us/in'", "stream = 'them/out'"));
        done_with(&fleet, &wider, &format!("flow start {file}"));
        assert_update_is_refused(&fleet, &us, "stream = 'us/in'");
        assert_bare_update_is_refused(&fleet, &us);
        for command in ["status", "drain", "stop", "resume", "delete"] {
            done_with(&fleet, &us, &format!("flow {command} us/f"));
        }
    }
}

#[test]
fn a_flow_keeps_its_makers_prefixes_whoever_updates_it() {
    let fleet = fleet(1, GUARDED);
    let us = team_token(&fleet, "us", "--rights admin --prefix us/");
    let both = team_token(&fleet, "both", "--rights admin --prefix us/ --prefix them/");
    let flow = |sink| file_with(&fleet, &copying("us/f", "stream = 'us/in'", sink));
    done_with(&fleet, &us, &format!("flow start {}", flow("stream = 'us/first'")));
    for (token, sink) in [(&both, "stream = 'us/second'"), (&us, "stream = 'us/third'")] {
        assert_update_is_refused(&fleet, token, "stream = 'them/in'");
        done_with(&fleet, token, &format!("flow update {} --method restart", flow(sink)));
    }
}
