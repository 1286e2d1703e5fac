//! Making the log go by the nodes' clocks again.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tailrace_flow::admin::{self, Proposal};
use tailrace_flow::schema::{Flow, Flows};
use tailrace_wire::AdminRequest;

use super::requester::Requester;
use crate::Client;
use crate::flows::now;

/// The flows stand still meanwhile, or each record with the right time would be late for them.
pub fn reset(requester: &mut Requester) -> Result<()> {
    let client = requester.connect()?;
    // It is refused here, before anything is stopped, if the token lacks the rights.
    requester.controller()?.check_rights().context("nothing was changed")?;
    let started = Flows::of(requester.state()).all.iter().filter(|flow| flow.definitions.is_some());
    let flows = Vec::from_iter(started.cloned());
    let running = || flows.iter().filter(|flow| !flow.is_stopped).cloned();
    let stop =
        |flow: Arc<Flow>| Ok(client.perform(async move |log| admin::stop(log, &flow).await)?);
    let reset = running().try_for_each(stop).and_then(|()| reset_log(requester));
    let has_reset = reset.is_ok();
    let results =
        Vec::from_iter(flows.iter().map(|flow| go_on(&client, flow, has_reset, requester.timeout)));
    for flow in flows.iter().filter(|flow| flow.is_stopped) {
        requester.note(&format!(
            "the flow {0} was stopped, and stays so until `tailrace flow resume {0}`",
            flow.name
        ));
    }
    results.into_iter().fold(reset, Result::and)
}

fn reset_log(requester: &mut Requester) -> Result<()> {
    requester.obtain(&AdminRequest::ResetTime)?;
    let reset = requester.state().time_resets.last().context("the nodes know of no reset")?;
    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(reset.timestamp.0);
    requester.note(&format!(
        "the log's time is {}, from position {} on",
        humantime::format_rfc3339_seconds(time),
        reset.position
    ));
    Ok(())
}

/// `flow` is as it was before the command stopped it.
fn go_on(client: &Client, flow: &Arc<Flow>, has_reset: bool, timeout: Duration) -> Result<()> {
    let (own, patience_ns) = (flow.clone(), timeout.as_nanos() as u64);
    let restarted = client.perform(async move |log| {
        let submit = async || match Proposal::follow_time(log, &own.name).await? {
            Some(proposal) if has_reset => proposal.submit(log, now()).await.map(Some),
            _ => Ok(None),
        };
        let program = submit().await;
        if own.is_stopped {
            return program.map(drop);
        }
        admin::resume(log, &own).await?;
        match program? {
            Some(program) => admin::await_update(log, &program, patience_ns).await.map(drop),
            None => Ok(()),
        }
    });
    restarted.with_context(|| {
        format!("the flow {} still has its old watermarks. Run this again", flow.name)
    })
}
