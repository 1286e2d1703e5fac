//! Chooses a run's faults, and their times.
//!
//! Each run has only some kinds, so that those meet often. Any number of nodes may crash or be cut
//! off at once. Only f of them ever lose stored data, which is all that the log promises to survive.

mod old_copy;

use std::collections::BTreeSet;

use tailrace_ssd::FileId;
use tailrace_wire::{AdminRequest, Durability, Service, ShardId};

use self::old_copy::GoingBack;
use crate::external_store::add_external_store;
use crate::faults::{Crash, Fault};
use crate::observer::Moment;
use crate::random::Random;
use crate::workload::LASTING_AGE;
use crate::world::{Event, MS, Party, US, World};

/// More would only make a run slower.
const SHARDS_MAX: usize = 6;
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

pub(crate) struct Nemesis {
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
    has_warned: bool,
    ambush: Option<Moment>,
    /// Whether an operator adds and retires shards meanwhile.
    reshapes: bool,
    pub faults: usize,
    /// When the last fault so far is healed.
    pub calm_at: u64,
}

impl Nemesis {
    pub fn new(nodes: usize, faults: usize, uses_memory: bool, random: &mut Random) -> Self {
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
        let (flipped, has_warned, ambush, faults, calm_at) = Default::default();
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
            has_warned,
            ambush,
            reshapes,
            faults,
            calm_at,
        }
    }

    pub fn is_done(&self, now: u64) -> bool {
        self.strikes_left == 0 && now > self.calm_at && self.going_back.is_none()
    }
}

impl World {
    fn nemesis(&mut self) -> &mut Nemesis {
        self.nemesis.as_mut().expect("only a nemesis strikes")
    }

    pub(crate) fn strike(&mut self) {
        if self.nemesis().going_back.is_some() {
            return self.plan(RETRY, Event::Strike);
        }
        if !std::mem::replace(&mut self.nemesis().has_warned, true) {
            if !self.random.one_in(4) {
                self.rush_clients();
            }
            // The strike often falls into the view change that this begins.
            if self.nemesis().reshapes && !self.random.one_in(3) {
                self.reshape_at_random();
            }
            let delay = self.random.spread(50 * US..3 * MS);
            return self.plan(delay, Event::Strike);
        }
        let sequencers = self.sequencers();
        let victim = if self.random.one_in(2) {
            self.random.pick(&sequencers)
        } else {
            self.random.below(self.nodes.len())
        };
        self.hit(victim);
        let moments = [
            Moment::Numbering,
            Moment::Sealing,
            Moment::Installing,
            Moment::Committing,
            Moment::Starting,
        ];
        let ambush = self.random.one_in(2).then(|| self.random.pick(&moments));
        let nemesis = self.nemesis();
        // A run is not over before it has had a fault.
        nemesis.strikes_left -= usize::from(nemesis.faults > 0);
        (nemesis.has_warned, nemesis.ambush) = (false, ambush.filter(|_| nemesis.strikes_left > 0));
        if nemesis.strikes_left > 0 {
            let delay = self.random.spread(200 * US..2000 * MS);
            self.plan(delay, Event::Strike);
        }
    }

    fn reshape_at_random(&mut self) {
        let shards = self.state().layout.shards.len();
        let is_first = shards == self.shape.shards;
        let reshape = match is_first || self.random.one_in(2) && shards < SHARDS_MAX {
            true if self.random.one_in(2) => add_external_store(),
            true => AdminRequest::AddShard { nodes: Vec::new(), external_store: None },
            false => AdminRequest::RetireShard(ShardId(self.random.below(shards) as u16)),
        };
        if let Some(controller) = self.controller() {
            let _ = self.admin_request(controller, reshape);
        }
    }

    /// Strikes in the middle of a view change, if the awaited moment has just passed.
    pub(crate) fn spring_ambush(&mut self) {
        while let Some((moment, node)) = self.observer.moments.pop() {
            if let Some((_, fault)) = self.trap.take_if(|(awaited, _)| *awaited == moment) {
                self.inflict(&fault(node));
            }
            let is_turning_point = moment != Moment::Sealing;
            if is_turning_point && self.nemesis.is_some() && self.random.one_in(3) {
                self.rush_clients();
            }
            if self
                .nemesis
                .as_mut()
                .is_some_and(|own| own.ambush.take_if(|other| *other == moment).is_some())
            {
                let victim =
                    if self.random.one_in(3) { self.random.below(self.nodes.len()) } else { node };
                self.rush_clients();
                self.hit(victim);
            }
        }
    }

    /// Inflicts a fault, given the node concerned, the next time that `moment` passes.
    pub fn set_trap(&mut self, moment: Moment, fault: impl FnOnce(Party) -> Fault + 'static) {
        self.trap = Some((moment, Box::new(fault)));
    }

    /// For a few milliseconds they pause very little between calls.
    pub fn rush_clients(&mut self) {
        let until = self.now + self.random.spread(MS..6 * MS);
        self.clients
            .iter_mut()
            .flat_map(|client| &mut client.workload)
            .for_each(|workload| workload.rush(until));
        self.clients
            .iter_mut()
            .flat_map(|client| &mut client.user)
            .for_each(|user| user.rush(until));
        self.flows.iter().for_each(|run| run.shared.rush_until.set(until));
        self.net.wake_all();
    }

    fn hit(&mut self, victim: Party) {
        if self.nemesis().going_back.is_some() {
            return;
        }
        let Some(fault) = self.choose(victim) else { return };
        self.inflict(&fault);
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
            let lasts = if self.random.one_in(4) {
                self.random.spread(2000 * MS..6000 * MS)
            } else {
                self.random.spread(shortest..2000 * MS)
            };
            let is_time_stuck =
                matches!(&part, Fault::ClockJump(nodes, 1..) if nodes.len() == self.nodes.len());
            self.plan(lasts, Event::Heal(part));
            if is_time_stuck {
                let delay = lasts + self.random.spread(2500 * MS..4000 * MS);
                self.plan(delay, Event::ResetTime);
            }
            self.nemesis().calm_at = self.nemesis().calm_at.max(self.now + lasts);
        }
        self.nemesis().faults += 1;
    }

    fn choose(&mut self, node: Party) -> Option<Fault> {
        let (nodes, parties, sequencers) =
            (self.nodes.len(), self.net.ports.len(), self.sequencers());
        // What is kept before a gap may have only one copy, until the replicas have caught up.
        let may_gap = self.shape.durability == Durability::Memory;
        let is_near_gap = !self.state().gaps.is_empty()
            || may_gap && self.observer.have_all_crashed(&self.state().view);
        let is_all_freed = self.is_whole() && (0..nodes).all(|node| self.held_bytes(node) == 0);
        let shards = self.state().layout.shards.len();
        let controller = self.controller().filter(|&controller| controller != sequencers[0]);
        let (random, Nemesis { kinds, fragile, wrong_clock, .. }) =
            (&mut self.random, self.nemesis.as_ref()?);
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
                self.begin_going_back(fragile?);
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
                return self.choose_flip(fragile?, Service::Shard(shard));
            }
            Kind::FlipInJournal => return self.choose_flip(fragile?, Service::Sequencer),
            Kind::ClockStep => Fault::ClockStep(node),
            Kind::ClockJump if self.shape.faults == 0 => return None,
            Kind::ClockJump => Fault::ClockJump(vec![*wrong_clock], draw_jump(random)),
            // A reset means that the clocks are right, so they must not jump again while it is heard.
            Kind::AllClocksJump if self.flows.is_some() || self.observer.have_all_clocks_jumped => {
                return None;
            }
            Kind::AllClocksJump => {
                self.observer.have_all_clocks_jumped = true;
                Fault::ClockJump((0..nodes).collect(), draw_jump(random))
            }
            Kind::ClientCrash => Fault::ClientCrash(nodes + random.below(parties - nodes)),
            Kind::AcceptLoss => {
                // An operator makes sure that what does not answer is really dead.
                let is_clear = self.net.cuts.is_empty() && self.net.slow.is_empty();
                if is_clear
                    && self.nodes.iter().all(|node| node.is_running() || node.process.is_none())
                {
                    self.accept_loss();
                }
                return None;
            }
        })
    }

    fn choose_flip(&mut self, node: Party, service: Service) -> Option<Fault> {
        let used = |(file, bytes): (FileId, &[u8])| {
            Some((file, bytes.iter().rposition(|&byte| byte != 0)? + 1))
        };
        let files: Vec<_> = self.files(node, service).into_iter().filter_map(used).collect();
        let &(file, used_bytes) = files.get(self.random.below(files.len().max(1)))?;
        if let FileId::Segment(run, number) | FileId::Index(run, number) = file {
            self.nemesis()
                .flipped
                .insert((node, service, FileId::Segment(run, number)))
                .then_some(())?;
        }
        Some(Fault::Flip(node, service, file, self.random.below(used_bytes)))
    }
}

/// Past the age that lasting streams keep their records for, either way.
fn draw_jump(random: &mut Random) -> i64 {
    random.spread(2 * LASTING_AGE..400 * LASTING_AGE) as i64 * random.pick(&[1, 1, -1])
}
