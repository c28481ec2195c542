//! The node itself resolves no name.

use node53_facts::{Hop, Lifecycle, Outcome, known::kubelet_errors::is_about_image, text::list};

use crate::{
    detectors::{commands, lifecycle, steps},
    hypothesis::{Effect, Hypothesis},
    model::{Model, lifecycle::Stall},
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    NodeResolverFails =>
        "The node itself resolves no name, so it cannot pull an image. Pods may still resolve.",
        "The nameservers in the node's `/etc/resolv.conf`, and those behind systemd-resolved, are queried from the node. A failure is confirmed with a made-up name, which no cache has.",
        "Start systemd-resolved, let the node's queries out, or give the node a nameserver outside the cluster.",
        "pod event": "Failed to pull image ... dial tcp: lookup";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let unpulled: Vec<(&Lifecycle, &str)> = model
        .lifecycles()
        .filter_map(|own| Some((own, failed_lookup(model, own)?)))
        .collect();
    let found = match model.resolves_through_dead_cluster() {
        true => circle(model, unpulled.first()?.0),
        false => failure(model)?,
    };
    let errors = unpulled.iter().map(|(own, error)| {
        Evidence::observed(
            format_args!("the image pull of {}", lifecycle::title(own)),
            error,
        )
    });
    let components = unpulled.iter().map(|(own, _)| Effect::Component(own.kind));
    Some(
        found
            .breaks([Effect::NodeLookups])
            .breaks(components)
            .with_evidence(errors),
    )
}

/// The runtime's error, if it cannot find the registry of the pod's image.
fn failed_lookup<'a>(model: &'a Model<'a>, lifecycle: &'a Lifecycle) -> Option<&'a str> {
    match model.stall(lifecycle)? {
        Stall::Waiting { reason, error, .. }
            if is_about_image(reason) && error.contains("lookup ") =>
        {
            Some(error)
        }
        _ => None,
    }
}

fn circle(model: &Model, needed: &Lifecycle) -> Hypothesis {
    let message = format!(
        "the node resolves names only through cluster DNS, which needs {}, whose image the node cannot pull without DNS",
        lifecycle::title(needed)
    );
    let summary = "give the node a nameserver outside the cluster, in /etc/resolv.conf or in systemd-resolved's DNS=; kubelet then pulls the image by itself";
    Hypothesis::new(Reason::NodeResolverFails, "node", message)
        .breaks([Effect::Upstreams])
        .on_node("the node's only nameserver", list(model.cluster_dns()))
        .fix(Fix::new(Affects::Node, summary))
}

fn failure(model: &Model) -> Option<Hypothesis> {
    let (failures, resolver) = (model.node_lookup_failures(), model.node_resolver()?);
    let first = *failures.first()?;
    let servers = list(failures.iter().map(|probe| probe.question.target.ip()));
    let is_stub = first.question.target.ip().is_loopback();
    let walked = model.walked_node_lookup();
    let rule = walked.as_ref().and_then(|walked| walked.blocking.first());
    let (cause, fix) = match rule {
        Some(hit) => (
            format!("a rule stops its queries to {servers}: {}", hit.quoted()),
            Fix::new(
                Affects::Node,
                format_args!(
                    "let the node's own queries to {servers} pass, before {}",
                    hit.place()
                ),
            ),
        ),
        None if is_stub && resolver.has_resolved() => {
            let unit = commands::system_unit("systemd-resolved");
            let fix = match first.outcome {
                Outcome::Refused => Fix::new(Affects::Node, "start systemd-resolved")
                    .run_all(steps::units::start(model.facts, &unit)),
                _ => Fix::new(Affects::Node, "restart systemd-resolved")
                    .run(steps::units::restart(model.facts, &unit)),
            };
            (
                format!(
                    "systemd-resolved gives no answer at {servers}: {}",
                    first.outcome
                ),
                fix,
            )
        }
        None => (
            format!(
                "its nameserver {servers} gives no answer: {}",
                first.outcome
            ),
            Fix::new(
                Affects::Node,
                format_args!("get {servers} to answer, or give the node another nameserver"),
            ),
        ),
    };
    // What drops the pods' packets on this node may drop its own too.
    let mut blocking = model.path.failed_flows().flat_map(|flow| flow.blocking());
    let may_share_cause = match rule {
        Some(own) => blocking.any(|hit| hit.place() == own.place()),
        None => first.outcome != Outcome::Refused,
    };
    let told = failures.iter().map(|probe| {
        Evidence::observed(
            format_args!("udp {} from the node", probe.question.target),
            &probe.outcome,
        )
    });
    let message = format!("the node resolves no name, so it can pull no image: {cause}");
    Some(
        Hypothesis::new(Reason::NodeResolverFails, "node", message)
            .with_evidence(told)
            .with_evidence(rule.map(|hit| Evidence::observed(hit.place(), hit.quoted())))
            .on_node_if(is_stub || rule.is_some())
            // It lists the upstreams that a silent stub may only be waiting for.
            .rests_on(&model.facts.resolver.get()?.file)
            .depends_on(may_share_cause.then_some(Effect::Forwarding))
            .depends_on(
                [Effect::Hop(Hop::Upstream), Effect::Upstreams, Effect::Loss]
                    .into_iter()
                    .filter(|_| !is_stub && rule.is_none()),
            )
            .fix(fix),
    )
}
