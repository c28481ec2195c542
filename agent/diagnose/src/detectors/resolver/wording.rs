//! The words and the fixes for each fault of the resolver file.

use std::net::IpAddr;

use node53_facts::{Fact, Hop, ResolvConf, Signal, text::list};

use super::detect::{Defect, Inherited};
use crate::{
    detectors::{kubelet_setting::KubeletSetting, remarks::IGNORED_NAMESERVER, steps},
    hypothesis::{Effect, Hypothesis},
    model::Server,
    report::{Affects, Fix, Reason},
};

/// Without a usable upstream, a server dies, or runs and resolves no outside name.
pub fn effects(node: &Inherited, server: Server) -> Vec<Effect> {
    let mut effects = Effect::of_dns_pod(node.model, server.pod());
    effects.push(Effect::Upstreams);
    // Between two crashes it serves cluster names for seconds, so what it does at this instant says
    // nothing about the only replica.
    let model = node.model;
    let is_only_replica = !model.has_other_replica(server.pod())
        && (server.is_listening() || model.facts.cluster.endpoints.get().is_some());
    let is_in_crash_loop = server.just_started() && server.container.previous.is_some();
    let stays_up = server.is_listening() && !is_in_crash_loop;
    effects.extend((is_only_replica || stays_up).then_some(Effect::OutsideNames));
    effects
}

fn subject<'a>(node: &Inherited<'a>) -> &'a str {
    if node.resolver.path.is_empty() {
        "kubelet"
    } else {
        &node.resolver.path
    }
}

fn setting<'a>(node: &Inherited<'a>) -> KubeletSetting<'a> {
    let setting = &node.kubelet.resolv_conf;
    let old = node
        .kubelet
        .relative_resolv_conf
        .as_ref()
        .unwrap_or(&setting.value);
    KubeletSetting {
        key: "resolvConf",
        flag: "resolv-conf",
        origin: &setting.origin,
        old,
    }
}

pub fn unusable(node: &Inherited, reason: Reason, flaw: String) -> Hypothesis {
    let facts = node.model.facts;
    // kubelet may not have read its setting yet; a pod that is stuck shows that it has.
    let in_force = node.kubelet.changed_since_start.is_none() || !facts.waiting_dns_pods.is_empty();
    let when = if in_force { "" } else { " once it restarts" };
    Hypothesis::new(
        reason,
        subject(node),
        format_args!("{flaw}, so it can start no pod{when}"),
    )
    .breaks(in_force.then_some(Effect::NewPods))
    .on_node(setting(node).place(facts), &node.resolver.path)
    .fix(repoint(node, &[]))
}

pub fn defective(
    node: &Inherited,
    conf: &ResolvConf,
    defect: Defect,
    suffering: &[Server],
) -> Hypothesis {
    let is_unset = node.resolver.path.is_empty();
    let path = if is_unset {
        "kubelet's empty resolvConf"
    } else {
        &node.resolver.path
    };
    let (reason, flaw) = describe(defect);
    let victim = match suffering.first() {
        Some(server) => format!("{} fails because of that", server.name()),
        None => "a DNS pod that starts here would fail".to_owned(),
    };
    let mut finding = Hypothesis::new(
        reason,
        subject(node),
        format_args!("{path} {flaw}; {victim}"),
    )
    .breaks([Effect::Upstreams])
    .breaks(suffering.iter().flat_map(|&server| effects(node, server)))
    .depends_on(
        node.model
            .resolves_through_dead_cluster()
            .then_some(Effect::NodeLookups),
    )
    .on_node(
        setting(node).place(node.model.facts),
        if is_unset { "\"\"" } else { path },
    );
    for server in conf
        .nameservers
        .iter()
        .take(ResolvConf::MAX_NAMESERVERS)
        .filter(|server| server.line > 0)
    {
        let value = server
            .address
            .map_or("a nameserver that is no IP address".to_owned(), |address| {
                format!("nameserver {address}")
            });
        finding = finding.observed(format_args!("{path}:{}", server.line), value);
    }
    for line in conf.ignored_lines.iter().take(3) {
        finding = finding.observed(format_args!("{path}:{line}"), IGNORED_NAMESERVER);
    }
    if defect == Defect::WrongFamily {
        // Only a probe shows a second link.
        finding = finding
            .rests_on(&node.model.facts.probes)
            .observed_if("a pod address", node.pod_addresses().first());
    }
    for &server in suffering.iter().take(2) {
        finding = with_copy(finding, server);
    }
    finding.fix(repoint(node, suffering))
}

fn repoint(node: &Inherited, suffering: &[Server]) -> Fix {
    let recreate = steps::cluster::recreate(
        node.model.facts,
        suffering.iter().map(|server| server.pod()),
    );
    let usable = node
        .resolver
        .alternatives
        .iter()
        .find(|(_, conf)| conf.refused_line.is_none() && node.defect(conf, None).is_none());
    let Some((path, conf)) = usable else {
        let summary = "list upstream servers that pods can reach in /etc/pods-resolv.conf, and \
                       point kubelet at that file";
        // Pasted before that file is written, the commands would leave kubelet with none.
        let fix = setting(node)
            .fix(
                node.model.facts,
                summary,
                "/etc/pods-resolv.conf",
                &[],
                None,
            )
            .in_words();
        let summary = format!(
            "{}; then restart kubelet and recreate the DNS pods",
            fix.summary
        );
        return fix.reworded(summary);
    };
    let summary = format!(
        "point kubelet's resolvConf at {path}, which lists {}",
        list(conf.inherited())
    );
    setting(node).fix(node.model.facts, &summary, path, &recreate, None)
}

pub fn cluster_first(node: &Inherited, server: Server) -> Hypothesis {
    let message = format!(
        "{}'s pod has dnsPolicy: ClusterFirst, so its upstream is cluster DNS itself",
        server.name()
    );
    let patch = steps::cluster::patch_pod_spec(
        node.model.facts,
        server.pod(),
        serde_json::json!({"dnsPolicy": "Default"}),
    );
    let finding = Hypothesis::new(Reason::ResolverLoop, server.subject(), message)
        .breaks(effects(node, server))
        .in_cluster();
    with_copy(finding, server)
        .fix(Fix::new(Affects::Cluster, "set dnsPolicy: Default").run_all(patch))
}

pub fn stale(
    node: &Inherited,
    server: Server,
    copy: &ResolvConf,
    source: &ResolvConf,
    defect: Option<Defect>,
) -> Hypothesis {
    let (facts, path, now) = (
        node.model.facts,
        &node.resolver.path,
        list(source.inherited()),
    );
    let (broken, flaw) = match defect {
        Some(defect) => (effects(node, server), describe(defect).1),
        None => (
            old_upstreams(node, copy, source),
            format!("lists {}", list(copy.inherited())),
        ),
    };
    let message = format!(
        "{}'s copy of resolv.conf {flaw}, while {path} now lists {now}",
        server.name()
    );
    let fix = Fix::new(
        Affects::Pod,
        "recreate the pod; if the copy stays as it is, the pod's own dnsConfig sets it",
    )
    .run_all(
        node.kubelet
            .changed_since_start
            .as_ref()
            .map(|_| steps::units::restart_kubelet(facts)),
    )
    .run_all(steps::cluster::recreate(facts, [server.pod()]));
    with_copy(
        Hypothesis::new(Reason::ResolverStale, server.subject(), message)
            .harmless_if(defect.is_none())
            .breaks(broken)
            .on_node(path, now),
        server,
    )
    .fix(fix)
}

/// A pod that keeps an old upstream is harmless only until that upstream is gone.
fn old_upstreams(node: &Inherited, copy: &ResolvConf, source: &ResolvConf) -> Vec<Effect> {
    let failing = node.model.path.failing(Hop::Upstream);
    failing
        .filter(|target| {
            copy.inherited().contains(&target.address.ip())
                && !source.inherited().contains(&target.address.ip())
        })
        .map(Effect::of)
        .collect()
}

fn logged_loop(server: Server<'_>) -> Option<&String> {
    server
        .exited_with(|signal| signal == Signal::Loop)
        .map(|line| &line.text)
}

pub fn corefile_loop(server: Server, line: usize, address: IpAddr) -> Hypothesis {
    let message = format!(
        "the Corefile forwards to {address}, which leads back to {}",
        server.name()
    );
    Hypothesis::new(Reason::ResolverLoop, server.subject(), message)
        .in_cluster()
        .observed(
            format_args!("Corefile:{line}"),
            format_args!("forward to {address}"),
        )
        .observed_if("log", logged_loop(server))
        .fix(
            Fix::new(
                Affects::Cluster,
                "name the real upstream servers, or /etc/resolv.conf, in the Corefile's forward",
            )
            .run(steps::cluster::edit_corefile(server.pod())),
        )
}

pub fn upstream_loop(server: Server) -> Hypothesis {
    let message = format!(
        "an upstream of {} sends its queries back to it",
        server.name()
    );
    Hypothesis::new(Reason::ResolverLoop, server.subject(), message)
        .observed_if(
            "the pod's nameservers",
            server
                .dns
                .resolv_conf
                .get()
                .map(|copy| list(copy.inherited())),
        )
        .observed_if("log", logged_loop(server))
        .fix(Fix::new(
            Affects::Cluster,
            "make the upstream server stop forwarding to cluster DNS, or use another upstream",
        ))
}

fn describe(defect: Defect) -> (Reason, String) {
    match defect {
        Defect::Loop { address, .. } => (
            Reason::ResolverLoop,
            format!("has the nameserver {address}, so a DNS pod forwards queries to itself"),
        ),
        Defect::Empty => (Reason::ResolverEmpty, "has no nameserver".to_owned()),
        Defect::WrongFamily => (
            Reason::ResolverWrongFamily,
            "has no nameserver in the pods' address family".to_owned(),
        ),
    }
}

fn with_copy(finding: Hypothesis, server: Server) -> Hypothesis {
    let copy = server
        .dns
        .resolv_conf
        .get()
        .map(|copy| list(copy.inherited()));
    let forwards = matches!(server.container.corefile, Fact::Read(_))
        .then_some("forwards to /etc/resolv.conf");
    finding
        .observed_if(format_args!("the copy in {}", server.pod().name), copy)
        .observed_if("Corefile", forwards)
        .observed_if(
            "log",
            server
                .exited_with(|signal| matches!(signal, Signal::Loop | Signal::NoNameservers))
                .map(|line| &line.text),
        )
}

pub fn past_limits(path: &str, conf: &ResolvConf, message: String) -> Hypothesis {
    Hypothesis::new(Reason::ResolverLimitsExceeded, path, message)
        .on_node("the nameservers that pods get", list(conf.inherited()))
        .fix(Fix::new(
            Affects::Node,
            "put the entries that matter first, or remove the rest",
        ))
}

pub fn wildcard(path: &str, domain: &str) -> Hypothesis {
    let message = format!(
        "the search domain {domain} answers for every name, so a pod that asks for an outside \
         name can get its address"
    );
    Hypothesis::new(
        Reason::SearchDomainWildcard,
        format_args!("domain/{domain}"),
        message,
    )
    .on_node(path, format_args!("search {domain}"))
    .observed(
        format_args!("a made-up name under {domain}"),
        "has an address",
    )
    .fix(Fix::new(
        Affects::Node,
        format!("give kubelet a resolvConf without {domain}, restart it and recreate the pods"),
    ))
    .fix(Fix::new(
        Affects::Cluster,
        format!("remove the record *.{domain}"),
    ))
}
