//! The network: links that deliver in order until they break, and when each party is next awake.
//!
//! As with TCP, a partition holds bytes back and loses none. A break loses what is on its way, and
//! each end learns of it in its own time, so frames of an old link can overtake those of a new one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tailrace_wire::message::{Append, EagerAppend, Offer, Store};
use tailrace_wire::{Frame, Frames, Handled, LinkId, Malformed, Message, Outbox};

use crate::party::Party;
use crate::random::Random;
use crate::time::{MS, US};

struct End {
    peer: Party,
    peer_link: LinkId,
    /// Within a host, where no partition reaches.
    is_local: bool,
    /// Added to the latency of all that it sends.
    lag: u64,
    unsent: Vec<u8>,
    /// What the peer has been sent and has not taken.
    untaken_bytes: usize,
    /// With their times of arrival. An empty one ends the link.
    inbox: VecDeque<(u64, Vec<u8>)>,
    is_closed: bool,
}

/// One party's links.
#[derive(Default)]
pub(crate) struct Port {
    ends: BTreeMap<LinkId, End>,
    links_made: u64,
    /// Each byte counts as this many, so that small records meet the limits on backlogs.
    weight: usize,
    void: Vec<u8>,
}

impl Outbox for Port {
    fn buffer(&mut self, link: LinkId) -> &mut Vec<u8> {
        self.void.clear();
        self.ends
            .get_mut(&link)
            .filter(|end| !end.is_closed)
            .map_or(&mut self.void, |end| &mut end.unsent)
    }

    fn backlog_bytes(&self, link: LinkId) -> usize {
        self.ends.get(&link).map_or(0, |end| end.unsent.len() + end.untaken_bytes * self.weight)
    }

    fn close(&mut self, link: LinkId) {
        self.ends.get_mut(&link).into_iter().for_each(|end| end.is_closed = true);
    }
}

/// Whatever takes a party's frames.
pub(crate) trait Receiver {
    fn frame(&mut self, link: LinkId, frame: Frame, port: &mut Port) -> Result<Handled, Malformed>;

    fn closed(&mut self, link: LinkId, port: &mut Port);
}

#[derive(Default)]
pub(crate) struct Net {
    ports: Vec<Port>,
    wakes: Vec<u64>,
    /// Nothing passes from the first to the second. A pair is listed once for each cause.
    cuts: Vec<(Party, Party)>,
    /// The same, but the control plane still gets through.
    holds: Vec<(Party, Party)>,
    slow: BTreeSet<Party>,
    /// Whether messages are now and then very late, or come twice.
    is_rough: bool,
    /// Whether a core then also hears late from its own monitor.
    are_cores_late: bool,
    /// One frame in this many gets a byte changed, unless it is 0.
    garble_one_in: usize,
    weight: usize,
    malformed: Vec<Malformed>,
    pub traffic: Traffic,
}

/// What has been sent so far.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub heartbeats: u64,
    /// By their sender. All that one turn writes to a link is one send.
    pub sends: BTreeMap<Party, u64>,
}

/// Adds or removes one entry of a list that has one for each fault.
pub(crate) fn set_cause<T: PartialEq>(causes: &mut Vec<T>, cause: T, is_on: bool) {
    if is_on {
        causes.push(cause);
    } else if let Some(at) = causes.iter().position(|listed| *listed == cause) {
        causes.remove(at);
    }
}

impl Net {
    pub fn new(parties: usize) -> Self {
        let mut net = Self { weight: 1, ..Self::default() };
        (0..parties).for_each(|_| _ = net.add_party());
        net
    }

    pub fn add_party(&mut self) -> Party {
        self.ports.push(Port::default());
        self.wakes.push(0);
        self.ports.len() - 1
    }

    pub fn parties(&self) -> usize {
        self.ports.len()
    }

    pub fn port(&mut self, party: Party) -> &mut Port {
        &mut self.ports[party]
    }

    pub fn is_rough(&self) -> bool {
        self.is_rough
    }

    pub fn set_rough(&mut self, is_rough: bool) {
        self.is_rough = is_rough;
    }

    pub fn are_cores_late(&self) -> bool {
        self.is_rough && self.are_cores_late
    }

    pub fn set_cores_late(&mut self, are_late: bool) {
        self.are_cores_late = are_late;
    }

    /// On the links that are made from now on, each byte of a backlog counts as this many.
    pub fn set_weight(&mut self, weight: usize) {
        self.weight = weight;
    }

    pub fn garble(&mut self, one_in: usize) {
        self.garble_one_in = one_in;
    }

    pub fn set_cut(&mut self, from: Party, to: Party, is_on: bool) {
        set_cause(&mut self.cuts, (from, to), is_on);
    }

    pub fn set_hold(&mut self, from: Party, to: Party, is_on: bool) {
        set_cause(&mut self.holds, (from, to), is_on);
    }

    pub fn set_slow(&mut self, party: Party, is_on: bool) {
        _ = if is_on { self.slow.insert(party) } else { self.slow.remove(&party) };
    }

    /// True while nothing is cut and nobody is slow.
    pub fn is_clear(&self) -> bool {
        self.cuts.is_empty() && self.slow.is_empty()
    }

    /// Why frames were refused, in their order.
    pub fn malformed(&self) -> &[Malformed] {
        &self.malformed
    }

    pub fn wake(&mut self, party: Party, time: u64) {
        self.wakes[party] = self.wakes[party].min(time);
    }

    pub fn wake_all(&mut self) {
        self.wakes.fill(0);
    }

    pub fn next_wake(&self) -> (u64, Party) {
        self.wakes.iter().copied().zip(0..).min().expect("there is a node")
    }

    pub fn clear_wake(&mut self, party: Party) {
        self.wakes[party] = u64::MAX;
    }

    pub fn is_cut(&self, from: Party, to: Party) -> bool {
        self.cuts.contains(&(from, to))
    }

    /// Whether there is a way there and back.
    pub fn reaches(&self, from: Party, to: Party) -> bool {
        !self.is_cut(from, to) && !self.is_cut(to, from)
    }

    fn is_stalled(&self, end: &End, to: Party) -> bool {
        !end.is_local && self.is_cut(end.peer, to) || self.holds.contains(&(end.peer, to))
    }

    pub fn latency(&self, from: Party, to: Party, random: &mut Random) -> u64 {
        if from != to && (self.slow.contains(&from) || self.slow.contains(&to)) {
            random.spread(60 * MS..200 * MS)
        } else if self.is_rough {
            let longest = if random.one_in(50) { 30 * MS } else { 300 * US };
            random.spread(5 * US..longest)
        } else {
            10 * US
        }
    }

    /// An id for a node's next link.
    pub fn new_link(&mut self, party: Party) -> LinkId {
        let port = &mut self.ports[party];
        let slot = (0..).find(|&slot| port.ends.keys().all(|link| link.slot() != slot));
        port.links_made += 1;
        LinkId::new(port.links_made, slot.expect("some slot is free"))
    }

    /// Returns the id that the node `to` knows it by.
    pub fn connect(
        &mut self,
        (from, near): (Party, LinkId),
        to: Party,
        is_local: bool,
        random: &mut Random,
    ) -> LinkId {
        let lag =
            if self.is_rough && random.one_in(5) { random.spread(100 * US..20 * MS) } else { 0 };
        let end = |peer, peer_link| {
            let (unsent, untaken_bytes, inbox, is_closed) = Default::default();
            End { peer, peer_link, is_local, lag, unsent, untaken_bytes, inbox, is_closed }
        };
        // A node may call itself, so the first end must hold its slot.
        self.ports[from].ends.insert(near, end(to, near));
        let far = self.new_link(to);
        self.ports[from].ends.insert(near, end(to, far));
        self.ports[to].ends.insert(far, end(from, near));
        (self.ports[from].weight, self.ports[to].weight) = (self.weight, self.weight);
        far
    }

    /// The other end of a party's `link`, if it is still open.
    fn far_end(&mut self, party: Party, link: LinkId, peer: (Party, LinkId)) -> Option<&mut End> {
        let end = self.ports[peer.0].ends.get_mut(&peer.1)?;
        ((end.peer, end.peer_link) == (party, link)).then_some(end)
    }

    fn post(
        &mut self,
        party: Party,
        link: LinkId,
        peer: (Party, LinkId),
        time: u64,
        bytes: Vec<u8>,
    ) {
        if let Some(end) = self.far_end(party, link, peer) {
            let time = end.inbox.back().map_or(time, |&(last, _)| time.max(last));
            end.inbox.push_back((time, bytes));
            self.wake(peer.0, time);
        }
    }

    /// Removes one end. Its peer is told at `time`, and may first get what is on its way.
    fn hang_up(&mut self, party: Party, link: LinkId, time: u64, random: &mut Random) {
        let End { peer, peer_link, .. } = self.ports[party].ends.remove(&link).expect("it is open");
        if self.is_rough
            && let Some(end) = self.far_end(party, link, (peer, peer_link))
        {
            end.inbox.truncate(random.below(2 * end.inbox.len() + 1));
        }
        self.post(party, link, (peer, peer_link), time, Vec::new());
    }

    /// The party's process has ended. Its peers learn that by `time`.
    pub fn unplug(&mut self, party: Party, time: u64, random: &mut Random) {
        while let Some((&link, _)) = self.ports[party].ends.first_key_value() {
            self.hang_up(party, link, time, random);
        }
    }

    /// Breaks the links that `is_hit` picks by their peer. Their owner hears of it first.
    pub fn reset(&mut self, party: Party, mut is_hit: impl FnMut(Party) -> bool) {
        self.ports[party].ends.values_mut().for_each(|end| end.is_closed |= is_hit(end.peer));
        self.wake(party, 0);
    }

    /// Sends what the party has written, and wakes it for the next arrival.
    pub fn flush(&mut self, party: Party, now: u64, random: &mut Random) {
        let mut sent = Vec::new();
        for (&link, end) in &mut self.ports[party].ends {
            if !end.unsent.is_empty() {
                sent.push((link, (end.peer, end.peer_link), std::mem::take(&mut end.unsent)));
            }
            let arrival = end.inbox.front().map(|&(time, _)| time).filter(|&time| time > now);
            let next = if end.is_closed { now } else { arrival.unwrap_or(u64::MAX) };
            self.wakes[party] = self.wakes[party].min(next);
        }
        for (link, peer, bytes) in sent {
            *self.traffic.sends.entry(party).or_default() += 1;
            for piece in self.mishandle(bytes, random) {
                let end = self.ports[party].ends.get_mut(&link).expect("it is open");
                end.untaken_bytes += piece.len();
                let time = now + end.lag + self.latency(party, peer.0, random);
                self.post(party, link, peer, time, piece);
            }
        }
    }

    /// Cuts a send into pieces that travel apart.
    fn mishandle(&self, bytes: Vec<u8>, random: &mut Random) -> Vec<Vec<u8>> {
        if self.garble_one_in == 0 && !(self.is_rough && random.one_in(4)) {
            return vec![bytes];
        }
        let mut pieces = Vec::new();
        for frame in Frames(&bytes).map(|frame| frame.expect("a machine sends whole frames")) {
            let mut piece = frame.bytes().to_vec();
            if self.garble_one_in > 0 && random.one_in(self.garble_one_in) {
                let at = 4 + random.below(piece.len().min(120) - 4);
                piece[at] = random.pick(&[0, 1, 255, piece[at] ^ 1, piece[at] ^ 128]);
            }
            if matches!(frame.kind, Append::KIND | EagerAppend::KIND | Store::KIND | Offer::KIND)
                && random.one_in(8)
            {
                pieces.push(piece.clone());
            }
            pieces.push(piece);
        }
        pieces
    }

    /// Offers the party all that has arrived. Returns whether it took any.
    pub fn deliver(
        &mut self,
        party: Party,
        now: u64,
        random: &mut Random,
        to: &mut impl Receiver,
    ) -> bool {
        let is_ready = |end: &End| {
            let has_arrived = end.inbox.front().is_some_and(|&(time, _)| time <= now);
            end.is_closed || has_arrived && !self.is_stalled(end, party)
        };
        let ends = self.ports[party].ends.iter();
        let mut ready: Vec<_> =
            ends.filter(|(_, end)| is_ready(end)).map(|(&link, _)| link).collect();
        let first = random.below(ready.len().max(1));
        ready.rotate_left(first);
        let mut any = false;
        for link in ready {
            any |= self.deliver_one(party, link, now, to);
            let end = &self.ports[party].ends[&link];
            if end.is_closed {
                self.hang_up(party, link, now + self.latency(party, end.peer, random), random);
                to.closed(link, &mut self.ports[party]);
                any = true;
            }
        }
        any
    }

    fn deliver_one(
        &mut self,
        party: Party,
        link: LinkId,
        now: u64,
        to: &mut impl Receiver,
    ) -> bool {
        let port = &mut self.ports[party];
        let end = port.ends.get_mut(&link).expect("it is open");
        let peer = (end.peer, end.peer_link);
        let Some((time, mut bytes)) = end.inbox.pop_front().filter(|_| !end.is_closed) else {
            return false;
        };
        end.is_closed = bytes.is_empty();
        let mut taken = 0;
        while taken < bytes.len() && !port.ends[&link].is_closed {
            let frame = Frame::parse(&bytes[taken..])
                .and_then(|frame| frame.ok_or(Malformed("half a frame")));
            match frame.and_then(|frame| Ok((to.frame(link, frame, port)?, frame.bytes().len()))) {
                Ok((Handled::Done, length)) => taken += length,
                Ok((Handled::Later, _)) => break,
                Err(malformed) => {
                    self.malformed.push(malformed);
                    port.close(link);
                }
            }
        }
        bytes.drain(..taken);
        if !bytes.is_empty() {
            let end = port.ends.get_mut(&link).expect("it is open");
            // A link that is not being read still shows its end.
            end.is_closed |=
                end.inbox.back().is_some_and(|(time, last)| last.is_empty() && *time <= now);
            end.inbox.push_front((time, bytes));
        }
        let is_weighted = self.weight > 1 || taken > 1 << 16;
        if let Some(sender) = self.far_end(party, link, peer).filter(|_| taken > 0) {
            sender.untaken_bytes -= taken;
            if is_weighted {
                self.wake(peer.0, now + US);
            }
        }
        taken > 0
    }
}
