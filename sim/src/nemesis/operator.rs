//! An operator who changes members, shards and releases for as long as the faults last, with no care for what is
//! safe. To refuse the rest is the controller's job.

use tailrace_wire::{AdminRequest, Duty, Level, ShardId};

use crate::Crash;
use crate::external_store::add_external_store;
use crate::party::{info_of, node_of};
use crate::time::MS;
use crate::world::{Turn, World};

/// More would only make a run slower.
const SHARDS_MAX: usize = 6;

pub(super) fn ask_controller(world: &mut World, request: AdminRequest) {
    if let Some(controller) = world.controller() {
        _ = world.admin_request(controller, request);
    }
}

/// Adds or retires a shard.
pub(super) fn reshape(world: &mut World) {
    let shards = world.state().layout.shards.len();
    let is_first = shards == world.shape().shards;
    let reshape = match is_first || world.random().one_in(2) && shards < SHARDS_MAX {
        true if world.random().one_in(2) => add_external_store(),
        true => AdminRequest::AddShard { nodes: Vec::new(), external_store: None },
        false => AdminRequest::RetireShard(ShardId(world.random().below(shards) as u16)),
    };
    ask_controller(world, reshape);
}

/// Adds, drains, undrains or removes a node, and plans to do so again.
pub(super) fn change_members(world: &mut World) {
    let delay = world.random().spread(MS..600 * MS);
    world.plan_turn(delay, Turn::Operate);
    let Some(controller) = world.controller() else { return };
    let members =
        Vec::from_iter(world.state().members.iter().map(|(&id, member)| (id, member.duty)));
    let (node, duty) = world.random().pick(&members);
    let is_waiting = |&host: &usize| {
        world.nodes()[host].is_configured() && node_of(host) > world.state().last_node
    };
    let waiting =
        (0..world.nodes().len()).find(is_waiting).map(|host| AdminRequest::AddNode(info_of(host)));
    let request = match world.random().below(6) {
        0 | 1 => waiting.or_else(|| world.start_newcomer()),
        2 if duty >= Duty::Draining => Some(AdminRequest::Undrain(node)),
        2 => Some(AdminRequest::Drain(node)),
        _ => Some(AdminRequest::RemoveNode(node)),
    };
    if let Some(request) = request {
        _ = world.admin_request(controller, request);
    }
}

/// Upgrades a node or takes one back, asks for the higher level, and plans to do so again until that is committed.
pub(super) fn upgrade(world: &mut World, may_restart: bool) {
    if world.state().level == Level::HIGHEST {
        return;
    }
    let delay = world.random().spread(20 * MS..1000 * MS);
    world.plan_turn(delay, Turn::Upgrade);
    ask_controller(world, AdminRequest::RaiseLevel(Level::HIGHEST));
    // A node may so go back just as the level rises.
    let level = if world.random().one_in(6) { Level::LOWEST } else { Level::HIGHEST };
    let nodes = world.nodes();
    let others = Vec::from_iter(
        (0..nodes.len())
            .filter(|&node| nodes[node].can_write() && nodes[node].level_max() != level),
    );
    if may_restart && !others.is_empty() {
        let node = world.random().pick(&others);
        world.roll(node, level, Crash::CleanStop);
    }
}
