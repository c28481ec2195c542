//! A host that has not joined, as it will be once it has.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use node53_facts::{Facts, Link, MAIN_TABLE, Route, known::data_planes::PodRoutes};

use super::{Node, Setup};

const USUAL_POD: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 244, 0, 2));

impl Node<'_> {
    /// Whether it has not joined, and has a network to test. An image that is being built may not.
    pub fn is_about_to_join(&self) -> bool {
        !self.is_member()
            && self
                .links()
                .any(|link| link.name != "lo" && link.has_routable_address())
    }

    /// Whether what is installed turns forwarding on at each start. Docker does.
    pub fn will_enable_forwarding(&self) -> bool {
        self.data_plane.enables_forwarding
            || self.facts.distribution().layout().runtime.is_some()
            || self.links().any(|link| link.name == "docker0")
    }

    /// The servers that a DNS pod here will forward to.
    pub fn future_upstreams(&self) -> Vec<IpAddr> {
        let mut servers = self
            .resolver_file()
            .map(|file| file.inherited())
            .unwrap_or_default();
        servers.retain(|&server| super::lookup::can_be_asked(server));
        match self.node_resolver() {
            Some(own) if servers.is_empty() => own.sources().to_vec(),
            _ => servers,
        }
    }

    pub(super) fn may_use_tunnel(&self) -> bool {
        self.data_plane.pod_routes != PodRoutes::Network
    }

    pub(super) fn supposed_pod(&self) -> IpAddr {
        let subnets = self.local_subnets();
        subnets
            .first()
            .and_then(|own| own.hosts().nth(1))
            .unwrap_or(USUAL_POD)
    }

    /// The facts, with the link and the route that the host's first pod will bring.
    pub fn with_supposed_pod(&self) -> Facts {
        let mut facts = self.facts.clone();
        if self.is_member() {
            return facts;
        }
        let bridge = self.cni.as_ref().and_then(Setup::bridge);
        let link = Link {
            index: u32::MAX,
            name: bridge.map_or("cni0", |bridge| &bridge.name).to_owned(),
            up: true,
            ..Link::default()
        };
        facts.network = facts.network.map(|mut network| {
            network.routes.push(Route {
                destination: IpNet::from(self.supposed_pod()),
                gateway: None,
                device: Some(link.index),
                table: MAIN_TABLE,
                discards_as: None,
            });
            network.links.push(link);
            network
        });
        facts
    }
}
