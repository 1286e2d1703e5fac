//! What joins a node's control plane to the rest of it.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use anyhow::Result;
use tailrace_dataplane::{ControlPort, Handle};
use tailrace_nic::tls::Stream;
use tailrace_wire::control::{ControlStatus, Directive, RolesReport};
use tailrace_wire::{ClusterState, Level, NodeId};

use crate::catalog_copy::Copier;
use crate::kafka::Kafka;

/// Why a node has stopped, if not for a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// Its [`Stopper`] has asked for that.
    Stopped,
    /// The cluster has removed it, for good.
    Removed,
    /// `tailrace cluster restart` wants it started again.
    Restart,
}

/// Makes a node stop cleanly. Any thread may have one.
#[derive(Clone, Debug)]
pub struct Stopper(pub(crate) Sender<Result<End, String>>);

impl Stopper {
    /// It does not wait. [`Node::wait`](crate::Node::wait) does.
    pub fn stop(&self) {
        self.end(Ok(End::Stopped));
    }

    fn end(&self, end: Result<End, String>) {
        _ = self.0.send(end);
    }
}

pub(crate) struct ToControl(pub tailrace_control::Port);

impl ControlPort for ToControl {
    fn report(&self, core: usize, report: RolesReport) {
        self.0.report(core, report);
    }

    fn connect(&self, from: Option<NodeId>, stream: Stream) {
        self.0.connect(from, stream);
    }
}

pub(crate) struct FromControl {
    pub dataplane: Handle,
    pub workers: Sender<Arc<ClusterState>>,
    pub kafka: Option<Kafka>,
    pub copier: Copier,
    pub stopper: Stopper,
    /// Tells whether a start would fail.
    pub check_restart: Box<dyn Fn(Level) -> Result<()> + Send>,
}

impl tailrace_control::Node for FromControl {
    fn direct(&self, directive: &Directive) {
        self.dataplane.direct(directive);
        self.copier.handle_directive(directive);
        self.kafka.iter().for_each(|kafka| kafka.direct(directive));
        if let Directive::State(state) = directive {
            _ = self.workers.send(state.clone());
        }
    }

    fn publish(&self, control_status: ControlStatus) {
        self.dataplane.publish(control_status);
    }

    fn fail(&self, cause: String) {
        self.stopper.end(Err(cause));
    }

    fn leave(&self) {
        self.stopper.end(Ok(End::Removed));
    }

    fn restart(&self, level: Level) -> Result<(), String> {
        (self.check_restart)(level).map_err(|why| format!("{why:#}"))?;
        self.stopper.end(Ok(End::Restart));
        Ok(())
    }
}

impl Drop for FromControl {
    fn drop(&mut self) {
        self.copier.stop();
    }
}
