//! Real processes that are killed, paused, wiped and cut off under load, judged by the checkers.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use tailrace_client::{ErrorKind, Transport};
use tailrace_harness::{Fleet, Hosts, Load, Status, is_in_own_namespaces};

use crate::support::*;

/// With the fleet that it runs on.
struct Loaded {
    load: Load,
    fleet: Fleet,
}

impl Loaded {
    fn new(nodes: u32, settings: &str) -> Self {
        Self::on(
            fleet(nodes, settings),
            &[Transport::Tcp, Transport::Ring, Transport::Ring, Transport::Tcp],
        )
    }

    fn on(fleet: Fleet, transports: &[Transport]) -> Self {
        let load = Load::start(
            transports.iter().map(|&transport| fleet.client(transport).unwrap()).collect(),
        )
        .unwrap();
        load.await_progress().unwrap();
        Self { load, fleet }
    }

    /// Until appends go on, and none of `ids` has a role.
    fn await_eviction(&self, ids: &[u32]) -> Status {
        let is_out = |status: &Status| {
            let replicas = status.shards.iter().flat_map(|shard| &shard.replicas);
            !status.sequencers.iter().chain(replicas).any(|id| ids.contains(id))
        };
        self.load.await_progress().unwrap();
        self.fleet.await_status("the eviction", is_out).unwrap()
    }

    fn rejoin(&mut self, ids: &[u32]) {
        self.fleet.start_nodes(ids).unwrap();
        self.fleet.await_whole().unwrap();
        self.load.await_progress().unwrap();
    }

    /// Returns the kinds of the errors that clients saw.
    fn judge(self) -> Vec<ErrorKind> {
        self.load.await_progress().unwrap();
        let errors = self.load.judge(&self.fleet.client(Transport::Tcp).unwrap()).unwrap();
        self.fleet.await_whole().unwrap();
        let verified = self.fleet.run("verify").unwrap();
        assert!(verified.status.success(), "{}", text(&verified.stdout));
        errors.iter().map(|error| error.kind()).collect()
    }
}

const MODES: [&str; 2] = [
    "durability = 'memory'\nshards = 2\nquick_suspicion = true",
    "durability = 'disk'\nquick_suspicion = true\nzero_copy_send = true\npolled_io = true",
];

#[test]
fn each_node_of_three_is_killed_in_turn_and_rejoins_and_no_client_sees_an_error() {
    for settings in MODES {
        let mut loaded = Loaded::new(3, settings);
        for id in [1, 2, 3, 2, 1, 3] {
            loaded.fleet.end(&[id], SIGKILL).unwrap();
            loaded.await_eviction(&[id]);
            loaded.rejoin(&[id]);
        }
        assert_eq!(loaded.judge(), []);
    }
}

#[test]
#[ignore = "slow"]
fn two_nodes_of_five_are_killed_at_once_and_rejoin_and_no_client_sees_an_error() {
    for settings in MODES {
        let mut loaded = Loaded::new(5, settings);
        for round in 0..3 {
            let Status { leader, sequencers, controller, .. } = loaded.fleet.await_whole().unwrap();
            let controller = controller.filter(|&id| id != leader).unwrap_or(sequencers[1]);
            let ids =
                [[leader, sequencers[1]], [leader, controller], [sequencers[1], sequencers[2]]]
                    [round];
            loaded.fleet.end(&ids, SIGKILL).unwrap();
            loaded.await_eviction(&ids);
            loaded.rejoin(&ids);
        }
        assert_eq!(loaded.judge(), []);
    }
}

#[test]
fn recovery_each_node_is_paused_replaced_then_resumed() {
    let loaded = Loaded::new(3, MODES[0]);
    for id in [1, 3, 2] {
        loaded.fleet.signal(&[id], SIGSTOP).unwrap();
        loaded.await_eviction(&[id]);
        loaded.fleet.signal(&[id], SIGCONT).unwrap();
        loaded.fleet.await_whole().unwrap();
    }
    assert_eq!(loaded.judge(), []);
}

#[test]
fn a_silent_sequencer_is_replaced_while_its_node_still_counts_as_up() {
    let loaded =
        Loaded::new(3, "durability = 'disk'\nquick_suspicion = true\nfailure_timeout = '10s'");
    let has_free_controller =
        |status: &Status| status.controller.is_some_and(|id| id != status.leader);
    let silent = loaded.fleet.await_status("a controller", has_free_controller).unwrap().leader;
    loaded.fleet.signal(&[silent], SIGSTOP).unwrap();
    loaded.fleet.await_log(&format!("node {silent} keeps appends waiting")).unwrap();
    loaded.load.await_progress().unwrap();
    loaded.fleet.signal(&[silent], SIGCONT).unwrap();
    assert_eq!(loaded.judge(), []);
}

#[test]
fn recovery_each_node_in_turn_comes_back_with_an_empty_directory() {
    let mut loaded = Loaded::new(3, MODES[1]);
    for id in [3, 1, 2] {
        loaded.fleet.end(&[id], SIGKILL).unwrap();
        fs::remove_dir_all(loaded.fleet.node_dir(id)).unwrap();
        loaded.rejoin(&[id]);
    }
    assert_eq!(loaded.fleet.log().matches("joins as a new member").count(), 3);
    assert_eq!(loaded.judge(), []);
}

#[test]
fn in_disk_mode_all_nodes_are_killed_at_once_and_nothing_is_lost() {
    for nodes in [3, 1] {
        let mut loaded = Loaded::new(nodes, MODES[1]);
        let all = loaded.fleet.ids();
        for _ in 0..3 {
            loaded.fleet.end(&all, SIGKILL).unwrap();
            loaded.rejoin(&all);
        }
        assert_eq!(loaded.judge(), []);
    }
}

#[test]
fn in_memory_mode_a_clean_stop_of_all_loses_nothing_and_a_kill_leaves_a_reported_gap() {
    for nodes in [3, 1] {
        let mut loaded = Loaded::new(nodes, MODES[0]);
        let all = loaded.fleet.ids();
        loaded.fleet.end(&all, SIGTERM).unwrap();
        loaded.rejoin(&all);
        assert!(loaded.fleet.await_whole().unwrap().gaps.is_empty());
        for round in 0..2 {
            loaded.fleet.end(&all, SIGKILL).unwrap();
            loaded.fleet.start_nodes(&all).unwrap();
            let gap = &loaded.fleet.await_whole().unwrap().gaps[round];
            loaded.load.allow_gap(gap.from..gap.until);
            loaded.load.await_progress().unwrap();
        }
        let read = loaded.fleet.run("read 0").unwrap();
        assert!(
            read.status.success() && text(&read.stderr).matches("the log has a gap").count() == 2
        );
        let errors = loaded.judge();
        assert!(
            !errors.is_empty() && errors.iter().all(|&kind| kind == ErrorKind::Lost),
            "{errors:?}"
        );
    }
}

#[test]
fn a_member_that_never_returns_is_waited_for_until_accept_loss() {
    let mut loaded = Loaded::new(3, MODES[0]);
    assert_fails(
        &loaded.fleet.run("cluster accept-loss").unwrap(),
        1,
        "there is no loss to accept",
    );
    let gone = loaded.fleet.await_whole().unwrap().leader;
    loaded.fleet.signal(&[1, 2, 3], SIGSTOP).unwrap();
    loaded.fleet.end(&[1, 2, 3], SIGKILL).unwrap();
    loaded.fleet.start_nodes(&Vec::from_iter((1..=3).filter(|&id| id != gone))).unwrap();
    let asks =
        |status: &Status| status.trouble.as_ref().is_some_and(|text| text.contains("accept-loss"));
    assert!(loaded.fleet.await_status("the query", asks).unwrap().gaps.is_empty());

    let accepted = loaded.fleet.run("cluster accept-loss").unwrap();
    assert!(
        accepted.status.success() && text(&accepted.stderr).contains("are lost"),
        "{accepted:?}"
    );
    let gap = &loaded.await_eviction(&[gone]).gaps[0];
    loaded.load.allow_gap(gap.from..gap.until);
    loaded.rejoin(&[gone]);
    assert!(loaded.judge().iter().all(|&kind| kind == ErrorKind::Lost));
}

#[test]
fn partitions_between_hosts_break_no_promise_and_no_client_sees_an_error() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    let fleet =
        Fleet::start_on(Hosts::new(3).unwrap(), Path::new(BINARY), Path::new(SCRATCH), MODES[0]);
    let loaded = Loaded::on(fleet.unwrap(), &[Transport::Tcp; 3]);
    let hosts = loaded.fleet.hosts.as_ref().unwrap();
    for round in 0..4 {
        let is_settled =
            |status: &Status| status.controller.is_some_and(|id| !status.sequencers.contains(&id));
        let Status { view, sequencers, controller, .. } =
            loaded.fleet.await_status("the handover", is_settled).unwrap();
        let (leader, follower, controller) = (sequencers[0], sequencers[1], controller.unwrap());
        match round {
            // Clients still reach the old leader.
            0 => hosts.cut(leader, &[follower, controller]),
            1 => hosts.cut(controller, &[leader, follower]),
            2 => hosts.cut(leader, &[follower, controller, 0]),
            // The controller hears both.
            _ => hosts.cut(leader, &[follower]),
        }
        .unwrap();
        let is_met = |status: &Status| {
            status.view > view || round == 1 && status.controller.is_some_and(|id| id != controller)
        };
        loaded.fleet.await_status("a change", is_met).unwrap();
        loaded.load.await_progress().unwrap();
        hosts.heal().unwrap();
        loaded.fleet.await_whole().unwrap();
    }
    assert_eq!(loaded.judge(), []);
}
