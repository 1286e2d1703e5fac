//! `/health` and `/metrics`, on the node's own port.

use std::sync::Arc;

use tailrace_nic::WebCall;

use super::budget::Use;
use super::door::{admit, aside};
use super::passes::Claim;
use super::switchboard::Switchboard;

pub(super) fn answer(switchboard: &Arc<Switchboard>, call: WebCall) {
    let claim = Claim { proof: call.proof(), from: None, token: call.token };
    match (&*call.method, &*call.path) {
        ("GET" | "HEAD", "/health") => {
            // Anyone may ask. Only who may read is told why.
            let may_know = (!claim.token.is_none() || !switchboard.is_guarded())
                && admit(switchboard, &claim).is_ok();
            let directory = switchboard.directory();
            let ailment = directory.ailment().map(|why| if may_know { why } else { "unwell" });
            let status = if ailment.is_some() { "503 Service Unavailable" } else { "200 OK" };
            call.answer(status, &format!("{}\n", ailment.unwrap_or("ok")));
        }
        ("GET" | "HEAD", "/metrics") => {
            match admit(switchboard, &claim).map(|_| switchboard.budget.permit(Use::Survey)) {
                Err(denial) => call.answer("401 Unauthorized", &format!("{denial}\n")),
                Ok(Err(denial)) => call.answer("503 Service Unavailable", &format!("{denial}\n")),
                Ok(Ok(permit)) => aside(switchboard, move |switchboard| {
                    let (vitals, directory) = (switchboard.vitals(), switchboard.describe());
                    call.answer("200 OK", &switchboard.exporter.export(&directory, &vitals));
                    drop(permit);
                }),
            }
        }
        ("GET" | "HEAD", _) => call.answer("404 Not Found", "a node has /health and /metrics\n"),
        _ => call.answer("405 Method Not Allowed", "a node takes GET and HEAD\n"),
    }
}
