//! The protocol, rule by rule.

use tailrace_client_machines::{Answer, Failure, Fate, Question, ReadRange};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::message::{Append, Store};
use tailrace_wire::record::{Draft, encode_entry};
use tailrace_wire::*;

use crate::world::{FOLLOWER, LEADER, World};

/// Three nodes, and a client with a writer and a stream.
struct Scene {
    world: World,
    client: usize,
    writer: WriterId,
    stream: StreamId,
}

impl Scene {
    fn new(durability: Durability) -> Self {
        let mut world = World::new(durability, 1, 1);
        let client = world.add_client(false);
        let (stream, writer) = (world.stream(client, "s"), world.writer(client));
        Self { world, client, writer, stream }
    }

    fn submit(&mut self, value: &[u8], eager: bool) -> EntryNumber {
        let entry = self.world.submit(self.client, self.writer, &[(self.stream, value)], eager);
        self.world.settle();
        entry
    }

    fn result(&mut self, entry: EntryNumber) -> Option<Result<(), (Failure, Fate)>> {
        self.world.session(self.client).writer(self.writer).result(entry)
    }

    fn values(&mut self) -> Vec<Vec<u8>> {
        self.world.read(self.client, self.stream).into_iter().map(|(_, value)| value).collect()
    }

    /// How many records the shards have, asked in a way that does not hurry the leader.
    fn on_shards(&mut self) -> usize {
        let range = ReadRange {
            stream: StreamId::LOG,
            from: Offset(0),
            until: Offset::MAX,
            tail: Position(1 << 40),
        };
        self.world.read_range(self.client, range).len()
    }

    fn wire(&self, caller: usize, answerer: usize) -> usize {
        self.world
            .wires
            .iter()
            .rposition(|wire| (wire[0].0, wire[1].0) == (caller, answerer))
            .unwrap()
    }

    fn offer(
        &mut self,
        wire: usize,
        view: u64,
        head: impl Message,
        payload: &[u8],
    ) -> Result<Handled, Malformed> {
        let mut bytes = Vec::new();
        encode(&mut bytes, ViewNumber(view), &head, payload);
        self.world.offer(self.world.wires[wire][1], Frame::parse(&bytes).unwrap().unwrap())
    }

    fn offer_append(&mut self, to: usize, view: u64, first: u64) -> Result<Handled, Malformed> {
        let mut records = Vec::new();
        encode_entry(
            &mut records,
            [Draft { stream: self.stream, key: None, value: b"x" }].into_iter(),
            false,
        );
        let head = Append {
            writer: self.writer,
            attempt: Attempt(1),
            first: EntryNumber(first),
            confirmed: EntryNumber(0),
        };
        self.offer(self.wire(self.client, to), view, head, &records)
    }
}

#[test]
fn an_append_is_complete_only_with_every_sequencers_ack() {
    for through_agent in [false, true] {
        let mut scene = Scene::new(Memory);
        scene.client = scene.world.add_client(through_agent);
        scene.writer = scene.world.writer(scene.client);
        scene.world.held = (2..scene.world.parties.len()).map(|party| (FOLLOWER, party)).collect();
        let entry = scene.submit(b"a", false);
        assert_eq!(scene.result(entry), None);
        scene.world.held.clear();
        scene.world.settle();
        assert_eq!(scene.result(entry), Some(Ok(())));
    }
}

#[test]
fn lazy_appends_complete_while_ordering_replies_are_held_back_and_nothing_is_exposed() {
    for durability in [Memory, Disk] {
        let mut scene = Scene::new(durability);
        scene.world.held.push((FOLLOWER, LEADER));
        let (lazy, eager) = (scene.submit(b"a", false), scene.submit(b"b", true));
        let tail = scene.world.session(scene.client).ask(Question::CheckTail(StreamId::LOG));
        scene.world.run();
        assert_eq!((scene.result(lazy), scene.result(eager)), (Some(Ok(())), None));
        assert_eq!(
            (scene.on_shards(), scene.world.session(scene.client).take_answer(tail)),
            (0, None)
        );

        scene.world.held.clear();
        scene.world.settle();
        let outcome =
            scene.world.session(scene.client).writer(scene.writer).take_outcome(eager).unwrap();
        assert_eq!(
            (outcome.position, outcome.offset, scene.on_shards()),
            (Position(1), Offset(1), 2)
        );
        let answer = scene.world.session(scene.client).take_answer(tail);
        assert_eq!(answer, Some(Ok(Answer::Tail(Position(2), Offset(2)))));
    }
}

#[test]
fn in_disk_mode_neither_an_entry_nor_its_duplicate_is_acknowledged_before_the_sync() {
    for sequencer in [LEADER, FOLLOWER] {
        let mut scene = Scene::new(Disk);
        scene.world.parties[sequencer].disk_held = true;
        let entry = scene.submit(b"a", false);
        scene.world.cut_all(scene.client);
        scene.world.run();
        assert_eq!((scene.result(entry), scene.on_shards()), (None, 0));
        scene.world.parties[sequencer].disk_held = false;
        assert_eq!(scene.values(), [b"a"]);
        assert_eq!(scene.result(entry), Some(Ok(())));
    }
}

#[test]
fn in_disk_mode_an_order_is_final_only_once_it_is_in_every_journal() {
    for sequencer in [LEADER, FOLLOWER] {
        let mut scene = Scene::new(Disk);
        scene.submit(b"a", false);
        scene.world.parties[sequencer].disk_held = true;
        scene.world.run();
        assert_eq!(scene.on_shards(), 0);
        scene.world.parties[sequencer].disk_held = false;
        scene.world.settle();
        assert_eq!(scene.on_shards(), 1);
    }
}

#[test]
fn the_leader_orders_lazily_unless_a_reader_waits() {
    let mut scene = Scene::new(Memory);
    scene.submit(b"a", false);
    assert_eq!(scene.on_shards(), 0);
    scene.world.advance_ms(10);
    assert_eq!(scene.on_shards(), 1);

    let range = ReadRange {
        stream: scene.stream,
        from: Offset(1),
        until: Offset::MAX,
        tail: Position::MAX,
    };
    scene.world.session(scene.client).add_reader(range);
    scene.world.settle();
    scene.submit(b"b", false);
    assert_eq!(scene.on_shards(), 2);
}

#[test]
fn check_tail_needs_a_round_that_began_after_it() {
    let mut scene = Scene::new(Memory);
    scene.world.ask(scene.client, Question::CheckTail(StreamId::LOG));
    scene.world.held.push((FOLLOWER, LEADER));
    assert_eq!(scene.world.try_ask(scene.client, Question::CheckTail(StreamId::LOG)), None);
}

#[test]
fn an_entry_is_admitted_only_after_the_one_before_it_and_only_in_its_view() {
    let mut scene = Scene::new(Memory);
    assert_eq!(scene.offer_append(LEADER, 1, 2), Ok(Handled::Done));
    assert!(scene.offer_append(LEADER, 2, 1).is_err());
    assert_eq!(scene.values().len(), 0);
    let failure = scene.world.session(scene.client).writer(scene.writer).failure().cloned();
    assert_eq!(failure, Some(Failure::Refused(Refusal::OutOfSequence)));
}

#[test]
fn a_follower_fetches_the_entries_that_it_lacks() {
    let mut scene = Scene::new(Disk);
    scene.submit(b"a", false);
    scene.world.held.push((scene.client, FOLLOWER));
    let entries = [scene.submit(b"b", false), scene.submit(b"c", false)];
    assert_eq!(scene.values(), [b"a", b"b", b"c"]);
    scene.world.held.clear();
    assert_eq!(scene.values().len(), 3);
    assert_eq!(scene.result(entries[1]), Some(Ok(())));
}

#[test]
fn a_close_fences_its_writer_reports_its_last_entry_and_drops_its_leftovers() {
    let mut scene = Scene::new(Memory);
    scene.submit(b"a", false);
    scene.world.held.push((scene.client, LEADER));
    let late = scene.submit(b"b", false);
    scene.world.run();
    assert!(scene.world.sequencer(FOLLOWER).held_bytes() > 0, "no timer drops a pending entry");

    let other = scene.world.add_client(false);
    for _ in 0..2 {
        assert_eq!(
            scene.world.ask(other, Question::CloseWriter(scene.writer)),
            Answer::WriterClosed(EntryNumber(1))
        );
        scene.world.restart(LEADER);
    }
    assert_eq!(scene.world.sequencer(FOLLOWER).held_bytes(), 0);
    scene.world.held.clear();
    assert_eq!(scene.values(), [b"a"]);
    assert_eq!(
        scene.result(late),
        Some(Err((Failure::Refused(Refusal::WriterClosed), Fate::Unknown)))
    );
}

#[test]
fn an_outcome_is_kept_until_its_writer_has_it() {
    let mut scene = Scene::new(Memory);
    scene.submit(b"a", false);
    scene.world.held.push((LEADER, scene.client));
    let entry = scene.submit(b"b", true);
    scene.world.run();
    scene.world.restart(LEADER);
    scene.world.held.clear();
    scene.world.run();
    let outcome = scene.world.session(scene.client).writer(scene.writer).take_outcome(entry);
    assert_eq!(outcome.unwrap().position, Position(1));
}

#[test]
fn a_follower_full_of_leftovers_still_follows_and_acknowledges() {
    let mut scene = Scene::new(Memory);
    let value = vec![0; 1 << 20];
    while scene.world.sequencer(FOLLOWER).held_bytes() < 48 << 20 {
        let dying = scene.world.add_client(false);
        let writer = scene.world.writer(dying);
        scene.world.held.push((dying, LEADER));
        scene.world.submit(dying, writer, &[(scene.stream, &value[..]); 4], false);
        scene.world.settle();
    }
    let entry = scene.submit(b"a", false);
    scene.world.run();
    assert_eq!(scene.result(entry), Some(Ok(())));
}

#[test]
fn entries_are_freed_only_when_every_replica_has_them_on_disk_and_until_then_writers_are_slowed() {
    let mut scene = Scene::new(Memory);
    let replica = scene.world.shards()[1];
    scene.world.parties[replica].disk_held = true;
    let (value, mut submitted) = (vec![0; 250_000], 0);
    while scene.world.session(scene.client).writer(scene.writer).has_room() {
        scene.submit(&value, false);
        scene.world.advance_ms(20);
        submitted += 1;
        assert!(submitted * value.len() < 40 << 20, "the writer was never slowed");
    }
    assert!((32 << 20..34 << 20).contains(&scene.world.sequencer(LEADER).held_bytes()));

    scene.world.parties[replica].disk_held = false;
    scene.world.run();
    assert_eq!(scene.result(EntryNumber(submitted as u64)), Some(Ok(())));
    assert_eq!([LEADER, FOLLOWER].map(|party| scene.world.sequencer(party).held_bytes()), [0, 0]);
}

#[test]
fn a_shard_never_advances_over_a_hole_and_listens_only_to_the_leader() {
    let mut scene = Scene::new(Memory);
    let replica = scene.world.shards()[0];
    scene.on_shards();
    let (from_leader, from_client) =
        (scene.wire(LEADER, replica), scene.wire(scene.client, replica));
    let store = |previous| Store { previous: Position(previous), progress: Position(0) };
    assert_eq!(scene.offer(from_leader, 1, store(0), &[]), Ok(Handled::Done));
    assert!(scene.offer(from_leader, 1, store(1), &[]).is_err());
    assert!(scene.offer(from_client, 1, store(0), &[]).is_err());
}

#[test]
fn nothing_is_numbered_past_a_ceiling_until_it_rises() {
    let mut scene = Scene::new(Memory);
    let low = Ceilings {
        position: Position(1),
        writer: scene.writer.next(),
        stream: scene.stream.next(),
    };
    scene.world.sequencer(LEADER).handle_ceilings(low);
    let new_stream = Question::FindStream { name: "t".into(), create: true };
    for question in [Question::OpenWriter, new_stream] {
        let client = scene.world.add_client(false);
        assert_eq!(scene.world.try_ask(client, question), None);
    }
    scene.submit(b"a", false);
    scene.submit(b"b", false);
    scene.world.run();
    assert_eq!(scene.on_shards(), 1);
    scene.world.sequencer(LEADER).handle_ceilings(Ceilings::NONE);
    assert_eq!(scene.values().len(), 2);
    assert_eq!(scene.world.writer(scene.client), scene.writer.plus(2));
}

#[test]
fn timestamps_never_fall_even_if_the_clock_does_across_a_restart() {
    let mut scene = Scene::new(Memory);
    scene.submit(b"a", true);
    scene.world.run();
    scene.world.restart(LEADER);
    scene.world.now.wall = Timestamp(5);
    scene.submit(b"b", true);
    let records = scene.world.read(scene.client, scene.stream);
    assert!(
        records[0].0.timestamp > Timestamp(5) && records[1].0.timestamp == records[0].0.timestamp
    );
}

#[test]
fn in_disk_mode_the_journal_alone_brings_back_all_that_was_acknowledged() {
    let mut scene = Scene::new(Disk);
    // A leftover that outlives several laps of the journal, and so lives in its checkpoints.
    let slow = scene.world.add_client(false);
    let slow_writer = scene.world.writer(slow);
    scene.world.held.push((slow, LEADER));
    scene.world.submit(slow, slow_writer, &[(scene.stream, b"slow")], false);
    let mut expected = Vec::new();
    for index in 0..300 {
        expected.push(vec![index as u8; 100_000]);
        let entry = scene.submit(&expected[index], false);
        assert_eq!(scene.result(entry), Some(Ok(())));
        scene.world.advance_ms(3);
    }
    let held = scene.world.sequencer(FOLLOWER).held_bytes();
    for party in [LEADER, FOLLOWER].into_iter().chain(scene.world.shards()) {
        scene.world.lose_power(party);
    }
    scene.world.held.push((slow, FOLLOWER));
    assert!(scene.values() == expected);
    assert!(
        (1..held).contains(&scene.world.sequencer(FOLLOWER).held_bytes()),
        "the leftover is kept"
    );
}

#[test]
fn what_is_left_of_an_earlier_attempt_does_not_draw_the_outcomes() {
    let mut scene = Scene::new(Memory);
    scene.submit(b"a", false);
    let old = scene.wire(scene.client, LEADER);
    let old_end = scene.world.wires[old][1];
    scene.world.held.push((FOLLOWER, LEADER));
    scene.world.abandon(old);
    let entry = scene.submit(b"b", true);

    let mut bytes = Vec::new();
    let (writer, first) = (scene.writer, EntryNumber(1));
    let head = Append { writer, attempt: Attempt(1), first, confirmed: EntryNumber(0) };
    let frame = OpenFrame::begin(&mut bytes, ViewNumber(1), &head);
    encode_entry(
        &mut bytes,
        [Draft { stream: scene.stream, key: None, value: b"a" }].into_iter(),
        false,
    );
    frame.finish(&mut bytes);
    assert_eq!(
        scene.world.offer(old_end, Frame::parse(&bytes).unwrap().unwrap()),
        Ok(Handled::Done)
    );

    scene.world.held.clear();
    scene.world.run();
    assert_eq!(scene.result(entry), Some(Ok(())));
}
