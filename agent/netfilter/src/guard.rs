//! The address match that an iptables rule starts with, parsed once.

use ipnet::IpNet;

use super::{Packet, words};

/// The `-s` or `-d` match that an iptables rule starts with, used to skip the rule quickly.
#[derive(Clone, Copy)]
pub enum Guard {
    Source(IpNet),
    Destination(IpNet),
}

impl Guard {
    pub fn of(rule: &str) -> Option<Self> {
        let mut words = words::split(rule.strip_prefix("-A ")?).skip(1);
        let guard = match words.next()? {
            "-s" => Self::Source,
            "-d" => Self::Destination,
            _ => return None,
        };
        words::prefix(words.next()?)
            .filter(|range| range.prefix_len() > 0)
            .map(guard)
    }

    /// Whether the rule is sure not to match.
    pub fn excludes(self, packet: &Packet) -> bool {
        let (range, end) = match self {
            Self::Source(range) => (range, packet.source),
            Self::Destination(range) => (range, packet.destination),
        };
        end.address.is_some_and(|address| !range.contains(&address))
    }
}
