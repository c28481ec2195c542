use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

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

    pub fn link_at(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }
}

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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub destination: IpNet,
    pub gateway: Option<IpAddr>,
    /// `None` for a route that discards packets.
    pub device: Option<u32>,
    pub table: u32,
}
