//! A model of Raft, as the monitors use it.
//!
//! It keeps what they can observe: terms, leaders that do not know of their fall, entries whose
//! fate is unknown, votes withheld after a leader was heard, and voters that are known by incarnation and
//! change by way of a joint electorate. Every step needs the network and the disks that the real one would.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_control_machines::{LogEnd, RaftRequest, RaftStatus, Term, Voters};
use tailrace_wire::{Boot, ClusterState, Incarnation};

use crate::mail::Mail;
use crate::world::{Event, MS, Party, TICK, World, node_of, party_of};

const LEASE: u64 = MS;

#[derive(Clone)]
enum Command {
    Blank,
    State(Arc<ClusterState>),
    Voters(Vec<Voters>),
}

/// What a node keeps on its disk, and a little that a restart may as well keep.
#[derive(Clone, Default)]
pub(crate) struct Ballot {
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
    seating: Option<Boot>,
}

impl Ballot {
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

    pub fn status(&self) -> RaftStatus {
        RaftStatus {
            term: self.term,
            leads: self.leads,
            log: self.end(),
            electorates: self.electorates().1,
        }
    }

    /// A leader has to be elected again.
    pub fn restart(&mut self) {
        (self.leads, self.proposed) = (false, None);
    }
}

/// What has been committed.
pub(crate) struct Register {
    pub state: Arc<ClusterState>,
    terms: Vec<Term>,
}

impl Register {
    pub fn new(state: Arc<ClusterState>) -> Self {
        Self { state, terms: Vec::new() }
    }
}

pub(crate) struct Step {
    node: Party,
    boot: Boot,
    action: Action,
}

enum Action {
    Request(RaftRequest),
    Canvass(Term, Party),
    Granted(Term, Incarnation),
    Copy(Term, Party),
    Copied(Term, Incarnation, usize),
}

impl World {
    pub(crate) fn ask_raft(&mut self, node: Party, request: RaftRequest) {
        let (boot, seating) = (self.nodes[node].boot(), &mut self.nodes[node].ballot.seating);
        if !matches!(request, RaftRequest::SetVoters(_)) || std::mem::replace(seating, boot) != boot
        {
            self.plan_step(node, node, Action::Request(request));
        }
    }

    /// A step of `node`'s that takes a trip to `other`, and a write there.
    fn plan_step(&mut self, node: Party, other: Party, action: Action) {
        let Some(boot) = self.nodes[node].boot() else { return };
        let delay = self.net.latency(node, other, &mut self.random)
            + self.nodes[other].disk.latency(&mut self.random);
        self.plan(delay, Event::Raft(Step { node, boot, action }));
    }

    /// The other voters of `node`'s log that would answer it now.
    fn answering(&self, node: Party) -> Vec<Party> {
        let answers = |&(other, incarnation): &(Party, _)| {
            let each_node = &self.nodes[other];
            other != node
                && each_node.incarnation == incarnation
                && each_node.can_write()
                && self.net.reaches(node, other)
                && !self
                    .known_state(other)
                    .is_some_and(|cluster_state| cluster_state.has_removed(node_of(node)))
        };
        self.nodes[node]
            .ballot
            .voters()
            .into_iter()
            .filter(answers)
            .map(|(other, _)| other)
            .collect()
    }

    pub(crate) fn are_raft_logs_alike(&self) -> bool {
        let mut ballots = self.state().members.keys().map(|&id| &self.nodes[party_of(id)].ballot);
        let last = self.raft.terms.last().copied().unwrap_or_default();
        ballots.all(|ballot| ballot.log.len() == self.raft.terms.len() && ballot.term == last)
    }

    fn tell_status(&mut self, node: Party) {
        self.mail(node, Mail::Raft(self.nodes[node].ballot.status()));
    }

    fn raise_term(&mut self, node: Party, term: Term) {
        let ballot = &mut self.nodes[node].ballot;
        if term > ballot.term {
            (ballot.term, ballot.leads, ballot.proposed) = (term, false, None);
            self.tell_status(node);
        }
    }

    /// A leader sends its log to those that lack some of it, or with `all` to everyone.
    pub(crate) fn replicate(&mut self, node: Party, all: bool) {
        let ballot @ &Ballot { term, leads: true, .. } = &self.nodes[node].ballot else { return };
        let is_behind = |(_, incarnation): &(Party, Incarnation)| {
            all || ballot.copied.get(incarnation) < Some(&ballot.log.len())
        };
        let behind = BTreeSet::from_iter(
            ballot.voters().into_iter().filter(is_behind).map(|(other, _)| other),
        );
        behind.into_iter().for_each(|other| self.plan_step(node, other, Action::Copy(term, other)));
    }

    fn append(&mut self, node: Party, command: Command) {
        let ballot = &mut self.nodes[node].ballot;
        ballot.log.push((ballot.term, command));
        self.tell_status(node);
        self.replicate(node, false);
    }

    pub(crate) fn raft_step(&mut self, step: Step) {
        let node = step.node;
        if self.nodes[node].boot() != Some(step.boot) {
            return;
        }
        if !self.nodes[node].can_write() {
            return self.plan(TICK, Event::Raft(step));
        }
        let ballot = &mut self.nodes[node].ballot;
        ballot
            .seating
            .take_if(|_| matches!(step.action, Action::Request(RaftRequest::SetVoters(_))));
        match step.action {
            Action::Request(RaftRequest::Found(voters)) if ballot.log.is_empty() => {
                ballot.log.push((Term(0), Command::Voters(vec![voters])));
                self.elect(node);
            }
            Action::Request(RaftRequest::Elect) if !ballot.leads => self.elect(node),
            Action::Request(RaftRequest::Heartbeat) => self.replicate(node, true),
            Action::Request(RaftRequest::Propose(term, state))
                if ballot.leads && ballot.term == term =>
            {
                ballot.proposed = Some(ballot.log.len());
                self.append(node, Command::State(state));
            }
            Action::Request(RaftRequest::SetVoters(voters)) if ballot.leads => {
                let (entries, mut electorates) = ballot.electorates();
                let is_settled =
                    entries <= ballot.committed && electorates != std::slice::from_ref(&voters);
                if let Some(last) = electorates.pop().filter(|_| is_settled) {
                    let mut next = vec![last, voters];
                    next.dedup();
                    self.append(node, Command::Voters(next));
                }
            }
            Action::Canvass(term, voter) if ballot.term == term => self.canvass(node, voter),
            Action::Granted(term, voter) if ballot.term == term && !ballot.leads => {
                ballot.votes.push(voter);
                if ballot.status().is_quorum(|_, incarnation| ballot.votes.contains(&incarnation)) {
                    (ballot.leads, ballot.copied, ballot.committed) = (true, BTreeMap::new(), 0);
                    self.append(node, Command::Blank);
                }
            }
            Action::Copy(term, to) if ballot.leads && ballot.term == term => self.copy(node, to),
            Action::Copied(term, from, entries) if ballot.leads && ballot.term == term => {
                let copied = ballot.copied.entry(from).or_default();
                *copied = entries.max(*copied);
                self.commit(node);
            }
            _ => {}
        }
    }

    fn elect(&mut self, node: Party) {
        let term = Term(self.nodes[node].ballot.term.0 + 1);
        self.raise_term(node, term);
        self.nodes[node].ballot.votes.clear();
        self.plan_step(node, node, Action::Granted(term, self.nodes[node].incarnation));
        let voters = self.nodes[node].ballot.voters().into_iter().map(|(voter, _)| voter);
        for voter in BTreeSet::from_iter(voters.filter(|&voter| voter != node)) {
            self.plan_step(node, voter, Action::Canvass(term, voter));
        }
    }

    /// A node has cast its vote for a term once it has that term.
    fn canvass(&mut self, node: Party, voter: Party) {
        if !self.answering(node).contains(&voter) {
            return;
        }
        let (own, ballot) = (&self.nodes[node].ballot, &self.nodes[voter].ballot);
        let term = own.term;
        if ballot.term >= term {
            self.raise_term(node, ballot.term);
        } else if ballot.end() <= own.end() && self.now > ballot.heard_leader + LEASE {
            self.raise_term(voter, term);
            self.plan_step(node, voter, Action::Granted(term, self.nodes[voter].incarnation));
        }
    }

    fn copy(&mut self, node: Party, to: Party) {
        let (term, log) = (self.nodes[node].ballot.term, self.nodes[node].ballot.log.clone());
        let entries = log.len();
        if to != node {
            if !self.answering(node).contains(&to) {
                return;
            }
            if self.nodes[to].ballot.term > term {
                return self.raise_term(node, self.nodes[to].ballot.term);
            }
            self.raise_term(to, term);
            (self.nodes[to].ballot.log, self.nodes[to].ballot.heard_leader) = (log, self.now);
            self.tell_status(to);
        }
        self.plan_step(node, node, Action::Copied(term, self.nodes[to].incarnation, entries));
    }

    fn commit(&mut self, node: Party) {
        let ballot = &mut self.nodes[node].ballot;
        let (status, term) = (ballot.status(), ballot.term);
        let is_held = |entries: &usize| {
            status.is_quorum(|_, incarnation| ballot.copied.get(&incarnation) >= Some(entries))
        };
        let entries = ballot.copied.values().copied().filter(is_held).max().unwrap_or(0);
        if entries == 0 || ballot.log[entries - 1].0 != term {
            return;
        }
        ballot.committed = entries;
        let (log, proposed) =
            (ballot.log[..entries].to_vec(), ballot.proposed.take_if(|at| *at < entries));
        let mut applied = None;
        for (index, (term, command)) in log.into_iter().enumerate() {
            if let Some(&committed) = self.raft.terms.get(index) {
                assert_eq!(committed, term, "the model of Raft has lost an entry");
                continue;
            }
            self.raft.terms.push(term);
            if let Command::State(state) = command
                && state.version == self.raft.state.version.next()
            {
                self.observe_commit(&state);
                (self.raft.state, applied) =
                    (state, applied.or(proposed.filter(|&at| at == index)));
            }
        }
        self.mail(node, Mail::Committed(self.raft.state.clone()));
        if proposed.is_some() {
            self.mail(node, Mail::Proposed(term, applied.is_some()));
        }
        if let [_, goal] = &status.electorates[..] {
            self.ask_raft(node, RaftRequest::SetVoters(goal.clone()));
        }
    }
}
