//! Every request that a token may send, made by hand and aimed at the other team's ids, to every service of every node, by TCP and by ring.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use tailrace_client_machines::{Answer, Query};
use tailrace_flow::schema::{FlowRequest, Flows};
use tailrace_harness::{PATIENCE, await_value};
use tailrace_nic::tls::Credentials;
use tailrace_nic::{Connection, dial};
use tailrace_tables_session::message::*;
use tailrace_tables_session::note::Origin;
use tailrace_tables_session::page::put_piece;
use tailrace_tables_session::{DECISIONS_STREAM, RowVersion, TableRequest, Tables};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::handshake::{Hello, Secret};
use tailrace_wire::message::*;
use tailrace_wire::record::{Draft, encode_entry};
use tailrace_wire::scope::Scope;
use tailrace_wire::*;

use super::{SECRET, Teams, client_with};
use crate::access::ask;
use crate::security::credentials;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Expected {
    /// It is refused, or the link is closed.
    Denied,
    /// It is answered, with nothing of the other team in that.
    Filtered,
    /// It has no answer, and must have no effect.
    Ignored,
}

/// The kinds of service that a request is for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum To {
    Sequencers,
    Leader,
    Shards,
    Tables,
}

struct Row {
    kind: &'static str,
    to: To,
    frame: Vec<u8>,
    outcome: Expected,
}

struct Target {
    state: std::sync::Arc<ClusterState>,
    stream: StreamId,
    /// Every stream that is not `us/`'s, the system's too.
    streams: Vec<StreamId>,
    writer: WriterId,
    own_writer: WriterId,
    own_stream: StreamId,
    decisions: StreamId,
    tail: Position,
}

fn rows(target: &Target) -> Vec<Row> {
    use Expected::*;
    let Target { ref state, stream, writer, own_writer, own_stream, tail, .. } = *target;
    let (mut all, request) = (Vec::new(), RequestId(1));
    macro_rules! row {
        ($to:ident, $outcome:expr, $kind:ident { $($fields:tt)* } $(, $payload:expr)?) => {{
            let mut frame = Vec::new();
            #[allow(clippy::needless_update)]
            let head = $kind { $($fields)*, ..Default::default() };
            encode(&mut frame, state.view.number, &head, &<[&[u8]]>::concat(&[$(&$payload[..])?]));
            all.push(Row { kind: stringify!($kind), to: To::$to, frame, outcome: $outcome });
        }};
    }
    let record = |stream| {
        let mut records = Vec::new();
        encode_entry(&mut records, [Draft::new(stream, None, b"forged")].into_iter(), false);
        records
    };
    let (attempt, first) = (Attempt(9), EntryNumber(1));
    for (writer, stream) in [(writer, own_stream), (writer, stream), (own_writer, stream)] {
        row!(Sequencers, Denied, Append { writer, attempt, first }, record(stream));
        row!(
            Sequencers,
            Denied,
            EagerAppend { append: Append { writer, attempt, first, confirmed: EntryNumber(0) } },
            record(stream)
        );
    }
    let mut long = Vec::new();
    encode_entry(&mut long, [Draft::new(target.decisions, None, &[0; 200])].into_iter(), false);
    row!(Sequencers, Denied, Append { writer: own_writer, attempt, first }, long);
    row!(
        Shards,
        Denied,
        Payloads { writer, attempt, first, version: state.version },
        record(own_stream)
    );
    row!(Leader, Ignored, Release { writer });
    row!(Leader, Denied, CloseWriter { request, writer });
    row!(Leader, Denied, ReopenWriter { request, writer, claim: Claim(7) });
    row!(Leader, Denied, ReopenWriter { request, writer: own_writer, stream, claim: Claim(7) });
    for name in ["them/secret", "them/absent", "_tablet-1-0", "_kafka-slot-0"] {
        row!(Leader, Denied, FindStream { request }, name.as_bytes());
        row!(Leader, Denied, FindStream { request, create: 1 }, name.as_bytes());
    }
    let (shards, credit_bytes, until) = (state.layout.shards.len() as u64, 1 << 20, Offset(tail.0));
    for &stream in &target.streams {
        row!(Leader, Denied, OpenWriter { request, stream, claim: Claim(7), takeover: 1 });
        row!(Leader, Denied, CheckTail { request, stream });
        row!(Leader, Denied, Amend { request, stream }, Amendment::Delete.encode());
        row!(
            Shards,
            Denied,
            Subscribe { request, stream, until: Offset(1), tail, credit_bytes, shards }
        );
    }
    row!(Leader, Denied, CheckStored { request, stream });
    for stream in [stream, StreamId::LOG] {
        row!(
            Leader,
            Denied,
            ClaimCursor { request, stream, reader: Claim(7), is_reading: 1 },
            SECRET.as_bytes()
        );
        for amendment in [
            Amendment::Create("them/new"),
            Amendment::Trim(Offset(1)),
            Amendment::Retain(Default::default()),
            Amendment::SetCursor(SECRET, Offset(0)),
            Amendment::SetCursor("_backup-1", Offset(0)),
            Amendment::DeleteCursor(SECRET),
            Amendment::Advance(Offset(1000)),
            Amendment::ResetTime(Timestamp(0)),
        ] {
            row!(Leader, Denied, Amend { request, stream }, amendment.encode());
        }
    }
    row!(Leader, Filtered, ListStreams { request, through: StreamId::MAX });
    row!(Leader, Filtered, ListCursors { request });
    row!(Leader, Filtered, CheckState { request });
    row!(Leader, Denied, AskTrims { request });
    row!(Shards, Filtered, Subscribe { request, until, tail, credit_bytes, shards });
    row!(Shards, Ignored, Credit { request, bytes: 1 });
    row!(Shards, Ignored, Cancel { request });
    row!(Shards, Denied, Verify { request, until: tail });

    let table = Tables::of(state).named("them/secret").unwrap();
    let flow = Flows::of(state).all.iter().find(|flow| flow.name == "them/secret").unwrap().id;
    for proposal in [
        TableRequest::DropTable(table.id).wrap(),
        TableRequest::DropIndex(table.id, table.indexes[0].id).wrap(),
        TableRequest::CreateTable(table.spec.clone()).wrap(),
        FlowRequest::Create("them/new".into()).wrap(),
        FlowRequest::Stop(flow).wrap(),
        FlowRequest::Drop(flow).wrap(),
        FlowRequest::CreateWithin("us/wide".into(), Scope(["them/".into()].into())).wrap(),
        AdminRequest::RevokeToken("secret-admin".into()),
        AdminRequest::SetFullTokens(state.tokens.iter().map(|token| token.number()).collect()),
        AdminRequest::Drain(NodeId(1)),
    ] {
        row!(
            Leader,
            Denied,
            Propose { request, revision: state.revision },
            serde_json::to_vec(&proposal).unwrap()
        );
    }

    let (mut key, index, count) = (Vec::new(), table.indexes[0].id, 10);
    put_piece(&mut key, b"a");
    put_piece(&mut key, b"");
    for (_, epoch) in table.partitions() {
        let to = Address { tag: Tag { request, attempt }, epoch, version: state.version };
        let (seek, origin) = (Seek { to, index, count }, Origin { request, ..Origin::default() });
        let change = Change { to, origin, condition: RowVersion::MAX, deletes: 1 };
        row!(Tables, Denied, Get { to }, key);
        row!(Tables, Denied, Scan { to });
        row!(Tables, Denied, Describe { to });
        row!(Tables, Denied, AwaitLeases { to });
        row!(Tables, Denied, Seek { to, index, count }, [0; 4]);
        row!(Tables, Denied, SeekBack { seek }, [0; 4]);
        row!(Tables, Denied, SeekRow { seek }, [0; 4]);
        row!(Tables, Denied, Change { to, origin, condition: RowVersion::MAX, deletes: 1 }, key);
        row!(Tables, Denied, ChangeAfter { change }, key);
        row!(Tables, Denied, Prepare { to, origin });
        row!(Tables, Denied, Finish { to, commits: 1 });
        row!(Tables, Filtered, Introduce { to });
    }
    all
}

/// To one service of a node: by TCP, or by the ring of that node or of another, which then relays it.
#[derive(Clone, Copy, Debug)]
struct Way {
    to: Endpoint,
    ring: Option<u32>,
}

fn ways(state: &ClusterState, to: To) -> Vec<Way> {
    let at = |node, service| Endpoint { node, service };
    let (view, layout) = (&state.view, &state.layout);
    let endpoints = match to {
        To::Leader => vec![at(view.leader(), Service::Sequencer)],
        To::Sequencers => {
            view.sequencers.iter().map(|&node| at(node, Service::Sequencer)).collect()
        }
        To::Shards => layout
            .shard_ids()
            .map(|id| at(layout.shard(id).replicas[0].node, Service::Shard(id)))
            .collect(),
        To::Tables => state.members.keys().map(|&node| at(node, Service::Core(0))).collect(),
    };
    let rings = |to: Endpoint| {
        [None, Some(to.node.0), Some(to.node.0 % 3 + 1)].map(|ring| Way { to, ring })
    };
    let agents = state
        .members
        .keys()
        .filter(|_| to == To::Sequencers)
        .map(|&node| Way { to: at(node, Service::Agent), ring: Some(node.0) });
    endpoints.into_iter().flat_map(rings).chain(agents).collect()
}

struct Link {
    connection: Connection,
    received: Vec<u8>,
}

impl Link {
    fn open(teams: &Teams, token: &Credentials, Way { to, ring }: Way) -> std::io::Result<Self> {
        let (fleet, hello) = (&teams.fleet, Hello::new(ClusterId(0xf1), to, None));
        let connection = match ring {
            Some(node) => dial::ring(&fleet.node_dir(node), &hello, token, PATIENCE)?,
            None => Connection::Tcp(dial::tcp(fleet.address(to.node.0), &hello, token, PATIENCE)?),
        };
        Ok(Self { connection, received: Vec::new() })
    }

    fn send(&mut self, bytes: &[u8]) {
        match &mut self.connection {
            Connection::Tcp(stream) => _ = stream.write_all(bytes),
            Connection::Ring(socket, ring) => {
                assert_eq!(ring.send(bytes), Ok(bytes.len()));
                _ = socket.write(&[1]);
            }
            #[allow(unreachable_patterns)]
            _ => unreachable!(),
        }
    }

    /// Returns false once it is closed.
    fn receive(&mut self) -> bool {
        let mut bytes = [0; 16 << 10];
        match &mut self.connection {
            Connection::Tcp(stream) => {
                stream.socket.set_read_timeout(Some(PATIENCE)).unwrap();
                let read = stream.read(&mut bytes);
                assert!(
                    !read
                        .as_ref()
                        .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
                    "there is no answer"
                );
                self.received.extend(&bytes[..*read.as_ref().unwrap_or(&0)]);
                read.is_ok_and(|count| count > 0)
            }
            Connection::Ring(socket, ring) => {
                socket.set_nonblocking(true).unwrap();
                let news = || {
                    let is_closed = socket.read(&mut bytes).map_or_else(
                        |error| error.kind() != std::io::ErrorKind::WouldBlock,
                        |count| count == 0,
                    );
                    let has_bytes = ring.receive(&mut self.received).unwrap();
                    (has_bytes || is_closed).then_some(has_bytes)
                };
                await_value("an answer", news).unwrap()
            }
            #[allow(unreachable_patterns)]
            _ => unreachable!(),
        }
    }

    /// The kind of the answer that ends the request, or `None` if the link is closed first.
    fn answer(&mut self) -> Option<u16> {
        let goes_on = [Records::KIND, Passed::KIND, Trimmed::KIND, Working::KIND];
        loop {
            let last = Frames(&self.received)
                .flatten()
                .map(|frame| frame.kind)
                .find(|kind| !goes_on.contains(kind));
            if last.is_some() || !self.receive() {
                return last;
            }
        }
    }

    fn has_leaked(&self) -> bool {
        memchr::memmem::find(&self.received, SECRET.as_bytes()).is_some()
    }
}

/// Returns what is wrong, if anything.
fn try_row(teams: &Teams, token: &Credentials, row: &Row, way: Way) -> Option<&'static str> {
    let mut link = Link::open(teams, token, way).unwrap();
    link.send(&row.frame);
    if row.outcome == Expected::Ignored {
        // A request of a kind that no node knows is refused, once those before it have been taken.
        let mut unknown = Vec::new();
        encode(&mut unknown, ViewNumber(0), &Unknown::default(), &[]);
        link.send(&unknown);
    }
    let is_refused = link
        .answer()
        .is_none_or(|kind| [Refused::KIND, AppendRefused::KIND, Declined::KIND].contains(&kind));
    match row.outcome {
        _ if link.has_leaked() => Some("has leaked"),
        Expected::Filtered if is_refused => Some("is refused"),
        Expected::Denied | Expected::Ignored if !is_refused => Some("is carried out"),
        _ => None,
    }
}

#[derive(Clone, Copy, Default, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
struct Unknown(RequestId);

impl Message for Unknown {
    const KIND: u16 = KINDS_END;
}

fn with_token(teams: &Teams, token: &str) -> Credentials {
    credentials(&teams.fleet, None).with_token(Secret::parse(token).unwrap())
}

/// Those that the guard lets any token send.
fn kinds_for_tokens() -> BTreeSet<&'static str> {
    let guard = include_str!("../../../dataplane/src/host/guard.rs");
    let rules =
        guard.split("fn rights_for").nth(1).and_then(|rest| rest.split("\n}\n").next()).unwrap();
    rules
        .split(|letter: char| !letter.is_alphanumeric() && letter != ':')
        .filter_map(|word| word.strip_suffix("::KIND"))
        .collect()
}

#[test]
fn no_request_reaches_what_is_another_teams() {
    let teams = Teams::start();
    let fleet = &teams.fleet;
    let [theirs, ours] = [&teams.them, &teams.us]
        .map(|token| client_with(fleet, token, tailrace_client::Transport::Tcp));
    let open = |client| match ask(client, Query::OpenWriter) {
        Ok(Answer::WriterOpened(writer, ..)) => writer,
        other => panic!("{other:?}"),
    };
    let list = |client| match ask(
        client,
        Query::ListStreams { after: StreamId::LOG, through: StreamId::MAX },
    ) {
        Ok(Answer::Streams { page, .. }) => page,
        other => panic!("{other:?}"),
    };
    let find =
        |client, name| list(client).iter().find(|listed| listed.name == name).unwrap().facts.stream;
    let exclusive = theirs.create_stream("them/secret-held").unwrap();
    let mut held = theirs.exclusive_writer(&exclusive).unwrap();
    let root = fleet.client(tailrace_client::Transport::Tcp).unwrap();
    ask(&root, Query::FindStream { name: DECISIONS_STREAM.into(), create: true }).unwrap();
    let is_ours = |name: &str| list(&ours).iter().any(|listed| listed.name == name);
    let target = Target {
        state: dial::status(
            fleet.address(1),
            &with_token(&teams, fleet.token.as_ref().unwrap()),
            PATIENCE,
        )
        .unwrap()
        .map
        .state,
        stream: find(&theirs, "them/secret"),
        streams: list(&root)
            .iter()
            .filter(|listed| !is_ours(&listed.name))
            .map(|listed| listed.facts.stream)
            .collect(),
        writer: open(&theirs),
        own_writer: open(&ours),
        own_stream: find(&ours, "us/own"),
        decisions: find(&root, DECISIONS_STREAM),
        tail: Position(root.check_tail(None).unwrap()),
    };
    let (rows, before) = (rows(&target), teams.theirs());
    assert_eq!(
        BTreeSet::from_iter(rows.iter().map(|row| row.kind)),
        kinds_for_tokens(),
        "each kind needs a row"
    );

    let (us, mut faults) = (with_token(&teams, &teams.us), Vec::new());
    for row in &rows {
        for way in ways(&target.state, row.to) {
            faults.extend(
                try_row(&teams, &us, row, way)
                    .map(|fault| format!("{} {fault} by {way:?}: {:?}", row.kind, row.frame)),
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(teams.theirs(), before);
    assert!(!fleet.done("read").unwrap().contains("forged"));
    held.append(&exclusive, b"it still has the stream").unwrap();

    // The same requests do reach it with its own team's token.
    let them = with_token(&teams, &teams.them);
    for kind in ["ListStreams", "ListCursors", "Subscribe", "Scan", "Get"] {
        let leaks = |row: &Row| {
            ways(&target.state, row.to).into_iter().any(|way| {
                way.ring.is_none() && try_row(&teams, &them, row, way) == Some("has leaked")
            })
        };
        assert!(rows.iter().filter(|row| row.kind == kind).any(leaks), "{kind}");
    }
}

#[test]
fn no_service_tells_of_another_team_when_it_is_called() {
    let teams = Teams::start();
    let (fleet, node) = (&teams.fleet, NodeId(1));
    let tells = |token: &Credentials, service, ring| {
        let (to, hello) = (
            Endpoint { node, service },
            Hello::new(ClusterId(0xf1), Endpoint { node, service }, None),
        );
        match (service, ring) {
            (Service::NodeStatus, Some(_)) => {
                serde_json::to_string(&dial::local_status(&fleet.node_dir(1), PATIENCE).unwrap())
                    .unwrap()
                    .contains(SECRET)
            }
            (Service::NodeStatus | Service::Metrics, _) => {
                dial::ask(fleet.address(1), &hello, token, PATIENCE).unwrap().contains(SECRET)
            }
            (Service::StateWatch, _) => {
                let mut link = Link::open(&teams, token, Way { to, ring }).unwrap();
                assert_eq!(link.answer(), Some(State::KIND));
                link.has_leaked()
            }
            (Service::Control | Service::ExternalStore(_) | Service::Probe, _) => {
                Link::open(&teams, token, Way { to, ring }).is_ok()
            }
            // These speak only when asked.
            (Service::Sequencer | Service::Shard(_) | Service::Agent | Service::Core(_), _) => {
                unreachable!()
            }
        }
    };
    let (us, root) =
        (with_token(&teams, &teams.us), with_token(&teams, fleet.token.as_ref().unwrap()));
    for service in [Service::NodeStatus, Service::Metrics, Service::StateWatch, Service::Control] {
        assert!(tells(&root, service, None), "{service}");
        assert!(
            [None, Some(1), Some(2)].into_iter().all(|ring| !tells(&us, service, ring)),
            "{service}"
        );
    }
    assert!(
        !tells(&us, Service::ExternalStore(ShardId(0)), None) && !tells(&us, Service::Probe, None)
    );
}
