//! `/health` and `/metrics`, on the node's own port.

use std::sync::Arc;

use tailrace_nic::WebCall;

use super::budget::Use;
use super::passes::Claim;
use super::shared::Shared;

pub(super) fn answer(shared: &Arc<Shared>, call: WebCall) {
    let claim = Claim { proof: call.proof(), from: None, token: call.token };
    match (&*call.method, &*call.path) {
        ("GET" | "HEAD", "/health") => {
            // Anyone may ask. Only who may read is told why.
            let may_know =
                (!claim.token.is_none() || !shared.is_guarded()) && shared.admit(&claim).is_ok();
            let node_status = shared.node_status();
            let problem = node_status.problem().map(|why| if may_know { why } else { "unwell" });
            let status = if problem.is_some() { "503 Service Unavailable" } else { "200 OK" };
            call.answer(status, &format!("{}\n", problem.unwrap_or("ok")));
        }
        ("GET" | "HEAD", "/metrics") => {
            match shared.admit(&claim).map(|_| shared.budget.permit(Use::Survey)) {
                Err(denial) => call.answer("401 Unauthorized", &format!("{denial}\n")),
                Ok(Err(denial)) => call.answer("503 Service Unavailable", &format!("{denial}\n")),
                Ok(Ok(permit)) => shared.aside(move |shared| {
                    let (metrics, node_status) = (shared.metrics(), shared.describe());
                    call.answer("200 OK", &shared.exporter.export(&node_status, &metrics));
                    drop(permit);
                }),
            }
        }
        ("GET" | "HEAD", _) => call.answer("404 Not Found", "a node has /health and /metrics\n"),
        _ => call.answer("405 Method Not Allowed", "a node takes GET and HEAD\n"),
    }
}
