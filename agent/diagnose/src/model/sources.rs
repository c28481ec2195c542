//! The pods whose networks a probe may start in, and how much each one's answer is worth.

use node53_facts::{
    Facts, Pod,
    known::dns::{PLAIN_HANDLERS, SYSTEM_NAMESPACES},
};

/// The kind of pod, or the node, that sent a probe, ordered with the strongest evidence first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SenderClass {
    /// A workload's pod: the measure of whether cluster DNS works.
    Tenant,
    /// A policy may admit this namespace alone.
    System,
    /// Its queries may only come back to it, past the rules that others meet.
    DnsPod,
    /// The node itself, which shows only that the far end answers.
    Node,
}

impl SenderClass {
    pub fn of(pod: Option<&Pod>) -> Self {
        match pod {
            None => Self::Node,
            Some(pod) if pod.dns_role.is_some() => Self::DnsPod,
            Some(pod) if SYSTEM_NAMESPACES.contains(&pod.namespace.as_str()) => Self::System,
            Some(_) => Self::Tenant,
        }
    }
}

/// The namespace of these pods, if there are some and all are in one.
pub fn sole_namespace<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Option<&'a str> {
    let mut namespaces = pods.into_iter().map(|pod| pod.namespace.as_str());
    namespaces
        .next()
        .filter(|&first| namespaces.all(|other| other == first))
}

/// Whether these pods are all one tenant's, who can have brought their trouble on itself.
pub fn is_one_tenant<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> bool {
    let pods = Vec::from_iter(pods);
    pods.iter()
        .all(|pod| SenderClass::of(Some(pod)) == SenderClass::Tenant)
        && sole_namespace(pods).is_some()
}

/// The pods whose network namespaces probes may be sent from.
pub struct Sources<'a> {
    /// The ordinary pods of each namespace, oldest first: a new pod's rules may not be in place
    /// yet. Tenants' namespaces come first.
    pub namespaces: Vec<Vec<&'a Pod>>,
    pub dns_pods: Vec<&'a Pod>,
}

impl<'a> Sources<'a> {
    pub(super) fn of(facts: &'a Facts) -> Self {
        let mut pods: Vec<&Pod> = facts
            .last_known_pods()
            .iter()
            .filter(|pod| Self::unfit(pod).is_none())
            .collect();
        pods.sort_by_key(|pod| {
            (
                SenderClass::of(Some(pod)),
                &pod.namespace,
                pod.created_at,
                &pod.name,
            )
        });
        let dns_pods = pods.split_off(pods.partition_point(|pod| pod.dns_role.is_none()));
        Self {
            namespaces: pods
                .chunk_by(|a, b| a.namespace == b.namespace)
                .map(<[_]>::to_vec)
                .collect(),
            dns_pods,
        }
    }

    /// Why no probe starts in this pod, if none does.
    pub fn unfit(pod: &Pod) -> Option<&'static str> {
        if pod.host_network || pod.addresses.is_empty() {
            Some("it has no network of its own")
        } else if pod.meshed {
            Some("a service mesh intercepts its traffic")
        } else if !PLAIN_HANDLERS.contains(&pod.runtime_handler.as_str()) {
            Some("its runtime handler may have a network stack of its own")
        } else {
            None
        }
    }
}
