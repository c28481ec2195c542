//! The agent's predictions against the kernel itself.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use nix::unistd::{Uid, setfsuid};
use node53_diagnose::model::bind_rules::{Bind, Privilege, effective_after_exec, predict};
use node53_facts::{FileCapability, Launch, Protocol};
use node53_tests::{Host, Sandbox, binds};

const NET_BIND_SERVICE: u64 = 1 << 10;
const AS_USER: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";
const DROP: &str = "setpriv --bounding-set -net_bind_service";
const KEEP: &str = "--inh-caps +net_bind_service --ambient-caps +net_bind_service";

/// Runs the whole matrix of endpoints under one set of privileges, and returns the number of cells.
fn compare(wrapper: &str, uid: u32, has_capability: bool, owns_network: bool) -> usize {
    let host = Sandbox::start();
    host.install(env!("CARGO_BIN_EXE_try-binds"));
    let mut command = host.shell();
    let mut binder = command
        .arg(format!("exec {wrapper} try-binds"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut output) = (
        binder.stdin.take().unwrap(),
        BufReader::new(binder.stdout.take().unwrap()).lines(),
    );
    assert_eq!(output.next().unwrap().unwrap(), "ready");
    let pid = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", binder.id())).unwrap();
    let network = std::fs::File::open(format!("/proc/{}/ns/net", pid.trim())).unwrap();
    nix::sched::setns(network, nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    let links = format!(
        "ip link set lo up; ip link add second index {} type bridge",
        binds::SECOND_DEVICE
    );
    assert!(
        std::process::Command::new("sh")
            .args(["-ec", &links])
            .status()
            .unwrap()
            .success()
    );

    std::fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1").unwrap();

    let mut cells = 0;
    for port_start in [1024, 54, 53] {
        std::fs::write(
            "/proc/sys/net/ipv4/ip_unprivileged_port_start",
            port_start.to_string(),
        )
        .unwrap();
        let privilege = Privilege {
            port_start,
            has_capability,
            owns_network,
        };
        for protocol in [Protocol::Udp, Protocol::Tcp] {
            let wanted = binds::endpoints(protocol, uid);
            let holders = [0, 1000]
                .into_iter()
                .flat_map(|uid| binds::endpoints(protocol, uid))
                .map(Some);
            for held in holders.chain([None]) {
                setfsuid(Uid::from_raw(held.and_then(|held| held.uid).unwrap_or(0)));
                let _socket = held.map(|held| binds::bind(&held).unwrap());
                setfsuid(Uid::from_raw(0));
                writeln!(input, "{protocol}").unwrap();
                let results = output.next().unwrap().unwrap();
                assert_eq!(results.len(), wanted.len());
                for (new, result) in wanted.iter().zip(results.chars()) {
                    let kernel = match result {
                        's' => Bind::Succeeds,
                        'd' => Bind::Denied,
                        _ => Bind::InUse,
                    };
                    assert_eq!(
                        predict(new, 53, privilege, held.as_slice()),
                        kernel,
                        "{wrapper}\n{privilege:?}\n{new:?}\nheld {held:?}"
                    );
                    cells += 1;
                }
            }
        }
    }
    drop(input);
    assert!(binder.wait().unwrap().success());
    cells
}

#[test]
fn the_prediction_equals_the_kernels_bind_in_every_cell() {
    let contexts = [
        (String::new(), 0, true, true),
        (DROP.to_owned(), 0, false, true),
        (AS_USER.to_owned(), 1000, false, true),
        (format!("{AS_USER} {KEEP}"), 1000, true, true),
        ("unshare -Ur".to_owned(), 0, true, false),
        (format!("{AS_USER} unshare -Ur"), 1000, true, false),
        (format!("{AS_USER} unshare -Urn"), 1000, true, true),
        (format!("{AS_USER} unshare -Urn {DROP}"), 1000, false, true),
    ];
    let in_thread = |(wrapper, uid, capable, owns): (String, _, _, _)| {
        std::thread::spawn(move || {
            // With a descriptor table of its own, no other test's child inherits this thread's
            // sockets.
            nix::sched::unshare(nix::sched::CloneFlags::CLONE_FILES).unwrap();
            compare(&wrapper, uid, capable, owns)
        })
    };
    let cells: usize = contexts
        .into_iter()
        .map(|context| in_thread(context).join().unwrap())
        .sum();
    assert_eq!(cells, 8 * 3 * 2 * 193 * 96);
}

#[test]
fn the_prediction_equals_the_kernels_capabilities_after_exec() {
    let host = Sandbox::start();
    host.sh("cp /usr/bin/cat /plain; cp /plain /ep; cp /plain /p; setcap cap_net_bind_service=+ep /ep; setcap cap_net_bind_service=+p /p");
    let carried = |effective| {
        Some(FileCapability {
            permitted: NET_BIND_SERVICE,
            inheritable: 0,
            effective,
        })
    };
    let set = |has: bool| if has { NET_BIND_SERVICE } else { 0 };
    for (program, file) in [
        ("/plain", None),
        ("/ep", carried(true)),
        ("/p", carried(false)),
    ] {
        for cell in 0..32 {
            let [non_root, bounding, no_new_privs, ambient, emptied] =
                [1, 2, 4, 8, 16].map(|bit| cell & bit != 0);
            // Docker's empty permitted set is made by one more exec, which empties it for a plain
            // user alone.
            if (ambient && !bounding) || (emptied && (ambient || !non_root)) {
                continue;
            }
            let words = [
                (true, if bounding { "setpriv" } else { DROP }),
                (non_root, AS_USER),
                (no_new_privs, "--no-new-privs"),
                (ambient, KEEP),
                (emptied, "env"),
                (true, program),
            ];
            let command: Vec<&str> = words
                .iter()
                .filter(|word| word.0)
                .map(|word| word.1)
                .collect();
            let kernel = match host.try_sh(&format!("{} /proc/self/status", command.join(" "))) {
                Ok(status) => status
                    .lines()
                    .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:\t")?, 16).ok()),
                Err(error) => {
                    assert!(error.contains("Operation not permitted"), "{error}");
                    None
                }
            };
            let launch = Launch {
                uid: if non_root { 1000 } else { 0 },
                bounding: set(bounding),
                permitted: set(bounding && !emptied),
                inheritable: set(ambient),
                ambient: set(ambient),
                no_new_privs,
                ..Launch::default()
            };
            assert_eq!(
                effective_after_exec(&launch, file),
                kernel.map(|set| set & NET_BIND_SERVICE),
                "{command:?}"
            );
        }
    }
}
