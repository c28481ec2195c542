//! Conntrack entries that outlive a DNS pod.

use node53_facts::{Hop, text::list};

use crate::{
    detectors::steps::kernel,
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    ConntrackStale =>
        "Stale conntrack entries still send a client's queries to a deleted DNS pod.",
        "The UDP flows to the DNS Service are compared with its endpoints.",
        "Delete those entries.";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let flows = Some(model.stale_flows()).filter(|flows| !flows.is_empty())?;
    let pod_of = |client| {
        model
            .networked_pods()
            .find(|pod| pod.addresses.contains(&client))
    };
    let pods: Option<Vec<String>> = flows
        .iter()
        .map(|flow| Some(pod_of(flow.client)?.full_name()))
        .collect();
    let message = format!(
        "conntrack still sends the queries of {} to {}, where no DNS pod is any more",
        pods.map_or("some clients".to_owned(), list),
        list(flows.iter().map(|flow| flow.target))
    );
    let delete = flows
        .iter()
        .map(|flow| kernel::delete_flows(model.facts, flow.service, flow.target));
    let evidence = flows.iter().take(4).map(|flow| {
        Evidence::observed(
            format_args!("udp {} to {}", flow.client, flow.service),
            format_args!("goes to {}", flow.target),
        )
    });
    let fix = Fix::new(Affects::Node, "delete those entries").run_all(delete);
    let found = Hypothesis::new(Reason::ConntrackStale, "conntrack", message)
        .breaks([Effect::StaleEntries])
        .depends_on([Effect::Hop(Hop::Service), Effect::Endpoints])
        .on_node_given(evidence)
        .fix(fix);
    // kube-proxy keeps such flows while there is no endpoint, and an answer shows that there is one.
    Some(match model.path.resolves() {
        Some(true) => found,
        _ => found.rests_on(&model.facts.cluster.endpoints),
    })
}
