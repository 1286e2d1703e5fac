//! Who is asking, and whether a browser has been made to ask.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tailrace_client::ErrorKind;
use tailrace_nic::{Clock, Proof};
use tailrace_wire::access::Pass;
use tailrace_wire::handshake::{Denial, Secret};
use tailrace_wire::meter::Meter;

use crate::Settings;
use crate::callers::{Caller, Callers};
use crate::problem::{Problem, Result};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// The other end of a connection.
pub struct Peer {
    pub address: IpAddr,
    pub proof: Proof,
    /// Whether the connection is within the node's limits.
    pub has_room: bool,
    /// Whether any of its requests has earned a pass.
    pub is_known: AtomicBool,
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub fn peer(parts: &Parts) -> &Peer {
    parts.extensions.get::<Arc<Peer>>().expect("the server adds it")
}

/// All zeros if there is none.
pub fn bearer(headers: &HeaderMap) -> Secret {
    let given = text(headers, "authorization").and_then(|value| value.split_once(' '));
    given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .and_then(|(_, token)| Secret::parse(token))
        .unwrap_or_default()
}

pub fn admit(settings: &Settings, parts: &Parts) -> std::result::Result<Pass, Denial> {
    let peer = peer(parts);
    settings
        .dataplane
        .admit(peer.proof, bearer(&parts.headers))
        .inspect(|_| peer.is_known.store(true, Ordering::Relaxed))
}

/// A request that has earned a pass.
pub struct Admitted {
    pub caller: Arc<Caller>,
    pub meter: Arc<Meter>,
}

impl FromRequestParts<Arc<Callers>> for Admitted {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, callers: &Arc<Callers>) -> Result<Self> {
        let settings = &callers.settings;
        let pass = admit(settings, parts).map_err(|denial| match denial {
            Denial::Forbidden(why) | Denial::Removed(why) => {
                Problem::new(ErrorKind::Forbidden, format!("no access to this node: {why}"))
                    .with_status(StatusCode::UNAUTHORIZED)
            }
            other => {
                Problem::new(ErrorKind::Unreachable, format!("no access to this node: {other}"))
            }
        })?;
        let (token, address) = (settings.dataplane.token_of(pass), peer(parts).address.to_string());
        let meter =
            settings.meters.open(token.as_ref(), address, "http", Clock::of_node().now().monotonic);
        Ok(Self { caller: callers.of(pass, &bearer(&parts.headers)), meter })
    }
}

/// A page can have its own name lead to this host, but not an address, `localhost` or a node's name.
fn is_own_host(settings: &Settings, host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host();
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || name.eq_ignore_ascii_case("localhost")
        || settings
            .dataplane
            .status()
            .map
            .members()
            .any(|node| node.host().eq_ignore_ascii_case(name))
}

/// A browser adds no token by itself, so a request with one needs no such check.
fn check_site(settings: &Settings, request: &Request, peer: &Peer) -> Result<()> {
    let (headers, is_guarded) = (request.headers(), settings.token_client.is_some());
    let forbid = |why: &str| Err(Problem::new(ErrorKind::Forbidden, why));
    let host = text(headers, "host");
    let is_foreign = |origin: &str| {
        origin
            .split_once("://")
            .zip(host)
            .is_none_or(|((_, own), host)| !own.eq_ignore_ascii_case(host))
    };
    // Any page may link to the console.
    let is_fetched = request.uri().path() != "/"
        && matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site"));
    if is_guarded && peer.proof == Proof::None {
        forbid("this node takes only TLS. Use https:// with the cluster's ca.pem, and a token")
    } else if is_guarded && !bearer(headers).is_none() {
        Ok(())
    } else if !is_guarded && host.is_some_and(|host| !is_own_host(settings, host)) {
        forbid(
            "the Host is unknown. Without credentials, use an IP address, localhost, or a node's address from the config",
        )
    } else if is_fetched || text(headers, "origin").is_some_and(is_foreign) {
        forbid("another site's page may not use this node")
    } else {
        Ok(())
    }
}

/// Stands around every route.
pub async fn guard(State(callers): State<Arc<Callers>>, request: Request, next: Next) -> Response {
    let peer = request.extensions().get::<Arc<Peer>>().expect("the server adds it").clone();
    let is_probe = ["/health", "/metrics"].contains(&request.uri().path());
    let checked = match request.uri().path() {
        "/health" => Ok(()),
        _ if !peer.has_room => {
            Err(Problem::new(ErrorKind::Limit, "the node already has its limit of connections")
                .with_status(StatusCode::SERVICE_UNAVAILABLE))
        }
        "/metrics" => Ok(()),
        _ => check_site(&callers.settings, &request, &peer),
    };
    let mut response = match checked {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    let mut set = |name: HeaderName, value| {
        response.headers_mut().insert(name, HeaderValue::from_static(value))
    };
    set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    set(header::CONTENT_SECURITY_POLICY, POLICY);
    set(header::CACHE_CONTROL, "no-store");
    if is_probe || !peer.has_room || !peer.is_known.load(Ordering::Relaxed) {
        set(header::CONNECTION, "close");
    }
    response
}
