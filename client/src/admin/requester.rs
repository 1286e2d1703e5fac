//! Asking the controller for a change, and waiting until it has been made.

use std::io::ErrorKind;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tailrace_flow::FlowService;
use tailrace_groups::GroupService;
use tailrace_kafka_store::KafkaService;
use tailrace_nic::tls::Credentials;
use tailrace_tables_session::TableService;
use tailrace_wire::handshake::Denial;
use tailrace_wire::{AdminRequest, AdminResponse, ClusterState, NodeId, NodeStatus, Services};

use super::operator::Operator;
use super::{Progress, Survey};
use crate::{Builder, Client, Error};

/// What every cluster runs on its log.
pub const SERVICES: Services =
    Services(&[&TableService, &FlowService, &GroupService, &KafkaService]);

const PAUSES: Range<Duration> = Duration::from_millis(10)..Duration::from_millis(250);

/// What is still waited for.
pub enum Wait {
    /// It should take no longer than the timeout.
    Brief(String),
    /// It takes as long as the data is large.
    Copying(String),
}

impl Wait {
    /// Whatever is on its way from one node to another.
    pub fn for_rest(Survey { map, control_status, answers }: &Survey) -> Option<Self> {
        let state = &map.state;
        let is_heard = |node| answers.iter().any(|status| status.node == node);
        let is_able = state.has_view() && state.replicas().all(|endpoint| is_heard(endpoint.node));
        match (&control_status.trouble, SERVICES.unrest(state)) {
            (Some(trouble), _) => Some(Self::Brief(trouble.clone())),
            (None, Some(unrest)) if is_able => Some(Self::Copying(unrest.into())),
            (None, unrest) => unrest.map(|unrest| Self::Brief(unrest.into())),
        }
    }
}

pub struct Requester {
    builder: Builder,
    pub credentials: Credentials,
    pub timeout: Duration,
    /// The last that was taken.
    pub survey: Survey,
    pub surveyed_at: Instant,
    pub on_progress: Box<dyn Fn(Progress) + Send + Sync>,
}

impl Requester {
    pub fn new(builder: Builder) -> Result<Self, Error> {
        let (credentials, timeout) = (builder.credentials()?, builder.timeout);
        let survey =
            Survey::starting_from(builder.find_node(&credentials)?).again(&credentials, timeout);
        Ok(Self {
            builder,
            credentials,
            timeout,
            survey,
            surveyed_at: Instant::now(),
            on_progress: Box::new(|_| {}),
        })
    }

    pub fn survey_again(&mut self) -> &Survey {
        self.survey = self.survey.again(&self.credentials, self.timeout);
        self.surveyed_at = Instant::now();
        &self.survey
    }

    pub fn connect(&self) -> Result<Client, Error> {
        let client = self.builder.clone().connect()?;
        if let Some(reason) = client.fallback_reason() {
            self.note(&format!("using {}: {reason}", client.transport()));
        }
        Ok(client)
    }

    pub fn note(&self, text: &str) {
        (self.on_progress)(Progress::Note(text));
    }

    pub fn count(&self, what: &'static str, done: u64, total: u64) {
        (self.on_progress)(Progress::Counting { what, done, total });
    }

    pub fn state(&self) -> &ClusterState {
        &self.survey.map.state
    }

    pub(super) fn operator(&self, node: NodeId) -> Result<Operator<'_>> {
        let (map, timeout) = (&self.survey.map, self.timeout);
        let node = map.node(node).with_context(|| format!("the cluster has no node {node}"))?;
        Ok(Operator { cluster: map.cluster, node, credentials: &self.credentials, timeout })
    }

    pub(super) fn controller(&self) -> Result<Operator<'_>> {
        let control_status = &self.survey.control_status;
        let trouble = || control_status.trouble.clone().unwrap_or("there is no controller".into());
        self.operator(control_status.controller.with_context(trouble)?)
    }

    /// Returns `None` if the outcome is unknown. An error changes nothing.
    pub fn ask(&mut self, admin_request: &AdminRequest) -> Result<Option<AdminResponse>> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let cause = match self
                .controller()
                .map(|operator| operator.admin_request(admin_request.clone()))
            {
                Ok(Ok(AdminResponse::Unknown)) => return Ok(None),
                Ok(Ok(AdminResponse::Refused(reason))) => bail!(reason),
                Ok(Ok(AdminResponse::Elsewhere)) => {
                    "the controller is busy, or is being replaced".into()
                }
                Ok(Ok(admin_response)) => return Ok(Some(admin_response)),
                Ok(Err(error)) if error.kind() == ErrorKind::InvalidInput => bail!(error),
                Ok(Err(error)) => match Denial::from(error) {
                    denial @ Denial::Forbidden(_) => bail!(denial),
                    denial => format!("the controller cannot be reached: {denial}"),
                },
                Err(error) => error.to_string(),
            };
            ensure!(Instant::now() < deadline, cause);
            thread::sleep(2 * PAUSES.start);
            self.survey_again();
        }
    }

    /// For an admin request that may be made twice. Returns once every node that answers has heard of it.
    pub fn obtain(&mut self, admin_request: &AdminRequest) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        let mut outcome = self.ask(admin_request).context("nothing was changed")?;
        while outcome.is_none() {
            let doubt = "the controller gave no answer, so the change may yet be made. It is safe to try again";
            ensure!(Instant::now() < deadline, doubt);
            outcome = self.ask(admin_request).context(doubt)?;
        }
        self.survey_again();
        let version = self.state().version;
        self.await_that("telling the nodes", |survey| {
            let is_behind = |status: &&NodeStatus| {
                status.map.state.version < version && status.control_status.controller.is_some()
            };
            let behind = survey.answers.iter().find(is_behind)?;
            Some(Wait::Brief(format!("node {} has not heard of the change", behind.node)))
        })
    }

    /// Takes surveys until `pending` finds nothing to wait for, or the state stands still for too long.
    pub fn await_that(
        &mut self,
        doing: &str,
        pending: impl Fn(&Survey) -> Option<Wait>,
    ) -> Result<()> {
        let mut pause = PAUSES.start;
        let mut progress = (Instant::now(), self.state().version);
        while let Some(wait) = pending(&self.survey) {
            if matches!(wait, Wait::Copying(_)) || self.state().version > progress.1 {
                progress = (Instant::now(), self.state().version);
            }
            let (Wait::Brief(cause) | Wait::Copying(cause)) = wait;
            ensure!(progress.0.elapsed() < self.timeout, cause);
            (self.on_progress)(Progress::Waiting(&format!("{doing}: {cause}")));
            thread::sleep(pause);
            pause = (pause + pause / 4).min(PAUSES.end);
            self.survey_again();
        }
        Ok(())
    }

    /// Until a view has begun whose state is so.
    pub fn await_view(&mut self, is_so: impl Fn(&ClusterState) -> bool) -> Result<&ClusterState> {
        let cause = "no view has begun yet. `tailrace status` says why";
        self.await_that("changing the view", |survey| {
            (!is_so(&survey.map.state)).then(|| Wait::Brief(cause.into()))
        })?;
        Ok(self.state())
    }
}
