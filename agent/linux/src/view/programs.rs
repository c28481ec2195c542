//! The only programs that the agent runs, apart from a credential plugin and itself. Each only
//! lists.

use std::{process::Stdio, time::Instant};

use node53_facts::{ErrorKind, Fact, Unreadable, text::absolute};
use tokio::io::AsyncReadExt;

use super::{Netns, Root, block_on};

pub const OUTPUT_LIMIT: u64 = 32 << 20;
const FOLDERS: &[&str] = &[
    "/usr/sbin",
    "/sbin",
    "/usr/bin",
    "/bin",
    "/usr/local/sbin",
    "/usr/local/bin",
];

#[derive(Clone, Copy)]
pub enum Program {
    Nft,
    IptablesNft,
    IptablesLegacy,
    /// iptables before 1.8, which has one backend.
    IptablesOld,
    Ipset,
    Ethtool,
    Journalctl,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nft => "nft",
            Self::IptablesNft => "xtables-nft-multi",
            Self::IptablesLegacy => "xtables-legacy-multi",
            Self::IptablesOld => "xtables-multi",
            Self::Ipset => "ipset",
            Self::Ethtool => "ethtool",
            Self::Journalctl => "journalctl",
        }
    }

    /// Runs the agent's own copy, never the node's, inside the node's network. Absent when it is
    /// not installed.
    pub fn run(self, netns: &Netns, arguments: &[&str], deadline: Instant) -> Fact<String> {
        Fact::from_io("/", Root::own()).and_then(|own| {
            let Some(path) = FOLDERS
                .iter()
                .map(|folder| absolute(folder, self.name()))
                .find(|path| own.exists(path))
            else {
                return Fact::Absent;
            };
            let what = format!("the output of {} {}", self.name(), arguments.join(" "));
            if !own.only_root_can_write(&path) {
                return Fact::unreadable(
                    what,
                    format_args!("{path} was not run, since others than root can change it"),
                );
            }
            run(&path, netns, arguments, deadline, &what)
        })
    }
}

/// Runs the file that this process was started from, even if an upgrade has replaced it.
pub fn run_self(argument: &str, deadline: Instant) -> Fact<String> {
    run(
        "/proc/self/exe",
        &Netns::own(),
        &[argument],
        deadline,
        &format!("the output of node53 {argument}"),
    )
}

fn run(
    path: &str,
    netns: &Netns,
    arguments: &[&str],
    deadline: Instant,
    what: &str,
) -> Fact<String> {
    let run = || {
        block_on(async { tokio::time::timeout_at(deadline.into(), output(path, arguments)).await })
    };
    match netns.enter(run) {
        Ok(Ok(Ok(Ok(text)))) => Fact::Read(text),
        Ok(Ok(Ok(Err(error))) | Err(error)) => Fact::unreadable(what, error),
        Ok(Ok(Err(_))) => {
            Unreadable::of_kind(ErrorKind::TimedOut, what, "it did not finish in time").fact()
        }
        Err(error) => Fact::Unreadable(error),
    }
}

async fn output(path: &str, arguments: &[&str]) -> std::io::Result<String> {
    let mut command = tokio::process::Command::new(path);
    command
        .args(arguments)
        .env_clear()
        .current_dir("/")
        .kill_on_drop(true);
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut bytes = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout
            .take(OUTPUT_LIMIT + 1)
            .read_to_end(&mut bytes)
            .await?;
    }
    if bytes.len() as u64 > OUTPUT_LIMIT {
        child.kill().await?;
        return Err(std::io::Error::other(
            "it is larger than the limit of 32 MiB",
        ));
    }
    match child.wait().await? {
        status if status.success() => Ok(String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())),
        status => Err(std::io::Error::other(status.to_string())),
    }
}
