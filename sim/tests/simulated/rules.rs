//! Appending, ordering and storing, rule by rule.

use tailrace_client_machines::{Answer, Failure, Fate, Query, ReadRange};
use tailrace_control_machines::Policy;
use tailrace_sim::Fault::{ClockStep, Hold, HungDisk, Pause, Reset};
use tailrace_sim::{Crash, MS, Shape};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::message::{AppendRefused, Probe, Store};
use tailrace_wire::*;
use tailrace_wire::{Endpoint, Service};

use crate::scene::*;

#[test]
fn an_append_is_complete_only_with_every_sequencers_ack() {
    for agent in [None, Some(LEADER)] {
        let mut scene = Scene::new(Memory);
        scene.switch_client(agent, 1000);
        let hold = Hold(FOLLOWER, agent.unwrap_or(scene.client));
        scene.inflict(&hold);
        let entry = scene.submit(b"a");
        assert_eq!(scene.result(entry), None);
        scene.heal(hold);
        scene.settle();
        assert_eq!(scene.result(entry), Some(Ok(())));
    }
}

#[test]
fn lazy_appends_complete_while_orders_are_held_back_and_nothing_is_exposed() {
    for durability in [Memory, Disk] {
        let mut scene = Scene::new(durability);
        let (client, writer) = (scene.client, scene.writer);
        scene.inflict(&Hold(LEADER, FOLLOWER));
        let (lazy, eager) = (scene.submit(b"a"), scene.submit_entry(&[b"b"], true));
        let tail = scene.session(client).ask(Query::CheckTail(StreamId::LOG));
        scene.run();
        assert_eq!((scene.result(lazy), scene.result(eager)), (Some(Ok(())), None));
        assert_eq!((scene.on_shards(), scene.session(client).take_answer(tail)), (0, None));

        scene.heal(Hold(LEADER, FOLLOWER));
        scene.settle();
        let outcome = scene.session(client).writer(writer).take_outcome(eager).unwrap();
        assert_eq!(
            (outcome.position, outcome.offset, scene.on_shards()),
            (Position(1), Offset(1), 2)
        );
        assert_eq!(
            scene.session(client).take_answer(tail),
            Some(Ok(Answer::Tail(Position(2), Offset(0)..Offset(2))))
        );
    }
}

#[test]
fn in_disk_mode_neither_an_entry_nor_its_duplicate_is_acknowledged_before_the_sync() {
    for sequencer in [LEADER, FOLLOWER] {
        let mut scene = Scene::new(Disk);
        scene.inflict(&HungDisk(sequencer));
        let entry = scene.submit(b"a");
        scene.world.inflict(&Reset(scene.client, Some(sequencer)));
        scene.run();
        assert_eq!((scene.result(entry), scene.on_shards()), (None, 0));
        scene.heal(HungDisk(sequencer));
        assert_eq!(scene.values(), [b"a"]);
        assert_eq!(scene.result(entry), Some(Ok(())));
    }
}

#[test]
fn in_disk_mode_an_order_is_final_only_once_it_is_in_every_journal() {
    for sequencer in [LEADER, FOLLOWER] {
        let mut scene = Scene::new(Disk);
        scene.submit(b"a");
        scene.inflict(&HungDisk(sequencer));
        scene.run();
        assert_eq!(scene.on_shards(), 0);
        scene.heal(HungDisk(sequencer));
        scene.settle();
        assert_eq!(scene.on_shards(), 1);
    }
}

#[test]
fn the_leader_orders_lazily_unless_a_reader_waits() {
    let mut scene = Scene::new(Memory);
    scene.submit(b"a");
    assert_eq!(scene.on_shards(), 0);
    scene.run_for(10 * MS);
    assert_eq!(scene.on_shards(), 1);

    let range = ReadRange {
        stream: scene.stream,
        from: Offset(1),
        until: Offset::MAX,
        tail: Position::MAX,
    };
    scene.world.session(scene.client).add_reader(range);
    scene.settle();
    scene.submit(b"b");
    assert_eq!(scene.on_shards(), 2);
}

#[test]
fn check_tail_needs_a_round_that_began_after_it() {
    let mut scene = Scene::new(Memory);
    scene.ask(Query::CheckTail(StreamId::LOG));
    scene.inflict(&Hold(FOLLOWER, LEADER));
    assert_eq!(scene.try_ask(Query::CheckTail(StreamId::LOG), 500 * MS), None);
}

#[test]
fn an_entry_is_admitted_only_after_the_one_before_it_and_only_in_its_view() {
    let mut scene = Scene::new(Memory);
    assert_eq!(scene.offer_append(LEADER, 1, 1, 2), [AppendRefused::KIND]);
    for other_view in [0, 2] {
        assert_eq!(scene.offer_append(LEADER, other_view, 1, 1).len(), 0);
    }
    assert_eq!(scene.values().len(), 0);
}

#[test]
fn a_follower_fetches_the_entries_that_it_lacks() {
    let mut scene = Scene::new(Disk);
    scene.submit(b"a");
    let hold = Hold(scene.client, FOLLOWER);
    scene.inflict(&hold);
    let entries = [scene.submit(b"b"), scene.submit(b"c")];
    assert_eq!(scene.values(), [b"a", b"b", b"c"]);
    scene.heal(hold);
    assert_eq!(scene.values().len(), 3);
    assert_eq!(scene.result(entries[1]), Some(Ok(())));
}

#[test]
fn a_follower_takes_nothing_from_a_link_older_than_one_that_has_closed() {
    let mut scene = Scene::new(Memory);
    let (client, follower) =
        (scene.client, Endpoint { node: id(FOLLOWER), service: Service::Sequencer });
    let old = scene.open_bare(client, follower, Some(id(LEADER)));
    let new = scene.offer(
        Some(LEADER),
        (FOLLOWER, Service::Sequencer),
        1,
        Probe { round: Round(0) },
        &[],
    );
    scene.session_and_outbox(client).1.close(new);
    scene.settle();
    let close = Action::CloseWriter(scene.writer, Ending::Asked);
    let mut payload = Vec::new();
    let order = close.encode(BatchNumber(99), Position(0), Timestamp(0), &mut payload);
    scene.session_and_outbox(client).1.send(old, ViewNumber(1), &order, &payload);
    scene.settle();
    assert_eq!(scene.refused_frames(), 0);
    scene.append(b"a");
    assert_eq!(scene.values(), [b"a"]);
}

#[test]
fn a_close_fences_its_writer_reports_its_last_entry_and_drops_its_leftovers() {
    let mut scene = Scene::new(Memory);
    scene.submit(b"a");
    let hold = Hold(scene.client, LEADER);
    scene.inflict(&hold);
    let late = scene.submit(b"b");
    scene.run();
    assert!(scene.held_bytes(FOLLOWER) > 0, "no timer drops a pending entry");

    let (client, writer) = scene.switch_client(None, 1000);
    for _ in 0..2 {
        assert_eq!(scene.ask(Query::CloseWriter(writer)), Answer::WriterClosed(EntryNumber(1)));
        scene.run();
    }
    assert_eq!(scene.held_bytes(FOLLOWER), 0);
    scene.heal(hold);
    (scene.client, scene.writer) = (client, writer);
    assert_eq!(
        scene.await_result(late),
        Err((Failure::Refused(Refusal::WriterClosed), Fate::Unknown))
    );
    assert_eq!(scene.values(), [b"a"]);
}

#[test]
fn an_outcome_is_kept_until_its_writer_has_it() {
    let mut scene = Scene::new(Memory);
    scene.submit(b"a");
    scene.world.inflict(&Hold(LEADER, scene.client));
    let entry = scene.submit_entry(&[b"b"], true);
    scene.run();
    scene.crash(&[LEADER], Crash::Kill);
    scene.await_result(entry).unwrap();
    let outcome = scene.world.session(scene.client).writer(scene.writer).take_outcome(entry);
    assert_eq!(outcome.unwrap().position, Position(1));
}

#[test]
fn a_follower_full_of_leftovers_still_follows_and_acknowledges() {
    let mut scene = Scene::new(Memory);
    let value = vec![0; 1 << 20];
    while scene.held_bytes(FOLLOWER) < 48 << 20 {
        scene.world.inflict(&Hold(scene.client, LEADER));
        scene.submit_entry(&[&value[..]; 4], false);
        scene.switch_client(None, 1000);
    }
    let entry = scene.submit(b"a");
    scene.run();
    assert_eq!(scene.result(entry), Some(Ok(())));
}

#[test]
fn entries_are_freed_only_when_every_replica_has_them_on_disk_and_until_then_writers_are_slowed() {
    let mut scene = Scene::new(Memory);
    scene.inflict(&HungDisk(SPARE));
    let (value, mut submitted) = (vec![0; 250_000], 0);
    while scene.world.session(scene.client).writer(scene.writer).has_room() {
        scene.submit(&value);
        submitted += 1;
        assert!(submitted * value.len() < 40 << 20, "the writer was never slowed");
    }
    assert!((32 << 20..34 << 20).contains(&scene.held_bytes(LEADER)));

    scene.heal(HungDisk(SPARE));
    scene.run();
    assert_eq!(scene.result(EntryNumber(submitted as u64)), Some(Ok(())));
    assert_eq!([LEADER, FOLLOWER].map(|node| scene.held_bytes(node)), [0, 0]);
}

#[test]
fn a_shard_takes_records_only_from_a_node() {
    let mut scene = Scene::new(Memory);
    let store = Store { version: StateVersion(0), previous: Position(0), progress: Position(0) };
    scene.offer(None, (SPARE, SHARD), 1, store, &[]);
    assert_eq!(scene.refused_frames(), 1);
}

#[test]
fn nothing_is_numbered_past_the_ceiling_until_it_rises() {
    let shape = Shape::new(Memory, 1);
    let mut scene =
        Scene::of(Shape { policy: Policy { ceiling_step: 4, ..shape.policy }, ..shape });
    scene.append(b"a");
    assert_eq!((scene.values().len(), scene.state().ceiling), (1, Position(4)));
    // The controller raises it.
    scene.inflict(&Pause(SPARE));
    (0..5).for_each(|_| scene.append(b"b"));
    assert_eq!(scene.try_ask(Query::CheckTail(StreamId::LOG), 200 * MS), None);
    scene.heal(Pause(SPARE));
    assert_eq!(scene.values().len(), 6);
}

#[test]
fn timestamps_never_fall_even_if_the_next_leaders_clock_is_behind() {
    let mut scene = Scene::new(Memory);
    scene.submit_entry(&[b"a"], true);
    (0..30).for_each(|_| scene.inflict(&ClockStep(FOLLOWER)));
    scene.crash(&[LEADER], Crash::Kill);
    scene.append(b"b");
    let (records, _) = scene.read();
    let elapsed_ns = records[1].0.timestamp.0.checked_sub(records[0].0.timestamp.0);
    assert!(elapsed_ns.unwrap() < 500 * MS);
}

#[test]
fn in_disk_mode_the_journal_alone_brings_back_all_that_was_acknowledged() {
    let mut scene = Scene::new(Disk);
    // A leftover that outlives several laps of the journal, and so lives in its checkpoints.
    scene.world.inflict(&Hold(scene.client, LEADER));
    scene.submit(b"leftover");
    let (slow, _) = scene.switch_client(None, 1000);
    let mut expected: Vec<_> = (0..300).map(|index| vec![index as u8; 100_000]).collect();
    expected.iter().for_each(|value| scene.append(value));
    scene.inflict(&tailrace_sim::Fault::ClientCrash(slow));
    scene.inflict(&tailrace_sim::Fault::Wipe(LEADER));
    scene.restart(&[LEADER, FOLLOWER, SPARE], Crash::PowerLoss);
    let mut values = scene.values();
    expected.push(b"leftover".into());
    values.sort_by_key(|value| value.len() < 100);
    assert!(values == expected);
}

#[test]
fn what_is_left_of_an_earlier_attempt_does_not_draw_the_outcomes() {
    let mut scene = Scene::new(Memory);
    scene.submit(b"a");
    scene.inflict(&Hold(FOLLOWER, LEADER));
    scene.world.inflict(&Reset(scene.client, Some(LEADER)));
    let entry = scene.submit_entry(&[b"b"], true);
    scene.run();
    assert_eq!(scene.offer_append(LEADER, 1, 1, 1).len(), 0);
    scene.heal(Hold(FOLLOWER, LEADER));
    scene.run();
    assert_eq!(scene.result(entry), Some(Ok(())));
}

#[test]
fn a_dead_clients_writer_expires_and_an_idle_one_goes_on_unharmed() {
    let mut scene = Scene::new(Memory);
    scene.append(b"a");
    let idle = scene.switch_client(None, 1000);
    scene.world.inflict(&Hold(scene.client, LEADER));
    scene.submit(b"leftover");
    scene.world.inflict(&tailrace_sim::Fault::ClientCrash(scene.client));
    scene.world.heal(Hold(scene.client, LEADER));
    scene.inflict(&Reset(idle.0, Some(LEADER)));
    scene.run_for(45_000 * MS);
    assert_eq!(scene.held_bytes(FOLLOWER), 0);

    (scene.client, scene.writer) = idle;
    scene.append(b"b");
    assert_ne!(scene.world.session(scene.client).writer(scene.writer).id(), scene.writer);
    assert_eq!(scene.values().last().unwrap(), b"b");
}
