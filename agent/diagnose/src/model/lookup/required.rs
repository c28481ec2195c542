//! The names in `probe-names`, as the upstreams of a host that has not joined answer for them.

use std::net::SocketAddr;

use node53_facts::{Hop, Probe, formats::corefile::zone_name, stub::host_name};

use super::{Lookups, Response, ResponseClass, SEARCH_DOMAINS};

/// One of those names.
pub struct RequiredName<'a> {
    pub text: String,
    /// What a pod's search list could make of it, outside the cluster.
    pub variants: Vec<String>,
    /// The best answer of each upstream that was asked.
    pub responses: Vec<Response<'a>>,
}

impl<'a> RequiredName<'a> {
    /// An upstream's answer that has the name.
    pub fn known(&self) -> Option<Response<'a>> {
        self.responses
            .iter()
            .copied()
            .find(|own| own.class == ResponseClass::Records)
    }
}

impl<'a> Lookups<'_, 'a> {
    /// A single label, or a name under `svc`, is for the cluster to answer.
    pub fn takes_a_cluster(&self, name: &str) -> bool {
        let name = zone_name(name);
        !name.contains('.')
            || name.ends_with(".svc")
            || name.contains(".svc.")
            || self.is_in_cluster(&name)
    }

    /// None on a node that has joined, where pods ask for them.
    pub fn required_before_joining(&self) -> Vec<RequiredName<'a>> {
        let names = self.model.facts.probe_names.iter();
        let outside =
            names.filter(|name| self.model.is_about_to_join() && !self.takes_a_cluster(name));
        outside.map(|name| self.required(name)).collect()
    }

    fn required(&self, name: &str) -> RequiredName<'a> {
        let searched = self
            .search_domains()
            .take(SEARCH_DOMAINS)
            .map(|domain| format!("{name}.{domain}"));
        let variants: Vec<String> = searched
            .filter(|variant| host_name(variant).is_ok())
            .collect();
        let text = zone_name(name);
        let is_about_it = |probe: &&Probe| {
            let has_records = ResponseClass::of(&probe.outcome) == Some(ResponseClass::Records);
            probe.question.name == text || (has_records && variants.contains(&probe.question.name))
        };
        let responses = self
            .model
            .future_upstreams()
            .into_iter()
            .filter_map(|server| {
                let own = self
                    .model
                    .probes(Hop::Forwarder)
                    .filter(|probe| probe.question.target == SocketAddr::new(server, 53));
                Response::of(own.filter(is_about_it))
            });
        RequiredName {
            responses: responses.collect(),
            text,
            variants,
        }
    }
}
