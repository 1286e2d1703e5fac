//! Every decoder, on any bytes and on valid bytes that were changed. None may panic, and what one
//! accepts must be consistent.

use std::fmt::Debug;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};
use tailrace_wire::handshake::*;
use tailrace_wire::limits::*;
use tailrace_wire::message::{self, Order, Outcome, Span};
use tailrace_wire::record::{
    Draft, EntryRange, Extras, ExtrasBuilder, HEADER_BYTES, Records, check_entry, encode_entry,
};
use tailrace_wire::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![any::<u8>(), 0..4u8], 0..most)
}

/// Any bytes, or valid ones after up to three edits.
fn near(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let edits = vec((0..5, any::<Index>(), any::<u8>()), 0..4);
    let edited = (valid, edits).prop_map(|(mut bytes, edits)| {
        for (how, at, byte) in edits {
            match (how, at.index(bytes.len() + 1)) {
                (0, at) => bytes.truncate(at),
                (1, at) if at < bytes.len() => bytes[at] = byte,
                (2, at) if at < bytes.len() => bytes[at] ^= 1 << (byte % 8),
                (3, at) if at < bytes.len() => _ = bytes.remove(at),
                (_, at) => bytes.insert(at, byte),
            }
        }
        bytes
    });
    prop_oneof![1 => bytes(200), 4 => edited]
}

/// Valid JSON with one or two values changed, removed or repeated. Most of it still parses, and
/// so reaches the checks.
fn near_json(valid: impl Strategy<Value = Value>) -> impl Strategy<Value = Vec<u8>> {
    let number = prop_oneof![0..6u64, any::<u64>(), Just(u64::MAX)];
    let edits = vec((vec(any::<Index>(), 1..7), 0..5u8, number), 1..3);
    (valid, edits).prop_map(|(mut json, edits)| {
        edits.iter().for_each(|(path, how, number)| edit(&mut json, path, *how, *number));
        serde_json::to_vec(&json).unwrap()
    })
}

fn edit(value: &mut Value, path: &[Index], how: u8, number: u64) {
    match (value, path) {
        (Value::Array(items), [_]) if how == 0 => items.clear(),
        (Value::Array(items), [_]) if how == 1 => _ = items.pop(),
        (Value::Array(items), [_]) if how == 2 => items.extend(items.first().cloned()),
        (Value::Array(items), [at, rest @ ..]) if !items.is_empty() => {
            edit(at.get_mut(items), rest, how, number)
        }
        (Value::Object(fields), [at, rest @ ..]) if !fields.is_empty() => {
            let key = fields.keys().nth(at.index(fields.len())).unwrap().clone();
            match rest {
                [] if how == 0 => _ = fields.remove(&key),
                _ => edit(&mut fields[&key], rest, how, number),
            }
        }
        (value, _) => *value = number.into(),
    }
}

fn frames() -> impl Strategy<Value = Vec<u8>> {
    vec((any::<u64>(), bytes(30)), 1..4).prop_map(|frames| {
        let mut bytes = Vec::new();
        for (view, payload) in frames {
            encode(&mut bytes, ViewNumber(view), &message::Records::default(), &payload);
        }
        bytes
    })
}

fn entries() -> impl Strategy<Value = Vec<u8>> {
    let headers = vec(("[a-c]{0,2}", proptest::option::of(bytes(3))), 0..3).prop_map(|headers| {
        let mut extras = ExtrasBuilder::default();
        headers.iter().for_each(|(name, value)| extras.add_header(name, value.as_deref()).unwrap());
        extras
    });
    let record = (1..9u64, proptest::option::of(bytes(5)), proptest::option::of(bytes(9)), headers);
    vec((vec(record, 1..3), any::<bool>()), 1..4).prop_map(|entries| {
        let mut bytes = Vec::new();
        for (records, eager) in entries {
            let drafts = records.iter().map(|(stream, key, value, headers)| Draft {
                stream: StreamId(*stream),
                key: key.as_deref(),
                value: value.as_deref().unwrap_or_default(),
                extras: Extras { encoded: headers.encoded(), is_null: value.is_none() },
            });
            encode_entry(&mut bytes, drafts, eager);
        }
        assert!(EntryRange::parse(&bytes).is_ok());
        bytes
    })
}

fn name() -> impl Strategy<Value = String> {
    prop_oneof!["[a-zé☃_]{1,9}", "n{255}"]
}

fn endpoint() -> impl Strategy<Value = Endpoint> {
    use Service::*;
    (any::<u32>(), 0..1u16 << 15, any::<Index>()).prop_map(|(node, shard, which)| {
        let (shard, table_host) = (Shard(ShardId(shard)), Core(shard));
        let services =
            [NodeStatus, Sequencer, shard, Agent, StateWatch, Control, Probe, table_host];
        Endpoint { node: NodeId(node), service: *which.get(&services) }
    })
}

fn denial() -> impl Strategy<Value = Result<String, Denial>> {
    let text = || ".{0,20}";
    let denial = prop_oneof![
        text().prop_map(Denial::Limit),
        text().prop_map(Denial::NoRdma),
        text().prop_map(Denial::Other),
    ];
    proptest::result::maybe_ok(text(), denial)
}

fn map() -> ClusterMap {
    let node = |id| NodeInfo { id: NodeId(id), address: format!("n{id}:1"), dir: "d".into() };
    let nodes = (1..=3).map(node).collect();
    let mut map = ClusterMap::founding(ClusterId(1), Durability::Disk, nodes, 1, 2);
    let gap = |from| Gap {
        view: ViewNumber(0),
        from: Position(from),
        until: Position(from + 2),
        streams: StreamId(1),
        writers: WriterId(1),
        timestamp: Timestamp(1),
    };
    std::sync::Arc::make_mut(&mut map.state).gaps = vec![gap(1), gap(4)];
    map
}

fn directory() -> NodeStatus {
    NodeStatus::new(NodeId(1), Incarnation(1), Boot(1), map())
}

fn near_both_ways(valid: Value) -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![1 => near(Just(serde_json::to_vec(&valid).unwrap())), 3 => near_json(Just(valid))]
}

/// Indexes the state in every way that its users do.
fn assert_safe_to_index(state: &ClusterState, position: Position) {
    let (layout, copies) = (&state.layout, state.view.sequencers.len());
    assert!((1..=SEQUENCERS_MAX).contains(&copies));
    assert!(state.members.contains_key(&state.view.leader()));
    let position = position.min(Position(u64::MAX - 1));
    let shard = layout.shard(layout.stripes(position).shard_of(position));
    assert!(shard.positions.contains(&position) && (1..=copies).contains(&shard.replicas.len()));
    for Endpoint { node, service } in state.sequencers().chain(state.replicas()) {
        assert_eq!(state.is_down(node), state.members[&node].down);
        if let Service::Shard(shard) = service {
            assert!(layout.replica(shard, node).is_some());
        }
    }
    let bounds: Vec<_> = state.gaps.iter().flat_map(|gap| [gap.from, gap.until]).collect();
    assert!(bounds.is_sorted() && state.gaps.iter().all(|gap| gap.from != gap.until));
}

fn assert_map_safe_to_index(map: &ClusterMap, position: Position) {
    assert_safe_to_index(&map.state, position);
    assert!(map.state.members.keys().all(|&node| map.node(node).is_some()));
    assert!(map.members().is_sorted_by(|earlier, later| earlier.id < later.id));
    assert_eq!(map.founding_config().difference(&map.founding_config()), None);
    assert_eq!(&serde_json::from_value::<ClusterMap>(json!(map)).unwrap(), map);
}

/// Returns the kind.
fn assert_head_round_trips<M: Message + PartialEq + Debug>(view: u64, body: &[u8]) -> u16 {
    let length = 16 + body.len() as u32;
    let bytes = [length.as_bytes(), M::KIND.as_bytes(), &[0, 0], view.as_bytes(), body].concat();
    let frame = Frame::parse(&bytes).unwrap().unwrap();
    assert_eq!(frame.head::<M>().is_ok(), body.len() >= size_of::<M>());
    if let Ok((head, payload)) = frame.split::<M>() {
        let mut again = Vec::new();
        encode(&mut again, frame.view, &head, payload);
        assert_eq!((again, frame.head()), (bytes.clone(), Ok(head)));
    }
    M::KIND
}

fn assert_items_round_trip<T: FromBytes + IntoBytes + Immutable>(bytes: &[u8]) {
    let again = items::<T>(bytes).map(|items| items.collect::<Vec<_>>().as_bytes().to_vec());
    assert_eq!(again.ok().as_deref(), bytes.len().is_multiple_of(size_of::<T>()).then_some(bytes));
}

#[test]
fn zeros_never_parse() {
    for length in [40, 80, 4096] {
        let zeros = &vec![0; length][..];
        assert!(Frame::parse(zeros).is_err() && EntryRange::parse(zeros).is_err());
        assert!(catalog::take_name(&mut { zeros }).is_err() && catalog::name(zeros).is_err());
        assert!(Action::decode(&Order::default(), zeros).is_err());
        assert!(!Hello::may_start_with(zeros));
        assert!(take::<Welcome>(&mut { zeros }).unwrap().text_bytes().is_err());
    }
}

#[test]
fn a_hello_asks_for_rdma_or_not_and_for_nothing_else() {
    let to = Endpoint { node: NodeId(1), service: Service::Sequencer };
    let with_flag = |flag| {
        let mut hello = Hello::new(ClusterId(1), to, None);
        hello.as_mut_bytes()[13] = flag;
        (hello.service(), hello.wants_rdma())
    };
    assert_eq!(with_flag(0), (Some(to.service), false));
    assert_eq!(with_flag(1), (Some(to.service), true));
    assert!((2..=u8::MAX).all(|flag| with_flag(flag) == (None, false)));
}

#[test]
fn a_sound_state_and_a_sound_map_are_accepted() {
    let map = map();
    assert_eq!(map.check(), Ok(()));
    assert_eq!(ClusterState::decode(&map.state.encode(), &map.state).as_ref(), Ok(&*map.state));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn frames_cover_their_bytes_or_end_with_an_error(bytes in near(frames())) {
        let parsed: Vec<_> = Frames(&bytes).collect();
        let whole: Vec<_> = parsed.iter().map_while(|frame| frame.ok()).collect();
        let covered: Vec<u8> = whole.iter().flat_map(|frame| frame.bytes()).copied().collect();
        prop_assert!(bytes.starts_with(&covered));
        prop_assert_eq!(parsed.len() - whole.len(), usize::from(covered != bytes));
        prop_assert!(whole.iter().all(|frame| frame.body() == &frame.bytes()[16..]));
    }

    #[test]
    fn a_frame_parses_the_same_however_it_arrives(bytes in near(frames()), cut: Index) {
        let parse = |bytes| Frame::parse(bytes).map(|frame| frame.map(Frame::bytes));
        let part = &bytes[..cut.index(bytes.len() + 1)];
        match parse(&bytes) {
            Ok(Some(frame)) => prop_assert_eq!(parse(part), Ok(part.get(..frame.len()))),
            whole => prop_assert!(parse(part) == Ok(None) || parse(part) == whole),
        }
    }

    #[test]
    fn every_head_round_trips_under_a_kind_of_its_own(view: u64, body in bytes(64)) {
        macro_rules! kinds {
            ($($head:ident)*) => { [$(assert_head_round_trips::<message::$head>(view, &body)),*] };
        }
        let kinds = kinds!(
            Append Admitted Outcomes AppendRefused Release
            OpenWriter WriterOpened CloseWriter WriterClosed FindStream StreamFound CheckTail Tail
            ListStreams Streams Refused ReopenWriter Amend ListCursors Cursors
            Order Ordered Free Probe Echo Fetch Entries Pull Image Amended
            EagerAppend Placed Unhurried Ping Pong Offer Final Attend
            Store Stored Demand AskTrims Trims
            Subscribe Credit Cancel Records End Lost Verify Verified Passed Trimmed
            State
            Payloads Kept Join Held Enrol Enrolled Settled Await Fence Lack Recall Recalled CleanStopMarker
            Propose ClaimCursor
        );
        prop_assert_eq!(std::collections::BTreeSet::from(kinds).len(), kinds.len());
    }

    #[test]
    fn records_cover_their_bytes_or_end_with_an_error(bytes in near(entries())) {
        let mut rest = &bytes[..];
        let mut records = Records(&bytes);
        while let Some(Ok(record)) = records.next() {
            let mut again = vec![0; HEADER_BYTES];
            record.header.store(&mut again);
            again.extend([record.key().unwrap_or_default(), record.extras().encoded, record.value()].concat());
            prop_assert!(record.extras().headers().count() <= record.extras().encoded.len());
            prop_assert_eq!(record.bytes(), &again);
            prop_assert_eq!(take_bytes(&mut rest, again.len()), Ok(record.bytes()));
        }
        prop_assert!(records.next().is_none());
        prop_assert_eq!(rest.is_empty(), Records(&bytes).all(|record| record.is_ok()));
    }

    #[test]
    fn a_range_is_whole_entries_within_the_limits(bytes in near(entries()), skipped in 0..5u64) {
        let Ok(range) = EntryRange::parse(&bytes) else { return Ok(()) };
        let records: Vec<_> = Records(&bytes).map(Result::unwrap).collect();
        let entries: Vec<_> = records.split_inclusive(|last| last.header.ends_entry()).collect();
        prop_assert_eq!((range.entries, range.records), (entries.len() as u64, records.len() as u64));
        for entry in &entries {
            let drafts = entry.iter().map(|record| record.draft());
            prop_assert!(drafts.clone().all(|draft| draft.stream != StreamId::LOG));
            prop_assert!(drafts.clone().all(|draft| draft.stream <= range.highest_stream));
            prop_assert_eq!(check_entry(drafts), Ok(()));
            prop_assert!(entry.last().unwrap().header.ends_entry());
        }
        prop_assert_eq!(range.skip(skipped).is_some(), skipped < range.entries);
        if let Some(rest) = range.skip(skipped) {
            let again = EntryRange::parse(rest.bytes).unwrap();
            prop_assert_eq!((again.entries, again.records), (range.entries - skipped, rest.records));
        }
    }

    #[test]
    fn an_array_is_whole_items_or_refused(
        bytes in prop_oneof![bytes(100), vec(any::<u8>(), 96)],
    ) {
        assert_items_round_trip::<Span>(&bytes);
        assert_items_round_trip::<Outcome>(&bytes);
    }

    #[test]
    fn a_name_is_short_printable_text(bytes in near(name().prop_map(String::into_bytes))) {
        let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains(char::is_control));
        let expected = text.filter(|text| (1..=255).contains(&text.len()));
        prop_assert_eq!(catalog::name(&bytes).ok(), expected);
    }

    #[test]
    fn names_round_trip(bytes in near(vec(name(), 1..4).prop_map(|names| {
        let mut bytes = Vec::new();
        names.iter().for_each(|name| catalog::put_name(&mut bytes, Some(name)));
        bytes
    }))) {
        let (mut rest, mut again) = (&bytes[..], Vec::new());
        while let Ok(name) = catalog::take_optional_name(&mut rest) {
            catalog::put_name(&mut again, name);
            prop_assert_eq!([&again[..], rest].concat(), &bytes[..]);
        }
    }

    #[test]
    fn an_action_round_trips(
        action in prop_oneof![4 => 0..6u64, 1 => any::<u64>()],
        subject: u64,
        words in (0..10u64, any::<u64>(), any::<u64>()),
        name in near(name().prop_map(String::into_bytes)),
    ) {
        let order = Order { action, subject, ..Order::default() };
        let payload = [[words.0, words.1, words.2].as_bytes(), &name].concat();
        let is_sound = match (action, words.0) {
            (1 | 2, _) | (3, 0..=2) | (4, 2..=4 | 7 | 8) => true,
            (4, 1 | 5 | 6) => stream_name(&name).is_ok(),
            _ => false,
        };
        prop_assert_eq!(Action::decode(&order, &payload).is_ok(), is_sound);
        if let Ok(decoded) = Action::decode(&order, &payload) {
            let mut bytes = Vec::new();
            let again = decoded.encode(order.batch, order.first, order.timestamp, &mut bytes);
            prop_assert_eq!((again.action, Action::decode(&again, &bytes)), (action, Ok(decoded)));
        }
    }

    #[test]
    fn a_refusal_keeps_its_code(code in prop_oneof![0..45u64, any::<u64>()]) {
        prop_assert_eq!(Refusal::from_code(code).code(), code);
    }

    #[test]
    fn a_hello_round_trips(cluster: u64, to in endpoint(), from in proptest::option::of(1u32..)) {
        let sent = Hello::new(ClusterId(cluster), to, from.map(NodeId));
        prop_assert!((0..=32).all(|cut| Hello::may_start_with(&sent.as_bytes()[..cut])));
        let hello: Hello = take(&mut sent.as_bytes()).unwrap();
        prop_assert_eq!((hello.common_level(), hello.cluster.0, hello.to), (Ok(Level::HIGHEST), cluster, to.node));
        prop_assert_eq!((hello.service(), hello.from()), (Some(to.service), from.map(NodeId)));
    }

    #[test]
    fn a_changed_hello_names_a_known_service_or_none(bytes in near(endpoint().prop_map(|to| {
        Hello::new(ClusterId(1), to, None).as_bytes().to_vec()
    }))) {
        let Ok(hello) = take::<Hello>(&mut &bytes[..]) else { return Ok(()) };
        prop_assert_eq!(Hello::may_start_with(&bytes), bytes.starts_with(b"TAILRACE"));
        if let Some(service) = hello.service() {
            let again = Hello::new(hello.cluster, Endpoint { node: hello.to, service }, hello.from());
            let again = if hello.wants_rdma() { again.by_rdma() } else { again };
            prop_assert_eq!(&again.as_bytes()[12..14], &bytes[12..14]);
            prop_assert_eq!(&again.as_bytes()[16..32], &bytes[16..32]);
            prop_assert_eq!(again.service(), Some(service));
        }
    }

    #[test]
    fn a_welcome_round_trips(answer in denial()) {
        let bytes = Welcome::encode(answer.as_deref());
        let mut text = &bytes[..];
        let head: Welcome = take(&mut text).unwrap();
        prop_assert_eq!(head.text_bytes(), Ok(text.len()));
        prop_assert_eq!(head.decode(String::from_utf8(text.to_vec()).unwrap()), answer);
    }

    #[test]
    fn a_changed_welcome_asks_for_little_and_admits_only_if_it_says_so(
        bytes in near(denial().prop_map(|answer| Welcome::encode(answer.as_deref()))),
    ) {
        let Ok(head) = take::<Welcome>(&mut &bytes[..]) else { return Ok(()) };
        if let Ok(text_bytes) = head.text_bytes() {
            prop_assert!(bytes.starts_with(b"TAILRACE") && text_bytes <= 8 * MIB);
            let has_level = Level(u16::from_le_bytes([bytes[8], bytes[9]])) >= Level::LOWEST;
            prop_assert_eq!(head.decode(String::new()).is_ok(), has_level && bytes[12..16] == [0; 4]);
        }
    }

    #[test]
    fn a_state_that_passes_is_safe_to_index(bytes in near_both_ways(json!(map().state)), at: u64) {
        let earlier = map().state;
        if let Ok(state) = ClusterState::decode(&bytes, &earlier) {
            assert_safe_to_index(&state, Position(at));
            // Its users have sized their tables by the earlier one.
            prop_assert_eq!(state.sequencers().count(), earlier.sequencers().count());
            prop_assert!(state.layout.shards.len() >= earlier.layout.shards.len());
            prop_assert!(state.members.iter().all(|(&id, should_panic)| id == should_panic.info.id && !state.has_removed(id)));
            prop_assert_eq!(ClusterState::decode(&state.encode(), &earlier), Ok(state));
        }
    }

    #[test]
    fn a_map_that_passes_is_safe_to_index(bytes in near_both_ways(json!(map())), at: u64) {
        if let Ok(map) = serde_json::from_slice::<ClusterMap>(&bytes) && map.check().is_ok() {
            assert_map_safe_to_index(&map, Position(at));
        }
    }

    #[test]
    fn a_directory_round_trips(bytes in near_both_ways(json!(directory())), at: u64) {
        let Ok(directory) = serde_json::from_slice::<NodeStatus>(&bytes) else { return Ok(()) };
        let again: NodeStatus = serde_json::from_value(json!(directory)).unwrap();
        prop_assert_eq!(json!(again), json!(directory));
        if directory.map.check().is_ok() {
            assert_map_safe_to_index(&directory.map, Position(at));
        }
    }
}
