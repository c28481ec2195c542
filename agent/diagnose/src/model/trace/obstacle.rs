//! What stops a packet at one step of its way, other than a firewall's rule.
//!
//! A state that stops every such packet is named on sight. A filter or a queue, which may pass
//! them, is named only if the kernel's drop reason or a counter points at it.

use std::net::IpAddr;

use node53_facts::{
    ANY_MAC, CounterKind, Datapath, FdbEntry, Link, LinkState, MAIN_TABLE, Neighbor, Network,
    PolicyRule, Qdisc, Role, Route, RouteQuestion, Routed, TcFilter, known::drops,
};

use super::{
    Ending, Gate, Place, Step,
    ending::leads_away,
    policy::{self, Decision},
    way::Way,
};
use crate::model::Node;

/// What stops a packet at one step of its way, other than a firewall rule.
pub enum Obstacle<'a> {
    LinkDown(&'a Link),
    NoCarrier(&'a Link),
    PortState(&'a Link, &'a str),
    PortLocked(&'a Link),
    /// A pod's link is no port of this bridge, which holds the route to the pod.
    Detached(&'a Link, &'a Link),
    PortsIsolated(&'a Link, &'a Link),
    Route(RouteFault<'a>),
    /// `back` is the link that the route to `source` leads to.
    ReversePath {
        link: &'a Link,
        source: IpAddr,
        back: Option<&'a Link>,
    },
    /// It does not answer ARP or NDP. `link` is `None` inside a pod.
    Unresolved {
        link: Option<&'a Link>,
        address: IpAddr,
    },
    /// With the MAC address that the pod really has.
    WrongNeighbor(&'a Link, &'a Neighbor, &'a str),
    /// A pod's MAC address is pinned to this other port.
    WrongPort(&'a Link, &'a FdbEntry),
    NoTunnelPeer(&'a Link, IpAddr),
    Filters(&'a Link, Vec<&'a TcFilter>),
    Xdp(&'a Link, &'a str),
    Queue(&'a Link, &'a Qdisc),
    /// With the counter that rose, if one did.
    Ipsec(Option<&'a str>),
    /// These links of the node pass it round until its TTL runs out.
    Circle(Vec<&'a Link>),
}

/// A route that discards the packet, or sends it where its receiver is not.
#[derive(Clone, Copy)]
pub struct RouteFault<'a> {
    pub question: RouteQuestion,
    pub answer: &'a Routed,
    /// `None` if no table has a route.
    pub rule: Option<&'a PolicyRule>,
    pub route: Option<&'a Route>,
}

impl RouteFault<'_> {
    pub fn is_by_policy(&self) -> bool {
        self.rule.is_some() && self.route.is_none_or(|route| !route.is_main())
    }
}

impl Obstacle<'_> {
    /// Whether neither a pod, nor its policy, nor another host can have brought it about.
    pub fn is_nodes_doing(&self, node: &Node) -> bool {
        match self {
            // The neighbor may be another node that is off.
            Self::Unresolved { .. } => false,
            Self::NoCarrier(link) => !node.is_pods_link(link.index),
            Self::Filters(link, filters) => filters
                .iter()
                .any(|filter| node.cni_of_filter(link, filter).is_none()),
            Self::Queue(link, _) => node.cni_of_queue(link).is_none(),
            _ => true,
        }
    }

    /// The node looks up a route for a pod's ARP request, as for any packet.
    fn stops_arp(&self) -> bool {
        matches!(self, Self::ReversePath { .. } | Self::Route(_))
    }

    /// Whether it stops every frame, and so keeps a pod from sending at all.
    fn cuts_link(&self) -> bool {
        matches!(
            self,
            Self::LinkDown(_)
                | Self::NoCarrier(_)
                | Self::PortState(..)
                | Self::PortLocked(_)
                | Self::Detached(..)
                | Self::PortsIsolated(..)
        )
    }
}

pub(super) struct Examiner<'m, 'a> {
    pub node: &'m Node<'a>,
    pub network: &'a Network,
    pub datapath: &'a Datapath,
    pub ending: Option<&'m Ending<'a>>,
}

impl<'a> Examiner<'_, 'a> {
    /// The steps that may have stopped the packet, and what did.
    pub fn examine(&self, way: &Way, whole: &[Step]) -> (Vec<Step>, Option<Obstacle<'a>>) {
        let Some(ending) = self.ending else {
            let obstacle = self
                .first(whole, |_| true)
                .or_else(|| self.misrouted(whole));
            return (
                whole.to_vec(),
                obstacle.map(|obstacle| self.behind(obstacle, whole)),
            );
        };
        let role = if ending.is_reply {
            Role::Reply
        } else {
            Role::Query
        };
        let so_far: Vec<Step> = whole
            .iter()
            .copied()
            .filter(|step| step.packet.role == role)
            .collect();
        match ending.place {
            Place::InSender if ending.reason() != Some(drops::NETFILTER) => {
                let waiting = self.unresolved_in(way.probe.question.pod_uid.as_ref());
                let obstacle = self
                    .first(&so_far, |own| {
                        own.cuts_link() || (waiting.is_some() && own.stops_arp())
                    })
                    .or(waiting);
                (
                    if obstacle.is_some() {
                        so_far
                    } else {
                        Vec::new()
                    },
                    obstacle,
                )
            }
            Place::AtServer
                if ending
                    .dropped
                    .is_none_or(|dropped| dropped.packet.role == Role::Reply) =>
            {
                let back = way.first_stretch(Role::Reply);
                let is_waiting = self
                    .unresolved_in(ending.last().and_then(|last| last.pod_uid.as_ref()))
                    .is_some();
                let obstacle = self.first(&back, |own| {
                    own.cuts_link() || (is_waiting && own.stops_arp())
                });
                // The node's own reply is seen on no link until it has passed that link's filters
                // and queue.
                let is_unseen = ending.trace.drops.get().is_none()
                    && ending.last().is_some_and(|last| last.pod_uid.is_none());
                let obstacle =
                    obstacle.or_else(|| self.counted(ending, &back).filter(|_| is_unseen));
                (
                    if is_waiting || is_unseen {
                        back
                    } else {
                        Vec::new()
                    },
                    obstacle,
                )
            }
            Place::OnNode if let Some(links) = &ending.circle => {
                let obstacle = self.misrouted(&so_far);
                (
                    so_far,
                    obstacle.or_else(|| Some(Obstacle::Circle(links.clone()))),
                )
            }
            Place::OnNode => self.on_node(way, ending, so_far),
            Place::LeftNode => (Vec::new(), self.misrouted(&so_far)),
            _ => (Vec::new(), None),
        }
    }

    fn on_node(
        &self,
        way: &Way,
        ending: &Ending<'a>,
        so_far: Vec<Step>,
    ) -> (Vec<Step>, Option<Obstacle<'a>>) {
        let role = if ending.is_reply {
            Role::Reply
        } else {
            Role::Query
        };
        let last = ending.last().filter(|last| last.packet.role == role);
        let suspects = last.map_or_else(|| way.first_stretch(role), |last| way.after(last));
        let is_misaddressed = |obstacle: &Obstacle| {
            matches!(
                obstacle,
                Obstacle::WrongNeighbor(..) | Obstacle::WrongPort(..) | Obstacle::Detached(..)
            )
        };
        let obstacle = match ending.reason() {
            Some(drops::NETFILTER) => None,
            _ => (self.named_by_kernel(ending))
                .or_else(|| self.first(&suspects, |_| true))
                .or_else(|| self.first(&so_far, is_misaddressed))
                .or_else(|| self.counted(ending, &suspects))
                .or_else(|| self.redirected(ending))
                .or_else(|| self.misrouted(&so_far)),
        };
        match obstacle {
            // What stops the question to the neighbor lies further on, or it should not have been
            // asked there.
            Some(obstacle @ (Obstacle::Unresolved { .. } | Obstacle::NoCarrier(_))) => {
                let is_unresolved = matches!(obstacle, Obstacle::Unresolved { .. });
                let deeper = self.behind(obstacle, &so_far);
                (if is_unresolved { so_far } else { suspects }, Some(deeper))
            }
            other => (suspects, other),
        }
    }

    fn behind(&self, obstacle: Obstacle<'a>, steps: &[Step]) -> Obstacle<'a> {
        let is_unresolved = matches!(obstacle, Obstacle::Unresolved { .. });
        let wrong_way = match obstacle {
            Obstacle::Unresolved {
                link: Some(link), ..
            }
            | Obstacle::NoCarrier(link) => self.misrouted_to(steps, |taken| taken == link.index),
            _ => None,
        };
        wrong_way
            .or_else(|| {
                self.first(steps, Obstacle::cuts_link)
                    .filter(|_| is_unresolved)
            })
            .unwrap_or(obstacle)
    }

    fn first(&self, steps: &[Step], fits: impl Fn(&Obstacle<'a>) -> bool) -> Option<Obstacle<'a>> {
        steps.iter().filter_map(|step| self.at(step)).find(fits)
    }

    fn link(&self, index: u32) -> Option<(&'a Link, &'a LinkState)> {
        self.network.link_at(index).zip(self.datapath.link(index))
    }

    fn at(&self, step: &Step) -> Option<Obstacle<'a>> {
        match step.gate {
            Gate::Ingress(index) => {
                let sender = Some(step.packet.source.ip())
                    .filter(|&own| self.node.link_of_pod(own) == Some(index));
                self.down(index).or_else(|| self.detached(sender?))
            }
            Gate::Egress(index) => self.down(index),
            Gate::Port(index) => self.down(index).or_else(|| self.port(index, step)),
            Gate::Bridged { input, output } => {
                let isolated = |index| {
                    self.link(index)
                        .filter(|(_, state)| state.port.as_ref().is_some_and(|port| port.isolated))
                };
                Some(Obstacle::PortsIsolated(
                    isolated(input)?.0,
                    isolated(output)?.0,
                ))
            }
            Gate::Route(question) => self.refused(question),
            Gate::Neighbor { link, address } => self
                .detached(address)
                .or_else(|| self.neighbor(self.network.link_at(link)?, address)),
            Gate::TunnelPeer { link, address } => {
                let (tunnel, state) = self.link(link)?;
                let is_known = self.datapath.unread.is_empty()
                    && self.datapath.neighbor(link, address).is_some();
                (is_known && !state.is_external && self.datapath.remote(link, address).is_none())
                    .then_some(Obstacle::NoTunnelPeer(tunnel, address))
            }
            Gate::BridgeRules { .. } | Gate::TunnelRules { .. } => None,
        }
    }

    fn down(&self, index: u32) -> Option<Obstacle<'a>> {
        let (link, state) = self.link(index)?;
        // A bridge has no carrier while no port forwards, which is the ports' to explain.
        let lacks_carrier = !state.carrier && !link.is_bridge();
        if link.up {
            lacks_carrier.then_some(Obstacle::NoCarrier(link))
        } else {
            Some(Obstacle::LinkDown(link))
        }
    }

    fn detached(&self, pod: IpAddr) -> Option<Obstacle<'a>> {
        let link = self
            .network
            .link_at(self.node.link_of_pod(pod)?)
            .filter(|own| own.is_pair() && own.master.is_none())?;
        let bridge = self.network.link_to(pod).filter(|own| own.is_bridge())?;
        let is_cnis = self.node.cni.as_ref()?.bridge()?.name == bridge.name;
        (is_cnis && !self.node.data_plane.bypasses_forwarding)
            .then_some(Obstacle::Detached(link, bridge))
    }

    fn port(&self, index: u32, step: &Step) -> Option<Obstacle<'a>> {
        let (link, state) = self.link(index)?;
        let port = state.port.as_ref()?;
        if let Some(bridge) = link
            .master
            .and_then(|master| self.network.link_at(master))
            .filter(|bridge| !bridge.up)
        {
            return Some(Obstacle::LinkDown(bridge));
        } else if port.state != "forwarding" {
            return Some(Obstacle::PortState(link, &port.state));
        }
        let (from, to) = (step.packet.source.ip(), step.packet.destination.ip());
        let pinned = |address| {
            let mac = self
                .node
                .pod_link(address)
                .filter(|own| own.peer == Some(index))?
                .mac
                .as_ref()?;
            Some(
                self.datapath
                    .fdb
                    .iter()
                    .find(|entry| entry.is_static && entry.mac == *mac),
            )
        };
        // A locked port admits only the addresses that are known there, and learnt ones are not
        // among the facts.
        let was_dropped_there = self
            .ending
            .and_then(Ending::last)
            .is_none_or(|last| !last.outgoing || last.pod_uid.is_some());
        if port.locked && was_dropped_there && matches!(pinned(from), Some(None)) {
            return Some(Obstacle::PortLocked(link));
        }
        let entry = pinned(to)?.filter(|entry| entry.link != index)?;
        Some(Obstacle::WrongPort(
            self.network.link_at(entry.link)?,
            entry,
        ))
    }

    fn neighbor(&self, link: &'a Link, address: IpAddr) -> Option<Obstacle<'a>> {
        let neighbor = self.datapath.neighbor(link.index, address)?;
        let Some(mac) = &neighbor.mac else {
            // Such a tunnel carries no ARP, so its entries are the CNI's to write.
            let floods = self
                .datapath
                .fdb
                .iter()
                .any(|entry| entry.link == link.index && entry.mac == ANY_MAC);
            let is_static = link.tunnel_port.is_some() && !floods;
            return Some(if is_static {
                Obstacle::NoTunnelPeer(link, address)
            } else {
                Obstacle::Unresolved {
                    link: Some(link),
                    address,
                }
            });
        };
        let own = self.node.pod_link(address)?.mac.as_ref()?;
        (neighbor.permanent && own != mac).then_some(Obstacle::WrongNeighbor(link, neighbor, own))
    }

    fn unresolved_in(&self, pod_uid: Option<&String>) -> Option<Obstacle<'a>> {
        let silent = self.datapath.pod(pod_uid?)?.unresolved.iter();
        let address = *silent.max_by_key(|&&address| self.network.is_local(address))?;
        Some(Obstacle::Unresolved {
            link: None,
            address,
        })
    }

    fn decide(&self, question: &RouteQuestion) -> Option<Decision<'a>> {
        policy::decide(self.network, &self.datapath.policy_rules, question)
    }

    fn fault(
        question: RouteQuestion,
        answer: &'a Routed,
        decision: Option<Decision<'a>>,
    ) -> Obstacle<'a> {
        let (rule, route) = (
            decision.map(|own| own.rule),
            decision.and_then(|own| own.route),
        );
        Obstacle::Route(RouteFault {
            question,
            answer,
            rule,
            route,
        })
    }

    /// The kernel says whether it refuses, and the rules and sysctls say why.
    fn refused(&self, question: RouteQuestion) -> Option<Obstacle<'a>> {
        let answer = self
            .datapath
            .lookup(&question)
            .filter(|answer| matches!(answer, Routed::Refused(_)))?;
        if self.datapath.policy_rules.is_empty()
            || self.node.data_plane.bypasses_forwarding && self.ending.is_none()
        {
            return None;
        }
        let decision = self.decide(&question);
        if self.network.is_local(question.destination)
            || decision.is_some_and(|own| own.link().is_some())
        {
            return self.reverse_path(question, answer, decision);
        }
        // A link that goes down takes its routes with it.
        let is_fallen_uplink = |link: &&Link| {
            !link.up && link.has_routable_address() && (link.kind.is_none() || link.is_pair())
        };
        let is_backstop = |own: Decision| {
            own.route.is_some_and(Route::is_main)
                && self
                    .network
                    .uplink(question.destination.is_ipv6())
                    .is_none()
        };
        let fallen = self
            .network
            .links
            .iter()
            .find(is_fallen_uplink)
            .filter(|_| decision.is_none_or(is_backstop));
        Some(fallen.map_or_else(
            || Self::fault(question, answer, decision),
            Obstacle::LinkDown,
        ))
    }

    fn reverse_path(
        &self,
        question: RouteQuestion,
        answer: &'a Routed,
        forward: Option<Decision>,
    ) -> Option<Obstacle<'a>> {
        let (link, source) = (
            self.network.link_at(question.input?)?,
            question.source.filter(IpAddr::is_ipv4)?,
        );
        let mode = self
            .datapath
            .rp_filter
            .get("all")
            .max(self.datapath.rp_filter.get(&link.name))
            .filter(|&&mode| mode != 0)?;
        let reversed = RouteQuestion {
            source: Some(question.destination),
            destination: source,
            input: forward
                .and_then(|own| own.link())
                .filter(|_| !self.network.is_local(question.destination)),
            mark: 0,
            source_port: question.destination_port,
            destination_port: question.source_port,
            ..question
        };
        let decision = self.decide(&reversed);
        if decision.is_some_and(|own| own.link().is_none()) {
            // Without rp_filter, the reply would meet the same route.
            return Some(Self::fault(reversed, answer, decision));
        }
        let back = decision.and_then(|own| self.network.link_at(own.link()?));
        // On a link without an address, loose mode is as strict.
        let is_strict = *mode == 1 || !link.addresses.iter().any(|own| own.addr().is_ipv4());
        back.is_none_or(|back| is_strict && back.index != link.index)
            .then_some(Obstacle::ReversePath { link, source, back })
    }

    fn misrouted(&self, steps: &[Step]) -> Option<Obstacle<'a>> {
        self.misrouted_to(steps, |link| {
            self.ending.is_none_or(|ending| {
                ending
                    .sightings
                    .iter()
                    .any(|seen| seen.pod_uid.is_none() && seen.outgoing && seen.link == link)
            })
        })
    }

    /// A route away from a pod that is here, into a bridge that leads nowhere, or past the route to
    /// another node.
    fn misrouted_to(&self, steps: &[Step], went_to: impl Fn(u32) -> bool) -> Option<Obstacle<'a>> {
        steps.iter().find_map(|step| {
            let Gate::Route(question) = step.gate else {
                return None;
            };
            let answer @ &Routed::Via { link, .. } = self.datapath.lookup(&question)? else {
                return None;
            };
            let decision = self
                .decide(&question)
                .filter(|own| own.link() == Some(link))?;
            let is_astray = match self
                .node
                .link_of_pod(question.destination)
                .and_then(|own| self.network.link_at(own))
            {
                Some(own) => self.bypasses(own, self.network.link_at(link)?),
                None if self.is_dead_end(self.network.link_at(link)?, question.destination) => true,
                None => decision
                    .route
                    .is_some_and(|route| self.overrides_pod_route(route, question.destination)),
            };
            (is_astray && went_to(link) && !self.node.data_plane.bypasses_forwarding)
                .then(|| Self::fault(question, answer, Some(decision)))
        })
    }

    /// A container or a guest on such a bridge can be an upstream, but then it answers ARP.
    fn is_dead_end(&self, link: &Link, to: IpAddr) -> bool {
        let is_vacant = self
            .datapath
            .neighbor(link.index, to)
            .is_some_and(|neighbor| neighbor.mac.is_none());
        let has_no_carrier = self
            .datapath
            .link(link.index)
            .is_some_and(|state| !state.carrier);
        self.node.is_host_only_bridge(link)
            && !self.node.is_pod_here(to)
            && (is_vacant || has_no_carrier)
    }

    /// A rule's table instead of the main one's route to another node, or a narrower route that
    /// skips the tunnel or the gateway.
    fn overrides_pod_route(&self, taken: &Route, to: IpAddr) -> bool {
        let is_other = |own: &&Route| {
            let is_to_pods =
                own.is_main() && own.gateway.is_some() && own.destination.prefix_len() > 0;
            is_to_pods
                && own.destination.contains(&to)
                && (own.device, own.gateway) != (taken.device, taken.gateway)
        };
        if !taken.is_main() {
            let usual = self.network.route_in(MAIN_TABLE, to).filter(is_other);
            return usual.is_some_and(|usual| !self.node.is_meant_for_pods(taken, usual));
        }
        let is_tunnel = |own: &Route| {
            own.device
                .and_then(|link| self.network.link_at(link))
                .is_some_and(|link| link.tunnel_port.is_some())
        };
        let is_to_one_node = |own: &Route| {
            let cluster = self.node.pod_range_of(to);
            cluster != own.destination
                && cluster.contains(&own.destination)
                && taken.device != own.device
        };
        // Calico routes a borrowed address by itself, past its block's tunnel.
        !self.node.data_plane.hides_policy
            && !is_tunnel(taken)
            && self
                .network
                .routes
                .iter()
                .filter(is_other)
                .any(|own| is_tunnel(own) || is_to_one_node(own))
    }

    /// A program or a switch on the route's link may still deliver to the pod, unless the packet is
    /// seen to end there.
    fn bypasses(&self, pods: &Link, taken: &Link) -> bool {
        let is_switched = pods
            .master
            .and_then(|master| self.network.link_at(master))
            .is_some_and(|master| !master.is_bridge());
        let is_sure = self.ending.is_some() || leads_away(self.node, taken);
        is_sure && !is_switched && pods.index != taken.index && pods.master != Some(taken.index)
    }

    fn filters(&self, index: u32, fits: impl Fn(&TcFilter) -> bool) -> Option<Obstacle<'a>> {
        let (link, state) = self.link(index)?;
        let filters: Vec<&TcFilter> = state.filters.iter().filter(|filter| fits(filter)).collect();
        (!filters.is_empty()).then_some(Obstacle::Filters(link, filters))
    }

    fn queue(&self, index: u32) -> Option<Obstacle<'a>> {
        let (link, state) = self.link(index)?;
        Some(Obstacle::Queue(link, state.qdisc.as_ref()?))
    }

    fn named_by_kernel(&self, ending: &Ending<'a>) -> Option<Obstacle<'a>> {
        let dropped = ending.dropped.filter(|dropped| dropped.pod_uid.is_none())?;
        match dropped.reason.as_str() {
            drops::IPSEC => Some(Obstacle::Ipsec(ipsec_counter(ending))),
            "TC_INGRESS" => self.filters(dropped.link?, |filter| filter.ingress),
            "TC_EGRESS" => self.filters(dropped.link?, |filter| {
                !filter.ingress && filter.parent.is_none()
            }),
            "XDP" => self
                .link(dropped.link?)
                .and_then(|(link, state)| Some(Obstacle::Xdp(link, state.xdp_program.as_ref()?))),
            // A link without a carrier drops what is queued too.
            reason if reason.starts_with("QDISC_") => self
                .down(dropped.link?)
                .or_else(|| self.queue(dropped.link?)),
            _ => None,
        }
    }

    /// Where the kernel names no reason.
    fn counted(&self, ending: &Ending<'a>, suspects: &[Step]) -> Option<Obstacle<'a>> {
        // A tunnel takes IPsec's refusal for a missing route.
        if ending
            .reason()
            .filter(|&reason| reason != "IP_OUTNOROUTES")
            .and_then(drops::meaning)
            .is_some()
        {
            return None;
        }
        let by_link = suspects.iter().find_map(|step| match step.gate {
            Gate::Ingress(link) if ending.counted(CounterKind::Filters(link)) => {
                self.filters(link, |filter| filter.ingress)
            }
            Gate::Egress(link) if ending.counted(CounterKind::Filters(link)) => {
                self.filters(link, |filter| !filter.ingress)
            }
            Gate::Egress(link) => {
                let is_stuck = self.datapath.link(link)?.qdisc.as_ref()?.waiting > 0
                    && ending.dropped.is_none();
                self.queue(link)
                    .filter(|_| is_stuck || ending.counted(CounterKind::Queue(link)))
            }
            _ => None,
        });
        by_link.or_else(|| ipsec_counter(ending).map(|counter| Obstacle::Ipsec(Some(counter))))
    }

    /// A filter that hands the packet to another link drops nothing.
    fn redirected(&self, ending: &Ending<'a>) -> Option<Obstacle<'a>> {
        let role = if ending.is_reply {
            Role::Reply
        } else {
            Role::Query
        };
        let mut on_node = ending
            .sightings
            .iter()
            .filter(|seen| seen.pod_uid.is_none() && seen.packet.role == role);
        on_node.find_map(|seen| {
            if !seen.outgoing {
                return self.filters(seen.link, |filter| filter.ingress && filter.redirects());
            }
            // An egress filter takes it before its own link shows it.
            let headed_for = seen
                .packet
                .tunnel
                .map_or(seen.packet.destination.ip(), |outer| outer.destination);
            let routed = self
                .network
                .link_to(headed_for)
                .filter(|link| link.index != seen.link)?;
            self.filters(routed.index, |filter| !filter.ingress && filter.redirects())
        })
    }
}

fn ipsec_counter<'a>(ending: &Ending<'a>) -> Option<&'a str> {
    ending
        .counters_there()
        .find(|name| drops::reason_of_counter(name) == Some(drops::IPSEC))
}
