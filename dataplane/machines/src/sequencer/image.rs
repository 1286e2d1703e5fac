//! A source's ledger on its way to a member, while every append waits.
//!
//! The image goes in *parts*: the ledger's head, and then a few frames at a time. The source makes
//! a part when the link has room, and the member applies it when it is whole. So the two work side
//! by side, and neither has to find memory for a second copy of the unfreed entries.

use tailrace_ssd::{Cut, Location};
use tailrace_wire::control::Holding;
use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::message::Image;
use tailrace_wire::{Frame, LinkId, Malformed, Message, Outbox, ViewNumber};

use super::checkpoint::{self, Bookmark, Saved};
use super::ledger::Ledger;

/// A part may be larger than a message: the head has no bound but the image's.
const MESSAGE_BYTES: usize = 256 * KIB;
const BACKLOG_BYTES_MAX: usize = 256 * KIB;
/// Far more than a full window, and the outcomes that every writer may have, come to.
const IMAGE_BYTES_MAX: usize = 2048 * MIB;

/// The images that a source is sending, at most one on each link.
#[derive(Default)]
pub(super) struct Transfers(Vec<Sending>);

impl Transfers {
    pub fn begin(&mut self, link: LinkId, view: ViewNumber) {
        self.end(link);
        self.0.push(Sending::new(link, view));
    }

    pub fn end(&mut self, link: LinkId) {
        self.0.retain(|sending| sending.link != link);
    }

    pub fn end_all(&mut self) {
        self.0.clear();
    }

    /// The ledger has been replaced.
    pub fn start_again(&mut self) {
        self.0.iter_mut().for_each(Sending::start_again);
    }

    /// Returns whether it sent anything.
    pub fn poll(&mut self, ledger: &Ledger, part_bytes: usize, outbox: &mut dyn Outbox) -> bool {
        let mut has_sent = false;
        self.0.retain_mut(|sending| {
            has_sent |= sending.poll(ledger, part_bytes, outbox);
            !sending.is_done()
        });
        has_sent
    }
}

struct Sending {
    link: LinkId,
    /// The view that is being installed, which the image's own frames bear too.
    view: ViewNumber,
    /// `None` if the next part is the head.
    bookmark: Option<Bookmark>,
    head: Image,
    part: Vec<u8>,
}

impl Sending {
    fn new(link: LinkId, view: ViewNumber) -> Self {
        Self { link, view, bookmark: None, head: Image::default(), part: Vec::new() }
    }

    /// The ledger has been replaced. Between two calls of `poll` it may change in no other way.
    fn start_again(&mut self) {
        self.bookmark = None;
    }

    fn is_done(&self) -> bool {
        self.head.is_last != 0 && self.head.bytes_left == 0
    }

    /// Returns whether it sent anything.
    fn poll(&mut self, ledger: &Ledger, part_bytes: usize, outbox: &mut dyn Outbox) -> bool {
        if outbox.backlog_bytes(self.link) >= BACKLOG_BYTES_MAX {
            return false;
        }
        if self.head.bytes_left == 0 {
            self.make_part(ledger, part_bytes);
        }
        let left = &self.part[self.part.len() - self.head.bytes_left as usize..];
        let piece = &left[..left.len().min(MESSAGE_BYTES)];
        self.head.bytes_left -= piece.len() as u64;
        outbox.send(self.link, self.view, &self.head, piece);
        true
    }

    fn make_part(&mut self, ledger: &Ledger, part_bytes: usize) {
        let (is_first, part) = (self.bookmark.is_none(), &mut self.part);
        part.clear();
        if is_first {
            checkpoint::save_head(ledger, self.view, Holding::Whole, part);
        }
        let bookmark = self.bookmark.get_or_insert_default();
        let is_last = bookmark.save_frames(ledger, self.view, Cut::ALL, part, part_bytes);
        let bytes_left = part.len() as u64;
        self.head = Image { bytes_left, is_first: is_first.into(), is_last: is_last.into() };
    }
}

#[derive(Default)]
pub(super) struct Receiving {
    ledger: Option<Ledger>,
    part: Vec<u8>,
    received_bytes: usize,
}

impl Receiving {
    /// Returns the ledger, once it is whole.
    pub fn handle_frame(&mut self, frame: Frame) -> Result<Option<Ledger>, Malformed> {
        if frame.kind != Image::KIND {
            return Err(Malformed("a message that is no part of an image"));
        }
        let (Image { bytes_left, is_first, is_last }, mut part) = frame.split()?;
        self.received_bytes += part.len();
        if self.received_bytes > IMAGE_BYTES_MAX {
            return Err(Malformed("an image past the size limit"));
        }
        if bytes_left > 0 || !self.part.is_empty() {
            self.part.extend_from_slice(part);
            part = &self.part;
        }
        if bytes_left > 0 {
            return Ok(None);
        }
        // After an error there is no ledger, so that nothing is built on half of a part.
        let ledger = match self.ledger.take() {
            _ if is_first != 0 => Saved::from_image(part)?.ledger,
            Some(mut ledger) => {
                checkpoint::replay(&mut ledger, frame.view, Location::default(), part)
                    .map(|()| ledger)?
            }
            None => return Err(Malformed("an image without its head")),
        };
        self.part.clear();
        self.ledger = Some(ledger);
        Ok(self.ledger.take_if(|_| is_last != 0))
    }
}

#[cfg(test)]
mod tests {
    use tailrace_wire::catalog::Amendment;
    use tailrace_wire::message::Span;
    use tailrace_wire::record::{Draft, EntryRange, encode_entry};
    use tailrace_wire::{Action, EntryNumber, Frames, MemoryOutbox, Opening, StreamId, WriterId};
    use zerocopy::IntoBytes;

    use super::*;

    const VIEW: ViewNumber = ViewNumber(7);

    /// Its first entry is freed, its last is pending, and the rest are ordered.
    fn ledger(entries: u64, value: &[u8]) -> Ledger {
        let (mut ledger, stream, writer) = (Ledger::default(), StreamId(1), WriterId(1));
        let order = |ledger: &mut Ledger, action: Action| {
            let (head, mut payload) = (ledger.head(), Vec::new());
            let order =
                action.encode(head.batch.next(), head.position, head.timestamp, &mut payload);
            ledger.apply(order, &payload, Location::default());
        };
        order(&mut ledger, Action::Amend(stream, Amendment::Create("stream")));
        order(&mut ledger, Action::OpenWriter(writer, Opening::default()));
        let mut entry = Vec::new();
        encode_entry(&mut entry, [Draft::new(stream, None, value)].into_iter(), false);
        for last in (1..=entries).map(EntryNumber) {
            ledger.admit(writer, EntryRange::parse(&entry).unwrap(), Location::default());
            if last.0 < entries {
                order(&mut ledger, Action::Place(Span { writer, last }.as_bytes()));
            }
        }
        (0..3).for_each(|_| ledger.free());
        ledger
    }

    /// Takes one message across.
    fn step(from: &Ledger, sending: &mut Sending, receiving: &mut Receiving) -> Option<Vec<u8>> {
        let mut outbox = MemoryOutbox::default();
        assert!(sending.poll(from, 1, &mut outbox));
        let frame = Frames(outbox.buffer(sending.link)).next().unwrap().unwrap();
        let whole = receiving.handle_frame(frame).unwrap();
        assert_eq!(whole.is_some(), sending.is_done());
        whole.as_ref().map(image)
    }

    fn image(ledger: &Ledger) -> Vec<u8> {
        checkpoint::save(ledger, VIEW, Holding::Whole, Cut::ALL)
    }

    #[test]
    fn a_member_gets_one_whole_ledger_wherever_the_source_replaces_its_own() {
        let (old, new) = (ledger(3, &vec![1; MESSAGE_BYTES]), ledger(4, b"new"));
        let mut got_old = Vec::new();
        for messages in 0..8 {
            let (mut sending, mut receiving) =
                (Sending::new(LinkId(1), VIEW), Receiving::default());
            let early = (0..messages).find_map(|_| step(&old, &mut sending, &mut receiving));
            sending.start_again();
            let whole =
                early.or_else(|| (0..20).find_map(|_| step(&new, &mut sending, &mut receiving)));
            let is_old = whole == Some(image(&old));
            assert!(is_old || whole == Some(image(&new)), "after {messages} messages");
            got_old.push(is_old);
        }
        // The old one stands once its last part has begun.
        assert_eq!(got_old, [false, false, false, false, false, true, true, true]);
    }
}
