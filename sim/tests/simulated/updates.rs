//! Updates of flows, with markers and without.

use tailrace_flow::{Tuning, admin};
use tailrace_flow_plan::Method;
use tailrace_sim::flows::{self, Written};
use tailrace_sim::{Failure, MS, Shape, World};
use tailrace_wire::Durability::Memory;
use tailrace_wire::probe::{Bug, set_bug};

const UPDATES: u32 = 100;
const BATCH: u32 = 60;
const ONE: &str = "kind = 'map', to = '[record, 0]'";
const TWO: &str = "kind = 'flat-map', to = '[[record, 0], [record, 1]]'";

/// Each version has another name for the field between `pack` and `unpack`.
fn file(first: &str, version: u32) -> String {
    format!(
        "name = 'f'\n[operators]
         in = {{ kind = 'source', stream = 'a' }}
         first = {{ input = 'in', {first} }}
         pack = {{ kind = 'map', input = 'first', to = '{{\"f{version}\": record}}', parallelism = 2 }}
         unpack = {{ kind = 'map', input = 'pack', to = 'record.f{version} + [{version}]', parallelism = 3 }}
         out = {{ kind = 'sink', input = 'unpack', stream = 'f.out' }}"
    )
}

/// Each output is an id, a copy's number and a version.
fn change_schemas(first: &'static str, bug: Option<Bug>) -> (Vec<[u32; 3]>, Written) {
    set_bug(bug);
    let mut world = World::new(Shape::new(Memory, 1), 1);
    world.add_workers(Tuning {
        pack_bytes: 30,
        entry_bytes: 1,
        window_bytes: 100,
        slice_units: 1,
        ..Tuning::default()
    });
    let client = world.add_patient_client();
    world
        .perform(client, "it starts", async move |log| flows::start(log, &file(first, 1)).await)
        .unwrap();
    for turn in 0..UPDATES {
        let update = world.perform(client, "it is updated", async move |log| {
            let ids = Vec::from_iter((turn * BATCH..(turn + 1) * BATCH).map(|id| id.to_string()));
            flows::append(log, "a", &ids).await?;
            let program =
                flows::update(log, &file(first, turn + 2), Method::Fries, turn + 1).await?;
            admin::await_update(log, &program.unwrap(), 5000 * MS).await
        });
        update.unwrap();
    }
    let written =
        world.perform(client, "it drains", async |log| flows::drain(log, "f").await).unwrap();
    let mut output =
        Vec::from_iter(written.output.iter().map(|text| serde_json::from_str(text).unwrap()));
    output.sort();
    (output, written)
}

#[test]
fn two_parallel_operators_change_their_schema_together_behind_a_backlog() {
    for (first, copies) in [(ONE, 1), (TWO, 2)] {
        let (output, written) = change_schemas(first, None);
        assert_eq!(written.errors, [""; 0]);
        let expected = (0..UPDATES * BATCH).flat_map(|id| (0..copies).map(move |copy| [id, copy]));
        assert!(output.iter().map(|its| [its[0], its[1]]).eq(expected));
        assert!(
            output.chunks(copies as usize).all(|its| its.iter().all(|copy| copy[2] == its[0][2]))
        );
        let overtaken = output.iter().filter(|[id, _, version]| *version > id / BATCH + 1).count();
        assert!(overtaken > output.len() / 10, "{overtaken}");
    }
}

#[test]
fn without_markers_records_meet_both_schemas() {
    for first in [ONE, TWO] {
        let (_, written) = change_schemas(first, Some(Bug::NoMarkers));
        assert!(
            written.errors.iter().any(|error| error.contains("\"unpack\"")),
            "{:?}",
            written.errors
        );
    }
}

#[test]
fn the_checker_of_random_graphs_notices_that_markers_are_missing() {
    let judge = |seed, bug| {
        set_bug(bug);
        let mut world = World::new(Shape::new(Memory, 1), seed);
        world.add_flows(flows::KINDS - 1, Some("passive"));
        for _ in 0..4 {
            world.run_for(500 * MS);
            world.rush_clients();
        }
        world.judge_flows()
    };
    let is_noticed = |&seed: &u64| matches!(judge(seed, Some(Bug::NoMarkers)), Err(Failure::Flow(why)) if why.contains("has met"));
    let seed = (0..100).find(is_noticed).expect("the checker has not noticed");
    assert_eq!(judge(seed, None), Ok(()));
}
