//! Producers' sequences, the notes' format, and which streams make a topic.

use proptest::prelude::*;
use tailrace_client_machines::{ListedStream, prefix};
use tailrace_kafka_store::Judgement::*;
use tailrace_kafka_store::*;
use tailrace_wire::catalog::Listed;
use tailrace_wire::{Position, StreamId};

const SENDER: Sender = Sender(ProducerId(7), PartitionHash(9));

fn batch(sequence: i32) -> Batch {
    Batch { stream: StreamId(3), epoch: 1, sequence, records: 2 }
}

fn stored(position: u64) -> Option<Stored> {
    Some(Stored { position: Position(position), offset: None })
}

#[test]
fn the_last_five_batches_are_known_again_and_only_the_next_is_new() {
    let mut producers = Producers::default();
    assert_eq!([0, 2].map(|sequence| producers.judge(SENDER, batch(sequence))), [New, OutOfOrder]);
    (0..6).for_each(|number| producers.add(SENDER, batch(2 * number), stored(number as u64)));
    let judged = [0, 2, 3, 10, 12, 14].map(|sequence| producers.judge(SENDER, batch(sequence)));
    assert_eq!(
        judged,
        [OutOfOrder, Repeated(stored(1)), OutOfOrder, Repeated(stored(5)), New, OutOfOrder]
    );
    let in_epoch = |epoch, sequence| producers.judge(SENDER, Batch { epoch, ..batch(sequence) });
    assert_eq!([in_epoch(0, 12), in_epoch(2, 12), in_epoch(2, 0)], [OldEpoch, OutOfOrder, New]);
    let in_new_topic =
        |sequence| producers.judge(SENDER, Batch { stream: StreamId(4), ..batch(sequence) });
    assert_eq!([0, 12].map(in_new_topic), [New, New]);
    producers.add(SENDER, batch(i32::MAX), None);
    assert_eq!(
        [i32::MAX, 1].map(|sequence| producers.judge(SENDER, batch(sequence))),
        [Repeated(None), New]
    );
}

#[test]
fn only_a_producer_that_may_have_been_forgotten_can_begin_anywhere() {
    let (mut producers, sender) =
        (Producers::default(), |id| Sender(ProducerId(id), PartitionHash(9)));
    (0..70_000).for_each(|id| producers.add(sender(id), batch(0), stored(id)));
    assert_eq!(
        [0, 69_999, 70_000].map(|id| producers.judge(sender(id), batch(8))),
        [New, OutOfOrder, OutOfOrder]
    );
}

fn notes() -> Vec<Note> {
    let member = Member {
        id: "m".into(),
        instance: Some("i".into()),
        client_id: "c".into(),
        client_host: "h".into(),
        session_timeout_ms: 4,
        rebalance_timeout_ms: 5,
        protocols: vec![Protocol { name: "p".into(), metadata: vec![6] }],
        assignment: vec![7],
    };
    let generation = Generation {
        number: 2,
        protocol_type: "t".into(),
        protocol: "p".into(),
        leader: "m".into(),
        members: vec![member],
    };
    vec![
        Note::Batch(SENDER, batch(4)),
        Note::Sender(Sender(ProducerId(8), PartitionHash(9)), [(batch(0), stored(5))].into()),
        Note::RememberedFrom(6),
        Note::Generation("g".into(), generation),
        Note::Offsets(
            "g".into(),
            vec![
                (StreamId(3), Some(Committed { offset: 8, metadata: "x".into() })),
                (StreamId(4), None),
            ],
        ),
        Note::GroupDeleted("f".into()),
    ]
}

#[test]
fn what_is_stored_keeps_its_format_and_its_slot() {
    let bytes = b"\x01\0\x07\x09\x03\x02\x08\x02\x01\x08\x09\x01\x03\x02\0\x02\x01\x05\0\x02\x06\
        \x03\x01g\x04\x01t\x01p\x01m\x01\x01m\x01\x01i\x01c\x01h\x04\x05\x01\x01p\x01\x06\x01\x07\
        \x04\x01g\x02\x03\x01\x10\x01x\x04\0\x05\x01f";
    assert_eq!(notes().iter().fold(Note::begin_entry(), |entry, note| note.encode(entry)), bytes);
    assert_eq!(Note::decode(bytes), Ok(notes()));
    assert_eq!(
        (SlotId::of_group("billing"), PartitionHash::new("orders", 2)),
        (SlotId(2), PartitionHash(6_072_654_281_241_311_871))
    );
}

#[test]
fn a_checkpoint_says_all_again_with_or_without_what_came_before() {
    let apply = |contents: &mut Contents, notes: Vec<Note>| {
        notes.into_iter().for_each(|note| contents.apply(note, Some(Position(9))))
    };
    let [mut whole, mut again, mut trimmed] = Default::default();
    apply(&mut whole, notes());
    apply(&mut again, notes().into_iter().chain(whole.checkpoint()).collect());
    apply(&mut trimmed, whole.checkpoint().collect());
    assert_eq!((&again, &trimmed), (&whole, &whole));
    assert_eq!(whole.producers.judge(SENDER, batch(4)), Repeated(stored(7)));
}

proptest! {
    #[test]
    fn no_bytes_make_a_decoder_panic(bytes in prop::collection::vec(prop_oneof![0..8u8, any::<u8>()], 0..60)) {
        let mut contents = Contents::default();
        for note in Note::decode(&[&[1], &bytes[..]].concat()).unwrap_or_default() {
            contents.apply(note, Some(Position(0)));
        }
        let protocol = Protocol { name: String::new(), metadata: bytes };
        prop_assert!(protocol.topics().is_none_or(|topics| topics.len() < 30));
    }
}

/// The ids count from 1.
fn partitions(names: &[&str]) -> Vec<(String, Vec<u64>)> {
    let listed = (1..).zip(names).map(|(id, &name)| ListedStream {
        facts: Listed { stream: StreamId(id), ..Listed::default() },
        name: name.into(),
        holder: None,
    });
    let topics = Topics::new(&Vec::from_iter(listed)).all.into_iter();
    topics
        .map(|(name, topic)| (name, topic.streams.iter().map(|stream| stream.0).collect()))
        .collect()
}

#[test]
fn topics_follow_from_the_names_of_streams() {
    let only = |streams: &[u64]| vec![("t".to_owned(), streams.to_vec())];
    assert_eq!(partitions(&["t/1", "t/2", "t/4", "t/0"]), only(&[4, 1, 2]));
    assert_eq!(partitions(&["t", "t/0", "t/1"]), only(&[1]));
    assert_eq!(partitions(&["t/0", "t"]), only(&[1]));
    assert_eq!(partitions(&["t", "t/1", &prefix::marker("t")]), only(&[1, 2]));
    assert_eq!(partitions(&["t/1", "_own", "_own/0", "with space", "a/b/0"]), []);
}
