use proptest::prelude::*;
use tailrace_wire::limits::*;
use tailrace_wire::message::*;
use tailrace_wire::record::{Draft, EntryRange, Records, check_entry, encode_entry};
use tailrace_wire::*;

fn draft(value: &[u8]) -> Draft<'_> {
    Draft::new(StreamId(7), None, value)
}

fn layout(shards: usize) -> Layout {
    ClusterState::founding(
        &[tailrace_wire::NodeInfo { id: NodeId(1), ..Default::default() }],
        0,
        shards,
    )
    .layout
}

#[test]
fn an_append_has_the_bytes_of_version_1() {
    let mut records = Vec::new();
    encode_entry(&mut records, [Draft { key: Some(b"k"), ..draft(b"vv") }].into_iter(), true);
    let head = Append {
        writer: WriterId(2),
        attempt: Attempt(5),
        first: EntryNumber(4),
        confirmed: EntryNumber(3),
    };
    let mut frame = Vec::new();
    encode(&mut frame, ViewNumber(9), &head, &records);

    let words = |words: &[u64]| words.iter().flat_map(|w| w.to_le_bytes()).collect::<Vec<_>>();
    let expected = [
        &[91, 0, 0, 0, 1, 0, 0, 0][..],
        &words(&[9, 2, 5, 4, 3, 0, 0, 0, 7]),
        &[2, 0, 0, 0, 1, 0, 7, 0],
        b"kvv",
    ];
    assert_eq!(frame, expected.concat());
}

#[test]
fn an_entry_at_each_limit_passes_and_one_past_it_is_refused() {
    let big = vec![0; VALUE_BYTES_MAX + 1];
    let check = |drafts: &[Draft]| check_entry(drafts.iter().copied());
    let full = draft(&big[1..]);
    assert_eq!(check(&[full; 4]), Ok(()));
    assert_eq!(check(&[draft(&big)]), Err(Refusal::ValueTooLarge));
    assert_eq!(check(&[full, full, full, full, draft(b"x")]), Err(Refusal::EntryTooLarge));
    assert_eq!(check(&[Draft { key: Some(&big[..1024]), ..full }]), Ok(()));
    assert_eq!(check(&[Draft { key: Some(&big[..1025]), ..full }]), Err(Refusal::KeyTooLarge));
    assert_eq!(check(&vec![draft(b""); ENTRY_RECORDS_MAX + 1]), Err(Refusal::EntryTooLarge));
    assert_eq!(check(&[]), Err(Refusal::EntryEmpty));
}

#[test]
fn a_run_must_end_with_an_entry() {
    let mut bytes = Vec::new();
    encode_entry(&mut bytes, [draft(b"a"), draft(b"b")].into_iter(), false);
    encode_entry(&mut bytes, [draft(b"c")].into_iter(), false);
    assert!(EntryRange::parse(&bytes[..41]).is_err());
    let run = EntryRange::parse(&bytes).unwrap();
    assert_eq!((run.entries, run.records), (2, 3));
    assert_eq!(run.skip(1).unwrap().bytes, &bytes[82..]);
    assert!(run.skip(2).is_none());
}

#[test]
fn stream_names() {
    for good in ["a", "größe/1 \"x\"", &"n".repeat(255)] {
        assert_eq!(stream_name(good.as_bytes()), Ok(good));
    }
    for bad in [&b""[..], b"a\nb", b"\xff", &[b'n'; 256], "\u{85}".as_bytes()] {
        assert_eq!(stream_name(bad), Err(Refusal::BadStreamName));
    }
}

#[test]
fn stripes_go_in_turn_to_the_shards_that_their_position_has() {
    let mut layout = layout(3);
    layout.shards[0].positions.end = Position(1000);
    layout.shards[2].positions.start = Position(200);
    let shard_of = |at| layout.stripes(Position(at)).shard_of(Position(at)).0;
    assert_eq!([0, 63, 64, 128, 199].map(shard_of), [0, 0, 1, 0, 1]);
    assert_eq!([200, 256, 320, 999].map(shard_of), [0, 1, 2, 0]);
    assert_eq!([1000, 1024, 1088].map(shard_of), [2, 1, 2]);
    assert_eq!(layout.stripes(Position(200)).positions, Position(200)..Position(1000));
}

proptest! {
    #[test]
    fn changed_records_are_refused_or_cover_their_bytes(at in 0..90usize, byte: u8) {
        let mut bytes = Vec::new();
        encode_entry(&mut bytes, [draft(b"hello"), draft(b"world")].into_iter(), false);
        bytes[at] = byte;
        if EntryRange::parse(&bytes).is_ok() {
            let sizes = Records(&bytes).map(|record| {
                let record = record.unwrap();
                40 + record.key().map_or(0, <[u8]>::len) + record.value().len()
            });
            prop_assert_eq!(sizes.sum::<usize>(), bytes.len());
        }
    }
}
