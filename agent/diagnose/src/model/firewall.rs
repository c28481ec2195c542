//! What the node's rules do with a probe, and whose rule it is that stops it.

use std::net::{IpAddr, SocketAddr};

use node53_facts::{
    Facts, IPV4_BRIDGE_FILTER, IPV6_BRIDGE_FILTER, Network, Probe, Rules,
    known::data_planes::{DataPlane, POLICY_CHAINS, POLICY_COMMENTS, POLICY_TABLES},
};
use node53_netfilter::{End, Hit, Hook, Packet, Ruleset, Side, Verdict, Walk};

/// The node's netfilter rules, with the links and routes needed to walk a probe through them.
pub struct Firewall<'a> {
    facts: &'a Facts,
    pub(super) network: &'a Network,
    pub rules: &'a Rules,
    pub ruleset: Ruleset<'a>,
}

/// A lost probe's way through the rules.
pub struct Walked<'a> {
    pub walk: Walk<'a>,
    /// The rules that are sure to stop it, its reply, or the tunnel's packet that carries the
    /// reply.
    pub blocking: Vec<Hit<'a>>,
    /// Those that might.
    pub candidates: Vec<Hit<'a>>,
    /// kube-proxy's refusal of a Service that has no endpoints, which is no firewall.
    pub proxy_refusal: Option<Hit<'a>>,
    /// The Service refused it, and had an endpoint again when the rules were listed.
    pub was_refused_earlier: bool,
}

impl Walked<'_> {
    pub fn is_refused_by_proxy(&self) -> bool {
        self.proxy_refusal.is_some() || self.was_refused_earlier
    }

    pub fn is_translated(&self) -> bool {
        self.walk.requests.iter().any(|request| request.dnat)
    }

    /// Where NAT can send it.
    pub fn receivers(&self) -> Vec<IpAddr> {
        self.walk
            .requests
            .iter()
            .filter_map(|request| request.destination.address)
            .collect()
    }
}

fn is_proxys(hit: &Hit) -> bool {
    hit.table == "kube-proxy" || ["KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES"].contains(&hit.chain)
}

pub fn is_proxy_chain(hit: &Hit) -> bool {
    hit.table == "kube-proxy" || hit.chain.starts_with("KUBE-")
}

/// The namespace and the name of the Service that kube-proxy wrote a rule for. With iptables they
/// start a comment, and with nftables they are in the chain's name:
/// `endpoint-HASH-NAMESPACE/NAME/udp/PORT`.
pub fn service_of<'a>(hit: &Hit<'a>) -> Option<(&'a str, &'a str)> {
    let in_chain = hit
        .chain
        .splitn(3, '-')
        .nth(2)
        .filter(|_| hit.table == "kube-proxy");
    let comments = hit
        .trail()
        .filter_map(|rule| Some(rule.split_once("--comment ")?.1.trim_start_matches('"')));
    let named = |text: &'a str| {
        let (namespace, rest) = text.split([' ', ':', '"']).next()?.split_once('/')?;
        Some((namespace, rest.split('/').next()?))
    };
    in_chain
        .into_iter()
        .chain(comments)
        .find_map(named)
        .filter(|_| is_proxy_chain(hit))
}

pub fn is_policy_chain(hit: &Hit) -> bool {
    POLICY_CHAINS
        .iter()
        .any(|prefix| hit.chain.starts_with(prefix))
        || POLICY_TABLES
            .iter()
            .any(|prefix| hit.table.starts_with(prefix))
        || hit
            .rule
            .is_some_and(|(_, text)| POLICY_COMMENTS.iter().any(|tag| text.contains(tag)))
}

/// The mark that a packet from a link has before netfilter sees it.
fn entry_mark(plane: &DataPlane, rules: &Rules) -> u32 {
    let Some(mark) = plane.tc_mark else { return 0 };
    let is_tested = rules
        .dumps
        .iter()
        .any(|dump| mark.tests.iter().any(|test| dump.text.contains(test)));
    if is_tested { mark.value } else { 0 }
}

impl<'a> Firewall<'a> {
    pub(super) fn new(facts: &'a Facts, plane: &DataPlane) -> Option<Self> {
        let rules = facts.rules.get()?;
        let mut ruleset = Ruleset::index(rules);
        ruleset.entry_mark = entry_mark(plane, rules);
        Some(Self {
            facts,
            network: facts.network.get()?,
            rules,
            ruleset,
        })
    }

    pub(super) fn holds_rules_of(&self, plane: &DataPlane) -> bool {
        let mut chains = plane.policy_shows_in.iter();
        chains.any(|chain| self.ruleset.has_rules_in(None, chain))
    }

    pub(super) fn node(&self, ipv6: bool) -> node53_netfilter::Node<'a> {
        let key = if ipv6 {
            IPV6_BRIDGE_FILTER
        } else {
            IPV4_BRIDGE_FILTER
        };
        let filters_bridges = self
            .facts
            .sysctls
            .get()
            .is_some_and(|sysctls| sysctls.get(key).get() == Some(&1));
        node53_netfilter::Node {
            network: self.network,
            filters_bridges,
        }
    }

    pub(super) fn walk(&self, packet: Packet<'a>) -> Walk<'a> {
        self.ruleset.walk(packet, &self.node(packet.ipv6))
    }

    pub fn walk_probe(&self, probe: &Probe) -> Option<Walk<'a>> {
        Some(self.walk(Packet::new(
            probe.question.protocol,
            End::from(probe.source?),
            probe.question.target,
        )))
    }

    /// `is_virtual` says that the target exists only in rules.
    pub(super) fn follow(&self, probe: &Probe, is_virtual: bool) -> Option<Walked<'a>> {
        let walk = self.walk_probe(probe)?;
        let mut walked = Walked {
            blocking: Vec::new(),
            candidates: Vec::new(),
            proxy_refusal: None,
            was_refused_earlier: false,
            walk,
        };
        walked.add(walked.walk.verdict.clone());
        if let Some(at) = walked.blocking.iter().position(is_proxys) {
            walked.proxy_refusal = Some(walked.blocking.remove(at));
        }
        // Untranslated, a Service's address meets later rules that its real packets never would.
        let is_stranded = is_virtual && !walked.is_translated();
        // What happened outranks what was read: conntrack keeps only a query that has passed every
        // hook.
        let got_through = probe.tracked.get().is_some();
        let got_back = probe.tracked.get().is_some_and(|entry| entry.replied);
        let may_be_it = |hit: &Hit| {
            let is_past = got_through && !hit.packet.is_reply && hit.hook != Hook::Output;
            !(is_proxys(hit) || is_past || (is_stranded && hit.hook != Hook::Prerouting))
        };
        walked.blocking.retain(may_be_it);
        walked.candidates.retain(|hit| {
            may_be_it(hit)
                && (!hit.packet.is_reply
                    || got_back
                    || !got_through
                    || hit.hook == Hook::Prerouting)
        });
        if !is_stranded
            && !got_back
            && let Some(outer) = self.tunnelled_reply(&walked.receivers())
        {
            walked.add(self.walk(outer).verdict);
        }
        Some(walked)
    }

    /// The packet that would carry the reply, if every receiver lies beyond a VXLAN tunnel.
    fn tunnelled_reply(&self, receivers: &[IpAddr]) -> Option<Packet<'a>> {
        let ports: Vec<u16> = receivers
            .iter()
            .map(|&address| self.network.link_to(address)?.tunnel_port)
            .collect::<Option<_>>()?;
        self.tunnel_packet_in(*ports.first()?)
    }

    /// A tunnel's packet from any other node.
    pub(super) fn tunnel_packet_in(&self, port: u16) -> Option<Packet<'a>> {
        let uplink = self.network.uplink(false)?;
        let own = uplink.addresses.iter().find(|own| own.addr().is_ipv4())?;
        let mut outer = Packet::of_tunnel(End::default(), SocketAddr::new(own.addr(), port));
        outer.input = Some(uplink.name.as_str());
        Some(outer)
    }

    /// An unused address next to a pod's, and whether the pod has a link to itself.
    fn stranger_beside(&self, address: IpAddr) -> Option<(IpAddr, bool)> {
        let neighbours = (1..64).map(|flip| match address {
            IpAddr::V4(own) => IpAddr::V4((own.to_bits() ^ u32::from(flip as u8)).into()),
            IpAddr::V6(own) => IpAddr::V6((own.to_bits() ^ flip).into()),
        });
        let mut unused = neighbours.filter(|other| {
            !self.network.is_local(*other)
                && !self
                    .facts
                    .last_known_pods()
                    .iter()
                    .any(|pod| pod.addresses.contains(other))
        });
        let route = self.network.route_to(address);
        let own_link = route
            .is_some_and(|route| route.destination == address.into() && route.gateway.is_none());
        Some((unused.next()?, own_link))
    }

    /// The rule on the way to this drop that picks out the pod on one side, if one does.
    pub fn selector(&self, hit: &Hit<'a>, side: Side, pod: IpAddr) -> Option<&'a str> {
        let (stranger, own_link) = self.stranger_beside(pod)?;
        self.ruleset
            .selector(hit, side, stranger, own_link, &self.node(pod.is_ipv6()))
    }

    /// Whether the same query from a pod that no rule names would get through.
    pub(super) fn lets_a_stranger_through(&self, probe: &Probe) -> Option<bool> {
        let source = probe.source?;
        let (stranger, own_link) = self.stranger_beside(source.ip())?;
        let mut packet = Packet::new(
            probe.question.protocol,
            source.into(),
            probe.question.target,
        );
        packet.input = Some(&self.network.link_to(source.ip())?.name);
        Some(matches!(
            self.walk(packet.with_stranger(Side::Client, stranger, own_link))
                .verdict,
            Verdict::Accepts
        ))
    }
}

impl<'a> Walked<'a> {
    /// For a Service's query that the node refused before NAT. kube-proxy takes that rule away with
    /// the first ready endpoint, so the rules that are left cannot be blamed, unless one of them
    /// refuses too. Without a translation, that takes the kernel's word that a rule was met.
    pub(super) fn allow_for_earlier_refusal(&mut self, met_a_rule: bool) {
        if (self.is_translated() || (met_a_rule && matches!(self.walk.verdict, Verdict::Accepts)))
            && self.blocking.is_empty()
            && !self.candidates.iter().any(Hit::rejects)
        {
            (self.was_refused_earlier, self.candidates) = (true, Vec::new());
        }
    }

    pub(super) fn add(&mut self, verdict: Verdict<'a>) {
        match verdict {
            Verdict::Accepts => {}
            Verdict::Blocks(hits) => self.blocking.extend(hits),
            Verdict::Undecidable(hits) => self.candidates.extend(hits),
        }
    }
}
