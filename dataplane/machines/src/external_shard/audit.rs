//! Reading all of an external store's pages, for `tailrace verify`. There is no second copy to
//! repair from.

use crc_fast::{CrcAlgorithm, Digest};
use tailrace_wire::message::{Refused, Verified, Verify};
use tailrace_wire::record::Records;
use tailrace_wire::{LinkId, Outbox, Refusal};

use super::archive::Archive;
use super::cursor::{Cursor, Read};
use crate::subscriber_set::VIEW;
use crate::trims::Trims;

pub(super) struct Verification {
    pub link: LinkId,
    cursor: Cursor,
    /// So far. Only live records count.
    answer: Verified,
    digest: Digest,
}

impl Verification {
    pub fn new(link: LinkId, Verify { request, until }: Verify) -> Self {
        let (answer, digest) =
            (Verified { request, ..Verified::default() }, Digest::new(CrcAlgorithm::Crc64Nvme));
        Self { link, cursor: Cursor::thorough(until), answer, digest }
    }

    pub fn tell(&self, outbox: &mut dyn Outbox) {
        outbox.send(
            self.link,
            VIEW,
            &Verified { checksum: self.digest.finalize(), ..self.answer },
            &[],
        );
    }

    /// Returns whether it did anything, or `None` once it is over.
    pub fn poll(
        &mut self,
        archive: Option<&mut Archive>,
        trims: &Trims,
        outbox: &mut dyn Outbox,
    ) -> Option<bool> {
        let mut records = Vec::new();
        let refusal = match archive.map(|archive| self.cursor.read(archive, &mut records)) {
            Some(Read::Moved(bytes)) => {
                self.sum(&records, trims);
                self.answer.read_bytes += bytes as u64;
                return Some(true);
            }
            Some(Read::Lost(_)) => return Some(true),
            Some(Read::Waiting | Read::AtEnd) => return Some(false),
            Some(Read::Done) => None,
            Some(Read::Damaged) => Some(Refusal::Damaged),
            None => Some(Refusal::Behind),
        };
        self.answer.done = refusal.is_none().into();
        self.tell(outbox);
        if let Some(refusal) = refusal {
            let refused = Refused { request: self.answer.request, code: refusal.code() };
            outbox.send(self.link, VIEW, &refused, &[]);
        }
        None
    }

    fn sum(&mut self, records: &[u8], trims: &Trims) {
        for record in Records(records).flatten() {
            if record.header.offset >= trims.before(record.header.stream) {
                self.digest.update(record.bytes());
                self.answer.records += 1;
            }
        }
    }
}
