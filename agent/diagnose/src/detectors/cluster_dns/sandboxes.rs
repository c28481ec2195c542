//! The runtime cannot make pods' sandboxes.

use std::collections::BTreeSet;

use node53_facts::{
    ComponentKind, SyncError, SyncStep,
    known::{
        components::is_system_namespace,
        kubelet_errors::{
            is_about_network, is_network_teardown, may_be_pods_own, stops_every_sandbox,
        },
    },
};

use crate::{
    detectors::{commands, steps, steps::Placed},
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    PodSandboxFailed =>
        "The runtime cannot create pod sandboxes, so pods stay in ContainerCreating with `FailedCreatePodSandBox`.",
        "kubelet's log has the error, and no pod has started since. It is `failing` if runc cannot run, if the pause image cannot be pulled, or if pods fail both in a system namespace and in another. Errors that a pod's own spec can cause are ignored.",
        "Fix the cause in the quoted error. kubelet retries automatically.",
        "pod event": "Failed to create pod sandbox",
        "pod event": "failed to get sandbox image",
        "pod event": "OCI runtime create failed";
}

const PODS_SHOWN: usize = 3;

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let facts = model.facts;
    let is_overruled = |error: &SyncError| {
        let mut started = facts
            .pods
            .iter()
            .filter(|pod| !(pod.host_network && is_about_network(&error.line.text)));
        started.any(|pod| pod.created_at > error.line.first_at)
    };
    let counts = |error: &&SyncError| {
        let text = &error.line.text;
        // One failure is nothing: a busy runtime times out now and then.
        let is_telling = stops_every_sandbox(text)
            || (!may_be_pods_own(text) && error.line.lasted().as_secs() >= 5);
        // One that has run may just be stuck in its deletion.
        let mut pending = facts
            .pending_pods
            .iter()
            .filter(|pending| pending.uid == error.uid);
        let is_pending = pending.any(|pending| !(pending.has_run && is_network_teardown(text)));
        error.step == SyncStep::Sandbox && is_pending && is_telling && !is_overruled(error)
    };
    let mut errors: Vec<&SyncError> = facts.sync_errors.iter().filter(counts).collect();
    errors.sort_by_key(|error| (!stops_every_sandbox(&error.line.text), &error.pod));
    let namespaces: BTreeSet<&str> = errors
        .iter()
        .filter_map(|error| Some(error.pod.as_ref()?.0.as_str()))
        .collect();
    // No tenant can have brought this about.
    let is_nodes = stops_every_sandbox(&errors.first()?.line.text)
        || (namespaces.len() > 1
            && namespaces
                .iter()
                .any(|namespace| is_system_namespace(namespace)));
    // That pod's own finding says as much.
    let has_own = |error: &&SyncError| {
        model
            .lifecycles()
            .any(|own| own.pod().is_some_and(|pod| pod.uid == error.uid))
    };
    (is_nodes || !errors.iter().all(has_own))
        .then(|| word(model, &errors, is_nodes).depends_on([Effect::NewPods]))
}

fn word(model: &Model, errors: &[&SyncError], is_nodes: bool) -> Hypothesis {
    let (facts, error) = (model.facts, errors[0].line.text.as_str());
    let seen = errors.iter().take(PODS_SHOWN).map(|error| {
        let pod = error
            .pod
            .as_ref()
            .map_or("a pod".to_owned(), |(namespace, name)| {
                format!("pod {namespace}/{name}")
            });
        Evidence::observed(pod, &error.line.text)
    });
    let cause = innermost_causes(error);
    let finding = if is_nodes {
        Hypothesis::new(
            Reason::PodSandboxFailed,
            "runtime",
            format!("no pod can start on this node: {cause}"),
        )
        .breaks([Effect::NewPods])
        .breaks(stops_every_sandbox(error).then_some(Effect::Component(ComponentKind::Runtime)))
        .on_node_given(seen)
    } else {
        let message = format!(
            "no pod has started on this node since the runtime began to fail with: {cause}"
        );
        Hypothesis::new(Reason::PodSandboxFailed, "runtime", message).with_evidence(seen)
    };
    let unrunnable = facts
        .unrunnable_runc
        .get()
        .filter(|_| stops_every_sandbox(error));
    let chmod = unrunnable.map(|path| {
        Fix::new(
            Affects::Node,
            format!("make {path} executable; kubelet retries by itself"),
        )
        .run(steps::files::make_executable(path).in_runtime(facts))
    });
    let unit = facts
        .runtime_process
        .get()
        .and_then(|process| process.unit.clone())
        .unwrap_or_else(|| commands::kubelet_unit(facts));
    let read = Fix::new(
        Affects::Node,
        "repair what the error names; kubelet retries by itself",
    )
    .read(commands::journal(facts, &unit));
    finding
        .with_evidence(unrunnable.map(|path| Evidence::observed(path, "is not executable")))
        .fixes(chmod)
        .fix(read)
}

/// The end of the chain. The ids further up differ from one try to the next.
fn innermost_causes(error: &str) -> String {
    // containerd ends an error that it has no class for with this.
    let causes: Vec<&str> = error.trim_end_matches(": unknown").split(": ").collect();
    let (outer, inner) = causes.split_at(causes.len().saturating_sub(2));
    // Alone, a registry's "connection refused" reads as the runtime's.
    let image = outer.iter().find(|cause| cause.contains("sandbox image"));
    image
        .into_iter()
        .chain(inner)
        .copied()
        .collect::<Vec<_>>()
        .join(": ")
}
