//! The node's addresses, routes and bridges, as a rule's matches see them.

use std::net::IpAddr;

use node53_facts::Network;

use super::Packet;

/// What rules can ask about the node.
pub struct Node<'a> {
    pub network: &'a Network,
    /// Whether traffic that stays on one bridge passes the hooks.
    pub filters_bridges: bool,
}

impl<'a> Node<'a> {
    pub(super) fn address_is(&self, address: Option<IpAddr>, kind: &str) -> Option<bool> {
        match kind.to_ascii_lowercase().as_str() {
            "local" => Some(self.network.is_local(address?)),
            "unicast" => Some(!self.network.is_local(address?)),
            "broadcast" | "multicast" | "anycast" => Some(false),
            _ => None,
        }
    }

    pub(super) fn link_to(&self, address: Option<IpAddr>) -> Option<&'a str> {
        if self.network.is_local(address?) {
            Some("lo")
        } else {
            Some(&self.network.link_to(address?)?.name)
        }
    }

    /// Whether a reply to the packet would leave by the link that it came in at; with `loose`, by
    /// any link.
    pub(super) fn has_reverse_path(&self, packet: &Packet, loose: bool) -> Option<bool> {
        let input = packet.input.filter(|name| !name.is_empty())?;
        let Some(source) = packet.source.address else {
            // Another node's packet, which the default route answers.
            return (self.network.uplink(packet.ipv6)?.name == input).then_some(true);
        };
        let back = self.link_to(Some(source));
        // Policy rules are not read, so a second table that leads elsewhere leaves it open.
        let device = self.network.route_to(source).and_then(|route| route.device);
        let mut others = self
            .network
            .routes
            .iter()
            .filter(|route| !route.is_main() && route.destination.contains(&source));
        if others.any(|route| route.device != device && route.destination.prefix_len() > 0) {
            return None;
        }
        Some(if loose {
            back.is_some()
        } else {
            back == Some(input)
        })
    }

    pub(super) fn is_bridged(&self, packet: &Packet) -> Option<bool> {
        let (input, output) = (packet.input?, packet.output?);
        Some(
            input == output
                && self
                    .network
                    .link(input)
                    .is_some_and(|link| link.kind.as_deref() == Some("bridge")),
        )
    }
}
