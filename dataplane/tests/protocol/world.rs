use tailrace_client_machines::{Answer, Failure, Question, ReadRange, Session, Step};
use tailrace_dataplane::{Agent, Machine, Peer, Sequencer, Shard};
use tailrace_ssd::{Journal, JournalOptions, MemoryDisk, Request, Store, StoreOptions};
use tailrace_wire::handshake::{Denial, Endpoint, Service};
use tailrace_wire::record::{Draft, Header};
use tailrace_wire::*;

pub const LEADER: usize = 0;
pub const FOLLOWER: usize = 1;
/// Ids from here on stand in for an end that its party has closed.
const ABANDONED: LinkId = LinkId(1 << 40);

pub enum Kind {
    Sequencer(Box<Sequencer>),
    Other(Box<dyn Machine>),
    Client(Box<Session>),
}

pub struct Party {
    pub kind: Kind,
    pub endpoint: Option<Endpoint>,
    pub outbox: MemoryOutbox,
    pub disk: MemoryDisk,
    pub requests: Vec<Request>,
    pub disk_held: bool,
    pub uncalled: Vec<Endpoint>,
}

impl Party {
    pub fn machine(&mut self) -> Option<(&mut dyn Machine, &mut MemoryOutbox)> {
        match &mut self.kind {
            Kind::Sequencer(sequencer) => Some((&mut **sequencer, &mut self.outbox)),
            Kind::Other(machine) => Some((&mut **machine, &mut self.outbox)),
            Kind::Client(_) => None,
        }
    }
}

/// The caller's end, then the answerer's. Frames wait in their sender's outbox.
pub type Wire = [(usize, LinkId); 2];

pub struct World {
    pub map: ClusterMap,
    pub parties: Vec<Party>,
    pub wires: Vec<Wire>,
    /// Frames from the first party to the second are not delivered.
    pub held: Vec<(usize, usize)>,
    pub now: Now,
    pub ceilings: Ceilings,
    pub journal_bytes: u64,
    pub violations: Vec<Malformed>,
    links_made: u64,
}

impl World {
    /// Sequencers come first among the parties, then shard replicas, then node 1's agent.
    pub fn new(durability: Durability, faults: usize, shards: usize) -> Self {
        Self::with_journal(durability, faults, shards, 8 << 20)
    }

    pub fn with_journal(
        durability: Durability,
        faults: usize,
        shards: usize,
        journal_bytes: u64,
    ) -> Self {
        let node = |id| NodeInfo { id: NodeId(id), address: String::new(), dir: "".into() };
        let nodes = (1..=2 * faults as u32 + 1).map(node).collect();
        let map = ClusterMap::founding(ClusterId(1), durability, nodes, faults, shards);
        let agent = Endpoint { node: NodeId(1), service: Service::Agent };
        let endpoints: Vec<_> = map.sequencers().chain(map.replicas()).chain([agent]).collect();
        let mut world = Self {
            map,
            parties: Vec::new(),
            wires: Vec::new(),
            held: Vec::new(),
            now: Now { monotonic: Monotonic(0), wall: Timestamp(1_000_000_000_000) },
            ceilings: Ceilings::NONE,
            journal_bytes,
            violations: Vec::new(),
            links_made: 0,
        };
        for endpoint in endpoints {
            let mut disk = MemoryDisk::default();
            if endpoint.service == Service::Sequencer {
                Journal::format(&mut disk, world.journal_options()).unwrap();
            }
            world.parties.push(world.open(endpoint, disk));
        }
        world
    }

    fn journal_options(&self) -> JournalOptions {
        JournalOptions {
            bytes: self.journal_bytes,
            ..JournalOptions::new(self.map.cluster, self.map.durability)
        }
    }

    fn party(kind: Kind, endpoint: Option<Endpoint>, disk: MemoryDisk) -> Party {
        let (outbox, requests, uncalled) = Default::default();
        let mut party =
            Party { kind, endpoint, outbox, disk, requests, disk_held: false, uncalled };
        party.uncalled = party.machine().map_or(Vec::new(), |(machine, _)| machine.calls());
        party
    }

    fn open(&self, endpoint: Endpoint, disk: MemoryDisk) -> Party {
        let kind = match endpoint.service {
            Service::Sequencer => {
                let opened = Sequencer::open(
                    endpoint.node,
                    &self.map,
                    self.ceilings,
                    &disk,
                    self.journal_options(),
                );
                Kind::Sequencer(Box::new(opened.unwrap()))
            }
            Service::Shard(shard) => {
                let options = StoreOptions {
                    segment_bytes: 2 << 20,
                    ..StoreOptions::new(self.map.cluster, shard)
                };
                Kind::Other(Box::new(Shard::new(
                    &self.map.view,
                    Store::open(&disk, options).unwrap(),
                )))
            }
            _ => Kind::Other(Box::new(Agent::new(&self.map))),
        };
        Self::party(kind, Some(endpoint), disk)
    }

    pub fn add_client(&mut self, through_agent: bool) -> usize {
        let session = Session::new(&self.map, through_agent.then_some(NodeId(1)), u32::MAX - 1);
        self.parties.push(Self::party(
            Kind::Client(Box::new(session)),
            None,
            MemoryDisk::default(),
        ));
        self.parties.len() - 1
    }

    pub fn session(&mut self, client: usize) -> &mut Session {
        let Kind::Client(session) = &mut self.parties[client].kind else { panic!("not a client") };
        session
    }

    pub fn sequencer(&mut self, party: usize) -> &mut Sequencer {
        let Kind::Sequencer(sequencer) = &mut self.parties[party].kind else {
            panic!("not a sequencer")
        };
        sequencer
    }

    pub fn shards(&self) -> Vec<usize> {
        let is_shard = |party: &Party| {
            party.endpoint.is_some_and(|at| matches!(at.service, Service::Shard(_)))
        };
        (0..self.parties.len()).filter(|&party| is_shard(&self.parties[party])).collect()
    }

    fn new_link(&mut self) -> LinkId {
        self.links_made += 1;
        LinkId(1000 + self.links_made)
    }

    fn connect(&mut self, caller: usize, near: LinkId, to: Endpoint) {
        let answerer = self.parties.iter().position(|party| party.endpoint == Some(to)).unwrap();
        let peer = self.parties[caller].endpoint.map_or(Peer::Client, |from| Peer::Node(from.node));
        let far = self.new_link();
        self.parties[answerer].machine().unwrap().0.handle_open(far, peer);
        self.parties[caller].outbox.take(near);
        match self.parties[caller].machine() {
            Some((machine, _)) => machine.handle_open(near, Peer::Called(to)),
            None => self.session(caller).handle_up(near),
        }
        self.wires.push([(caller, near), (answerer, far)]);
    }

    fn close_end(&mut self, (party, link): (usize, LinkId)) {
        self.parties[party].outbox.take(link);
        self.parties[party].outbox.closed.remove(&link);
        match self.parties[party].machine() {
            Some((machine, outbox)) => machine.handle_close(link, outbox),
            None => self.session(party).handle_down(link, Denial::Other("cut".into())),
        }
    }

    /// Breaks a link for its caller only. What the caller had sent may still arrive.
    pub fn abandon(&mut self, wire: usize) {
        let [near @ (caller, link), (answerer, _)] = self.wires[wire];
        if link >= ABANDONED {
            return;
        }
        let (unsent, stand_in) = (self.parties[caller].outbox.take(link), self.new_link());
        self.wires[wire][0].1 = LinkId(ABANDONED.0 + stand_in.0);
        *self.parties[caller].outbox.buffer(self.wires[wire][0].1) = unsent;
        self.close_end(near);
        if self.parties[caller].endpoint.is_some() {
            let called = self.parties[answerer].endpoint;
            self.parties[caller].uncalled.extend(called);
        }
    }

    /// Breaks a link. What was on its way is lost.
    pub fn cut(&mut self, wire: usize) {
        self.abandon(wire);
        let [(caller, stand_in), far] = self.wires.remove(wire);
        self.parties[caller].outbox.take(stand_in);
        self.close_end(far);
    }

    pub fn cut_all(&mut self, party: usize) {
        while let Some(wire) =
            self.wires.iter().position(|wire| wire.iter().any(|end| end.0 == party))
        {
            self.cut(wire);
        }
    }

    /// Stops a role cleanly, and starts it again from its disk.
    pub fn restart(&mut self, party: usize) {
        self.cut_all(party);
        self.parties[party].machine().unwrap().0.stop();
        while self.finish_request(party, 0) {}
        assert!(self.parties[party].machine().unwrap().0.is_stopped());
        self.lose_power(party);
    }

    /// Starts a role again from what its disk already has.
    pub fn lose_power(&mut self, party: usize) {
        self.cut_all(party);
        let (endpoint, disk) =
            (self.parties[party].endpoint.unwrap(), std::mem::take(&mut self.parties[party].disk));
        self.parties[party] = self.open(endpoint, disk);
    }

    /// Finishes one of the party's disk requests. Only an allocation holds later ones back.
    pub fn finish_request(&mut self, party: usize, choice: usize) -> bool {
        let party = &mut self.parties[party];
        while let Some(request) = party.machine().and_then(|(machine, _)| machine.poll_request()) {
            party.requests.push(request);
        }
        if party.requests.is_empty() || party.disk_held {
            return false;
        }
        let is_allocation = |request: &Request| {
            matches!(request.operation, tailrace_ssd::Operation::Allocate { .. })
        };
        let index =
            party.requests.iter().position(is_allocation).unwrap_or(choice % party.requests.len());
        let done = party.disk.execute(party.requests.remove(index));
        let (machine, outbox) = party.machine().unwrap();
        machine.handle_done(done, outbox).unwrap();
        true
    }

    /// Offers a frame to the party at one end of a wire.
    pub fn offer(
        &mut self,
        (to, link): (usize, LinkId),
        frame: Frame,
    ) -> Result<Handled, Malformed> {
        let now = self.now;
        match self.parties[to].machine() {
            Some((machine, outbox)) => machine.handle_frame(link, frame, now, outbox),
            None => self.session(to).handle_frame(link, frame).map(|()| Handled::Done),
        }
    }

    /// Delivers the next frame from one end of a wire.
    pub fn deliver(&mut self, wire: usize, from_end: usize) -> bool {
        let ((from, link), to) = (self.wires[wire][from_end], self.wires[wire][1 - from_end]);
        let outbox = &self.parties[from].outbox;
        if outbox.closed.contains(&link)
            || self.parties[to.0].outbox.closed.contains(&to.1)
            || link >= ABANDONED && outbox.backlog_bytes(link) == 0
        {
            self.cut(wire);
            return true;
        }
        if to.1 >= ABANDONED || self.held.contains(&(from, to.0)) {
            return false;
        }
        let mut bytes = self.parties[from].outbox.take(link);
        let frame = Frame::parse(&bytes).unwrap();
        let handled = frame.map_or(Ok(Handled::Later), |frame| self.offer(to, frame));
        if handled == Ok(Handled::Done) {
            let length = frame.unwrap().bytes().len();
            bytes.drain(..length);
        }
        *self.parties[from].outbox.buffer(link) = bytes;
        if let Err(violation) = handled {
            self.violations.extend((link < ABANDONED).then_some(violation));
            self.cut(wire);
        }
        handled != Ok(Handled::Later)
    }

    /// Lets a party dial, send and do its background work.
    pub fn poll(&mut self, party: usize) -> bool {
        let now = self.now;
        if let Some(to) = self.parties[party].uncalled.pop() {
            let link = self.new_link();
            self.connect(party, link, to);
            return true;
        }
        if let Some((machine, outbox)) = self.parties[party].machine() {
            return machine.poll(now, outbox);
        }
        let Party { kind: Kind::Client(session), outbox, .. } = &mut self.parties[party] else {
            unreachable!()
        };
        session.handle_tick();
        session.transmit(outbox);
        while session.poll_news().is_some() {}
        session.poll_dial().map(|(link, to)| self.connect(party, link, to)).is_some()
    }

    /// Runs until nothing more can happen without time passing.
    pub fn settle(&mut self) {
        loop {
            let mut any = false;
            for party in 0..self.parties.len() {
                any |= self.poll(party) | self.finish_request(party, 0);
            }
            for end in (0..2 * self.wires.len()).rev() {
                while end / 2 < self.wires.len() && self.deliver(end / 2, end % 2) {
                    any = true;
                }
            }
            if !any {
                return;
            }
        }
    }

    pub fn advance_ms(&mut self, milliseconds: u64) {
        let Now { monotonic, wall } = self.now;
        self.now = Now {
            monotonic: monotonic.plus(milliseconds * 1_000_000),
            wall: wall.plus(milliseconds * 1_000_000),
        };
    }

    /// Runs for long enough that every timer has had its turn.
    pub fn run(&mut self) {
        for _ in 0..8 {
            self.settle();
            self.advance_ms(20);
        }
    }

    pub fn try_ask(
        &mut self,
        client: usize,
        question: Question,
    ) -> Option<Result<Answer, Failure>> {
        let request = self.session(client).ask(question);
        self.run();
        self.session(client).take_answer(request)
    }

    pub fn ask(&mut self, client: usize, question: Question) -> Answer {
        self.try_ask(client, question).expect("no answer").unwrap()
    }

    pub fn stream(&mut self, client: usize, name: &str) -> StreamId {
        let question = Question::FindStream { name: name.into(), create: true };
        let Answer::StreamFound(stream) = self.ask(client, question) else { panic!() };
        stream
    }

    pub fn writer(&mut self, client: usize) -> WriterId {
        let Answer::WriterOpened(writer) = self.ask(client, Question::OpenWriter) else { panic!() };
        self.session(client).add_writer(writer);
        self.settle();
        writer
    }

    pub fn submit(
        &mut self,
        client: usize,
        writer: WriterId,
        records: &[(StreamId, &[u8])],
        eager: bool,
    ) -> EntryNumber {
        let drafts = records.iter().map(|&(stream, value)| Draft { stream, key: None, value });
        self.session(client).submit(writer, drafts, eager).unwrap().unwrap().entry
    }

    /// What the shards give of a range, with no help from the leader.
    pub fn read_range(&mut self, client: usize, range: ReadRange) -> Vec<(Header, Vec<u8>)> {
        let (reader, mut merge) = self.session(client).add_reader(range);
        let mut records = Vec::new();
        loop {
            while let Step::Ready(_) = merge.step() {
                let record = merge.take();
                records.push((record.header, record.value().to_vec()));
            }
            self.settle();
            if merge.step() == Step::Finished
                || self.session(client).refill(reader, &mut merge).map(Result::unwrap).is_none()
            {
                break;
            }
        }
        let Party { kind: Kind::Client(session), outbox, .. } = &mut self.parties[client] else {
            unreachable!()
        };
        session.remove_reader(reader, outbox);
        self.settle();
        records
    }

    /// A whole stream, up to the tail.
    pub fn read(&mut self, client: usize, stream: StreamId) -> Vec<(Header, Vec<u8>)> {
        let Answer::Tail(tail, until) = self.ask(client, Question::CheckTail(stream)) else {
            panic!()
        };
        let records = self.read_range(client, ReadRange { stream, from: Offset(0), until, tail });
        assert_eq!(records.len() as u64, until.0);
        records
    }
}
