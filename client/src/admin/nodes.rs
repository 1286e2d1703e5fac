//! Adding, draining, removing and restarting nodes.
//!
//! The controller finishes all but a restart by itself, so a call that is interrupted only stops
//! watching.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tailrace_wire::{AdminRequest, Duty, Level, NodeId, NodeInfo, NodeStatus};

use super::Survey;
use super::requester::{Requester, SERVICES, Wait};

/// With fewer, there is no controller while one is away.
const NODES_TO_DRAIN_MIN: usize = 3;
const INQUIRY_PAUSE: Duration = Duration::from_millis(100);

/// The controller asks the node itself first, so that no typing mistake becomes a voter that never votes.
pub fn add(requester: &mut Requester, address: &str) -> Result<NodeId> {
    let asked = requester.controller().context("nothing was changed")?;
    // A service manager may say that the node has started before it listens.
    let deadline = Instant::now() + requester.timeout;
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
    let (node, map) = (found.node, &requester.survey.map);
    if let Some(difference) = map.founding_config().difference(&found.map.founding_config()) {
        bail!("nothing was changed: node {node} {difference}. Give it the cluster's config");
    }
    let level = found.level_max;
    if level < map.state.level {
        bail!(
            "nothing was changed: node {node} runs level {level} at most, and the cluster is at {}. Give it a later release",
            map.state.level
        );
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
            !found.control_status.founded,
            "nothing was changed: node {node} has another cluster's data. Start it with an empty \
             directory, and a config that lists this cluster's nodes too"
        ),
    }
    requester.obtain(&AdminRequest::AddNode(info))?;
    await_share(requester, node)
        .with_context(|| format!("node {node} is a member, but not yet at work"))?;
    Ok(node)
}

fn await_share(requester: &mut Requester, node: NodeId) -> Result<()> {
    requester.await_that(&format!("giving node {node} its share"), |survey| {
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
    let controller = (survey.control_status.controller == Some(node)).then_some("the controller");
    let role = SERVICES.role_of(&survey.map.state, node).or(controller);
    Wait::for_rest(survey).or(role.map(|role| Wait::Brief(format!("it still has {role}"))))
}

pub fn drain(requester: &mut Requester, node: NodeId) -> Result<()> {
    requester.obtain(&AdminRequest::Drain(node))?;
    (requester.await_that(&format!("draining node {node}"), |survey| pending_roles(survey, node)))
        .with_context(|| format!("node {node} is not yet drained, and the cluster goes on trying"))
}

pub fn undrain(requester: &mut Requester, node: NodeId) -> Result<()> {
    requester.obtain(&AdminRequest::Undrain(node))?;
    await_share(requester, node)
        .with_context(|| format!("node {node} is undrained, but not yet at work"))
}

pub fn remove(requester: &mut Requester, node: NodeId) -> Result<()> {
    requester.obtain(&AdminRequest::RemoveNode(node))?;
    let pending = |survey: &Survey| {
        let cause = match survey.map.state.members.get(&node)?.duty {
            Duty::Leaving => "the other nodes must be up, and have all that it had",
            Duty::Dismissed => "Raft has yet to drop it as a voter",
            _ => "its removal has been called off",
        };
        pending_roles(survey, node).or(Some(Wait::Brief(cause.into())))
    };
    requester.await_that(&format!("removing node {node}"), pending).with_context(|| {
        format!(
            "node {node} is not yet removed. The cluster goes on with that, unless you undrain it"
        )
    })
}

pub fn restart(requester: &mut Requester) -> Result<()> {
    let mut nodes = Vec::from_iter(requester.state().members.keys().copied());
    // The sequencers come last, so that they move the least.
    nodes.sort_by_key(|node| requester.state().view.sequencers.contains(node));
    let drains = nodes.len() >= NODES_TO_DRAIN_MIN;
    if !drains {
        requester.note("with fewer than three nodes, clients have to wait while one restarts");
    }
    for node in nodes {
        (requester.await_that("waiting for every node", pending_health))
            .with_context(|| format!("node {node} and those after it were not restarted"))?;
        let drains = drains && !requester.state().is_draining(node);
        if drains {
            let drained = drain(requester, node).map_err(|error| {
                let cause = match pending_health(&requester.survey) {
                    Some(Wait::Brief(cause) | Wait::Copying(cause)) => cause,
                    None => error.root_cause().to_string(),
                };
                anyhow!("node {node} and those after it were not restarted: {cause}")
            });
            // A second run could not tell this drain from an operator's.
            drained.inspect_err(|_| _ = requester.obtain(&AdminRequest::Undrain(node)))?;
        }
        restart_one(requester, node).with_context(|| {
            let remedy = if drains {
                format!(". Mend that, and run `tailrace cluster undrain {node}`")
            } else {
                String::new()
            };
            format!("node {node} has not restarted{remedy}")
        })?;
        if drains {
            undrain(requester, node)?;
        }
        if let Some(NodeStatus { release, level_max, .. }) = requester.survey.answer(node) {
            requester.note(&format!(
                "node {node} has restarted, and runs Tailrace {release}, up to level {level_max}"
            ));
        }
    }
    Ok(())
}

fn pending_health(survey: &Survey) -> Option<Wait> {
    let ailing = survey.map.state.members.keys().find_map(|&node| {
        let problem =
            survey.answer(node).map_or(Some("it does not answer"), |status| status.problem())?;
        Some(Wait::Brief(format!("node {node}: {problem}")))
    });
    ailing.or_else(|| Wait::for_rest(survey))
}

fn restart_one(requester: &mut Requester, node: NodeId) -> Result<()> {
    let boot = requester.survey.answer(node).context("it does not answer")?.boot;
    requester.operator(node)?.restart()?;
    requester.await_that(&format!("restarting node {node}"), |survey| match survey.answer(node) {
        Some(status) if status.boot == boot => Some(Wait::Brief("it has not stopped".into())),
        Some(status) if !status.serving => Some(Wait::Copying("it opens its files".into())),
        _ => pending_health(survey),
    })
}

/// Returns the positions that are lost, if any are.
pub fn accept_loss(requester: &mut Requester) -> Result<Option<Range<u64>>> {
    let lost = requester.state().view.number;
    let accepted = requester.controller().and_then(|controller| Ok(controller.accept_loss()?));
    accepted.context("nothing was changed")?;
    let state = requester.await_view(|state| state.view.number > lost)?;
    Ok(state.gaps.last().filter(|gap| gap.view == lost).map(|gap| gap.from.0..gap.until.0))
}

/// Raises the level as far as every node can run. Returns it.
pub fn upgrade(requester: &mut Requester) -> Result<Level> {
    let level_of = |&node: &NodeId| {
        let level = requester.survey.answer(node).map(|status| status.level_max);
        level.with_context(|| format!("nothing was changed: node {node} does not answer, and may run a lower level. Start or remove it"))
    };
    let levels = requester.state().members.keys().map(level_of).collect::<Result<Vec<_>>>()?;
    let (common, highest) =
        levels.iter().fold((Level(u16::MAX), Level::LOWEST), |(low, high), &level| {
            (low.min(level), high.max(level))
        });
    let before = requester.state().level;
    // If some node keeps all others back, the controller names it.
    let wanted = if common > before { common } else { highest };
    if wanted > before {
        requester.obtain(&AdminRequest::RaiseLevel(wanted))?;
    }
    Ok(wanted.max(before))
}
