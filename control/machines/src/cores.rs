//! A node's cores, as its monitor sees them.

use tailrace_wire::control::{RolesReport, SILENCE_TICKS, STUCK_TICKS};
use tailrace_wire::{Position, StateVersion};

use crate::heartbeat::Report;

#[derive(Clone, Default)]
struct Core {
    report: Option<RolesReport>,
    /// A core answers every tick.
    silent_ticks: u32,
}

pub(crate) struct Cores(Vec<Core>);

impl Cores {
    pub fn new(count: usize) -> Self {
        Self(vec![Core::default(); count])
    }

    /// Returns whether the report is news.
    pub fn handle_report(&mut self, core: usize, report: RolesReport) -> bool {
        let core = &mut self.0[core];
        let is_news = core.report.as_ref() != Some(&report);
        *core = Core { report: Some(report), silent_ticks: 0 };
        is_news
    }

    /// Returns a core that has now been silent for as long as a node may be.
    pub fn handle_tick(&mut self) -> Option<usize> {
        self.0.iter_mut().for_each(|core| core.silent_ticks = core.silent_ticks.saturating_add(1));
        self.0.iter().position(|core| core.silent_ticks == SILENCE_TICKS)
    }

    /// The reports of all cores as one, once each has made its first.
    pub fn report(&self, stored: Position) -> Option<Report> {
        let mut roles = RolesReport { version: StateVersion::MAX, ..RolesReport::default() };
        for core in &self.0 {
            let report = core.report.as_ref()?;
            roles.version = roles.version.min(report.version);
            roles.sequencer = roles.sequencer.or_else(|| report.sequencer.clone());
            roles.replicas.extend_from_slice(&report.replicas);
            roles.unreached.extend_from_slice(&report.unreached);
            roles.recovery_status.add(&report.recovery_status);
            roles.services.add(&report.services);
            roles.has_jetstream |= report.has_jetstream;
            roles.lacks_disk_space |= report.lacks_disk_space;
        }
        // All cores share one budget.
        roles.memory = self.0.first()?.report.as_ref()?.memory.clone();
        let stalled = self.0.iter().any(|core| core.silent_ticks >= STUCK_TICKS);
        Some(Report { roles, stalled, stored })
    }
}
