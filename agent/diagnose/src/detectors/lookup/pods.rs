//! Running pods that still have what kubelet used to hand out.

use node53_facts::{
    Hop, NOERROR, Outcome, Pod, Probe, Workload,
    text::{count, list},
};

use crate::{
    detectors::steps,
    hypothesis::Hypothesis,
    model::{
        Model,
        lookup::{Outdated, outdated},
    },
    report::{Affects, Fix, Reason},
};

entries! {
    PodResolverStale =>
        "Running pods still have a nameserver or cluster domain from before kubelet's settings changed, and it no longer works.",
        "Each pod's resolv.conf is compared with kubelet's settings. If it differs, and not because of the pod's `dnsPolicy` or `dnsConfig`, it is tested with a query.",
        "Recreate those pods.";
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let mut found = Vec::new();
    for group in outdated(model) {
        if let Some([first, _, ..]) = failed_probes(model, &group).as_deref() {
            found.push(word(model, &group, first));
        }
    }
    found
}

/// The probes of the group's own nameserver; `None` if one was answered.
pub fn failed_probes<'a>(model: &Model<'a>, group: &Outdated) -> Option<Vec<&'a Probe>> {
    let mut probes = Vec::new();
    for probe in model.facts.probes.iter() {
        let asked = &probe.question;
        match probe.outcome {
            _ if (asked.hop, asked.target, &asked.name)
                != (Hop::Lookup, group.nameserver(), &group.cluster_name()) => {}
            Outcome::NotSent(_) => {}
            Outcome::Answered {
                code: NOERROR,
                records: 1..,
            } => return None,
            _ => probes.push(probe),
        }
    }
    Some(probes)
}

fn word(model: &Model, group: &Outdated, probe: &Probe) -> Hypothesis {
    let own = group.resolver;
    let (subject, old) = match own.cluster_domain == model.cluster_domain() {
        true => (
            format!("nameserver/{}", own.nameserver),
            format!("nameserver {}", own.nameserver),
        ),
        false => (
            format!("domain/{}", own.cluster_domain),
            format!("cluster domain {}", own.cluster_domain),
        ),
    };
    let message = format!(
        "the old {old} no longer works, and is still in the resolv.conf of {}",
        count(group.pods.len(), "running pod")
    );
    // A pod whose spec was not read may have chosen the same.
    let is_read = |pod: &&Pod| {
        model
            .facts
            .dns_policies
            .get(&pod.uid)
            .is_some_and(|policy| policy.get().is_some())
    };
    let (read, unread): (Vec<&Pod>, Vec<&Pod>) = group.pods.iter().copied().partition(is_read);
    let recreated = if read.is_empty() { unread } else { read };
    let has_bare_pod = recreated.iter().any(|pod| pod.workload == Workload::Other);
    let fix = Fix::new(Affects::Pod, "recreate those pods")
        .run_all(steps::cluster::recreate(model.facts, recreated))
        .risk_if(has_bare_pod.then_some("A pod that no controller owns does not come back."));
    Hypothesis::new(Reason::PodResolverStale, subject, message)
        .on_node("pods", list(group.pods.iter().map(|pod| pod.full_name())))
        .observed(
            "kubelet now hands out",
            format_args!(
                "{} and {}",
                list(model.cluster_dns()),
                model.cluster_domain()
            ),
        )
        .observed(
            format_args!("{}, of {}", probe.question.name, own.nameserver),
            &probe.outcome,
        )
        .fix(fix)
}
