//! A session reads the whole log from a replica that the test plays.

use std::ops::Range;

use tailrace_client_machines::{Absence, Failure, Merge, Paths, ReadRange, Session, Step};
use tailrace_wire::message::Records;
use tailrace_wire::record::{Draft, Header, encode_entry};
use tailrace_wire::*;

const VIEW: ViewNumber = ViewNumber(1);
const STREAM: StreamId = StreamId(1);

struct Read {
    session: Session,
    request: RequestId,
    merge: Merge,
    link: LinkId,
}

impl Read {
    fn subscribe(gaps: Vec<Gap>) -> Self {
        let mut state =
            ClusterState::founding(&[NodeInfo { id: NodeId(1), ..Default::default() }], 0, 1);
        (state.attempt, state.view.number, state.gaps) = (VIEW, VIEW, gaps);
        let mut session: Session =
            Session::new(state.into(), Paths { locals: Vec::new(), direct: true }, 3, ());
        let mut outbox = MemoryOutbox::default();
        let (stream, tail) = (StreamId::LOG, Position(99));
        let (request, merge) =
            session.add_reader(ReadRange { stream, from: Offset(0), until: Offset(99), tail });
        session.transmit(&mut outbox);
        let link = session.poll_dial().unwrap().link;
        session.handle_up(link);
        session.transmit(&mut outbox);
        Self { session, request, merge, link }
    }

    /// The replica sends the records at these positions in one frame.
    fn receive(&mut self, positions: Range<u64>) {
        let (mut records, mut frame) = (Vec::new(), Vec::new());
        for position in positions {
            let mut record = Vec::new();
            encode_entry(&mut record, [Draft::new(STREAM, None, b"")].into_iter(), false);
            let mut header = Header::parse(&record).unwrap();
            header.position = Position(position);
            header.store(&mut record);
            records.extend(record);
        }
        encode(&mut frame, VIEW, &Records { request: self.request }, &records);
        self.session.handle_frame(self.link, Frame::parse(&frame).unwrap().unwrap()).unwrap();
    }

    fn step(&mut self) -> Option<Result<Step, Failure>> {
        self.session.read(self.request, &mut self.merge)
    }

    fn take(&mut self) -> u64 {
        assert_eq!(self.step(), Some(Ok(Step::Ready(STREAM))));
        self.merge.take().header.position.0
    }
}

#[test]
fn a_read_times_out_only_without_progress_however_long_it_takes() {
    let mut read = Read::subscribe(Vec::new());
    for position in 0..20 {
        assert_eq!(read.step(), None);
        (0..3).for_each(|_| read.session.handle_tick());
        read.receive(position..position + 1);
        assert_eq!(read.take(), position);
    }
    assert_eq!(read.step(), None);
    (0..4).for_each(|_| read.session.handle_tick());
    assert_eq!(read.step(), Some(Err(Failure::TimedOut)));
    assert_eq!(read.step(), None, "the next call waits anew");
}

#[test]
fn records_inside_a_gap_are_dropped_though_the_replica_has_not_heard_of_it() {
    let mut read = Read::subscribe(vec![Gap {
        view: VIEW,
        from: Position(2),
        until: Position(50),
        streams: STREAM,
        writers: WriterId(0),
        timestamp: Timestamp(0),
    }]);
    read.receive(0..4);
    read.receive(4..6);
    assert_eq!([read.take(), read.take()], [0, 1]);
    assert_eq!(read.step(), Some(Ok(Step::Skip(Absence::Lost, Offset(2), Offset(50)))));
    read.merge.take_skip();
    assert_eq!(read.step(), None);

    read.receive(50..51);
    assert_eq!(read.take(), 50);
}
