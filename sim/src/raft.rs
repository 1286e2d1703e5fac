//! A model of Raft, as the monitors use it.
//!
//! It keeps what they can observe: terms, leaders that do not know of their fall, entries whose
//! fate is unknown, votes withheld after a leader was heard, and voters that are known by incarnation and
//! change by way of a joint electorate. Every step needs the network and the disks that the real one would.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_control_machines::{LogEnd, RaftRequest, RaftStatus, Term, Voters};
use tailrace_wire::{Boot, ClusterState, Incarnation};

use crate::cluster::Cluster;
use crate::environment::Environment;
use crate::party::{Party, node_of, party_of};
use crate::process::Mail;
use crate::shape::Shape;
use crate::time::{MS, TICK};

const LEASE: u64 = MS;

#[derive(Clone)]
enum Command {
    Blank,
    State(Arc<ClusterState>),
    Voters(Vec<Voters>),
}

/// One node's share of Raft: what it keeps on its disk, and a little that a restart may as well keep.
#[derive(Clone, Default)]
struct Replica {
    term: Term,
    leads: bool,
    log: Vec<(Term, Command)>,
    heard_leader: u64,
    /// As a candidate in this term.
    votes: Vec<Incarnation>,
    /// As a leader: how much of its log each voter is known to have, how much is committed, and which
    /// entry is proposed.
    copied: BTreeMap<Incarnation, usize>,
    committed: usize,
    proposed: Option<usize>,
    /// The process that has a change of voters under way. It takes no other meanwhile.
    changing_voters: Option<Boot>,
}

impl Replica {
    /// With the length of the log up to them.
    fn electorates(&self) -> (usize, Vec<Voters>) {
        let last = self.log.iter().enumerate().rev().find_map(|(at, (_, command))| match command {
            Command::Voters(electorates) => Some((at + 1, electorates.clone())),
            _ => None,
        });
        last.unwrap_or_default()
    }

    fn voters(&self) -> BTreeSet<(Party, Incarnation)> {
        self.electorates()
            .1
            .into_iter()
            .flatten()
            .map(|(id, incarnation)| (party_of(id), incarnation))
            .collect()
    }

    fn end(&self) -> LogEnd {
        let term = self.log.last().map(|&(term, _)| term).unwrap_or_default();
        LogEnd { term, entries: self.log.len() as u64 }
    }

    fn status(&self) -> RaftStatus {
        RaftStatus {
            term: self.term,
            leads: self.leads,
            log: self.end(),
            electorates: self.electorates().1,
        }
    }
}

pub(crate) struct Raft {
    /// One for each host.
    replicas: Vec<Replica>,
    /// What each host had when its directory was last copied.
    copies: BTreeMap<Party, Replica>,
    /// What has been committed, and the term of each entry that led to it.
    state: Arc<ClusterState>,
    terms: Vec<Term>,
    /// Steps for the caller to plan, each with its delay.
    planned: Vec<(u64, Step)>,
}

/// The world around the model.
pub(crate) struct Context<'a> {
    pub shape: &'a Shape,
    pub nodes: &'a mut Cluster,
    pub env: &'a mut Environment,
}

pub(crate) struct Step {
    node: Party,
    boot: Boot,
    action: Action,
}

enum Action {
    Request(RaftRequest),
    RequestVote(Term, Party),
    Granted(Term, Incarnation),
    Copy(Term, Party),
    Copied(Term, Incarnation, usize),
}

impl Raft {
    pub fn new(hosts: usize, state: Arc<ClusterState>) -> Self {
        let (copies, terms, planned) = Default::default();
        Self { replicas: vec![Replica::default(); hosts], copies, state, terms, planned }
    }

    pub fn state(&self) -> &Arc<ClusterState> {
        &self.state
    }

    /// The steps that the last call has begun, each with its delay.
    pub fn take_planned(&mut self) -> Vec<(u64, Step)> {
        std::mem::take(&mut self.planned)
    }

    /// The node's process starts. If it was the leader, it has to be elected again.
    pub fn restart(&mut self, node: Party) -> RaftStatus {
        let replica = &mut self.replicas[node];
        (replica.leads, replica.proposed) = (false, None);
        replica.status()
    }

    pub fn wipe(&mut self, node: Party) {
        self.replicas[node] = Replica::default();
    }

    pub fn copy_directory(&mut self, node: Party) {
        self.copies.insert(node, self.replicas[node].clone());
    }

    pub fn put_copy_back(&mut self, node: Party) {
        self.replicas[node] = self.copies.remove(&node).expect("one has been taken");
    }

    pub fn ask(&mut self, context: &mut Context, node: Party, request: RaftRequest) {
        let (boot, changing_voters) =
            (context.nodes[node].boot(), &mut self.replicas[node].changing_voters);
        if !matches!(request, RaftRequest::SetVoters(_))
            || std::mem::replace(changing_voters, boot) != boot
        {
            self.plan_step(context, node, node, Action::Request(request));
        }
    }

    /// A step of `node`'s that takes a trip to `other`, and a write there.
    fn plan_step(&mut self, context: &mut Context, node: Party, other: Party, action: Action) {
        let Some(boot) = context.nodes[node].boot() else { return };
        let delay = context.env.net.latency(node, other, &mut context.env.random)
            + context.nodes[other].disk().latency(&mut context.env.random);
        self.planned.push((delay, Step { node, boot, action }));
    }

    /// The other voters of `node`'s log that would answer it now.
    fn answering(&self, context: &Context, node: Party) -> Vec<Party> {
        let answers = |&(other, incarnation): &(Party, _)| {
            let voter = &context.nodes[other];
            other != node
                && voter.incarnation() == incarnation
                && voter.can_write()
                && context.env.net.reaches(node, other)
                && !context.nodes[other]
                    .known_state()
                    .is_some_and(|state| state.has_removed(node_of(node)))
        };
        self.replicas[node].voters().into_iter().filter(answers).map(|(other, _)| other).collect()
    }

    pub fn are_logs_alike(&self) -> bool {
        let mut replicas = self.state.members.keys().map(|&id| &self.replicas[party_of(id)]);
        let last = self.terms.last().copied().unwrap_or_default();
        replicas.all(|replica| replica.log.len() == self.terms.len() && replica.term == last)
    }

    fn tell_status(&mut self, context: &mut Context, node: Party) {
        context.nodes.mail(node, Mail::Raft(self.replicas[node].status()), context.env);
    }

    fn raise_term(&mut self, context: &mut Context, node: Party, term: Term) {
        let replica = &mut self.replicas[node];
        if term > replica.term {
            (replica.term, replica.leads, replica.proposed) = (term, false, None);
            self.tell_status(context, node);
        }
    }

    /// A leader sends its log to those that lack some of it, or with `all` to everyone.
    pub fn replicate(&mut self, context: &mut Context, node: Party, all: bool) {
        let replica @ &Replica { term, leads: true, .. } = &self.replicas[node] else { return };
        let is_behind = |(_, incarnation): &(Party, Incarnation)| {
            all || replica.copied.get(incarnation) < Some(&replica.log.len())
        };
        let behind = BTreeSet::from_iter(
            replica.voters().into_iter().filter(is_behind).map(|(other, _)| other),
        );
        behind
            .into_iter()
            .for_each(|other| self.plan_step(context, node, other, Action::Copy(term, other)));
    }

    fn append(&mut self, context: &mut Context, node: Party, command: Command) {
        let replica = &mut self.replicas[node];
        replica.log.push((replica.term, command));
        self.tell_status(context, node);
        self.replicate(context, node, false);
    }

    pub fn step(&mut self, context: &mut Context, step: Step) {
        let node = step.node;
        if context.nodes[node].boot() != Some(step.boot) {
            return;
        }
        if !context.nodes[node].can_write() {
            return self.planned.push((TICK, step));
        }
        let replica = &mut self.replicas[node];
        replica
            .changing_voters
            .take_if(|_| matches!(step.action, Action::Request(RaftRequest::SetVoters(_))));
        match step.action {
            Action::Request(RaftRequest::Found(voters)) if replica.log.is_empty() => {
                replica.log.push((Term(0), Command::Voters(vec![voters])));
                self.elect(context, node);
            }
            Action::Request(RaftRequest::Elect) if !replica.leads => self.elect(context, node),
            Action::Request(RaftRequest::Heartbeat) => self.replicate(context, node, true),
            Action::Request(RaftRequest::Propose(term, state))
                if replica.leads && replica.term == term =>
            {
                replica.proposed = Some(replica.log.len());
                self.append(context, node, Command::State(state));
            }
            Action::Request(RaftRequest::SetVoters(voters)) if replica.leads => {
                let (entries, mut electorates) = replica.electorates();
                let is_settled =
                    entries <= replica.committed && electorates != std::slice::from_ref(&voters);
                if let Some(last) = electorates.pop().filter(|_| is_settled) {
                    let mut next = vec![last, voters];
                    next.dedup();
                    self.append(context, node, Command::Voters(next));
                }
            }
            Action::RequestVote(term, voter) if replica.term == term => {
                self.request_vote(context, node, voter)
            }
            Action::Granted(term, voter) if replica.term == term && !replica.leads => {
                replica.votes.push(voter);
                if replica.status().is_quorum(|_, incarnation| replica.votes.contains(&incarnation))
                {
                    (replica.leads, replica.copied, replica.committed) = (true, BTreeMap::new(), 0);
                    self.append(context, node, Command::Blank);
                }
            }
            Action::Copy(term, to) if replica.leads && replica.term == term => {
                self.copy(context, node, to)
            }
            Action::Copied(term, from, entries) if replica.leads && replica.term == term => {
                let copied = replica.copied.entry(from).or_default();
                *copied = entries.max(*copied);
                self.commit(context, node);
            }
            _ => {}
        }
    }

    fn elect(&mut self, context: &mut Context, node: Party) {
        let term = Term(self.replicas[node].term.0 + 1);
        self.raise_term(context, node, term);
        self.replicas[node].votes.clear();
        self.plan_step(
            context,
            node,
            node,
            Action::Granted(term, context.nodes[node].incarnation()),
        );
        let voters = self.replicas[node].voters().into_iter().map(|(voter, _)| voter);
        for voter in BTreeSet::from_iter(voters.filter(|&voter| voter != node)) {
            self.plan_step(context, node, voter, Action::RequestVote(term, voter));
        }
    }

    /// A node has cast its vote for a term once it has that term.
    fn request_vote(&mut self, context: &mut Context, node: Party, voter: Party) {
        if !self.answering(context, node).contains(&voter) {
            return;
        }
        let (own, replica) = (&self.replicas[node], &self.replicas[voter]);
        let term = own.term;
        if replica.term >= term {
            self.raise_term(context, node, replica.term);
        } else if replica.end() <= own.end() && context.env.now > replica.heard_leader + LEASE {
            self.raise_term(context, voter, term);
            self.plan_step(
                context,
                node,
                voter,
                Action::Granted(term, context.nodes[voter].incarnation()),
            );
        }
    }

    fn copy(&mut self, context: &mut Context, node: Party, to: Party) {
        let (term, log) = (self.replicas[node].term, self.replicas[node].log.clone());
        let entries = log.len();
        if to != node {
            if !self.answering(context, node).contains(&to) {
                return;
            }
            if self.replicas[to].term > term {
                return self.raise_term(context, node, self.replicas[to].term);
            }
            self.raise_term(context, to, term);
            (self.replicas[to].log, self.replicas[to].heard_leader) = (log, context.env.now);
            self.tell_status(context, to);
        }
        self.plan_step(
            context,
            node,
            node,
            Action::Copied(term, context.nodes[to].incarnation(), entries),
        );
    }

    fn commit(&mut self, context: &mut Context, node: Party) {
        let replica = &mut self.replicas[node];
        let (status, term) = (replica.status(), replica.term);
        let is_held = |entries: &usize| {
            status.is_quorum(|_, incarnation| replica.copied.get(&incarnation) >= Some(entries))
        };
        let entries = replica.copied.values().copied().filter(is_held).max().unwrap_or(0);
        if entries == 0 || replica.log[entries - 1].0 != term {
            return;
        }
        replica.committed = entries;
        let (log, proposed) =
            (replica.log[..entries].to_vec(), replica.proposed.take_if(|at| *at < entries));
        let mut applied = None;
        for (index, (term, command)) in log.into_iter().enumerate() {
            if let Some(&committed) = self.terms.get(index) {
                assert_eq!(committed, term, "the model of Raft has lost an entry");
                continue;
            }
            self.terms.push(term);
            if let Command::State(state) = command
                && state.version == self.state.version.next()
            {
                let boot_of = |party: Party| context.nodes[party].boot();
                context.env.observer.note_commit(
                    &self.state,
                    &state,
                    context.shape,
                    boot_of,
                    context.env.now,
                );
                (self.state, applied) = (state, applied.or(proposed.filter(|&at| at == index)));
            }
        }
        context.nodes.mail(node, Mail::Committed(self.state.clone()), context.env);
        if proposed.is_some() {
            context.nodes.mail(node, Mail::Proposed(term, applied.is_some()), context.env);
        }
        if let [_, goal] = &status.electorates[..] {
            self.ask(context, node, RaftRequest::SetVoters(goal.clone()));
        }
    }
}
