//! The narrowest rule that lets the pods through, in the terms of whatever owns the firewall.
//! Nothing here flushes or disables anything.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use ipnet::IpNet;

use super::Context;
use crate::{
    diagnose::commands::in_node,
    facts::{Backend, Protocol},
    firewall::{Hit, Hook},
    report::{Affects, Fix},
    text::quote,
};

const POLICY_CHAINS: &[&str] =
    &["cali-", "KUBE-POD-FW", "KUBE-NWPLCY", "KUBE-ROUTER", "WEAVE-NPC", "CILIUM_", "AZURE-NPM"];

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

pub fn owner(node: &Context, hit: &Hit) -> Owner {
    let beside = |prefix| {
        hit.table == "filter"
            && node.ruleset.as_ref().is_some_and(|rules| rules.has_rules_in(Some(hit.dump.backend), prefix))
    };
    // firewalld ends a built-in chain with a catch-all; any other rule there is someone else's.
    let ends_chain = is_catch_all(hit);
    if POLICY_CHAINS.iter().any(|prefix| hit.chain.starts_with(prefix)) {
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
    hit.rule.is_none_or(|(_, text)| match text.strip_prefix("-A ") {
        Some(rule) => {
            let matches = rule.split(" -j ").next().unwrap_or(rule).split(" -m comment ").next().unwrap_or(rule);
            !matches.contains(' ')
        }
        None => {
            ["drop", "reject", "counter drop", "counter reject", "log "].iter().any(|start| text.starts_with(start))
        }
    })
}

fn names_a_port(hit: &Hit) -> bool {
    hit.rule.is_some_and(|(_, text)| text.contains("dport") || text.contains("sport"))
}

/// The traffic to let through.
#[derive(Clone, Copy, PartialEq)]
struct Opening {
    /// `None` for a tunnel's packets, which come from the other nodes.
    pods: Option<IpNet>,
    /// `None` for a catch-all on forwarded traffic: pods need more than DNS from it.
    port: Option<(Protocol, u16)>,
    is_reply: bool,
}

fn openings(node: &Context, hit: &Hit) -> Vec<Opening> {
    let packet = &hit.packet;
    let (pod, server) =
        if packet.is_reply { (packet.destination, packet.source) } else { (packet.source, packet.destination) };
    let opening =
        Opening { pods: pod.address.map(|address| node.pod_range_of(address)), port: None, is_reply: packet.is_reply };
    let on = |protocol, port| Opening { port: Some((protocol, port)), ..opening };
    let openings = match server.port {
        _ if hit.hook == Hook::Forward && is_catch_all(hit) => vec![opening],
        Some(53) => vec![on(Protocol::Udp, 53), on(Protocol::Tcp, 53)],
        Some(port) => vec![on(packet.protocol, port)],
        None => vec![opening],
    };
    // A rule that names no port may stop the replies too.
    let ways = if hit.hook == Hook::Forward && !names_a_port(hit) { vec![false, true] } else { vec![packet.is_reply] };
    ways.into_iter().flat_map(|is_reply| openings.iter().map(move |&opening| Opening { is_reply, ..opening })).collect()
}

pub fn fixes(node: &Context, hits: &[Hit]) -> Vec<Fix> {
    let (mut commands, mut owners, mut is_lasting) = (Vec::<String>::new(), Vec::new(), true);
    let mut edits: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    // From the bottom up, so that one insertion does not move the place of the next.
    let mut hits: Vec<&Hit> = hits.iter().collect();
    hits.sort_by_key(|hit| std::cmp::Reverse(hit.rule.map_or(usize::MAX, |(position, _)| position)));
    let trusts_pods = hits.iter().any(|hit| owner(node, hit) == Owner::Firewalld && hit.hook != Hook::Input);
    for hit in hits {
        let owner = owner(node, hit);
        owners.push(owner);
        for opening in openings(node, hit) {
            let lines = match owner {
                Owner::NetworkPolicy => Vec::new(),
                Owner::Firewalld => firewalld(opening, trusts_pods),
                Owner::Ufw => ufw(hit, opening),
                Owner::Plain(backend) => {
                    let (now, rule) =
                        if backend == Backend::Nftables { nft(hit, opening) } else { iptables(hit, opening) };
                    let at_boot = at_boot(node, hit, &rule);
                    is_lasting &= at_boot.is_some();
                    if let Some((path, script)) = at_boot {
                        edits.entry(path).or_default().insert(format!("-e {}", quote(script)));
                    }
                    vec![now]
                }
            };
            for line in lines.into_iter().map(|line| in_node(node.facts, line)) {
                commands.extend((!commands.contains(&line)).then_some(line));
            }
        }
    }
    // One run for each file, so that every line number is the original's.
    for (path, scripts) in edits {
        commands.push(in_node(
            node.facts,
            format!("sed -i --follow-symlinks {} {}", Vec::from_iter(scripts).join(" "), quote(path)),
        ));
    }
    let policy = owners.contains(&Owner::NetworkPolicy).then(|| {
        Fix::new(Affects::Cluster, "allow this traffic in the NetworkPolicy that selects the pod")
            .run("kubectl get networkpolicies -A")
    });
    let fix = Fix::new(Affects::Node, "let the pods' traffic through, and nothing else").run_all(&commands);
    let fix = if is_lasting {
        fix
    } else {
        fix.risk("This lasts until the rules are loaded again: add the same rule to whatever loads them.")
    };
    (!commands.is_empty()).then_some(fix).into_iter().chain(policy).collect()
}

/// Each change is made twice, and not reloaded: a reload can drop kube-proxy's and the CNI's rules.
fn firewalld(opening: Opening, trusts_pods: bool) -> Vec<String> {
    let change = match (opening.pods, opening.port) {
        (Some(pods), Some((protocol, port))) if !trusts_pods => {
            let family = if pods.addr().is_ipv6() { "ipv6" } else { "ipv4" };
            format!(
                "--add-rich-rule={}",
                quote(format!(
                    "rule family={family} source address={pods} port port={port} protocol={protocol} accept"
                ))
            )
        }
        (Some(pods), _) => format!("--zone=trusted --add-source={pods}"),
        (None, Some((protocol, port))) => format!("--add-port={port}/{protocol}"),
        (None, None) => return Vec::new(),
    };
    vec![format!("firewall-cmd {change}"), format!("firewall-cmd --permanent {change}")]
}

/// ufw accepts replies by itself.
fn ufw(hit: &Hit, opening: Opening) -> Vec<String> {
    let route = if hit.hook == Hook::Forward { " route" } else { "" };
    let prepend = if hit.chain.contains("-user-") { " prepend" } else { "" };
    let from = opening.pods.map_or("any".to_owned(), |pods| pods.to_string());
    let port = opening.port.map_or(String::new(), |(protocol, port)| format!(" to any port {port} proto {protocol}"));
    (!opening.is_reply).then(|| format!("ufw{route}{prepend} allow from {from}{port}")).into_iter().collect()
}

/// The command, and the rule as its file would have it.
fn iptables(hit: &Hit, opening: Opening) -> (String, String) {
    let (side, port_side) = if opening.is_reply { ("-d", "--sport") } else { ("-s", "--dport") };
    let parts = [
        opening.pods.map(|pods| format!("{side} {pods}")),
        opening.port.map(|(protocol, port)| format!("-p {protocol} {port_side} {port}")),
        (opening.is_reply && hit.table != "raw").then(|| "-m conntrack --ctstate RELATED,ESTABLISHED".to_owned()),
        Some("-j ACCEPT".to_owned()),
    ];
    let rule = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let table = if hit.table == "filter" { String::new() } else { format!(" -t {}", quote(hit.table)) };
    let chain = quote(hit.chain);
    let place = hit.rule.map_or(format!("-A {chain}"), |(position, _)| format!("-I {chain} {position}"));
    (format!("{}{table} {place} {rule}", hit.dump.command), format!("-A {} {rule}", hit.chain))
}

fn nft(hit: &Hit, opening: Opening) -> (String, String) {
    let (side, port_side) = if opening.is_reply { ("daddr", "sport") } else { ("saddr", "dport") };
    let parts = [
        opening.pods.map(|pods| format!("{} {side} {pods}", if pods.addr().is_ipv6() { "ip6" } else { "ip" })),
        opening.port.map(|(protocol, port)| format!("{protocol} {port_side} {port}")),
        opening.is_reply.then(|| "ct state established,related".to_owned()),
        Some("accept".to_owned()),
    ];
    let rule = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let handle = hit.rule.and_then(|(_, text)| text.rsplit_once(" # handle ")?.1.parse::<u64>().ok());
    let chain = format!("{} {} {}", quote(hit.family), quote(hit.table), quote(hit.chain));
    (
        handle.map_or(format!("nft add rule {chain} {rule}"), |handle| {
            format!("nft insert rule {chain} position {handle} {rule}")
        }),
        rule,
    )
}

/// The file that the blocking rule is loaded from, if exactly one line there is that rule, and the sed script
/// that puts the new one before it.
fn at_boot<'a>(node: &Context<'a>, hit: &Hit, rule: &str) -> Option<(&'a str, String)> {
    let is_nft = hit.dump.backend == Backend::Nftables;
    let wanted = match hit.rule {
        Some((_, text)) => text.rsplit_once(" # handle ").map_or(text, |(rule, _)| rule).to_owned(),
        None if is_nft => return None,
        None => format!(":{} DROP", hit.chain),
    };
    let files = node.facts.rules.get()?.boot_files.iter();
    let mut files = files
        .filter(|(path, _)| path.contains("nftables") == is_nft && (is_nft || path.contains('6') == hit.packet.ipv6));
    files.find_map(|(path, text)| {
        let lines: Vec<&str> = text.lines().map(str::trim).collect();
        let is_it = |line: &&str| {
            if hit.rule.is_some() { line.trim_end_matches(';') == wanted } else { line.starts_with(&wanted) }
        };
        let at = lines.iter().position(is_it).filter(|_| lines.iter().filter(|line| is_it(line)).count() == 1)?;
        // A policy's rule goes last in its table.
        let before =
            if hit.rule.is_some() { at } else { at + lines[at..].iter().position(|line| *line == "COMMIT")? };
        Some((path.as_str(), format!("{}i {rule}", before + 1)))
    })
}
