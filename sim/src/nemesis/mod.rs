//! Chooses a run's faults, and their times.
//!
//! Each run has only some kinds, so that those meet often. Any number of nodes may crash or be cut
//! off at once. Only f of them ever lose stored data, which is all that the log promises to survive.

mod old_copy;
mod operator;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use tailrace_ssd::FileId;
use tailrace_wire::{AdminRequest, Durability, Level, Service, ShardId};

use self::old_copy::GoingBack;
use crate::fault::{Crash, Fault};
use crate::node::Node;
use crate::observer::Moment;
use crate::party::Party;
use crate::random::Random;
use crate::time::{MS, US};
use crate::workload::LASTING_AGE;
use crate::world::{Adversary, Turn, World};

/// The faults of every run end long before this.
const DURATION_MAX: u64 = 600_000 * MS;
const RETRY: u64 = 100 * MS;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Crash,
    CrashMany,
    Wipe,
    GoBack,
    LowMemory,
    Pause,
    DeafCore,
    Isolate,
    Split,
    CutPair,
    /// The leader goes on without hearing that it is replaced.
    CutLeaderFromController,
    Hold,
    Reset,
    SlowNetwork,
    CutFromExternalStores,
    SlowDisk,
    HungDisk,
    FullDisk,
    FailedWrite,
    FlipInStore,
    FlipInJournal,
    ClockStep,
    ClockJump,
    AllClocksJump,
    ClientCrash,
    AcceptLoss,
}

const KINDS: [Kind; 29] = {
    use Kind::*;
    [
        Crash,
        Crash,
        Crash,
        CrashMany,
        CrashMany,
        Wipe,
        GoBack,
        GoBack,
        Pause,
        DeafCore,
        Isolate,
        Split,
        CutPair,
        CutLeaderFromController,
        CutLeaderFromController,
        Hold,
        Reset,
        SlowNetwork,
        SlowDisk,
        HungDisk,
        FullDisk,
        FailedWrite,
        FlipInStore,
        FlipInJournal,
        ClockStep,
        ClockJump,
        AllClocksJump,
        ClientCrash,
        AcceptLoss,
    ]
};

/// Makes the world rough, and runs it until the last fault is healed.
pub(crate) fn unleash(world: &mut World) {
    world.set_rough(true);
    let (weight, are_cores_late) = (world.random().pick(&[1, 1, 200]), world.random().one_in(3));
    world.net().set_weight(weight);
    world.net().set_cores_late(are_cores_late);
    let (shape, uses_memory) = (*world.shape(), world.workloads().next().is_none());
    let nemesis = Nemesis::new(shape.nodes, shape.faults, uses_memory, world.random());
    let nemesis = Rc::new(RefCell::new(nemesis));
    world.set_adversary(nemesis.clone());
    let delay = world.random().spread(60 * MS..1500 * MS);
    world.plan_turn(delay, Turn::Strike);
    if shape.spare_hosts > 0 {
        world.plan_turn(delay / 2, Turn::Operate);
    }
    if shape.level_max < Level::HIGHEST {
        world.plan_turn(delay / 2, Turn::Upgrade);
    }
    let is_done = |world: &mut World| nemesis.borrow().is_done(world.now());
    assert!(world.run_until(DURATION_MAX, is_done), "the faults never end");
}

struct Nemesis {
    kinds: Vec<Kind>,
    /// The nodes that may lose stored data.
    fragile: Vec<Party>,
    /// A segment is repaired with the help of its index, so only one of the two is damaged.
    flipped: BTreeSet<(Party, Service, FileId)>,
    /// The one whose clock may jump alone.
    wrong_clock: Party,
    going_back: Option<GoingBack>,
    strikes_left: usize,
    /// Whether the clients have been hurried for the next strike.
    has_prepared: bool,
    ambush: Option<Moment>,
    /// Whether an operator adds and retires shards meanwhile.
    reshapes: bool,
    faults: usize,
    /// When the last fault so far is healed.
    calm_at: u64,
}

impl Nemesis {
    fn new(nodes: usize, faults: usize, uses_memory: bool, random: &mut Random) -> Self {
        let mut kinds: Vec<_> = (0..1 + random.below(6)).map(|_| random.pick(&KINDS)).collect();
        kinds.push(random.pick(&[
            Kind::Crash,
            Kind::Crash,
            Kind::Isolate,
            Kind::Pause,
            Kind::Reset,
        ]));
        kinds.extend((uses_memory && random.one_in(4)).then_some(Kind::LowMemory));
        // Damage to a journal's last write looks like a tear. With a true tear on every other
        // sequencer too, or those given up, nothing can tell which journal is whole.
        if kinds.contains(&Kind::FlipInJournal) {
            kinds.retain(|kind| !matches!(kind, Kind::FailedWrite | Kind::AcceptLoss));
        }
        if kinds.contains(&Kind::AcceptLoss) {
            kinds.push(Kind::CrashMany);
        }
        let (fragile, strikes_left) =
            ((0..faults).map(|_| random.below(nodes)).collect(), 2 + random.below(10));
        let (flipped, has_prepared, ambush, faults, calm_at) = Default::default();
        let reshapes = random.one_in(3);
        if reshapes && random.one_in(3) {
            kinds.push(Kind::CutFromExternalStores);
        }
        Self {
            kinds,
            fragile,
            flipped,
            wrong_clock: random.below(nodes),
            going_back: None,
            strikes_left,
            has_prepared,
            ambush,
            reshapes,
            faults,
            calm_at,
        }
    }

    fn is_done(&self, now: u64) -> bool {
        self.strikes_left == 0 && now > self.calm_at && self.going_back.is_none()
    }

    fn strike(&mut self, world: &mut World) {
        if self.going_back.is_some() {
            return world.plan_turn(RETRY, Turn::Strike);
        }
        if !std::mem::replace(&mut self.has_prepared, true) {
            if !world.random().one_in(4) {
                world.rush_clients();
            }
            // The strike often falls into the view change that this begins.
            if self.reshapes && !world.random().one_in(3) {
                operator::reshape(world);
            }
            let delay = world.random().spread(50 * US..3 * MS);
            return world.plan_turn(delay, Turn::Strike);
        }
        let (sequencers, hosts) = (world.sequencers(), world.nodes().len());
        let victim = if world.random().one_in(2) {
            world.random().pick(&sequencers)
        } else {
            world.random().below(hosts)
        };
        self.hit(world, victim);
        let moments = [
            Moment::Numbering,
            Moment::Sealing,
            Moment::Installing,
            Moment::Committing,
            Moment::Starting,
        ];
        let ambush = world.random().one_in(2).then(|| world.random().pick(&moments));
        // A run is not over before it has had a fault.
        self.strikes_left -= usize::from(self.faults > 0);
        (self.has_prepared, self.ambush) = (false, ambush.filter(|_| self.strikes_left > 0));
        if self.strikes_left > 0 {
            let delay = world.random().spread(200 * US..2000 * MS);
            world.plan_turn(delay, Turn::Strike);
        }
    }

    fn hit(&mut self, world: &mut World, victim: Party) {
        if self.going_back.is_some() {
            return;
        }
        let Some(fault) = self.choose(world, victim) else { return };
        world.inflict(&fault);
        let parts = match fault {
            // They come back one by one.
            Fault::Crash(nodes, crash) => {
                nodes.into_iter().map(|node| Fault::Crash(vec![node], crash)).collect()
            }
            fault => vec![fault],
        };
        for part in parts {
            let shortest =
                if matches!(part, Fault::Crash(..) | Fault::Wipe(_)) { MS } else { 40 * MS };
            let lasts = if world.random().one_in(4) {
                world.random().spread(2000 * MS..6000 * MS)
            } else {
                world.random().spread(shortest..2000 * MS)
            };
            let is_time_stuck =
                matches!(&part, Fault::ClockJump(nodes, 1..) if nodes.len() == world.nodes().len());
            world.plan_healing(lasts, part);
            if is_time_stuck {
                let delay = lasts + world.random().spread(2500 * MS..4000 * MS);
                world.plan_turn(delay, Turn::ResetTime);
            }
            self.calm_at = self.calm_at.max(world.now() + lasts);
        }
        self.faults += 1;
    }

    fn choose(&mut self, world: &mut World, node: Party) -> Option<Fault> {
        let (nodes, parties, sequencers) =
            (world.nodes().len(), world.parties(), world.sequencers());
        // What is kept before a gap may have only one copy, until the replicas have caught up.
        let may_gap = world.shape().durability == Durability::Memory;
        let is_near_gap = !world.state().gaps.is_empty()
            || may_gap && world.observer().have_all_crashed(&world.state().view);
        let is_all_freed = world.is_whole() && (0..nodes).all(|node| world.held_bytes(node) == 0);
        let shards = world.state().layout.shards.len();
        let controller = world.controller().filter(|&controller| controller != sequencers[0]);
        let tolerates_faults = world.shape().faults > 0;
        let may_all_jump = world.flows().is_none() && !world.observer().have_all_clocks_jumped();
        let (random, Self { kinds, fragile, wrong_clock, .. }) = (world.random(), &*self);
        let fragile = fragile.get(random.below(fragile.len().max(1))).copied();
        let crash = match random.pick(&[
            Crash::CleanStop,
            Crash::Kill,
            Crash::Kill,
            Crash::PowerLoss,
            Crash::PowerLoss,
        ]) {
            Crash::PowerLoss if kinds.contains(&Kind::FlipInJournal) => Crash::Kill,
            crash => crash,
        };
        let other = (node + 1 + random.below(parties - 1)) % parties;
        Some(match random.pick(kinds) {
            Kind::Crash => Fault::Crash(vec![node], crash),
            Kind::CrashMany if random.one_in(3) => Fault::Crash(sequencers, crash),
            Kind::CrashMany => Fault::Crash((0..nodes).collect(), crash),
            Kind::Wipe | Kind::GoBack | Kind::FlipInStore if is_near_gap => return None,
            Kind::FlipInStore
                if !is_all_freed && (may_gap || kinds.contains(&Kind::AcceptLoss)) =>
            {
                return None;
            }
            Kind::Wipe => Fault::Wipe(fragile?),
            Kind::GoBack => {
                self.begin_going_back(world, fragile?);
                return None;
            }
            Kind::LowMemory if random.one_in(3) => {
                Fault::LowMemory((0..nodes).collect(), random.spread(500..100_000))
            }
            Kind::LowMemory => Fault::LowMemory(vec![node], random.spread(500..100_000)),
            Kind::Pause => Fault::Pause(node),
            Kind::DeafCore => Fault::DeafCore(node),
            Kind::Isolate => {
                Fault::partition(&[node], if random.one_in(2) { nodes } else { parties })
            }
            Kind::Split => Fault::partition(
                &Vec::from_iter((0..parties).filter(|_| random.one_in(2))),
                parties,
            ),
            Kind::CutPair if random.one_in(2) => Fault::Cut(vec![(node, other), (other, node)]),
            Kind::CutPair => Fault::Cut(vec![random.pick(&[(node, other), (other, node)])]),
            Kind::CutLeaderFromController => {
                Fault::Cut(vec![(sequencers[0], controller?), (controller?, sequencers[0])])
            }
            Kind::Hold if random.one_in(2) => Fault::Hold(node, other),
            Kind::Hold => Fault::Hold(other, node),
            Kind::Reset => Fault::Reset(random.pick(&[node, other]), None),
            Kind::SlowNetwork => Fault::SlowNetwork(node),
            Kind::CutFromExternalStores if random.one_in(2) => {
                Fault::CutFromExternalStores(vec![node])
            }
            Kind::CutFromExternalStores => Fault::CutFromExternalStores((0..nodes).collect()),
            Kind::SlowDisk => Fault::SlowDisk(node),
            Kind::HungDisk => Fault::HungDisk(node),
            Kind::FullDisk if random.one_in(3) => Fault::FullOfCopies(node),
            Kind::FullDisk => Fault::FullDisk(node),
            Kind::FailedWrite => Fault::FailedWrite(node),
            Kind::FlipInStore => {
                let shard = ShardId(random.below(shards) as u16);
                return self.choose_flip(world, fragile?, Service::Shard(shard));
            }
            Kind::FlipInJournal => return self.choose_flip(world, fragile?, Service::Sequencer),
            Kind::ClockStep => Fault::ClockStep(node),
            Kind::ClockJump if !tolerates_faults => return None,
            Kind::ClockJump => Fault::ClockJump(vec![*wrong_clock], draw_jump(random)),
            // A reset means that the clocks are right, so they must not jump again while it is heard.
            Kind::AllClocksJump if !may_all_jump => {
                return None;
            }
            Kind::AllClocksJump => {
                world.observer_mut().note_all_clocks_jumped();
                Fault::ClockJump((0..nodes).collect(), draw_jump(world.random()))
            }
            Kind::ClientCrash => Fault::ClientCrash(nodes + random.below(parties - nodes)),
            Kind::AcceptLoss => {
                // An operator makes sure that what does not answer is really dead.
                if world.net().is_clear() && !world.nodes().iter().any(Node::is_paused) {
                    world.accept_loss();
                }
                return None;
            }
        })
    }

    fn choose_flip(&mut self, world: &mut World, node: Party, service: Service) -> Option<Fault> {
        let used = |(file, bytes): (FileId, &[u8])| {
            Some((file, bytes.iter().rposition(|&byte| byte != 0)? + 1))
        };
        let files: Vec<_> = world.files(node, service).into_iter().filter_map(used).collect();
        let &(file, used_bytes) = files.get(world.random().below(files.len().max(1)))?;
        if let FileId::Segment(run, number) | FileId::Index(run, number) = file {
            self.flipped.insert((node, service, FileId::Segment(run, number))).then_some(())?;
        }
        Some(Fault::Flip(node, service, file, world.random().below(used_bytes)))
    }
}

impl Adversary for Nemesis {
    fn handle_turn(&mut self, world: &mut World, turn: Turn) {
        match turn {
            Turn::Strike => self.strike(world),
            Turn::Operate | Turn::Upgrade if self.is_done(world.now()) => {}
            Turn::Upgrade => operator::upgrade(world, self.going_back.is_none()),
            Turn::Operate => operator::change_members(world),
            Turn::GoBack => self.go_back(world),
            Turn::ResetTime => operator::ask_controller(world, AdminRequest::ResetTime),
        }
    }

    /// Strikes in the middle of a view change, if this is the awaited moment.
    fn handle_moment(&mut self, world: &mut World, moment: Moment, node: Party) {
        if moment != Moment::Sealing && world.random().one_in(3) {
            world.rush_clients();
        }
        if self.ambush.take_if(|awaited| *awaited == moment).is_some() {
            let hosts = world.nodes().len();
            let victim = if world.random().one_in(3) { world.random().below(hosts) } else { node };
            world.rush_clients();
            self.hit(world, victim);
        }
    }

    fn faults(&self) -> usize {
        self.faults
    }
}

/// Past the age that lasting streams keep their records for, either way.
fn draw_jump(random: &mut Random) -> i64 {
    random.spread(2 * LASTING_AGE..400 * LASTING_AGE) as i64 * random.pick(&[1, 1, -1])
}
