//! Admin requests that clients have asked the leader to pass on to the controller.
//!
//! Each names the revision of the state that its client has judged it by. The controller takes one
//! for each revision. Then all clients are told that the state has moved on, and those whose
//! request is still open ask again.

use tailrace_wire::message::{Propose, Refused, StateChecked};
use tailrace_wire::{
    AdminRequest, ClusterState, Frame, Handled, LinkId, Malformed, Outbox, Refusal, RequestId,
    Services,
};

/// Further requests wait on their links.
const WAITING_MAX: usize = 256;
const REQUEST_BYTES_MAX: usize = 16 << 10;

struct Waiting {
    link: LinkId,
    request: RequestId,
    revision: u64,
    admin_request: AdminRequest,
}

#[derive(Default)]
pub(super) struct Relayed(Vec<Waiting>);

impl Relayed {
    pub fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        (cluster, services): (&ClusterState, Services),
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let (Propose { request, revision }, json) = frame.split()?;
        if json.len() > REQUEST_BYTES_MAX {
            return Err(Malformed("an admin request past the size limit"));
        }
        if self.0.len() >= WAITING_MAX {
            return Ok(Handled::Later);
        }
        // One for an earlier revision goes to no controller.
        let scope = cluster.scope_of(frame.token).filter(|_| revision >= cluster.revision);
        let parsed = serde_json::from_slice(json).or(Err(Refusal::Unknown));
        match parsed.and_then(|own| {
            scope.map(|scope| services.confine(cluster, &own, scope)).unwrap_or(Ok(own))
        }) {
            Ok(admin_request) => self.0.push(Waiting { link, request, revision, admin_request }),
            Err(refusal) => {
                outbox.send(link, frame.view, &Refused { request, code: refusal.code() }, &[])
            }
        }
        self.handle_state(cluster, outbox);
        Ok(Handled::Done)
    }

    pub fn handle_state(&mut self, cluster: &ClusterState, outbox: &mut dyn Outbox) {
        let (view, version) = (cluster.view.number, cluster.version);
        let passed = self.0.extract_if(.., |waiting| waiting.revision < cluster.revision);
        for Waiting { link, request, .. } in passed {
            outbox.send(link, view, &StateChecked { request, version }, &[]);
        }
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.0.retain(|waiting| waiting.link != link);
    }

    /// For the controller.
    pub fn next(&self, cluster: &ClusterState) -> Option<(u64, AdminRequest)> {
        let waiting = self.0.iter().find(|waiting| waiting.revision == cluster.revision)?;
        Some((waiting.revision, waiting.admin_request.clone()))
    }
}
