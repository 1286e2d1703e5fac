//! The size and the settings of a simulated cluster.

use tailrace_control_machines::{Placement, Policy};
use tailrace_dataplane_machines::Tuning;
use tailrace_flow::{FlowPlacement, FlowService};
use tailrace_groups::GroupService;
use tailrace_kafka_store::{KafkaPlacement, KafkaService};
use tailrace_tables::TablePlacement;
use tailrace_tables_session::TableService;
use tailrace_wire::{Durability, Level, Services};

use crate::random::Random;

pub const SERVICES: Services =
    Services(&[&TableService, &FlowService, &GroupService, &KafkaService]);
const PLACEMENTS: &[&dyn Placement] = &[&TablePlacement, &FlowPlacement, &KafkaPlacement];

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub nodes: usize,
    /// The hosts that more nodes can be added on.
    pub spare_hosts: usize,
    pub faults: usize,
    pub shards: usize,
    pub durability: Durability,
    /// The highest level that the nodes can run at first.
    pub level_max: Level,
    pub tuning: Tuning,
    pub tables: tailrace_tables::Tuning,
    pub policy: Policy,
}

impl Shape {
    /// The real settings, but for smaller files.
    pub fn new(durability: Durability, faults: usize) -> Self {
        let tuning =
            Tuning { journal_bytes: 8 << 20, segment_bytes: 2 << 20, ..Tuning::new(durability) };
        Self {
            nodes: 2 * faults + 1,
            spare_hosts: 0,
            faults,
            shards: 1,
            level_max: Level::HIGHEST,
            durability,
            tuning,
            tables: tailrace_tables::Tuning::new(tuning.segment_bytes),
            policy: Policy { services: SERVICES, placements: PLACEMENTS, ..Policy::default() },
        }
    }

    pub(crate) fn draw(random: &mut Random) -> Self {
        let (nodes, faults) = random.pick(&[
            (3, 1),
            (3, 1),
            (3, 1),
            (3, 1),
            (3, 1),
            (5, 2),
            (5, 2),
            (4, 1),
            (5, 1),
            (1, 0),
        ]);
        let tuning = Tuning {
            journal_bytes: random.pick(&[128 << 10, 256 << 10]),
            segment_bytes: random.pick(&[32 << 10, 128 << 10]),
            // It has to take the largest message that a client makes.
            spool_bytes: 132 << 10,
            window_bytes: random.pick(&[16 << 10, 1 << 20]),
            image_part_bytes: 256,
            writer_ticks: random.pick(&[8, 40]),
            suspicion_step_ns: random.pick(&[
                None,
                Some(500_000),
                Some(Tuning::SUSPICION_STEP_NS_MIN),
            ]),
            scrub_bytes_per_tick: 32 << 10,
            scrub_rest_ticks: random.pick(&[20, 200]),
            clean_bytes_per_tick: random.pick(&[64 << 10, 4 << 20]),
            clean_patience_rounds: random.pick(&[0, 1]),
        };
        let policy = Policy {
            ceiling_step: random.pick(&[400, 100_000_000]),
            shun_ticks: random.pick(&[100, 600]),
            ..Self::new(Durability::Disk, 0).policy
        };
        let durability = random.pick(&[Durability::Disk, Durability::Memory]);
        Self {
            nodes,
            spare_hosts: 0,
            faults,
            shards: random.pick(&[1, 1, 2, 3]),
            level_max: random.pick(&[
                Level::LOWEST,
                Level::HIGHEST,
                Level::HIGHEST,
                Level::HIGHEST,
            ]),
            durability,
            tuning,
            tables: tailrace_tables::Tuning::new(tuning.segment_bytes),
            policy,
        }
    }
}
