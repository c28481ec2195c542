//! The Service that a name is meant to be.

use node53_facts::client::Service;

/// One way to split a DNS name into a Service, its namespace and perhaps a pod's host name.
#[derive(Debug, PartialEq)]
pub struct Reading {
    /// One pod of a headless Service.
    pub host: Option<String>,
    pub service: String,
    pub namespace: String,
    /// The name itself has no namespace.
    pub is_short: bool,
}

/// A DNS name, as the Services that it could refer to.
pub struct ServiceName {
    /// Likeliest first.
    pub readings: Vec<Reading>,
    /// It cannot be a name outside the cluster.
    pub is_explicit: bool,
    /// The start of an SRV record's name, such as `_http._tcp`.
    pub port: Option<String>,
}

impl ServiceName {
    pub fn parse(name: &str, own_namespace: &str, cluster_domain: &str) -> Self {
        let name = name.trim_end_matches('.').to_lowercase();
        let inner = name
            .strip_suffix(&cluster_domain.to_lowercase())
            .and_then(|rest| rest.strip_suffix('.'));
        let mut labels: Vec<&str> = inner.unwrap_or(&name).split('.').collect();
        let port_labels = labels
            .iter()
            .take_while(|label| label.starts_with('_'))
            .count();
        let port =
            (port_labels > 0).then(|| labels.drain(..port_labels).collect::<Vec<_>>().join("."));
        let is_explicit = inner.is_some() || name.ends_with(".svc");
        if let Some(at) = labels
            .iter()
            .rposition(|label| *label == "svc")
            .filter(|&at| at > 0)
        {
            labels.truncate(at);
        }
        let reading = |host: Option<&str>, service: &str, namespace: Option<&str>| Reading {
            host: host.map(str::to_owned),
            service: service.to_owned(),
            namespace: namespace.unwrap_or(own_namespace).to_owned(),
            is_short: namespace.is_none(),
        };
        let readings = match labels[..] {
            [.., "pod"] if inner.is_some() => Vec::new(),
            [service] => vec![reading(None, service, None)],
            [first, second] => vec![
                reading(None, first, Some(second)),
                reading(Some(first), second, None),
            ],
            [host, service, namespace] => vec![reading(Some(host), service, Some(namespace))],
            _ => Vec::new(),
        };
        Self {
            readings,
            is_explicit,
            port,
        }
    }

    pub fn exact<'s>(&self, services: &'s [Service]) -> Option<(&Reading, &'s Service)> {
        self.readings.iter().find_map(|reading| {
            let service = services.iter().find(|own| {
                (&own.namespace, &own.name) == (&reading.namespace, &reading.service)
            })?;
            (reading.host.is_none() || service.is_headless || self.is_explicit)
                .then_some((reading, service))
        })
    }

    /// Nearest first. A name that could be an outside one has to be right in one part, and nearly
    /// so in the other.
    pub fn near<'s>(&self, services: &'s [Service]) -> Vec<&'s Service> {
        let Some(reading) = self.readings.first() else {
            return Vec::new();
        };
        let distance = |one: &str, other: &str| {
            Some(strsim::damerau_levenshtein(one, other))
                .filter(|&edits| edits <= one.len().div_ceil(4).min(3))
        };
        let cost = |service: &Service| match (
            distance(&reading.service, &service.name)?,
            distance(&reading.namespace, &service.namespace),
        ) {
            (name, Some(namespace)) if self.is_explicit || name.min(namespace) == 0 => {
                Some(name + namespace)
            }
            (0, None) if reading.is_short => Some(1),
            (name, None) if self.is_explicit || reading.is_short => Some(name + 4),
            _ => None,
        };
        let mut near: Vec<(usize, &Service)> = services
            .iter()
            .filter_map(|own| Some((cost(own)?, own)))
            .collect();
        near.sort_by_key(|(cost, _)| *cost);
        let best = near.first().map(|(cost, _)| *cost);
        near.into_iter()
            .filter(|(cost, _)| Some(*cost) == best)
            .map(|(_, service)| service)
            .collect()
    }

    /// Whether it is taken for a Service's name though no Service is like it.
    pub fn is_plausible(&self, services: &[Service]) -> bool {
        self.readings.first().is_some_and(|reading| {
            self.is_explicit
                || reading.is_short
                || services
                    .iter()
                    .any(|own| own.namespace == reading.namespace)
        })
    }
}

impl Reading {
    pub fn full_name(&self, service: &Service, cluster_domain: &str) -> String {
        let host = self
            .host
            .as_ref()
            .filter(|_| service.is_headless)
            .map_or(String::new(), |host| format!("{host}."));
        format!(
            "{host}{}.{}.svc.{cluster_domain}",
            service.name, service.namespace
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typo_finds_its_service_and_an_outside_name_none() {
        let service = |namespace: &str, name: &str| Service {
            namespace: namespace.into(),
            name: name.into(),
            ..Service::default()
        };
        let services = [
            service("payments", "api"),
            service("payments", "ledger"),
            service("shop", "cart"),
            service("blog", "example"),
        ];
        for (name, nearest) in [
            ("api.paymnts", "payments/api"),
            ("api.paymnts.svc.cluster.local.", "payments/api"),
            ("legder.payments.svc", "payments/ledger"),
            ("ledger", "payments/ledger"),
            ("carts", "shop/cart"),
            ("ledger.shop.svc", "payments/ledger"),
            ("example.com", ""),
            ("api.github.com", ""),
        ] {
            let near = ServiceName::parse(name, "shop", "cluster.local").near(&services);
            assert_eq!(
                near.first().map_or(String::new(), |own| format!(
                    "{}/{}",
                    own.namespace, own.name
                )),
                nearest,
                "{name}"
            );
        }
        for name in [
            "api.payments.svc.cluster.lokal",
            "API.payments.cluster.local",
            "api.payments.",
        ] {
            assert!(
                ServiceName::parse(name, "shop", "cluster.local")
                    .exact(&services)
                    .is_some(),
                "{name}"
            );
        }
    }
}
