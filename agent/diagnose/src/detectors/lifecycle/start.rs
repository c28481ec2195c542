//! A pod that has not got as far as running its containers.

use node53_facts::{
    Lifecycle,
    known::kubelet_errors::{is_about_spec, is_exhaustion, is_unknown_image},
    text::{list, quote},
};

use super::{Account, restart, roll_back, title};
use crate::{
    detectors::commands,
    model::{
        Model,
        lifecycle::{Unmounted, status_of},
    },
    report::{Affects, Evidence, Fix, Scope},
};

fn scope_of(error: &str) -> Scope {
    if is_about_spec(error) {
        Scope::Cluster
    } else if is_exhaustion(error) {
        Scope::Node
    } else {
        Scope::Undetermined
    }
}

fn undo(model: &Model, lifecycle: &Lifecycle, scope: Scope) -> Option<Fix> {
    lifecycle
        .pod()
        .filter(|_| scope != Scope::Node)
        .and_then(|pod| roll_back(model, pod))
}

/// What to do where the cause is not known to be in the pod's spec.
fn on_node(model: &Model, scope: Scope, summary: &str) -> Option<Fix> {
    match scope {
        Scope::Cluster => None,
        Scope::Node => Some(Fix::new(
            Affects::Node,
            "free or repair this node's disk; kubelet retries by itself",
        )),
        Scope::Undetermined => Some(Fix::new(Affects::Node, summary).read(commands::journal(
            model.facts,
            &commands::kubelet_unit(model.facts),
        ))),
    }
}

pub fn rejected(model: &Model, lifecycle: &Lifecycle, why: &str) -> Account {
    let scope = scope_of(why);
    Account::new(
        scope,
        format!("kubelet will not run {}: {why}", title(lifecycle)),
    )
    .observed("the pod's status", why)
    .fixes(undo(model, lifecycle, scope))
    .fixes(on_node(
        model,
        scope,
        "give the pod what kubelet says that this node lacks",
    ))
}

pub fn volumes(model: &Model, lifecycle: &Lifecycle, volumes: &[Unmounted]) -> Account {
    let error = volumes.iter().find_map(|volume| volume.error);
    let scope = error.map_or(Scope::Undetermined, scope_of);
    let names = list(volumes.iter().map(|volume| volume.name));
    let cause = error.map_or(String::new(), |error| format!(": {error}"));
    let mut account = Account::new(
        scope,
        format!(
            "{} cannot start without its volume {names}{cause}",
            title(lifecycle)
        ),
    );
    for Unmounted {
        name,
        source,
        error,
    } in volumes
    {
        let source = source.map_or(String::new(), |source| format!(", from {source}"));
        account = account.observed(
            format_args!("the volume {name}{source}"),
            error.unwrap_or("kubelet has not set it up"),
        );
    }
    let create = Fix::new(
        Affects::Cluster,
        "create what the volume names, or correct the name; kubelet retries within two minutes",
    );
    account
        .fixes(undo(model, lifecycle, scope))
        .fixes((scope == Scope::Cluster).then_some(create))
        .fixes(on_node(
            model,
            scope,
            "see that kubelet can get what the volume is made of",
        ))
}

pub fn sandbox(model: &Model, lifecycle: &Lifecycle, error: Option<&str>) -> Account {
    let facts = model.facts;
    let not_ready = facts
        .runtime
        .get()
        .and_then(|runtime| runtime.network_not_ready.as_deref());
    let error =
        error.or(not_ready.filter(|_| lifecycle.pod().is_some_and(|pod| !pod.host_network)));
    let scope = error.map_or(Scope::Undetermined, scope_of);
    let mut account = match error {
        Some(error) => Account::new(
            scope,
            format!(
                "the runtime cannot make a sandbox for {}: {error}",
                title(lifecycle)
            ),
        )
        .observed("the runtime's error", error),
        None => Account::new(
            scope,
            format!(
                "{} is on this node, and has got no sandbox",
                title(lifecycle)
            ),
        ),
    };
    account.evidence.extend(
        facts
            .sync_errors
            .error()
            .map(|error| Evidence::observed("kubelet's log", error)),
    );
    let describe = lifecycle.pod().filter(|_| error.is_none()).map(|pod| {
        Fix::new(Affects::Pod, "read the runtime's error in the pod's events").read(format!(
            "kubectl -n {} describe pod {}",
            quote(&pod.namespace),
            quote(&pod.name)
        ))
    });
    account
        .fixes(describe)
        .fixes(on_node(
            model,
            scope,
            "put right what the error names; kubelet retries by itself",
        ))
        .fixes(undo(model, lifecycle, scope))
}

pub fn image(
    model: &Model,
    lifecycle: &Lifecycle,
    container: &str,
    reason: &str,
    error: &str,
) -> Account {
    let image = status_of(lifecycle, container)
        .map_or(String::new(), |status| format!(" {}", status.image));
    let scope = if is_unknown_image(error) || reason == "InvalidImageName" {
        Scope::Cluster
    } else {
        scope_of(error)
    };
    // The chain of causes goes in the evidence, since it can differ from one try to the next.
    let cause = error.rsplit(": ").next().unwrap_or(error);
    let retry = restart(model, lifecycle);
    let retry = retry.clone().reworded(format!(
        "once this node can pull the image, or has it, {}",
        retry.summary
    ));
    Account::new(
        scope,
        format!("{} cannot get its image{image}: {cause}", title(lifecycle)),
    )
    .observed(format_args!("container {container}, {reason}"), error)
    .fixes(undo(model, lifecycle, scope))
    .fixes(if scope == Scope::Undetermined {
        Some(retry)
    } else {
        on_node(model, scope, "")
    })
}

pub fn container(
    model: &Model,
    lifecycle: &Lifecycle,
    container: &str,
    reason: &str,
    error: &str,
) -> Account {
    let scope = scope_of(error);
    Account::new(
        scope,
        format!(
            "the container {container} of {} cannot be made: {error}",
            title(lifecycle)
        ),
    )
    .observed(format_args!("container {container}, {reason}"), error)
    .fixes(undo(model, lifecycle, scope))
    .fixes(on_node(
        model,
        scope,
        "put right what the error names; kubelet retries by itself",
    ))
}
