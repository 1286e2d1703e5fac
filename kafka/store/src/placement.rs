//! The brokers' part of the controller: it keeps the slots spread over the brokers that are fit.
//!
//! A slot needs no lease. Its next epoch fences the former broker at the log, so it can move at once.

use std::collections::BTreeMap;

use tailrace_control_machines::{Placement, Round, Unfit};
use tailrace_wire::{ClusterState, NodeId, Opaque, Section, Sections, ServiceRequest, Verdict};
use tracing::debug;

use crate::{Assignment, Brokers, Registration};

#[derive(Debug)]
pub struct KafkaPlacement;

impl Placement for KafkaPlacement {
    fn name(&self) -> &'static str {
        Brokers::NAME
    }

    fn place(&self, round: &mut Round, next: &mut ClusterState) {
        if !Brokers::of(next).listeners.is_empty() {
            tend(Brokers::of(next).clone(), round, next);
        }
    }

    fn grant(
        &self,
        request: &Opaque,
        round: &mut Round,
        next: &mut ClusterState,
    ) -> Result<(), String> {
        let request: &Registration = request.parse().ok_or("brokers have no such request")?;
        if request.judge(next).map_err(|objection| objection.1)? == Verdict::Open {
            let mut brokers = Brokers::of(next).clone();
            brokers.listeners.insert(request.0, request.1.clone());
            tend(brokers, round, next);
        }
        Ok(())
    }

    /// A broker gets its share when it registers.
    fn share(&self, _: NodeId, _: &mut Round, _: &mut ClusterState) -> bool {
        false
    }

    fn relieve(&self, _: Unfit, _: NodeId, _: &mut Round, _: &mut ClusterState) -> bool {
        false
    }

    fn describe(&self, _: Unfit, _: &ClusterState) -> Option<String> {
        None
    }

    fn restore(&self, _: &Sections, _: &mut Round, _: &mut ClusterState) -> Result<(), String> {
        Ok(())
    }

    fn has_restored(&self, _: &Sections, _: &ClusterState) -> bool {
        true
    }
}

fn tend(mut brokers: Brokers, round: &mut Round, next: &mut ClusterState) {
    brokers.listeners.retain(|&node, listener| next.knows(node, listener.boot));
    let is_able = |node: NodeId| brokers.listeners.contains_key(&node) && !round.is_lost(node);
    // A node that was evicted while it was up has a worse rank for a while, and so slots do not follow it to and fro.
    let able = round.candidates().filter(|&(node, _)| is_able(node));
    let ranks =
        Vec::from_iter(able.map(|(node, able)| (node, (next.is_draining(node), able.rank))));
    let best = ranks.iter().map(|&(_, rank)| rank).min();
    let fit = ranks.iter().filter(|&&(_, rank)| Some(rank) == best).map(|&(node, _)| node);
    // One that the controller has yet to hear from keeps what it has.
    let is_relieved = |node| next.is_draining(node) && best.is_some_and(|(drains, _)| !drains);
    let before = brokers.slots.map(|slot| slot.map(|Assignment(node, _)| node));
    let mut after = before.map(|node| node.filter(|&node| is_able(node) && !is_relieved(node)));
    spread(&mut after, fit);

    for (slot, node) in brokers.slots.iter_mut().zip(after) {
        if round.has_gap || node != slot.map(|Assignment(node, _)| node) {
            brokers.last_epoch = brokers.last_epoch.next();
            *slot = node.map(|node| Assignment(node, brokers.last_epoch));
        }
    }
    if before != after {
        debug!(name: "SlotsMoved", ?after, "moving Kafka's slots");
        let counts = brokers.listeners.keys().map(|&node| (node, brokers.slot_count(node)));
        let counts = Vec::from_iter(counts.map(|(node, count)| format!("{count} on node {node}")));
        round
            .notes
            .extend((!counts.is_empty()).then(|| format!("Kafka's slots: {}", counts.join(", "))));
    }
    next.sections.set(&brokers);
}

/// Gives every free slot to a fit node, and then moves as few as it takes until no node has two more than a fit one.
fn spread(slots: &mut [Option<NodeId>], fit: impl Iterator<Item = NodeId> + Clone) {
    let mut loads = BTreeMap::from_iter(fit.clone().map(|node| (node, 0)));
    slots.iter().flatten().for_each(|&node| *loads.entry(node).or_default() += 1);
    // Neighbouring slots have the partitions of one topic, so of equal nodes the one that is furthest away is best.
    let distance = |slots: &[Option<NodeId>], at: usize, node| {
        let holds = |at: usize| slots[at % slots.len()] == Some(node);
        (1..slots.len()).find(|step| holds(at + step) || holds(at + slots.len() - step))
    };
    loop {
        let Some(least) = fit.clone().map(|node| loads[&node]).min() else { return };
        let most = loads.values().copied().max().unwrap_or(least);
        let has_free = slots.contains(&None);
        let is_offered = |holder: Option<NodeId>| {
            holder.is_none_or(|node| !has_free && loads[&node] == most && most >= least + 2)
        };
        let offered = (0..slots.len()).filter(|&at| is_offered(slots[at]));
        let takers = fit.clone().filter(|node| loads[node] == least);
        let moves = offered.flat_map(|at| takers.clone().map(move |node| (at, node)));
        let best = moves.min_by_key(|&(at, node)| {
            let crowding = slots[at].and_then(|holder| distance(slots, at, holder));
            (crowding, distance(slots, at, node).map(|distance| slots.len() - distance.min(2)))
        });
        let Some((at, node)) = best else { return };
        if let Some(holder) = slots[at].replace(node) {
            loads.entry(holder).and_modify(|load| *load -= 1);
        }
        loads.entry(node).and_modify(|load| *load += 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SLOTS;

    fn spread_over(slots: &mut [Option<NodeId>; SLOTS], nodes: &[u32]) -> usize {
        let before = *slots;
        spread(slots, nodes.iter().copied().map(NodeId));
        before.iter().zip(&*slots).filter(|(before, after)| before != after).count()
    }

    #[test]
    fn a_broker_that_comes_or_goes_moves_only_its_own_share() {
        let mut slots = [None; SLOTS];
        assert_eq!(spread_over(&mut slots, &[1]), 24);
        assert_eq!(spread_over(&mut slots, &[1, 2]), 12);
        assert_eq!(spread_over(&mut slots, &[1, 2, 3]), 8);
        assert_eq!(spread_over(&mut slots, &[1, 2, 3]), 0);
        assert!(slots.windows(3).all(|three| three[0] != three[1] || three[1] != three[2]));
        slots = slots.map(|node| node.filter(|node| node.0 != 2));
        assert_eq!(spread_over(&mut slots, &[1, 3]), 8);
        assert_eq!(slots.iter().filter(|&&node| node == Some(NodeId(3))).count(), 12);
    }

    #[test]
    fn a_broker_that_is_not_fit_keeps_its_share_and_gets_no_more() {
        let mut slots = [None; SLOTS];
        spread_over(&mut slots, &[1, 2, 3]);
        assert_eq!(spread_over(&mut slots, &[1, 3]), 0);
        slots = slots.map(|node| node.filter(|node| node.0 != 3));
        assert_eq!(spread_over(&mut slots, &[1]), 8);
        assert_eq!(spread_over(&mut [None; SLOTS], &[]), 0);
    }
}
