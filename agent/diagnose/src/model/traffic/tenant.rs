//! Whether an episode is one namespace's alone, which takes others who are shown to be fine.

use std::net::IpAddr;

use node53_facts::Names;

use super::{Count, Episode, Measured, Row, Sample, Test, ranked};
use crate::report::TrafficHop::{Cache, Inbound, Service, Upstream};

/// The tenant of a client that is no pod of this node. No namespace can have this name.
pub const UNKNOWN_NAMESPACE: &str = "(unknown)";
/// The others are fine if their share is this many times smaller than the tenant's.
const CONTRAST: f64 = 4.0;
/// A forwarder that gets no reply asks again, so one query of a client fails up to this many times.
const TRIES: u64 = 4;

/// A namespace, and where that is not known, the client's address.
type Tenant<'a> = (&'a str, Option<IpAddr>);

impl<'a> Measured<'a> {
    /// Marks an episode that is one tenant's alone. If the others have an episode without that tenant, it
    /// gives theirs instead. `of_probes` is the same test for probes, if they can show this trouble.
    pub(super) fn attribute(
        &self,
        mut episode: Episode<'a>,
        test: &Test,
        of_probes: Option<&Test>,
    ) -> Episode<'a> {
        let Some(tenant) = self.sole_tenant(&episode, test, of_probes) else {
            return episode;
        };
        if !episode.is_forwarded() {
            let sample = if episode.is_of_probes {
                &self.probed
            } else {
                &self.watched
            };
            if let Some(of_others) = sample
                .only(|row| self.tenant_of(row) != Some(tenant))
                .episode(test)
            {
                return of_others;
            }
            episode
                .rows
                .retain(|(row, _)| self.tenant_of(row) == Some(tenant));
            episode.count = total(&episode.rows);
        }
        episode.tenant = Some(tenant.0);
        episode
    }

    fn tenant_of(&self, row: &Row) -> Option<Tenant<'a>> {
        let client = row.stream.client?;
        Some(match self.parties.pod(client) {
            Some(pod) => (&pod.namespace, None),
            None => (UNKNOWN_NAMESPACE, Some(client)),
        })
    }

    fn sole_tenant(
        &self,
        episode: &Episode<'a>,
        test: &Test,
        of_probes: Option<&Test>,
    ) -> Option<Tenant<'a>> {
        let mut rows = match (episode.is_forwarded(), episode.is_of_probes) {
            (false, _) => episode.rows.clone(),
            (true, false) => self.forwarded_for(episode, test),
            (true, true) => return None,
        };
        let &(tenant, own) = ranked(&rows, |row| self.tenant_of(row)).first()?;
        if own.hits * 2 <= total(&rows).hits || own.hits * TRIES < episode.count.hits {
            return None;
        }
        rows.retain(|(row, _)| {
            self.tenant_of(row) != Some(tenant)
                && (row.stream.names != Names::Cluster) == episode.goes_upstream()
        });
        let probes = of_probes.map(|test| self.control_probes(episode, test));
        let mut limit = own.share() / CONTRAST;
        if episode.is_forwarded() {
            // The others' part of a forwarder's queries cannot be tested by itself.
            limit = limit.min(test.floor);
        }
        // Answers from CoreDNS's cache count too, so a failing upstream passes for one tenant's
        // trouble while nobody else feels it.
        let control = total(&rows) + probes.unwrap_or_default();
        control.contradicts(own, limit).then_some(tenant)
    }

    /// The clients' queries that a forwarder's may stand for. An ExternalName is a cluster name that
    /// goes upstream.
    fn forwarded_for(&self, episode: &Episode, test: &Test) -> Vec<(Row<'a>, Count)> {
        let mut rows = Vec::new();
        for row in &self.watched.believed {
            let count = (test.count)(row);
            let is_cluster_name = row.stream.names == Names::Cluster;
            let may_be_forwarded = match episode.hop {
                Cache => is_cluster_name,
                _ => !is_cluster_name || count.hits > 0,
            };
            let is_meanwhile = self.watched.windows[row.window].started_at >= episode.since();
            if matches!(row.hop, Service | Inbound) && may_be_forwarded && is_meanwhile {
                rows.push((*row, count));
            }
        }
        rows
    }

    /// The probes that went the same way meanwhile. They are a control even from the tenant's own
    /// pod, since they are well formed and few.
    fn control_probes(&self, episode: &Episode, test: &Test) -> Count {
        let count_in = |sample: &Sample, hop, server| {
            sample.count_after(&Test { hop, ..*test }, server, episode.since())
        };
        match episode.hop {
            _ if episode.is_of_probes => Count::default(),
            Inbound => count_in(&self.probed, Service, episode.server),
            // Probes ask only the upstream for outside names, so the trouble has to show there.
            Service if episode.goes_upstream() => {
                if count_in(&self.watched, Upstream, None).hits * TRIES < episode.count.hits {
                    return Count::default();
                }
                count_in(&self.probed, Upstream, None)
            }
            hop => count_in(&self.probed, hop, episode.server),
        }
    }
}

fn total(rows: &[(Row, Count)]) -> Count {
    rows.iter().map(|(_, count)| *count).sum()
}
