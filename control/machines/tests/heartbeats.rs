//! A monitor takes heartbeats from the network, so none may make it panic.

use std::collections::VecDeque;

use proptest::prelude::*;
use serde_json::Value;
use tailrace_control_machines::*;
use tailrace_wire::Level;
use tailrace_wire::control::ServicesReport;
use tailrace_wire::control::*;
use tailrace_wire::*;

const NODES: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];

fn identity(node: NodeId) -> Identity {
    Identity {
        incarnation: Incarnation(node.0.into()),
        boot: Boot(node.0.into()),
        level_max: Level::HIGHEST,
    }
}

/// Roles that do at once whatever they are told, and have lost their state in the first view.
fn report(state: &ClusterState, installed: ViewNumber) -> RolesReport {
    let phase = if installed == state.attempt { Phase::Installed } else { Phase::Sealed };
    let (streams, position, stuck_on, disk_lag) = Default::default();
    let (promised, holding) = (state.attempt, Holding::Names);
    let sequencer = SequencerReport {
        relayed: None,
        phase,
        view: installed,
        promised,
        holding,
        streams,
        position,
        timestamp: Timestamp(1),
        batch: BatchNumber(0),
        pending: Default::default(),
        stored: Position(0),
        has_restarted: false,
        is_log_full: false,
        catalog: CatalogVersion(1),
        trims: CatalogVersion(1),
        awaited_shards: Vec::new(),
        oldest_ticket: None,
        queried_shards: Vec::new(),
        shortage: None,
        stuck_on,
        suspect: None,
        disk_lag,
    };
    let (shard, writing, has_holes, fed, highest_stream, full, damaged) = Default::default();
    let (end, timestamp) = (Position(9), Timestamp(1));
    let replica = ReplicaReport {
        shard,
        end,
        writing,
        has_holes,
        fed,
        highest_stream,
        timestamp,
        full,
        damaged,
        disk_lag,
    };
    RolesReport {
        version: state.version,
        sequencer: Some(sequencer),
        replicas: vec![replica],
        unreached: vec![(ShardId(0), 0)],
        has_jetstream: true,
        services: ServicesReport { cores: 1, ..ServicesReport::default() },
        ..RolesReport::default()
    }
}

fn numbers<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| numbers(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| numbers(field, found)),
        Value::Number(_) => found.push(value),
        _ => {}
    }
}

/// The third leads Raft.
fn monitors() -> [Monitor; 3] {
    let infos = NODES.map(|id| NodeInfo { id, address: String::new(), dir: "".into() });
    let map = ClusterMap::founding(ClusterId(1), Durability::Memory, infos.into(), 1, 1);
    let voters: Voters = NODES.map(|node| (node, identity(node).incarnation)).into();
    NODES.map(|node| {
        let log = LogEnd { term: Term(1), entries: 1 };
        let raft = RaftStatus {
            term: Term(1),
            leads: node == NodeId(3),
            log,
            electorates: vec![voters.clone()],
        };
        let mut monitor =
            Monitor::new(node, identity(node), &map, 1, Policy::default(), raft, Memo::default());
        NODES
            .iter()
            .filter(|&&other| other != node)
            .for_each(|&other| monitor.handle_link(other, Some(identity(other))));
        monitor
    })
}

/// Runs three monitors, and changes one number in some of their heartbeats. Returns the last state.
fn run(changes: &[(usize, usize, u64)]) -> ClusterState {
    let mut monitors = monitors();
    let (mut installed, mut heartbeats, mut count) = ([ViewNumber(0); 3], VecDeque::new(), 0);
    for round in 0..60 {
        for (index, monitor) in monitors.iter_mut().enumerate() {
            if round == 20 {
                installed[index] = ViewNumber(0);
            }
            monitor.handle_report(0, report(monitor.state(), installed[index]));
            monitor.handle_tick();
            while let Some(output) = monitor.poll(Now::default()) {
                assert!(heartbeats.len() < 10_000, "it never comes to rest");
                match output {
                    Output::Send(to, heartbeat) => {
                        heartbeats.push_back((NODES[index], to, heartbeat))
                    }
                    Output::Direct(Directive::Task(Task::Install { view, .. })) => {
                        installed[index] = view
                    }
                    Output::Raft(RaftRequest::Propose(term, _)) => {
                        monitor.handle_proposed(term, true, Now::default())
                    }
                    _ => {}
                }
            }
        }
        for (from, to, heartbeat) in heartbeats.drain(..) {
            let (mut value, mut found) = (serde_json::to_value(heartbeat).unwrap(), Vec::new());
            numbers(&mut value, &mut found);
            for &(_, which, number) in changes.iter().filter(|change| count % change.0 == 0) {
                let which = which % found.len();
                *found[which] = number.into();
            }
            count += 1;
            if let Ok(heartbeat) = serde_json::from_value(value) {
                let _ =
                    monitors[to.0 as usize - 1].handle_heartbeat(from, heartbeat, Now::default());
            }
        }
    }
    ClusterState::clone(monitors[2].state())
}

#[test]
fn unchanged_heartbeats_lead_to_a_view_and_then_to_a_gap() {
    let state = run(&[]);
    assert_eq!((state.view.number, state.gaps.len()), (ViewNumber(2), 1));
}

#[test]
fn a_controller_that_has_forgotten_a_commit_hears_of_it_from_a_monitor() {
    let (mut monitors, later) = (monitors(), std::sync::Arc::new(run(&[])));
    monitors[0].handle_committed(later.clone()).unwrap();
    for from in [2, 0, 2, 0] {
        let own = report(monitors[from].state(), ViewNumber(0));
        monitors[from].handle_report(0, own);
        while let Some(output) = monitors[from].poll(Now::default()) {
            if let Output::Send(to, heartbeat) = output {
                monitors[to.0 as usize - 1]
                    .handle_heartbeat(NODES[from], *heartbeat, Now::default())
                    .unwrap();
            }
        }
        // It takes office once it hears a majority.
        monitors[from].handle_tick();
    }
    assert_eq!(*monitors[2].state(), later);
}

#[test]
fn a_state_that_claims_the_view_which_is_being_installed_ends_that_attempt() {
    let state = run(&[(1, 49, 2), (1, 48, u32::MAX.into())]);
    assert!(state.check(&state).is_ok());
}

#[test]
fn a_state_whose_view_is_past_its_last_attempt_is_refused() {
    let state = run(&[(1, 52, 2), (5, 53, u64::MAX)]);
    assert!(state.view.number <= state.attempt);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn whatever_heartbeats_say_the_controller_makes_sound_states(
        changes in prop::collection::vec((1..8usize, 0..60usize, prop_oneof![0..5u64, Just(u64::MAX), Just(u64::from(u32::MAX))]), 1..4),
    ) {
        let state = run(&changes);
        prop_assert!(state.check(&state).is_ok());
    }
}
