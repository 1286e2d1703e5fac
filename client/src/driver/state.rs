//! What the client's lock guards: the session, its links, and the tasks that wait for them.

use std::collections::BTreeMap;
use std::task;
use std::thread::Thread;
use std::time::Duration;

use tailrace_client_machines::Topic;
use tailrace_nic::{Clock, Idler, Links, Watch};
use tailrace_tables_session::Session;
use tailrace_wire::{EntryNumber, LinkId, Monotonic, NodeId};

use crate::names::Names;

/// What a task waits for. For a writer, that is the completion of one entry.
pub(crate) type Interest = (Topic, EntryNumber);

pub(crate) const ANY: Interest = (Topic::Any, EntryNumber(0));

pub(crate) struct State {
    pub session: Session,
    pub links: Links,
    /// The link that each dial to a state watch is now for. A session that waits turns from one state watch to the
    /// next, and must not add a handshake each time to nodes that are only busy.
    pub(super) state_watch_dials: BTreeMap<NodeId, LinkId>,
    pub(super) clock: Clock,
    pub(super) idler: Idler,
    pub(super) next_tick: Monotonic,
    pub(super) next_wake_up: Monotonic,
    /// Whoever has just found that it has to wait may set this, and is then asked again by that time.
    pub alarm: Monotonic,
    /// `None` while a thread drives.
    pub(super) watch: Option<Watch>,
    pub(super) threads_waiting: usize,
    pub(super) tasks: BTreeMap<Interest, Vec<task::Waker>>,
    /// Woken once the lock is released, since a waker may run its task at once.
    pub(super) to_wake: Vec<task::Waker>,
    pub(super) background_runs: bool,
    pub(super) sender: Option<Thread>,
    pub names: Names,
    /// Rises whenever some call may be able to go on.
    pub news_count: u64,
}

impl State {
    pub(super) fn new(session: Session) -> Self {
        Self {
            session,
            links: Links::default(),
            state_watch_dials: BTreeMap::new(),
            clock: Clock::default(),
            idler: Idler::default(),
            next_tick: Monotonic(0),
            next_wake_up: Monotonic(0),
            alarm: Monotonic::MAX,
            watch: Some(Watch::default()),
            threads_waiting: 0,
            tasks: BTreeMap::new(),
            to_wake: Vec::new(),
            background_runs: false,
            sender: None,
            names: Names::default(),
            news_count: 0,
        }
    }

    pub fn now(&mut self) -> Monotonic {
        self.clock.now().monotonic
    }

    #[inline]
    pub(super) fn take_alarm(&mut self) -> Monotonic {
        std::mem::replace(&mut self.alarm, Monotonic::MAX)
    }

    pub(super) fn after(&mut self, span: Duration) -> Monotonic {
        self.now().plus(span.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    #[inline]
    pub(super) fn note_news(&mut self) {
        self.news_count += 1;
        self.take_ready_tasks(Topic::Any);
    }

    #[inline]
    pub(super) fn take_ready_tasks(&mut self, topic: Topic) {
        if self.tasks.range((topic, EntryNumber(0))..=(topic, EntryNumber::MAX)).next().is_none() {
            return;
        }
        let through = match topic {
            Topic::Writer(id) if self.session.writer(id).failure().is_none() => {
                self.session.writer(id).complete()
            }
            _ => EntryNumber::MAX,
        };
        self.take_tasks(topic, through);
    }

    pub(super) fn take_tasks(&mut self, topic: Topic, through: EntryNumber) -> usize {
        let before = self.to_wake.len();
        let taken = self.tasks.extract_if((topic, EntryNumber(0))..=(topic, through), |_, _| true);
        self.to_wake.extend(taken.flat_map(|(_, wakers)| wakers));
        self.to_wake.len() - before
    }
}
