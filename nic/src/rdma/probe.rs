//! A trial of RDMA to a node. Two queue pairs connect without a packet between them, so only a
//! message that comes back shows that the network passes it. These calls block.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_wire::handshake::{Denial, Hello};
use tailrace_wire::limits::KIB;
use tailrace_wire::message::Records;
use tailrace_wire::{Frame, Handled, LinkId, Malformed, Outbox, RequestId, ViewNumber, encode};

use super::{Pools, Settings, meet};
use crate::caller::HELLO_TIMEOUT;
use crate::tls::Stream;
use crate::{Closed, Connection, Links, Receiver, Watch};

const LINK: LinkId = LinkId(0);
/// Enough for a packet of the largest MTU.
const PAYLOAD: &[u8] = &[0; 4 * KIB];

#[derive(Default)]
struct End {
    echoes: bool,
    has_heard: bool,
    closed: Option<Closed>,
}

impl Receiver for End {
    fn frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        if std::mem::replace(&mut self.has_heard, true) {
            return Err(Malformed("a probe of more than one frame"));
        }
        if self.echoes {
            outbox.buffer(link).extend_from_slice(frame.bytes());
        }
        Ok(Handled::Done)
    }

    fn closed(&mut self, _: LinkId, cause: Closed, _: &mut dyn Outbox) {
        self.closed = Some(cause);
    }
}

impl End {
    fn converse(mut self, connection: Connection, timeout: Duration) -> Self {
        let (mut links, mut watch, start) = (Links::default(), Watch::default(), Instant::now());
        links.install(LINK, connection);
        if !self.echoes {
            encode(links.buffer(LINK), ViewNumber(0), &Records { request: RequestId(0) }, PAYLOAD);
        }
        while self.closed.is_none()
            && (self.echoes || !self.has_heard)
            && let Some(left) = timeout.checked_sub(start.elapsed())
        {
            if !(links.deliver(&mut self) | links.flush()) && links.arm() {
                links.watch(&mut watch);
                watch.wait(None, left);
                links.read_sockets(&mut watch);
            }
        }
        self
    }
}

pub(crate) fn call(
    stream: Stream,
    hello: Hello,
    settings: &Settings,
    timeout: Duration,
) -> Result<(), Denial> {
    let connection = meet::call(stream, hello, settings, &Pools::default(), Arc::default())?;
    // It gives up before the other end does, whose hanging up would look like a node's death.
    match End::default().converse(connection, timeout.min(HELLO_TIMEOUT / 2)) {
        End { has_heard: true, .. } => Ok(()),
        End { closed: Some(Closed::Rdma(fault)), .. } => Err(fault.into()),
        End { closed: Some(cause), .. } => Err(Denial::Other(cause.to_string())),
        End { closed: None, .. } => Err(super::Fault::no_answer().into()),
    }
}

pub(crate) fn answer(connection: Connection) {
    End { echoes: true, ..End::default() }.converse(connection, HELLO_TIMEOUT);
}
