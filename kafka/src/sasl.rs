//! Who a connection is. With credentials, it has to show a token by SASL PLAIN before it gets anything but the versions.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiVersionsResponse, SaslAuthenticateResponse, SaslHandshakeResponse,
};
use tailrace_wire::ClusterState;
use tailrace_wire::access::{Digest, Pass};
use tailrace_wire::handshake::Secret;
use tracing::debug;

use crate::call::{Body, Call};
use crate::request::{APIS, Request};

const MECHANISM: &str = "PLAIN";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    AwaitsHandshake,
    AwaitsToken,
    /// After a handshake of version 0, the token comes in a frame that has no header.
    AwaitsBareToken,
    /// It is closed once it has been told.
    Refused,
    Admitted(Pass),
}

/// What a token is checked against.
#[derive(Clone, Copy)]
pub(crate) struct Tokens<'a> {
    pub state: &'a ClusterState,
    pub digest: Option<fn(&Secret) -> Digest>,
}

impl Tokens<'_> {
    /// The message is an identity, a user and a password, with zeros between. The password is the token.
    fn check(self, message: &[u8]) -> Standing {
        let password = message.splitn(3, |&byte| byte == 0).nth(2);
        let secret = password.and_then(|password| Secret::parse(str::from_utf8(password).ok()?));
        let token =
            secret.zip(self.digest).and_then(|(secret, digest)| self.state.token(digest(&secret)));
        token.map_or(Standing::Refused, |token| {
            Standing::Admitted(Pass::Token(token.digest, token.rights))
        })
    }
}

impl Standing {
    pub fn pass(self) -> Option<Pass> {
        if let Self::Admitted(pass) = self { Some(pass) } else { None }
    }

    pub fn handle_bare_token(&mut self, message: &[u8], tokens: Tokens) -> Body {
        *self = tokens.check(message);
        self.pass().map_or(Body::Close, |_| Body::Frame(Bytes::from_static(&[0; 4])))
    }

    /// Answers the requests that open a connection. `None` for any other.
    pub fn handle_request(
        &mut self,
        call: Call,
        request: &Request,
        tokens: Tokens,
    ) -> Option<Body> {
        Some(match request {
            Request::ApiVersions(request) => {
                debug!(client = ?request.client_software_name, version = ?request.client_software_version, "a Kafka client has connected");
                call.encode(&api_versions())
            }
            Request::LaterApiVersions => call
                .encode(&api_versions().with_error_code(ResponseError::UnsupportedVersion.code())),
            Request::SaslHandshake(request) => {
                let mut response = SaslHandshakeResponse::default();
                response.mechanisms.extend(tokens.digest.map(|_| MECHANISM.into()));
                (*self, response.error_code) = match *self {
                    Self::AwaitsHandshake if &*request.mechanism != MECHANISM => {
                        (Self::Refused, ResponseError::UnsupportedSaslMechanism.code())
                    }
                    Self::AwaitsHandshake if call.version == 0 => (Self::AwaitsBareToken, 0),
                    Self::AwaitsHandshake => (Self::AwaitsToken, 0),
                    _ => (Self::Refused, ResponseError::IllegalSaslState.code()),
                };
                call.encode(&response)
            }
            Request::SaslAuthenticate(request) => {
                let is_awaited = *self == Self::AwaitsToken;
                *self = if is_awaited { tokens.check(&request.auth_bytes) } else { Self::Refused };
                let (code, text) = match self {
                    Self::Admitted(_) => (0, None),
                    _ if is_awaited => (
                        ResponseError::SaslAuthenticationFailed.code(),
                        Some(
                            "the password must be a token, and this one is wrong or has been revoked",
                        ),
                    ),
                    _ => (ResponseError::IllegalSaslState.code(), Some("no token is awaited")),
                };
                let response = SaslAuthenticateResponse::default().with_error_code(code);
                call.encode(&response.with_error_message(text.map(Into::into)))
            }
            _ => return None,
        })
    }
}

fn api_versions() -> ApiVersionsResponse {
    let all = APIS.iter().map(|(api, versions)| {
        let own = ApiVersion::default().with_api_key(*api as i16);
        own.with_min_version(*versions.start()).with_max_version(*versions.end())
    });
    ApiVersionsResponse::default().with_api_keys(all.collect())
}
