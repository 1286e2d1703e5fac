use proptest::prelude::*;
use tailrace_wire::limits::*;
use tailrace_wire::message::*;
use tailrace_wire::record::{Draft, Records, Run, check_entry, encode_entry};
use tailrace_wire::*;

fn draft(value: &[u8]) -> Draft<'_> {
    Draft { stream: StreamId(7), key: None, value }
}

fn layout(shards: usize) -> Layout {
    ClusterState::founding(&[NodeId(1)], 0, shards).layout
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
    assert!(Run::parse(&bytes[..41]).is_err());
    let run = Run::parse(&bytes).unwrap();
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

proptest! {
    #[test]
    fn end_below_agrees_with_shard_of(shards in 1..5usize, shard in 0..5u16, below in 0..900u64) {
        let layout = layout(shards);
        let shard = ShardId(shard % shards as u16);
        let last = (0..below).rfind(|&at| layout.shard_of(Position(at)) == shard);
        prop_assert_eq!(layout.end_below(shard, Position(below)).0, last.map_or(0, |at| at + 1));
    }

    #[test]
    fn first_from_agrees_with_shard_of(
        shards in prop_oneof![1..5usize, 1..=SHARDS_MAX],
        shard: u16,
        from in prop_oneof![0..900u64, any::<u64>(), u64::MAX - 900..],
    ) {
        let (layout, shard) = (layout(shards), ShardId(shard % shards as u16));
        let first = (from..=u64::MAX).find(|&at| layout.shard_of(Position(at)) == shard);
        let found = layout.first_from(shard, Position(from));
        prop_assert_eq!(found, first.map_or(Position::MAX, Position));
        prop_assert!(!layout.has_any(shard, Position(from)..found));
        prop_assert!(found == Position::MAX || layout.has_any(shard, found..found.next()));
    }

    #[test]
    fn changed_records_are_refused_or_cover_their_bytes(at in 0..90usize, byte: u8) {
        let mut bytes = Vec::new();
        encode_entry(&mut bytes, [draft(b"hello"), draft(b"world")].into_iter(), false);
        bytes[at] = byte;
        if Run::parse(&bytes).is_ok() {
            let sizes = Records(&bytes).map(|record| {
                let record = record.unwrap();
                40 + record.key().map_or(0, <[u8]>::len) + record.value().len()
            });
            prop_assert_eq!(sizes.sum::<usize>(), bytes.len());
        }
    }
}
