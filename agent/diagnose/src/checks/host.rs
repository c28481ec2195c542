//! The checks of the host itself: `port53`, `bind`, `rootless` and `resolver`.

use node53_facts::{Nesting, Socket, Unreadable, text::list};

use super::{Coverage, Notes};
use crate::{
    detectors::{
        bind::{Prediction, predict},
        holders,
        resolver::Inherited,
        rootless::{self, prerequisites::needs_module},
    },
    hypothesis::Hypothesis,
    model::Model,
    report::{CheckId, Rootless},
};

pub fn port53(model: &Model, notes: &mut Notes) -> Result<Coverage, Unreadable> {
    let sockets = model.facts.sockets.known()?.into_iter().flatten();
    let on_53: Vec<&Socket> = sockets.filter(|socket| socket.port == 53).collect();
    if on_53.is_empty() {
        return Ok(Coverage::Verified("nothing listens on port 53".to_owned()));
    }
    on_53
        .iter()
        .try_for_each(|socket| socket.holders.known().map(drop))?;
    model.facts.dns_pods.known()?;
    for server in model
        .servers()
        .filter(|server| server.pod().host_network && server.container.listeners.is_empty())
    {
        notes.optional(
            &format!("where {} listens", server.pod().name),
            &server.container.corefile,
        );
    }
    Ok(Coverage::Verified(format!(
        "{}; no conflict",
        holders::overview(on_53)
    )))
}

pub fn bind(
    model: &Model,
    hypotheses: &[Hypothesis],
    notes: &mut Notes,
) -> Result<Coverage, Unreadable> {
    let host = match model.facts.port_start.known()? {
        Some(start) => format!("the host's ip_unprivileged_port_start is {start}"),
        None => "this kernel has no ip_unprivileged_port_start".to_owned(),
    };
    model.facts.dns_pods.known()?;
    let mut verified = Vec::new();
    for server in model.servers() {
        match predict(model.facts, server) {
            _ if hypotheses
                .iter()
                .any(|own| own.check == CheckId::Bind && own.subject == server.subject()) => {}
            Ok(Prediction::Allowed(how)) => {
                verified.push(format!("{} may bind {how}", server.name()))
            }
            Ok(_) => {}
            Err(error) if server.is_listening() => {
                notes.unverified(format!(
                    "whether {} could bind again ({error})",
                    server.pod().name
                ));
                verified.push(format!("{} has its port", server.name()));
            }
            Err(error) => return Err(error),
        }
    }
    let pods = if verified.is_empty() {
        "no DNS pod runs here".to_owned()
    } else {
        list(verified)
    };
    Ok(Coverage::Verified(format!("{pods}; {host}")))
}

pub fn rootless(model: &Model, notes: &mut Notes) -> Result<Coverage, Unreadable> {
    let (facts, pair) = (model.facts, rootless::processes(model.facts));
    let names = list(pair.iter().map(|process| &process.name));
    if facts.kubelet_process.get().is_some() {
        notes.optional("the Node's runningInUserNamespace", &facts.cluster.node);
    }
    Ok(Coverage::Verified(match rootless::state(facts)? {
        Rootless::Rootless => {
            note_prerequisites(model, notes);
            let uid = list(pair.iter().map(|process| process.host_uid));
            match facts.prerequisites.get().and_then(|host| host.nested_in) {
                Some(Nesting::Pod) => format!(
                    "yes: {names} run in a pod with hostUsers: false, as uid {uid} of that pod's node"
                ),
                _ => format!("yes: {names} run in a user namespace as host uid {uid}"),
            }
        }
        Rootless::Mixed => format!("no: only one of {names} runs without root"),
        Rootless::Rootful => format!(
            "no: {names} {} as root",
            if pair.len() == 1 { "runs" } else { "run" }
        ),
        Rootless::None | Rootless::Unknown => {
            "neither kubelet nor a container runtime runs here".to_owned()
        }
    }))
}

fn note_prerequisites(model: &Model, notes: &mut Notes) {
    let Some(host) = notes.optional("the rootless prerequisites", &model.facts.prerequisites)
    else {
        return;
    };
    notes.optional("cgroup delegation", &host.delegation);
    for (module, state) in host
        .modules
        .iter()
        .filter(|(module, _)| needs_module(model, module))
    {
        notes.optional(&format!("the module {module}"), state);
    }
}

pub fn resolver(
    model: &Model,
    hypotheses: &[Hypothesis],
    notes: &mut Notes,
) -> Result<Coverage, Unreadable> {
    let inherited = Inherited::of(model)?;
    notes.optional("the DNS pods' copies", &model.facts.dns_pods);
    for server in model.servers() {
        notes.optional(
            &format!("the Corefile of {}", server.pod().name),
            &server.container.corefile,
        );
        notes.optional(
            &format!("the resolv.conf of {}", server.pod().name),
            &server.dns.resolv_conf,
        );
    }
    if let Some(file) = &inherited.kubelet.changed_since_start {
        notes.unverified(format!(
            "whether kubelet uses {file} as it is now: it changed after kubelet started"
        ));
    }
    let path = &inherited.resolver.path;
    let Some(conf) = &inherited.file()? else {
        return Ok(Coverage::Verified(format!("{path} does not exist")));
    };
    if hypotheses
        .iter()
        .any(|own| own.check == CheckId::Resolver && !own.is_harmless)
    {
        // Whether it is more than a warning depends on the pods.
        for dns in model.facts.dns_pods.known()?.into_iter().flatten() {
            dns.resolv_conf.readable()?;
        }
    }
    let is_unused = inherited.defect(conf, None).is_some() && inherited.no_server_uses_it();
    let remark = if is_unused {
        ", which the Corefile does not use"
    } else {
        ""
    };
    Ok(Coverage::Verified(format!(
        "{path}: {}{remark}",
        list(conf.inherited())
    )))
}
