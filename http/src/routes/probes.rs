//! `/health` and `/metrics`, which answer in plain text.

use std::sync::Arc;

use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::Settings;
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
    let is_scoped =
        callers.settings.dataplane.token_of(pass).is_some_and(|token| token.scope.is_some());
    let scoped = is_scoped.then(|| callers.of(pass, &bearer(&parts.headers)));
    let export = move |builder| {
        let Settings { dataplane, exporter, .. } = &callers.settings;
        exporter.export(&dataplane.status_for(pass), &dataplane.metrics(pass), builder)
    };
    let page = match scoped {
        // It asks with its own token, and may have to wait for that one's rate.
        Some(caller) => {
            caller.run(move |caller| Ok(export(Some(caller.builder.clone())))).await.ok()
        }
        None => {
            let turn = SCRAPES.acquire().await;
            spawn_blocking(move || (export(None), turn).0).await.ok()
        }
    };
    page.map_or_else(
        || text(StatusCode::SERVICE_UNAVAILABLE, "the node is stopping\n".into()),
        |page| text(StatusCode::OK, page),
    )
}
