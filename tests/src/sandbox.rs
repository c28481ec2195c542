use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::Once,
};

use crate::{Host, agent_binary, faults::Faults, repository};

const HELPERS: &str = r#"
set -eu
spawn() { setsid "$@" </dev/null >>/run/spawned.log 2>&1 & }
not() { ! "$@"; }
as_user() { setpriv --reuid 1000 --regid 1000 --clear-groups "$@"; }
# jq 1.6 takes empty input for success, even with -e.
jq() { if [[ $1 == -e* ]]; then (set -o pipefail; command jq "$@" | grep .); else command jq "$@"; fi; }
# impostor NAME: a program of that name that takes any arguments and sleeps.
impostor() { printf '#!/bin/sh\nsleep 1000000\n' >"/usr/local/bin/$1"; chmod +x "/usr/local/bin/$1"; }
"#;

/// Fresh mount, PID and network namespaces on the lab's root filesystem. All of it ends when this
/// is dropped.
pub struct Sandbox {
    holder: Child,
    init: String,
    faults: Faults,
}

impl Sandbox {
    pub fn start() -> Self {
        static BUILD: Once = Once::new();
        BUILD.call_once(|| {
            assert!(
                Command::new(repository().join("tests/lab/build"))
                    .status()
                    .unwrap()
                    .success()
            )
        });
        let mut command = Command::new(repository().join("tests/lab/sandbox"));
        let mut holder = command
            .arg(agent_binary())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(holder.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert_eq!(line, "ready\n", "the sandbox did not start");
        let init =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", holder.id())).unwrap();
        Self {
            holder,
            init: init.trim().to_owned(),
            faults: Faults::default(),
        }
    }

    /// The test fails at its end if a spawned daemon has counted any other reason than these and
    /// their symptoms.
    pub fn declare_faults(&self, reasons: &[&'static str]) {
        self.faults.declare(reasons);
    }

    /// Starts a program that takes any arguments, under `wrapper`, and waits until it runs.
    pub fn impostor(&self, wrapper: &str, name: &str, arguments: &str) {
        let before = self.sh(&format!("pgrep -cx {name} || true"));
        self.sh(&format!(
            "[ -e /usr/local/bin/{name} ] || impostor {name}; spawn {wrapper} {name} {arguments}"
        ));
        self.wait(&format!("[ $(pgrep -cx {name}) -gt {before} ]"));
    }

    /// Moves the calling thread into a network namespace, given by its path in the sandbox.
    pub fn join_network(&self, path: &str) {
        let namespace = std::fs::File::open(format!("/proc/{}/root{path}", self.init)).unwrap();
        nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    }

    pub fn copy_in(&self, folder: &str, to: &str) {
        let to = format!("/proc/{}/root{to}", self.init);
        assert!(
            Command::new("cp")
                .args(["-aT", folder, &to])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn install(&self, program: &str) {
        let name = program.rsplit('/').next().unwrap();
        std::fs::copy(
            program,
            format!("/proc/{}/root/usr/local/bin/{name}", self.init),
        )
        .unwrap();
    }
}

impl Host for Sandbox {
    fn shell(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args([
            "-t",
            &self.init,
            "-m",
            "-p",
            "-n",
            "-u",
            "-i",
            "/usr/bin/env",
            "-i",
        ]);
        command.args([
            "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
            "bash",
            "-c",
            &format!("{HELPERS}eval \"$0\""),
        ]);
        command
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // A test that has spawned nothing has no log.
        let log =
            std::fs::read(format!("/proc/{}/root/run/spawned.log", self.init)).unwrap_or_default();
        drop(self.holder.stdin.take());
        let _ = self.holder.wait();
        if !std::thread::panicking() {
            self.faults
                .assert_only_these_in(&String::from_utf8_lossy(&log));
        }
    }
}
