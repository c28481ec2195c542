//! Do kubelet, the Service and the DNS pods agree, and do the pods run?

use std::net::IpAddr;

use jiff::SignedDuration;

use super::{
    Notes, Outcome, Verdict, commands,
    dns_pods::{self, Server},
    hops, is_member,
    kubelet_setting::KubeletSetting,
};
use crate::{
    facts::{
        Distribution, DnsRole, DnsService, Exit, Facts, Hop, Kubelet, Origin, Outcome as Answer, Protocol, Signal,
    },
    formats::corefile::zone_name,
    report::{Affects, Finding, Fix, Reason, Scope, Severity},
    text::{list, quote},
};

const OLD_PODS: &str = "Running pods keep the old setting until they are recreated.";

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Outcome {
    if !is_member(facts) {
        return Ok(Verdict::Skipped("this host has joined no cluster".to_owned()));
    }
    notes.add_all(stopped_components(facts));
    if facts.runtime.is_absent() {
        notes.unverified("this node's DNS pods (no runtime answers)");
    }
    for server in dns_pods::servers(facts) {
        notes.add_all(backend_down(facts, server));
        notes.add_all(crashing(facts, server));
    }
    let service = notes.optional("the DNS Service", &facts.cluster.dns_service);
    let endpoints = service.and_then(|_| notes.optional("its endpoints", &facts.cluster.endpoints));
    notes.add_all(no_endpoints(facts));
    let Some(kubelet) = facts.kubelet.known()?.filter(|kubelet| kubelet.configured) else {
        return Ok(Verdict::Skipped("kubelet has no configuration".to_owned()));
    };
    notes.add_all(address_mismatch(facts, kubelet, service));
    if [&kubelet.cluster_dns.origin, &kubelet.cluster_domain.origin].contains(&&Origin::Assumed) {
        notes.unverified(
            "kubelet's clusterDNS and clusterDomain (this version keeps them in memory; the usual ones are assumed)",
        );
    } else {
        notes.add_all(domain_mismatch(facts, kubelet));
    }
    facts.runtime.known()?;
    let here = facts.dns_pods.known()?.map_or(0, Vec::len);
    let ready = endpoints.map_or(String::new(), |endpoints| {
        format!("{} ready in the cluster, ", endpoints.iter().filter(|endpoint| endpoint.ready).count())
    });
    Ok(Verdict::Verified(format!(
        "{} for {}; DNS pods: {ready}{here} on this node",
        list(&kubelet.cluster_dns.value),
        kubelet.cluster_domain.value
    )))
}

fn stopped_components(facts: &Facts) -> Vec<Finding> {
    let mut findings = Vec::new();
    if facts.kubelet_process.is_absent() {
        let fix = Fix::new(Affects::Node, "start it, and read its log")
            .run(commands::restart_kubelet(facts))
            .run(commands::journal(facts, &commands::kubelet_unit(facts)));
        let finding = Finding::new(
            Reason::KubeletDown,
            Severity::Failing,
            "kubelet",
            "kubelet does not run, so no pod can start here",
        );
        let remarks = facts.kubelet.get().into_iter().flat_map(|kubelet| &kubelet.remarks);
        let finding = remarks
            .filter(|remark| remark.text.contains("refuses"))
            .fold(finding.observed("processes", "none is this node's kubelet"), |finding, remark| {
                finding.observed(remark.place(), &remark.text)
            });
        findings.push(
            finding
                .observed_if("its configuration", facts.kubelet.error().filter(|_| facts.joined_at.get().is_some()))
                .fix(fix),
        );
    }
    // kubelet exits without a runtime. While both run, the silent socket may just be the wrong one.
    let both_run = facts.kubelet_process.get().is_some() && facts.runtime_process.get().is_some();
    let has_shim = facts.runtime_config.get().is_some_and(|config| config.shim_is_kubelet)
        && facts.runtime_process.get().is_some();
    let has_own_runtime = facts.distribution().layout().runtime.as_ref().is_some_and(|runtime| runtime.unit.is_none());
    let stopped_with_kubelet = facts.kubelet_process.is_absent() && (has_shim || has_own_runtime);
    if facts.runtime.is_absent() && !both_run && !stopped_with_kubelet {
        let socket =
            facts.kubelet.get().and_then(|kubelet| kubelet.runtime_endpoint.as_deref()).unwrap_or("its socket");
        let message = format!("no container runtime answers at {socket}, so no pod can start here");
        let finding = Finding::new(Reason::RuntimeDown, Severity::Failing, "runtime", message);
        findings.push(match facts.runtime_process.get() {
            Some(process) => finding.observed(format_args!("{} (pid {})", process.name, process.pid), "runs, and serves no CRI there").fix(Fix::new(
                Affects::Node,
                "check that kubelet names the right socket and that the runtime's disabled_plugins does not list cri, then restart the runtime",
            )),
            None => finding.observed("processes", "no runtime runs").fix(Fix::new(Affects::Node, "start it").run(commands::restart_runtime(facts))),
        });
    }
    findings
}

fn read_log(facts: &Facts, server: Server) -> String {
    commands::in_node(facts, format!("tail -n 30 {}", quote(&server.container.log_path)))
}

/// A pod that is being deleted also has an exited container, for a moment.
fn crash<'a>(facts: &Facts, server: Server<'a>) -> Option<&'a Exit> {
    let exit = server.last_exit()?;
    let long_ago = exit.at.is_none_or(|at| facts.collected_at.duration_since(at) > SignedDuration::from_secs(3));
    let by_itself = ![0, 137, 143].contains(&exit.code) || exit.reason == "OOMKilled";
    (by_itself || (long_ago && server.container.exit.is_some())).then_some(exit)
}

fn crashing(facts: &Facts, server: Server) -> Option<Finding> {
    let exit = crash(facts, server)?;
    let own_fault = server.died_saying(|signal| matches!(signal, Signal::ConfigError | Signal::Fatal));
    let api = server.died_saying(|signal| signal == Signal::ApiUnreachable);
    let out_of_memory = exit.reason == "OOMKilled";
    let why = match own_fault {
        _ if out_of_memory => "it ran out of memory (OOMKilled)".to_owned(),
        Some(line) => line.text.clone(),
        None => format!("exit code {}", exit.code),
    };
    let message = format!("{} keeps exiting: {why}", server.name());
    let mut finding = Finding::new(Reason::DnsPodCrashing, Severity::Failing, dns_pods::subject(server.pod()), message)
        .scope(if api.is_some() && own_fault.is_none() && !out_of_memory {
            Scope::Undetermined
        } else {
            Scope::Cluster
        })
        .observed(
            format_args!("container {}", server.container.container),
            format_args!("exit code {}, {}; {} restarts", exit.code, exit.reason, server.container.attempt),
        )
        .observed_if("log", own_fault.or(api).map(|line| &line.text))
        .observed_if("log", server.container.log.error());
    finding.stands_alone = out_of_memory || (own_fault.is_some() && api.is_none());
    Some(match own_fault.map(|line| line.signal) {
        _ if out_of_memory => finding.fix(Fix::new(Affects::Cluster, "raise the container's memory limit")),
        Some(Signal::ConfigError) => finding.fix(
            Fix::new(Affects::Cluster, "correct the Corefile")
                .run(format!("kubectl -n {} edit configmap coredns", quote(&server.pod().namespace))),
        ),
        _ => finding
            .fix(Fix::new(Affects::Pod, "read its log, which is on this node's disk").run(read_log(facts, server))),
    })
}

fn backend_down(facts: &Facts, server: Server) -> Option<Finding> {
    let sockets = if server.pod().host_network { &facts.sockets } else { &server.dns.sockets }.get()?;
    let port = server.container.backend_ports().find(|&port| sockets.iter().all(|socket| socket.port != port))?;
    let serves_it = |other: &Server| {
        other.pod().uid == server.pod().uid && other.container.listeners.iter().any(|listener| listener.port == port)
    };
    let backend = dns_pods::servers(facts).find(serves_it);
    let is_starting = backend.is_some_and(|backend| backend.just_started() && backend.last_exit().is_none());
    if !server.is_listening() || is_starting {
        return None;
    }
    let message = format!("{} forwards to port {port} in its own pod, where nothing listens", server.name());
    let finding = Finding::new(Reason::DnsBackendDown, Severity::Failing, dns_pods::subject(server.pod()), message)
        .observed(format_args!("the pod's sockets on port {port}"), "none")
        .observed_if(
            "the backend's container",
            backend.and_then(|backend| backend.last_exit()).map(|exit| format!("exit code {}", exit.code)),
        )
        .fixes(backend.map(|backend| Fix::new(Affects::Pod, "read the backend's log").run(read_log(facts, backend))));
    Some(finding.fix(Fix::new(Affects::Pod, "recreate the pod").run_all(commands::recreate(facts, [server.pod()]))))
}

fn no_endpoints(facts: &Facts) -> Option<Finding> {
    let service = facts.cluster.dns_service.get()?;
    let endpoints = facts.cluster.endpoints.known().ok()?.map_or(&[][..], Vec::as_slice);
    if endpoints.iter().any(|endpoint| endpoint.ready) || hops::service_resolves(facts) == Some(true) {
        return None;
    }
    let namespace = quote(&service.namespace);
    let look = Fix::new(Affects::Cluster, "see why the DNS pods are missing or not ready")
        .run(format!("kubectl -n {namespace} get deployments,daemonsets,pods -l k8s-app=kube-dns -o wide"));
    let none_here = facts.dns_pods.items().is_empty() && facts.waiting_dns_pods.is_empty();
    let scale = (endpoints.is_empty() && none_here).then(|| {
        Fix::new(Affects::Cluster, "if CoreDNS was scaled to zero, scale it up")
            .run(format!("kubectl -n {namespace} scale deployment -l k8s-app=kube-dns --replicas=2"))
    });
    let subject = format!("service/{}/{}", service.namespace, service.name);
    let not_ready =
        endpoints.iter().map(|endpoint| endpoint.pod.clone().unwrap_or_else(|| endpoint.address.to_string()));
    let finding = Finding::new(
        Reason::DnsNoEndpoints,
        Severity::Failing,
        subject,
        format_args!("the Service {} has no ready DNS pod", service.name),
    );
    Some(
        finding
            .scope(Scope::Cluster)
            .observed("ready endpoints", "none")
            .observed("not ready", list(not_ready))
            .fix(look)
            .fixes(scale),
    )
}

/// What the pods' nameserver at `address` said over UDP.
fn answer_from(facts: &Facts, address: IpAddr) -> Option<&Answer> {
    let targets = hops::targets(facts);
    let target = targets.iter().find(|target| {
        (target.hop(), target.address().ip(), target.protocol()) == (Hop::Service, address, Protocol::Udp)
    })?;
    target.failure().or(target.success()).map(|probe| &probe.outcome)
}

fn resolves(answer: Option<&Answer>) -> bool {
    matches!(answer, Some(Answer::Answered { code: 0, .. }))
}

fn address_mismatch(facts: &Facts, kubelet: &Kubelet, service: Option<&DnsService>) -> Option<Finding> {
    let given = &kubelet.cluster_dns.value;
    let old = given.first().map(IpAddr::to_string).unwrap_or_default();
    let setting =
        KubeletSetting { key: "clusterDNS", flag: "cluster-dns", origin: &kubelet.cluster_dns.origin, old: &old };
    let right = service.and_then(|service| {
        service
            .addresses
            .iter()
            .find(|own| given.first().is_some_and(|given| given.is_ipv4() == own.is_ipv4()))
            .or(service.addresses.first())
    });
    let Some(&address) = given.first() else {
        let message = "kubelet has no clusterDNS, so pods get the node's nameservers and cannot resolve cluster names";
        let fixes = match right {
            _ if facts.distribution() == Distribution::Microk8s => {
                vec![
                    Fix::new(Affects::Cluster, "turn MicroK8s's DNS add-on on")
                        .run("microk8s enable dns")
                        .risk(OLD_PODS),
                ]
            }
            Some(right) => {
                setting.fixes(facts, &format!("set clusterDNS to {right}"), &right.to_string(), &[], Some(OLD_PODS))
            }
            None => vec![Fix::new(Affects::Node, "set clusterDNS to the DNS Service's address").risk(OLD_PODS)],
        };
        let finding = Finding::new(Reason::ClusterDnsUnset, unless_unapplied(kubelet), "kubelet", message);
        return Some(finding.observed(setting.place(facts), "empty").fixes(fixes));
    };
    let (service, right) = (service?, right?);
    let answer = answer_from(facts, address);
    let is_cache = |server: Server| {
        server.pod().dns_role == Some(DnsRole::NodeCache)
            && server.container.listeners.iter().any(|own| own.address == Some(address))
    };
    let is_held_here = facts.network.get().is_some_and(|network| network.is_local(address))
        && facts.sockets.items().iter().any(|socket| socket.address == address);
    if service.addresses.contains(&address)
        || resolves(answer)
        || dns_pods::servers(facts).any(is_cache)
        || (is_held_here && answer.is_none())
    {
        return None;
    }
    let message = format!("kubelet gives pods the nameserver {address}, but the DNS Service is at {right}");
    let severity = Severity::failing_if(answer.is_some());
    let fixes = setting.fixes(facts, &format!("set clusterDNS to {right}"), &right.to_string(), &[], Some(OLD_PODS));
    let is_link_local = matches!(address, IpAddr::V4(address) if address.is_link_local());
    let cache = is_link_local.then(|| {
        Fix::new(Affects::Node, "if that address is NodeLocal DNSCache's, get its pod running here")
            .run(commands::pods_on_this_node(facts))
    });
    Some(
        Finding::new(Reason::ClusterDnsMismatch, severity, "kubelet", message)
            .observed(setting.place(facts), list(given))
            .observed(format_args!("the Service {}/{}", service.namespace, service.name), list(&service.addresses))
            .observed_if(format_args!("a query to {address}"), answer)
            .fixes(cache)
            .fixes(fixes),
    )
}

/// A setting that kubelet has yet to read breaks nothing until it restarts.
fn unless_unapplied(kubelet: &Kubelet) -> Severity {
    Severity::failing_if(kubelet.changed_since_start.is_none())
}

fn domain_mismatch(facts: &Facts, kubelet: &Kubelet) -> Option<Finding> {
    let (configured, address) = (&kubelet.cluster_domain, *kubelet.cluster_dns.value.first()?);
    let domain = zone_name(&configured.value);
    let local = dns_pods::servers(facts).filter_map(|server| server.container.corefile.get());
    let mut zones: Vec<&str> = local.flat_map(|corefile| corefile.cluster_domains()).collect();
    if zones.is_empty() {
        zones.extend(facts.cluster.corefile.get().into_iter().flat_map(|corefile| corefile.cluster_domains()));
    }
    let answer = answer_from(facts, address);
    let is_the_service = facts.cluster.dns_service.get().is_some_and(|service| service.addresses.contains(&address));
    let message = match zones.first() {
        _ if configured.value.is_empty() => {
            "kubelet has no clusterDomain, so pods cannot resolve a Service by its short name".to_owned()
        }
        _ if zones.contains(&domain.as_str()) || (resolves(answer) && kubelet.changed_since_start.is_none()) => {
            return None;
        }
        Some(zone) => format!("kubelet's clusterDomain is {domain}, but cluster DNS serves {zone}"),
        None if is_the_service && matches!(answer, Some(Answer::Answered { code: 3 | 5, .. })) => {
            format!("kubelet's clusterDomain is {domain}, which cluster DNS does not serve")
        }
        None => return None,
    };
    let setting = KubeletSetting {
        key: "clusterDomain",
        flag: "cluster-domain",
        origin: &configured.origin,
        old: &configured.value,
    };
    let is_plain = |zone: &&&str| zone.chars().all(|c| c.is_ascii_alphanumeric() || c == '.' || c == '-');
    let fixes = match zones.first().filter(is_plain) {
        Some(zone) => setting.fixes(facts, &format!("set clusterDomain to {zone}"), zone, &[], Some(OLD_PODS)),
        None => {
            vec![
                Fix::new(Affects::Node, "set clusterDomain to the zone of the Corefile's kubernetes plugin")
                    .risk(OLD_PODS),
            ]
        }
    };
    let severity = if configured.value.is_empty() { Severity::Warning } else { unless_unapplied(kubelet) };
    Some(
        Finding::new(Reason::ClusterDomainMismatch, severity, "kubelet", message)
            .observed(setting.place(facts), &configured.value)
            .observed_if("the Corefile's zones", (!zones.is_empty()).then(|| list(&zones)))
            .observed_if(
                format_args!("kubernetes.default.svc.{domain}"),
                answer.filter(|_| !configured.value.is_empty()),
            )
            .fixes(fixes),
    )
}
