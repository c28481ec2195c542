//! Seeded rulesets for a node with pod0 (10.1.0.0/24), out0 (10.2.0.0/24) and two service
//! addresses.

/// Each match in iptables' and in nftables' words. An empty one has no counterpart there.
const COMMON: &[(&str, &str)] = &[
    ("-s 10.1.0.0/24", "ip saddr 10.1.0.0/24"),
    ("! -s 10.1.0.0/16", "ip saddr != 10.1.0.0/16"),
    ("-s 10.2.0.2", "ip saddr { 10.2.0.2, 192.0.2.0/24 }"),
    ("-d 10.2.0.2", "ip daddr 10.2.0.2"),
    ("-d 10.96.0.0/12", "ip daddr 10.96.0.0/12"),
    ("! -d 10.1.0.0/24", "ip daddr != @pods"),
    (
        "-m iprange --dst-range 10.2.0.1-10.2.0.9",
        "ip daddr 10.2.0.1-10.2.0.9",
    ),
    ("-m set --match-set pods src", "ip saddr @pods"),
    (
        "-m set ! --match-set dns dst,dst",
        "ip daddr . meta l4proto . th dport != @dns",
    ),
    (
        "-m set --match-set dns dst,dst",
        "ip daddr . th dport { 10.2.0.2 . 53, 10.1.0.1 . 443 }",
    ),
    ("-p udp", "meta l4proto udp"),
    ("! -p tcp", "ip protocol != tcp"),
    ("-p icmp", "icmp type echo-request"),
    ("-p udp --dport 53", "udp dport 53"),
    ("-p udp ! --dport 53", "udp dport != 53"),
    ("-p tcp --dport 1:100", "tcp dport 1-100"),
    ("-p tcp --sport 443", "th sport < 1024"),
    (
        "-p tcp -m multiport --dports 22,443,8000:9000",
        "tcp dport { 22, 443, 8000-9000 }",
    ),
    ("-p tcp --syn", "tcp flags & (fin|syn|rst|ack) == syn"),
    (
        "-p tcp ! --tcp-flags ACK ACK",
        "meta l4proto { tcp, udp } th dport 53",
    ),
    ("-m conntrack --ctstate NEW", "ct state new"),
    (
        "-m conntrack --ctstate RELATED,ESTABLISHED",
        "ct state established,related",
    ),
    (
        "-m state --state INVALID",
        "ct state { invalid, untracked }",
    ),
    ("-m conntrack ! --ctstate NEW", "ct state != new"),
    ("-m conntrack --ctstate DNAT", "ct status dnat"),
    (
        "-m conntrack --ctorigdst 10.96.0.10",
        "ct original ip daddr 10.96.0.10",
    ),
    (
        "-m mark --mark 0x4000/0x4000",
        "meta mark & 0x4000 == 0x4000",
    ),
    ("-m mark ! --mark 0", "meta mark != 0"),
    ("-m addrtype --dst-type LOCAL", "fib daddr type local"),
    ("-m comment --comment \"a -j DROP\"", "counter"),
    ("-m pkttype --pkt-type multicast", "meta pkttype multicast"),
    ("-f", "ip6 saddr fd00::/8"),
    ("-m addrtype ! --src-type LOCAL", "fib saddr type != local"),
    ("-i pod0", "iifname \"pod0\""),
    ("! -i pod+", "iifname != \"pod*\""),
    ("-o out0", "oifname { \"out0\", \"eth9\" }"),
    ("-o pod+", "oif \"pod0\""),
];

const UNCOMMON: &[(&str, &str)] = &[
    ("-m length --length 0:1000", "meta length < 1000"),
    ("-m ttl --ttl-gt 100", "ip ttl > 100"),
    ("-m connmark --mark 1", "ct reply ip saddr 10.2.0.2"),
    (
        "-m limit --limit 1000/s --limit-burst 1000",
        "limit rate 1000/second burst 1000 packets",
    ),
    ("-m u32 --u32 0=0", "@nh,72,8 17"),
];

pub struct Generator {
    random: fastrand::Rng,
    only_common: bool,
}

impl Generator {
    pub fn new(seed: u64, only_common: bool) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            only_common,
        }
    }

    /// Replaces the rules of all three backends.
    pub fn script(&mut self) -> String {
        let [nft, over_nft, legacy] = [self.nftables(), self.iptables(true), self.iptables(false)];
        format!(
            "nft -f - <<'END'\nflush ruleset\n{nft}\nEND\niptables-nft-restore <<'END'\n{over_nft}END\n\
             iptables-legacy-restore <<'END'\n{legacy}END"
        )
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn matches(&mut self) -> Vec<(&'static str, &'static str)> {
        let mut chosen: Vec<(&str, &str)> = Vec::new();
        // iptables takes each option once, and nft refuses two matches that cannot both hold.
        let kind = |text: &'static str| {
            text.trim_start_matches("! ")
                .split(' ')
                .take(if text.starts_with("-m") { 2 } else { 1 })
                .last()
        };
        let conflict = |a: &str, b: &str| {
            [a, b]
                .iter()
                .any(|text| text.contains("ip6") || text.contains("icmp"))
                || (a.contains("port") && b.contains("port"))
        };
        for _ in 0..self.pick(&[0, 1, 1, 1, 1, 2, 2, 2, 3]) {
            let table = if self.only_common || self.random.u8(..4) > 0 {
                COMMON
            } else {
                UNCOMMON
            };
            let next = self.pick(table);
            let has_protocol = |text: &str| {
                ["tcp", "udp", "l4proto"]
                    .iter()
                    .any(|word| text.contains(word))
            };
            if chosen.iter().all(|other| {
                kind(other.0) != kind(next.0)
                    && !conflict(other.1, next.1)
                    && !(has_protocol(other.1) && has_protocol(next.1))
            }) {
                chosen.push(next);
            }
        }
        chosen
    }

    fn policy(&mut self) -> bool {
        self.random.u8(..16) == 0
    }

    /// `sets_marks` is for one backend alone: two chains of one priority run in no fixed order.
    pub fn iptables(&mut self, sets_marks: bool) -> String {
        let mut text = String::new();
        for (table, chains) in [
            ("raw", &["PREROUTING"][..]),
            ("mangle", &["PREROUTING"]),
            ("filter", &["INPUT", "FORWARD", "OUTPUT", "a", "b"]),
        ] {
            text += &format!("*{table}\n");
            for chain in chains {
                let policy = if chain.len() == 1 {
                    "-"
                } else if table == "filter" && self.policy() {
                    "DROP"
                } else {
                    "ACCEPT"
                };
                text += &format!(":{chain} {policy} [0:0]\n");
            }
            for &chain in chains {
                for _ in 0..self.random.u8(..if table == "filter" { 4 } else { 2 }) {
                    let forbidden = |text: &&str| match chain {
                        "INPUT" | "PREROUTING" => {
                            text.contains("-o ") || (table == "mangle" && text.contains("--mark"))
                        }
                        _ => chain == "OUTPUT" && text.contains("-i "),
                    };
                    let matches: Vec<&str> = self
                        .matches()
                        .into_iter()
                        .map(|both| both.0)
                        .filter(|text| !forbidden(text))
                        .collect();
                    let target = match (table, chain) {
                        ("mangle", _) if sets_marks => "-j MARK --or-mark 0x4000",
                        ("raw" | "mangle", _) => self.pick(&[
                            "-j ACCEPT",
                            "-j ACCEPT",
                            "-j RETURN",
                            "",
                            "-j ACCEPT",
                            "-j DROP",
                        ]),
                        (_, "b") => self.pick(&["-j ACCEPT", "-j RETURN", "-j DROP"]),
                        (_, "a") => {
                            self.pick(&["-j ACCEPT", "-j RETURN", "-j REJECT", "-j b", "-g b"])
                        }
                        _ => self.pick(&[
                            "-j ACCEPT",
                            "-j ACCEPT",
                            "-j DROP",
                            "-j RETURN",
                            "-j a",
                            "-j b",
                            "-g a",
                            "",
                        ]),
                    };
                    text += &format!("-A {chain} {} {target}\n", matches.join(" "));
                }
            }
            text += "COMMIT\n";
        }
        if !sets_marks {
            return text;
        }
        let masquerade = if self.random.bool() {
            "-A POSTROUTING -o out0 -j MASQUERADE\n"
        } else {
            ""
        };
        let to = |protocol| {
            format!(
                "-A PREROUTING -d 10.96.0.10 -p {protocol} --dport 53 -j DNAT --to-destination 10.2.0.2:53\n"
            )
        };
        format!("{text}*nat\n{}{}{masquerade}COMMIT\n", to("udp"), to("tcp"))
    }

    pub fn nftables(&mut self) -> String {
        let mut text = "table inet mixed {\n\
             set pods { type ipv4_addr; flags interval; elements = { 10.1.0.0/24, 10.9.0.0/16, 10.10.0.1, 10.11.0.1 } }\n\
             set dns { type ipv4_addr . inet_proto . inet_service; elements = { 10.2.0.2 . udp . 53, 10.2.0.3 . tcp . 53 } }\n\
             chain service { type nat hook prerouting priority -90; ip daddr 10.96.0.1 dnat ip to 10.1.0.1; }\n"
            .to_owned();
        for chain in [
            "b",
            "a",
            "prerouting",
            "input",
            "forward",
            "output",
            "postrouting",
        ] {
            text += &format!("chain {chain} {{\n");
            if chain.len() > 1 {
                let (priority, policy) = (
                    self.pick(&[-310, -160, -110, -10, 10, 110]),
                    if self.policy() { "drop" } else { "accept" },
                );
                text +=
                    &format!("type filter hook {chain} priority {priority}; policy {policy};\n");
            }
            for _ in 0..self.random.u8(..3) {
                // The kernel offers `fib` in some hooks only.
                let is_allowed = |text: &&str| {
                    !text.contains("fib") || ["prerouting", "input", "forward"].contains(&chain)
                };
                let matches: Vec<&str> = self
                    .matches()
                    .into_iter()
                    .map(|both| both.1)
                    .filter(is_allowed)
                    .collect();
                let verdict = match chain {
                    "b" => self.pick(&["accept", "return", "drop"]),
                    "a" => self.pick(&[
                        "accept",
                        "return",
                        "jump b",
                        "goto b",
                        "meta mark set meta mark | 0x4000",
                    ]),
                    _ => self.pick(&[
                        "accept",
                        "accept",
                        "drop",
                        "jump a",
                        "goto b",
                        "log prefix \"drop \"",
                        "ct state vmap { established : accept, invalid : drop }",
                        "iifname vmap { \"pod0\" : jump a }",
                    ]),
                };
                text += &format!("{} {verdict}\n", matches.join(" "));
            }
            text += "}\n";
        }
        text + "}\n"
    }
}
