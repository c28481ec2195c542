//! The model of CoreDNS's plugin order against the real one, on seeded random Corefiles.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, UdpSocket},
    thread,
    time::Duration,
};

use fastrand::Rng;
use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};
use node53_facts::{
    Effect, RecordKind,
    formats::corefile::{self, Surroundings},
    plugin_chain::{Chain, End},
};
use node53_tests::{Host, Sandbox, setting};

const ZONES: [&str; 4] = [".", "test", "a.test", "cluster.local"];
const NAMES: [&str; 6] = [
    "x.a.test",
    "y.a.test",
    "a.test",
    "x.b.test",
    "x.example",
    "x.shop.svc.cluster.local",
];
const KINDS: [RecordKind; 3] = [RecordKind::A, RecordKind::Aaaa, RecordKind::Srv];

/// Each answers with its own address and the name that it was asked for.
fn upstreams() -> String {
    let server = |last| {
        format!(
            ".:53 {{\n bind 127.0.0.{last}\n template ANY ANY {{\n answer \". 5 IN TXT 127.0.0.{last} {{{{ .Name }}}}\"\n }}\n}}\n"
        )
    };
    (2..6).map(server).collect()
}

/// A cluster with no object in it, whose watches never end.
fn serve_api(listener: &TcpListener) {
    let mut watches = Vec::new();
    for mut stream in listener.incoming().flatten() {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let request: String = lines.take_while(|line| !line.is_empty()).collect();
        if request.contains("watch=true") {
            watches.push(stream);
        } else {
            let _ = stream.write_all(
                b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{\"items\":[]}",
            );
        }
    }
}

fn pick(rng: &mut Rng, words: &[&'static str]) -> &'static str {
    words[rng.usize(..words.len())]
}

fn fallthrough(rng: &mut Rng) -> &'static str {
    pick(rng, &["", "fallthrough", "fallthrough", "fallthrough test"])
}

fn directive(rng: &mut Rng) -> String {
    let (zone, some_zone) = (pick(rng, &ZONES), pick(rng, &["", "", "test", "a.test"]));
    let (name, other) = (pick(rng, &NAMES), pick(rng, &NAMES));
    match rng.u8(..8) {
        0..3 => format!(
            "template {} {} {some_zone} {{\n{}\nrcode {}\n{}\n}}",
            pick(rng, &["IN", "ANY"]),
            pick(rng, &["A", "AAAA", "ANY"]),
            pick(rng, &["", "match ^x[.]", r"match ^y\. a[.]test[.]$"]),
            pick(rng, &["NOERROR", "NXDOMAIN", "NOTIMP"]),
            fallthrough(rng)
        ),
        3 => format!(
            "acl {some_zone} {{\n{} {}\n}}",
            pick(rng, &["block", "filter"]),
            pick(rng, &["", "type AAAA", "type A SRV net *"])
        ),
        4..6 => {
            let rule = match rng.u8(..5) {
                0 => format!("{name} {other}"),
                1 => "suffix a.test b.test".to_owned(),
                2 => "prefix x y".to_owned(),
                3 => "substring a z".to_owned(),
                _ => r"regex ^(.*)\.b\.test {1}.shop.svc.cluster.local".to_owned(),
            };
            format!(
                "rewrite {} name {rule}",
                pick(rng, &["", "stop", "continue"])
            )
        }
        _ => format!("import {}", if zone == "." { "more" } else { "nothing" }),
    }
}

/// CoreDNS takes `hosts` and `kubernetes` once in a block, and 1.8 `forward` too.
fn block(rng: &mut Rng, zone: &str) -> String {
    let mut lines: Vec<String> = (0..rng.usize(..4)).map(|_| directive(rng)).collect();
    let (name, some_zone) = (pick(rng, &NAMES), pick(rng, &["", "", "/etc/none test"]));
    let once = [
        (
            3,
            format!(
                "hosts {some_zone} {{\n192.0.2.1 {name}\n{}\n}}",
                fallthrough(rng)
            ),
        ),
        (
            5,
            "kubernetes cluster.local {\nendpoint http://127.0.0.1:8001\n}".to_owned(),
        ),
        (
            9,
            format!(
                "forward {} 127.0.0.{} {{\n{}\n}}",
                pick(rng, &[".", ".", "test"]),
                rng.u8(2..6),
                pick(rng, &["", "", "except a.test"])
            ),
        ),
    ];
    lines.extend(
        once.into_iter()
            .filter(|(tenths, _)| rng.u8(..10) < *tenths)
            .map(|(_, line)| line),
    );
    rng.shuffle(&mut lines);
    format!(
        "{zone}:53 {{\nbind 127.0.0.1\nerrors\n{}\n}}\n",
        lines.join("\n")
    )
}

const MORE: &str = "template IN AAAA b.test {\nrcode NXDOMAIN\n}\n";

struct Folder;

impl Surroundings for Folder {
    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn import(&self, pattern: &str) -> Option<Vec<(String, String)>> {
        Some(vec![(
            pattern.into(),
            if pattern == "more" { MORE } else { "" }.into(),
        )])
    }
}

/// The response codes that the model allows, and the texts that the reply must have.
fn predicted(chain: &Chain) -> (Vec<Option<u16>>, Vec<String>) {
    let codes = |codes: &[u16]| codes.iter().copied().map(Some).collect();
    match (chain.end, chain.lines.last().map(|line| &line.effect)) {
        (End::Line, Some(&Effect::Answers(code))) => (codes(&[code]), Vec::new()),
        (End::Line, Some(Effect::Denies)) => (codes(&[0, 5]), Vec::new()),
        // In 1.8, a template without fallthrough sends no reply.
        (End::Line, _) => (vec![Some(2), None], Vec::new()),
        (End::Kubernetes, _) => (codes(&[3]), vec!["ns.dns.cluster.local".into()]),
        (End::Forward, _) => {
            let node53_facts::Upstream::Address(server, _) = chain.forward.unwrap().to[0] else {
                panic!("the upstream is no address")
            };
            (codes(&[0]), vec![format!("TXT {server}{}.", chain.name)])
        }
        (End::Nowhere, _) => (
            codes(&[if chain.block.is_some() { 2 } else { 5 }]),
            Vec::new(),
        ),
    }
}

fn ask(name: &str, kind: RecordKind, wait: Duration) -> Option<Message> {
    let (socket, mut query) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Message::query());
    let kind: RecordType = kind.to_string().parse().unwrap();
    query.add_query(Query::query(
        Name::from_ascii(format!("{name}.")).unwrap(),
        kind,
    ));
    socket.set_read_timeout(Some(wait)).unwrap();
    socket
        .send_to(&query.to_vec().unwrap(), "127.0.0.1:53")
        .unwrap();
    let mut bytes = [0; 512];
    let size = socket.recv(&mut bytes).ok()?;
    Some(Message::from_vec(&bytes[..size]).unwrap())
}

#[test]
fn coredns_and_node53_agree_on_who_takes_a_query() {
    let host = Sandbox::start();
    host.join_network("/proc/1/ns/net");
    let api = TcpListener::bind("127.0.0.1:8001").unwrap();
    thread::spawn(move || serve_api(&api));
    for (path, text) in [
        ("/upstreams", upstreams().as_str()),
        ("/more", MORE),
        ("/nothing", "# none\n"),
    ] {
        host.write(path, text);
    }
    host.sh("spawn coredns -conf /upstreams");
    host.wait("dig +time=1 +tries=1 @127.0.0.5 .");
    let (mut rng, mut ends) = (Rng::with_seed(setting("SEED", 53) as u64), Vec::new());
    for _ in 0..setting("CASES", 40) {
        let zones: Vec<&str> = ZONES
            .into_iter()
            .filter(|&zone| rng.u8(..10) < if zone == "." { 9 } else { 3 })
            .collect();
        let text: String = zones
            .iter()
            .chain(&["unused"])
            .map(|zone| block(&mut rng, zone))
            .collect();
        host.write("/Corefile", &text);
        host.sh("rm -f /log; setsid coredns -conf /Corefile -pidfile /pid </dev/null &>/log &
            until grep -qs CoreDNS- /log; do kill -0 $! || { cat /log /Corefile; exit 1; }; sleep 0.02; done");
        let model = corefile::parse(&text, 53, &Folder).unwrap();
        for (name, kind) in NAMES
            .into_iter()
            .flat_map(|name| KINDS.map(|kind| (name, kind)))
        {
            let chain = model.chain(name, kind);
            // An acl beside a rewrite, which acts otherwise from one version to the next.
            let is_open = |line: &&node53_facts::Override| {
                line.effect == Effect::Denies && chain.name != name
            };
            if chain.lines.iter().any(is_open) {
                continue;
            }
            let (codes, texts) = predicted(&chain);
            let wait = Duration::from_millis(if codes.contains(&None) { 30 } else { 10_000 });
            let reply = ask(name, kind, wait);
            let code = reply
                .as_ref()
                .map(|reply| u16::from(reply.metadata.response_code));
            let records = reply
                .iter()
                .flat_map(|reply| reply.answers.iter().chain(&reply.authorities));
            let shown: String = records.map(ToString::to_string).collect();
            let is_forwarded = shown.contains("TXT");
            assert!(
                codes.contains(&code)
                    && texts.iter().all(|text| shown.contains(text))
                    && is_forwarded == (chain.end == End::Forward),
                "{kind} {name} gets {code:?} {shown}, not {codes:?} {texts:?}, from\n{text}"
            );
            ends.push(chain.end);
        }
        host.sh("pid=$(cat /pid); kill -9 $pid; while ss -Hlnu src 127.0.0.1:53 | grep -q .; do sleep 0.01; done");
    }
    for end in [End::Line, End::Kubernetes, End::Forward, End::Nowhere] {
        assert!(ends.contains(&end), "no query ended at {end:?}");
    }
}
