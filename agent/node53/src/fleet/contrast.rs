//! The odd ones out: settings that the nodes of a failing group share, and the healthy nodes do
//! not. Pure.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use node53_diagnose::report::Status;
use node53_facts::text::{count, thousands};
use serde::Serialize;

use super::{group::Group, member::Member};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Oddity<'a> {
    pub reasons: Vec<&'a str>,
    pub setting: &'a str,
    pub value: &'a str,
    pub failing_with: usize,
    pub failing: usize,
    pub healthy_with: usize,
    /// Those that report the setting.
    pub healthy: usize,
    /// The value that most healthy nodes have, if there is one.
    pub usual: Option<&'a str>,
}

/// For each setting, how many nodes have each value.
type Tally<'a> = BTreeMap<&'a str, BTreeMap<&'a str, usize>>;

fn tally<'a>(members: impl Iterator<Item = &'a Member>) -> Tally<'a> {
    let mut tally = Tally::new();
    for (setting, value) in members.flat_map(|member| &member.settings) {
        *tally.entry(setting).or_default().entry(value).or_default() += 1;
    }
    tally
}

/// Shared means by at least nine in ten, and not shared by at most one in ten.
pub fn oddities<'a>(groups: &[Group<'a>], nodes: &'a [Member]) -> Vec<Oddity<'a>> {
    let mut found: Vec<Oddity> = Vec::new();
    for group in groups
        .iter()
        .filter(|group| group.status == Status::Failing)
    {
        let failing = group.members.len();
        // The same fault is only a warning where no DNS pod runs.
        let baseline =
            tally(nodes.iter().filter(|member| {
                member.status.is_healthy() && member.cause() != Some(group.reason)
            }));
        for (setting, values) in tally(group.members.iter().copied()) {
            let shared = values
                .into_iter()
                .find(|&(_, with)| with * 10 >= failing * 9);
            let Some(((value, failing_with), others)) = shared.zip(baseline.get(setting)) else {
                continue;
            };
            let (healthy, healthy_with) = (
                others.values().sum(),
                others.get(value).copied().unwrap_or_default(),
            );
            let usual = others
                .iter()
                .find(|&(_, with)| with * 2 > healthy)
                .map(|(value, _)| *value);
            // Where every node has a value of its own, a single failing node's says nothing.
            if healthy_with * 10 > healthy || (failing == 1 && usual.is_none()) {
                continue;
            }
            match found
                .iter_mut()
                .find(|known| (known.setting, known.value) == (setting, value))
            {
                Some(known) => {
                    known.reasons.push(group.reason);
                    known.failing_with += failing_with;
                    known.failing += failing;
                }
                None => {
                    let reasons = vec![group.reason];
                    found.push(Oddity {
                        reasons,
                        setting,
                        value,
                        failing_with,
                        failing,
                        healthy_with,
                        healthy,
                        usual,
                    });
                }
            }
        }
    }
    found.sort_by_key(|oddity| (Reverse(oddity.failing), oddity.healthy_with));
    found
}

impl fmt::Display for Oddity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setting, value, .. } = self;
        let reason = if self.reasons.len() > 2 {
            count(self.reasons.len(), "cause")
        } else {
            self.reasons.join(" or ")
        };
        write!(
            f,
            "{setting} {value}: {} of {} with {reason}, ",
            thousands(self.failing_with),
            count(self.failing, "node")
        )?;
        write!(
            f,
            "{} of {} healthy",
            thousands(self.healthy_with),
            thousands(self.healthy)
        )?;
        self.usual
            .map_or(Ok(()), |usual| write!(f, " (usually {usual})"))
    }
}
