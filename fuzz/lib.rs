//! Every parser that the project wrote, behind one signature, for the property tests and for
//! libFuzzer. None may panic or hang, whatever it is given.

use node53_facts::{
    Backend, Dump, IPV4_FORWARDING, Library, Network, Protocol, RecordKind, Rules, ServerKind,
    formats,
    formats::{corefile::Nowhere, flags::Flags, runtime_config::File, *},
    secrets::Redactor,
    stub::{Stub, Transcript},
};
use node53_linux::capture::{
    Tokens,
    drops::{KernelLayout, btf::Btf},
    packet,
};
use node53_netfilter::{End, Node, Packet, Ruleset, iptables_skew};

pub struct Parser {
    pub name: &'static str,
    /// Returns what it concluded, as text.
    pub parse: fn(&str) -> String,
    /// A small valid input, from which the tests' inputs are derived.
    pub sample: &'static str,
}

fn shown(value: impl std::fmt::Debug) -> String {
    format!("{value:?}")
}

fn flags(text: &str) -> Flags {
    Flags::parse(
        &text
            .split_whitespace()
            .map(str::to_owned)
            .collect::<Vec<_>>(),
    )
}

fn walk(backend: Backend, text: &str) -> String {
    let dump = Dump {
        backend,
        ipv6: false,
        command: String::new(),
        text: text.to_owned(),
    };
    let (rules, network) = (
        Rules {
            dumps: vec![dump],
            ipsets: text.to_owned(),
            ..Rules::default()
        },
        Network::default(),
    );
    let source = End::from(std::net::SocketAddr::from(([10, 244, 0, 9], 40_000)));
    let packet = Packet::new(Protocol::Udp, source, ([10, 96, 0, 10], 53).into());
    shown(
        Ruleset::index(&rules)
            .walk(
                packet,
                &Node {
                    network: &network,
                    filters_bridges: true,
                },
            )
            .exhausted,
    )
}

const TOKEN: u16 = 0x9a63;

/// The readers of bytes that are no text: a captured packet, a DNS reply, a program, and the
/// kernel's description of its types.
pub fn read_bytes(bytes: &[u8]) {
    if let Some(found) =
        packet::dissect(bytes, Tokens::around(TOKEN), &packet::with_usual_ports(&[]))
    {
        assert!(
            bytes
                .windows(2)
                .any(|pair| pair == found.token.to_be_bytes()),
            "{found:?} has a token from nowhere"
        );
        found.may_ask_about("kubernetes.default");
    }
    node53_linux::capture::queries::count_frames(
        bytes.split(|&byte| byte == 0xfe).chain([bytes; 2]),
    );
    node53_linux::probe::lookup::read_reply(bytes);
    elf::linkage(|offset, size| {
        bytes
            .iter()
            .skip(offset as usize)
            .take(size)
            .copied()
            .collect()
    });
    Btf::parse(bytes).as_ref().and_then(KernelLayout::of);
}

pub const PARSERS: &[Parser] = &[
    Parser {
        name: "resolv.conf",
        parse: |text| shown(resolv_conf::parse(text)),
        sample: "nameserver 10.0.0.1\nsearch a.example b\nnameserver fe80::1%eth0\n",
    },
    Parser {
        name: "a link's state in systemd-resolved",
        parse: |text| shown(resolved_links::parse(text)),
        sample: "SERVERS=10.0.0.1:53%2#a fd00::1\nDOMAINS=~a.example b\n",
    },
    Parser {
        name: "Corefile",
        parse: |text| {
            let file = corefile::parse(text, 53, &Nowhere);
            shown((
                file.as_ref()
                    .ok()
                    .map(|file| file.chain("a.b", RecordKind::A).name),
                server_flags::listeners(ServerKind::CoreDns, &Flags::default(), file.as_ref().ok()),
                file,
            ))
        },
        sample: "(a) {\n bind ::1 {$IP}\n}\n.:53, b {\n import a\n rewrite name regex (a).b {1}.c\n health :81\n forward . \"/r\" 10.0.0.1:54 {\n force_tcp\n }\n}\n",
    },
    Parser {
        name: "a Corefile's review",
        parse: |text| {
            shown(
                corefile::review::review(text, &Nowhere, None)
                    .map(|own| own.objections.len())
                    .map_err(|own| own.what),
            )
        },
        sample: ".:53 {\n cache 30 {\n  prefetch 1\n }\n rewrite name a b\n}\n",
    },
    Parser {
        name: "manifests",
        parse: |text| {
            shown(
                manifests::documents(text)
                    .map(|all| Vec::from_iter(all.iter().map(|own| (own.json(), own.lines())))),
            )
        },
        sample: "kind: List\nitems:\n- {kind: A, spec: [1, ~]}\n---\ndata:\n  a: b\n",
    },
    Parser {
        name: "a script for nft",
        parse: |text| {
            shown(
                rule_files::nftables(text, &|_| None)
                    .map(|listing| (walk(Backend::Nftables, &listing), listing)),
            )
        },
        sample: "define A = { 1, 2 }\ntable ip t {\n chain c {\n  type filter hook forward priority 0;\n  udp dport $A drop\n }\n}\nadd rule t c accept\n",
    },
    Parser {
        name: "a file for iptables-restore",
        parse: |text| shown(rule_files::iptables(text)),
        sample: "*filter\n:FORWARD DROP [0:0]\n[1:2] -A FORWARD -j ACCEPT\nCOMMIT\n",
    },
    Parser {
        name: "CNI",
        parse: |text| {
            shown((
                cni::is_too_deep(text.as_bytes()),
                cni::parse("a.conflist", text.as_bytes()),
            ))
        },
        sample: "{\"name\": \"a\",\n \"plugins\": [{\"type\": \"bridge\", \"ipam\": {\"type\": \"host-local\",\n \
                 \"ranges\": [[{\"subnet\": \"10.0.0.0/24\", \"rangeEnd\": \"10.0.0.9\"}]]}}]}\n",
    },
    Parser {
        name: "subnet.env",
        parse: |text| shown(cni::parse_flannel_subnet(text)),
        sample: "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=\"10.244.0.1/24\"\n",
    },
    Parser {
        name: "kubelet config",
        parse: |text| {
            shown(
                kubelet_config::parse(text)
                    .map(|file| (kubelet_config::remarks("", text, &file), file)),
            )
        },
        sample: "---\nkind: KubeletConfiguration\nclusterDNS:\n- 10.0.0.1\nresolvConf: \"/r\"\nclusterDomian: a\n",
    },
    Parser {
        name: "k3s config",
        parse: |text| {
            let mut settings = rancher_config::Settings::default();
            shown((
                settings.add_file("", text),
                settings.kubelet_flags().collect::<Vec<_>>(),
            ))
        },
        sample: "resolv-conf: /r\nkubelet-arg+:\n- --root-dir=/k\n",
    },
    Parser {
        name: "flags",
        parse: |text| {
            let server = server_flags::as_corefile(ServerKind::Dnsmasq, &flags(text));
            shown((
                server,
                Flags::from_snap_file(text, "/d")
                    .pairs()
                    .collect::<Vec<_>>(),
            ))
        },
        sample: "--server=/a/127.0.0.1#10053\n--port 54\n--root_dir=\"${SNAP_DATA}/k\"\n",
    },
    Parser {
        name: "runtime config",
        parse: |text| {
            shown(runtime_config::parse_toml(text).map(|table| {
                let files = [File {
                    path: String::new(),
                    text: text.to_owned(),
                    table,
                }];
                let crio = runtime_config::from_crio_files(&files, &Flags::default());
                (
                    runtime_config::from_containerd_files(&files),
                    runtime_config::containerd_remarks(&files),
                    crio,
                )
            }))
        },
        sample: "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".cni]\n bin_dir = '/b'\n[crio.network]\nplugin_dirs = ['/p']\n",
    },
    Parser {
        name: "sysctl.d",
        parse: |text| {
            let settings =
                sysctl_d::final_values(&[(String::new(), text.to_owned())], &[IPV4_FORWARDING]);
            shown((
                settings,
                sysctl_d::remark("a.conf", text, &[IPV4_FORWARDING]),
            ))
        },
        sample: "-net/ipv4/ip_forward = 1\nnet.ipv4.conf.all.forwarding=0\n",
    },
    Parser {
        name: "unit",
        parse: |text| {
            let mut service = unit::Service::default();
            service.apply(text);
            shown((
                service.arguments(&service.variables(&[text])),
                formats::home_of(text, 0),
            ))
        },
        sample: "[Service]\nEnvironment=\"A=--v 2\"\nExecStart=/k $A \\\n --b=${A}\n",
    },
    Parser {
        name: "cgroup",
        parse: |text| {
            shown((
                cgroup::Cgroups::parse(text).pod_uid(),
                cgroup::Cgroups::parse(text).unit(),
            ))
        },
        sample: "1:name=systemd:/user@7.service/k.service\n0::/kubepods/pod0b7c1f0e-5d3a-4c55-9a51-2f1d7f0c9e11/a\n",
    },
    Parser {
        name: "pod log",
        parse: |text| shown(pod_log::matching_lines(text, &Redactor::without_inputs())),
        sample: "2026-01-01T00:00:00Z stderr P listen tcp :53: bi\n2026-01-01T00:00:00Z stderr F nd: permission denied\n\
                 {\"log\":\"[FATAL] plugin/loop: Loop (a) detected, see https://a?b=c\\n\"}\n",
    },
    Parser {
        name: "any log",
        parse: |text| {
            let messages = pod_log::messages(text);
            let redactor = Redactor::without_inputs();
            let errors = log_errors::reduce(
                &messages,
                log_errors::Reading {
                    now: None,
                    has_names: true,
                },
                &redactor,
            );
            shown((errors, kubelet_log::sync_errors(&messages, &redactor)))
        },
        sample: "2026-01-01T00:00:00Z stderr F E0101 1 a.go:1] \"Error syncing pod\" err=\"failed to \\\"StartContainer\\\" \
                 for \\\"a\\\" with B: \\\"c\\\"\" pod=\"d/e\" podUID=f\n\
                 2026-01-01T00:00:01Z stderr F a: b is forbidden: User \"c\" cannot list resource \"d\" in API group \"\"\n",
    },
    Parser {
        name: "docker",
        parse: |text| {
            shown(
                docker::parse(text)
                    .map(|container| container.into_spec(7).capability_set("bounding")),
            )
        },
        sample: "HTTP/1.0 200 OK\r\nServer: Docker/20.10.24\r\n\r\n{\"Path\":\"/a\",\"Config\":{},\"HostConfig\":{\"CapDrop\":[\"ALL\"]}}",
    },
    Parser {
        name: "iptables skew",
        parse: |text| {
            shown((
                iptables_skew::may_lack_matches(text),
                iptables_skew::restore_matches(text, "nat", text).len(),
            ))
        },
        sample: "# Generated by iptables-save v1.8.7\n*nat\n-A a -j DROP\nCOMMIT\n\tchain a {\n\t\tmeta mark & 1 == 1 udp dport 5 counter\n",
    },
    Parser {
        name: "journal",
        parse: |text| {
            shown((
                journal::runs(journal::entries(text)),
                audit::denial(text, None),
            ))
        },
        sample: "{\"MESSAGE\":\"Main process exited, code=killed, status=9/KILL\",\"__REALTIME_TIMESTAMP\":\"1\",\
                 \"_COMM\":\"systemd\",\"UNIT\":\"a\"}\naudit(9.1:2): avc:  denied  { read } comm=\"a\" scontext=b\n",
    },
    Parser {
        name: "a pod's resolv.conf and hosts",
        parse: |text| {
            let look_up =
                |library| Stub::new(library, text, text, "db").look_up(&Transcript::default());
            shown([Library::Glibc, Library::Musl, Library::OldMusl, Library::Go].map(look_up))
        },
        sample: "nameserver 10.0.0.1\nsearch a.example . b\noptions ndots:5 timeout:1 attempts:2 use-vc\n10.0.0.2 web # db\n",
    },
    Parser {
        name: "iptables-save",
        parse: |text| walk(Backend::IptablesLegacy, text),
        sample: "*nat\n:PREROUTING ACCEPT [0:0]\n:A - [0:0]\n-A PREROUTING ! -s 10.0.0.0/8 -m set --match-set s dst -j A\n\
                 -A PREROUTING -p udp -m multiport --dports 53:54 -m comment --comment \"a b\" -j DNAT --to-destination 10.0.0.1:53\n\
                 COMMIT\ncreate s hash:net\nadd s 10.96.0.0/12\n",
    },
    Parser {
        name: "nft list",
        parse: |text| walk(Backend::Nftables, text),
        sample: "table inet t { # handle 1\n\tset s {\n\t\telements = { 10.96.0.10 . 53 }\n\t}\n\tchain c { # handle 2\n\
                 \t\ttype filter hook prerouting priority filter + 1; policy drop;\n\
                 \t\tip daddr . udp dport @s meta mark set meta mark | 0x4000 ct state vmap { new : jump d } # handle 3\n\t}\n}\n",
    },
];

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};

    use super::*;

    /// Cuts a stretch out of the text, and puts a piece of the text or some noise in its place.
    fn splice(
        text: String,
        (at, length, from, noise): (Index, usize, Index, Option<String>),
    ) -> String {
        let chars: Vec<char> = text.chars().collect();
        let (at, from) = (at.index(chars.len() + 1), from.index(chars.len() + 1));
        let piece = noise.unwrap_or_else(|| chars[from..].iter().take(12).collect());
        chars[..at]
            .iter()
            .copied()
            .chain(piece.chars())
            .chain(chars[at..].iter().skip(length).copied())
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(400))]
        #[test]
        fn no_damage_makes_a_parser_panic(
            edits in prop::collection::vec(
                (any::<Index>(), 0..8usize, any::<Index>(), prop::option::of("[{}()\\[\\]\"'#$%:=,./ \n\r\t\\\\é\u{feff}0-9-]{0,4}")),
                1..6,
            )
        ) {
            for parser in PARSERS {
                let text = edits.iter().cloned().fold(parser.sample.to_owned(), splice);
                prop_assert!(!(parser.parse)(&text).is_empty(), "{}", parser.name);
            }
        }

        #[test]
        fn line_ends_and_trailing_blanks_change_no_result(
            ends in prop::collection::vec(prop::sample::select(&["\n", "\r\n", " \n", "\t\r\n"][..]), 16),
            final_newline: bool,
        ) {
            // The rest are written by programs.
            for parser in &PARSERS[..14] {
                let end = |line: &str, end: &'static str| if line.ends_with('\\') { end.trim_start_matches([' ', '\t']) } else { end };
                let text: String = parser.sample.lines().zip(&ends).flat_map(|(line, chosen)| [line, end(line, chosen)]).collect();
                let text = if final_newline { &text } else { text.trim_end() };
                prop_assert_eq!((parser.parse)(text), (parser.parse)(parser.sample), "{}", parser.name);
            }
        }
    }

    #[test]
    fn deep_nesting_is_refused_by_its_limit() {
        let deep =
            |open: &str, close: &str| format!("{}{}", open.repeat(100_000), close.repeat(100_000));
        for (name, text, refusal) in [
            (
                "kubelet config",
                format!("a: {}", deep("[", "]")),
                "TooDeep",
            ),
            ("k3s config", deep("{a: ", "}"), "TooDeep"),
            (
                "runtime config",
                format!("a = {}", deep("[", "]")),
                "TooDeep",
            ),
            ("Corefile", deep("a { ", "} "), "TooDeep"),
            ("CNI", deep("[", "]"), "(true"),
        ] {
            let result = (PARSERS
                .iter()
                .find(|parser| parser.name == name)
                .unwrap()
                .parse)(&text);
            assert!(result.contains(refusal), "{name}: {result}");
        }
    }
}
