//! Running pods whose resolv.conf no longer fits the cluster, or does not fit musl.

use std::{collections::BTreeSet, net::SocketAddr};

use node53_facts::{Fact, Pod, PodResolver, stub::Config};

use crate::model::Node;

const GROUP_LIMIT: usize = 3;

/// The pods that have one nameserver and cluster domain, which kubelet would not give them now.
pub struct Outdated<'a> {
    pub resolver: &'a PodResolver,
    /// Less those that are known to have chosen it.
    pub pods: Vec<&'a Pod>,
    /// kubelet gave it to them.
    pub is_inherited: bool,
}

impl Outdated<'_> {
    pub fn nameserver(&self) -> SocketAddr {
        SocketAddr::new(self.resolver.nameserver, 53)
    }

    pub fn cluster_name(&self) -> String {
        format!("kubernetes.default.svc.{}", self.resolver.cluster_domain)
    }
}

pub fn outdated<'a>(node: &Node<'a>) -> Vec<Outdated<'a>> {
    let facts = node.facts;
    let started = facts
        .kubelet_process
        .get()
        .and_then(|kubelet| kubelet.started_at)
        .filter(|_| node.settings_are_in_force());
    let service = facts
        .dns_service()
        .map_or(&[][..], |service| &service.addresses);
    let policy = |pod: &Pod| facts.dns_policies.get(&pod.uid).and_then(Fact::get);
    let mut groups: Vec<Outdated> = Vec::new();
    // kubelet's settings change only when it starts.
    for pod in facts
        .pods
        .iter()
        .filter(|pod| started.is_some_and(|at| pod.created_at < at))
    {
        let Some(resolver) = &pod.resolver else {
            continue;
        };
        let fits = (node.cluster_dns().contains(&resolver.nameserver)
            || service.contains(&resolver.nameserver))
            && resolver
                .cluster_domain
                .eq_ignore_ascii_case(node.cluster_domain());
        if fits || policy(pod).is_some_and(|policy| !policy.starts_with("ClusterFirst")) {
            continue;
        }
        let is_same = |group: &&mut Outdated| {
            (group.resolver.nameserver, &group.resolver.cluster_domain)
                == (resolver.nameserver, &resolver.cluster_domain)
        };
        match groups.iter_mut().find(is_same) {
            Some(group) => group.pods.push(pod),
            None => groups.push(Outdated {
                resolver,
                pods: vec![pod],
                is_inherited: false,
            }),
        }
    }
    for group in &mut groups {
        // Where the pods' specs cannot be read, two tenants are not taken to have made the same
        // choice.
        let namespaces: BTreeSet<&String> = group.pods.iter().map(|pod| &pod.namespace).collect();
        group.is_inherited =
            namespaces.len() > 1 || group.pods.iter().any(|pod| policy(pod).is_some());
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.pods.len()));
    groups.truncate(GROUP_LIMIT);
    groups
}

/// The pods whose `search` line musl ignores, and would without their own `dnsConfig` too.
pub fn long_search_lines<'a>(node: &Node<'a>) -> Vec<&'a Pod> {
    let file = node.resolver_file();
    let inherited: usize = file
        .iter()
        .flat_map(|file| &file.search)
        .map(|domain| domain.len() + 1)
        .sum();
    let is_too_long = |pod: &&Pod| {
        pod.resolver.as_ref().is_some_and(|own| {
            let kubelets = format!(
                "search {}.svc.{1} svc.{1} {1}\n",
                pod.namespace, own.cluster_domain
            )
            .len();
            own.search_bytes.min(kubelets + inherited) > Config::MUSL_LINE_BYTES
        })
    };
    node.facts.pods.iter().filter(is_too_long).collect()
}
