//! A task that does not lead yet. It follows its own streams, as a standby or until it has caught up.

use tailrace_client_machines::{Absence, FencingToken, Step};
use tailrace_flow_plan::Standby;
use tailrace_wire::{Epoch, Offset, WriterId};
use tracing::debug;

use super::feed::Feed;
use super::runner::Runner;
use crate::checkpoint::Loader;
use crate::{Context, Script, Trouble};

/// A task's streams, which no predecessor can write to any more, and their tails.
#[derive(Clone, Copy)]
pub(super) struct Ownership {
    pub writer: WriterId,
    pub fencing_token: FencingToken,
    pub progress: Offset,
    pub state: Offset,
}

pub(super) struct Follower {
    commits: Feed,
    pub has_committed: bool,
    pub has_lost_state: bool,
    checkpoints: Option<(Feed, Loader)>,
    /// How far an active standby loads, before it runs.
    active_from: Option<Offset>,
    claiming: Option<Script<(Ownership, Offset)>>,
    /// With the tail of its input.
    ownership: Option<(Ownership, Offset)>,
}

impl Follower {
    /// With the offsets that its progress and state streams have.
    pub fn new(
        runner: &Runner,
        [progress, state]: [std::ops::Range<Offset>; 2],
        context: &mut Context,
    ) -> Self {
        let streams = runner.program.tasks[runner.number];
        Self {
            commits: Feed::open(streams.progress, progress.start, context),
            has_committed: false,
            has_lost_state: false,
            checkpoints: Some((
                Feed::open(streams.state, state.start, context),
                Loader::new(state.start),
            )),
            active_from: (runner.head().standby == Standby::Active).then_some(state.end),
            claiming: None,
            ownership: None,
        }
    }

    /// Returns its ownership and the tail of its input, once it may lead.
    pub fn exchange(
        &mut self,
        runner: &mut Runner,
        epoch: Option<Epoch>,
        context: &mut Context,
    ) -> Result<Option<(Ownership, Offset)>, Trouble> {
        let streams = runner.program.tasks[runner.number];
        if let Some(epoch) = epoch.filter(|_| self.claiming.is_none() && self.ownership.is_none()) {
            self.active_from = None;
            debug!(flow = runner.program.plan.name, number = runner.number, %epoch, "claiming a task");
            self.claiming = Some(Script::new(async move |log| {
                let (writer, fencing_token) = streams.claim(log, epoch).await?;
                let (progress, state) =
                    (log.tail(streams.progress).await?.1.end, log.tail(streams.state).await?.1.end);
                // The lead reports an input that is gone.
                let input =
                    log.tail(streams.input).await.map_or(Offset(0), |(_, offsets)| offsets.end);
                Ok((Ownership { writer, fencing_token, progress, state }, input))
            }));
        }
        self.ownership =
            self.ownership.or(Script::poll_slot(&mut self.claiming, context).transpose()?);
        while let Some(commit) = self.commits.next_commit(context)? {
            self.has_committed = true;
            runner.absorb(commit)?;
        }
        let until = self
            .ownership
            .map(|(ownership, _)| ownership.state)
            .or(self.active_from)
            .unwrap_or(Offset::MAX);
        if let Some((feed, loader)) =
            self.checkpoints.take_if(|(feed, _)| feed.merge.next_offset() >= until)
        {
            feed.close(context);
            // A primary is either fenced by now, or an operator has accepted a loss.
            self.has_lost_state = !loader.is_whole();
            if self.has_lost_state && self.ownership.is_none() {
                return Err("a trim has overtaken its loading".into());
            }
            let (mark, store) = loader.finish();
            if store.keys > 0 {
                debug!(name: "StateRestored", keys = store.keys, "loaded a task's state");
            }
            runner.restore(mark, store)?;
            runner.is_second = self.ownership.is_none();
            if runner.is_second {
                runner.open_input(context);
            }
        }
        let has_all = |(ownership, _): &(Ownership, Offset)| {
            self.commits.merge.next_offset() >= ownership.progress
        };
        Ok(self.ownership.take_if(|claimed| self.checkpoints.is_none() && has_all(claimed)))
    }

    pub fn loaded_bytes(&self) -> u64 {
        self.checkpoints.as_ref().map_or(0, |(_, loader)| loader.bytes())
    }

    /// Returns whether it has anything to load.
    pub fn refill(&mut self, context: &mut Context) -> Result<bool, Trouble> {
        Ok(self.checkpoints.as_mut().map_or(Ok(false), |(feed, _)| feed.refill(context))?)
    }

    pub fn load(&mut self, mut bytes: u64) -> Result<(), Trouble> {
        let Some((feed, loader)) = &mut self.checkpoints else { return Ok(()) };
        while bytes > 0 {
            match feed.merge.step() {
                Step::Ready(_) => {
                    let record = feed.merge.take().value();
                    bytes = bytes.saturating_sub(record.len() as u64);
                    loader.take(record)?;
                }
                Step::Skip(why, _, until) => {
                    feed.merge.take_skip();
                    if why == Absence::Trimmed {
                        *loader = Loader::new(until);
                    }
                }
                Step::Starved | Step::Finished => break,
            }
        }
        Ok(())
    }

    pub fn close(&mut self, context: &mut Context) {
        self.commits.close(context);
        self.checkpoints.iter().for_each(|(feed, _)| feed.close(context));
        self.claiming.take().into_iter().for_each(|script| script.cancel(context));
    }
}
