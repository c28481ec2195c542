use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub const MAIN_TABLE: u32 = 254;

/// The links and routes of the node's network namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Network {
    pub links: Vec<Link>,
    /// From every table but `local`.
    pub routes: Vec<Route>,
}

impl Network {
    pub fn link(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name)
    }

    pub fn is_local(&self, address: IpAddr) -> bool {
        address.is_loopback()
            || self
                .links
                .iter()
                .flat_map(|link| &link.addresses)
                .any(|own| own.addr() == address)
    }

    /// The longest match in any table, the main one first. Policy rules are not read.
    pub fn route_to(&self, address: IpAddr) -> Option<&Route> {
        let matching = self
            .routes
            .iter()
            .filter(|route| route.destination.contains(&address));
        matching.min_by_key(|route| {
            (
                std::cmp::Reverse(route.destination.prefix_len()),
                route.table != MAIN_TABLE,
            )
        })
    }

    /// The longest match in one table. The kernel lists the lowest metric first.
    pub fn route_in(&self, table: u32, address: IpAddr) -> Option<&Route> {
        let matching = self
            .routes
            .iter()
            .filter(|route| route.table == table && route.destination.contains(&address));
        matching.min_by_key(|route| std::cmp::Reverse(route.destination.prefix_len()))
    }

    pub fn link_to(&self, address: IpAddr) -> Option<&Link> {
        self.link_at(self.route_to(address)?.device?)
    }

    /// The link of the default route.
    pub fn uplink(&self, ipv6: bool) -> Option<&Link> {
        let defaults = self.routes.iter().filter(|route| {
            route.destination.prefix_len() == 0 && route.destination.addr().is_ipv6() == ipv6
        });
        self.link_at(
            defaults
                .min_by_key(|route| route.table != MAIN_TABLE)?
                .device?,
        )
    }

    pub fn link_at(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }
}

/// A network interface with its addresses, as `ip address` lists it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// `bridge`, `veth`, `vxlan` and so on; `None` for hardware.
    pub kind: Option<String>,
    pub up: bool,
    pub mtu: u32,
    pub master: Option<u32>,
    pub addresses: Vec<IpNet>,
    /// For a VXLAN link: its UDP port.
    pub tunnel_port: Option<u16>,
    /// For a bridge's port: whether a frame may leave by the port that it came in at.
    pub hairpin: Option<bool>,
}

impl Link {
    pub fn is_bridge(&self) -> bool {
        self.kind.as_deref() == Some("bridge")
    }

    /// One end of a pair, as pods have.
    pub fn is_pair(&self) -> bool {
        matches!(self.kind.as_deref(), Some("veth" | "netkit"))
    }

    pub fn has_routable_address(&self) -> bool {
        self.addresses
            .iter()
            .any(|own| !matches!(own.addr(), IpAddr::V6(own) if own.is_unicast_link_local()))
    }
}

/// One entry of a kernel routing table, as `ip route` lists it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub destination: IpNet,
    pub gateway: Option<IpAddr>,
    /// `None` for a route that discards packets.
    pub device: Option<u32>,
    pub table: u32,
    /// For a route that discards: `blackhole`, `unreachable` or `prohibit`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub discards_as: Option<String>,
}

impl Route {
    pub fn is_main(&self) -> bool {
        self.table == MAIN_TABLE
    }
}

/// Another node, as its pods' queries arrive here.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub pod_range: IpNet,
    pub link: u32,
    /// The far end of the tunnel, if the link is one.
    pub remote: Option<IpAddr>,
}
