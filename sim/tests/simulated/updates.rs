//! Updates of flows, with markers and without.

use tailrace_flow::{Tuning, admin};
use tailrace_flow_plan::Method;
use tailrace_sim::flows::{self, Written};
use tailrace_sim::{MS, Shape, World};
use tailrace_wire::Durability::Memory;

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

/// Each record takes a commit, so backlogs form.
fn slowly(window_bytes: u64) -> World {
    let mut world = World::new(Shape::new(Memory, 1), 1);
    world.add_workers(Tuning {
        batch_bytes: 30,
        entry_bytes: 1,
        window_bytes,
        slice_units: 1,
        ..Tuning::default()
    });
    world
}

/// Each output is an id, a copy's number and a version.
fn change_schemas(first: &'static str) -> (Vec<[u32; 3]>, Written) {
    let mut world = slowly(100);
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
        let (output, written) = change_schemas(first);
        assert_eq!(written.errors, [""; 0]);
        let expected = (0..UPDATES * BATCH).flat_map(|id| (0..copies).map(move |copy| [id, copy]));
        assert!(output.iter().map(|record| [record[0], record[1]]).eq(expected));
        assert!(
            output
                .chunks(copies as usize)
                .all(|chunk| chunk.iter().all(|copy| copy[2] == chunk[0][2]))
        );
        let overtaken = output.iter().filter(|[id, _, version]| *version > id / BATCH + 1).count();
        assert!(overtaken > output.len() / 10, "{overtaken}");
    }
}

#[test]
fn no_record_of_a_random_graph_meets_two_versions() {
    for seed in 0..3 {
        let mut world = World::new(Shape::new(Memory, 1), seed);
        world.add_flows(flows::Kind::Versions, Some("passive"));
        for _ in 0..4 {
            world.run_for(500 * MS);
            world.rush_clients();
        }
        assert_eq!(world.judge_flows(), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_head_in_the_middle_of_a_firing_is_not_held_up_by_another_head() {
    let file = |version: u32| {
        format!(
            "name = 'f'\n[operators]
             in = {{ kind = 'source', stream = 'a', time = 'record / 3000', time_unit = 's' }}
             n = {{ kind = 'aggregate', input = 'in', key = 'record', window = '1s', values = {{ n = 'count()' }} }}
             sides = {{ kind = 'route', input = 'n', routes = {{ few = 'record.key == 0', most = true }} }}
             near = {{ kind = 'map', input = 'sides.few', to = '{version}' }}
             far = {{ kind = 'map', input = 'sides.most', to = '{version}', chain = false }}
             both = {{ kind = 'union', inputs = ['near', 'far'] }}
             last = {{ kind = 'map', input = 'both', to = '{version} - record' }}
             out = {{ kind = 'sink', input = 'last', stream = 'f.out' }}"
        )
    };
    let mut world = slowly(100);
    let client = world.add_patient_client();
    let written = world.perform(client, "it is updated", async move |log| {
        // The last record closes the window of all others.
        flows::append(log, "a", &Vec::from_iter((0..=3000).map(|key| key.to_string()))).await?;
        flows::start(log, &file(1)).await?;
        while flows::read(log, "f.out").await?.is_empty() {
            log.pause(MS).await;
        }
        let program = flows::update(log, &file(2), Method::Fries, 1).await?;
        assert!(flows::read(log, "f.out").await?.len() < 2900);
        admin::await_update(log, &program.unwrap(), 5000 * MS).await?;
        flows::drain(log, "f").await
    });
    assert_eq!(written.unwrap().output, ["0"; 3001]);
}

#[test]
fn a_record_of_an_idle_source_does_not_become_late_behind_a_marker() {
    let file = |version: u32| {
        format!(
            "name = 'f'\n[operators]
             a = {{ kind = 'source', stream = 'a', time = 'record', idle = '300ms' }}
             b = {{ kind = 'source', stream = 'b', time = 'record', idle = 'never' }}
             many = {{ kind = 'flat-map', input = 'b', to = '{:?}', chain = false }}
             both = {{ kind = 'union', inputs = ['a', 'many'] }}
             n = {{ kind = 'aggregate', input = 'both', window = '1s', values = {{ n = 'count()' }}, state = 'keep' }}
             out = {{ kind = 'sink', input = 'n', stream = 'f.out' }}",
            [version; 5]
        )
    };
    let mut world = slowly(4 << 20);
    let client = world.add_patient_client();
    let written = world.perform(client, "it is updated", async move |log| {
        flows::start(log, &file(1)).await?;
        log.pause(1000 * MS).await;
        // The task of `many` is slower than its source, since it sends more.
        flows::append(log, "b", &Vec::from_iter((1..1000).map(|second| format!("{second}000"))))
            .await?;
        while admin::look(log, "f").await?.reports[1].backlog > 0 {
            log.pause(MS).await;
        }
        flows::update(log, &file(2), Method::Epoch, 1).await?;
        log.pause(2 * MS).await;
        flows::append(log, "a", &["990000".into()]).await?;
        assert!(flows::read(log, "f.out").await?.len() < 900);
        flows::drain(log, "f").await
    });
    assert_eq!(written.unwrap().errors, [""; 0]);
}
