//! A quiet cluster, and a client with a writer and a stream.

use std::ops::{Deref, DerefMut};

use tailrace_client_machines::{Answer, Failure, Fate, Paths, Query, ReadRange, Step, Terms};
use tailrace_sim::{Crash, Fault, MS, Party, Shape, World};
use tailrace_wire::message::Append;
use tailrace_wire::record::{Draft, Header, encode_entry};
use tailrace_wire::*;
use tailrace_wire::{Endpoint, Service};

/// In the first view of three nodes. The shard is on the spare and the leader.
pub const LEADER: Party = 0;
pub const FOLLOWER: Party = 1;
pub const SPARE: Party = 2;
pub const SHARD: Service = Service::Shard(ShardId(0));

/// Records, and gaps.
type Found = (Vec<(Header, Vec<u8>)>, Vec<(u64, u64)>);

pub struct Scene {
    pub world: World,
    pub client: Party,
    pub writer: WriterId,
    pub stream: StreamId,
    /// For each entry that is submitted.
    pub terms: Terms,
}

impl Deref for Scene {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

pub fn id(node: Party) -> NodeId {
    NodeId(node as u32 + 1)
}

impl Scene {
    pub fn new(durability: Durability) -> Self {
        Self::of(Shape::new(durability, 1))
    }

    pub fn of(shape: Shape) -> Self {
        let (client, writer, stream, terms) = Default::default();
        let mut scene = Self { world: World::new(shape, 1), client, writer, stream, terms };
        scene.run_for(1500 * MS);
        assert!(scene.is_whole() && scene.controller() == Some(shape.nodes - 1));
        scene.switch_client(None, 1000);
        let query = Query::FindStream { name: "s".into(), create: true };
        let Answer::StreamFound(stream) = scene.ask(query) else { panic!() };
        Self { stream, ..scene }
    }

    /// Goes on with a new client and writer, and returns the old ones.
    pub fn switch_client(
        &mut self,
        agent: Option<Party>,
        patience_ticks: u32,
    ) -> (Party, WriterId) {
        let old = (self.client, self.writer);
        self.client = self.add_client(
            Paths { locals: Vec::from_iter(agent.map(id)), direct: true },
            patience_ticks,
        );
        self.open_writer();
        old
    }

    pub fn open_writer(&mut self) {
        let Answer::WriterOpened(writer, ..) = self.ask(Query::OpenWriter) else { panic!() };
        self.writer = writer;
        self.world.session(self.client).add_writer(writer);
        self.settle();
    }

    /// Long enough for any exchange, and too short for any timer.
    pub fn settle(&mut self) {
        self.run_for(MS);
    }

    /// Long enough for the roles' timers, and too short for failure detection.
    pub fn run(&mut self) {
        self.run_for(160 * MS);
    }

    #[track_caller]
    pub fn await_that(&mut self, is_so: impl FnMut(&mut World) -> bool) {
        assert!(self.run_until(60_000 * MS, is_so), "{:?}", self.state());
    }

    pub fn crash(&mut self, nodes: &[Party], crash: Crash) {
        self.inflict(&Fault::Crash(nodes.into(), crash));
    }

    /// Returns once a later view runs, and every node has rejoined.
    pub fn restart(&mut self, nodes: &[Party], crash: Crash) {
        let view = self.state().view.number;
        self.crash(nodes, crash);
        nodes.iter().for_each(|&node| self.start(node));
        self.await_that(|world| world.state().view.number > view && world.is_whole());
    }

    pub fn try_ask(&mut self, query: Query, time: u64) -> Option<Result<Answer, Failure>> {
        let (client, mut answer) = (self.client, None);
        let request = self.session(client).ask(query);
        let _ = self.run_until(time, |world| {
            answer = world.session(client).take_answer(request);
            answer.is_some()
        });
        answer
    }

    pub fn ask(&mut self, query: Query) -> Answer {
        self.try_ask(query, 60_000 * MS).expect("no answer").unwrap()
    }

    pub fn submit_entry(&mut self, values: &[&[u8]], eager: bool) -> EntryNumber {
        let drafts = values.iter().map(|value| Draft::new(self.stream, None, value));
        let submitted = self.world.session(self.client).submit(
            self.writer,
            drafts,
            Terms { eager, ..self.terms },
        );
        self.settle();
        submitted.unwrap().unwrap().entry
    }

    pub fn submit(&mut self, value: &[u8]) -> EntryNumber {
        self.submit_entry(&[value], false)
    }

    pub fn result(&mut self, entry: EntryNumber) -> Option<Result<(), (Failure, Fate)>> {
        self.world.session(self.client).writer(self.writer).result(entry)
    }

    pub fn await_result(&mut self, entry: EntryNumber) -> Result<(), (Failure, Fate)> {
        let (client, writer) = (self.client, self.writer);
        self.await_that(|world| world.session(client).writer(writer).result(entry).is_some());
        self.result(entry).unwrap()
    }

    pub fn append(&mut self, value: &[u8]) {
        let entry = self.submit(value);
        self.await_result(entry).unwrap();
    }

    pub fn append_until_disk_full(&mut self) {
        let failure = (0..100).find_map(|_| {
            let entry = self.submit(&[0; 100_000]);
            self.run_for(25 * MS);
            self.await_result(entry).err()
        });
        assert_eq!(failure.unwrap().0, Failure::Refused(Refusal::DiskFull));
    }

    /// What the shards give of a range within `time`, and the gaps that they tell of.
    pub fn read_range(&mut self, range: ReadRange, time: u64) -> Found {
        let (client, mut records, mut gaps) = (self.client, Vec::new(), Vec::new());
        let (reader, mut merge) = self.session(client).add_reader(range);
        let _ = self.run_until(time, |world| {
            loop {
                match merge.step() {
                    Step::Finished => return true,
                    Step::Starved
                        if world
                            .session(client)
                            .refill(reader, &mut merge)
                            .map(Result::unwrap)
                            .is_none() =>
                    {
                        return false;
                    }
                    Step::Starved => {}
                    Step::Skip(_, from, until) => {
                        merge.take_skip();
                        gaps.push((from.0, until.0));
                    }
                    Step::Ready(_) => {
                        let record = merge.take();
                        records.push((record.header, record.value().to_vec()));
                    }
                }
            }
        });
        let (session, outbox) = self.session_and_outbox(client);
        session.remove_reader(reader, outbox);
        self.settle();
        (records, gaps)
    }

    pub fn read(&mut self) -> Found {
        let stream = self.stream;
        let Answer::Tail(tail, left) = self.ask(Query::CheckTail(stream)) else { panic!() };
        self.read_range(ReadRange { stream, from: left.start, until: left.end, tail }, 60_000 * MS)
    }

    /// The whole stream, which must have no gap.
    pub fn values(&mut self) -> Vec<Vec<u8>> {
        let (records, gaps) = self.read();
        assert_eq!(gaps, []);
        records.into_iter().map(|(_, value)| value).collect()
    }

    /// How many records the shards have, asked in a way that does not hurry the leader.
    pub fn on_shards(&mut self) -> usize {
        let (from, until, tail) = (Offset(0), Offset::MAX, Position(1 << 40));
        self.read_range(ReadRange { stream: StreamId::LOG, from, until, tail }, MS).0.len()
    }

    /// Sends one frame on a link of its own.
    pub fn offer(
        &mut self,
        from: Option<Party>,
        to: (Party, Service),
        view: u64,
        head: impl Message,
        payload: &[u8],
    ) -> LinkId {
        let client = self.client;
        let link = self.open_bare(client, Endpoint { node: id(to.0), service: to.1 }, from.map(id));
        self.session_and_outbox(client).1.send(link, ViewNumber(view), &head, payload);
        self.settle();
        link
    }

    /// Returns the kinds of the answers.
    pub fn offer_append(&mut self, to: Party, view: u64, attempt: u64, first: u64) -> Vec<u16> {
        let mut records = Vec::new();
        encode_entry(&mut records, [Draft::new(self.stream, None, b"x")].into_iter(), false);
        self.offer_records(to, view, (attempt, first), &records)
    }

    pub fn offer_records(
        &mut self,
        to: Party,
        view: u64,
        (attempt, first): (u64, u64),
        records: &[u8],
    ) -> Vec<u16> {
        let (attempt, first, confirmed) = (Attempt(attempt), EntryNumber(first), EntryNumber(0));
        let head = Append { writer: self.writer, attempt, first, confirmed };
        let link = self.offer(None, (to, Service::Sequencer), view, head, records);
        Frames(self.bare_frames(self.client, link)).map(|frame| frame.unwrap().kind).collect()
    }

    pub fn trouble(&self) -> String {
        let status = self.controller().and_then(|node| self.control_status(node));
        status.and_then(|status| status.trouble.clone()).unwrap_or_default()
    }

    pub fn replicas(&self) -> Vec<Party> {
        self.state().replicas().map(|replica| replica.node.0 as usize - 1).collect()
    }
}
