//! Kafka's protocol, request by request. Real clients are in `tests/kafka/`.

mod bad_input;
mod requests;
mod rules;
mod teams;

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{MetadataRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tailrace_harness::{Cluster, PATIENCE, Ports};

/// One node, which therefore leads and coordinates all.
struct Broker {
    cluster: Cluster,
    ports: Ports,
}

struct Link<S = TcpStream>(S);

fn frame<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let (header, mut bytes) = (RequestHeader::default().with_request_api_key(R::KEY), Vec::new());
    header
        .with_request_api_version(version)
        .encode(&mut bytes, R::header_version(version))
        .unwrap();
    request.encode(&mut bytes, version).unwrap();
    with_length(&bytes)
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

impl Broker {
    /// With the topic `t`.
    fn start() -> Self {
        let ports = Ports::claim().unwrap();
        let cluster = crate::support::start(&format!(
            "--nodes 1 --durability memory --kafka {}",
            ports.port(0)
        ));
        let broker = Self { cluster, ports };
        assert_eq!(
            broker.link().call::<MetadataRequest>(9, &requests::metadata()).topics[0].error_code,
            0
        );
        broker
    }

    fn link(&self) -> Link {
        let stream = TcpStream::connect(self.ports.address(0)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Link(stream)
    }
}

impl<S: Read + Write> Link<S> {
    /// The broker may close the connection before it has all.
    fn send(&mut self, bytes: &[u8]) -> &mut Self {
        _ = self.0.write_all(bytes);
        self
    }

    /// `None` if the connection is closed.
    fn receive_frame(&mut self) -> Option<Bytes> {
        let mut length = [0; 4];
        let read = self.0.read_exact(&mut length);
        assert!(
            !read.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
            "there is no answer"
        );
        let mut frame = vec![0; read.ok().map(|()| u32::from_be_bytes(length))? as usize];
        self.0.read_exact(&mut frame).ok().map(|()| frame.into())
    }

    #[track_caller]
    fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let mut frame = self
            .receive_frame()
            .unwrap_or_else(|| panic!("API {} in version {version} is not answered", R::KEY));
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        let response = R::Response::decode(&mut frame, version).unwrap();
        assert!(!frame.has_remaining());
        response
    }

    #[track_caller]
    fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(&frame(version, request)).receive::<R>(version)
    }
}
