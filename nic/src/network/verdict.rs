//! Whether RDMA works to one node, and when to find out again. There is no I/O or clock in it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tailrace_wire::handshake::Denial;

use crate::rdma::Fault;

/// After a failure. It doubles with each, since going back to RDMA costs a resend.
const PAUSE_MIN: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(256);
/// After a probe that the node was not there for, which says nothing of RDMA.
const ABSENCE_PAUSE: Duration = Duration::from_secs(2);

/// One spell of RDMA to a node: it works, until it fails, until a later one works. Links share it,
/// and leave word on it without a lock.
#[derive(Debug, Default)]
pub struct Path {
    failure: OnceLock<Fault>,
    is_doubted: AtomicBool,
    is_superseded: AtomicBool,
}

impl Path {
    pub(crate) fn fail(&self, fault: Fault) {
        let _ = self.failure.set(fault);
    }

    pub(crate) fn failure(&self) -> Option<&Fault> {
        self.failure.get()
    }

    pub(crate) fn doubt(&self) {
        self.is_doubted.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_superseded(&self) -> bool {
        self.is_superseded.load(Ordering::Relaxed)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum News {
    Failed(Fault),
    Recovered,
}

#[derive(Debug)]
pub(super) struct Verdict {
    /// Whether to probe ahead of need and on doubt, as nodes do. Clients are too many for that.
    is_eager: bool,
    /// `None` until the node has answered a probe, one way or the other.
    pub path: Option<Arc<Path>>,
    /// Once the path's failure has been noticed: why the latest try failed.
    fault: Option<Fault>,
    /// Why the last probe did not get as far as RDMA.
    absence: Option<Denial>,
    pub probes: u64,
    next_probe: Option<Instant>,
    path_began: Instant,
    pause: Duration,
}

impl Verdict {
    pub fn new(is_eager: bool, now: Instant) -> Self {
        let ((path, fault, absence, probes), next_probe) =
            (Default::default(), is_eager.then_some(now));
        Self {
            is_eager,
            path,
            fault,
            absence,
            probes,
            next_probe,
            path_began: now,
            pause: PAUSE_MIN,
        }
    }

    /// A node that is away has no links, by any transport.
    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref().filter(|_| self.absence.is_none())
    }

    /// What the last probe found.
    pub fn outcome(&self) -> Result<Arc<Path>, Denial> {
        self.absence.clone().map_or_else(|| Ok(self.path.clone().expect("there was a probe")), Err)
    }

    pub fn handle_probed(
        &mut self,
        result: Result<Result<(), Fault>, Denial>,
        now: Instant,
    ) -> Option<News> {
        (self.probes, self.next_probe) = (self.probes + 1, None);
        self.absence = result.as_ref().err().cloned();
        let works = self.path.as_ref().is_some_and(|path| path.failure().is_none());
        match result {
            Ok(Err(fault)) => {
                self.path.get_or_insert_default().fail(fault.clone());
                self.note(fault, now)
            }
            _ if works => None,
            Ok(Ok(())) => {
                self.path_began = now;
                let old = self.path.replace(Arc::default());
                old.inspect(|old| old.is_superseded.store(true, Ordering::Relaxed));
                self.fault.take().map(|_| News::Recovered)
            }
            Err(_) => {
                self.next_probe =
                    (self.is_eager || self.path.is_some()).then(|| now + ABSENCE_PAUSE);
                None
            }
        }
    }

    /// Takes note of a failure that a link has left on the path.
    pub fn notice(&mut self, now: Instant) -> Option<News> {
        let fault = self.path.as_ref()?.failure().filter(|_| self.fault.is_none())?.clone();
        self.absence = None;
        self.note(fault, now)
    }

    fn note(&mut self, fault: Fault, now: Instant) -> Option<News> {
        if self.fault.is_none() && now - self.path_began > PAUSE_MAX {
            self.pause = PAUSE_MIN;
        }
        self.next_probe = Some(now + self.pause);
        self.pause = (2 * self.pause).min(PAUSE_MAX);
        (self.fault.replace(fault.clone()).as_ref() != Some(&fault)).then_some(News::Failed(fault))
    }

    /// Whether to probe now. The result must come back through `handle_probed`.
    pub fn poll_probe(&mut self, now: Instant) -> bool {
        let is_doubted = |path: &Arc<Path>| {
            path.is_doubted.swap(false, Ordering::Relaxed) && path.failure().is_none()
        };
        self.next_probe.take_if(|due| *due <= now).is_some()
            || self.is_eager && self.path.as_ref().is_some_and(is_doubted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKS: Result<Result<(), Fault>, Denial> = Ok(Ok(()));
    const ABSENT: Result<Result<(), Fault>, Denial> = Err(Denial::Absent(String::new()));

    fn fault() -> Fault {
        Fault("broken".into())
    }

    fn working(is_eager: bool) -> (Verdict, Instant) {
        let now = Instant::now();
        let mut verdict = Verdict::new(is_eager, now);
        assert_eq!(verdict.poll_probe(now), is_eager);
        assert_eq!(verdict.handle_probed(WORKS, now), None);
        (verdict, now)
    }

    fn break_path(verdict: &mut Verdict, now: Instant) -> Arc<Path> {
        let path = verdict.path.clone().unwrap();
        path.fail(fault());
        assert_eq!([verdict.notice(now), verdict.notice(now)], [Some(News::Failed(fault())), None]);
        path
    }

    /// Moves `now` on to the next probe, and returns the seconds.
    fn wait(verdict: &mut Verdict, now: &mut Instant) -> u64 {
        let is_due = |_: &u64| {
            *now += Duration::from_secs(1);
            verdict.poll_probe(*now)
        };
        (1..1000).find(is_due).unwrap()
    }

    #[test]
    fn the_pause_doubles_while_it_flaps_and_starts_again_after_a_good_spell() {
        let (mut verdict, mut now) = working(false);
        for (good_seconds, pause) in [(0, 1), (0, 2), (9, 4), (0, 8), (300, 1)] {
            now += Duration::from_secs(good_seconds);
            let old = break_path(&mut verdict, now);
            assert_eq!(wait(&mut verdict, &mut now), pause);
            assert!(!old.is_superseded());
            assert_eq!(verdict.handle_probed(WORKS, now), Some(News::Recovered));
            assert!(old.is_superseded() && verdict.fault().is_none());
        }
    }

    #[test]
    fn probes_that_fail_go_on_at_the_longest_pause_and_are_told_of_once() {
        let (mut verdict, mut now) = working(false);
        let old = break_path(&mut verdict, now);
        for pause in [1, 2, 4, 8, 16, 32, 64, 128, 256, 256] {
            assert_eq!(wait(&mut verdict, &mut now), pause);
            assert_eq!(verdict.handle_probed(Ok(Err(fault())), now), None);
        }
        assert!(!old.is_superseded());
    }

    #[test]
    fn a_node_that_is_away_closes_no_fallback_link_and_lengthens_no_pause() {
        let (mut verdict, mut now) = working(false);
        let old = break_path(&mut verdict, now);
        wait(&mut verdict, &mut now);
        for _ in 0..10 {
            verdict.handle_probed(ABSENT, now);
            assert!(
                !old.is_superseded() && verdict.fault().is_none() && verdict.outcome().is_err()
            );
            assert_eq!(wait(&mut verdict, &mut now), 2);
        }
        verdict.handle_probed(Ok(Err(fault())), now);
        assert!(verdict.fault().is_some() && wait(&mut verdict, &mut now) == 2);
    }

    #[test]
    fn a_node_probes_once_after_a_link_closes_and_a_client_does_not() {
        for is_eager in [false, true] {
            let (mut verdict, now) = working(is_eager);
            let path = verdict.outcome().unwrap();
            path.doubt();
            assert_eq!([verdict.poll_probe(now), verdict.poll_probe(now)], [is_eager, false]);
            verdict.handle_probed(WORKS, now);
            assert!(Arc::ptr_eq(&path, &verdict.outcome().unwrap()));
            verdict.handle_probed(Ok(Err(fault())), now);
            assert!(path.failure().is_some());
        }
    }
}
