//! What the test suites share: a shell in a sandbox or a lab node, and assertions on a report.

pub mod binds;
mod browser;
pub mod cluster;
mod faults;
mod lab;
pub mod random_rules;
mod report;
mod router;
mod sandbox;
mod shell;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

pub use self::{
    browser::Browser,
    lab::Node,
    report::{REMARKS, Report},
    router::{Router, Tally},
    sandbox::Sandbox,
    shell::Host,
};

pub fn repository() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap()
        .to_owned()
}

/// The binary under test: `AGENT_BINARY`, else the debug build beside the test's own.
pub fn agent_binary() -> PathBuf {
    let beside = || {
        std::env::current_exe()
            .unwrap()
            .parent()
            .unwrap()
            .with_file_name("node53")
    };
    std::env::var_os("AGENT_BINARY").map_or_else(beside, PathBuf::from)
}

/// The folder that `scripts/package` wrote: `AGENT_PACKAGES`, else its default.
pub fn packages() -> PathBuf {
    std::env::var_os("AGENT_PACKAGES").map_or_else(|| repository().join("dist"), PathBuf::from)
}

/// A number from the environment, with which a seeded test draws more, or others.
pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Repeats `attempt` until it succeeds. Its last error is the failure's message.
#[track_caller]
pub fn eventually<T>(seconds: u64, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    let deadline = began + Duration::from_secs(seconds);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if Instant::now() > deadline => {
                panic!("waited {seconds} s in vain: {error}")
            }
            // A long wait polls rarely, and leaves the cores to what it waits for.
            Err(_) => std::thread::sleep(
                (began.elapsed() / 4).clamp(Duration::from_millis(150), Duration::from_secs(1)),
            ),
        }
    }
}

/// Builds `tests/lab/resolve.c` with a compiler and its arguments.
pub fn build_resolver(compiler: &[&str], program: &std::path::Path) {
    let mut command = std::process::Command::new(compiler[0]);
    command
        .args(&compiler[1..])
        .arg("-o")
        .arg(program)
        .arg(repository().join("tests/lab/resolve.c"));
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// A program that `scripts/tools` has installed, or now does.
pub fn tool(name: &str) -> String {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let output = std::process::Command::new(repository().join("scripts/tools"))
        .arg(name)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let own = format!("{}/{name}", String::from_utf8_lossy(&output.stdout).trim());
    if std::fs::exists(&own).unwrap() {
        own
    } else {
        format!("/usr/bin/{name}")
    }
}
