//! `tailrace cluster`

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tailrace_wire::Gap;

use crate::connection::Connection;
use crate::output::note;
use crate::survey::Survey;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Go on without records that only lost nodes had. `tailrace status` says when this is needed
    ///
    /// The log is kept as far as the shards that are up have it. All positions after that become a
    /// gap, even if a lost node comes back after all.
    AcceptLoss(Connection),
}

pub fn run(Command::AcceptLoss(connection): &Command) -> Result<()> {
    let Survey { map, standing, .. } = Survey::take(connection)?;
    let Some(controller) = standing.controller.and_then(|node| map.node(node)) else {
        bail!(
            "nothing was changed: {}",
            standing.trouble.as_deref().unwrap_or("there is no controller")
        );
    };
    tailrace_control::accept_loss(map.cluster, controller, connection.timeout)
        .context("nothing was changed")?;

    let deadline = Instant::now() + connection.timeout;
    let state = loop {
        let state = Survey::take(connection)?.map.state;
        if state.view.number > map.state.view.number {
            break state;
        }
        ensure!(Instant::now() < deadline, "no view has begun yet. `tailrace status` says why");
        thread::sleep(Duration::from_millis(20));
    };
    match state.gaps.last().filter(|gap| gap.view == map.state.view.number) {
        Some(Gap { from, until, .. }) => note(format_args!(
            "view {} has begun. Any records at positions {from} to {} are lost",
            state.view.number,
            until.0 - 1
        )),
        None => note(format_args!("view {} has begun, and nothing was lost", state.view.number)),
    }
    Ok(())
}
