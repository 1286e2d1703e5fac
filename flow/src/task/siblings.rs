//! The other tablets of a table whose changes have times of their own.
//!
//! A source is idle only as a whole, so a tablet that gets no change would hold its windows open for ever.
//! Once it has been silent for `idle`, its task takes the watermark that the others had so long ago.

use std::time::Duration;

use tailrace_wire::{Monotonic, Offset};

use super::feed::Feed;
use super::runner::Runner;
use crate::{Context, Trouble};

pub(super) struct Siblings {
    commits: Vec<Feed>,
    highest: i64,
    /// One that they have had since that time.
    aging: Option<(i64, Monotonic)>,
}

impl Siblings {
    pub fn open(runner: &Runner, context: &mut Context) -> Self {
        let others = runner.program.plan.stage_of(runner.number).tasks.clone();
        let open =
            |task: usize| Feed::open(runner.program.tasks[task].progress, Offset(0), context);
        let commits = others.filter(|&task| task != runner.number).map(open).collect();
        Self { commits, highest: i64::MIN, aging: None }
    }

    /// Gives one that is old enough, and the `wanted` one or later.
    pub fn poll_watermark(
        &mut self,
        idle: Duration,
        wanted: i64,
        context: &mut Context,
    ) -> Result<Option<i64>, Trouble> {
        for feed in &mut self.commits {
            while let Some(commit) = feed.next_commit(context)? {
                self.highest = self.highest.max(commit.facts.watermark);
            }
        }
        self.aging.take_if(|(watermark, _)| *watermark < wanted);
        self.aging = self.aging.or((self.highest >= wanted).then_some((self.highest, context.now)));
        let is_old = |&(_, since): &(i64, Monotonic)| {
            context.has_reached(since.plus(idle.as_nanos() as u64))
        };
        Ok(self.aging.filter(is_old).map(|(watermark, _)| watermark))
    }

    pub fn close(&self, context: &mut Context) {
        self.commits.iter().for_each(|feed| feed.close(context));
    }
}
