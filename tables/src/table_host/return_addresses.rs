//! The links of the clients that take answers to forwarded lookups.

use std::collections::BTreeMap;

use tailrace_tables_session::ReturnAddress;
use tailrace_wire::LinkId;

#[derive(Default)]
pub(super) struct ReturnAddresses {
    links: BTreeMap<ReturnAddress, LinkId>,
    /// A link has one at most.
    by_link: BTreeMap<LinkId, ReturnAddress>,
}

impl ReturnAddresses {
    /// A client's later link takes the place of its earlier one.
    pub fn add(&mut self, address: ReturnAddress, link: LinkId) {
        if self.link(address) > Some(link) {
            return;
        }
        self.handle_close(link);
        if let Some(earlier) = self.links.insert(address, link) {
            self.by_link.remove(&earlier);
        }
        self.by_link.insert(link, address);
    }

    pub fn handle_close(&mut self, link: LinkId) {
        if let Some(address) = self.by_link.remove(&link) {
            self.links.remove(&address);
        }
    }

    #[inline]
    pub fn link(&self, address: ReturnAddress) -> Option<LinkId> {
        self.links.get(&address).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_word_on_an_earlier_link_leaves_the_address_with_the_later() {
        let (mut addresses, address) = (ReturnAddresses::default(), ReturnAddress(7));
        [2, 3, 1].into_iter().for_each(|link| addresses.add(address, LinkId(link)));
        [1, 2].into_iter().for_each(|link| addresses.handle_close(LinkId(link)));
        assert_eq!(addresses.link(address), Some(LinkId(3)));
    }
}
