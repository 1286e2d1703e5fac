//! Every API in every version, with the token of a team that has neither the topic `t` nor the group `g`.

use std::net::TcpStream;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::*;
use nix::sys::signal::Signal::SIGTERM;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tailrace_harness::{Fleet, PATIENCE, Ports, await_value};

use super::Link;
use super::requests::{self, samples};
use crate::support::*;

type Sealed = Link<StreamOwned<ClientConnection, TcpStream>>;

fn log_in(fleet: &Fleet, address: &str, token: &str) -> Sealed {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(fleet.ca()).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = config.with_root_certificates(roots).with_no_client_auth();
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).and(socket.set_nodelay(true)).unwrap();
    let session = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    let mut link = Link(StreamOwned::new(session, socket));
    link.call(1, &SaslHandshakeRequest::default().with_mechanism("PLAIN".into()));
    let proof =
        SaslAuthenticateRequest::default().with_auth_bytes(format!("\0anyone\0{token}").into());
    assert_eq!(link.call(1, &proof).error_code, 0);
    link
}

#[test]
fn another_teams_topics_and_groups_make_no_difference_to_any_answer() {
    let (mut fleet, ports) = (fleet(1, GUARDED), Ports::claim().unwrap());
    let (config, address) = (std::fs::read_to_string(fleet.config()).unwrap(), ports.address(0));
    std::fs::write(fleet.config(), format!("{config}kafka = \"{address}\"\n")).unwrap();
    fleet.end(&[1], SIGTERM).and_then(|()| fleet.start_nodes(&[1])).unwrap();
    await_value("a broker", || {
        fleet.done("status").ok().filter(|status| status.contains("Kafka at"))
    })
    .unwrap();
    fleet.await_whole().unwrap();
    let [us, them] = [("us", "us."), ("them", "t --prefix g")].map(|(name, prefix)| {
        fleet.done(&format!("token create {name} --rights admin --prefix {prefix}")).unwrap()
    });
    let link = |token| log_in(&fleet, &address, token);

    let mut all = samples(&link(&us).call(3, &ApiVersionsRequest::default()));
    // It gives a new id each time, and is about no name.
    all.retain(|(api, ..)| *api != ApiKey::InitProducerId);
    all.push((ApiKey::Metadata, 9, super::frame(9, &MetadataRequest::default().with_topics(None))));
    let answers = |token, all: &[(ApiKey, i16, Vec<u8>)]| -> Vec<Option<Bytes>> {
        let mut open = None;
        let answer = |(api, _, frame): &(ApiKey, i16, Vec<u8>)| {
            let answer = open.get_or_insert_with(|| link(token)).send(frame).receive_frame();
            open.take_if(|_| {
                answer.is_none() || matches!(api, ApiKey::SaslHandshake | ApiKey::SaslAuthenticate)
            });
            answer
        };
        all.iter().map(answer).collect()
    };
    let is_loaded =
        || (link(&us).call(0, &ListGroupsRequest::default()).error_code == 0).then_some(());
    await_value("the groups", is_loaded).unwrap();
    let reads = Vec::from_iter(
        all.iter()
            .filter(|(api, ..)| {
                matches!(api, ApiKey::Fetch | ApiKey::ListGroups | ApiKey::OffsetFetch)
            })
            .cloned(),
    );
    let (before, theirs_before) = (answers(&us, &all), answers(&them, &reads));

    let mut owner = link(&them);
    assert_eq!(owner.call(9, &requests::metadata()).topics[0].error_code, 0);
    let produced = owner.call(8, &requests::produce(requests::plain(&[b"secret", b"secret"])));
    assert_eq!(produced.responses[0].partition_responses[0].error_code, 0);
    assert_eq!(owner.call(8, &requests::commit(2, "secret")).topics[0].partitions[0].error_code, 0);
    let theirs = answers(&them, &reads);
    for ((api, version, _), (before, now)) in reads.iter().zip(theirs_before.iter().zip(&theirs)) {
        // That one names its topic by an id, which the sample lacks.
        assert!(
            before != now || (*api, *version) == (ApiKey::Fetch, 13),
            "{api:?} in version {version}"
        );
    }

    for ((api, version, _), (before, now)) in all.iter().zip(before.iter().zip(answers(&us, &all)))
    {
        assert_eq!(*before, now, "{api:?} in version {version}");
    }
    let id = owner.call(12, &requests::metadata()).topics[0].topic_id;
    let mut by_id = requests::fetch(0, 1000, 0);
    by_id.topics[0] = by_id.topics[0].clone().with_topic(Default::default()).with_topic_id(id);
    let has_records = |token| {
        link(token).call(13, &by_id).responses[0].partitions[0]
            .records
            .as_ref()
            .is_some_and(|records| !records.is_empty())
    };
    assert_eq!([&*them, &*us].map(has_records), [true, false]);
    let deletion = DeleteTopicsRequest::default().with_topics(vec![
        delete_topics_request::DeleteTopicState::default().with_name(None).with_topic_id(id),
    ]);
    assert_ne!(link(&us).call(6, &deletion).responses[0].error_code, 0);
    assert_eq!(answers(&them, &reads), theirs);
    assert_eq!(fleet.read("t").unwrap(), ["secret", "secret"]);
    assert_eq!(json_lines(fleet.done("stream list --json").unwrap().as_bytes()).len(), 1);
}
