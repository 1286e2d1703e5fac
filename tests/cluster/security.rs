//! TLS, tokens and their rights.

use std::fs;
use std::io::{Read as _, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::Signal::SIGTERM;
use tailrace_client::{Client, ErrorKind, Fate, IndexSpec, KeyType, Read, TableSpec};
use tailrace_harness::{Fleet, Load, PATIENCE, await_value};
use tailrace_nic::dial;
use tailrace_nic::tls::Credentials;
use tailrace_wire::handshake::{Hello, RING_SOCKET, Secret};
use tailrace_wire::limits::STRANGERS_MAX;
use tailrace_wire::message::Append;
use tailrace_wire::record::{Draft, encode_entry};
use tailrace_wire::*;
use tailrace_wire::{Endpoint, Service};

use crate::support::*;

pub fn credentials(fleet: &Fleet, node: Option<u32>) -> Credentials {
    let own = node.map(|id| fs::read(fleet.ca().with_file_name(format!("node-{id}.pem"))).unwrap());
    Credentials::new(&fs::read(fleet.ca()).unwrap(), own.as_deref()).unwrap()
}

pub fn hello(service: Service, from: Option<u32>) -> Hello {
    Hello::new(ClusterId(0xf1), Endpoint { node: NodeId(1), service }, from.map(NodeId))
}

#[test]
fn a_missing_or_wrong_token_and_a_wrong_authority_are_refused_and_no_secret_is_logged() {
    let (fleet, other) = (fleet(3, GUARDED), fleet(1, GUARDED));
    for transport in ["tcp", "ring"] {
        let line = format!("check-tail --transport {transport}");
        assert_fails(&run_with(&fleet, "", &line), 1, "it needs a token");
        assert_fails(
            &run_with(&fleet, other.token.as_ref().unwrap(), &line),
            1,
            "the token is wrong, or has been revoked",
        );
        assert_fails(&run_with(&fleet, "sesame", &line), 1, "the token is wrong");
    }
    let mut plain = fleet.command("status");
    assert_fails(
        &plain.env_remove("TAILRACE_CA").output().unwrap(),
        1,
        "a token is sent only over TLS",
    );
    assert_fails(&plain.env_remove("TAILRACE_TOKEN").output().unwrap(), 1, "it takes only TLS");
    let trusting = fleet.command("status").env("TAILRACE_CA", other.ca()).output().unwrap();
    assert_fails(&trusting, 1, "from another authority");
    let open = in_memory();
    assert_fails(
        &fleet.run(&format!("status --cluster {}", open.address())).unwrap(),
        1,
        "it has no credentials",
    );
    assert_fails(&attempt(&open, "token create t --rights read", b""), 1, "asks for no tokens");

    let (secret, file) = (fleet.token.as_ref().unwrap().trim(), fleet.dir.path().join("token"));
    fs::write(&file, format!("\u{feff} {secret}\r\n\r\n")).unwrap();
    assert!(
        run_with(&fleet, "", &format!("status --token-file {}", file.display())).status.success()
    );
    let misplaced = fleet.run(&format!("status --token-file {secret}")).unwrap();
    assert_fails(&misplaced, 1, "not the token itself");
    let raft_store = text(&fs::read(fleet.node_dir(1).join("control-a")).unwrap());
    let builder = format!("{:?}", fleet.builder().unwrap());
    let shown = [
        fleet.log(),
        text(&misplaced.stderr),
        fleet.done("status --help").unwrap(),
        raft_store,
        builder,
    ];
    assert!(shown.iter().all(|text| !text.contains(&secret[10..])));
    let mode =
        |name| fs::metadata(fleet.node_dir(1).join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [".", RING_SOCKET, "control-a", "sequencer"].map(mode),
        [0o750, 0o660, 0o600, 0o700]
    );
}

#[test]
fn each_command_needs_its_rights_by_ring_and_by_tcp() {
    let fleet = fleet(3, GUARDED);
    let flow = "name = 'f'\n[operators]\na = { kind = 'source', stream = 's' }\nb = { kind = 'sink', input = 'a', stream = 'copy' }";
    fleet.start_flow(flow).and_then(|()| fleet.append("s", ["1"])).unwrap();
    for line in [
        "table create t --key k",
        "table put t {\"k\":\"a\",\"n\":1}",
        "index create t i --field n --type integer",
        "flow drain f",
    ] {
        fleet.done(line).unwrap();
    }
    assert_eq!(fleet.read("copy").unwrap(), ["1"]);
    let (reader, writer) = (token(&fleet, "read"), token(&fleet, "write"));
    let reads = "status;top --count 1 --interval 10ms;read s;read;check-tail s;stream list;cursor list;table list;\
        table get t a;table scan t;table lookup t i --eq 1;index list;flow list;flow status f;flow history f;token list";
    let append = format!("append s {}", fleet.config().display());
    let writes = [
        &append,
        "stream create new",
        "read s --cursor c",
        "table put t {\"k\":\"b\"}",
        "table delete t b",
    ];
    let admin = "trim s --before 1;stream set s --max-age 1h;stream delete copy;table create u --key k;table drop t;\
        index drop t i;flow stop f;flow delete f;verify;cluster add-shard;cluster drain 1;cluster restart;\
        cluster accept-loss;token create x --rights admin;token revoke admin";
    for transport in ["ring", "tcp"] {
        let run = |token: &str, line: &str| {
            run_with(&fleet, token, &format!("{line} --transport {transport}"))
        };
        for (token, line) in
            reads.split(';').map(|line| (&reader, line)).chain(writes.map(|line| (&writer, line)))
        {
            assert!(
                run(token, line).status.success(),
                "{line}: {}",
                text(&run(token, line).stderr)
            );
        }
        let denied = [
            &append,
            "stream create newer",
            "read s --cursor d",
            "table put t {\"k\":\"b\"}",
            "table delete t a",
        ];
        denied.into_iter().for_each(|line| assert_fails(&run(&reader, line), 1, "write rights"));
        admin.split(';').for_each(|line| assert_fails(&run(&writer, line), 1, "admin rights"));
    }
    let client = fleet.builder().unwrap().token(&reader).connect().unwrap();
    let error = client.table("t").unwrap().put(b"c", b"{}").unwrap_err();
    assert_eq!((error.kind(), error.fate()), (ErrorKind::Forbidden, Some(Fate::NotWritten)));
    // What is there already needs no making.
    let table = fleet
        .builder()
        .unwrap()
        .token(&writer)
        .connect()
        .unwrap()
        .create_table(&TableSpec::new("t").key_field("k"))
        .unwrap();
    table.create_index(&IndexSpec::new("i", KeyType::Integer).field("n")).unwrap();
}

#[test]
fn the_nodes_hold_a_client_to_its_rights_whatever_it_sends() {
    let fleet = fleet(3, GUARDED);
    let admin = fleet.client(tailrace_client::Transport::Tcp).unwrap();
    let (stream, _writer) = (admin.create_stream("s").unwrap(), admin.writer().unwrap());
    let reader =
        credentials(&fleet, None).with_token(Secret::parse(&token(&fleet, "read")).unwrap());
    let (mut records, mut frame) = (Vec::new(), Vec::new());
    encode_entry(&mut records, [Draft::new(StreamId(1), None, b"x")].into_iter(), false);
    let head = Append {
        writer: WriterId(1),
        attempt: Attempt(1),
        first: EntryNumber(1),
        confirmed: EntryNumber(0),
    };
    encode(&mut frame, ViewNumber(fleet.status().unwrap().view), &head, &records);
    let send = |credentials: &Credentials| {
        let mut link =
            dial::tcp(fleet.address(1), &hello(Service::Sequencer, None), credentials, PATIENCE)
                .unwrap();
        link.write_all(&frame).unwrap();
        (link.read(&mut [0; 64]).unwrap() > 0, admin.check_tail(Some(&stream)).unwrap())
    };
    assert_eq!([send(&reader), send(&credentials(&fleet, Some(2)))], [(false, 0), (true, 1)]);

    let admin =
        credentials(&fleet, None).with_token(Secret::parse(fleet.token.as_ref().unwrap()).unwrap());
    for service in
        [Service::Control, Service::Sequencer, Service::Shard(ShardId(0)), Service::Core(0)]
    {
        for pretender in [&Credentials::default(), &admin, &credentials(&fleet, Some(2))] {
            let denied = dial::tcp(fleet.address(1), &hello(service, Some(3)), pretender, PATIENCE);
            assert!(
                denied.err().unwrap().to_string().contains("only with its certificate"),
                "{service}"
            );
        }
    }
}

#[test]
fn a_revoked_token_loses_the_connections_that_it_has() {
    let mut fleet = fleet(3, GUARDED);
    let token = token(&fleet, "write");
    let connect = |transport| fleet.builder().unwrap().token(&token).transport(transport).connect();
    let mut writers = TRANSPORTS.map(|transport| {
        let client: Client = connect(transport).unwrap();
        (client.create_stream("s").unwrap(), client.writer().unwrap(), client)
    });
    let load =
        Load::start(TRANSPORTS.map(|transport| fleet.client(transport).unwrap()).into()).unwrap();
    fleet.done("token revoke write").unwrap();
    for (stream, writer, client) in &mut writers {
        let error = await_value("the refusal", || writer.append(stream, b"late").err()).unwrap();
        let unread = client.read(Read::stream(stream)).unwrap_err();
        assert_eq!([error.kind(), unread.kind()], [ErrorKind::Forbidden; 2], "{error}");
    }
    assert_eq!(connect(TRANSPORTS[0]).unwrap_err().kind(), ErrorKind::Forbidden);
    load.await_progress().unwrap();
    drop(load);
    fleet.end(&fleet.ids(), SIGTERM).and_then(|()| fleet.start_nodes(&fleet.ids())).unwrap();
    fleet.await_whole().unwrap();
    assert_fails(&run_with(&fleet, &token, "status"), 1, "revoked");
    assert_eq!(json_lines(fleet.done("token list --json").unwrap().as_bytes()).len(), 1);
}

#[test]
fn a_node_starts_only_on_loopback_or_with_sound_credentials_or_the_operators_word() {
    let mut fleet = fleet(3, GUARDED);
    fleet.end(&[3], SIGTERM).unwrap();
    let (config, changed) =
        (fs::read_to_string(fleet.config()).unwrap(), fleet.dir.path().join("changed.toml"));
    let refuses = |text: String, expected| {
        fs::write(&changed, text).unwrap();
        assert_fails(&node(&changed, 3).output().unwrap(), 1, expected);
    };
    let unguarded = config.replace("credentials = \"certs\"", "");
    refuses(format!("{unguarded}listen = \"0.0.0.0:1\""), "will not listen on 0.0.0.0:1 unguarded");
    refuses(config.replace(fleet.address(1), "192.0.2.1:1"), "where other hosts cannot reach it");
    refuses(
        config.replace("\"certs\"", "\"none\""),
        "needs ca.pem and node-3.pem from `tailrace certs`",
    );
    let key = fleet.ca().with_file_name("node-3.pem");
    fs::copy(key.with_file_name("node-2.pem"), &key).unwrap();
    refuses(config.clone(), "is for node 2 of cluster");
    fs::set_permissions(&key, fs::Permissions::from_mode(0o644)).unwrap();
    refuses(config.clone(), "is open to every user");

    // These start, and find no node that will talk to them.
    let foreign = config.replace("\"certs\"", "\"foreign\"");
    for (text, expected) in
        [(unguarded, "takes node 3 only with its certificate"), (foreign, "from another authority")]
    {
        fs::write(fleet.config(), text).unwrap();
        Command::new(BINARY).arg("certs").current_dir(fleet.dir.path()).output().unwrap();
        fleet.start_nodes(&[3]).unwrap();
        await_value("its complaint", || fleet.log().contains(expected).then_some(())).unwrap();
        assert_eq!(fleet.status().unwrap().nodes[2].state, "down");
        fleet.end(&[3], SIGTERM).unwrap();
    }
    fs::remove_file(key).unwrap();
    fleet.configure(&fleet.ids()).and_then(|()| fleet.start_nodes(&[3])).unwrap();
    fleet.await_whole().unwrap();
}

#[test]
fn strangers_are_bounded_in_number_and_bytes_and_keep_no_client_out() {
    let fleet = fleet(1, GUARDED);
    let connect = || TcpStream::connect(fleet.address(1)).unwrap();
    let is_closed = |mut stream: &TcpStream| {
        stream.set_nonblocking(true).unwrap();
        !stream
            .read(&mut [0; 64])
            .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    // Half are silent, and half begin a TLS record that they never finish.
    let crowd = Vec::from_iter((0..STRANGERS_MAX + 300).map(|number| {
        let mut stream = connect();
        stream.write_all(&[22, 3, 1, 16, 0][..5 * (number % 2)]).map(|()| stream).unwrap()
    }));
    fleet.done("check-tail --transport tcp --timeout 60s").unwrap();
    assert!(crowd.iter().filter(|tcp_stream| !is_closed(tcp_stream)).count() <= STRANGERS_MAX);

    let mut talker = connect();
    let header = [b"GET /metrics HTTP/1.1\r\nLong: ".as_slice(), &[b'x'; 20_000]].concat();
    _ = talker.write_all(&header);
    assert_eq!(talker.read(&mut [0; 64]).unwrap_or(0), 0);
    assert_eq!(
        (http_get(fleet.address(1), "/metrics").0, http_get(fleet.address(1), "/health")),
        (401, (200, "ok\n".into()))
    );
}

/// Release 0.1.0 made P-384 keys. Here node 1 still has one, and the others have been renewed.
#[test]
fn an_authority_and_a_node_with_p384_keys_work_beside_new_ones() {
    use rcgen::{CertificateParams, DnType, Issuer, KeyPair, PKCS_ECDSA_P384_SHA384};
    let mut fleet = fleet(3, GUARDED);
    fleet.end(&fleet.ids(), SIGTERM).unwrap();
    let certs = fleet.ca().with_file_name("");
    fs::remove_dir_all(&certs).and_then(|()| fs::create_dir(&certs)).unwrap();
    let [authority_key, key] =
        [(); 2].map(|()| KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).unwrap());
    fs::write(certs.join("ca.key"), authority_key.serialize_pem()).unwrap();
    fleet.configure(&fleet.ids()).unwrap();

    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, format!("Tailrace {}", ClusterId(0xf1)));
    let names = [
        tailrace_nic::tls::name_of(NodeId(1), ClusterId(0xf1)),
        tailrace_nic::tls::ANY_NODE.into(),
    ];
    let own = CertificateParams::new(names)
        .unwrap()
        .signed_by(&key, &Issuer::new(authority, authority_key));
    fs::write(certs.join("node-1.pem"), own.unwrap().pem() + &key.serialize_pem()).unwrap();

    fleet.start_nodes(&fleet.ids()).and_then(|()| fleet.await_whole()).unwrap();
    fed(&fleet, "append s --transport tcp", "kept\n");
    assert_eq!(fleet.read("s").unwrap(), ["kept"]);
}
