//! Seeded schedules: any interleaving of frames and disk requests, with broken links and restarts.

use std::collections::VecDeque;

use tailrace_client_machines::{Answer, Question};
use tailrace_harness::history::{self, Appended, Seen};
use tailrace_wire::*;

use crate::world::World;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

struct Producer {
    client: usize,
    writer: WriterId,
    records: u64,
    in_flight: VecDeque<(EntryNumber, Vec<Appended>)>,
}

struct Run {
    world: World,
    random: Random,
    streams: Vec<StreamId>,
    producers: Vec<Producer>,
    step: u64,
    appended: Vec<Appended>,
    /// What eager appends were told.
    placed: Vec<(history::Name, Position)>,
    /// Open `check_tail` calls, and the least that each may answer.
    tails: Vec<(usize, RequestId, u64)>,
    highest_tail: u64,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        let durability = [Durability::Disk, Durability::Memory][random.below(2)];
        let mut world =
            World::with_journal(durability, random.below(3), 1 + random.below(3), 1 << 20);
        let clients = [false, false, true].map(|through_agent| world.add_client(through_agent));
        let streams = ["a", "b", "c"].map(|name| world.stream(clients[0], name)).to_vec();
        let producer = |&client: &usize| Producer {
            client,
            writer: world.writer(client),
            records: 0,
            in_flight: VecDeque::new(),
        };
        let producers = clients.iter().chain(&clients[1..]).map(producer).collect();
        let (appended, placed, tails) = Default::default();
        Self {
            world,
            random,
            streams,
            producers,
            step: 0,
            appended,
            placed,
            tails,
            highest_tail: 0,
        }
    }

    fn submit(&mut self) {
        let index = self.random.below(self.producers.len());
        let producer = &mut self.producers[index];
        if producer.in_flight.len() >= 4 {
            return;
        }
        let (mut appends, mut values) = (Vec::new(), Vec::new());
        for _ in 0..[1, 1, 1, 2, 70][self.random.below(5)] {
            producer.records += 1;
            let (name, stream) =
                ((producer.writer.0, producer.records), self.streams[self.random.below(3)]);
            appends.push(Appended { name, stream: stream.0, began: self.step, acknowledged: 0 });
            values.push((
                stream,
                format!("{} {} {}", name.0, name.1, "x".repeat(self.random.below(200))),
            ));
        }
        let records: Vec<_> =
            values.iter().map(|(stream, value)| (*stream, value.as_bytes())).collect();
        let entry = self.world.submit(
            producer.client,
            producer.writer,
            &records,
            self.random.below(5) == 0,
        );
        producer.in_flight.push_back((entry, appends));
    }

    fn observe(&mut self) {
        for Producer { client, writer, in_flight, .. } in &mut self.producers {
            let writer = self.world.session(*client).writer(*writer);
            assert_eq!(writer.failure(), None);
            while let Some((entry, appends)) =
                in_flight.pop_front_if(|(entry, _)| *entry <= writer.complete())
            {
                self.placed.extend(
                    writer.take_outcome(entry).map(|outcome| (appends[0].name, outcome.position)),
                );
                self.appended.extend(
                    appends
                        .into_iter()
                        .map(|append| Appended { acknowledged: self.step, ..append }),
                );
            }
        }
        self.tails.retain(|&(client, request, least)| {
            let Some(answer) = self.world.session(client).take_answer(request) else { return true };
            let Ok(Answer::Tail(tail, _)) = answer else { panic!("{answer:?}") };
            assert!(tail.0 >= least, "check_tail said {tail}, below {least}");
            self.highest_tail = self.highest_tail.max(tail.0);
            false
        });
    }

    fn step(&mut self) {
        let Self { world, random, .. } = self;
        let (party, wire) =
            (random.below(world.parties.len()), random.below(world.wires.len().max(1)));
        match random.below(2000) {
            0 if world.parties[party].endpoint.is_some() => world.restart(party),
            1..3 if wire < world.wires.len() => world.cut(wire),
            3..7 if wire < world.wires.len() => world.abandon(wire),
            7..20 => world.advance_ms(random.below(8) as u64),
            20..24 if world.parties[party].endpoint.is_none() => {
                let request = world.session(party).ask(Question::CheckTail(StreamId::LOG));
                self.tails.push((
                    party,
                    request,
                    self.highest_tail.max(self.appended.len() as u64),
                ));
            }
            24..80 => self.submit(),
            80..300 => _ = world.finish_request(party, random.below(8)),
            300..800 => _ = world.poll(party),
            _ if wire < world.wires.len() => _ = world.deliver(wire, random.below(2)),
            _ => {}
        }
        self.step += 1;
        self.observe();
    }

    fn read(&mut self, client: usize, stream: StreamId) -> Vec<Seen> {
        let seen = self.world.read(client, stream).into_iter().map(|(header, value)| {
            let mut numbers =
                str::from_utf8(&value).unwrap().split(' ').map(|word| word.parse().unwrap());
            let name = (numbers.next().unwrap(), numbers.next().unwrap());
            Seen {
                name,
                stream: header.stream.0,
                position: header.position.0,
                offset: header.offset.0,
            }
        });
        seen.collect()
    }

    fn finish(mut self) {
        self.world.run();
        self.observe();
        assert!(
            self.producers.iter().all(|producer| producer.in_flight.is_empty())
                && self.tails.is_empty()
        );
        assert_eq!(self.world.violations, []);
        for sequencer in 0..self.world.map.view.sequencers.len() {
            assert_eq!(self.world.sequencer(sequencer).held_bytes(), 0);
        }

        let (first, last) = (self.producers[0].client, self.producers[2].client);
        let log = self.read(first, StreamId::LOG);
        assert!(log.len() > 200);
        assert_eq!(history::check(&self.appended, &log), Ok(()));
        for &(name, position) in &self.placed {
            assert_eq!(log[position.0 as usize].name, name);
        }
        for stream in self.streams.clone() {
            let expected: Vec<_> =
                log.iter().filter(|seen| seen.stream == stream.0).copied().collect();
            assert_eq!(self.read(last, stream), expected);
        }
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TAILRACE_SEEDS").map_or(150, |count| count.parse().unwrap())
}

#[test]
fn every_schedule_keeps_the_promises() {
    for seed in seeds() {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        (0..40_000).for_each(|_| run.step());
        run.finish();
    }
}

#[test]
fn no_changed_frame_makes_a_machine_panic() {
    let mut refused = 0;
    for seed in seeds() {
        println!("seed {seed}");
        let Run { mut world, mut random, streams, producers, .. } = Run::new(seed);
        for _ in 0..100 {
            let Producer { client, writer, .. } = producers[random.below(producers.len())];
            if world.session(client).writer(writer).failure().is_none() {
                world.submit(client, writer, &[(streams[0], b"value")], random.below(2) == 0);
            }
            let (stream, tail) = (streams[random.below(2)], Position::MAX);
            match random.below(30) {
                0 => _ = world.session(client).ask(Question::OpenWriter),
                1 => _ = world.session(client).ask(Question::CloseWriter(writer.plus(5))),
                2 => {
                    _ = world
                        .session(client)
                        .ask(Question::FindStream { name: "d".into(), create: true })
                }
                3 => _ = world.session(client).ask(Question::ListStreams { after: stream }),
                4 => {
                    let range = tailrace_client_machines::ReadRange {
                        stream,
                        from: Offset(0),
                        until: Offset::MAX,
                        tail,
                    };
                    world.session(client).add_reader(range);
                }
                _ => world.advance_ms(1),
            }
            for party in 0..world.parties.len() {
                world.poll(party);
                world.finish_request(party, 0);
                for bytes in world.parties[party]
                    .outbox
                    .buffers
                    .values_mut()
                    .filter(|bytes| bytes.len() > 16)
                {
                    let length = Frame::parse(bytes).unwrap().unwrap().bytes().len();
                    let (at, count) = (16 + random.below(length - 16), 1 + 7 * random.below(2));
                    if random.below(10) == 0 {
                        bytes[at..length.min(at + count)].fill([0, 1, 2, 0xff][random.below(4)]);
                    }
                }
            }
            for end in (0..2 * world.wires.len()).rev() {
                while end / 2 < world.wires.len() && world.deliver(end / 2, end % 2) {}
            }
        }
        refused += world.violations.len();
    }
    assert!(refused > 100);
}
