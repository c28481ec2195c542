//! The firewall's and kube-proxy's rules, in every backend that is loaded.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::{Duration, Instant},
};

use node53_facts::{Backend, Dump, Fact, Network, Rules, Unreadable, VirtualServer};
use node53_netfilter::iptables_skew;

use super::{
    backends::{NftTable, nft_tables},
    modules, reachable_chains,
};
use crate::view::{Netns, View, net_folder, programs::Program};

pub const DEADLINE: Duration = Duration::from_secs(6);
pub const IPTABLES_TABLES: &[&str] = &["filter", "nat", "mangle", "raw", "security"];
/// Chains that `iptables-save` lists within what a healthy check may take.
const SMALL_TABLE: u32 = 200;
/// Chains from which `iptables-save` is too slow and too large: 10,000 Services take it 4.5 s and
/// 100 MB.
const LARGE_TABLE: u32 = 2_000;
/// nft fetches a whole table to list any part of it, and for 10,000 Services that outgrows the
/// unit's memory.
const HUGE_TABLE: u32 = 16_000;
pub const BOOT_FILES: &[&str] = &[
    "/etc/iptables/rules.v4",
    "/etc/iptables/rules.v6",
    "/etc/sysconfig/iptables",
    "/etc/sysconfig/ip6tables",
    "/etc/nftables.conf",
    "/etc/sysconfig/nftables.conf",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Whole,
    /// Less the Services' rules, where they are many and can be left out.
    Filters,
}

struct Collector<'a> {
    depth: Depth,
    netns: &'a Netns,
    /// The addresses that probes were sent to.
    targets: &'a [IpAddr],
    deadline: Instant,
    rules: Rules,
}

pub fn collect(
    view: &View,
    netns: &Netns,
    network: &Network,
    targets: &[IpAddr],
    depth: Depth,
) -> Rules {
    let mut collector = Collector {
        depth,
        netns,
        targets,
        deadline: Instant::now() + DEADLINE,
        rules: Rules::default(),
    };
    collector.legacy();
    if modules::is_safe_to_query(view, "nf_tables") {
        collector.nftables();
    }
    if collector
        .rules
        .dumps
        .iter()
        .any(|dump| dump.text.contains(" --match-set "))
    {
        // Without it, each rule that uses a set is undecidable by itself.
        collector.rules.ipsets = collector
            .run(Program::Ipset, &["save"])
            .ok()
            .unwrap_or_default();
    }
    let tunnels = if depth == Depth::Whole { 2 } else { 0 };
    for link in network
        .links
        .iter()
        .filter(|link| link.tunnel_port.is_some() && !link.name.starts_with('-'))
        .take(tunnels)
    {
        let features = collector.run(Program::Ethtool, &["-k", &link.name]);
        collector.rules.checksum_offload.push((
            link.name.clone(),
            features.map(|list| list.contains("tx-checksum-ip-generic: on")),
        ));
    }
    let virtual_servers = collector.proc_net("ip_vs");
    let boot_file = |path: &&str| {
        Some((
            (*path).to_owned(),
            loaded_lines(&view.boot_root().text(path).ok()?, &collector.rules),
        ))
    };
    let boot_files = BOOT_FILES.iter().filter_map(boot_file).collect();
    let table = collector.keep(virtual_servers).unwrap_or_default();
    let [virtual_servers, tcp] =
        ["UDP", "TCP"].map(|protocol| parse_virtual_servers(&table, protocol));
    Rules {
        virtual_servers,
        tcp_virtual_servers: Some(tcp),
        boot_files,
        ..collector.rules
    }
}

/// For the tests that compare the rules with the kernel. A round lists them only after a loss.
pub fn of_this_host() -> Option<Rules> {
    let view = crate::view::locate(&Default::default(), None, &Default::default()).ok()?;
    Some(collect(
        &view,
        &view.netns,
        &Network::default(),
        &[],
        Depth::Whole,
    ))
}

/// Empties every line that is not a loaded rule, a policy or a table's end: comments and variables
/// are no facts.
fn loaded_lines(file: &str, rules: &Rules) -> String {
    let mut unloaded: HashSet<&str> = file
        .lines()
        .map(|line| line.trim().trim_end_matches(';'))
        .collect();
    for line in rules
        .dumps
        .iter()
        .flat_map(|dump| dump.text.lines())
        .filter(|line| !line.starts_with('#'))
    {
        unloaded.remove(
            line.rsplit_once(" # handle ")
                .map_or(line, |(rule, _)| rule)
                .trim(),
        );
    }
    let is_kept =
        |line: &str| line.starts_with(':') || !unloaded.contains(line.trim_end_matches(';'));
    file.lines()
        .map(str::trim)
        .map(|line| if is_kept(line) { line } else { "" })
        .collect::<Vec<_>>()
        .join("\n")
}

impl Collector<'_> {
    fn run(&self, program: Program, arguments: &[&str]) -> Fact<String> {
        program.run(self.netns, arguments, self.deadline)
    }

    fn proc_net(&self, name: &str) -> Fact<String> {
        let read = || std::fs::read_to_string(format!("{}/{name}", net_folder()));
        self.netns
            .enter(read)
            .map_or_else(Fact::Unreadable, |text| {
                Fact::from_io(format_args!("/proc/net/{name}"), text)
            })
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
        self.rules.dumps.extend(text.map(|text| Dump {
            backend,
            ipv6,
            command,
            text,
        }));
    }

    fn legacy(&mut self) {
        for (ipv6, tool, tables) in [
            (false, "iptables", "ip_tables_names"),
            (true, "ip6tables", "ip6_tables_names"),
        ] {
            let tables = self.proc_net(tables);
            if self.keep(tables).is_none_or(|tables| tables.is_empty()) {
                continue;
            }
            let save = format!("{tool}-save");
            match self.run(Program::IptablesLegacy, &[&save]) {
                Fact::Absent => self.add(
                    Backend::IptablesLegacy,
                    ipv6,
                    tool.to_owned(),
                    self.run(Program::IptablesOld, &[&save]),
                ),
                text => self.add(
                    Backend::IptablesLegacy,
                    ipv6,
                    format!("{tool}-legacy"),
                    text,
                ),
            }
        }
    }

    /// iptables-nft's tables are nftables tables whose matches only it can print. nft lists the
    /// rest.
    fn nftables(&mut self) {
        let listed = self
            .netns
            .enter(nft_tables)
            .map_or_else(Fact::Unreadable, |tables| {
                Fact::from_io("the nftables tables", tables)
            });
        let mut tables = self.keep(listed).unwrap_or_default();
        let holds_services = |table: &NftTable| {
            table.name == "kube-proxy" || (table.name == "nat" && table.objects > SMALL_TABLE)
        };
        let skips_services = self.depth == Depth::Filters && tables.iter().any(holds_services);
        tables.retain(|table| !(skips_services && holds_services(table)));
        // If time runs out, it is on the table that is least likely to hold a firewall.
        tables.sort_by_key(|table| table.objects > LARGE_TABLE);
        for (ipv6, tool, family) in [(false, "iptables", "ip"), (true, "ip6tables", "ip6")] {
            let is_own = |table: &NftTable| {
                table.family == family && table.backend() == Backend::IptablesNft
            };
            let own: Vec<&NftTable> = tables.iter().filter(|table| is_own(table)).collect();
            let text = match own.iter().map(|table| table.objects).max() {
                None => continue,
                Some(..=LARGE_TABLE) if !skips_services => {
                    self.run(Program::IptablesNft, &[&format!("{tool}-save")])
                }
                Some(_) => self.table_by_table(tool, &own),
            };
            let text = text.map(|saved| self.with_newer_matches(saved, family, &own));
            // It leaves out a table of its name that nft made, and nft then prints that one.
            let has = |name: &str| {
                text.get()
                    .is_some_and(|text| text.contains(&format!("\n*{name}\n")))
            };
            tables.retain(|table| !(is_own(table) && has(&table.name)));
            if text.get().is_some() {
                self.add(Backend::IptablesNft, ipv6, format!("{tool}-nft"), text);
            }
        }
        tables.iter().for_each(|table| self.native(table));
    }

    /// kube-proxy's image often has a newer iptables than the node.
    fn with_newer_matches(&self, saved: String, family: &str, tables: &[&NftTable]) -> String {
        let is_old = iptables_skew::may_lack_matches(&saved);
        tables
            .iter()
            .filter(|_| is_old)
            .fold(saved, |saved, table| {
                match self.run(
                    Program::Nft,
                    &["-s", "--", "list", "table", family, &table.name],
                ) {
                    Fact::Read(listing) => {
                        iptables_skew::restore_matches(&saved, &table.name, &listing)
                    }
                    _ => saved,
                }
            })
    }

    fn native(
        &mut self,
        &NftTable {
            family,
            ref name,
            objects,
        }: &NftTable,
    ) {
        let is_huge_proxy = name == "kube-proxy" && objects > HUGE_TABLE;
        if !["ip", "ip6", "inet", "bridge", "netdev"].contains(&family) || is_huge_proxy {
            return self.rules.other_tables.push(format!("{family} {name}"));
        }
        // nft parses its arguments as a script.
        let text = match name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        {
            true => self.run(
                Program::Nft,
                &["-a", "-s", "--", "list", "table", family, name],
            ),
            false => Fact::unreadable(
                format_args!("the nftables table {name}"),
                "its name is not a plain word",
            ),
        };
        self.add(Backend::Nftables, false, "nft".to_owned(), text);
    }

    /// What `iptables-save` would print, less the chains of Services that no probe was sent to.
    fn table_by_table(&self, tool: &str, tables: &[&NftTable]) -> Fact<String> {
        let mut saved = "# Listed table by table\n".to_owned();
        for table in tables {
            let list = |chain: Option<&str>| {
                let arguments: Vec<&str> = [tool, "-t", &table.name, "-S"]
                    .into_iter()
                    .chain(chain)
                    .collect();
                self.run(Program::IptablesNft, &arguments)
            };
            let listing = match table.name == "nat" && table.objects > LARGE_TABLE {
                true => reachable_chains::list(|chain| list(Some(chain)), self.targets),
                false => list(None),
            };
            match listing {
                Fact::Read(listing) => saved += &reachable_chains::as_saved(&table.name, &listing),
                other => return other,
            }
        }
        Fact::Read(saved)
    }
}

/// `/proc/net/ip_vs`: `UDP  0A60000A:0035 rr`, and below it `-> 0AF40002:0035 Masq 1 0 0` for each
/// server.
fn parse_virtual_servers(table: &str, protocol: &str) -> Vec<VirtualServer> {
    let socket = |word: &str| {
        let (address, port) = word.rsplit_once(':')?;
        let ipv4 = || {
            u32::from_str_radix(address, 16)
                .ok()
                .map(|bits| IpAddr::from(Ipv4Addr::from(bits)))
        };
        Some(SocketAddr::new(
            address
                .trim_matches(['[', ']'])
                .parse()
                .ok()
                .or_else(ipv4)?,
            u16::from_str_radix(port, 16).ok()?,
        ))
    };
    let (mut services, mut is_wanted) = (Vec::<VirtualServer>::new(), false);
    for mut words in table.lines().map(str::split_whitespace) {
        let (kind, address, weight) = (words.next(), words.next().and_then(socket), words.nth(1));
        if kind != Some("->") {
            is_wanted = kind == Some(protocol) && address.is_some();
            services.extend(
                address
                    .filter(|_| is_wanted)
                    .map(|service| (service, Vec::new())),
            );
        } else if let Some((_, servers)) = services
            .last_mut()
            .filter(|_| is_wanted && weight != Some("0"))
        {
            servers.extend(address);
        }
    }
    services
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipvs_services_are_read_in_both_families() {
        let table = "IP Virtual Server version 1.2.1 (size=4096)\nProt LocalAddress:Port Scheduler \
             Flags\n  -> RemoteAddress:Port Forward Weight ActiveConn InActConn\nUDP  \
             0A60000A:0035 rr \n  -> 0AF40002:0035      Masq    1      0          0\nTCP  \
             [fd00:0096:0000:0000:0000:0000:0000:000a]:0035 rr\n  -> \
             [fd00:0244:0000:0000:0000:0000:0000:0002]:0035 Masq 0 0 0\n";
        let at = |text: &str| text.parse().unwrap();
        assert_eq!(
            parse_virtual_servers(table, "UDP"),
            [(at("10.96.0.10:53"), vec![at("10.244.0.2:53")])]
        );
        assert_eq!(
            parse_virtual_servers(table, "TCP"),
            [(at("[fd00:96::a]:53"), vec![])]
        );
    }
}
