//! `tailrace cluster reset-time`

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use tailrace_client::Client;
use tailrace_flow::admin::{self, Proposal};
use tailrace_wire::Petition;
use tailrace_wire::flows::Flow;

use crate::commands::flow::{now, perform};
use crate::connection::Connection;
use crate::output::note;
use crate::petitioner::Petitioner;
use crate::signals;

/// The flows stand still meanwhile, or each record with the right time would be late for them.
pub fn reset(connection: &Connection) -> Result<()> {
    // An interruption would leave them stopped.
    SigSet::from_iter(signals::STOP).thread_block()?;
    let (client, mut petitioner) = (connection.connect()?, Petitioner::new(connection)?);
    // It is refused here, before anything is stopped, if the token lacks the rights.
    petitioner.controller()?.check_rights().context("nothing was changed")?;
    let started = petitioner.state().flows.all.iter().filter(|flow| flow.definitions.is_some());
    let flows = Vec::from_iter(started.cloned());
    let running = || flows.iter().filter(|flow| !flow.is_stopped).cloned();
    let stop = |flow: Arc<Flow>| perform(&client, async move |log| admin::stop(log, &flow).await);
    let reset = running().try_for_each(stop).and_then(|()| reset_log(&mut petitioner));
    let has_reset = reset.is_ok();
    let results = Vec::from_iter(
        flows.iter().map(|flow| go_on(&client, flow, has_reset, connection.timeout)),
    );
    for flow in flows.iter().filter(|flow| flow.is_stopped) {
        note(format_args!(
            "the flow {0} was stopped, and stays so until `tailrace flow resume {0}`",
            flow.name
        ));
    }
    results.into_iter().fold(reset, Result::and)
}

fn reset_log(petitioner: &mut Petitioner) -> Result<()> {
    petitioner.obtain(&Petition::ResetTime)?;
    let reset = petitioner.state().time_resets.last().context("the nodes know of no reset")?;
    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(reset.timestamp.0);
    note(format_args!(
        "the log's time is {}, from position {} on",
        humantime::format_rfc3339_seconds(time),
        reset.position
    ));
    Ok(())
}

/// `flow` is as it was before the command stopped it.
fn go_on(client: &Client, flow: &Arc<Flow>, has_reset: bool, timeout: Duration) -> Result<()> {
    let (own, patience_ns) = (flow.clone(), timeout.as_nanos() as u64);
    let restarted = perform(client, async move |log| {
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
