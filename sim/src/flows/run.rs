//! The start of a run's flows, and the input that they have had by its end.

use std::collections::BTreeMap;
use std::rc::Rc;

use tailrace_flow::{Log, Trouble};
use tailrace_flow_plan::Origin;

use super::commands::start;
use super::files::VIEW;
use super::input::{Input, read_stream};
use super::kinds::Drawn;
use super::routines::Shared;
use super::tables::{self, History};
use super::writer;

/// The flows of a world, and what the checker needs to know of their start.
#[derive(Clone)]
pub(crate) struct Run {
    pub drawn: Drawn,
    pub shared: Rc<Shared>,
    streams: Vec<String>,
    histories: BTreeMap<String, History>,
    /// The log's tail before the first write that the flow does not find when it starts.
    start: u64,
}

impl Run {
    /// Makes the tables, writes what is older than the flows, and starts those.
    pub async fn begin(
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
                    let writer = writer::open(log, &name, 0).await?;
                    for _ in 0..older() / 10 {
                        writer::append(log, writer, shared.batch(10)).await?;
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

    pub async fn read_input(self, log: &Log) -> Result<Input, Trouble> {
        let mut input = Input { start: self.start, ..Input::default() };
        for name in self.streams {
            input.streams.insert(name.clone(), read_stream(log, &name).await?);
        }
        for (name, history) in self.histories {
            input.tables.insert(name, history.end(log).await?);
        }
        Ok(input)
    }
}
