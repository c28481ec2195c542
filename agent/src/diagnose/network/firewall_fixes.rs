//! The narrowest rule that lets the pods through, in the terms of whatever owns the firewall.
//! Nothing here flushes or disables anything.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use ipnet::IpNet;

use crate::{
    diagnose::commands::{in_node, on_system_files},
    facts::{Backend, Protocol},
    firewall::{Hit, Hook, Side},
    model::{Model, is_policy_chain, is_proxy_chain},
    report::{Affects, Fix},
    text::quote,
};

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
            && model
                .firewall
                .as_ref()
                .is_some_and(|firewall| firewall.ruleset.has_rules_in(Some(hit.dump.backend), prefix))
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
    /// `None` for a tunnel's packets, which pass between the nodes.
    pods: Option<IpNet>,
    /// `None` for a catch-all on forwarded traffic: pods need more than DNS from it.
    port: Option<(Protocol, u16)>,
    is_reply: bool,
    /// The pods are the servers, as for kubelet's probes.
    is_to_pods: bool,
}

impl Opening {
    fn pods_are_source(self) -> bool {
        self.is_reply == self.is_to_pods
    }
}

fn openings(model: &Model, hit: &Hit) -> Vec<Opening> {
    let packet = &hit.packet;
    let (pod, server) = (packet.end(Side::Client), packet.end(Side::Server));
    let is_to_pods = server.port != Some(53)
        && pod.address.is_some_and(|address| model.is_local(address))
        && server.address.is_some_and(|address| model.is_pod_here(address));
    let pods = if is_to_pods { server } else { pod }
        .address
        .filter(|_| packet.expects_reply)
        .map(|address| model.pod_range_of(address));
    let opening = Opening { pods, port: None, is_reply: packet.is_reply, is_to_pods };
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

pub fn fixes(model: &Model, hits: &[&Hit]) -> Vec<Fix> {
    let (mut commands, mut owners, mut is_lasting) = (Vec::<String>::new(), Vec::new(), true);
    let mut lifts_a_rule = false;
    let mut edits: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    // From the bottom up, so that one insertion does not move the place of the next.
    let mut hits = hits.to_vec();
    hits.sort_by_key(|hit| std::cmp::Reverse(hit.rule.map_or(usize::MAX, |(position, _)| position)));
    let trusts_pods = hits.iter().any(|hit| owner(model, hit) == Owner::Firewalld && hit.hook != Hook::Input);
    for hit in hits {
        let owner = owner(model, hit);
        owners.push(owner);
        // ARP meets such a rule too, so letting the pods' addresses through is not enough.
        if hit.is_link_layer() && !names_a_port(hit) && owner != Owner::NetworkPolicy {
            let line = in_node(model.facts, lift(hit));
            commands.extend((!commands.contains(&line)).then_some(line));
            (is_lasting, lifts_a_rule) = (false, true);
            continue;
        }
        for opening in openings(model, hit) {
            let lines = match owner {
                Owner::NetworkPolicy => Vec::new(),
                Owner::Firewalld => firewalld(opening, trusts_pods),
                Owner::Ufw => ufw(hit, opening),
                Owner::Plain(backend) => {
                    let (now, rule) =
                        if backend == Backend::Nftables { nft(hit, opening) } else { iptables(hit, opening) };
                    let at_boot = at_boot(model, hit, &rule);
                    is_lasting &= at_boot.is_some();
                    if let Some((path, script)) = at_boot {
                        edits.entry(path).or_default().insert(format!("-e {}", quote(script)));
                    }
                    vec![now]
                }
            };
            for line in lines.into_iter().map(|line| in_node(model.facts, line)) {
                commands.extend((!commands.contains(&line)).then_some(line));
            }
        }
    }
    // One run for each file, so that every line number is the original's.
    for (path, scripts) in edits {
        commands.push(on_system_files(
            model.facts,
            format!("sed -i --follow-symlinks {} {}", Vec::from_iter(scripts).join(" "), quote(path)),
        ));
    }
    let policy = owners.contains(&Owner::NetworkPolicy).then(|| {
        Fix::new(Affects::Cluster, "allow this traffic in the NetworkPolicy that selects the pod")
            .run("kubectl get networkpolicies -A")
    });
    let summary = if lifts_a_rule { "lift the rule" } else { "let the pods' traffic through, and nothing else" };
    let fix = Fix::new(Affects::Node, summary).run_all(&commands);
    let fix = if is_lasting {
        fix
    } else if lifts_a_rule {
        fix.risk("All else that it stops passes too, until the rules are loaded again.")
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
    let out = if hit.hook == Hook::Output { " out" } else { "" };
    let pods = opening.pods.map_or("any".to_owned(), |pods| pods.to_string());
    let (from, to) = if opening.is_to_pods { ("any", pods.as_str()) } else { (pods.as_str(), "any") };
    let port = opening.port.map_or(String::new(), |(protocol, port)| format!(" to {to} port {port} proto {protocol}"));
    (!opening.is_reply).then(|| format!("ufw{route}{prepend} allow{out} from {from}{port}")).into_iter().collect()
}

/// The command, and the rule as its file would have it.
fn iptables(hit: &Hit, opening: Opening) -> (String, String) {
    let side = if opening.pods_are_source() { "-s" } else { "-d" };
    let port_side = if opening.is_reply { "--sport" } else { "--dport" };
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

fn handle(hit: &Hit) -> Option<u64> {
    hit.rule?.1.rsplit_once(" # handle ")?.1.parse().ok()
}

fn nft_chain(hit: &Hit) -> String {
    format!("{} {} {}", quote(hit.family), quote(hit.table), quote(hit.chain))
}

/// Of kube-proxy's chains, the jump into them goes, since every Service's rules are there.
pub fn delete(hit: &Hit) -> Option<String> {
    if hit.dump.backend == Backend::Nftables {
        return match is_proxy_chain(hit) {
            true => Some(format!("nft delete table {} {}", quote(hit.family), quote(hit.table))),
            false => Some(format!("nft delete rule {} handle {}", nft_chain(hit), handle(hit)?)),
        };
    }
    let rule = if is_proxy_chain(hit) { hit.trail().next() } else { hit.trail().last() }?;
    let words: Vec<String> = shlex::split(rule.strip_prefix("-A ")?)?.into_iter().map(quote).collect();
    Some(format!("{} -t {} -D {}", hit.dump.command, quote(hit.table), words.join(" ")))
}

fn lift(hit: &Hit) -> String {
    match handle(hit) {
        Some(handle) => format!("nft delete rule {} handle {handle}", nft_chain(hit)),
        None => format!("nft add rule {} accept", nft_chain(hit)),
    }
}

fn nft(hit: &Hit, opening: Opening) -> (String, String) {
    let side = if opening.pods_are_source() { "saddr" } else { "daddr" };
    let port_side = if opening.is_reply { "sport" } else { "dport" };
    let parts = [
        opening.pods.map(|pods| format!("{} {side} {pods}", if pods.addr().is_ipv6() { "ip6" } else { "ip" })),
        opening.port.map(|(protocol, port)| format!("{protocol} {port_side} {port}")),
        (opening.is_reply && !hit.is_link_layer()).then(|| "ct state established,related".to_owned()),
        Some("accept".to_owned()),
    ];
    let rule = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let chain = nft_chain(hit);
    (
        handle(hit).map_or(format!("nft add rule {chain} {rule}"), |handle| {
            format!("nft insert rule {chain} position {handle} {rule}")
        }),
        rule,
    )
}

/// The file that the blocking rule is loaded from, if exactly one line there is that rule, and the sed script
/// that puts the new one before it.
fn at_boot<'a>(model: &Model<'a>, hit: &Hit, rule: &str) -> Option<(&'a str, String)> {
    let is_nft = hit.dump.backend == Backend::Nftables;
    let wanted = match hit.rule {
        Some((_, text)) => text.rsplit_once(" # handle ").map_or(text, |(rule, _)| rule).to_owned(),
        None if is_nft => return None,
        None => format!(":{} DROP", hit.chain),
    };
    let files = model.facts.rules.get()?.boot_files.iter();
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
