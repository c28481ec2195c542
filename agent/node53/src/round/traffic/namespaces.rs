//! The pods' queries to cluster DNS as totals for each namespace, under a bounded number of names.
//! Pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::{SignedDuration, Timestamp};
use node53_diagnose::model::traffic::Parties;
use node53_facts::{Tally, Window};

/// No namespace can have this name.
const OTHER: &str = "(other)";
const NAMED: usize = 20;
/// A namespace takes the name of one that it outdoes this many times, so that names do not swing.
const LEAD: f64 = 2.0;
const HALF_LIFE_SECONDS: f64 = 600.0;
/// A namespace keeps its name this long after its last pod, for the next run of a job.
const GRACE: SignedDuration = SignedDuration::from_mins(15);

#[derive(Default)]
pub struct Namespaces {
    pub totals: BTreeMap<String, Tally>,
    /// Of each pod's address, in this round and in the last: a window may have a pod that is gone.
    owners: [BTreeMap<IpAddr, String>; 2],
    activity: BTreeMap<String, Activity>,
    updated_at: Timestamp,
    /// What rounding has left of the windows' weights.
    carry: f64,
}

#[derive(Default)]
struct Activity {
    /// They fade.
    queries: f64,
    last_pod_at: Timestamp,
}

impl Namespaces {
    /// Once a round, before its windows are added. A name's totals start at zero before its first
    /// query where they can, since Prometheus sees no increase in a first sample.
    pub fn follow(&mut self, parties: &Parties, now: Timestamp) {
        let clients = parties.pods().filter(|(_, pod)| pod.dns_role.is_none());
        self.owners.swap(0, 1);
        self.owners[0] = clients
            .map(|(address, pod)| (address, pod.namespace.clone()))
            .collect();
        for namespace in self.owners[0].values() {
            self.activity
                .entry(namespace.clone())
                .or_default()
                .last_pod_at = now;
        }
        let passed = now.duration_since(std::mem::replace(&mut self.updated_at, now));
        let fading = 0.5f64.powf(passed.as_secs_f64().abs() / HALF_LIFE_SECONDS);
        self.activity.retain(|_, own| {
            own.queries *= fading;
            now.duration_since(own.last_pod_at).abs() < GRACE
        });
        let standing = |name: &String, own: &Activity| match self.totals.contains_key(name) {
            true => own.queries * LEAD + 1.0,
            false => own.queries,
        };
        let mut ranked: Vec<(f64, &str)> = (self.activity.iter())
            .map(|(name, own)| (standing(name, own), name.as_str()))
            .collect();
        ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
        let named = ranked.into_iter().take(NAMED).map(|(_, name)| name);
        let named: BTreeSet<&str> = named.chain([OTHER]).collect();
        self.totals.retain(|name, _| named.contains(name.as_str()));
        for name in named {
            self.totals.entry(name.to_owned()).or_default();
        }
    }

    /// `coverage` is the share of all queries that the window has.
    pub fn add(&mut self, window: &Window, coverage: f64, parties: &Parties) {
        self.carry += 1.0 / coverage;
        let weight = self.carry.round();
        self.carry -= weight;
        for (stream, tally) in &window.streams {
            if stream.probes || !parties.is_local_lookup(stream) {
                continue;
            }
            let owner = |client| self.owners.iter().find_map(|known| known.get(&client));
            let namespace = stream.client.and_then(owner).map_or(OTHER, String::as_str);
            if let Some(activity) = self.activity.get_mut(namespace) {
                activity.queries += tally.queries() as f64 * weight;
            }
            let name = if self.totals.contains_key(namespace) {
                namespace
            } else {
                OTHER
            };
            if let Some(total) = self.totals.get_mut(name) {
                total.add_times(tally, weight as u64);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use node53_diagnose::{
        model::Node,
        scenario::{CLUSTER_DNS, Scenario},
    };
    use node53_facts::{Facts, Names, Stream};

    use super::*;

    fn node_with(count: usize) -> Facts {
        let pods: Vec<String> = (0..count).map(|n| format!("n{n:02}/web")).collect();
        let pods: Vec<&str> = pods.iter().map(String::as_str).collect();
        Scenario::healthy().pods(&pods).probed()
    }

    /// Each namespace's pod loses this many queries, beside as many probes.
    fn window(facts: &Facts, lost: &[(&str, u64)]) -> Window {
        let mut streams = Vec::new();
        for &(namespace, unanswered) in lost {
            let pod = facts.pods.iter().find(|pod| pod.namespace == namespace);
            for probes in [false, true] {
                let stream = Stream {
                    client: pod.map(|pod| pod.addresses[0]),
                    asked: Some(SocketAddr::new(CLUSTER_DNS, 53)),
                    server: None,
                    names: Names::Cluster,
                    tcp: false,
                    probes,
                };
                streams.push((
                    stream,
                    Tally {
                        unanswered,
                        ..Tally::default()
                    },
                ));
            }
        }
        Window {
            streams,
            ..Window::default()
        }
    }

    fn round(counted: &mut Namespaces, facts: &Facts, minute: i64, window: &Window, coverage: f64) {
        let node = Node::new(facts);
        let parties = Parties::of(&node);
        counted.follow(
            &parties,
            facts.collected_at + SignedDuration::from_mins(minute),
        );
        counted.add(window, coverage, &parties);
    }

    fn lost(counted: &Namespaces, name: &str) -> Option<u64> {
        counted.totals.get(name).map(|tally| tally.unanswered)
    }

    #[test]
    fn samples_are_scaled_and_probes_are_left_out() {
        let (facts, mut counted) = (node_with(2), Namespaces::default());
        for minute in 0..4 {
            round(
                &mut counted,
                &facts,
                minute,
                &window(&facts, &[("n00", 10)]),
                0.4,
            );
        }
        assert_eq!(
            ["n00", "n01", OTHER].map(|name| lost(&counted, name)),
            [Some(100), Some(0), Some(0)]
        );
    }

    #[test]
    fn a_busy_namespace_takes_the_name_of_an_idle_one_and_no_query_is_left_out() {
        let (facts, mut counted) = (node_with(30), Namespaces::default());
        for minute in 0..3 {
            round(
                &mut counted,
                &facts,
                minute,
                &window(&facts, &[("n03", 1), ("n29", 50)]),
                1.0,
            );
            assert_eq!(counted.totals.len(), NAMED + 1);
        }
        assert_eq!(
            ["n03", "n29", OTHER].map(|name| lost(&counted, name)),
            [Some(3), Some(100), Some(50)]
        );
    }

    #[test]
    fn a_pod_that_has_just_gone_still_counts_and_its_namespace_goes_later() {
        let (before, after, mut counted) = (node_with(2), node_with(1), Namespaces::default());
        round(&mut counted, &before, 0, &Window::default(), 1.0);
        round(
            &mut counted,
            &after,
            1,
            &window(&before, &[("n01", 7)]),
            1.0,
        );
        assert_eq!(lost(&counted, "n01"), Some(7));
        round(&mut counted, &after, 20, &Window::default(), 1.0);
        assert_eq!(lost(&counted, "n01"), None);
    }
}
