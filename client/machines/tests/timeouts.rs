use tailrace_client_machines::{Failure, Paths, ReadRange, Session, Step};
use tailrace_wire::message::Records;
use tailrace_wire::record::{Draft, Header, encode_entry};
use tailrace_wire::*;

#[test]
fn a_read_times_out_only_without_progress_however_long_it_takes() {
    let (mut state, view) = (
        ClusterState::founding(
            &[tailrace_wire::NodeInfo { id: NodeId(1), ..Default::default() }],
            0,
            1,
        ),
        ViewNumber(1),
    );
    (state.attempt, state.view.number) = (view, view);
    let mut session: Session =
        Session::new(state.into(), Paths { locals: Vec::new(), direct: true }, 3, ());
    let mut outbox = MemoryOutbox::default();
    let range =
        ReadRange { stream: StreamId::LOG, from: Offset(0), until: Offset(99), tail: Position(99) };
    let (request, mut merge) = session.add_reader(range);
    session.transmit(&mut outbox);
    let link = session.poll_dial().unwrap().link;
    session.handle_up(link);
    session.transmit(&mut outbox);

    for position in 0..20 {
        assert_eq!(session.refill(request, &mut merge), None);
        (0..3).for_each(|_| session.handle_tick());
        let (mut record, mut frame) = (Vec::new(), Vec::new());
        encode_entry(&mut record, [Draft::new(StreamId(1), None, b"")].into_iter(), false);
        let mut header = Header::parse(&record).unwrap();
        header.position = Position(position);
        header.store(&mut record);
        encode(&mut frame, view, &Records { request }, &record);
        session.handle_frame(link, Frame::parse(&frame).unwrap().unwrap()).unwrap();
        assert_eq!(
            (session.refill(request, &mut merge), merge.step()),
            (Some(Ok(())), Step::Ready(StreamId(1)))
        );
        merge.take();
    }
    assert_eq!(session.refill(request, &mut merge), None);
    (0..4).for_each(|_| session.handle_tick());
    assert_eq!(session.refill(request, &mut merge), Some(Err(Failure::TimedOut)));
    assert_eq!(session.refill(request, &mut merge), None, "the next call waits anew");
}
