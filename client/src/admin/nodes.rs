//! Adding, draining, removing and restarting nodes.
//!
//! The controller finishes all but a restart by itself, so a call that is interrupted only stops
//! watching.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tailrace_wire::{Duty, NodeId, NodeInfo, Petition};

use super::Survey;
use super::petitioner::{Petitioner, SERVICES, Wait};

/// With fewer, there is no controller while one is away.
const NODES_TO_DRAIN_MIN: usize = 3;
const INQUIRY_PAUSE: Duration = Duration::from_millis(100);

/// The controller asks the node itself first, so that no typing mistake becomes a voter that never votes.
pub fn add(petitioner: &mut Petitioner, address: &str) -> Result<NodeId> {
    let asked = petitioner.controller().context("nothing was changed")?;
    // A service manager may say that the node has started before it listens.
    let deadline = Instant::now() + petitioner.timeout;
    let mut answer = asked.inquire(address);
    while answer.is_err() && Instant::now() < deadline {
        thread::sleep(INQUIRY_PAUSE);
        answer = asked.inquire(address);
    }
    let found = answer.with_context(|| {
        format!(
            "nothing was changed: start the new node first. Node {} cannot reach it at {address}",
            asked.node.id
        )
    })?;
    let (node, map) = (found.node, &petitioner.survey.map);
    if let Some(difference) = map.charter().difference(&found.map.charter()) {
        bail!("nothing was changed: node {node} {difference}. Give it the cluster's config");
    }
    let info: NodeInfo =
        found.map.node(node).context("the node's config does not name it")?.clone();
    match map.node(node).filter(|_| map.state.members.contains_key(&node)) {
        Some(old) => ensure!(
            old.address == info.address,
            "nothing was changed: the cluster has a node {node} at {}. Give the new one an id above {}",
            old.address,
            map.state.last_node
        ),
        None => ensure!(
            !found.standing.founded,
            "nothing was changed: node {node} has another cluster's data. Start it with an empty \
             directory, and a config that lists this cluster's nodes too"
        ),
    }
    petitioner.obtain(&Petition::AddNode(info))?;
    await_share(petitioner, node)
        .with_context(|| format!("node {node} is a member, but not yet at work"))?;
    Ok(node)
}

fn await_share(petitioner: &mut Petitioner, node: NodeId) -> Result<()> {
    petitioner.await_that(&format!("giving node {node} its share"), |survey| {
        let member = survey.map.state.members.get(&node)?;
        let cause = match member.duty {
            _ if member.down => "the controller does not hear it. Its log may say why",
            Duty::Arriving => "its roles are being moved",
            _ => return Wait::for_rest(survey),
        };
        Wait::for_rest(survey).or(Some(Wait::Brief(cause.into())))
    })
}

fn pending_roles(survey: &Survey, node: NodeId) -> Option<Wait> {
    let controller = (survey.standing.controller == Some(node)).then_some("the controller");
    let role = SERVICES.role_of(&survey.map.state, node).or(controller);
    Wait::for_rest(survey).or(role.map(|role| Wait::Brief(format!("it still has {role}"))))
}

pub fn drain(petitioner: &mut Petitioner, node: NodeId) -> Result<()> {
    petitioner.obtain(&Petition::Drain(node))?;
    (petitioner.await_that(&format!("draining node {node}"), |survey| pending_roles(survey, node)))
        .with_context(|| format!("node {node} is not yet drained, and the cluster goes on trying"))
}

pub fn undrain(petitioner: &mut Petitioner, node: NodeId) -> Result<()> {
    petitioner.obtain(&Petition::Undrain(node))?;
    await_share(petitioner, node)
        .with_context(|| format!("node {node} is undrained, but not yet at work"))
}

pub fn remove(petitioner: &mut Petitioner, node: NodeId) -> Result<()> {
    petitioner.obtain(&Petition::RemoveNode(node))?;
    let pending = |survey: &Survey| {
        let cause = match survey.map.state.members.get(&node)?.duty {
            Duty::Leaving => "the other nodes must be up, and have all that it had",
            Duty::Dismissed => "Raft has yet to unseat it",
            _ => "its removal has been called off",
        };
        pending_roles(survey, node).or(Some(Wait::Brief(cause.into())))
    };
    petitioner.await_that(&format!("removing node {node}"), pending).with_context(|| {
        format!(
            "node {node} is not yet removed. The cluster goes on with that, unless you undrain it"
        )
    })
}

pub fn restart(petitioner: &mut Petitioner) -> Result<()> {
    let mut nodes = Vec::from_iter(petitioner.state().members.keys().copied());
    // The sequencers come last, so that they move the least.
    nodes.sort_by_key(|node| petitioner.state().view.sequencers.contains(node));
    let drains = nodes.len() >= NODES_TO_DRAIN_MIN;
    if !drains {
        petitioner.note("with fewer than three nodes, clients have to wait while one restarts");
    }
    for node in nodes {
        (petitioner.await_that("waiting for every node", pending_health))
            .with_context(|| format!("node {node} and those after it were not restarted"))?;
        let drains = drains && !petitioner.state().is_draining(node);
        if drains {
            drain(petitioner, node)?;
        }
        restart_one(petitioner, node).with_context(|| {
            let remedy = if drains {
                format!(". Mend that, and run `tailrace cluster undrain {node}`")
            } else {
                String::new()
            };
            format!("node {node} has not restarted{remedy}")
        })?;
        if drains {
            undrain(petitioner, node)?;
        }
        let release = petitioner.survey.answer(node).map_or("", |its| &its.release);
        petitioner.note(&format!("node {node} has restarted, and runs Tailrace {release}"));
    }
    Ok(())
}

fn pending_health(survey: &Survey) -> Option<Wait> {
    let ailing = survey.map.state.members.keys().find_map(|&node| {
        let ailment =
            survey.answer(node).map_or(Some("it does not answer"), |its| its.ailment())?;
        Some(Wait::Brief(format!("node {node}: {ailment}")))
    });
    ailing.or_else(|| Wait::for_rest(survey))
}

fn restart_one(petitioner: &mut Petitioner, node: NodeId) -> Result<()> {
    let boot = petitioner.survey.answer(node).context("it does not answer")?.boot;
    petitioner.operator(node)?.restart()?;
    petitioner.await_that(&format!("restarting node {node}"), |survey| match survey.answer(node) {
        Some(its) if its.boot == boot => Some(Wait::Brief("it has not stopped".into())),
        Some(its) if !its.serving => Some(Wait::Copying("it opens its files".into())),
        _ => pending_health(survey),
    })
}

/// Returns the positions that are lost, if any are.
pub fn accept_loss(petitioner: &mut Petitioner) -> Result<Option<Range<u64>>> {
    let lost = petitioner.state().view.number;
    let accepted = petitioner.controller().and_then(|controller| Ok(controller.accept_loss()?));
    accepted.context("nothing was changed")?;
    let state = petitioner.await_view(|state| state.view.number > lost)?;
    Ok(state.gaps.last().filter(|gap| gap.view == lost).map(|gap| gap.from.0..gap.until.0))
}
