//! Runs a [`Session`] on real connections, for any mix of threads and tasks.
//!
//! At any time at most one thread *drives*: it reads the links, and spins or sleeps when they are
//! quiet. A blocking call drives if nobody else does, so a lone caller never changes threads.
//! Other threads wait on a condition variable, and tasks leave a waker. While only tasks wait, a
//! background thread drives. Anyone may send, and the `sender` does when nobody else has.

mod deadline;
mod sender;
mod state;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use tailrace_client_machines::{Dial, Topic};
use tailrace_nic::{Closed, Receiver, Rest, Waker, Watch};
use tailrace_tables_session::{ClientId, ReturnAddress, Session, TableCalls};
use tailrace_wire::handshake::Denial;
use tailrace_wire::{
    ClusterState, EntryNumber, Frame, Handled, LinkId, Malformed, Monotonic, Outbox, Service,
};

pub(crate) use self::deadline::last_word;
pub use self::deadline::within;
use self::sender::Signs;
pub(crate) use self::state::{ANY, Interest, State};
use crate::dialler::{Dialler, random, spawn};
use crate::sync::{POISONED, lock};
use crate::{Error, ErrorKind};

const TICK_MAX: Duration = Duration::from_millis(100);
/// How long the background thread outlives the last task that waited.
const LINGER: Duration = Duration::from_secs(1);

/// How a call waits. Each call is written once, as an `async fn` that takes this.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// On the calling thread. The future is then ready when it is first polled.
    Blocking,
    Async,
}

/// Runs a call that was made in [`Mode::Blocking`].
#[inline]
pub(crate) fn blocking<T>(call: impl Future<Output = T>) -> T {
    match std::pin::pin!(call).poll(&mut task::Context::from_waker(task::Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("a blocking call never yields"),
    }
}

pub(crate) struct Driver {
    pub dialler: Dialler,
    tick: Duration,
    state: Mutex<State>,
    /// For threads that wait while another drives.
    changed: Condvar,
    /// For the background thread.
    tasks_wait: Condvar,
    /// Ends the sleep of the thread that drives.
    waker: Waker,
    signs: Signs,
}

type Guard<'a> = MutexGuard<'a, State>;

struct Inbound<'a>(&'a mut Session);

impl Receiver for Inbound<'_> {
    #[inline]
    fn frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        _: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        self.0.handle_frame(link, frame).map(|()| Handled::Done)
    }

    fn closed(&mut self, link: LinkId, cause: Closed, _: &mut dyn Outbox) {
        self.0.handle_down(link, Denial::Other(cause.to_string()));
    }
}

impl Driver {
    pub fn new(dialler: Dialler) -> Result<Arc<Self>, Error> {
        let tick = (dialler.timeout / 10).min(TICK_MAX);
        let patience = dialler.timeout.div_duration_f64(tick).round().min(1e9) as u32;

        let calls = TableCalls::new(ClientId(random()?), ReturnAddress(random()?));
        let state = State::new(Session::new(
            dialler.map.state.clone(),
            dialler.paths.clone(),
            patience,
            calls,
        ))
        .into();
        let waker = Waker::new().map_err(|error| {
            Error::new(ErrorKind::Other, format!("cannot make an eventfd: {error}"))
        })?;
        let (changed, tasks_wait) = (Condvar::new(), Condvar::new());
        Ok(Arc::new(Self {
            dialler,
            tick,
            state,
            changed,
            tasks_wait,
            waker,
            signs: Signs::default(),
        }))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        lock(&self.state)
    }

    /// Takes a state that no state watch has sent, if it is news.
    pub fn adopt(&self, cluster: &Arc<ClusterState>) {
        let mut state = self.lock();
        let known = state.session.cluster();
        if cluster.version > known.version && cluster.check(known).is_ok() {
            state.session.adopt_state(cluster.clone());
        }
        self.waker.wake();
    }

    /// Sends what the session has queued, as far as that can be done without blocking. Returns
    /// whether any bytes left.
    #[inline]
    pub fn send(self: &Arc<Self>, state: &mut State) -> bool {
        let mut any = false;
        loop {
            state.session.transmit(&mut state.links);
            while let Some(dial) = state.session.poll_dial() {
                self.dial(state, dial);
            }
            let moved = state.links.flush();
            any |= moved;
            if !moved || !state.session.has_unsent() {
                break;
            }
        }
        if state.watch.is_none() && (state.links.has_backlog() || state.session.has_news()) {
            self.waker.wake();
        }
        self.note_sent(state);
        any
    }

    /// Leaves the sending to the background thread, if that is at work for other tasks.
    pub fn send_soon(self: &Arc<Self>, state: &mut State) {
        if state.tasks.is_empty() || state.watch.is_some() {
            self.send(state);
        } else {
            self.waker.wake();
        }
    }

    /// Lets the executor's other tasks add their requests, so that one send takes them all.
    pub async fn gather(&self) {
        if deadline::with(drop).is_none() && !self.lock().tasks.is_empty() {
            futures_lite::future::yield_now().await;
        }
    }

    fn dial(self: &Arc<Self>, state: &mut State, dial: Dial) {
        let (driver, state_watch) =
            (self.clone(), Some(dial.to.node).filter(|_| dial.to.service == Service::StateWatch));
        if let Some(earlier) =
            state_watch.and_then(|node| state.state_watch_dials.insert(node, dial.link))
        {
            return state
                .session
                .handle_down(earlier, Denial::Other("it was dialled again".into()));
        }
        self.dialler.network.handle_state(state.session.cluster());
        let spawned = spawn("tailrace-dial", move || {
            let connection = driver.dialler.dial(dial);
            let is_astray = connection.is_err() && state_watch.is_some();
            let mut state = driver.lock();
            let link = state_watch
                .and_then(|node| state.state_watch_dials.remove(&node))
                .unwrap_or(dial.link);
            match connection {
                Ok(connection) if state.session.handle_up(link) => {
                    state.links.install(link, connection)
                }
                Ok(_) => {}
                Err(denial) => state.session.handle_down(link, denial),
            }
            driver.send(&mut state);
            driver.waker.wake();
            drop(state);
            if let Some(found) = is_astray.then(|| driver.dialler.search()).flatten() {
                driver.adopt(&found);
            }
        });
        if let Err(error) = spawned {
            state_watch.iter().for_each(|node| _ = state.state_watch_dials.remove(node));
            state.session.handle_down(dial.link, Denial::Other(error.to_string()));
        }
    }

    /// Waits until `ready` gives a value. It is asked again whenever `interest` has news.
    #[inline]
    pub async fn wait<T>(
        self: &Arc<Self>,
        mode: Mode,
        interest: Interest,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> T {
        match mode {
            Mode::Blocking => self.block(ready),
            Mode::Async => {
                std::future::poll_fn(|context| self.poll(context, interest, &mut ready)).await
            }
        }
    }

    #[inline]
    pub fn block<T>(self: &Arc<Self>, ready: impl FnMut(&mut State) -> Option<T>) -> T {
        self.block_until(None, ready).expect("it has no deadline")
    }

    /// It receives at least once, unless another thread is doing so.
    #[inline]
    fn block_until<T>(
        self: &Arc<Self>,
        deadline: Option<Instant>,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let mut state = self.lock();
        loop {
            if let Some(value) = ready(&mut state) {
                return Some(value);
            }
            self.send(&mut state);
            let alarm = state.take_alarm();
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let until = left.map_or(Monotonic::MAX, |left| state.after(left));
            let is_over = left == Some(Duration::ZERO);
            if let Some(mut watch) = state.watch.take() {
                if is_over {
                    self.check_sockets(&mut state, &mut watch);
                }
                return self.drive(state, watch, until, ready);
            }
            if is_over {
                return None;
            }
            state.threads_waiting += 1;
            state = match until.min(alarm) {
                Monotonic::MAX => self.changed.wait(state).expect(POISONED),
                end => {
                    let timeout = Duration::from_nanos(end.since(state.now()));
                    self.changed.wait_timeout(state, timeout).expect(POISONED).0
                }
            };
            state.threads_waiting -= 1;
        }
    }

    pub fn poll<T>(
        self: &Arc<Self>,
        context: &mut task::Context,
        interest: Interest,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> Poll<T> {
        if let Some(value) = deadline::with(|deadline| self.block_until(Some(deadline), &mut ready))
        {
            return value.map_or(Poll::Pending, Poll::Ready);
        }
        let mut state = self.lock();
        if let Some(value) = ready(&mut state) {
            return Poll::Ready(value);
        }
        self.send(&mut state);
        let was_empty = state.tasks.is_empty();
        let wakers = state.tasks.entry(interest).or_default();
        if !wakers.iter().any(|waker| waker.will_wake(context.waker())) {
            wakers.push(context.waker().clone());
        }
        if !state.background_runs {
            let driver = self.clone();
            state.background_runs = spawn("tailrace-driver", move || driver.serve_tasks()).is_ok();
            if !state.background_runs {
                // No thread can be had just now. The next poll tries again.
                drop(state);
                context.waker().wake_by_ref();
            }
        } else if was_empty {
            self.tasks_wait.notify_one();
        }
        Poll::Pending
    }

    /// From now on, whoever drives wakes while `fd` is readable. Nobody may be driving now.
    pub fn wake_for(&self, fd: OwnedFd) {
        self.lock().watch.as_mut().expect("nobody drives").other = Some(fd);
    }

    /// Has all who wait for [`ANY`] look again, at something that the session does not know of.
    pub fn announce(&self) {
        let mut state = self.lock();
        state.note_news();
        self.changed.notify_all();
        self.waker.wake();
    }

    /// Drops the wakers of tasks that no longer wait on `topic`.
    pub fn forget(&self, state: &mut State, topic: Topic) {
        let gone = state.take_tasks(topic, EntryNumber::MAX);
        if gone > 0 {
            self.waker.wake();
        }
    }

    fn serve_tasks(self: Arc<Self>) {
        let is_idle = |state: &mut State| state.tasks.is_empty() && state.to_wake.is_empty();
        loop {
            self.block(|state| is_idle(state).then_some(()));
            let (mut state, wait) =
                self.tasks_wait.wait_timeout_while(self.lock(), LINGER, is_idle).expect(POISONED);
            if wait.timed_out() {
                state.background_runs = false;
                return;
            }
        }
    }

    /// Takes what has arrived, without waiting, unless another thread is doing so.
    pub fn receive_now(self: &Arc<Self>) {
        self.receive_turns(1);
    }

    /// The same, for up to so many turns. A turn takes only one send from a ring.
    pub fn receive_turns(self: &Arc<Self>, most: usize) {
        let mut state = self.lock();
        let Some(mut watch) = state.watch.take() else { return };
        self.send(&mut state);
        self.check_sockets(&mut state, &mut watch);
        self.read_clock(&mut state, &mut watch);
        for _ in 0..most {
            let worked;
            (state, worked) = self.turn(state, &mut watch);
            if !worked {
                break;
            }
        }
        self.hand_over(&mut state, watch);
    }

    #[inline]
    fn drive<'a, T>(
        self: &'a Arc<Self>,
        mut state: Guard<'a>,
        mut watch: Watch,
        until: Monotonic,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        loop {
            let now = self.read_clock(&mut state, &mut watch);
            let worked;
            (state, worked) = self.turn(state, &mut watch);
            if let Some(value) = ready(&mut state) {
                state.idler.worked(now);
                self.hand_over(&mut state, watch);
                return Some(value);
            }
            let alarm = state.take_alarm();
            if now >= until {
                self.hand_over(&mut state, watch);
                return None;
            }
            if worked || state.session.has_news() {
                state.idler.worked(now);
            } else {
                state = self.rest(state, &mut watch, now, until.min(alarm));
            }
        }
    }

    /// Returns the time, and gives the session a tick if one is due.
    #[inline]
    fn read_clock(&self, state: &mut State, watch: &mut Watch) -> Monotonic {
        let now = state.clock.now().monotonic;
        if now >= state.next_tick {
            state.next_tick = now.plus(self.tick.as_nanos() as u64);
            self.dialler.network.tick();
            // Before the tick, so that it may dial again what this closes.
            state.links.trim(&mut Inbound(&mut state.session));
            state.session.handle_tick();
            // So the waker of a task that has gone does not keep the client alive for ever.
            if now >= state.next_wake_up {
                state.next_wake_up = now.plus(LINGER.as_nanos() as u64);
                state.take_ready_tasks(Topic::Any);
            }
            // A ring's peer may have died, and only its socket tells.
            state.links.watch(watch);
            watch.wait(None, Duration::ZERO);
        }
        now
    }

    /// Receives, sends, and tells those who wait. Returns whether anything happened.
    #[inline]
    fn turn<'a>(self: &'a Arc<Self>, mut guard: Guard<'a>, watch: &mut Watch) -> (Guard<'a>, bool) {
        let state = &mut *guard;
        state.links.read_sockets(watch);
        let worked = state.links.deliver(&mut Inbound(&mut state.session)) | self.send(state);
        let mut any_news = false;
        while let Some(topic) = state.session.poll_news() {
            any_news = true;
            state.take_ready_tasks(topic);
        }
        if any_news {
            state.note_news();
        }
        let to_wake = std::mem::take(&mut state.to_wake);
        if state.threads_waiting > 0 && (any_news || !to_wake.is_empty()) {
            self.changed.notify_all();
        }
        if !to_wake.is_empty() {
            drop(guard);
            to_wake.into_iter().for_each(task::Waker::wake);
            guard = self.lock();
        }
        (guard, worked)
    }

    #[inline]
    fn hand_over(&self, state: &mut State, watch: Watch) {
        state.watch = Some(watch);
        if state.threads_waiting > 0 {
            self.changed.notify_all();
        }
    }

    #[inline]
    fn check_sockets(&self, state: &mut State, watch: &mut Watch) {
        if state.links.needs_sockets() {
            state.links.watch(watch);
            watch.wait(None, Duration::ZERO);
        }
    }

    #[inline]
    fn rest<'a>(
        &'a self,
        mut state: Guard<'a>,
        watch: &mut Watch,
        now: Monotonic,
        until: Monotonic,
    ) -> Guard<'a> {
        match state.idler.rest(now) {
            Rest::Spin => std::hint::spin_loop(),
            Rest::Yield => {
                drop(state);
                std::thread::yield_now();
                state = self.lock();
            }
            Rest::Sleep => {
                if state.links.arm() {
                    state.links.watch(watch);
                    let timeout = Duration::from_nanos(state.next_tick.min(until).since(now));
                    self.waker.arm();
                    drop(state);
                    watch.wait(Some(&self.waker), timeout);
                    self.waker.disarm();
                    state = self.lock();
                }
                state.links.disarm();
                return state;
            }
        }
        self.check_sockets(&mut state, watch);
        state
    }
}
