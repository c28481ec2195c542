//! Brings a walk through the rules into line with what was seen of the packet.

use std::net::SocketAddr;

use node53_facts::{Carrier, Protocol, Question, Role, known::drops};
use node53_netfilter::{End, Hit, Hook, Layer, Packet, Verdict};

use super::{
    Walked,
    firewall::Firewall,
    trace::{Ending, Gate, Place, Step, Traced},
};

impl<'a> Firewall<'a> {
    /// `is_total` says that every one of the sender's probes was lost.
    pub(super) fn refine(&self, walked: &mut Walked<'a>, traced: &Traced<'a>, is_total: bool) {
        for step in &traced.suspects {
            if let Some(verdict) = self.at_step(step, traced.probe.question.protocol) {
                walked.add(verdict);
            }
        }
        walked.blocking.retain(|_| is_total);
        let Some(ending) = &traced.ending else { return };
        walked.blocking.retain(|hit| !was_passed(ending, hit));
        walked
            .candidates
            .retain(|hit| is_where_it_ended(traced, ending, hit));
        if walked.blocking.is_empty() && !walked.is_refused_by_proxy() {
            self.settle_candidates(walked, ending, &traced.probe.question, is_total);
        }
    }

    fn at_step(
        &self,
        &Step {
            gate,
            packet: headers,
        }: &Step,
        protocol: Protocol,
    ) -> Option<Verdict<'a>> {
        let name = |index: Option<u32>| {
            index.map_or(Some(""), |index| {
                Some(self.network.link_at(index)?.name.as_str())
            })
        };
        let mut packet = match headers.tunnel {
            None => Packet::new(protocol, headers.source.into(), headers.destination),
            Some(outer) => {
                let Carrier::Udp(port) = outer.carrier else {
                    return None;
                };
                Packet::of_tunnel(
                    End {
                        address: Some(outer.source),
                        port: None,
                    },
                    SocketAddr::new(outer.destination, port),
                )
            }
        };
        packet.is_reply = headers.role == Role::Reply && headers.tunnel.is_none();
        let (layer, hook, input, output) = match gate {
            Gate::Ingress(link) => (
                Layer::Device(name(Some(link))?),
                Hook::Ingress,
                Some(link),
                None,
            ),
            Gate::Egress(link) => (
                Layer::Device(name(Some(link))?),
                Hook::Egress,
                None,
                Some(link),
            ),
            Gate::BridgeRules {
                hook,
                input,
                output,
            } => (Layer::Bridge, hook, input, output),
            Gate::TunnelRules { input } => {
                packet.input = name(input);
                return Some(self.walk(packet).verdict);
            }
            _ => return None,
        };
        (packet.input, packet.output) = (name(input), name(output));
        Some(
            self.ruleset
                .at_link(layer, hook, packet, &self.node(packet.ipv6)),
        )
    }

    /// A candidate is the cause if it alone counted the probe, or if netfilter dropped it and no
    /// other rule can have.
    fn settle_candidates(
        &self,
        walked: &mut Walked<'a>,
        ending: &Ending,
        asked: &Question,
        is_total: bool,
    ) {
        let is_recounted = self
            .rules
            .counted_for
            .as_ref()
            .is_some_and(|own| own == asked);
        let counted = |hit: &Hit| {
            self.rules
                .counted
                .iter()
                .find(|(rule, _)| *rule == hit.rule_place())
                .map(|&(_, packets)| packets)
        };
        walked
            .candidates
            .retain(|hit| !(is_total && is_recounted && counted(hit) == Some(0)));
        let is_one_rule = |hits: &[&Hit]| {
            hits.first().is_some_and(|first| {
                hits.iter()
                    .all(|hit| hit.rule_place() == first.rule_place())
            })
        };
        let all: Vec<&Hit> = walked.candidates.iter().collect();
        let moved: Vec<&Hit> = all
            .iter()
            .copied()
            .filter(|hit| counted(hit) > Some(0))
            .collect();
        let is_only_one = ending.reason() == Some(drops::NETFILTER)
            && self.rules.are_complete_for(asked)
            && is_one_rule(&all);
        let cause = if is_one_rule(&moved) {
            moved.first()
        } else {
            all.first().filter(|_| is_only_one)
        };
        if let Some(hit) = cause
            .filter(|_| ending.place == Place::OnNode)
            .map(|&hit| hit.clone())
        {
            (walked.blocking, walked.candidates) = (vec![hit], Vec::new());
        }
    }
}

fn is_on_query(hit: &Hit) -> bool {
    // A tunnel's packet carries the query out, and the reply in.
    if hit.packet.expects_reply {
        !hit.packet.is_reply
    } else {
        hit.packet.input == Some("")
    }
}

fn was_passed(ending: &Ending, hit: &Hit) -> bool {
    let arrived_in_pod =
        ending.place == Place::AtServer && ending.last().is_some_and(|last| last.pod_uid.is_some());
    ending.place == Place::BackInSender
        || (is_on_query(hit)
            && (ending.is_reply || arrived_in_pod || ending.place == Place::LeftNode))
}

fn is_where_it_ended(traced: &Traced, ending: &Ending, hit: &Hit) -> bool {
    let is_link_layer = hit.is_link_layer() && !traced.suspects.is_empty();
    match (ending.place, ending.reason()) {
        (Place::OnNode, reason) => {
            let fits = reason.is_none_or(|reason| {
                reason == drops::NETFILTER || drops::meaning(reason).is_none()
            });
            fits && is_on_query(hit) != ending.is_reply
                && traced.obstacle.as_ref().is_none_or(|_| is_link_layer)
        }
        // Without drop reasons, the node's own INPUT and OUTPUT lie between the last sighting and a
        // local server.
        (Place::AtServer, None) if ending.last().is_some_and(|last| last.pod_uid.is_none()) => {
            ending.trace.drops.get().is_none()
        }
        _ => is_link_layer,
    }
}
