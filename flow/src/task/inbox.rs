//! What a task has heard on each of its channels, and the items that have to wait.
//!
//! An item waits behind a marker until the task has switched. In a task that *merges*, a record also
//! waits until no channel can bring one with a lower position. A sender hears only of what has been
//! released, so back-pressure bounds the queues.

use std::collections::VecDeque;

use tailrace_flow_plan::{Logic, Plan, Sources};
use tailrace_wire::Position;

use crate::Revision;
use crate::batch::{Head, Item, Signal, version1};
use crate::envelope::Role;
use crate::progress::InputPlace;

pub(super) struct Waiting {
    pub place: InputPlace,
    /// The batch that it ends.
    pub ends: Option<Head>,
    pub bytes: Box<[u8]>,
    position: Position,
    is_record: bool,
}

struct Channel {
    /// Of the task's first operator.
    input: usize,
    clocks: Sources,
    heard: Signal,
    queue: VecDeque<Waiting>,
}

pub(super) struct Inbox {
    channels: Vec<Channel>,
    merges: bool,
    /// Whether each channel brings its records in the order of their positions.
    pub is_ordered: bool,
    /// The sources whose time goes on while they are idle.
    advancing: Sources,
    waiting: usize,
    /// Of the records that have had to wait.
    highest: Position,
}

impl Channel {
    /// No record that it has yet to release has a lower one.
    #[inline]
    fn position(&self) -> Position {
        self.heard.position.max(self.queue.front().map_or(Position(0), |first| first.position))
    }
}

fn advancing(plan: &Plan) -> Sources {
    let advances =
        |logic: &Logic| matches!(logic, Logic::Source(source) if source.timing.advances_when_idle);
    plan.operators
        .iter()
        .enumerate()
        .fold(0, |all, (at, operator)| all | u64::from(advances(&operator.logic)) << at)
}

impl Inbox {
    pub fn new(plan: &Plan, task: usize) -> Self {
        let head = plan.stage_of(task).operators[0];
        let channels = plan.channels(task).into_iter().map(|channel| Channel {
            input: channel.input,
            clocks: plan.input_of(head, channel.input).clocks,
            heard: Signal::default(),
            queue: VecDeque::new(),
        });
        Self {
            channels: channels.collect(),
            merges: plan.merges(task),
            is_ordered: plan.operators[head].properties.is_ordered,
            advancing: advancing(plan),
            waiting: 0,
            highest: Position(0),
        }
    }

    pub fn count(&self) -> usize {
        self.channels.len()
    }

    #[inline]
    pub fn input_of(&self, channel: usize) -> usize {
        self.channels[channel].input
    }

    pub fn heard(&self) -> impl Iterator<Item = Signal> {
        self.channels.iter().map(|channel| channel.heard)
    }

    /// For each channel, the place of its first item that waits.
    pub fn first_places(&self) -> Vec<InputPlace> {
        let first = |channel: &Channel| channel.queue.front().map(|first| first.place);
        self.channels.iter().map(|channel| first(channel).unwrap_or(InputPlace::MAX)).collect()
    }

    pub fn restore(&mut self, heard: &[Signal]) {
        self.channels.iter_mut().zip(heard).for_each(|(channel, &heard)| channel.heard = heard);
    }

    /// The position that the channels have to reach, for all that waits to be released.
    pub fn demand(&self) -> Position {
        if self.merges && self.waiting > 0 { self.highest } else { Position(0) }
    }

    pub fn has_marker(&self, own: Revision) -> bool {
        self.heard().any(|heard| heard.revision > own)
    }

    #[inline]
    pub fn must_wait(&self, channel: usize, item: &Item, own: &Signal) -> bool {
        let Channel { heard, queue, .. } = &self.channels[channel];
        let is_early =
            |item: &Item| matches!(item, Item::Record { .. }) && item.position() > own.position;
        !queue.is_empty() || heard.revision > own.revision || self.merges && is_early(item)
    }

    pub fn push(
        &mut self,
        channel: usize,
        item: &Item,
        bytes: &[u8],
        (place, ends): (InputPlace, Option<Head>),
    ) {
        let (position, is_record) = (item.position(), matches!(item, Item::Record { .. }));
        self.channels[channel].queue.push_back(Waiting {
            place,
            ends,
            bytes: bytes.into(),
            position,
            is_record,
        });
        self.waiting += 1;
        if is_record {
            self.highest = self.highest.max(position);
        }
    }

    /// The channel whose first item is to be released next. `is_awaited` tells whether a marker has to
    /// come on a channel, of the revision that another has shown.
    #[inline]
    pub fn next_release(&self, own: &Signal, is_awaited: impl Fn(usize) -> bool) -> Option<usize> {
        if self.waiting == 0 {
            return None;
        }
        let is_blocked = |channel: &Channel| channel.heard.revision > own.revision;
        let open = self.channels.iter().enumerate().filter(|(_, channel)| !is_blocked(channel));
        let firsts = open.filter_map(|(number, channel)| {
            let first = channel.queue.front()?;
            let position =
                if self.merges && first.is_record { first.position } else { Position(0) };
            Some((position, first.place, number))
        });
        let (position, _, number) = firsts.clone().min()?;
        if position <= own.position {
            return Some(number);
        }
        // A window's result may lie past the position where the heads have switched, and yet before its
        // channel's marker. No channel that is behind its own marker can ever let that pass.
        let is_stuck = self
            .channels
            .iter()
            .any(|channel| is_blocked(channel) && channel.position() <= own.position);
        firsts
            .filter(|&(.., number)| is_stuck && is_awaited(number))
            .min()
            .map(|(.., number)| number)
    }

    pub fn pop(&mut self, channel: usize) -> Waiting {
        debug_assert_eq!(
            self.waiting,
            self.channels.iter().map(|channel| channel.queue.len()).sum::<usize>()
        );
        self.waiting -= 1;
        self.channels[channel].queue.pop_front().expect("it is to be released")
    }

    pub fn put_back(&mut self, channel: usize, waiting: Waiting) {
        self.waiting += 1;
        self.channels[channel].queue.push_front(waiting);
    }

    pub fn clear(&mut self) {
        self.channels.iter_mut().for_each(|channel| channel.queue.clear());
        self.waiting = 0;
    }

    /// Takes what an item tells of its sender, and brings the task's own signal up to date.
    #[inline]
    pub fn hear(&mut self, channel: usize, item: &Item, own: &mut Signal) {
        let heard = &mut self.channels[channel].heard;
        let old = *heard;
        match item {
            Item::Record { envelope, watermark, .. } => {
                heard.watermark = old.watermark.max(*watermark);
                if old.idle == version1::IDLE {
                    heard.idle = 0;
                }
                if let Role::Withdrawal(_) = envelope.role {
                    heard.is_mid_change = 1;
                }
                if self.is_ordered {
                    heard.position = old.position.max(envelope.position);
                }
            }
            Item::Signal(told) => *heard = told.at_least(old),
        }
        if *heard != old || self.merges || matches!(item, Item::Signal(_)) {
            self.combine(own);
        }
    }

    /// When all sources are idle, those count whose time has begun and goes on, or else all.
    #[cold]
    fn heeded_in_silence(&self, all: Sources) -> Sources {
        let blank = self.channels.iter().filter(|channel| channel.heard.watermark == i64::MIN);
        let advancing = blank.fold(all & self.advancing, |left, channel| left & !channel.clocks);
        if advancing == 0 { all } else { advancing }
    }

    /// A source is idle only while every channel that comes from it says so. So the first of its tasks
    /// to wake makes the watermark wait for all the others too.
    #[inline]
    pub fn combine(&self, own: &mut Signal) {
        let (mut all, mut awake, mut position, mut drains) = (0, 0, Position::MAX, u32::MAX);
        for channel in &self.channels {
            // What waits may be a record, and the watermark has to wait for that.
            let idle = if channel.queue.is_empty() { channel.heard.idle } else { 0 };
            (all, awake) = (all | channel.clocks, awake | channel.clocks & !idle);
            (position, drains) =
                (position.min(channel.position()), drains.min(channel.heard.drains));
        }
        let heeded = if awake == 0 { self.heeded_in_silence(all) } else { awake };
        let counts = |channel: &&Channel| {
            let idle = channel.heard.idle;
            let is_idle_alone = idle == version1::IDLE && channel.queue.is_empty();
            channel.clocks & heeded != 0 && !is_idle_alone
        };
        let watermark =
            self.channels.iter().filter(counts).map(|channel| channel.heard.watermark).min();
        own.watermark = own.watermark.max(watermark.unwrap_or(i64::MIN));
        (own.position, own.idle) = (own.position.max(position), all & !awake);
        own.is_mid_change = self.heard().any(|heard| heard.is_mid_change != 0).into();
        if own.is_mid_change == 0 {
            own.drains = drains;
        }
    }
}
