//! The narrowest rule that lets the pods through, in the terms of whatever owns the firewall.
//! Nothing here flushes or disables anything.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use ipnet::IpNet;
use node53_facts::{
    Backend, Hop, Protocol,
    text::{list, quote},
};
use node53_netfilter::{Hit, Hook, Side};

use crate::{
    detectors::steps::{Placed, netfilter},
    model::{Model, is_policy_chain},
    report::{Affects, Fix, Need, Step},
};

/// What manages a firewall rule, and so in whose terms a fix is written.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Firewalld,
    Ufw,
    NetworkPolicy,
    Plain(Backend),
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Firewalld => f.write_str("firewalld"),
            Self::Ufw => f.write_str("ufw"),
            Self::NetworkPolicy => f.write_str("a NetworkPolicy"),
            Self::Plain(backend) => backend.fmt(f),
        }
    }
}

pub fn owner(model: &Model, hit: &Hit) -> Owner {
    let beside = |prefix| {
        hit.table == "filter"
            && model.firewall.as_ref().is_some_and(|firewall| {
                firewall
                    .ruleset
                    .has_rules_in(Some(hit.dump.backend), prefix)
            })
    };
    // firewalld ends a built-in chain with a catch-all; any other rule there is someone else's.
    let ends_chain = is_catch_all(hit);
    if is_policy_chain(hit) {
        Owner::NetworkPolicy
    } else if hit.table == "firewalld" || (beside("INPUT_ZONES") && ends_chain) {
        Owner::Firewalld
    } else if hit.chain.starts_with("ufw") || (hit.rule.is_none() && beside("ufw")) {
        Owner::Ufw
    } else {
        Owner::Plain(hit.dump.backend)
    }
}

/// A policy, or a rule with no match.
fn is_catch_all(hit: &Hit) -> bool {
    hit.rule
        .is_none_or(|(_, text)| match text.strip_prefix("-A ") {
            Some(rule) => {
                let matches = rule
                    .split(" -j ")
                    .next()
                    .unwrap_or(rule)
                    .split(" -m comment ")
                    .next()
                    .unwrap_or(rule);
                !matches.contains(' ')
            }
            None => ["drop", "reject", "counter drop", "counter reject", "log "]
                .iter()
                .any(|start| text.starts_with(start)),
        })
}

/// The one protocol that a rule stops, if it names only one.
fn sole_protocol(hit: &Hit) -> Option<Protocol> {
    let names = |protocol: &Protocol| {
        let rule = netfilter::text(hit)
            .unwrap_or_default()
            .split(" comment ")
            .next()
            .unwrap_or_default();
        rule.split([' ', ','])
            .any(|word| word == protocol.to_string())
    };
    let named: Vec<Protocol> = [Protocol::Udp, Protocol::Tcp]
        .into_iter()
        .filter(names)
        .collect();
    (named == [hit.packet.protocol]).then_some(hit.packet.protocol)
}

/// One kind of traffic to let through.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Passage {
    is_reply: bool,
    /// `None` for a tunnel's packets, which pass between the nodes, and for kubelet's probes.
    clients: Option<IpNet>,
    port: Option<(Protocol, u16)>,
}

/// With the servers of each passage. A tunnel has none, as a DNS pod may move to any node.
type Openings = BTreeMap<Passage, BTreeSet<IpNet>>;

fn servers(model: &Model, hit: &Hit) -> Vec<IpNet> {
    let server = hit.packet.end(Side::Server);
    let Some(address) = server.address.filter(|_| hit.packet.expects_reply) else {
        return Vec::new();
    };
    let is_pod = |address| model.is_pod_here(address) || model.endpoint_at(address).is_some();
    let range = |address| {
        if is_pod(address) && !model.is_local(address) {
            model.lasting_range_of(address)
        } else {
            address.into()
        }
    };
    // A round takes the DNS pods and the upstreams in turn, and the rule may stop the others too.
    let upstreams: Vec<_> = model
        .path
        .on(Hop::Upstream)
        .map(|target| target.address.ip())
        .collect();
    let fellows = match server.port {
        Some(53) if model.endpoint_at(address).is_some() => {
            model.endpoints.iter().map(|own| own.address.ip()).collect()
        }
        Some(53) if upstreams.contains(&address) => upstreams,
        _ => Vec::new(),
    };
    [address]
        .into_iter()
        .chain(fellows)
        .filter(|own| own.is_ipv4() == address.is_ipv4())
        .map(range)
        .collect()
}

fn passages(model: &Model, hit: &Hit) -> Vec<Passage> {
    let packet = &hit.packet;
    let (client, server) = (packet.end(Side::Client), packet.end(Side::Server));
    let is_kubelets = server.port != Some(53)
        && client
            .address
            .is_some_and(|address| model.is_local(address))
        && server
            .address
            .is_some_and(|address| model.is_pod_here(address));
    let clients = client
        .address
        .filter(|_| packet.expects_reply && !is_kubelets)
        .map(|own| model.pod_range_of(own));
    let ports = match (server.port, sole_protocol(hit)) {
        (Some(53), None) => vec![Some((Protocol::Udp, 53)), Some((Protocol::Tcp, 53))],
        (port, _) => vec![port.map(|port| (packet.protocol, port))],
    };
    // A rule that names no port may stop the replies too.
    let ways = if hit.hook == Hook::Forward && !hit.names_a_port() {
        vec![false, true]
    } else {
        vec![packet.is_reply]
    };
    ways.into_iter()
        .flat_map(|is_reply| {
            ports.iter().map(move |&port| Passage {
                is_reply,
                clients,
                port,
            })
        })
        .collect()
}

/// A blocking rule, and all that has to get past it.
struct Block<'h, 'a> {
    hit: &'h Hit<'a>,
    owner: Owner,
    openings: Openings,
}

/// From the bottom up, so that one insertion does not move the place of the next.
fn blocks<'h, 'a>(model: &Model, hits: &[&'h Hit<'a>]) -> Vec<Block<'h, 'a>> {
    let mut blocks: Vec<Block> = Vec::new();
    for &hit in hits {
        let is_same = |block: &Block| {
            block.hit.place() == hit.place() && block.hit.packet.ipv6 == hit.packet.ipv6
        };
        let index = blocks.iter().position(is_same).unwrap_or(blocks.len());
        if index == blocks.len() {
            blocks.push(Block {
                hit,
                owner: owner(model, hit),
                openings: Openings::new(),
            });
        }
        for passage in passages(model, hit) {
            blocks[index]
                .openings
                .entry(passage)
                .or_default()
                .extend(servers(model, hit));
        }
    }
    for servers in blocks
        .iter_mut()
        .flat_map(|block| block.openings.values_mut())
    {
        *servers = IpNet::aggregate(&Vec::from_iter(servers.iter().copied()))
            .into_iter()
            .collect();
    }
    blocks.sort_by_key(|block| {
        std::cmp::Reverse(block.hit.rule.map_or(usize::MAX, |(position, _)| position))
    });
    blocks
}

/// ARP meets such a rule too, so letting the pods' addresses through is not enough.
fn has_to_go(block: &Block) -> bool {
    block.hit.is_link_layer() && !block.hit.names_a_port()
}

/// firewalld's rules for forwarded traffic take a reload, which can drop kube-proxy's and the
/// CNI's.
fn needs_trusted_zone(block: &Block) -> bool {
    block.owner == Owner::Firewalld && block.hit.hook != Hook::Input
}

pub fn fixes(model: &Model, hits: &[&Hit]) -> Vec<Fix> {
    let (by_policy, blocks): (Vec<Block>, Vec<Block>) = blocks(model, hits)
        .into_iter()
        .partition(|block| block.owner == Owner::NetworkPolicy);
    let policy = (!by_policy.is_empty()).then(|| {
        Fix::new(
            Affects::Cluster,
            "allow this traffic in the NetworkPolicy that selects the pod",
        )
        .read("kubectl get networkpolicies -A")
    });
    [
        narrow_fix(model, &blocks),
        fix_for_all_traffic(model, blocks),
        policy,
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A rule that drops a share shows on one hop first, and drops that share on each hop that meets
/// it.
pub fn fixes_on_every_hop<'a>(model: &Model<'a>, lossy: &Hit<'a>) -> Vec<Fix> {
    let flows = model
        .path
        .targets
        .iter()
        .flat_map(|target| target.counted());
    let walks = flows.filter_map(|flow| model.firewall.as_ref()?.walk_probe(flow.probes.first()?));
    let met: Vec<Hit> = walks
        .flat_map(|walk| walk.verdict.into_hits())
        .filter(|hit| hit.rule_place() == lossy.rule_place())
        .collect();
    fixes(model, &[lossy].into_iter().chain(&met).collect::<Vec<_>>())
}

fn narrow_fix(model: &Model, blocks: &[Block]) -> Option<Fix> {
    let (summary, reach) = if blocks.iter().any(has_to_go) {
        ("lift the rule", " All else that it stops passes too.")
    } else if blocks.iter().any(needs_trusted_zone) {
        (
            "put the pods' range in the zone trusted",
            " All of the pods' traffic passes: a narrower rule takes a reload.",
        )
    } else if blocks
        .iter()
        .flat_map(|block| block.openings.keys())
        .any(|passage| passage.clients.is_none())
    {
        (
            "let through the port that cluster DNS needs",
            " The port opens to every source: narrow that to your nodes.",
        )
    } else {
        ("let through what cluster DNS needs, and nothing else", "")
    };
    opening(model, blocks, summary, reach)
}

/// A firewall that forwards nothing stops all of the pods' other traffic too.
fn fix_for_all_traffic(model: &Model, mut blocks: Vec<Block>) -> Option<Fix> {
    let stops_all = |block: &Block| {
        block.hit.hook == Hook::Forward && is_catch_all(block.hit) && !has_to_go(block)
    };
    if !blocks.iter().any(stops_all) || blocks.iter().any(needs_trusted_zone) {
        return None;
    }
    for block in blocks.iter_mut().filter(|block| stops_all(block)) {
        let passages = block
            .openings
            .keys()
            .filter(|passage| passage.clients.is_some());
        block.openings = passages
            .map(|&passage| {
                (
                    Passage {
                        port: None,
                        ..passage
                    },
                    BTreeSet::new(),
                )
            })
            .collect();
    }
    let summary = "let all of the pods' traffic through, since the same rule stops the rest of it";
    opening(
        model,
        &blocks,
        summary,
        " Pods then reach whatever this node does.",
    )
}

fn opening(model: &Model, blocks: &[Block], summary: &str, reach: &str) -> Option<Fix> {
    let (facts, trusts_pods) = (model.facts, blocks.iter().any(needs_trusted_zone));
    let (mut now, mut at_boot, mut is_lasting) = (Vec::new(), Vec::new(), true);
    for block in blocks {
        match block.owner {
            _ if has_to_go(block) => {
                now.push(lift(block.hit));
                is_lasting = false;
            }
            Owner::Firewalld => {
                now.extend(each_server(block).flat_map(|(passage, server)| {
                    firewalld(block.hit, passage, server, trusts_pods)
                }))
            }
            Owner::Ufw => now.extend(
                each_server(block).filter_map(|(passage, server)| ufw(block.hit, passage, server)),
            ),
            Owner::Plain(_) | Owner::NetworkPolicy => {
                let (steps, edit) = plain(model, block);
                is_lasting &= edit.is_some();
                now.extend(steps);
                at_boot.extend(edit.map(|edit| edit.on_system_files(facts)));
            }
        }
    }
    let owners = list(blocks.iter().map(|block| block.owner));
    let lasts = if is_lasting {
        ""
    } else {
        " It lasts until the rules are loaded again: change whatever loads them too."
    };
    let risk = format!("This overrides a rule that somebody set in {owners}.{reach}{lasts}");
    let steps = now
        .into_iter()
        .map(|step| step.in_node(facts))
        .chain(at_boot);
    Some(Fix::new(Affects::Node, summary).run_all(steps).risk(risk))
        .filter(|fix| !fix.commands.is_empty())
}

fn each_server<'b>(block: &'b Block) -> impl Iterator<Item = (Passage, Option<IpNet>)> + 'b {
    block.openings.iter().flat_map(|(&passage, servers)| {
        let any = servers.is_empty().then_some(None);
        servers
            .iter()
            .copied()
            .map(Some)
            .chain(any)
            .map(move |server| (passage, server))
    })
}

/// The firewalld zone that a packet for this host came in by. It need not be the default one.
fn zone_of<'a>(hit: &Hit<'a>) -> Option<&'a str> {
    let words = hit.trail().flat_map(|rule| rule.split(' '));
    let mut chains =
        words.filter_map(|word| word.trim_start_matches("filter_").strip_prefix("IN_"));
    chains.find(|name| !name.starts_with("policy_"))
}

/// Each change is made twice, and not reloaded.
fn firewalld(hit: &Hit, passage: Passage, server: Option<IpNet>, trusts_pods: bool) -> Vec<Step> {
    let (zone, change) = match (passage.clients, passage.port) {
        (Some(pods), Some((protocol, port))) if !trusts_pods => {
            let family = if pods.addr().is_ipv6() {
                "ipv6"
            } else {
                "ipv4"
            };
            let to = server.map_or(String::new(), |server| {
                format!(" destination address={server}")
            });
            let rule = format!(
                "rule family={family} source address={pods}{to} port port={port} \
                 protocol={protocol} accept"
            );
            (zone_of(hit), format!("rich-rule={}", quote(rule)))
        }
        (Some(pods), _) => (Some("trusted"), format!("source={pods}")),
        (None, Some((protocol, port))) => (zone_of(hit), format!("port={port}/{protocol}")),
        (None, None) => return Vec::new(),
    };
    let zone = zone.map_or(String::new(), |zone| format!("--zone={} ", quote(zone)));
    let step = |tool: &str| {
        Step::change(
            format!("{tool} {zone}--add-{change}"),
            format!("{tool} {zone}--remove-{change}"),
        )
    };
    vec![step("firewall-cmd"), step("firewall-cmd --permanent")]
}

/// ufw accepts replies by itself.
fn ufw(hit: &Hit, passage: Passage, server: Option<IpNet>) -> Option<Step> {
    let route = if hit.hook == Hook::Forward {
        " route"
    } else {
        ""
    };
    let prepend = if hit.chain.contains("-user-") {
        " prepend"
    } else {
        ""
    };
    let out = if hit.hook == Hook::Output { " out" } else { "" };
    let [from, to] = [passage.clients, server]
        .map(|range| range.map_or("any".to_owned(), |range| range.to_string()));
    let port = passage.port.map_or(String::new(), |(protocol, port)| {
        format!(" to {to} port {port} proto {protocol}")
    });
    let rule = format!("allow{out} from {from}{port}");
    (!passage.is_reply).then(|| {
        Step::change(
            format!("ufw{route}{prepend} {rule}"),
            format!("ufw{route} delete {rule}"),
        )
    })
}

/// The steps for the loaded rules, and the one for their file.
fn plain(model: &Model, Block { hit, openings, .. }: &Block) -> (Vec<Step>, Option<Step>) {
    let is_nft = hit.dump.backend == Backend::Nftables;
    let spell = if is_nft {
        nft_matches
    } else {
        iptables_matches
    };
    let matches: Vec<String> = openings
        .iter()
        .map(|(&passage, servers)| spell(hit, passage, servers))
        .collect();
    let tag = netfilter::tag(hit, &matches);
    let accept = if is_nft {
        format!("accept comment \"{tag}\"")
    } else {
        format!("-m comment --comment {tag} -j ACCEPT")
    };
    let rules: Vec<String> = matches
        .iter()
        .map(|matches| format!("{matches} {accept}"))
        .collect();
    let steps = if is_nft {
        vec![netfilter::add_nft(hit, &rules, &tag)]
    } else {
        let (tool, position) = (
            netfilter::iptables_in(&hit.dump.command, hit.table),
            hit.rule.map(|rule| rule.0),
        );
        rules
            .iter()
            .map(|rule| netfilter::add_iptables(&tool, hit.chain, position, rule))
            .collect()
    };
    let needs: Vec<Need> = [netfilter::unowned(hit)]
        .into_iter()
        .chain(netfilter::skips_no_policy(hit))
        .collect();
    let steps = steps
        .into_iter()
        .map(|step| step.needs_all(needs.clone()))
        .collect();
    (
        steps,
        boot_file(model, hit).map(|file| netfilter::add_to_file(file, hit, &rules, &tag)),
    )
}

/// The sources and the destinations, each with commas between them.
fn ends(passage: Passage, servers: &BTreeSet<IpNet>) -> [Option<String>; 2] {
    let servers = Some(
        servers
            .iter()
            .map(IpNet::to_string)
            .collect::<Vec<_>>()
            .join(","),
    )
    .filter(|all| !all.is_empty());
    let clients = passage.clients.map(|clients| clients.to_string());
    if passage.is_reply {
        [servers, clients]
    } else {
        [clients, servers]
    }
}

fn iptables_matches(hit: &Hit, passage: Passage, servers: &BTreeSet<IpNet>) -> String {
    let [sources, destinations] = ends(passage, servers);
    let port_side = if passage.is_reply {
        "--sport"
    } else {
        "--dport"
    };
    let parts = [
        sources.map(|sources| format!("-s {sources}")),
        destinations.map(|destinations| format!("-d {destinations}")),
        passage
            .port
            .map(|(protocol, port)| format!("-p {protocol} {port_side} {port}")),
        (passage.is_reply && hit.table != "raw")
            .then(|| "-m conntrack --ctstate RELATED,ESTABLISHED".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn nft_matches(hit: &Hit, passage: Passage, servers: &BTreeSet<IpNet>) -> String {
    let (family, [sources, destinations]) = (
        if hit.packet.ipv6 { "ip6" } else { "ip" },
        ends(passage, servers),
    );
    let set = |ranges: String| {
        if ranges.contains(',') {
            format!("{{ {ranges} }}")
        } else {
            ranges
        }
    };
    let port_side = if passage.is_reply { "sport" } else { "dport" };
    let parts = [
        sources.map(|sources| format!("{family} saddr {}", set(sources))),
        destinations.map(|destinations| format!("{family} daddr {}", set(destinations))),
        passage
            .port
            .map(|(protocol, port)| format!("{protocol} {port_side} {port}")),
        (passage.is_reply && !hit.is_link_layer())
            .then(|| "ct state established,related".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn lift(hit: &Hit) -> Step {
    netfilter::delete_nft(hit).unwrap_or_else(|| {
        let tag = netfilter::tag(hit, &[]);
        netfilter::add_nft(hit, &[format!("accept comment \"{tag}\"")], &tag)
    })
}

/// The file that the blocking rule is loaded from, if exactly one line there is that rule.
fn boot_file<'a>(model: &Model<'a>, hit: &Hit) -> Option<&'a str> {
    let is_nft = hit.dump.backend == Backend::Nftables;
    let policy = format!(":{} DROP", hit.chain);
    let is_it = |line: &&str| match netfilter::text(hit) {
        Some(rule) => line.trim().trim_end_matches(';') == rule,
        None => !is_nft && line.starts_with(&policy),
    };
    let mut files = model.facts.rules.get()?.boot_files.iter();
    let (path, _) = files.find(|(path, text)| {
        let is_own = path.contains("nftables") == is_nft
            && (is_nft || path.contains('6') == hit.packet.ipv6);
        is_own && text.lines().filter(is_it).count() == 1
    })?;
    Some(path)
}
