//! An eager entry is complete when its own outcome has come. An agent may drop outcomes, so a
//! later one proves nothing.

use std::sync::Arc;

use tailrace_client_machines::{Paths, Session, Terms};
use tailrace_wire::handshake::Denial;
use tailrace_wire::message::{Admitted, Append, Outcomes};
use tailrace_wire::record::{Draft, EntryRange};
use tailrace_wire::*;

const WRITER: WriterId = WriterId(1);

struct Client {
    session: Session,
    outbox: MemoryOutbox,
    agent: LinkId,
}

impl Client {
    /// It has sent these entries, each eager or not, to an agent.
    fn having_sent(entries: &[bool]) -> Self {
        let state = Arc::new(ClusterState::founding(
            &[tailrace_wire::NodeInfo { id: NodeId(1), ..Default::default() }],
            0,
            1,
        ));
        let mut session =
            Session::new(state, Paths { locals: vec![NodeId(1)], direct: false }, 9, ());
        session.add_writer(WRITER);
        for &eager in entries {
            let draft = Draft::new(StreamId(1), None, b"");
            session
                .submit(WRITER, [draft].into_iter(), Terms { eager, ..Terms::default() })
                .unwrap()
                .unwrap();
        }
        let mut client = Self { session, outbox: MemoryOutbox::default(), agent: LinkId(0) };
        assert_eq!(client.connect(), (1, entries.len() as u64));
        client
    }

    /// Returns the first entry that is then sent, and how many are.
    fn connect(&mut self) -> (u64, u64) {
        self.session.transmit(&mut self.outbox);
        let mut dials = std::iter::from_fn(|| self.session.poll_dial());
        self.agent = dials.find(|dial| dial.via.is_some()).unwrap().link;
        assert!(self.session.handle_up(self.agent));
        self.session.transmit(&mut self.outbox);
        let sent = self.outbox.take(self.agent);
        let (append, records) = Frame::parse(&sent).unwrap().unwrap().split::<Append>().unwrap();
        (append.first.0, EntryRange::parse(records).unwrap().entries)
    }

    /// Returns the last entry that is then complete.
    fn hear(&mut self, head: &impl Message, payload: &[u8]) -> u64 {
        let mut frame = Vec::new();
        encode(&mut frame, ViewNumber(0), head, payload);
        self.session.handle_frame(self.agent, Frame::parse(&frame).unwrap().unwrap()).unwrap();
        self.session.writer(WRITER).complete().0
    }

    fn hear_outcome(&mut self, entry: u64) -> u64 {
        let outcome = [entry, 100 + entry, 0, 0].map(u64::to_le_bytes);
        self.hear(&Outcomes { writer: WRITER }, outcome.as_flattened())
    }

    fn position(&mut self, entry: u64) -> Option<u64> {
        let outcome = self.session.writer(WRITER).take_outcome(EntryNumber(entry));
        outcome.map(|outcome| outcome.position.0)
    }
}

#[test]
fn an_eager_entry_completes_on_its_own_outcome_and_not_on_a_later_one() {
    let mut client = Client::having_sent(&[false, true, true]);
    assert_eq!(client.hear_outcome(3), 1);
    assert_eq!(client.session.writer(WRITER).result(EntryNumber(2)), None);
    assert_eq!(client.hear_outcome(2), 3);
    assert_eq!([client.position(2), client.position(3)], [Some(102), Some(103)]);
}

#[test]
fn an_eager_entry_does_not_complete_on_being_admitted() {
    let mut client = Client::having_sent(&[false, true, false]);
    assert_eq!(client.hear(&Admitted { writer: WRITER, through: EntryNumber(3) }, &[]), 1);
    assert_eq!(client.hear_outcome(2), 3);
}

#[test]
fn an_eager_entry_whose_outcome_was_lost_is_sent_again() {
    let mut client = Client::having_sent(&[false, true, true]);
    assert_eq!(client.hear_outcome(3), 1);
    client.session.handle_down(client.agent, Denial::Other("closed".into()));
    client.session.handle_tick();
    assert_eq!(client.connect(), (2, 2));
    assert_eq!((client.hear_outcome(2), client.position(2)), (3, Some(102)));
}
