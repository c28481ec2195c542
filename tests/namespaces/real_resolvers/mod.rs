//! Random resolver files, names and servers: the prediction must equal what the real `getaddrinfo`
//! asks and gives.

mod server;

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use fastrand::Rng;
use nix::sched::{CloneFlags, unshare};
use node53_facts::{
    Library, Outcome, Protocol, RecordKind,
    stub::{Query, Reply, Resolution, Stub, Transcript},
};
use node53_linux::probe::lookup::read_reply;
use node53_tests::{build_resolver, setting, tool};

use self::server::{Health, Listening, Server, question};

/// `LOOKUPS=5000` draws more, and `SEED` others.
const DRAWN: usize = 300;
const SEED: usize = 53;
/// They spend their time waiting.
const AT_ONCE: usize = 60;

#[derive(Debug)]
struct Case {
    resolv_conf: String,
    hosts: String,
    name: String,
    servers: Vec<Server>,
}

/// The result, and the names that reached a server.
type Seen = (BTreeSet<String>, Vec<String>);

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn draw(rng: &mut Rng, network: u8) -> Case {
    let seed = rng.u64(..);
    let healths = [
        [Health::Up; 10].as_slice(),
        &[
            Health::Closed,
            Health::Silent,
            Health::NoTcp,
            Health::Says(2),
            Health::Says(5),
        ],
    ]
    .concat();
    let server = |rng: &mut Rng, last| Server {
        address: Ipv4Addr::new(127, 1, network, last),
        health: pick(rng, &healths),
        seed: if rng.u8(..4) == 0 { rng.u64(..) } else { seed },
    };
    let servers: Vec<Server> = (1..=pick(rng, &[1, 1, 1, 2, 2, 3, 4]))
        .map(|last| server(rng, last))
        .collect();
    let mut lines: Vec<String> = Vec::new();
    let long = format!("{0}.{0}.test", "l".repeat(60));
    for _ in 0..pick(rng, &[0, 1, 1, 1, 1, 2]) {
        let domains = [
            "shop.svc.cluster.local",
            "svc.cluster.local",
            "cluster.local",
            "corp.test",
            "Lan.",
            "a.b.c.test",
            &long,
        ];
        let list: Vec<&str> = (0..rng.usize(1..6)).map(|_| pick(rng, &domains)).collect();
        let root = pick(rng, &["", "", "", "", "", " ."]);
        lines.push(format!(
            "{}{}{root}",
            pick(
                rng,
                &["search ", "search ", "search\t", "search  ", "domain "]
            ),
            list.join(" ")
        ));
    }
    let switches = [
        "use-vc",
        "edns0",
        "single-request",
        "single-request-reopen",
        "no-tld-query",
        "no-aaaa",
        "trust-ad",
        "ndots:x",
        "",
        "",
    ];
    let ndots = pick(
        rng,
        &[
            "",
            "ndots:0",
            "ndots:1",
            "ndots:2",
            "ndots:5",
            "ndots:5",
            "ndots:99",
            "ndots:1 ndots:5",
        ],
    );
    lines.push(format!(
        "options timeout:1 attempts:{} {ndots} {}",
        pick(rng, &[1, 1, 2]),
        pick(rng, &switches)
    ));
    lines.push(
        pick(
            rng,
            &[
                "",
                "# search gone.test",
                "; x",
                " search indented.test",
                "nameserver nonsense",
                "options ndots:3",
                "Search up.test",
            ],
        )
        .to_owned(),
    );
    rng.shuffle(&mut lines);
    let at = rng.usize(..=lines.len());
    lines.splice(
        at..at,
        servers.iter().map(|server| {
            format!(
                "nameserver {}{}",
                server.address,
                pick(rng, &["", "", " # ours"])
            )
        }),
    );
    let names = [
        "db",
        "DB",
        "db.shop",
        "db.shop.svc",
        "api.public.test",
        "api.public.test.",
        "db.",
        "a.b.c.d.e.test",
        "_srv.db",
        &long,
    ];
    Case {
        resolv_conf: lines.join("\n") + pick(rng, &["\n", ""]),
        hosts: pick(
            rng,
            &[
                "",
                "",
                "",
                "127.0.0.1 localhost\n192.0.2.7\tweb db # api.public.test\n",
                "2001:db8::7 DB.shop\n",
            ],
        )
        .to_owned(),
        name: pick(rng, &names).to_owned(),
        servers,
    }
}

fn predict(library: Library, case: &Case) -> Seen {
    let server_of = |query: &Query| {
        case.servers
            .iter()
            .enumerate()
            .find(|(_, own)| IpAddr::from(own.address) == query.server)
    };
    let reaches = |query: &Query| {
        server_of(query).filter(|(_, server)| server.takes(query.protocol == Protocol::Tcp))
    };
    let reply = |query: &Query| {
        let Some((rank, server)) = reaches(query) else {
            return Reply::of(Outcome::Refused);
        };
        let bytes = server.reply(
            &question(&query.name, query.kind == RecordKind::Aaaa),
            query.protocol == Protocol::Tcp,
        );
        Reply {
            time: Duration::from_micros(rank as u64),
            ..bytes.map_or(Reply::of(Outcome::Timeout), |bytes| read_reply(&bytes))
        }
    };
    let (stub, mut transcript) = (
        Stub::new(library, &case.resolv_conf, &case.hosts, &case.name),
        Transcript::default(),
    );
    let lookup = loop {
        match stub.look_up(&transcript) {
            Ok(lookup) => break lookup,
            Err(pending) => pending
                .iter()
                .for_each(|query| transcript.record(query.clone(), vec![reply(query)])),
        }
    };
    let result = match &lookup.resolution {
        Resolution::NotFound => ["not found".to_owned()].into(),
        Resolution::TryAgain => ["try again".to_owned()].into(),
        found => found.addresses().iter().map(IpAddr::to_string).collect(),
    };
    let has_arrived = |name: &&str| {
        lookup
            .replies_for(name)
            .any(|(query, _)| reaches(query).is_some())
    };
    (
        result,
        lookup
            .names_asked()
            .into_iter()
            .filter(has_arrived)
            .map(str::to_owned)
            .collect(),
    )
}

fn observe(program: &Path, case: &Case) -> Seen {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("etc")).unwrap();
    for (file, text) in [
        ("resolv.conf", case.resolv_conf.as_str()),
        ("hosts", &case.hosts),
        ("nsswitch.conf", "hosts: files dns\n"),
    ] {
        std::fs::write(root.path().join("etc").join(file), text).unwrap();
    }
    let mut servers = Listening::on(&case.servers);
    let mut child = Command::new(program)
        .arg(&case.name)
        .arg(root.path())
        .env_clear()
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    while child.try_wait().unwrap().is_none() {
        servers.serve();
    }
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?} for {case:?}");
    (
        String::from_utf8_lossy(&output.stdout)
            .lines()
            .map(str::to_owned)
            .collect(),
        servers.names,
    )
}

fn compare(library: Library, compiler: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("resolve");
    build_resolver(compiler, &program);
    let (next, drawn) = (AtomicUsize::new(0), setting("LOOKUPS", DRAWN));
    let worker = || {
        // Without a search line, glibc searches the domain of the host's name.
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS).unwrap();
        nix::unistd::sethostname("pod").unwrap();
        assert!(
            Command::new("ip")
                .args(["link", "set", "lo", "up"])
                .status()
                .unwrap()
                .success()
        );
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&number| number < drawn);
        let run = |(turn, number): (usize, usize)| {
            let case = draw(
                &mut Rng::with_seed((setting("SEED", SEED) * 1_000_000 + number) as u64),
                turn as u8,
            );
            (predict(library, &case), observe(&program, &case), case)
        };
        numbers.enumerate().map(run).collect::<Vec<_>>()
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..AT_ONCE).map(|_| scope.spawn(worker)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    });
    let wrong = results
        .iter()
        .filter(|(predicted, real, _)| predicted != real);
    let wrong: Vec<String> = wrong
        .map(|(predicted, real, case)| {
            format!("{case:?}\n  predicted {predicted:?}\n  real      {real:?}")
        })
        .collect();
    assert!(
        wrong.is_empty(),
        "{library}: {} of {drawn} differ:\n{}",
        wrong.len(),
        wrong.join("\n")
    );
    for result in ["not found", "try again", "10.9."] {
        let count = results
            .iter()
            .filter(|(_, real, _)| real.0.iter().any(|line| line.starts_with(result)))
            .count();
        assert!(count * 20 > drawn, "only {count} lookups gave {result}");
    }
}

#[test]
fn glibc_does_as_predicted() {
    compare(Library::Glibc, &["gcc"]);
}

/// Debian 12 has musl 1.2.3.
#[test]
fn musl_without_tcp_does_as_predicted() {
    compare(Library::OldMusl, &[&tool("musl-gcc"), "-static"]);
}

/// Zig, which links the release, brings musl 1.2.5.
#[test]
fn musl_does_as_predicted() {
    let python = Path::new(&tool("cargo-zigbuild")).with_file_name("python");
    let target = format!("{}-linux-musl", std::env::consts::ARCH);
    compare(
        Library::Musl,
        &[
            python.to_str().unwrap(),
            "-m",
            "ziglang",
            "cc",
            "-target",
            &target,
        ],
    );
}
