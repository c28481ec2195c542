//! A pod that has not got as far as running its containers.

use node53_facts::{
    Lifecycle,
    known::kubelet_errors::{is_about_spec, is_exhaustion, is_unknown_image},
    text::{list, quote},
};

use super::{Account, restart, roll_back, title};
use crate::{
    detectors::commands,
    hypothesis::Domain,
    model::{
        Model,
        lifecycle::{Unmounted, status_of},
    },
    report::{Affects, Evidence, Fix},
};

fn domain_of(error: &str) -> Domain {
    if is_about_spec(error) {
        Domain::Cluster
    } else if is_exhaustion(error) {
        Domain::Node
    } else {
        Domain::Unknown
    }
}

fn undo(model: &Model, lifecycle: &Lifecycle, domain: Domain) -> Option<Fix> {
    lifecycle
        .pod()
        .filter(|_| domain != Domain::Node)
        .and_then(|pod| roll_back(model, pod))
}

/// What to do where the cause is not known to be in the pod's spec.
fn on_node(model: &Model, domain: Domain, summary: &str) -> Option<Fix> {
    match domain {
        Domain::Cluster | Domain::Tenant => None,
        Domain::Node => Some(Fix::new(
            Affects::Node,
            "free or repair this node's disk; kubelet retries by itself",
        )),
        Domain::Unknown => Some(Fix::new(Affects::Node, summary).read(commands::journal(
            model.facts,
            &commands::kubelet_unit(model.facts),
        ))),
    }
}

pub fn rejected(model: &Model, lifecycle: &Lifecycle, why: &str) -> Account {
    let domain = domain_of(why);
    Account::new(
        domain,
        format!("kubelet will not run {}: {why}", title(lifecycle)),
    )
    .observed("the pod's status", why)
    .fixes(undo(model, lifecycle, domain))
    .fixes(on_node(
        model,
        domain,
        "give the pod what kubelet says that this node lacks",
    ))
}

pub fn volumes(model: &Model, lifecycle: &Lifecycle, volumes: &[Unmounted]) -> Account {
    let error = volumes.iter().find_map(|volume| volume.error);
    let domain = error.map_or(Domain::Unknown, domain_of);
    let names = list(volumes.iter().map(|volume| volume.name));
    let cause = error.map_or(String::new(), |error| format!(": {error}"));
    let mut account = Account::new(
        domain,
        format!(
            "{} cannot start without its volume {names}{cause}",
            title(lifecycle)
        ),
    );
    for volume in volumes {
        let (name, error) = (volume.name, volume.error);
        let source = volume
            .source
            .map_or(String::new(), |source| format!(", from {source}"));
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
        .fixes(undo(model, lifecycle, domain))
        .fixes((domain == Domain::Cluster).then_some(create))
        .fixes(on_node(
            model,
            domain,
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
    let domain = error.map_or(Domain::Unknown, domain_of);
    let mut account = match error {
        Some(error) => Account::new(
            domain,
            format!(
                "the runtime cannot make a sandbox for {}: {error}",
                title(lifecycle)
            ),
        )
        .observed("the runtime's error", error),
        None => Account::new(
            domain,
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
            domain,
            "put right what the error names; kubelet retries by itself",
        ))
        .fixes(undo(model, lifecycle, domain))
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
    let domain = if is_unknown_image(error) || reason == "InvalidImageName" {
        Domain::Cluster
    } else {
        domain_of(error)
    };
    // The chain of causes goes in the evidence, since it can differ from one try to the next.
    let cause = error.rsplit(": ").next().unwrap_or(error);
    let retry = restart(model, lifecycle);
    let retry = retry.clone().reworded(format!(
        "once this node can pull the image, or has it, {}",
        retry.summary
    ));
    Account::new(
        domain,
        format!("{} cannot get its image{image}: {cause}", title(lifecycle)),
    )
    .observed(format_args!("container {container}, {reason}"), error)
    .fixes(undo(model, lifecycle, domain))
    .fixes(if domain == Domain::Unknown {
        Some(retry)
    } else {
        on_node(model, domain, "")
    })
}

pub fn container(
    model: &Model,
    lifecycle: &Lifecycle,
    container: &str,
    reason: &str,
    error: &str,
) -> Account {
    let domain = domain_of(error);
    Account::new(
        domain,
        format!(
            "the container {container} of {} cannot be made: {error}",
            title(lifecycle)
        ),
    )
    .observed(format_args!("container {container}, {reason}"), error)
    .fixes(undo(model, lifecycle, domain))
    .fixes(on_node(
        model,
        domain,
        "put right what the error names; kubelet retries by itself",
    ))
}
