//! One line of `iptables-save` against a packet.

use node53_facts::Protocol;

use super::{
    Action, End, Node, Packet, Reading, Ruleset, negated,
    packet::Tracking,
    ruleset::Table,
    words::{self, in_addresses, in_range, is_link, number},
};
use crate::three_valued::{all, any};

/// Targets that neither end the walk nor change what later rules see.
const HARMLESS: &[&str] = &[
    "LOG",
    "NFLOG",
    "ULOG",
    "TRACE",
    "AUDIT",
    "TCPMSS",
    "CHECKSUM",
    "DSCP",
    "TOS",
    "CLASSIFY",
    "SECMARK",
    "CONNSECMARK",
];

const RPFILTER_FLAGS: &[&str] = &["--loose", "--validmark", "--accept-local", "--invert"];

/// Applies one `iptables-save` rule's matches and target to the packet in `reading`.
pub fn read<'a>(
    rule: &'a str,
    reading: &mut Reading<'a>,
    table: &Table<'a>,
    ruleset: &Ruleset,
    node: &Node,
) {
    let mut words = words::split(rule).skip(2).peekable();
    let mut module = "";
    while let Some(mut option) = words.next() {
        let negate = option == "!";
        if negate {
            option = words.next().unwrap_or_default();
        }
        if option == "-j" || option == "-g" {
            let target = words.next().unwrap_or_default();
            return match table.chains.contains_key(target) {
                true => reading.act(if option == "-g" {
                    Action::Goto(target)
                } else {
                    Action::Jump(target)
                }),
                false => run_target(target, &words.collect::<Vec<_>>(), reading),
            };
        }
        // A comment is the one value that can look like an option.
        let mut next_value = || {
            words.next_if(|word| option == "--comment" || !(word.starts_with('-') || *word == "!"))
        };
        let first = next_value().unwrap_or_default();
        let second = if option == "--comment" {
            ""
        } else {
            next_value().unwrap_or_default()
        };
        let matched = match option {
            "-m" if first == "rpfilter" => {
                let flags: Vec<&str> =
                    std::iter::from_fn(|| words.next_if(|word| RPFILTER_FLAGS.contains(word)))
                        .collect();
                negated(
                    node.has_reverse_path(&reading.packet, flags.contains(&"--loose")),
                    flags.contains(&"--invert"),
                )
            }
            "-m" => {
                module = first;
                if is_understood(module) {
                    Some(true)
                } else {
                    None
                }
            }
            // kube-proxy picks an endpoint at random: both ways are real.
            "--probability" | "--every" if module == "statistic" && table.name == "nat" => {
                reading.act(Action::Next);
                Some(true)
            }
            "--mode" | "--packet" if module == "statistic" => Some(true),
            "--comment" | "--nfacct-name" => Some(true),
            _ if option.starts_with("--") && !is_understood(module) => Some(true),
            "--match-set" => negated(in_ipset(ruleset, first, second, &reading.packet), negate),
            "--ctorigdst" | "--ctorigdstport" if reading.packet.tracking != Tracking::Tracked => {
                None
            }
            _ => negated(
                matches(option, first, second, &reading.packet, node),
                negate,
            ),
        };
        if !reading.holds(matched) {
            return;
        }
    }
    reading.act(Action::Next);
}

fn is_understood(module: &str) -> bool {
    matches!(
        module,
        "tcp"
            | "udp"
            | "multiport"
            | "comment"
            | "conntrack"
            | "state"
            | "mark"
            | "addrtype"
            | "iprange"
            | "set"
            | "pkttype"
            | "physdev"
            | "statistic"
            | "nfacct"
    )
}

fn matches(option: &str, value: &str, second: &str, packet: &Packet, node: &Node) -> Option<bool> {
    let port_in_list = |end: End| {
        any(value
            .split(',')
            .map(|range| in_range(end.port.map(u32::from), range)))
    };
    let has_type = |end: End| {
        any(value
            .split(',')
            .map(|kind| node.address_is(end.address, kind)))
    };
    match option {
        "-s" | "--src-range" => in_addresses(packet.source.address, value),
        "-d" | "--dst-range" => in_addresses(packet.destination.address, value),
        "-i" => is_link(packet.input, value, '+'),
        "-o" => is_link(packet.output, value, '+'),
        "-p" => Some(is_protocol(packet.protocol, value)),
        "-f" => Some(false),
        "--sport" | "--sports" => port_in_list(packet.source),
        "--dport" | "--dports" => port_in_list(packet.destination),
        "--ports" => any([
            port_in_list(packet.source),
            port_in_list(packet.destination),
        ]),
        "--tcp-flags" => Some(packet.has_tcp_flags(
            &value.split(',').collect::<Vec<_>>(),
            &second.split(',').collect::<Vec<_>>(),
        )),
        "--ctstate" | "--state" => any(value.split(',').map(|state| packet.has_state(state))),
        "--ctorigdst" => in_addresses(packet.original_destination.address, value),
        "--ctorigdstport" => port_in_list(packet.original_destination),
        "--mark" => {
            let (wanted, mask) = value_and_mask(value)?;
            Some(packet.mark? & mask == wanted)
        }
        "--src-type" => has_type(packet.source),
        "--dst-type" => has_type(packet.destination),
        "--pkt-type" => Some(value == "unicast"),
        "--physdev-is-bridged" => packet.bridged,
        _ => None,
    }
}

fn is_protocol(protocol: Protocol, name: &str) -> bool {
    let own = if protocol == Protocol::Tcp {
        ["tcp", "6"]
    } else {
        ["udp", "17"]
    };
    own.contains(&name) || name == "all"
}

fn value_and_mask(text: &str) -> Option<(u32, u32)> {
    let (value, mask) = text.split_once('/').unwrap_or((text, "0xffffffff"));
    number(value).zip(number(mask))
}

fn in_ipset(ruleset: &Ruleset, name: &str, directions: &str, packet: &Packet) -> Option<bool> {
    let (kind, members) = ruleset.ipsets.get(name)?;
    let kinds: Vec<&str> = kind.split_once(':')?.1.split(',').collect();
    let ends: Vec<End> = directions
        .split(',')
        .map(|side| {
            if side == "src" {
                packet.source
            } else {
                packet.destination
            }
        })
        .collect();
    if ends.len() < kinds.len() {
        return Some(false);
    }
    // An exception changes the meaning of the other members.
    if members.iter().any(|member| member.contains(" nomatch")) {
        return None;
    }
    let part_matches =
        |((kind, end), part): ((&&str, &End), &str)| match (*kind, part.split_once(':')) {
            ("ip" | "net", _) => in_addresses(end.address, part),
            ("port", Some((protocol, port))) => all([
                Some(is_protocol(packet.protocol, protocol)),
                in_range(end.port.map(u32::from), port),
            ]),
            ("port", None) => in_range(end.port.map(u32::from), part),
            _ => None,
        };
    let parts = |member: &&'_ str| {
        all(kinds
            .iter()
            .zip(&ends)
            .zip(member.split(' ').next().unwrap_or_default().split(','))
            .map(part_matches))
    };
    any(members.iter().map(parts))
}

fn run_target(target: &str, options: &[&str], reading: &mut Reading) {
    let value = |name: &str| {
        options
            .iter()
            .skip_while(|option| **option != name)
            .nth(1)
            .copied()
    };
    let action = match target {
        "ACCEPT" => Action::Accept,
        "DROP" | "REJECT" => Action::Drop,
        "RETURN" => Action::Return,
        "DNAT" => {
            reading.change().redirect_to(words::nat_target(
                value("--to-destination").unwrap_or_default(),
            ));
            Action::Accept
        }
        "REDIRECT" => {
            reading.change().redirect_to(End::default());
            Action::Accept
        }
        "MASQUERADE" | "SNAT" => {
            reading.change().snat = true;
            Action::Accept
        }
        "MARK" => {
            let change = value("--set-xmark").and_then(value_and_mask);
            reading.change().mark = reading
                .packet
                .mark
                .zip(change)
                .map(|(mark, (value, mask))| (mark & !mask) ^ value);
            Action::Next
        }
        "CONNMARK" | "NOTRACK" | "CT" => {
            if options.contains(&"--restore-mark") {
                reading.change().mark = None;
            } else if target == "NOTRACK" || options.contains(&"--notrack") {
                reading.change().stop_tracking();
            }
            Action::Next
        }
        _ if HARMLESS.contains(&target) => Action::Next,
        _ => return reading.act_unknowably(),
    };
    reading.act(action);
}
