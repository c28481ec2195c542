use std::{
    cell::RefCell,
    process::Command,
    sync::{Condvar, Mutex},
    time::{SystemTime, UNIX_EPOCH},
};

use crate::{Host, Report, agent_binary, faults::Faults, packages, repository};

/// Booted once and shared: a test leaves its node as healthy as it found it.
const SHARED: [&str; 4] = ["test-a", "test-b", "test-c", "test-d"];
static FREE: Mutex<Option<Vec<&str>>> = Mutex::new(None);
static RETURNED: Condvar = Condvar::new();

/// A real node, for one test at a time.
pub struct Node {
    pub name: String,
    undo: RefCell<Vec<String>>,
    faults: Faults,
    taken_at: SystemTime,
}

fn lab() -> Command {
    Command::new(repository().join("tests/lab/lab"))
}

#[track_caller]
fn run_lab(arguments: &[&str]) {
    let output = lab().args(arguments).output().unwrap();
    assert!(
        output.status.success(),
        "lab {arguments:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}

impl Node {
    fn named(name: String) -> Self {
        Self {
            name,
            undo: RefCell::default(),
            faults: Faults::default(),
            taken_at: SystemTime::now(),
        }
    }

    /// A healthy kubeadm-like node. `scripts/test` takes the shared nodes down.
    pub fn shared() -> Self {
        let mut free = RETURNED
            .wait_while(FREE.lock().unwrap(), |free| {
                free.as_ref().is_some_and(Vec::is_empty)
            })
            .unwrap();
        let name = free
            .get_or_insert_with(|| SHARED.into_iter().rev().collect())
            .pop()
            .unwrap();
        drop(free);
        let node = Self::named(name.to_owned());
        if node.try_sh("test -e /run/lab/healthy").is_err() {
            node.boot(&[]);
        }
        node.sh("rm -f /run/lab/healthy");
        node.copy(agent_binary().to_str().unwrap(), "/usr/local/bin/node53");
        node
    }

    /// A node for this test alone, booted with these arguments of `lab up`.
    pub fn own(name: &str, arguments: &[&str]) -> Self {
        let node = Self::named(format!("test-{name}"));
        node.boot(arguments);
        node.copy(agent_binary().to_str().unwrap(), "/usr/local/bin/node53");
        node
    }

    fn boot(&self, arguments: &[&str]) {
        run_lab(&["down", &self.name]);
        run_lab(&[&["up", &self.name], arguments].concat());
        if !arguments.contains(&"--join") && !arguments.contains(&"--bare") {
            self.wait("is_healthy");
        }
    }

    fn take_down(&self) {
        let _ = lab().args(["down", &self.name]).status();
    }

    pub fn reboot(&self) {
        run_lab(&["reboot", &self.name]);
    }

    pub fn copy(&self, from: &str, to: &str) {
        self.sh(&format!("rm -f {to}"));
        run_lab(&["copy", &self.name, from, to]);
    }

    /// Copies a file or folder of the repository.
    pub fn copy_in(&self, from: &str, to: &str) {
        self.sh(&format!("rm -rf {to}"));
        run_lab(&[
            "copy",
            &self.name,
            repository().join(from).to_str().unwrap(),
            to,
        ]);
    }

    /// Puts the packages under test into `/dist`.
    pub fn copy_packages(&self) {
        self.copy_in(packages().to_str().unwrap(), "/dist");
    }

    /// Runs a script now, and its opposite when the test ends.
    #[track_caller]
    pub fn change(&self, script: &str, undo: &str) {
        self.undo.borrow_mut().push(undo.to_owned());
        self.sh(script);
    }

    /// Replaces the CoreDNS pod with one whose spec has been through this jq filter.
    #[track_caller]
    pub fn replace_dns(&self, filter: &str) {
        self.stop_dns();
        self.sh(&format!("start_dns '{filter}'"));
    }

    /// The stock pod comes back when the test ends, after everything else is undone.
    #[track_caller]
    pub fn stop_dns(&self) {
        const RESTORE: &str = "corefile ''; start_dns";
        let mut undo = self.undo.borrow_mut();
        if undo.first().is_none_or(|last| last != RESTORE) {
            undo.insert(0, RESTORE.to_owned());
        }
        drop(undo);
        self.change("stop_dns", "stop_dns");
    }

    #[track_caller]
    pub fn set_kubelet(&self, key: &str, value: &str) {
        let restore =
            "cp /opt/lab/kubelet.yaml /var/lib/kubelet/config.yaml; systemctl restart kubelet";
        self.change(&format!("kubelet_set {key} '{value}'"), restore);
    }

    #[track_caller]
    pub fn start_pod(&self, namespace: &str, name: &str, filter: &str) {
        self.change(
            &format!("start_pod {namespace} {name} '{filter}'; pod_ready {namespace} {name}"),
            "stop_pods",
        );
    }

    #[track_caller]
    pub fn with_client(self) -> Self {
        self.start_pod("default", "client", ".");
        self
    }

    /// The test fails at its end if a daemon has counted any other reason than these and their
    /// symptoms.
    pub fn declare_faults(&self, reasons: &[&'static str]) {
        self.faults.declare(reasons);
    }

    /// What the daemon has logged during this test, under either of its units.
    fn daemon_log(&self) -> Result<String, String> {
        let since = self.taken_at.duration_since(UNIX_EPOCH).unwrap();
        self.try_sh(&format!(
            "journalctl -aq -o cat -u daemon -u node53 --since @{:.3}",
            since.as_secs_f64()
        ))
    }

    /// Starts `node53 run` as a plain service, and waits for its first round.
    #[track_caller]
    pub fn start_daemon(&self, flags: &str) {
        self.change(
            &format!("systemd-run -q --collect -u daemon node53 run {flags}"),
            "systemctl stop daemon || true; node53 unpublish",
        );
        self.wait("curl -sf localhost:10530/v1/report | jq -e '.checks[0]'");
    }

    /// Installs the DEB, and waits until its daemon has found the node healthy with these settings.
    #[track_caller]
    pub fn start_packaged_daemon(&self, settings: &str) {
        self.copy_packages();
        self.change(
            "dpkg -i /dist/*.deb; kubectl delete events --field-selector source=node53",
            "dpkg -P node53",
        );
        self.write("/etc/node53/config.toml", settings);
        self.sh("systemctl restart node53");
        self.wait("curl -sf localhost:10530/healthz");
    }

    /// Undoes every change, and waits until both dig and the agent find the node healthy.
    pub fn restore(&self) {
        let mut steps = self.undo.take();
        steps.dedup();
        steps.iter().rev().for_each(|step| drop(self.sh(step)));
        self.wait("is_healthy");
        self.check("").assert("ok");
    }

    /// Waits until kubelet, the API server and dig say that DNS works, and then expects `ok`.
    #[track_caller]
    pub fn expect_healthy(&self) -> Report {
        self.wait("is_healthy");
        self.expect("ok")
    }

    /// Runs a script in the network of the node's router.
    #[track_caller]
    pub fn on_router(&self, script: &str) {
        run_lab(&["router", &self.name, script]);
    }
}

impl Host for Node {
    fn shell(&self) -> Command {
        let mut command = lab();
        command.args([
            "exec",
            &self.name,
            "bash",
            "-ec",
            ". /opt/lab/lib; eval \"$0\"",
        ]);
        command
    }
}

/// Hands a shared node back, also when restoring it panics.
struct Lease(&'static str);

impl Drop for Lease {
    fn drop(&mut self) {
        FREE.lock().unwrap().get_or_insert_default().push(self.0);
        RETURNED.notify_one();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let lease = SHARED
            .into_iter()
            .find(|name| *name == self.name)
            .map(Lease);
        // A shared node stays without its mark, so the next test boots it anew.
        if std::thread::panicking() {
            if lease.is_none() && std::env::var_os("LAB_KEEP").is_none() {
                self.take_down();
            }
            return;
        }
        let daemon_log = self.daemon_log();
        if lease.is_some() {
            self.restore();
            self.sh("touch /run/lab/healthy");
        } else {
            self.take_down();
        }
        self.faults.assert_only_these_in(&daemon_log.unwrap());
    }
}
