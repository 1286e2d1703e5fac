//! What can be seen of a world, and what its clients and operators can do.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use tailrace_client_machines::Paths;
use tailrace_dataplane_machines::Peer;
use tailrace_history::{History, tables};
use tailrace_ssd::FileId;
use tailrace_tables_session::Session;
use tailrace_wire::control::{ControlStatus, Directive};
use tailrace_wire::{
    AdminRequest, AdminResponse, Boot, ClusterState, Duty, Endpoint, LinkId, Member, NodeId,
    Outbox, Service, ShardId,
};

use super::World;
use crate::client::Client;
use crate::external_store::Pages;
use crate::flows;
use crate::group_user::GroupUser;
use crate::kafka::Wires;
use crate::net::Net;
use crate::node::Node;
use crate::observer::Observer;
use crate::party::{Party, node_of, party_of};
use crate::process::{Mail, Process};
use crate::random::Random;
use crate::shape::{SERVICES, Shape};
use crate::tables::User;
use crate::time::MS;
use crate::workload::Workload;

impl World {
    pub fn now(&self) -> u64 {
        self.env.now
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    pub(crate) fn random(&mut self) -> &mut Random {
        &mut self.env.random
    }

    pub(crate) fn net(&mut self) -> &mut Net {
        &mut self.env.net
    }

    pub(crate) fn wires(&self) -> Rc<RefCell<Wires>> {
        self.env.wires.clone()
    }

    pub(crate) fn observer(&self) -> &Observer {
        &self.env.observer
    }

    pub(crate) fn observer_mut(&mut self) -> &mut Observer {
        &mut self.env.observer
    }

    pub fn history(&self) -> &History {
        &self.env.observer.history
    }

    pub fn table_history(&self) -> &tables::History {
        &self.env.observer.tables
    }

    pub(crate) fn trace(&self, text: fmt::Arguments) {
        self.env.trace(text);
    }

    /// Traces each node's last report, and where each workload stands.
    pub(crate) fn trace_parties(&self) {
        self.env.observer.trace_reports(self.env.now);
        self.clients.trace_workloads(&self.env);
    }

    /// Returns the counts since the last call.
    pub fn take_traffic(&mut self) -> crate::Traffic {
        std::mem::take(&mut self.env.net.traffic)
    }

    pub fn refused_frames(&self) -> usize {
        self.env.net.malformed().len()
    }

    /// How many nodes and clients there are.
    pub fn parties(&self) -> usize {
        self.env.net.parties()
    }

    /// One for each host, spare ones included.
    pub(crate) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(crate) fn set_clocks_ahead(&mut self, time: u64) {
        self.nodes.iter_mut().for_each(|node| node.set_clock_ahead(time));
    }

    /// What Raft has committed.
    pub fn state(&self) -> &ClusterState {
        self.raft.state()
    }

    pub(crate) fn are_raft_logs_alike(&self) -> bool {
        self.raft.are_logs_alike()
    }

    pub fn sequencers(&self) -> Vec<Party> {
        self.state().view.sequencers.iter().copied().map(party_of).collect()
    }

    /// True once every member is up and has settled, and every replica is complete.
    pub fn is_whole(&mut self) -> bool {
        let (state, mut replicas) =
            (self.state(), self.state().layout.shards.iter().flat_map(|shard| &shard.replicas));
        let is_member = |(&id, member): (&NodeId, &Member)| {
            let node = &self.nodes[party_of(id)];
            (!member.down && node.is_running() && member.incarnation == Some(node.incarnation()))
                && (member.duty == Duty::Serving
                    || member.duty == Duty::Draining && SERVICES.role_of(state, id).is_none())
        };
        state.has_view()
            && state.members.iter().all(is_member)
            && replicas.all(|replica| replica.complete)
    }

    /// A node that takes itself for the controller.
    pub fn controller(&self) -> Option<Party> {
        (0..self.nodes.len()).find(|&node| {
            self.control_status(node).is_some_and(|status| status.controller == Some(node_of(node)))
        })
    }

    pub fn control_status(&self, node: Party) -> Option<&ControlStatus> {
        self.nodes[node].process().map(Process::control_status)
    }

    pub fn boot(&self, node: Party) -> Option<Boot> {
        self.nodes[node].boot()
    }

    /// The memory that entries take on a node.
    pub fn held_bytes(&self, node: Party) -> usize {
        self.nodes[node].process().map_or(0, Process::held_bytes)
    }

    /// The files of one of a node's roles.
    pub fn files(&self, node: Party, service: Service) -> Vec<(FileId, &[u8])> {
        let files = self.nodes[node]
            .disk()
            .volumes
            .get(&service)
            .into_iter()
            .flat_map(|volume| &volume.files);
        files.map(|(&file, bytes)| (file, &bytes[..])).collect()
    }

    pub fn pages(&mut self, shard: ShardId) -> &mut Pages {
        self.external_stores.pages(shard)
    }

    /// Gives a node's roles a directive that no monitor gave.
    pub fn direct(&mut self, node: Party, directive: Directive) {
        self.nodes.mail(node, Mail::Direct(directive), &mut self.env);
    }

    /// Tells whichever node is the controller. Returns whether one had a loss to accept.
    pub fn accept_loss(&mut self) -> bool {
        let is_accepted =
            self.nodes.iter_mut().filter_map(Node::process_mut).any(Process::accept_loss);
        if is_accepted {
            self.env.observer.note_loss_accepted();
        }
        self.env.net.wake_all();
        is_accepted
    }

    /// Asks a node for a change. If it takes that on, [`admin_response`](Self::admin_response) will
    /// have the outcome.
    pub fn admin_request(
        &mut self,
        node: Party,
        request: AdminRequest,
    ) -> Result<(), AdminResponse> {
        self.trace(format_args!("node {} is asked: {request:?}", node_of(node)));
        self.env.net.wake(node, self.env.now);
        let process = self.nodes[node].process_mut().ok_or(AdminResponse::Elsewhere)?;
        process.admin_request(request)
    }

    pub fn admin_response(&self, node: Party) -> Option<&AdminResponse> {
        self.nodes[node].process()?.admin_response()
    }

    /// Whatever it waits for fails after `patience_ticks` tenths of a second without progress.
    pub fn add_client(&mut self, paths: Paths, patience_ticks: u32) -> Party {
        self.clients.add(self.raft.state().clone(), paths, patience_ticks, &mut self.env)
    }

    /// One that reaches every node itself, and never gives up.
    pub fn add_patient_client(&mut self) -> Party {
        self.add_client(Paths { locals: Vec::new(), direct: true }, u32::MAX - 1)
    }

    pub(crate) fn client(&mut self, party: Party) -> &mut Client {
        self.clients.wake(party, &mut self.env)
    }

    pub fn session(&mut self, client: Party) -> &mut Session {
        self.client(client).session()
    }

    pub fn session_and_outbox(&mut self, client: Party) -> (&mut Session, &mut dyn Outbox) {
        (self.clients.wake(client, &mut self.env).session(), self.env.net.port(client))
    }

    /// A link for a test's own frames. It may claim to be from a node.
    pub fn open_bare(&mut self, client: Party, to: Endpoint, from: Option<NodeId>) -> LinkId {
        let link = self.client(client).add_bare_link();
        let peer = from.map_or(Peer::Client, Peer::Node);
        self.nodes.open((client, link), to, peer, false, &mut self.env);
        link
    }

    /// All that has come on such a link.
    pub fn bare_frames(&self, client: Party, link: LinkId) -> &[u8] {
        self.clients.bare_frames(client, link)
    }

    pub fn worker_of(&self, node: Party) -> Option<Party> {
        self.clients.worker_of(node)
    }

    pub(crate) fn workloads(&mut self) -> impl Iterator<Item = &mut Workload> {
        self.clients.workloads()
    }

    pub(crate) fn users(&mut self) -> impl Iterator<Item = &mut User> {
        self.clients.users()
    }

    pub(crate) fn group_users(&mut self) -> impl Iterator<Item = &mut GroupUser> {
        self.clients.group_users()
    }

    pub(crate) fn flows(&self) -> Option<&flows::Run> {
        self.flows.as_ref()
    }

    pub(crate) fn set_flows(&mut self, run: flows::Run) {
        self.flows = Some(run);
    }

    /// For a few milliseconds the clients pause very little between calls.
    pub fn rush_clients(&mut self) {
        let until = self.env.now + self.env.random.spread(MS..6 * MS);
        self.workloads().for_each(|workload| workload.rush(until));
        self.users().for_each(|user| user.rush(until));
        self.flows.iter().for_each(|run| run.shared.rush_until.set(until));
        self.env.net.wake_all();
    }
}
