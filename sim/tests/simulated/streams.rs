//! Conditions, exclusive writers, trims, retention and cursors, rule by rule.

use tailrace_client_machines::{
    Absence, Answer, Failure, Fate, FencingToken, ListedStream, Query, ReadRange, Step,
};
use tailrace_sim::{Crash, Fault, MS, Moment, Party, Rare, take_counts};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::catalog::{Amendment, Retention};
use tailrace_wire::message::Outcome;
use tailrace_wire::*;

use crate::scene::*;

const ALL: [Party; 3] = [LEADER, FOLLOWER, SPARE];

impl Scene {
    fn listed(&mut self) -> ListedStream {
        let query = Query::ListStreams { after: StreamId(self.stream.0 - 1), through: self.stream };
        let Answer::Streams { mut page, .. } = self.ask(query) else { panic!() };
        page.pop().unwrap()
    }

    pub fn try_amend(&mut self, amendment: Amendment) -> Result<(), Failure> {
        let query = self.amendment(amendment);
        self.try_ask(query, 60_000 * MS).unwrap().map(drop)
    }

    fn amendment(&mut self, amendment: Amendment) -> Query {
        let Answer::Streams { version, .. } = self.ask(Query::VERSION) else { panic!() };
        Query::amend(self.stream, version, amendment)
    }

    /// Returns the stream's first offset afterwards.
    pub fn amend(&mut self, amendment: Amendment) -> u64 {
        self.try_amend(amendment).unwrap();
        self.listed().facts.first.0
    }

    fn decision(&mut self, entry: EntryNumber) -> Outcome {
        self.await_result(entry).unwrap();
        self.world.session(self.client).writer(self.writer).take_outcome(entry).unwrap()
    }

    /// Goes on with a new client, whose writer has the stream to itself.
    fn claim(&mut self, claim: u64, takeover: bool) -> Result<(), Failure> {
        self.switch_client(None, 1000);
        let fencing_token = FencingToken { stream: self.stream, claim: Claim(claim) };
        let answer =
            self.try_ask(Query::OpenExclusive { fencing_token, takeover }, 60_000 * MS).unwrap()?;
        let Answer::WriterOpened(writer, ..) = answer else { panic!() };
        self.writer = writer;
        let session = self.world.session(self.client);
        session.add_writer(writer);
        session.writer(writer).fencing_token = fencing_token;
        Ok(())
    }

    fn refusal_of(&mut self, value: &[u8]) -> Option<Refusal> {
        let entry = self.submit(value);
        match self.await_result(entry) {
            Ok(()) => None,
            Err((Failure::Refused(refusal), Fate::Unknown)) => Some(refusal),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn of_sixteen_racing_conditions_exactly_one_wins_across_a_view_change_too() {
    let hold = |from, to| Some(Fault::Hold(from, to));
    for (durability, victims, hold) in [
        (Memory, &[][..], None),
        (Memory, &[LEADER], hold(LEADER, FOLLOWER)),
        (Memory, &[LEADER], hold(FOLLOWER, LEADER)),
        (Memory, &[FOLLOWER], hold(LEADER, FOLLOWER)),
        (Disk, &ALL, hold(FOLLOWER, LEADER)),
    ] {
        let mut scene = Scene::new(durability);
        scene.append(b"first");
        let racers = Vec::from_iter((0..16).map(|_| scene.switch_client(None, 1000)));
        hold.iter().for_each(|fault| scene.inflict(fault));
        scene.terms.condition = Some(Offset(1));
        // The follower gets the first half last, so its order is not the leader's.
        let late =
            Vec::from_iter(racers[..8].iter().map(|&(client, _)| Fault::Hold(client, FOLLOWER)));
        late.iter().for_each(|fault| scene.inflict(fault));
        let submit = |(index, &racer): (usize, _)| {
            (scene.client, scene.writer) = racer;
            scene.submit(&[index as u8])
        };
        let entries = Vec::from_iter(racers.iter().enumerate().map(submit));
        late.into_iter().for_each(|fault| scene.heal(fault));
        scene.settle();
        scene.crash(victims, Crash::Kill);
        hold.into_iter().for_each(|fault| scene.heal(fault));
        victims.iter().for_each(|&node| scene.start(node));

        let mut winners = Vec::new();
        for (index, (racer, entry)) in racers.into_iter().zip(entries).enumerate() {
            (scene.client, scene.writer) = racer;
            match scene.decision(entry) {
                Outcome { position: Position::MAX, offset, .. } => assert_eq!(offset, Offset(2)),
                _ => winners.push(vec![index as u8]),
            }
        }
        assert_eq!((winners.len(), &scene.values()[1..]), (1, &winners[..]));
        assert_eq!(scene.state().view.number > ViewNumber(1), !victims.is_empty());
    }
}

#[test]
fn a_failed_condition_takes_no_position_and_its_writer_goes_on() {
    let mut scene = Scene::new(Disk);
    scene.terms.condition = Some(Offset(7));
    let failed = scene.submit_entry(&[b"a", b"b"], true);
    assert_eq!(scene.decision(failed).offset, Offset(0));
    scene.restart(&ALL, Crash::PowerLoss);
    scene.terms.condition = Some(Offset(0));
    let written = scene.submit(b"c");
    assert_eq!(scene.decision(written).position, Position(0));
    assert_eq!(scene.values(), [b"c"]);
}

#[test]
fn a_fenced_writer_gets_no_further_ack_across_a_view_change_too() {
    for restarts in [&[][..], &[LEADER], &ALL] {
        let mut scene = Scene::new(Disk);
        scene.claim(1, false).unwrap();
        scene.append(b"old");
        let old = (scene.client, scene.writer);
        assert_eq!(scene.claim(2, false), Err(Failure::Refused(Refusal::StreamOwned)));
        assert_eq!(scene.refusal_of(b"plain"), Some(Refusal::StreamOwned));
        scene.claim(3, true).unwrap();
        if !restarts.is_empty() {
            scene.restart(restarts, Crash::Kill);
        }
        scene.append(b"new");
        scene.ask(Query::CloseWriter(scene.writer));
        (scene.client, scene.writer) = old;
        assert_eq!(scene.refusal_of(b"fenced"), Some(Refusal::Fenced));
        scene.open_writer();
        scene.append(b"any");
        assert_eq!(scene.values(), [b"old", b"new", b"any"]);
    }
}

#[test]
fn what_only_the_leader_refused_for_an_owned_stream_does_not_come_in_with_a_view_change() {
    let mut scene = Scene::new(Memory);
    scene.append(b"before");
    let (plain, hold) = ((scene.client, scene.writer), Fault::Hold(scene.client, LEADER));
    scene.inflict(&hold);
    let entry = scene.submit(b"foreign");
    scene.claim(1, false).unwrap();
    let owner = (scene.client, scene.writer);
    scene.heal(hold);
    (scene.client, scene.writer) = plain;
    assert_eq!(scene.await_result(entry).unwrap_err().0, Failure::Refused(Refusal::StreamOwned));
    (scene.client, scene.writer) = owner;
    scene.append(b"own");
    scene.restart(&[LEADER], Crash::Kill);
    assert_eq!(scene.values(), [&b"before"[..], b"own"]);
}

#[test]
fn an_exclusive_writer_outlives_its_expiry_unless_another_has_written_meanwhile() {
    for (intrudes, expected) in [(false, None), (true, Some(Refusal::Fenced))] {
        let mut scene = Scene::new(Memory);
        scene.claim(1, false).unwrap();
        scene.append(b"a");
        scene.restart(&[LEADER], Crash::Kill);
        scene.run_for(45_000 * MS);
        let owner = scene.switch_client(None, 1000);
        if intrudes {
            scene.append(b"b");
        }
        (scene.client, scene.writer) = owner;
        assert_eq!(scene.refusal_of(b"c"), expected);
    }
}

#[test]
fn a_claim_whose_answer_is_lost_is_not_refused_by_its_own_first_try() {
    let mut scene = Scene::new(Memory);
    scene.claim(1, false).unwrap();
    scene.claim(1, false).unwrap();
    scene.append(b"a");
}

#[test]
fn a_trim_waits_for_the_cursor_that_is_furthest_behind() {
    let mut scene = Scene::new(Memory);
    (0..10).for_each(|value| scene.append(&[value]));
    scene.amend(Amendment::SetCursor("slow", Offset(2)));
    scene.amend(Amendment::SetCursor("quick", Offset(6)));
    assert_eq!(scene.amend(Amendment::Trim(Offset(8))), 2);
    assert_eq!(scene.listed().holder.unwrap(), "slow");
    assert_eq!(scene.amend(Amendment::SetCursor("slow", Offset(9))), 6);
    assert_eq!(scene.amend(Amendment::DeleteCursor("quick")), 8);
    assert_eq!((scene.values(), scene.listed().facts.bytes), (vec![vec![8], vec![9]], 82));
    for (amendment, refusal) in [
        (Amendment::SetCursor("slow", Offset(7)), Refusal::BelowTrim),
        (Amendment::SetCursor("slow", Offset(11)), Refusal::PastTail),
        (Amendment::Trim(Offset(11)), Refusal::PastTail),
        (Amendment::Delete, Refusal::StreamHeld),
    ] {
        assert_eq!(scene.try_amend(amendment), Err(Failure::Refused(refusal)));
    }
}

#[test]
fn retention_keeps_what_it_must_and_what_a_cursor_holds() {
    let mut scene = Scene::new(Memory);
    scene.amend(Amendment::Retain(Retention { age_ns: 0, bytes: 20_000 }));
    scene.amend(Amendment::SetCursor("c", Offset(0)));
    (0..50).for_each(|_| scene.append(&[0; 1960]));
    scene.run_for(1000 * MS);
    assert_eq!(scene.amend(Amendment::DeleteCursor("c")), 0);
    scene.run_for(1000 * MS);
    assert_eq!((scene.listed().facts.first, scene.listed().facts.bytes), (Offset(40), 20_000));

    scene.amend(Amendment::Retain(Retention { age_ns: 10_000 * MS, bytes: 0 }));
    scene.run_for(5000 * MS);
    scene.append(b"young");
    scene.run_for(2000 * MS);
    assert_eq!(scene.values().len(), 11);
    scene.run_for(2000 * MS);
    assert_eq!(scene.values(), [b"young"]);
}

#[test]
fn an_amendment_that_comes_again_late_does_not_undo_a_later_one() {
    use Amendment::*;
    let mut scene = Scene::new(Memory);
    scene.append(b"a");
    for (earlier, later) in [
        (Retain(Retention { age_ns: 0, bytes: 1 << 30 }), Retain(Retention::default())),
        (DeleteCursor("c"), SetCursor("c", Offset(0))),
        (SetCursor("c", Offset(1)), SetCursor("c", Offset(0))),
        (Delete, DeleteCursor("c")),
        (SetCursor("c", Offset(1)), DeleteCursor("c")),
    ] {
        let late = scene.amendment(earlier);
        scene.try_ask(late.clone(), 1000 * MS);
        scene.amend(later);
        assert_eq!(scene.try_ask(late, 1000 * MS), Some(Err(Failure::Refused(Refusal::Revised))));
    }
}

#[test]
fn trims_retention_cursors_and_sizes_outlive_a_restart_and_a_gap() {
    for (durability, crash) in
        [(Disk, Crash::PowerLoss), (Memory, Crash::CleanStop), (Memory, Crash::PowerLoss)]
    {
        let mut scene = Scene::new(durability);
        (0..10).for_each(|_| scene.append(&[0; 1960]));
        scene.run_for(11_000 * MS);
        let retention = Retention { age_ns: 0, bytes: 1 << 30 };
        scene.amend(Amendment::Retain(retention));
        scene.amend(Amendment::SetCursor("c", Offset(5)));
        scene.amend(Amendment::Trim(Offset(7)));
        scene.restart(&ALL, crash);
        let ListedStream { facts, holder, .. } = scene.listed();
        assert_eq!((facts.first, facts.bytes, facts.retention), (Offset(5), 10_000, retention));
        assert_eq!((holder.unwrap(), scene.amend(Amendment::DeleteCursor("c"))), ("c".into(), 7));
        assert_eq!(scene.read().0.len(), 3);
    }
}

#[test]
fn records_that_were_cleaned_away_before_a_gap_are_reported_as_trimmed_and_not_as_lost() {
    let mut scene = Scene::new(Memory);
    (0..100).for_each(|_| scene.append(&[0; 100_000]));
    take_counts();
    scene.amend(Amendment::Trim(Offset(98)));
    scene.run_for(5000 * MS);
    assert!(take_counts()[Rare::RunCleaned as usize] > 0);
    // A replica forgets the trim points when it stops.
    scene.restart(&ALL, Crash::PowerLoss);
    scene.open_writer();
    scene.append(b"after");
    let (client, stream) = (scene.client, scene.stream);
    let Answer::Tail(tail, left) = scene.ask(Query::CheckTail(stream)) else { panic!() };
    let range = ReadRange { stream, from: Offset(0), until: left.end, tail };
    let (reader, mut merge) = scene.session(client).add_reader(range);
    scene.await_that(|world| {
        let _ = world.session(client).refill(reader, &mut merge);
        merge.step() != Step::Starved
    });
    assert_eq!(merge.step(), Step::Skip(Absence::Trimmed, Offset(0), Offset(98)));
}

#[test]
fn a_deleted_stream_refuses_appends_ends_its_readers_and_its_name_starts_afresh() {
    let mut scene = Scene::new(Disk);
    scene.append(b"old");
    let (client, stream) = (scene.client, scene.stream);
    let range = ReadRange { stream, from: Offset(1), until: Offset::MAX, tail: Position::MAX };
    let (reader, mut merge) = scene.session(client).add_reader(range);
    // This one is pending on the follower alone when the stream goes, and is ordered afterwards.
    scene.switch_client(None, 1000);
    scene.append(b"warm");
    let (racer, hold) = ((scene.client, scene.writer), Fault::Hold(scene.client, LEADER));
    scene.inflict(&hold);
    scene.submit(b"racing");
    scene.switch_client(None, 1000);
    scene.try_amend(Amendment::Delete).unwrap();
    assert_eq!(scene.refusal_of(b"late"), Some(Refusal::NoSuchStream));
    scene.set_trap(Moment::Starting, move |_| Fault::ClientCrash(racer.0));
    scene.restart(&[LEADER], Crash::Kill);
    scene.heal(hold);

    scene.await_that(|world| {
        while merge.step() == Step::Ready(stream) {
            merge.take();
        }
        world.session(client).refill(reader, &mut merge)
            == Some(Err(Failure::Refused(Refusal::NoSuchStream)))
    });
    let again = Query::FindStream { name: "s".into(), create: true };
    assert_eq!(scene.ask(again), Answer::StreamFound(stream.next()));
    scene.stream = stream.next();
    scene.open_writer();
    scene.append(b"new");
    let (records, _) = scene.read();
    assert_eq!((records[0].0.offset, records[0].0.position), (Offset(0), Position(3)));
}
