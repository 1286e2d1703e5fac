//! Setting the log's time back. Like a change of shards it happens between two views, so that whoever
//! knows of a view knows which of the records before it have their timestamps corrected.

use tailrace_wire::limits::TIME_RESETS_MAX;
use tailrace_wire::time::{SKEW_NS_MAX, TimeReset};
use tailrace_wire::{AdminRequest, AdminResponse, ClusterState, Position, Timestamp};
use tracing::debug;

use super::Controller;
use super::admin_requests::OpenRequest;

impl Controller {
    pub(super) fn reason_to_reset_time(&self) -> Option<String> {
        matches!(
            self.open_request,
            Some(OpenRequest { admin_request: AdminRequest::ResetTime, .. })
        )
        .then(|| "the log's time is to be reset".into())
    }

    /// `next` commits a view that starts to order at `position`.
    pub(super) fn reset_time(&mut self, next: &mut ClusterState, position: Position) {
        let Some(OpenRequest { admin_request: AdminRequest::ResetTime, proposed, .. }) =
            &mut self.open_request
        else {
            return;
        };
        match self.time.filter(|time| time.is_sure) {
            None => {
                self.refuse("no majority of the nodes' clocks agree. Set them right, and try again")
            }
            Some(_) if next.time_resets.len() >= TIME_RESETS_MAX => {
                self.refuse(&format!("the log's time can be reset {TIME_RESETS_MAX} times at most"))
            }
            Some(agreed) => {
                debug!(name: "TimeReset", "resetting the log's time");
                let reset = TimeReset { position, timestamp: agreed.time };
                next.time_resets = next.time_resets.iter().copied().chain([reset]).collect();
                *proposed = Some(AdminResponse::Granted);
                self.notes.push(format!("the log's time is reset at position {position}"));
            }
        }
    }

    /// Replicas still tell of timestamps from before a reset. Those must not come back with a gap.
    pub(super) fn latest_time(&self, state: &ClusterState) -> Timestamp {
        let both = state.time_resets.last().zip(self.time);
        both.map_or(Timestamp::MAX, |(reset, agreed)| {
            agreed.time.plus(SKEW_NS_MAX).max(reset.timestamp)
        })
    }
}
