//! Stands in for `here` on a machine that cannot be a node.

use std::ffi::OsString;

use node53_diagnose::report::Answer;
use node53_facts::Fact;

use super::{Failure, give_up, why::NotAsked};
use crate::{
    cli::{Check, History, Identity, Run, Snapshot, Status, Top, Why},
    cluster::Api,
};

const NEEDS_LINUX: &str = "inspecting this machine needs Linux";

fn needs_a_node() -> u8 {
    give_up(format_args!(
        "{NEEDS_LINUX}; name a node of the cluster, as in `node53 check NODE`"
    ))
}

pub fn prepare(_: &[OsString]) -> Option<u8> {
    None
}

pub async fn run(_: Run, _: Vec<OsString>) -> u8 {
    give_up("the daemon needs Linux")
}

pub async fn check(_: Check) -> u8 {
    needs_a_node()
}

pub async fn top(_: Top) -> u8 {
    needs_a_node()
}

pub async fn snapshot(_: Snapshot) -> u8 {
    needs_a_node()
}

pub async fn status(_: &Status) -> u8 {
    needs_a_node()
}

pub async fn history(_: &History) -> Result<u8, Failure> {
    Ok(needs_a_node())
}

pub async fn stored_snapshot(_: &Snapshot) -> Result<u8, Failure> {
    Ok(needs_a_node())
}

pub async fn why(_: &Why, _: &str, _: &str) -> Result<Answer, NotAsked> {
    Err(NotAsked::NoAccess(NEEDS_LINUX.to_owned()))
}

pub async fn connect_as_agent(_: &Identity) -> (String, Fact<Api>) {
    (
        String::new(),
        Fact::unreadable("a node's own credentials", NEEDS_LINUX),
    )
}
