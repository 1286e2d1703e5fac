//! A run with flows: clients feed a drawn flow, while they stop, drain and update it. At the end, what it
//! has written is compared with a batch evaluation of the input that the log has.

mod commands;
mod compare;
mod crew;
mod files;
mod input;
mod judge;
mod kinds;
mod records;
mod reference;
mod routines;
mod tables;
mod versions;

use std::collections::BTreeMap;
use std::rc::Rc;

use tailrace_flow::{Log, Trouble, Tuning};
use tailrace_flow_plan::{Logic, Origin};

pub use self::commands::{append, drain, read, start, update};
pub use self::compare::{Written, check};
pub(crate) use self::crew::Crew;
use self::files::VIEW;
pub use self::files::{FlowFile, Recovery};
pub use self::input::{Appended, Change, Input};
use self::kinds::Drawn;
pub use self::kinds::Kind;
use self::records::{Records, WALL_MS};
use self::routines::Shared;
use self::tables::History;
use crate::random::Random;
use crate::world::{MS, World};

/// The flows of a world, and what the checker needs to know of their start.
#[derive(Clone)]
pub(crate) struct Run {
    drawn: Drawn,
    pub shared: Rc<Shared>,
    streams: Vec<String>,
    histories: BTreeMap<String, History>,
    /// The log's tail before the first write that the flow does not find when it starts.
    start: u64,
}

impl Run {
    /// Makes the tables, writes what is older than the flows, and starts those.
    async fn begin(
        log: &Log,
        drawn: Drawn,
        origins: Vec<Origin>,
        shared: Rc<Shared>,
    ) -> Result<Self, Trouble> {
        let tablets = || shared.draw(|random| random.pick(&[1, 2, 3]));
        let older = || if drawn.starts_late { shared.draw(|random| random.below(80)) } else { 0 };
        let (mut streams, mut histories) = (Vec::new(), BTreeMap::new());
        for origin in origins {
            match origin {
                Origin::Stream(name) => {
                    let writer = routines::open(log, &name, 0).await?;
                    for _ in 0..older() / 10 {
                        routines::append(log, writer, shared.batch(10)).await?;
                    }
                    streams.push(name);
                }
                Origin::Table(name) => {
                    tables::create(log, &name, tablets()).await?;
                    let history = History::begin(log, &name, shared.writes(older())).await?;
                    histories.insert(name, history);
                }
            }
        }
        if drawn.flow.writes_table() {
            tables::create(log, VIEW, tablets()).await?;
        }
        for file in [&drawn.flow].into_iter().chain(&drawn.follower) {
            start(log, &file.text).await?;
        }
        let start = log.tail(tailrace_wire::StreamId::LOG).await?.0.0;
        Ok(Self { drawn, shared, streams, histories, start })
    }
}

fn draw_tuning(segment_bytes: usize, random: &mut Random) -> Tuning {
    Tuning {
        // A batch is one record, which has to fit in a shard's segment.
        batch_bytes: random.pick(&[100, 400, (segment_bytes / 2).min(64 << 10)]),
        entry_bytes: random.pick(&[1, 500, 8 << 10]),
        window_bytes: random.pick(&[300, 4 << 20]),
        dead_bytes: random.pick(&[0, 1000]),
        slice_units: random.pick(&[1, 500, 200_000]),
        release_ns: random.pick(&[MS, 500 * MS]),
    }
}

impl World {
    /// Starts flows of this kind, and adds clients that feed them until [`judge_flows`](Self::judge_flows).
    pub fn add_flows(&mut self, kind: Kind, standby: Option<&'static str>) {
        // A record's time can be days before its append only if the clocks are well past 1970.
        self.nodes.iter_mut().for_each(|node| node.wall_offset += WALL_MS as u64 * MS);
        let random = &mut self.random;
        let tuning = draw_tuning(self.shape.tuning.segment_bytes as usize, random);
        let drawn = kinds::draw(kind, standby, random);
        // After a rollback, a late record may be counted once and be an error the other time.
        let records = Records::new(drawn.flow.recovery == Recovery::Precise, random);
        let (name, text) = (drawn.flow.name.clone(), &drawn.flow.text);
        self.observer.trace(self.now, format_args!("{tuning:?}\n{records:?}\n{text}"));
        let shared = Rc::new(Shared::new(records, Random::new(random.any())));
        let operators = commands::parse(text, None).1.operators.into_iter();
        let origins = Vec::from_iter(operators.filter_map(|operator| match operator.logic {
            Logic::Source(source) => Some(source.origin),
            _ => None,
        }));

        self.add_workers(tuning);
        let (client, sources) = (self.add_patient_client(), origins.clone());
        let begin = async move |log: &Log| Run::begin(log, drawn, sources, shared).await;
        let run = self.perform(client, "the flows start", begin);
        let run = run.expect("a cluster without faults starts a flow");

        for origin in origins {
            let shared = run.shared.enlist();
            self.add_routine(move |life| match origin.clone() {
                Origin::Stream(name) => routines::feeder(shared.clone(), name, life),
                Origin::Table(name) => routines::table_writer(shared.clone(), name),
            });
        }
        if kind == Kind::Drains || self.random.one_in(3) {
            let (shared, name) = (run.shared.enlist(), name.clone());
            let is_busy = kind == Kind::Drains || self.random.one_in(3);
            let pause = if is_busy { 600 * MS } else { 4000 * MS };
            self.add_routine(move |_| routines::operator(shared.clone(), name.clone(), pause));
        }
        if kind == Kind::Versions || self.random.one_in(2) {
            let shared = run.shared.enlist();
            self.add_routine(move |_| routines::updater(shared.clone(), name.clone()));
        }
        self.flows = Some(run);
    }

    /// Lets some seconds pass without faults, with bursts of input.
    pub(crate) fn rush_now_and_then(&mut self) {
        self.net.weight = self.random.pick(&[1, 1, 200]);
        for _ in 0..2 + self.random.below(6) {
            let calm = self.random.spread(50 * MS..2000 * MS);
            self.run_for(calm);
            self.rush_clients();
        }
    }

    pub(crate) fn flow_records(&self) -> usize {
        self.flows.as_ref().map_or(0, |run| run.shared.record_count())
    }
}
