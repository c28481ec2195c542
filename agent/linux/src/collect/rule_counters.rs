//! How many packets have met a rule.

use std::time::Instant;

use node53_facts::{Backend, RulePlace};

use crate::view::{ANSWER_DEADLINE, View, programs::Program};

/// `None` for a rule that has no counter, or could not be listed.
pub fn read(view: &View, rules: &[RulePlace]) -> Vec<Option<u64>> {
    let deadline = Instant::now() + ANSWER_DEADLINE;
    let chains = rules.chunk_by(|one, next| {
        *one == RulePlace {
            position: one.position,
            ..next.clone()
        }
    });
    let mut counts = Vec::new();
    for chain in chains {
        let listing = list(view, &chain[0], deadline).unwrap_or_default();
        counts.extend(chain.iter().map(|rule| packets(&listing, rule)));
    }
    counts
}

fn list(
    view: &View,
    RulePlace {
        backend,
        family,
        table,
        chain,
        ..
    }: &RulePlace,
    deadline: Instant,
) -> Option<String> {
    // nft parses its arguments as a script, and iptables would take a dash for an option.
    let is_plain = |name: &str| {
        !name.starts_with('-')
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
    };
    let tool = if family == "ip6" {
        "ip6tables"
    } else {
        "iptables"
    };
    let (program, arguments) = match backend {
        _ if !is_plain(table) || !is_plain(chain) => return None,
        Backend::Nftables => (
            Program::Nft,
            vec!["-a", "--", "list", "chain", family, table, chain],
        ),
        Backend::IptablesNft => (
            Program::IptablesNft,
            vec![tool, "-t", table, "-v", "-S", chain],
        ),
        Backend::IptablesLegacy => (
            Program::IptablesLegacy,
            vec![tool, "-t", table, "-v", "-S", chain],
        ),
    };
    program.run(&view.netns, &arguments, deadline).ok()
}

fn packets(listing: &str, rule: &RulePlace) -> Option<u64> {
    let (line, keyword) = match (rule.backend, rule.position) {
        (Backend::Nftables, position) => {
            let mut rules = listing
                .lines()
                .filter(|line| line.starts_with("\t\t") && line.contains(" # handle "));
            (rules.nth(position?.checked_sub(1)?)?, "counter packets ")
        }
        (_, Some(position)) => (
            listing
                .lines()
                .filter(|line| line.starts_with("-A "))
                .nth(position.checked_sub(1)?)?,
            " -c ",
        ),
        (_, None) => (
            listing.lines().find(|line| line.starts_with("-P "))?,
            " -c ",
        ),
    };
    line.rsplit_once(keyword)?.1.split(' ').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tool_prints_its_counters_in_its_own_way() {
        let count = |backend, listing, position| {
            packets(
                listing,
                &RulePlace {
                    backend,
                    family: "ip".into(),
                    table: "t".into(),
                    chain: "c".into(),
                    position,
                },
            )
        };
        let iptables = "-P c DROP -c 9 900\n-A c -p udp -c 3 300 -j DROP\n";
        assert_eq!(
            [None, Some(1), Some(2)].map(|at| count(Backend::IptablesNft, iptables, at)),
            [Some(9), Some(3), None]
        );
        let nft = "table ip t {\n\tchain c { # handle 1\n\t\tdrop # handle 2\n\t\tcounter packets \
                   4 bytes 9 drop # handle 3\n";
        assert_eq!(
            [Some(1), Some(2)].map(|at| count(Backend::Nftables, nft, at)),
            [None, Some(4)]
        );
    }
}
