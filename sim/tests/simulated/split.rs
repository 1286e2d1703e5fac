//! Split placement, rule by rule. In three nodes the shard's payload buffers are on the spare and the leader.

use tailrace_client_machines::{Answer, Failure, Paths, Query, ReadRange};
use tailrace_sim::Fault::{self, ClientCrash, FullDisk, Hold, Wipe};
use tailrace_sim::{Crash, MS, Party, Rare, Shape, World, take_counts};
use tailrace_ssd::FileId;
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::Service;
use tailrace_wire::catalog::Amendment;
use tailrace_wire::message::{Admitted, AppendRefused, Fence, Join};
use tailrace_wire::record::{Draft, Record, encode_entry};
use tailrace_wire::*;

use crate::scene::*;
use crate::shards::add_on;

const ALL: [Party; 3] = [LEADER, FOLLOWER, SPARE];

/// Its writer splits, and has every link that it needs.
fn splitting(shape: Shape) -> Scene {
    let mut scene = Scene::of(shape);
    scene.terms.split = true;
    scene.append(b"first");
    scene.run();
    take_counts();
    scene
}

/// Five nodes, with the only shard that takes records on two that run no sequencer.
fn apart(durability: Durability) -> (Scene, [Party; 2]) {
    let mut scene = Scene::of(Shape { nodes: 5, ..Shape::new(durability, 1) });
    scene.outcome(add_on(&[2, 3]));
    scene.retire_shard(0);
    scene.run_for(1000 * MS);
    scene.switch_client(None, 1000);
    scene.terms.split = true;
    scene.append(b"first");
    scene.run();
    take_counts();
    (scene, [2, 3])
}

fn count(branch: Rare) -> u64 {
    take_counts()[branch as usize]
}

fn is_drained(world: &mut World, nodes: usize) -> bool {
    (0..nodes).all(|node| world.held_bytes(node) == 0)
}

#[test]
fn a_split_append_needs_every_payload_buffer_and_every_sequencer_and_nothing_between_them() {
    for holds_payload in [true, false] {
        let (mut scene, [holder, _]) = apart(Memory);
        let hold = Hold(scene.client, if holds_payload { holder } else { scene.sequencers()[1] });
        let nodes = Vec::from_iter((0..5).flat_map(|from| (0..5).map(move |to| Hold(from, to))));
        nodes.iter().chain([&hold]).for_each(|fault| scene.inflict(fault));
        let entry = scene.submit(b"second");
        assert_eq!(scene.result(entry), None);
        scene.heal(hold);
        scene.settle();
        assert_eq!(scene.result(entry), Some(Ok(())));
        nodes.into_iter().for_each(|fault| scene.heal(fault));
        assert_eq!(scene.values(), [&b"first"[..], b"second"]);
    }
}

#[test]
fn a_client_that_dies_between_metadata_and_payload_holds_readers_up_only_for_the_wait() {
    for (durability, reached) in [(Memory, 0), (Memory, 1), (Disk, 0), (Disk, 1)] {
        let (mut scene, holders) = apart(durability);
        // Several die at once, and their waits do not add up.
        for _ in 0..3 {
            scene.append(b"alive");
            let client = scene.client;
            scene.switch_client(None, 1000);
            holders[reached..].iter().for_each(|&holder| scene.inflict(&Hold(client, holder)));
        }
        scene.terms.split = false;
        let (reader, began) = ((scene.client, scene.writer), scene.now());
        scene.terms.split = true;
        for (client, writer) in (reader.0 - 3..reader.0).zip(reader.1.0 - 3..) {
            (scene.client, scene.writer) = (client, WriterId(writer));
            scene.submit(b"dying");
            scene.inflict(&ClientCrash(client));
        }
        (scene.client, scene.writer, scene.terms.split) = (reader.0, reader.1, false);
        scene.append(b"behind");
        let values = scene.values();
        assert!(scene.now() - began < 240 * MS, "{}", scene.now() - began);

        // A payload that one payload buffer has is passed on. One that none has is a no-op.
        assert_eq!(
            (values.len(), &values[values.len() - 1][..]),
            (5 + 3 * reached, &b"behind"[..])
        );
        assert_eq!(count(Rare::NoOp), 3 - 3 * reached as u64);
    }
}

#[test]
fn a_payload_that_comes_after_its_verdict_is_not_acknowledged_and_is_sent_again_in_order() {
    let (mut scene, holders) = apart(Memory);
    let holds = holders.map(|holder| Hold(scene.client, holder));
    holds.iter().for_each(|hold| scene.inflict(hold));
    let slow = scene.submit_entry(&[b"slow"], true);
    scene.terms.split = false;
    let inline = scene.submit(b"inline");
    let first = scene.switch_client(None, 1000);
    scene.append(b"other");
    assert_eq!((scene.values().len(), count(Rare::NoOp)), (2, 1));

    (scene.client, scene.writer) = first;
    assert_eq!((scene.result(slow), scene.result(inline)), (None, None));
    holds.into_iter().for_each(|hold| scene.heal(hold));
    scene.await_result(inline).unwrap();
    assert_eq!(scene.values(), [&b"first"[..], b"other", b"slow", b"inline"]);
}

#[test]
fn an_outcome_that_a_client_has_missed_outlasts_the_expiry_of_its_writer() {
    for restarts in [false, true] {
        let (mut scene, holders) = apart(Disk);
        let (client, sequencers) = (scene.client, scene.sequencers());
        let deaf = Hold(sequencers[0], client);
        scene.inflict(&deaf);
        let ordered = scene.submit_entry(&[b"ordered"], true);
        scene.run();
        let holds = holders.map(|holder| Hold(client, holder));
        holds.iter().for_each(|hold| scene.inflict(hold));
        let slow = scene.submit(b"slow");
        scene.run_for(400 * MS);
        assert_eq!((scene.result(ordered), count(Rare::NoOp)), (None, 1));

        match restarts {
            true => scene.restart(&[0, 1, 2, 3, 4], Crash::PowerLoss),
            false => scene.inflict(&Fault::Reset(client, Some(sequencers[0]))),
        }
        holds.into_iter().chain([deaf]).for_each(|hold| scene.heal(hold));
        scene.await_result(slow).unwrap();
        let outcome = scene.world.session(client).writer(scene.writer).take_outcome(ordered);
        assert_eq!(outcome.unwrap().offset, Offset(1));
        assert_eq!(scene.values(), [&b"first"[..], b"ordered", b"slow"]);
    }
}

/// The leader has not heard of an acknowledged payload. One of its payload buffers has lost it, and the other
/// is out of reach for a time. Returns what the log then has.
fn lose_one_payload_buffer_and_cut_off_the_other(
    durability: Durability,
    meanwhile: fn(&mut Scene),
) -> usize {
    let (mut scene, [emptied, cut_off]) = apart(durability);
    let holds = [emptied, cut_off].map(|holder| Hold(holder, scene.sequencers()[0]));
    holds.iter().for_each(|hold| scene.inflict(hold));
    scene.append(b"acknowledged");
    scene.world.inflict(&ClientCrash(scene.client));
    let partition = Fault::partition(&[cut_off], 5);
    scene.inflict(&partition);
    scene.inflict(&Wipe(emptied));
    scene.start(emptied);
    holds.into_iter().for_each(|hold| scene.heal(hold));
    scene.run_for(8000 * MS);
    assert!(scene.trouble().contains("payload"), "{}", scene.trouble());
    meanwhile(&mut scene);
    scene.heal(partition);
    scene.switch_client(None, 1000);
    scene.values().len()
}

#[test]
fn an_acknowledged_append_is_never_a_no_op() {
    for durability in [Memory, Disk] {
        assert_eq!(lose_one_payload_buffer_and_cut_off_the_other(durability, |_| {}), 2);
    }
}

#[test]
fn a_node_that_the_leader_has_not_heard_of_does_not_answer_for_one_that_is_silent() {
    let answer_as_a_newcomer = |scene: &mut Scene| {
        let (writer, view) = (scene.writer, scene.state().view.number);
        let leader = (scene.sequencers()[0], Service::Sequencer);
        scene.client = scene.add_client(Paths { locals: Vec::new(), direct: true }, 1000);
        let join = Join { shard: 1, born: ViewNumber(0), torn: ViewNumber(0), freed: Position(0) };
        let link = scene.offer(Some(5), leader, view.0, join, &[]);
        scene.run();
        let client = scene.client;
        scene.session_and_outbox(client).1.send(link, view, &Fence { writer }, &[]);
        scene.run_for(1000 * MS);
    };
    assert_eq!(lose_one_payload_buffer_and_cut_off_the_other(Memory, answer_as_a_newcomer), 2);
}

#[test]
fn damage_to_a_spools_last_write_does_not_make_a_no_op_while_the_other_copy_is_down() {
    let (mut scene, [damaged, late]) = apart(Disk);
    let holds = [damaged, late].map(|holder| Hold(holder, scene.sequencers()[0]));
    holds.iter().for_each(|hold| scene.inflict(hold));
    scene.append(b"acknowledged");
    scene.world.inflict(&ClientCrash(scene.client));
    scene.crash(&[damaged, late], Crash::PowerLoss);
    holds.into_iter().for_each(|hold| scene.heal(hold));
    let (shard, spool) = (Service::Shard(ShardId(1)), FileId::Spool(1));
    let (_, bytes) =
        scene.files(damaged, shard).into_iter().find(|&(file, _)| file == spool).unwrap();
    let at = bytes.windows(12).position(|bytes| bytes == b"acknowledged").unwrap();
    scene.inflict(&Fault::Flip(damaged, shard, spool, at));
    scene.start(damaged);
    scene.run_for(8000 * MS);
    assert!(scene.trouble().contains("payload"), "{}", scene.trouble());
    scene.start(late);
    scene.switch_client(None, 1000);
    assert_eq!(scene.values(), [&b"first"[..], b"acknowledged"]);
}

#[test]
fn a_node_that_has_long_been_down_has_no_say_in_a_verdict() {
    let mut scene = splitting(Shape::new(Memory, 1));
    scene.crash(&[FOLLOWER], Crash::Kill);
    scene.run_for(1000 * MS);
    scene.append(b"second");
    let dying = (scene.client, scene.writer);
    scene.switch_client(None, 1000);
    let reader = std::mem::replace(&mut scene.client, dying.0);
    let view = scene.state().view.number;
    let (mut entry, mut stubs) = (Vec::new(), Vec::new());
    let draft = Draft::new(scene.stream, None, b"never sent");
    encode_entry(&mut entry, [draft].into_iter(), false);
    Record::parse(&entry).unwrap().encode_stub(&mut stubs, ShardId(0), view);
    scene.writer = dying.1;
    assert_eq!(scene.offer_records(LEADER, view.0, (9, 3), &stubs), [Admitted::KIND]);

    scene.crash(&[SPARE], Crash::Kill);
    scene.start(SPARE);
    scene.client = reader;
    assert_eq!(scene.values(), [&b"first"[..], b"second"]);
    assert_eq!(count(Rare::NoOp), 1);
}

#[test]
fn a_stub_that_names_another_view_is_refused() {
    let mut scene = splitting(Shape::new(Memory, 1));
    let (mut records, view) = (Vec::new(), scene.state().view.number.0);
    let draft = Draft::new(scene.stream, None, b"x");
    encode_entry(&mut records, [draft].into_iter(), false);
    for (named, answer) in [(view - 1, AppendRefused::KIND), (view, Admitted::KIND)] {
        let mut stub = Vec::new();
        Record::parse(&records).unwrap().encode_stub(&mut stub, ShardId(0), ViewNumber(named));
        assert_eq!(scene.offer_records(LEADER, view, (1, 2), &stub), [answer]);
    }
}

#[test]
fn payloads_that_are_not_yet_bound_survive_what_inline_entries_do() {
    for (durability, nodes, crash) in [
        (Disk, &ALL[..], Crash::PowerLoss),
        (Memory, &ALL, Crash::CleanStop),
        (Memory, &[LEADER], Crash::PowerLoss),
        (Memory, &[SPARE], Crash::PowerLoss),
    ] {
        let mut scene = splitting(Shape::new(durability, 1));
        scene.append(b"pending");
        scene.world.inflict(&ClientCrash(scene.client));
        scene.restart(nodes, crash);
        scene.switch_client(None, 1000);
        assert_eq!(scene.values(), [&b"first"[..], b"pending"]);
        scene.await_that(|world| is_drained(world, 3));
    }
}

#[test]
fn a_clean_stop_on_disks_that_have_filled_loses_no_payload() {
    let mut scene = splitting(Shape::new(Memory, 1));
    ALL.iter().for_each(|&node| scene.inflict(&FullDisk(node)));
    scene.append(&[7; 100_000]);
    scene.world.inflict(&ClientCrash(scene.client));
    scene.restart(&ALL, Crash::CleanStop);
    ALL.iter().for_each(|&node| scene.heal(FullDisk(node)));
    scene.switch_client(None, 1000);
    assert_eq!(scene.values(), [&b"first"[..], &[7; 100_000]]);
}

#[test]
fn a_clean_stop_loses_no_payload_whether_or_not_the_controller_has_heard_of_the_process() {
    for (is_heard, last) in
        [(false, Crash::CleanStop), (true, Crash::CleanStop), (true, Crash::Kill)]
    {
        let mut scene = splitting(Shape::new(Memory, 1));
        let known = |world: &World| world.state().members[&id(LEADER)].clone();
        let is_known = |world: &mut World| known(world).boot == world.boot(LEADER);
        for crash in [Crash::CleanStop, Crash::CleanStop, last] {
            scene.crash(&[LEADER], crash);
            scene.start(LEADER);
            scene.inflict(&Fault::DeafCore(LEADER));
            if is_heard {
                scene.await_that(is_known);
            }
        }
        scene.await_that(is_known);
        assert_eq!(known(&scene).born.0 > 0, last == Crash::Kill);
    }
}

#[test]
fn a_node_whose_payload_buffers_never_had_a_payload_has_lost_none() {
    let mut scene = splitting(Shape::new(Memory, 1));
    scene.restart(&[FOLLOWER], Crash::Kill);
    scene.restart(&[LEADER], Crash::Kill);
    let born = |node| scene.state().members[&id(node)].born.0;
    assert!(born(FOLLOWER) == 0 && born(LEADER) > 0);
}

#[test]
fn a_new_replica_gets_the_payloads_of_entries_that_are_ordered_and_not_freed() {
    let (mut scene, [lost, kept]) = apart(Memory);
    let hold = Hold(scene.sequencers()[0], lost);
    scene.inflict(&hold);
    scene.append(b"ordered");
    assert_eq!(scene.values().len(), 2);
    scene.crash(&[lost], Crash::Kill);
    scene.await_that(|world| is_drained(world, 5));
    assert!(count(Rare::PayloadRecalled) > 0);
    scene.crash(&[kept], Crash::Kill);
    scene.run_for(1000 * MS);
    assert_eq!(scene.values(), [&b"first"[..], b"ordered"]);
}

#[test]
fn payloads_that_more_than_f_nodes_have_lost_make_a_gap_and_are_not_dropped_silently() {
    for is_ordered in [false, true] {
        let (mut scene, holders) = apart(Memory);
        let holds = holders.map(|holder| Hold(scene.sequencers()[0], holder));
        holds.iter().filter(|_| is_ordered).for_each(|hold| scene.inflict(hold));
        scene.append(b"lost");
        scene.run_for(if is_ordered { 50 * MS } else { 0 });
        scene.world.inflict(&ClientCrash(scene.client));
        scene.crash(&holders, Crash::Kill);
        holds.into_iter().for_each(|hold| scene.heal(hold));
        holders.iter().for_each(|&node| scene.start(node));
        scene.await_that(|world| world.is_whole() && !world.state().gaps.is_empty());
        scene.switch_client(None, 1000);
        let (records, gaps) = scene.read();
        assert_eq!((records.len(), gaps[0].0), (1, 1));
    }
}

#[test]
fn orphans_are_collected_once_their_writer_is_closed_and_its_later_payloads_are_refused() {
    let (mut scene, holders) = apart(Disk);
    let holds = Vec::from_iter(scene.sequencers().into_iter().map(|node| Hold(scene.client, node)));
    holds.iter().for_each(|hold| scene.inflict(hold));
    scene.submit(b"orphan");
    let (client, writer) = scene.switch_client(None, 1000);
    scene.run_for(1000 * MS);
    assert!(holders.iter().all(|&holder| scene.held_bytes(holder) > 0));
    assert_eq!(scene.ask(Query::CloseWriter(writer)), Answer::WriterClosed(EntryNumber(1)));
    scene.run();
    assert!(is_drained(&mut scene, 5) && count(Rare::OrphansCollected) == 2);

    (scene.client, scene.writer) = (client, writer);
    let late = scene.submit(b"late");
    scene.run();
    assert!(is_drained(&mut scene, 5));
    holds.into_iter().for_each(|hold| scene.heal(hold));
    assert_eq!(scene.await_result(late).unwrap_err().0, Failure::Refused(Refusal::WriterClosed));
}

#[test]
fn writers_that_overfill_the_payload_buffers_are_slowed_and_get_no_no_op() {
    for durability in [Memory, Disk] {
        let shape = Shape::new(durability, 1);
        let tuning = tailrace_dataplane_machines::Tuning { window_bytes: 64 << 10, ..shape.tuning };
        let mut scene = splitting(Shape { tuning, ..shape });
        let writers = Vec::from_iter((0..8).map(|_| scene.switch_client(None, 1000)));
        for &writer in writers.iter().cycle().take(8 * 12) {
            (scene.client, scene.writer) = writer;
            scene.submit(&[7; 20_000]);
            assert!(scene.held_bytes(SPARE) < 2 * tuning.window_bytes);
        }
        for writer in writers {
            (scene.client, scene.writer) = writer;
            scene.await_result(EntryNumber(12)).unwrap();
        }
        assert_eq!((scene.values().len(), count(Rare::NoOp)), (1 + 8 * 12, 0));
    }
}

#[test]
fn a_full_disk_refuses_payloads_by_name_and_holds_up_neither_reads_nor_trims() {
    let mut scene = splitting(Shape::new(Disk, 1));
    scene.inflict(&FullDisk(SPARE));
    let failure = std::iter::repeat_n((), 400).find_map(|()| {
        let entry = scene.submit(&[0; 100_000]);
        scene.await_result(entry).err()
    });
    assert_eq!(failure.unwrap().0, Failure::Refused(Refusal::DiskFull));
    let Answer::WriterClosed(last) = scene.ask(Query::CloseWriter(scene.writer)) else { panic!() };
    assert_eq!(scene.values().len() as u64, last.0);
    assert_eq!(scene.amend(Amendment::Trim(Offset(last.0))), last.0);
}

#[test]
fn a_shard_retires_only_when_its_split_entries_are_ordered_and_their_writer_moves_on() {
    let (mut scene, [holder, _]) = apart(Disk);
    scene.outcome(add_on(&[0, 4]));
    let hold = Hold(scene.client, holder);
    scene.inflict(&hold);
    let entries =
        [1, 2].map(|value| scene.submit_entry(&[&[value; 300_000], &[value; 300_000]], true));
    scene.retire_shard(1);
    scene.heal(hold);
    entries.into_iter().for_each(|entry| scene.await_result(entry).unwrap());
    (3..6).for_each(|value| scene.append(&[value; 600_000]));
    assert_eq!(
        Vec::from_iter(scene.values().iter().map(|value| value[0])),
        b"f\x01\x01\x02\x02\x03\x04\x05"
    );
}

#[test]
fn a_short_read_asks_only_the_shard_that_the_cached_map_names() {
    let mut scene = splitting(Shape { nodes: 5, shards: 3, ..Shape::new(Memory, 1) });
    for value in 1..7 {
        scene.switch_client(None, 1000);
        scene.append(&[value]);
    }
    let Answer::Tail(tail, _) = scene.ask(Query::CheckTail(StreamId::LOG)) else { panic!() };
    let one =
        |at| ReadRange { stream: StreamId::LOG, from: Offset(at), until: Offset(at + 1), tail };
    (0..2).for_each(|at| _ = scene.read_range(one(at), 100 * MS));
    scene.run();
    assert_eq!(count(Rare::ReadByMap), 0);
    for at in 1..7 {
        assert_eq!(scene.read_range(one(at), 100 * MS).0[0].1, [at as u8]);
    }
    assert_eq!(count(Rare::ReadByMap), 6);
}
