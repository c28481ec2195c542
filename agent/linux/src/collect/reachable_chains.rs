//! Lists a huge iptables table chain by chain, and only the chains that a probe can reach.

use std::{collections::VecDeque, net::IpAddr};

use ipnet::IpNet;
use node53_facts::Fact;

const BUILT_IN: [&str; 4] = ["PREROUTING", "POSTROUTING", "OUTPUT", "INPUT"];
/// Each costs a run of the program.
const CHAIN_LIMIT: usize = 28;
/// Of one Service. The walk takes any of them for the receiver.
const ENDPOINT_CHAINS: usize = 4;

/// `list` gives the output of `iptables -S CHAIN`. A jump that is not followed is left out, with
/// its chain.
pub fn list(list: impl Fn(&str) -> Fact<String>, targets: &[IpAddr]) -> Fact<String> {
    let mut seen: Vec<String> = BUILT_IN.map(str::to_owned).into();
    let (mut queue, mut listing) = (VecDeque::from(seen.clone()), String::new());
    while let Some(chain) = queue.pop_front() {
        let text = match list(&chain) {
            Fact::Read(text) => text,
            other => return other,
        };
        let lines: Vec<&str> = text.lines().collect();
        let endpoints = lines
            .iter()
            .filter(|line| line.contains(" -j KUBE-SEP-"))
            .count();
        // The last ones stay, since the very last takes whatever is left.
        let mut surplus = 0..endpoints.saturating_sub(ENDPOINT_CHAINS);
        for line in lines {
            let next = jump(line);
            let is_surplus =
                next.is_some_and(|next| next.starts_with("KUBE-SEP-")) && surplus.next().is_some();
            if is_surplus || (next.is_some() && is_for_others(line, targets)) {
                continue;
            }
            if let Some(next) = next.filter(|next| !seen.iter().any(|known| known == next)) {
                seen.push(next.to_owned());
                queue.push_back(next.to_owned());
            }
            listing.extend([line, "\n"]);
        }
        if seen.len() > CHAIN_LIMIT {
            return Fact::unreadable(
                "the nat table",
                format_args!(
                    "it is huge, and a probe can reach more than the limit of {CHAIN_LIMIT} chains"
                ),
            );
        }
    }
    Fact::Read(listing)
}

/// The chain of kube-proxy's or anyone else's that a rule leads to.
fn jump(line: &str) -> Option<&str> {
    const TARGETS: &[&str] = &[
        "ACCEPT",
        "RETURN",
        "DNAT",
        "SNAT",
        "MASQUERADE",
        "REDIRECT",
        "NETMAP",
        "MARK",
        "CONNMARK",
        "LOG",
        "NFLOG",
        "DROP",
    ];
    let (_, rest) = line
        .rsplit_once(" -j ")
        .or_else(|| line.rsplit_once(" -g "))?;
    Some(rest).filter(|name| {
        !name.contains([' ', '"']) && !name.starts_with('-') && !TARGETS.contains(name)
    })
}

/// Whether a rule is for one other address, or for the ports of the node's own.
fn is_for_others(line: &str, targets: &[IpAddr]) -> bool {
    let matches = line.split(" -m comment ").next().unwrap_or(line);
    let destination = matches
        .split_once(" -d ")
        .filter(|(before, _)| !before.ends_with('!'));
    let destination =
        destination.and_then(|(_, rest)| rest.split(' ').next()?.parse::<IpNet>().ok());
    let is_elsewhere =
        destination.is_some_and(|range| !targets.iter().any(|target| range.contains(target)));
    line.starts_with("-A KUBE-SERVICES ") && (is_elsewhere || line.ends_with(" -j KUBE-NODEPORTS"))
}

/// From the syntax of `iptables -S` to that of `iptables-save`.
pub fn as_saved(table: &str, listing: &str) -> String {
    let (mut chains, mut rules) = (String::new(), String::new());
    for line in listing.lines() {
        match line.split_once(' ') {
            Some(("-P", chain)) => chains += &format!(":{chain} [0:0]\n"),
            Some(("-N", chain)) => chains += &format!(":{chain} - [0:0]\n"),
            Some(("-A", _)) => rules.extend([line, "\n"]),
            _ => {}
        }
    }
    format!("*{table}\n{chains}{rules}COMMIT\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_probed_services_chains_are_listed() {
        let chain = |name: &str| {
            Fact::Read(match name {
                "PREROUTING" => "-P PREROUTING ACCEPT\n-A PREROUTING -j KUBE-SERVICES\n".to_owned(),
                "KUBE-SERVICES" => (1..200).fold("-N KUBE-SERVICES\n".to_owned(), |text, n| {
                    text + &format!("-A KUBE-SERVICES -d 10.96.0.{n}/32 -j KUBE-SVC-{n}\n")
                }),
                "KUBE-SVC-10" => "-N KUBE-SVC-10\n-A KUBE-SVC-10 -j DNAT --to-destination \
                                  10.244.0.2:53\n"
                    .to_owned(),
                _ if BUILT_IN.contains(&name) => String::new(),
                _ => panic!("{name} was listed"),
            })
        };
        let saved = as_saved(
            "nat",
            list(chain, &["10.96.0.10".parse().unwrap()]).get().unwrap(),
        );
        let expected = "*nat\n:PREROUTING ACCEPT [0:0]\n:KUBE-SERVICES - [0:0]\n:KUBE-SVC-10 - \
                        [0:0]\n-A PREROUTING -j KUBE-SERVICES\n-A KUBE-SERVICES -d 10.96.0.10/32 \
                        -j KUBE-SVC-10\n-A KUBE-SVC-10 -j DNAT --to-destination \
                        10.244.0.2:53\nCOMMIT\n";
        assert_eq!(saved, expected);
    }
}
