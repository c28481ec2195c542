//! A pod whose programs may not read its resolv.conf.

use node53_facts::{Pod, text::list};

use crate::{
    hypothesis::{Domain, Hypothesis},
    model::Model,
    report::{Affects, Fix, Reason},
};

entries! {
    PodResolverUnreadable =>
        "A pod's user may not read its `/etc/resolv.conf`, so its programs ask localhost and resolve nothing.",
        "The mode and the owner of each pod's file are compared with the users of its containers.",
        "Remove the umask or the default ACL that makes the runtime write the file so, and recreate the pod.",
        "Go": "lookup ... on [::1]:53: read udp ...: connection refused";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let is_runtimes = |pod: &&Pod| {
        pod.resolv_conf_mode
            .as_ref()
            .is_some_and(|mode| mode.is_as_written)
    };
    word(
        &model
            .facts
            .pods
            .iter()
            .filter(is_runtimes)
            .collect::<Vec<_>>(),
    )
}

/// `None` if all of them may read theirs.
pub fn word(pods: &[&Pod]) -> Option<Hypothesis> {
    let denied = pods.iter().filter_map(|&pod| {
        let mode = pod.resolv_conf_mode.as_ref()?;
        Some((pod, mode, mode.denied_uid?))
    });
    let (pod, mode, uid) = denied.clone().next()?;
    let message = format!(
        "uid {uid} cannot read /etc/resolv.conf in the pod {}: the file has mode {:o}, and belongs to uid {}",
        pod.full_name(),
        mode.bits,
        mode.uid
    );
    let (domain, fix) = match mode.is_as_written {
        true => (
            Domain::Node,
            Fix::new(
                Affects::Node,
                "remove the umask of the runtime's unit, or the default ACL of its state folder, that keeps its new files from others; then recreate the pods",
            ),
        ),
        false => (
            Domain::Tenant,
            Fix::new(
                Affects::Pod,
                "the file has changed since the runtime wrote it: find the container that does so, and recreate the pod",
            ),
        ),
    };
    Some(
        Hypothesis::new(Reason::PodResolverUnreadable, "pods", message)
            .in_domain(domain)
            .observed("pods", list(denied.map(|(pod, ..)| pod.full_name())))
            .inferred("their programs", "find no nameserver, and ask localhost")
            .fix(fix),
    )
}
