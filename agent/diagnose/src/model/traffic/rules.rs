//! The rule that drops some of the queries: a lost one is walked through the rules, as a lost probe
//! is.

use std::net::SocketAddr;

use node53_facts::{Protocol, RulePlace};
use node53_netfilter::{End, Hit, Hook, Layer, Packet};

use super::Ending;
use crate::model::{
    firewall::{Firewall, is_proxy_chain},
    trace::Place,
};

/// Matches that hold for some packets of a flow and not for others.
const BY_CHANCE: [&str; 8] = [
    "statistic",
    "limit",
    "numgen",
    "meta random",
    "jhash",
    "symhash",
    "quota",
    "-m recent",
];
const CANDIDATES_KEPT: usize = 8;

/// The firewall rules that may drop some of the queries, and the one to blame if it is clear.
#[derive(Default)]
pub struct Suspects<'a> {
    pub culprit: Option<Hit<'a>>,
    /// With the culprit among them.
    pub candidates: Vec<Hit<'a>>,
}

fn is_by_chance(hit: &Hit) -> bool {
    hit.trail()
        .any(|rule| BY_CHANCE.iter().any(|word| rule.contains(word)))
}

impl<'a> Firewall<'a> {
    /// How many packets the rule has met since it was loaded, if it counts them.
    pub fn total(&self, rule: &RulePlace) -> Option<u64> {
        self.rules
            .totals
            .iter()
            .find(|(own, _)| own == rule)
            .map(|&(_, packets)| packets)
    }

    /// `is_served_by_node` says that the server's socket is in the node's network, behind its INPUT
    /// rules. `has_witness` says that a rising counter explains the loss too.
    pub fn suspects(
        &self,
        ending: &Ending,
        is_served_by_node: bool,
        has_witness: bool,
    ) -> Suspects<'a> {
        let mut candidates: Vec<Hit> = Vec::new();
        for hit in self
            .on_the_way(ending, is_served_by_node)
            .unwrap_or_default()
        {
            let is_new = candidates
                .iter()
                .all(|known| known.rule_place() != hit.rule_place());
            let may_be_it = !is_proxy_chain(&hit) && (ending.is_on_node() || is_by_chance(&hit));
            if is_new && may_be_it && self.total(&hit.rule_place()) != Some(0) {
                candidates.push(hit);
            }
        }
        candidates.sort_by_key(|hit| !is_by_chance(hit));
        candidates.truncate(CANDIDATES_KEPT);
        let has_dropped = |hit: &&Hit| self.total(&hit.rule_place()).is_some();
        let culprit = match &candidates[..] {
            [_, second, ..] if is_by_chance(second) => None,
            [first, ..] if is_by_chance(first) => {
                Some(first).filter(|hit| ending.is_on_node() || has_dropped(hit))
            }
            [only] if !has_witness => {
                Some(only).filter(|hit| self.total(&hit.rule_place()) >= Some(ending.lost.0.max(1)))
            }
            _ => None,
        };
        Suspects {
            culprit: culprit.cloned(),
            candidates,
        }
    }

    fn on_the_way(&self, ending: &Ending, is_served_by_node: bool) -> Option<Vec<Hit<'a>>> {
        let (row, end) = ending.example?;
        let (client, asked) = (
            SocketAddr::new(row.stream.client?, row.tally.lost_port?),
            row.stream.asked?,
        );
        let in_stack = || {
            self.walk(Packet::new(Protocol::Udp, client.into(), asked))
                .verdict
                .into_hits()
        };
        Some(match (ending.place, end) {
            (Some(Place::OnNode), Some(end)) => {
                let mut found = in_stack();
                found.retain(|hit| hit.packet.is_reply == end.is_reply);
                for server in [Some(asked), row.stream.server].into_iter().flatten() {
                    let (source, destination) = if end.is_reply {
                        (server, client)
                    } else {
                        (client, server)
                    };
                    let mut packet = Packet::new(Protocol::Udp, source.into(), destination);
                    packet.is_reply = end.is_reply;
                    found.extend(self.between_links(packet, end.at.link, ending));
                }
                found
            }
            (Some(Place::LeftNode), Some(end)) => self.around_tunnel(end.at.link)?,
            (Some(Place::AtServer), _) if !is_served_by_node => Vec::new(),
            _ => in_stack(),
        })
    }

    fn between_links(&self, mut packet: Packet<'a>, last: u32, ending: &Ending) -> Vec<Hit<'a>> {
        let (network, node) = (self.network, self.node(packet.ipv6));
        let Some(last) = network.link_at(last) else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for next in ending
            .next
            .iter()
            .filter_map(|&next| network.link_at(next))
            .take(4)
        {
            (packet.input, packet.output) = (Some(last.name.as_str()), Some(next.name.as_str()));
            let bridge = next.master.and_then(|master| network.link_at(master));
            let devices = [
                (Some(last), Hook::Ingress),
                (bridge, Hook::Egress),
                (Some(next), Hook::Egress),
            ];
            let devices = devices
                .into_iter()
                .filter_map(|(link, hook)| Some((Layer::Device(link?.name.as_str()), hook)));
            let in_bridge = [
                Hook::Prerouting,
                Hook::Input,
                Hook::Forward,
                Hook::Output,
                Hook::Postrouting,
            ];
            let in_bridge = in_bridge
                .into_iter()
                .filter(|_| last.master.or(next.master).is_some());
            for (layer, hook) in devices.chain(in_bridge.map(|hook| (Layer::Bridge, hook))) {
                found.extend(self.ruleset.at_link(layer, hook, packet, &node).into_hits());
            }
        }
        found
    }

    /// A tunnel's own packets meet the node's OUTPUT and INPUT rules, after the query was last
    /// seen.
    fn around_tunnel(&self, link: u32) -> Option<Vec<Hit<'a>>> {
        let (port, uplink) = (
            self.network.link_at(link)?.tunnel_port?,
            self.network.uplink(false)?,
        );
        let own = uplink.addresses.iter().find(|own| own.addr().is_ipv4())?;
        let neighbour = own.hosts().take(2).find(|&other| other != own.addr());
        let from_here = End {
            address: Some(own.addr()),
            port: None,
        };
        let outgoing =
            neighbour.map(|other| Packet::of_tunnel(from_here, SocketAddr::new(other, port)));
        let incoming = self.tunnel_packet_in(port)?;
        Some(
            outgoing
                .into_iter()
                .chain([incoming])
                .flat_map(|packet| self.walk(packet).verdict.into_hits())
                .collect(),
        )
    }
}
