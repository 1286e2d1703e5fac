//! Lookups in three hops: an indexlet passes a lookup of one row on to its tablet, which answers the client.
//!
//! For that the tablet's host has to know the client's link. A client introduces the links that it has anyway, and
//! tells the indexlet which tablets those lead to.

use rustc_hash::FxHashMap;
use tailrace_client_machines::Routes;
use tailrace_wire::{Frame, Level, LinkId, Message, Outbox, ViewNumber, encode, take};

use crate::message::{Introduce, Seek, SeekRow};
use crate::{ReturnAddress, TableId, Tables};

pub(crate) struct Forwarding {
    return_address: ReturnAddress,
    /// The links that have been introduced, and whether their table host has answered.
    introduced: FxHashMap<LinkId, bool>,
}

impl Forwarding {
    pub fn new(return_address: ReturnAddress) -> Self {
        Self { return_address, introduced: FxHashMap::default() }
    }

    pub fn handle_introduced(&mut self, link: LinkId) {
        self.introduced.entry(link).and_modify(|is_known| *is_known = true);
    }

    pub fn handle_rerouted(&mut self, routes: &Routes) {
        self.introduced.retain(|&link, _| routes.is_up(link));
    }

    /// Sends `frame` so that it may be forwarded, if it is a lookup that can be. Returns whether it did.
    #[inline]
    pub fn send(
        &mut self,
        (link, frame): (LinkId, &[u8]),
        table: TableId,
        routes: &mut Routes,
        outbox: &mut dyn Outbox,
    ) -> bool {
        // Two round trips through rings take less time than one hop between nodes.
        let pays = !routes.has_rings() && routes.cluster.level >= Level::FORWARDED_LOOKUPS;
        let frame =
            Frame::parse(frame).ok().flatten().filter(|frame| pays && frame.kind == Seek::KIND);
        let Some(mut range) = frame.map(Frame::body) else { return false };
        let (seek, tablets) =
            (take(&mut range).expect("it was made as one"), self.tablets(table, routes, outbox));
        if tablets != 0 {
            let head = SeekRow { seek, return_address: self.return_address, tablets };
            encode(outbox.buffer(link), ViewNumber(0), &head, range);
        }
        tablets != 0
    }

    /// A bit for each of the table's first tablets whose host knows this client.
    #[inline]
    fn tablets(&mut self, table: TableId, routes: &mut Routes, outbox: &mut dyn Outbox) -> u64 {
        let (cluster, mut known) = (routes.cluster.clone(), 0);
        let tablets = Tables::of(&cluster).get(table).map_or(&[][..], |table| &table.tablets);
        for (bit, tablet) in (0..u64::BITS).zip(tablets) {
            let link = routes.core(tablet.assignment);
            if routes.is_up(link) {
                let introduce = || {
                    let head =
                        Introduce { return_address: self.return_address, ..Introduce::default() };
                    outbox.send(link, ViewNumber(0), &head, &[]);
                    false
                };
                known |= u64::from(*self.introduced.entry(link).or_insert_with(introduce)) << bit;
            }
        }
        known
    }
}
