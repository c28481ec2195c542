//! What changed on the node from one round to the next. Pure.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use node53_facts::{
    CONNTRACK_COUNT, Fact, Facts, IPV4_FORWARDING, Link, Network, PORT_START, Route,
    text::{clip, escaped, list},
};

use super::record::Change;

/// How long before an incident a change is taken to bear on it.
pub const LOOKBACK: SignedDuration = SignedDuration::from_mins(10);
const REMEMBERED: usize = 200;
/// So that a storm of routes does not crowd out the one sysctl.
const PER_KIND: usize = 8;
/// The start of the node's init process is worked out from the clock, which drifts.
const BOOT_SLACK: SignedDuration = SignedDuration::from_secs(3);

type Values = BTreeMap<String, String>;

pub fn change(at: Timestamp, kind: &str, summary: impl AsRef<str>) -> Change {
    Change {
        at,
        kind: kind.to_owned(),
        summary: clip(&escaped(summary), 300),
    }
}

/// The last that was seen of each part of the node. A part that a round could not read stays as it
/// was.
#[derive(Default)]
pub struct Tracker {
    booted_at: Option<Timestamp>,
    /// By the kind of change, and the source.
    parts: BTreeMap<(&'static str, &'static str), Values>,
    network: Option<Network>,
    recent: VecDeque<Change>,
}

impl Tracker {
    pub fn observe(&mut self, facts: &Facts) {
        let (at, mut found) = (facts.collected_at, Vec::new());
        if let Some((before, now)) = self.booted_at.zip(facts.booted_at)
            && now.duration_since(before).abs() > BOOT_SLACK
        {
            found.push(change(now, "reboot", "the node booted"));
            self.parts.retain(|&(kind, _), _| kind != "process");
        }
        self.booted_at = facts.booted_at.or(self.booted_at);
        for (part, values) in parts(facts) {
            let Some(values) = values else { continue };
            let before = self.parts.get(&part);
            found.extend(
                before
                    .into_iter()
                    .flat_map(|before| differences(before, &values))
                    .map(|own| change(at, part.0, own)),
            );
            self.parts.insert(part, values);
        }
        if let Some(now) = facts.network.get().map(without_pods) {
            for (kind, summary) in self
                .network
                .iter()
                .flat_map(|before| network_differences(before, &now))
            {
                found.push(change(at, kind, summary));
            }
            self.network = Some(now);
        }
        self.recent.extend(found);
        self.recent
            .drain(..self.recent.len().saturating_sub(REMEMBERED));
    }

    /// Those from `from` on, oldest first, with `others` among them.
    pub fn since(&self, from: Timestamp, others: impl IntoIterator<Item = Change>) -> Vec<Change> {
        let mut all: Vec<Change> = self
            .recent
            .iter()
            .cloned()
            .chain(others)
            .filter(|own| own.at >= from)
            .collect();
        all.sort_by_key(|own| own.at);
        let later = |index: usize| {
            all[index + 1..]
                .iter()
                .filter(|own| own.kind == all[index].kind)
                .count()
        };
        (0..all.len())
            .filter(|&index| later(index) < PER_KIND)
            .map(|index| all[index].clone())
            .collect()
    }
}

fn differences(before: &Values, now: &Values) -> Vec<String> {
    let gone = before
        .keys()
        .filter(|key| !now.contains_key(*key))
        .map(|key| format!("{key} is gone"));
    let others = now.iter().filter_map(|(key, value)| match before.get(key) {
        None if value.is_empty() => Some(format!("{key} is new")),
        None => Some(format!("{key} is new: {value}")),
        Some(old) => (old != value).then(|| format!("{key} went from {old} to {value}")),
    });
    gone.chain(others).take(PER_KIND).collect()
}

fn parts(facts: &Facts) -> [((&'static str, &'static str), Option<Values>); 9] {
    let one = |key: &str, value: String| Values::from([(key.to_owned(), value)]);
    let sysctls = facts.sysctls.get().map(|sysctls| {
        let settings = sysctls
            .now
            .iter()
            .filter(|(key, _)| *key != CONNTRACK_COUNT);
        let forwarding = sysctls
            .now
            .get(IPV4_FORWARDING)
            .and_then(Fact::get)
            .unwrap_or(&1);
        let entries = settings.filter_map(|(key, value)| match value.get()? {
            value if !key.starts_with("net.ipv4.conf.") => Some((key.clone(), value.to_string())),
            // A link's own forwarding comes and goes with its pod, and is of note only where it
            // departs from the node's.
            value => (value != forwarding).then(|| (format!("{key}={value}"), String::new())),
        });
        entries.collect()
    });
    let kubelet = facts.kubelet.get().map(|own| {
        let values = [
            ("clusterDNS", list(&own.cluster_dns.value)),
            ("clusterDomain", own.cluster_domain.value.clone()),
            ("resolvConf", own.resolv_conf.value.clone()),
        ];
        values
            .into_iter()
            .map(|(key, value)| (format!("kubelet's {key}"), value))
            .collect()
    });
    let nameservers = facts
        .resolver
        .get()
        .and_then(|own| own.file.get())
        .map(|file| list(file.inherited()));
    let cni = facts.cni.get().map(|cni| {
        cni.files
            .iter()
            .map(|file| (file.path.clone(), String::new()))
            .collect()
    });
    let endpoints = facts.cluster.endpoints.get().map(|all| {
        list(
            all.iter()
                .filter(|own| own.ready)
                .map(|own| own.address.ip()),
        )
    });
    [
        (("sysctl", "network"), sysctls),
        (
            ("sysctl", "ports"),
            facts
                .port_start
                .get()
                .map(|start| one(PORT_START, start.to_string())),
        ),
        (("setting", "kubelet"), kubelet),
        (
            ("setting", "resolver"),
            nameservers.map(|servers| one("the node's list of nameservers", servers)),
        ),
        (("file", "cni"), cni),
        (("pod", "here"), dns_pods(facts)),
        (
            ("pod", "endpoints"),
            endpoints.map(|ready| one("the list of ready DNS pods", ready)),
        ),
        (("process", "components"), components(facts)),
        (("process", "port 53"), port_holders(facts)),
    ]
}

fn dns_pods(facts: &Facts) -> Option<Values> {
    let pods = facts.dns_pods.get()?.iter().map(|dns| {
        let states = dns.servers.iter().map(|own| match &own.exit {
            Some(exit) => format!("exit code {}", exit.code),
            None => format!("running {}", own.image),
        });
        (
            format!("the DNS pod {}", dns.pod.full_name()),
            if dns.servers.is_empty() {
                "starting".to_owned()
            } else {
                list(states)
            },
        )
    });
    Some(pods.collect())
}

fn components(facts: &Facts) -> Option<Values> {
    let all = [
        ("kubelet", &facts.kubelet_process),
        ("the runtime", &facts.runtime_process),
        ("kube-proxy", &facts.proxy_process),
    ];
    let mut values = Values::new();
    for (name, process) in all {
        values.extend(
            process
                .known()
                .ok()?
                .map(|own| (name.to_owned(), format!("pid {}", own.pid))),
        );
    }
    Some(values)
}

fn port_holders(facts: &Facts) -> Option<Values> {
    let sockets = facts
        .sockets
        .get()?
        .iter()
        .filter(|socket| socket.port == 53);
    let holders =
        |holders: &Fact<Vec<node53_facts::Holder>>| list(holders.iter().map(|own| &own.name));
    Some(
        sockets
            .map(|own| {
                (
                    format!("the holder of port 53 on {}", own.address),
                    holders(&own.holders),
                )
            })
            .collect(),
    )
}

/// Each pod brings a link, and on many networks a route.
fn without_pods(network: &Network) -> Network {
    let is_pods = |link: &Link| link.is_pair() && !link.has_routable_address();
    let links: Vec<Link> = network
        .links
        .iter()
        .filter(|link| !is_pods(link))
        .cloned()
        .collect();
    let is_kept = |route: &&Route| {
        route
            .device
            .is_none_or(|index| links.iter().any(|link| link.index == index))
    };
    Network {
        routes: network.routes.iter().filter(is_kept).cloned().collect(),
        links,
    }
}

fn network_differences(before: &Network, now: &Network) -> Vec<(&'static str, String)> {
    let links = |network: &Network| -> Values {
        let state = |link: &Link| {
            format!(
                "{} with MTU {}",
                if link.up { "up" } else { "down" },
                link.mtu
            )
        };
        network
            .links
            .iter()
            .map(|link| (format!("the link {}", link.name), state(link)))
            .collect()
    };
    let mut found: Vec<_> = differences(&links(before), &links(now))
        .into_iter()
        .map(|own| ("link", own))
        .collect();
    // A large cluster has thousands, and they seldom change.
    if before.routes != now.routes {
        let (before, now) = (routes(before), routes(now));
        found.extend(
            before
                .difference(&now)
                .take(PER_KIND)
                .map(|own| ("route", format!("the route {own} is gone"))),
        );
        found.extend(
            now.difference(&before)
                .take(PER_KIND)
                .map(|own| ("route", format!("the route {own} is new"))),
        );
    }
    found
}

fn routes(network: &Network) -> BTreeSet<String> {
    let spell = |route: &Route| {
        let via = route
            .gateway
            .map_or(String::new(), |gateway| format!(" via {gateway}"));
        let table = if route.is_main() {
            String::new()
        } else {
            format!(" table {}", route.table)
        };
        match route.device.and_then(|index| network.link_at(index)) {
            Some(link) => format!("{}{via} dev {}{table}", route.destination, link.name),
            None => format!(
                "{} {}{table}",
                route.discards_as.as_deref().unwrap_or("blackhole"),
                route.destination
            ),
        }
    };
    network.routes.iter().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use node53_diagnose::scenario::{healthy, read};
    use node53_facts::Exit;

    use super::*;

    fn after(edits: &[fn(&mut Facts)]) -> Vec<String> {
        let (mut tracker, mut facts) = (Tracker::default(), healthy());
        facts.booted_at = Some(facts.collected_at);
        read(&mut facts.sysctls)
            .now
            .insert(IPV4_FORWARDING.into(), Fact::Read(1));
        tracker.observe(&facts);
        for edit in edits {
            edit(&mut facts);
            tracker.observe(&facts);
        }
        tracker
            .since(Timestamp::MIN, [])
            .into_iter()
            .map(|own| format!("{}: {}", own.kind, own.summary))
            .collect()
    }

    fn blackhole(number: u8) -> Route {
        let destination = format!("10.244.{number}.0/24").parse().unwrap();
        Route {
            destination,
            gateway: None,
            device: None,
            table: 254,
            discards_as: None,
        }
    }

    #[test]
    fn a_sysctl_a_route_a_pod_and_a_reboot_are_each_named() {
        let found = after(&[
            |facts| {
                _ = read(&mut facts.sysctls)
                    .now
                    .insert(IPV4_FORWARDING.into(), Fact::Read(0))
            },
            |facts| read(&mut facts.network).routes.push(blackhole(7)),
            |facts| {
                read(&mut facts.dns_pods)[0].servers[0].exit = Some(Exit {
                    code: 1,
                    ..Exit::default()
                })
            },
            |facts| facts.booted_at = Some(facts.collected_at + SignedDuration::from_secs(20)),
        ]);
        assert_eq!(
            found[..2],
            [
                "sysctl: net.ipv4.ip_forward went from 1 to 0",
                "route: the route blackhole 10.244.7.0/24 is new"
            ]
        );
        assert!(
            found[2].starts_with("pod: the DNS pod kube-system/")
                && found[2].ends_with("to exit code 1"),
            "{found:?}"
        );
        assert_eq!(found[3..], ["reboot: the node booted"]);
    }

    #[test]
    fn a_links_forwarding_is_named_only_where_it_departs_from_the_nodes() {
        const LINK: &str = "net.ipv4.conf.cni0.forwarding";
        let found = after(&[
            |facts| {
                _ = read(&mut facts.sysctls)
                    .now
                    .insert(LINK.into(), Fact::Read(0))
            },
            |facts| {
                read(&mut facts.sysctls)
                    .now
                    .values_mut()
                    .for_each(|value| *value = Fact::Read(1))
            },
        ]);
        assert_eq!(
            found,
            [
                format!("sysctl: {LINK}=0 is new"),
                format!("sysctl: {LINK}=0 is gone")
            ]
        );
        let all_off = after(&[|facts| {
            read(&mut facts.sysctls)
                .now
                .extend([LINK, IPV4_FORWARDING].map(|key| (key.into(), Fact::Read(0))));
        }]);
        assert_eq!(all_off, ["sysctl: net.ipv4.ip_forward went from 1 to 0"]);
    }

    #[test]
    fn what_is_out_of_sight_has_not_changed() {
        assert_eq!(
            after(&[|facts| facts.lose_node(&node53_facts::Unreadable::new("/proc", "hung"))]),
            [""; 0]
        );
    }

    #[test]
    fn many_routes_do_not_crowd_out_a_sysctl() {
        let found = after(&[
            |facts| {
                _ = read(&mut facts.sysctls)
                    .now
                    .insert(IPV4_FORWARDING.into(), Fact::Read(0))
            },
            |facts| {
                read(&mut facts.network)
                    .routes
                    .extend((1..=250).map(blackhole))
            },
        ]);
        assert_eq!((found.len(), &found[0][..7]), (1 + PER_KIND, "sysctl:"));
    }
}
