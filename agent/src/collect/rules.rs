//! The firewall's and kube-proxy's rules, in every backend that is loaded.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::{Duration, Instant},
};

use super::modules;
use crate::{
    facts::{Backend, Dump, Fact, Network, Rules, Unreadable},
    view::{View, net_folder, programs::Program},
};

pub const DEADLINE: Duration = Duration::from_secs(6);
pub const IPTABLES_TABLES: &[&str] = &["filter", "nat", "mangle", "raw", "security"];
const BOOT_FILES: &[&str] = &[
    "/etc/iptables/rules.v4",
    "/etc/iptables/rules.v6",
    "/etc/sysconfig/iptables",
    "/etc/sysconfig/ip6tables",
    "/etc/nftables.conf",
    "/etc/sysconfig/nftables.conf",
];

struct Collector<'a> {
    view: &'a View,
    deadline: Instant,
    rules: Rules,
}

pub fn collect(view: &View, network: &Network) -> Rules {
    let mut collector = Collector { view, deadline: Instant::now() + DEADLINE, rules: Rules::default() };
    collector.legacy();
    if modules::is_safe_to_query(view, "nf_tables") {
        collector.nftables();
    }
    if collector.rules.dumps.iter().any(|dump| dump.text.contains(" --match-set ")) {
        // Without it, each rule that uses a set is undecidable by itself.
        collector.rules.ipsets = collector.run(Program::Ipset, &["save"]).ok().unwrap_or_default();
    }
    for link in network.links.iter().filter(|link| link.tunnel_port.is_some() && !link.name.starts_with('-')).take(2) {
        let features = collector.run(Program::Ethtool, &["-k", &link.name]);
        collector
            .rules
            .checksum_offload
            .push((link.name.clone(), features.map(|list| list.contains("tx-checksum-ip-generic: on"))));
    }
    let virtual_servers = collector.proc_net("ip_vs").map(|table| parse_virtual_servers(&table));
    let boot_file =
        |path: &&str| Some(((*path).to_owned(), loaded_lines(&view.root.text(path).ok()?, &collector.rules)));
    let boot_files = BOOT_FILES.iter().filter_map(boot_file).collect();
    Rules { virtual_servers: collector.keep(virtual_servers).unwrap_or_default(), boot_files, ..collector.rules }
}

/// Empties every line that is not a loaded rule, a policy or a table's end: comments and variables are no facts.
fn loaded_lines(file: &str, rules: &Rules) -> String {
    let mut unloaded: HashSet<&str> = file.lines().map(|line| line.trim().trim_end_matches(';')).collect();
    for line in rules.dumps.iter().flat_map(|dump| dump.text.lines()).filter(|line| !line.starts_with('#')) {
        unloaded.remove(line.rsplit_once(" # handle ").map_or(line, |(rule, _)| rule).trim());
    }
    let is_kept = |line: &str| line.starts_with(':') || !unloaded.contains(line.trim_end_matches(';'));
    file.lines().map(str::trim).map(|line| if is_kept(line) { line } else { "" }).collect::<Vec<_>>().join("\n")
}

impl Collector<'_> {
    fn run(&self, program: Program, arguments: &[&str]) -> Fact<String> {
        program.run(&self.view.netns, arguments, self.deadline)
    }

    fn proc_net(&self, name: &str) -> Fact<String> {
        let read = || std::fs::read_to_string(format!("{}/{name}", net_folder()));
        self.view
            .netns
            .enter(read)
            .map_or_else(Fact::Unreadable, |text| Fact::from_io(format_args!("/proc/net/{name}"), text))
    }

    fn keep<T>(&mut self, fact: Fact<T>) -> Option<T> {
        self.rules.unread.extend(fact.error().cloned());
        fact.ok()
    }

    fn add(&mut self, backend: Backend, ipv6: bool, command: String, text: Fact<String>) {
        if text.is_absent() {
            self.rules.unread.push(Unreadable::new(
                format_args!("the rules of {backend}"),
                format_args!("{command} is not installed"),
            ));
        }
        let text = self.keep(text);
        self.rules.dumps.extend(text.map(|text| Dump { backend, ipv6, command, text }));
    }

    fn legacy(&mut self) {
        for (ipv6, tool, tables) in [(false, "iptables", "ip_tables_names"), (true, "ip6tables", "ip6_tables_names")] {
            let tables = self.proc_net(tables);
            if self.keep(tables).is_none_or(|tables| tables.is_empty()) {
                continue;
            }
            let save = format!("{tool}-save");
            match self.run(Program::IptablesLegacy, &[&save]) {
                Fact::Absent => {
                    self.add(Backend::IptablesLegacy, ipv6, tool.to_owned(), self.run(Program::IptablesOld, &[&save]))
                }
                text => self.add(Backend::IptablesLegacy, ipv6, format!("{tool}-legacy"), text),
            }
        }
    }

    /// iptables-nft's tables are nftables tables whose matches only it can print. nft lists the rest.
    fn nftables(&mut self) {
        let listed = self.run(Program::Nft, &["list", "tables"]);
        let tables: Vec<(&str, &str)> = listed
            .get()
            .into_iter()
            .flat_map(|list| list.lines())
            .filter_map(|line| line.strip_prefix("table ")?.split_once(' '))
            .collect();
        let mut printed = Vec::new();
        for (ipv6, tool, family) in [(false, "iptables", "ip"), (true, "ip6tables", "ip6")] {
            if listed.get().is_some()
                && !tables.iter().any(|table| table.0 == family && IPTABLES_TABLES.contains(&table.1))
            {
                continue;
            }
            let text = self.run(Program::IptablesNft, &[&format!("{tool}-save")]);
            // It leaves out a table of its name that nft made, and nft then prints that one.
            let has = |name: &str| text.get().is_some_and(|text| text.contains(&format!("\n*{name}\n")));
            printed.extend(IPTABLES_TABLES.iter().filter(|name| has(name)).map(|name| (family, *name)));
            if text.get().is_some() || (listed.get().is_none() && !text.is_absent()) {
                self.add(Backend::IptablesNft, ipv6, format!("{tool}-nft"), text);
            }
        }
        if listed.get().is_none() {
            return self.add(Backend::Nftables, false, "nft".to_owned(), listed);
        }
        let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
        for &(family, name) in tables.iter().filter(|table| !printed.contains(table)) {
            if !["ip", "ip6", "inet"].contains(&family) {
                self.rules.other_tables.push(format!("{family} {name}"));
                continue;
            }
            // nft parses its arguments as a script.
            let text = match is_plain(name) {
                true => self.run(Program::Nft, &["-a", "-s", "--", "list", "table", family, name]),
                false => Fact::unreadable(format_args!("the nftables table {name}"), "its name is not a plain word"),
            };
            self.add(Backend::Nftables, false, "nft".to_owned(), text);
        }
    }
}

/// `/proc/net/ip_vs`: `UDP  0A60000A:0035 rr`, and below it `-> 0AF40002:0035 Masq 1 0 0` for each server.
fn parse_virtual_servers(table: &str) -> Vec<(SocketAddr, Vec<SocketAddr>)> {
    let socket = |word: &str| {
        let (address, port) = word.rsplit_once(':')?;
        let ipv4 = || u32::from_str_radix(address, 16).ok().map(|bits| IpAddr::from(Ipv4Addr::from(bits)));
        Some(SocketAddr::new(
            address.trim_matches(['[', ']']).parse().ok().or_else(ipv4)?,
            u16::from_str_radix(port, 16).ok()?,
        ))
    };
    let mut services: Vec<(SocketAddr, Vec<SocketAddr>)> = Vec::new();
    for mut words in table.lines().map(str::split_whitespace) {
        match (words.next(), words.next().and_then(socket), services.last_mut()) {
            (Some("->"), Some(server), Some(service)) => service.1.push(server),
            (Some(_), Some(service), _) => services.push((service, Vec::new())),
            _ => {}
        }
    }
    services
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipvs_services_are_read_in_both_families() {
        let table = "IP Virtual Server version 1.2.1 (size=4096)\nProt LocalAddress:Port Scheduler Flags\n  \
                     -> RemoteAddress:Port Forward Weight ActiveConn InActConn\nUDP  0A60000A:0035 rr \n  \
                     -> 0AF40002:0035      Masq    1      0          0\nTCP  [fd00:0096:0000:0000:0000:0000:0000:000a]:0035 rr\n";
        let at = |text: &str| text.parse().unwrap();
        assert_eq!(
            parse_virtual_servers(table),
            [(at("10.96.0.10:53"), vec![at("10.244.0.2:53")]), (at("[fd00:96::a]:53"), vec![])]
        );
    }
}
