//! Setting a queue pair up over a TCP connection. These calls block, so a core never makes them.
//!
//! ```text
//! caller                          node
//!   Hello, asking for RDMA  ──►
//!                           ◄──   its card, or a denial
//!   its card                ──►
//!                           ◄──   nothing once it is connected, or a denial
//! ```
//!
//! All after the hello have the layout of a `Welcome`, and a card is JSON. So the node spends
//! nothing on RDMA before it has accepted the hello. If these messages have gone by TLS, its session
//! goes on over the queue pair, unless both cards ask for plain text.

use std::io::{self, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_wire::Service;
use tailrace_wire::handshake::{Denial, Hello, Welcome};
use tailrace_wire::limits::KIB;
use zerocopy::IntoBytes;

use super::device::Device;
use super::pair::{Shape, Unpaired};
use super::ports::{Fabric, Gid, MTUS};
use super::verbs::Context;
use super::work::{Address, Route};
use super::{Fault, Pair, Pools, Settings};
use crate::network::Path;
use crate::tls::{Credentials, Stream};
use crate::{Connection, Side, dial};

/// Of a card or a denial.
const TEXT_BYTES_MAX: usize = 16 * KIB;

/// All that an end must know of the other.
#[derive(Serialize, Deserialize)]
struct Card {
    address: Address,
    gid: Gid,
    mtu: u32,
    needs_global_header: bool,
    traffic_class: Option<u8>,
    depth: u32,
    receive_bytes: u32,
    wants_plaintext: bool,
}

/// A client's link is wide in one direction only, which keeps a node's memory for each small.
fn shape(hello: &Hello, side: Side) -> Shape {
    let (up, down) = match (hello.service(), hello.from()) {
        (Some(Service::Probe), _) => (4 * KIB, KIB / 2),
        (_, Some(_)) => (16 * KIB, 16 * KIB),
        (Some(Service::Shard(_)), None) => (KIB / 2, 4 * KIB),
        (Some(Service::Core(_)), None) => (2 * KIB, 2 * KIB),
        (_, None) => (4 * KIB, KIB / 2),
    };
    match side {
        Side::Calling => Shape { receive_bytes: down, send_bytes: up },
        Side::Answering => Shape { receive_bytes: up, send_bytes: down },
    }
}

struct End {
    queues: Unpaired,
    device: Arc<Device>,
    card: Card,
}

impl End {
    fn new(settings: &Settings, pools: &Pools, local: IpAddr, shape: Shape) -> Result<Self, Fault> {
        let device = Device::open(settings, local)?;
        let queues = Unpaired::new(&device, pools, shape)?;
        let card = Card {
            address: queues.address(),
            gid: device.gid,
            mtu: settings.mtu.unwrap_or(device.port.mtu),
            needs_global_header: device.port.needs_global_header,
            traffic_class: settings.traffic_class,
            depth: queues.depth,
            receive_bytes: shape.receive_bytes as u32,
            wants_plaintext: settings.plaintext == Some(true),
        };
        Ok(Self { queues, device, card })
    }

    fn card(&self) -> String {
        serde_json::to_string(&self.card).expect("it is plain data")
    }

    /// Also says whether the link is to be encrypted.
    fn connect(self, card: &str, has_tls: bool, path: Arc<Path>) -> Result<(Pair, bool), Fault> {
        let is_sound =
            |card: &Card| MTUS.contains(&card.mtu) && card.depth.min(card.receive_bytes) > 0;
        let peer = serde_json::from_str(card).ok().filter(is_sound);
        let peer = peer.ok_or(Fault("the other end's RDMA address makes no sense".into()))?;
        let (own, port) = (&self.card, &self.device.port);
        let is_sealed = has_tls && !(own.wants_plaintext && peer.wants_plaintext);
        let advice = "Set a GID index at each end, of one kind and on one network";
        if !own.gid.suits(&peer.gid) {
            return Err(Fault(format!("{port} {} cannot talk to {}. {advice}", own.gid, peer.gid)));
        }
        let subnet = |card: &Card| card.gid.address.to_bits() >> 64;
        let traffic_class = own.traffic_class.or(peer.traffic_class);
        let route = Route {
            to: peer.address,
            is_global: own.gid.fabric != Fabric::InfiniBand
                || (own.needs_global_header || peer.needs_global_header)
                || traffic_class.is_some()
                || subnet(own) != subnet(&peer),
            gid_index: own.gid.index,
            mtu: own.mtu.min(peer.mtu),
            traffic_class: traffic_class.unwrap_or(0),
        };
        let pair = self.queues.connect(&route, peer.depth, peer.receive_bytes as usize, path);
        pair.map(|pair| (pair, is_sealed)).map_err(|fault| {
            Fault(format!("{port} {} does not reach {}: {fault}. {advice}", own.gid, peer.gid))
        })
    }
}

/// The stream has carried its last message.
fn join(Stream { socket, cipher, .. }: Stream, (mut pair, is_sealed): (Pair, bool)) -> Connection {
    cipher.into_iter().filter(|_| is_sealed).for_each(|cipher| pair.seal_with(cipher));
    Connection::Rdma(socket, Box::new(pair))
}

fn say(stream: &mut Stream, answer: Result<&str, &Denial>) -> io::Result<()> {
    stream.write_all(&Welcome::encode(answer))
}

/// The other end may hang, or hang up, for want of something that TCP does not need.
fn hear(stream: &mut Stream) -> Result<String, Denial> {
    dial::welcome(stream, TEXT_BYTES_MAX).map_err(|error| match error.into() {
        Denial::Absent(cause) => {
            Denial::NoRdma(format!("the other end did not set RDMA up: {cause}"))
        }
        denial => denial,
    })
}

/// Whether this host could make its end of a link.
pub(crate) fn rehearse(settings: &Settings, local: IpAddr, hello: &Hello) -> Result<(), Fault> {
    End::new(settings, &Pools::default(), local, shape(hello, Side::Answering)).map(drop)
}

/// The connection to set a link up over. It gives each later step `step_timeout`.
pub(crate) fn connect(
    address: &str,
    hello: &Hello,
    credentials: &Credentials,
    timeout: Duration,
    step_timeout: Duration,
) -> Result<Stream, Denial> {
    Context::check_host()?;
    let stream = dial::connect(address, hello, credentials, timeout)?;
    stream.socket.set_read_timeout(Some(step_timeout))?;
    Ok(stream)
}

pub(crate) fn call(
    mut stream: Stream,
    hello: Hello,
    settings: &Settings,
    pools: &Pools,
    path: Arc<Path>,
) -> Result<Connection, Denial> {
    let end =
        End::new(settings, pools, stream.socket.local_addr()?.ip(), shape(&hello, Side::Calling))?;
    stream.write_all(hello.by_rdma().as_bytes())?;
    let own = end.card();
    let pair = end.connect(&hear(&mut stream)?, stream.cipher.is_some(), path)?;
    say(&mut stream, Ok(&own))?;
    hear(&mut stream)?;
    Ok(join(stream, pair))
}

/// `settings` is an error on a node that is not to use RDMA. The caller is told of any fault.
pub(crate) fn answer(
    mut stream: Stream,
    hello: &Hello,
    settings: Result<&Settings, Fault>,
    pools: &Pools,
) -> Result<Connection, Denial> {
    let pair = (|| {
        let local = stream.socket.local_addr()?.ip();
        let end = End::new(settings?, pools, local, shape(hello, Side::Answering))?;
        say(&mut stream, Ok(&end.card()))?;
        Ok(end.connect(&hear(&mut stream)?, stream.cipher.is_some(), Arc::default())?)
    })();
    match pair {
        Ok(pair) => say(&mut stream, Ok("")).map(|()| Ok(join(stream, pair)))?,
        Err(Denial::NoRdma(cause)) => {
            let denial = Denial::NoRdma(format!("on node {}, {cause}", hello.to));
            say(&mut stream, Err(&denial)).map(|()| Err(denial))?
        }
        Err(denial) => Err(denial),
    }
}
