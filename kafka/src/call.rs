//! The way back from a request to its connection.

use bytes::Bytes;
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};
use tracing::debug;

/// A later connection has a higher one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Call {
    pub connection: ConnectionId,
    /// Its place among the connection's requests.
    pub number: u64,
    pub correlation_id: i32,
    pub version: i16,
}

#[derive(Debug)]
pub(crate) enum Body {
    Frame(Bytes),
    /// The client expects no answer.
    Nothing,
    /// The error that was made ready when the request came, for the case that its coordinator goes.
    Fallback,
    Close,
}

#[derive(Debug)]
pub(crate) struct Answer(pub Call, pub Body);

impl Call {
    pub fn encode<R: Encodable + HeaderVersion>(self, response: &R) -> Body {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        let frame = response.compute_size(self.version).and_then(|bytes| {
            // The length, and the longest header.
            let mut frame = Vec::with_capacity(4 + 5 + bytes);
            frame.extend([0; 4]);
            header.encode(&mut frame, R::header_version(self.version))?;
            response.encode(&mut frame, self.version)?;
            let length = i32::try_from(frame.len() - 4)?;
            frame[..4].copy_from_slice(&length.to_be_bytes());
            Ok(frame)
        });
        let frame =
            frame.inspect_err(|why| debug!(self.version, "an answer cannot be encoded: {why}"));
        frame.map_or(Body::Close, |frame| Body::Frame(frame.into()))
    }

    pub fn answer<R: Encodable + HeaderVersion>(self, response: &R) -> Answer {
        Answer(self, self.encode(response))
    }
}

/// As a field of a response.
pub(crate) fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.into()).into()
}
