//! The console's files, which are part of the program. They hold no data, so they need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../console/", $name)))),*] };
}

const PAGE: &str = include_str!("../console/index.html");

pub fn add_to<S: Clone + Send + Sync + 'static>(router: Router<S>) -> Router<S> {
    let files = files!(
        "style.css",
        "icon.svg",
        "api.js",
        "app.js",
        "cluster.js",
        "dom.js",
        "flows.js",
        "format.js",
        "graph.js",
        "plot.js",
        "streams.js",
        "tables.js"
    );
    let router =
        router.route("/", get(([(header::CONTENT_TYPE, "text/html; charset=utf-8")], PAGE)));
    files.into_iter().fold(router, |router, (name, text)| {
        let content_type = match name.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        router
            .route(&format!("/console/{name}"), get(([(header::CONTENT_TYPE, content_type)], text)))
    })
}
