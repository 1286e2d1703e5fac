//! Choosing a device, a port and a GID from what a host has. There is no I/O in it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::Fault;

pub const MTUS: [u32; 5] = [256, 512, 1024, 2048, 4096];

/// What is left out is chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub device: Option<String>,
    pub port: Option<u8>,
    pub gid_index: Option<u8>,
    pub mtu: Option<u32>,
    pub traffic_class: Option<u8>,
    /// Leaves a link unencrypted in spite of credentials, if its other end asks for that too.
    pub plaintext: Option<bool>,
}

impl Settings {
    /// These, with `defaults` for what they leave out.
    pub fn or(self, defaults: Self) -> Self {
        Self {
            device: self.device.or(defaults.device),
            port: self.port.or(defaults.port),
            gid_index: self.gid_index.or(defaults.gid_index),
            mtu: self.mtu.or(defaults.mtu),
            traffic_class: self.traffic_class.or(defaults.traffic_class),
            plaintext: self.plaintext.or(defaults.plaintext),
        }
    }

    pub fn check(&self) -> Result<(), Fault> {
        match self.mtu.filter(|mtu| !MTUS.contains(mtu)) {
            Some(mtu) => Err(Fault(format!("an RDMA MTU is one of {MTUS:?}, not {mtu}"))),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fabric {
    InfiniBand,
    RoceV1,
    RoceV2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    pub fabric: Fabric,
}

impl Gid {
    /// Whether packets can pass between the two.
    pub fn suits(&self, other: &Self) -> bool {
        let is_v4 = |gid: &Self| gid.address.to_canonical().is_ipv4();
        self.fabric == other.fabric
            && (self.fabric != Fabric::RoceV2 || is_v4(self) == is_v4(other))
    }

    /// Lower is better. Link-local addresses and RoCE v1 cross no router.
    fn rank(&self, local: IpAddr) -> u8 {
        let address = self.address.to_canonical();
        match self.fabric {
            Fabric::RoceV2 if address == local.to_canonical() => 0,
            Fabric::InfiniBand => 1,
            Fabric::RoceV2 if address.is_ipv4() => 2,
            Fabric::RoceV2 if !self.address.is_unicast_link_local() => 3,
            Fabric::RoceV2 => 4,
            Fabric::RoceV1 => 5,
        }
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fabric = match self.fabric {
            Fabric::InfiniBand => "InfiniBand",
            Fabric::RoceV1 => "RoCE v1",
            Fabric::RoceV2 => "RoCE v2",
        };
        write!(formatter, "GID {} ({}, {fabric})", self.index, self.address.to_canonical())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub device: String,
    pub number: u8,
    pub is_active: bool,
    pub lid: u16,
    pub mtu: u32,
    pub needs_global_header: bool,
    pub gids: Vec<Gid>,
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} port {}", self.device, self.number)
    }
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// The best that `settings` allow, for a link whose TCP connection has the address `local`.
pub fn choose<'a>(
    ports: &'a [Port],
    settings: &Settings,
    local: IpAddr,
) -> Result<(&'a Port, Gid), Fault> {
    settings.check()?;
    let named = ports.iter().filter(|port| {
        settings.device.as_ref().is_none_or(|device| *device == port.device)
            && settings.port.is_none_or(|number| number == port.number)
    });
    let active = named.clone().filter(|port| port.is_active);
    let gids = active.clone().flat_map(|port| port.gids.iter().map(move |&gid| (port, gid)));
    let allowed =
        gids.clone().filter(|(_, gid)| settings.gid_index.is_none_or(|at| at == gid.index));

    Err(Fault(match (allowed.min_by_key(|(_, gid)| gid.rank(local)), settings.gid_index) {
        (Some((port, gid)), _) if settings.mtu.is_none_or(|mtu| mtu <= port.mtu) => {
            return Ok((port, gid));
        }
        (Some((port, _)), _) => format!(
            "the RDMA MTU of {port} is only {}. Leave the MTU unset, or raise the interface's",
            port.mtu
        ),
        _ if named.clone().next().is_none() => format!(
            "no RDMA port has the device name and port number that are set. Leave them unset, or \
             choose from: {}",
            list(ports.iter())
        ),
        _ if active.clone().next().is_none() => format!(
            "RDMA is down on {}. Check the cable, the interface, and on InfiniBand the subnet manager",
            list(named)
        ),
        (None, Some(index)) => format!(
            "no RDMA port has a GID at index {index}. Leave the index unset, or choose from: {}",
            list(gids.map(|(port, gid)| format!("{port} {gid}")))
        ),
        (None, None) => {
            format!("there is no GID on {}. Give its interface an IP address", list(active))
        }
    }))
}
