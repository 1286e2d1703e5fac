//! Which path leads where. `openapi.json` describes each, and a test holds the two together.

mod append;
mod cluster;
mod contents;
mod lookup;
mod probes;
mod read;
mod rows;
mod transact;

use std::sync::Arc;

use axum::http::{StatusCode, Uri, header};
use axum::routing::{get, post};
use axum::{Router, middleware};

use crate::callers::Callers;
use crate::problem::Problem;
use crate::{console, gate};

const DESCRIPTION: &str = include_str!("../../openapi.json");

pub fn router(callers: Arc<Callers>) -> Router {
    let routes = Router::new()
        .route("/health", get(probes::health))
        .route("/metrics", get(probes::metrics))
        .route("/v1/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], DESCRIPTION)))
        .route("/v1/cluster", get(cluster::show))
        .route("/v1/streams", get(contents::streams))
        .route("/v1/streams/{name}/records", get(read::read).post(append::append))
        .route("/v1/consumers", get(contents::consumers))
        .route("/v1/tables", get(contents::tables))
        .route("/v1/tables/{name}/rows", get(lookup::scan))
        .route("/v1/tables/{name}/rows/{key}", get(rows::get).put(rows::put).delete(rows::delete))
        .route("/v1/tables/{name}/indexes/{index}", get(lookup::lookup))
        .route("/v1/transactions", post(transact::transact))
        .route("/v1/flows", get(contents::flows))
        .route("/v1/flows/{name}", get(contents::flow));
    console::add_to(routes)
        .fallback(async || {
            Problem::not_found("there is no such route. /v1/openapi.json describes them")
        })
        .method_not_allowed_fallback(async || {
            Problem::invalid("this route does not take that method")
                .with_status(StatusCode::METHOD_NOT_ALLOWED)
        })
        .layer(middleware::from_fn_with_state(callers.clone(), gate::guard))
        .with_state(callers)
}

/// Names such as `shop/orders` are usual, so their slashes need not be escaped.
pub fn escape_names(uri: &mut Uri) {
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    if let Some(Ok(escaped)) = escaped(uri.path()).map(|path| (path + &query).parse()) {
        *uri = escaped;
    }
}

fn escaped(path: &str) -> Option<String> {
    let (kind, rest) = path.strip_prefix("/v1/")?.split_once('/')?;
    let first = |words: &[&'static str]| {
        words.iter().filter_map(|word| Some((rest.find(word)?, *word))).min()
    };
    let last = |word: &'static str| rest.strip_suffix(word).map(|name| (name.len(), word));
    let (at, word) = match kind {
        "streams" => last("/records")?,
        "tables" => first(&["/rows/", "/indexes/"]).or(last("/rows"))?,
        "flows" => (rest.len(), ""),
        _ => return None,
    };
    let [name, key] = [&rest[..at], &rest[at + word.len()..]].map(|part| part.replace('/', "%2F"));
    Some(format!("/v1/{kind}/{name}{word}{key}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slashes_in_names_and_keys_are_escaped() {
        for (given, expected) in [
            ("/v1/streams/a/b/records?key=c/d", "/v1/streams/a%2Fb/records?key=c/d"),
            ("/v1/streams/records/records/records", "/v1/streams/records%2Frecords/records"),
            ("/v1/tables/a/b/rows/c/indexes/d", "/v1/tables/a%2Fb/rows/c%2Findexes%2Fd"),
            ("/v1/tables/a/indexes/b/rows", "/v1/tables/a/indexes/b%2Frows"),
            ("/v1/tables/a%2Frows%2Fb/rows", "/v1/tables/a%2Frows%2Fb/rows"),
            ("/v1/flows/a/b", "/v1/flows/a%2Fb"),
            ("/v1/streams/a", "/v1/streams/a"),
        ] {
            let mut uri = Uri::from_static(given);
            escape_names(&mut uri);
            assert_eq!(uri, expected);
        }
    }
}
