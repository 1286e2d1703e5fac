//! `/health` and `/metrics`, which answer in plain text.

use std::sync::Arc;

use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::callers::Callers;
use crate::gate::{admit, bearer};

/// Scrapes have threads of their own, so that they are answered while requests wait for the log.
static SCRAPES: Semaphore = Semaphore::const_new(16);

fn text(status: StatusCode, text: String) -> Response {
    let challenge =
        (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
    (status, challenge, [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
        .into_response()
}

/// Anyone may ask. Only who may read is told why.
pub async fn health(State(callers): State<Arc<Callers>>, parts: Parts) -> Response {
    let settings = &callers.settings;
    let has_tried = !bearer(&parts.headers).is_none() || settings.token_client.is_none();
    let may_know = has_tried && admit(settings, &parts).is_ok();
    match settings.dataplane.status().problem() {
        Some(why) => text(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{}\n", if may_know { why } else { "unwell" }),
        ),
        None => text(StatusCode::OK, "ok\n".into()),
    }
}

pub async fn metrics(State(callers): State<Arc<Callers>>, parts: Parts) -> Response {
    let pass = match admit(&callers.settings, &parts) {
        Ok(pass) => pass,
        Err(denial) => return text(StatusCode::UNAUTHORIZED, format!("{denial}\n")),
    };
    let turn = SCRAPES.acquire().await;
    let page = spawn_blocking(move || {
        let (settings, _turn) = (&callers.settings, turn);
        let (metrics, node_status) =
            (settings.dataplane.metrics(pass), settings.dataplane.status_for(pass));
        let is_scoped = node_status.map.state.shown_scope.is_some();
        settings.exporter.export(
            &node_status,
            &metrics,
            is_scoped.then(|| callers.of(pass, &bearer(&parts.headers)).builder.clone()),
        )
    });
    match page.await {
        Ok(page) => text(StatusCode::OK, page),
        Err(_) => text(StatusCode::SERVICE_UNAVAILABLE, "the node is stopping\n".into()),
    }
}
