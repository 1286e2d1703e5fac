//! Disks, memory and rows that have more to take than they can.

use tailrace_client_machines::jobs::Job;
use tailrace_client_machines::{Failure, Terms};
use tailrace_sim::{Crash, Fault, MS, Shape};
use tailrace_tables_session::{
    RowVersion, TableAdmin, TableId, TableRequest, TableSpec, Tables, Write, Writing,
};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::Refusal;
use tailrace_wire::record::Draft;

use crate::scene::*;

const NODES: [usize; 3] = [LEADER, FOLLOWER, SPARE];

fn create_table(scene: &mut Scene, tablets: u16) -> TableId {
    let spec = TableSpec {
        name: "t".into(),
        key_field: None,
        tablets: Some(tablets),
        tablet_bytes: 1 << 30,
        ttl_ns: None,
    };
    let client = scene.client;
    scene
        .await_job(client, |session| TableAdmin::start(session, TableRequest::CreateTable(spec)))
        .unwrap()
        .unwrap();
    Tables::of(scene.state()).named("t").unwrap().id
}

/// Starts all at once, and returns their versions.
fn put_all(scene: &mut Scene, table: TableId, keys: impl Iterator<Item = u64>) -> Vec<RowVersion> {
    let client = scene.client;
    let mut writes = Vec::from_iter(keys.map(|key| {
        let write =
            Write { key: &key.to_be_bytes(), value: Some(&[7; 1000]), given: &[], condition: None };
        Writing::start(scene.session(client), table, write).unwrap()
    }));
    let mut versions = Vec::new();
    scene.await_that(|world| {
        while let Some(result) =
            writes.get_mut(versions.len()).and_then(|writing| writing.poll(world.session(client)))
        {
            versions.push(result.unwrap().unwrap());
        }
        versions.len() == writes.len()
    });
    versions
}

#[test]
fn writes_to_one_row_share_round_trips_and_keep_their_order() {
    let mut scene = Scene::new(Memory);
    let table = create_table(&mut scene, 1);
    put_all(&mut scene, table, 0..1);
    let mut timed = |keys: Vec<u64>| {
        let began = scene.now();
        assert!(put_all(&mut scene, table, keys.into_iter()).is_sorted());
        scene.now() - began
    };
    let (many, one) = (timed((0..1000).collect()), timed(vec![0; 1000]));
    assert!(one <= 2 * many, "{one} ns against {many}");
}

/// The nodes that are left are asked to load twice their budget.
#[test]
fn a_node_keeps_to_its_budget_when_it_is_given_a_tablet_too_many() {
    const BUDGET_BYTES: u64 = 1 << 20;
    let mut scene = Scene::new(Memory);
    let table = create_table(&mut scene, 3);
    scene.inflict(&Fault::LowMemory(NODES.into(), BUDGET_BYTES));
    scene.await_that(|world| world.is_whole());
    put_all(&mut scene, table, 0..2000);
    scene.crash(&[SPARE], Crash::Kill);
    scene.run_for(5000 * MS);
    scene.append(b"the log goes on");
    let used_bytes =
        [LEADER, FOLLOWER].map(|node| scene.control_status(node).unwrap().memory.used_bytes);
    assert!(used_bytes.iter().all(|&bytes| bytes < BUDGET_BYTES), "{used_bytes:?}");
}

#[test]
fn a_write_that_meets_a_full_copying_file_system_waits_for_room_and_nothing_is_lost() {
    let mut scene = Scene::new(Disk);
    scene.append(b"before");
    NODES.iter().for_each(|&node| scene.inflict(&Fault::FullOfCopies(node)));
    let boots = NODES.map(|node| scene.boot(node));
    let entry = scene.submit(b"meanwhile");
    scene.await_that(|world| world.control_status(LEADER).unwrap().disk_full);
    assert_eq!(scene.result(entry), None);
    NODES.iter().for_each(|&node| scene.heal(Fault::FullOfCopies(node)));
    scene.await_result(entry).unwrap();
    assert_eq!(scene.values(), [&b"before"[..], b"meanwhile"]);
    assert_eq!(NODES.map(|node| scene.boot(node)), boots);
}

#[test]
fn a_follower_that_is_full_of_refused_entries_lets_the_next_writer_go_on() {
    const ENTRIES: usize = 20;
    let mut shape = Shape::new(Disk, 1);
    shape.tuning.window_bytes = 256 << 10;
    let mut scene = Scene::of(shape);
    scene.inflict(&Fault::FullDisk(SPARE));
    scene.append_until_disk_full();

    // The first burst fills the follower, and the second fills its writer's link to it.
    let [_, last] = [1, 2].map(|byte| {
        scene.switch_client(None, 1000);
        let (client, writer, value) = (scene.client, scene.writer, vec![byte; 100_000]);
        let [first, .., last] = [(); ENTRIES].map(|()| {
            let drafts = [Draft::new(scene.stream, None, &value)].into_iter();
            scene.session(client).submit(writer, drafts, Terms::default()).unwrap().unwrap().entry
        });
        assert_eq!(scene.await_result(first).unwrap_err().0, Failure::Refused(Refusal::DiskFull));
        last
    });

    scene.heal(Fault::FullDisk(SPARE));
    scene.await_that(|world| !world.control_status(SPARE).unwrap().disk_full);
    scene.run();
    let (client, writer) = (scene.client, scene.writer);
    scene.session(client).resume(writer);
    scene.await_result(last).unwrap();
    assert_eq!(scene.values().iter().filter(|value| value[0] == 2).count(), ENTRIES);
}
