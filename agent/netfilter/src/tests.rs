//! Forms of rules that the comparison with the kernel does not generate.

use node53_facts::{Backend, Dump, Link, Network, Protocol, Route, Rules};

use super::*;

fn network() -> Network {
    let link = |index, name: &str, address: &str| Link {
        index,
        name: name.into(),
        addresses: vec![address.parse().unwrap()],
        ..Link::default()
    };
    let route = |to: &str, device| Route {
        discards_as: None,
        destination: to.parse().unwrap(),
        gateway: None,
        device: Some(device),
        table: 254,
    };
    Network {
        links: vec![
            link(2, "eth0", "192.0.2.2/24"),
            link(3, "cni0", "10.244.0.1/24"),
        ],
        routes: vec![route("0.0.0.0/0", 2), route("10.244.0.0/24", 3)],
    }
}

fn rules(backend: Backend, text: &str) -> Rules {
    Rules {
        dumps: vec![Dump {
            backend,
            ipv6: false,
            command: String::new(),
            text: text.to_owned(),
        }],
        ..Rules::default()
    }
}

/// The verdict on a pod's query to the DNS Service, and where it is sent.
fn walk(rules: &Rules) -> (String, Vec<String>) {
    let network = network();
    let source = End::from("10.244.0.9:40000".parse::<std::net::SocketAddr>().unwrap());
    let packet = Packet::new(Protocol::Udp, source, "10.96.0.10:53".parse().unwrap());
    let walk = Ruleset::index(rules).walk(
        packet,
        &Node {
            network: &network,
            filters_bridges: true,
        },
    );
    let texts = |hits: &[Hit]| {
        hits.iter()
            .map(|hit| hit.rule.map_or("policy", |rule| rule.1))
            .collect::<Vec<_>>()
            .join("; ")
    };
    let verdict = match &walk.verdict {
        _ if walk.exhausted => "exhausted".to_owned(),
        Verdict::Accepts => "accepts".to_owned(),
        Verdict::Blocks(hits) => format!("blocks: {}", texts(hits)),
        Verdict::Undecidable(hits) => format!("undecidable: {}", texts(hits)),
    };
    (
        verdict,
        walk.requests
            .iter()
            .filter_map(|request| Some(request.destination.address?.to_string()))
            .collect(),
    )
}

fn nft_forward(rule: &str) -> String {
    let table = format!(
        "table inet t {{\n\tchain f {{\n\t\ttype filter hook forward priority filter + 10; policy accept;\n\t\t{rule}\n\t}}\n}}\n"
    );
    walk(&rules(Backend::Nftables, &table)).0
}

#[test]
fn a_match_that_is_not_understood_never_decides_unless_both_ways_agree() {
    let filter = |lines: &str| {
        walk(&rules(
            Backend::IptablesNft,
            &format!("*filter\n:FORWARD ACCEPT [0:0]\n{lines}\nCOMMIT\n"),
        ))
        .0
    };
    assert!(
        filter("-A FORWARD -m recent --rcheck --name x -j DROP")
            .starts_with("undecidable: -A FORWARD -m recent")
    );
    assert!(filter("-A FORWARD -j NFQUEUE --queue-num 1").starts_with("undecidable"));
    assert_eq!(
        filter("-A FORWARD -p tcp -m recent --rcheck -j DROP"),
        "accepts"
    );
    assert_eq!(
        filter(
            "-A FORWARD -m limit --limit 3/min -j LOG --log-prefix \"-j ACCEPT \"\n-A FORWARD -j DROP"
        ),
        "blocks: -A FORWARD -j DROP"
    );
    assert!(filter("-A FORWARD -m comment --comment -j -j DROP").starts_with("blocks"));

    for rule in [
        "ct reply ip saddr 203.0.113.1 drop",
        "meta hour \"17:00\"-\"19:00\" drop",
        "queue to 3",
        "jump {",
        "ip saddr @elsewhere drop",
    ] {
        assert!(nft_forward(rule).starts_with("undecidable"), "{rule}");
    }
    assert_eq!(
        nft_forward("meta nfproto ipv6 fib saddr . mark . iif oif missing drop"),
        "accepts"
    );
    assert_eq!(
        nft_forward("counter comment \"x drop # handle 1\" # handle 2"),
        "accepts"
    );
}

#[test]
fn kube_proxys_nftables_rules_lead_to_every_endpoint() {
    for choice in [
        "numgen random mod 2 vmap { 0 : goto a, 1 : goto b }",
        "meta l4proto udp dnat ip to numgen random mod 2 map { 0 : 10.244.0.2 . 53, 1 : 10.244.1.2 . 53 }",
    ] {
        let table = format!(
            "table ip kube-proxy {{\n\tmap ips {{\n\t\ttype ipv4_addr . inet_proto . inet_service : verdict\n\
             \t\telements = {{ 10.96.0.10 . tcp . 53 : drop,\n\t\t\t     10.96.0.10 . udp . 53 comment \"dns\" : goto dns }}\n\t}}\n\
             \tchain pre {{\n\t\ttype nat hook prerouting priority dstnat; policy accept;\n\
             \t\tip daddr . meta l4proto . th dport vmap @ips\n\t}}\n\tchain dns {{\n\t\t{choice}\n\t}}\n\
             \tchain a {{\n\t\tmeta l4proto udp dnat to 10.244.0.2:53\n\t}}\n\tchain b {{\n\t\tdnat to 10.244.1.2:53\n\t}}\n}}\n"
        );
        assert_eq!(
            walk(&rules(Backend::Nftables, &table)),
            (
                "accepts".into(),
                vec!["10.244.0.2".into(), "10.244.1.2".into()]
            )
        );
    }
}

#[test]
fn a_dormant_table_does_nothing() {
    let table = "table ip t {\n\tflags dormant\n\tchain f {\n\t\ttype filter hook forward priority 0; policy drop;\n\t}\n}\n";
    assert_eq!(walk(&rules(Backend::Nftables, table)).0, "accepts");
    assert_eq!(
        walk(&rules(
            Backend::Nftables,
            &table.replace("\tflags dormant\n", "")
        ))
        .0,
        "blocks: policy"
    );
}

#[test]
fn a_ruleset_that_would_take_for_ever_is_given_up() {
    let mut text = "*filter\n:FORWARD ACCEPT [0:0]\n:c30 - [0:0]\n-A FORWARD -j c0\n".to_owned();
    text.extend((0..30).map(|n| format!("-A c{n} -j c{}\n", n + 1).repeat(2)));
    assert_eq!(walk(&rules(Backend::IptablesLegacy, &text)).0, "exhausted");
}

#[test]
fn a_reverse_path_match_is_judged_by_the_routes() {
    let network = network();
    let blocks = |backend, text: &str, input| {
        let rules = rules(backend, text);
        let source = End::from("10.244.0.9:40000".parse::<std::net::SocketAddr>().unwrap());
        let packet = Packet {
            input: Some(input),
            ..Packet::new(Protocol::Udp, source, "192.0.2.53:53".parse().unwrap())
        };
        match Ruleset::index(&rules)
            .walk(
                packet,
                &Node {
                    network: &network,
                    filters_bridges: true,
                },
            )
            .verdict
        {
            Verdict::Undecidable(_) => panic!("{text} is undecidable"),
            verdict => matches!(verdict, Verdict::Blocks(_)),
        }
    };
    let raw = |rule| {
        format!(
            "*raw\n:PREROUTING ACCEPT [0:0]\n-A PREROUTING -m rpfilter {rule} -j DROP\nCOMMIT\n"
        )
    };
    let nft = |rule| {
        format!(
            "table inet t {{\n\tchain p {{\n\t\ttype filter hook prerouting priority raw;\n\t\t{rule} drop\n\t}}\n}}\n"
        )
    };
    for (backend, text, is_strict) in [
        (Backend::IptablesNft, raw("--validmark --invert"), true),
        (Backend::IptablesNft, raw("--loose --invert"), false),
        (
            Backend::Nftables,
            nft("fib saddr . mark . iif oif missing"),
            true,
        ),
        (Backend::Nftables, nft("fib saddr . iif oif 0"), true),
        (Backend::Nftables, nft("fib saddr oif missing"), false),
    ] {
        assert_eq!(
            (
                blocks(backend, &text, "cni0"),
                blocks(backend, &text, "eth0")
            ),
            (false, is_strict),
            "{text}"
        );
    }
}

#[test]
fn a_drop_is_traced_to_the_rule_that_picks_out_the_client() {
    let network = network();
    let selector = |lines: &str| {
        let rules = rules(
            Backend::IptablesNft,
            &format!(
                "*filter\n:FORWARD ACCEPT [0:0]\n:deny - [0:0]\n{lines}\n-A deny -j DROP\nCOMMIT\n"
            ),
        );
        let (ruleset, node) = (
            Ruleset::index(&rules),
            Node {
                network: &network,
                filters_bridges: true,
            },
        );
        let source = End::from("10.244.0.9:40000".parse::<std::net::SocketAddr>().unwrap());
        let walk = ruleset.walk(
            Packet::new(Protocol::Udp, source, "10.244.1.2:53".parse().unwrap()),
            &node,
        );
        let Verdict::Blocks(hits) = walk.verdict else {
            panic!("{lines} does not block")
        };
        ruleset
            .selector(
                &hits[0],
                Side::Client,
                "10.244.0.8".parse().unwrap(),
                false,
                &node,
            )
            .map(str::to_owned)
    };
    for rule in [
        "-A FORWARD -s 10.244.0.9/32 -j deny",
        "-A FORWARD -d 10.244.0.9/32 -j DROP",
    ] {
        assert_eq!(selector(rule).as_deref(), Some(rule));
    }
    for rule in [
        "-A FORWARD -s 10.244.0.0/24 -j deny",
        "-A FORWARD -d 10.244.1.2/32 -j deny",
        "-A FORWARD ! -s 10.244.0.2/32 -j DROP",
    ] {
        assert_eq!(selector(rule), None, "{rule}");
    }
}
