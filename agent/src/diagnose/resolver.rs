//! Is the resolv.conf that pods inherit usable?

use std::net::IpAddr;

use super::{
    Notes, Outcome, Verdict, cni, commands,
    dns_pods::{self, Server, forwards_to_resolv_conf},
    kubelet_setting::KubeletSetting,
};
use crate::{
    facts::{
        DnsRole, Fact, Facts, Hop, Kubelet, Nameserver, Probe, ResolvConf, Resolver, Signal, Unreadable, Upstream,
    },
    report::{Affects, Finding, Fix, Reason, Scope, Severity},
    text::list,
};

/// Kubernetes allows 32 domains in 2,048 characters, and adds three of its own.
const SEARCH_DOMAINS: usize = 29;
const SEARCH_CHARACTERS: usize = 1_950;

#[derive(Clone, Copy, PartialEq)]
enum Defect {
    /// `every` is false when another nameserver would work.
    Loop {
        address: IpAddr,
        every: bool,
    },
    Empty,
    WrongFamily,
}

struct Node<'a> {
    facts: &'a Facts,
    kubelet: &'a Kubelet,
    resolver: &'a Resolver,
}

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Outcome {
    let never_read = || Unreadable::new("kubelet's resolver file", "it was not collected");
    let node = Node {
        facts,
        kubelet: facts.kubelet.known()?.ok_or_else(never_read)?,
        resolver: facts.resolver.known()?.ok_or_else(never_read)?,
    };
    notes.optional("the DNS pods' copies", &facts.dns_pods);
    for server in dns_pods::servers(facts) {
        notes.optional(&format!("the Corefile of {}", server.pod().name), &server.container.corefile);
        notes.optional(&format!("the resolv.conf of {}", server.pod().name), &server.dns.resolv_conf);
    }
    if let Some(file) = &node.kubelet.changed_since_start {
        notes.unverified(format!("whether kubelet uses {file} as it is now: it changed after kubelet started"));
    }
    // With `resolvConf: ""`, kubelet hands out the loopback address.
    let none = ResolvConf {
        nameservers: vec![Nameserver { line: 0, address: Some([127, 0, 0, 1].into()) }],
        ..ResolvConf::default()
    };
    let path = &node.resolver.path;
    let Some(conf) = (if path.is_empty() { Some(&none) } else { node.resolver.file.known()? }) else {
        notes.add(node.unusable(
            Reason::ResolverFileMissing,
            format!("kubelet's resolver file {path} does not exist, so it can start no pod"),
        ));
        return Ok(Verdict::Verified(format!("{path} does not exist")));
    };
    if let Some(line) = conf.refused_line {
        let message = format!(
            "kubelet refuses {path}, whose line {line} says nameserver without an address, so it can start no pod"
        );
        notes.add(node.unusable(Reason::ResolverFileInvalid, message));
    }
    let mut summary = format!("{path}: {}", list(conf.inherited()));
    match node.defect(conf, None) {
        Some(_) if node.no_server_uses_it() => summary += ", which the Corefile does not use",
        Some(defect) => notes.add(node.source_finding(conf, defect)),
        None => dns_pods::servers(facts)
            .filter_map(|server| node.stale(server, conf))
            .for_each(|finding| notes.add(finding)),
    }
    if notes.findings.iter().all(|finding| finding.severity != Severity::Failing) {
        dns_pods::servers(facts).filter_map(|server| node.other_loop(server)).for_each(|finding| notes.add(finding));
    }
    notes.add_all(limits(path, conf));
    notes.add_all(facts.probes.items().iter().filter_map(|probe| wildcard(path, probe)));
    if notes.findings.iter().any(|finding| finding.severity == Severity::Warning) {
        // Whether it is more than a warning depends on the pods.
        facts.dns_pods.known()?;
    }
    Ok(Verdict::Verified(summary))
}

impl Node<'_> {
    fn subject(&self) -> String {
        if self.resolver.path.is_empty() { "kubelet".to_owned() } else { self.resolver.path.clone() }
    }

    fn setting(&self) -> KubeletSetting<'_> {
        let setting = &self.kubelet.resolv_conf;
        let old = self.kubelet.relative_resolv_conf.as_ref().unwrap_or(&setting.value);
        KubeletSetting { key: "resolvConf", flag: "resolv-conf", origin: &setting.origin, old }
    }

    /// Whether a query to `address` comes back to the server, or to an ordinary DNS pod if none is given.
    fn leads_back(&self, address: IpAddr, server: Option<Server>) -> bool {
        let address = address.to_canonical();
        let is_local = address.is_loopback() || address.is_unspecified();
        match server.filter(|server| server.pod().host_network) {
            Some(server) => server
                .container
                .listeners
                .iter()
                .any(|own| own.port == 53 && own.address.map_or(is_local, |own| own == address)),
            None => is_local || self.kubelet.cluster_dns.value.contains(&address),
        }
    }

    /// The addresses that pods here have or would get.
    fn pod_addresses(&self) -> Vec<IpAddr> {
        let pods = self
            .facts
            .pods
            .items()
            .iter()
            .filter(|pod| !pod.host_network)
            .flat_map(|pod| pod.addresses.iter().copied());
        let configured = cni::setup(self.facts).map(|setup| setup.subnets()).unwrap_or_default();
        let assigned = self.facts.cluster.node.get().into_iter().flat_map(|node| &node.pod_ranges);
        pods.chain(configured.iter().chain(assigned).map(|subnet| subnet.addr())).collect()
    }

    fn defect(&self, conf: &ResolvConf, server: Option<Server>) -> Option<Defect> {
        let (looping, others): (Vec<IpAddr>, Vec<IpAddr>) =
            conf.inherited().into_iter().partition(|&address| self.leads_back(address, server));
        let own = server.map_or_else(
            || self.pod_addresses(),
            |server| if server.pod().host_network { Vec::new() } else { server.pod().addresses.clone() },
        );
        let reachable = |address: &IpAddr| {
            own.is_empty() || own.iter().any(|own| own.is_ipv4() == address.to_canonical().is_ipv4())
        };
        let usable = others.iter().any(reachable);
        match looping.first() {
            Some(&address) => Some(Defect::Loop { address, every: !usable }),
            None if others.is_empty() => Some(Defect::Empty),
            None => (!usable).then_some(Defect::WrongFamily),
        }
    }

    /// A sound copy that differs from a file that has not changed since the pod was made is the pod's `dnsConfig`.
    fn has_own_nameservers(&self, server: Server) -> bool {
        let kubelet_started = self.facts.kubelet_process.get().and_then(|kubelet| kubelet.started_at);
        let is_newer = [self.resolver.changed_at, kubelet_started]
            .iter()
            .all(|at| at.is_some_and(|at| at < server.pod().created_at));
        let differs =
            |copy: &ResolvConf| self.resolver.file.get().is_some_and(|file| file.inherited() != copy.inherited());
        is_newer
            && self.kubelet.changed_since_start.is_none()
            && server
                .dns
                .resolv_conf
                .get()
                .is_some_and(|copy| differs(copy) && self.defect(copy, Some(server)).is_none())
    }

    /// True only when Corefiles are in sight and none of them forwards to the file.
    fn no_server_uses_it(&self) -> bool {
        let elsewhere = self.facts.cluster.corefile.get().filter(|_| self.facts.dns_pods.items().is_empty());
        let running = dns_pods::servers(self.facts)
            .map(|server| if self.has_own_nameservers(server) { Some(false) } else { server.uses_resolv_conf() });
        let uses: Vec<_> =
            running.chain(self.facts.waiting_dns_pods.iter().chain(elsewhere).map(forwards_to_resolv_conf)).collect();
        !uses.is_empty() && uses.iter().all(|uses| *uses == Some(false))
    }

    /// What is wrong with the server's own copy, if that breaks it now.
    fn suffers(&self, server: Server) -> Option<Defect> {
        let died_of_it = server.died_saying(|signal| matches!(signal, Signal::Loop | Signal::NoNameservers)).is_some();
        let uses_it = server.uses_resolv_conf().unwrap_or(died_of_it);
        let defect = self.defect(server.dns.resolv_conf.get().filter(|_| uses_it)?, Some(server))?;
        (died_of_it || !matches!(defect, Defect::Loop { every: false, .. })).then_some(defect)
    }

    fn unusable(&self, reason: Reason, message: String) -> Finding {
        // kubelet may not have read its setting yet; a pod that is stuck shows that it has.
        let in_force = self.kubelet.changed_since_start.is_none();
        let has_dns_pod =
            (in_force && !self.facts.dns_pods.items().is_empty()) || !self.facts.waiting_dns_pods.is_empty();
        let message = if in_force || has_dns_pod { message } else { format!("{message} once it restarts") };
        Finding::new(reason, Severity::failing_if(has_dns_pod), self.subject(), message)
            .observed(self.setting().place(self.facts), &self.resolver.path)
            .fixes(self.repoint(&[]))
    }

    fn source_finding(&self, conf: &ResolvConf, defect: Defect) -> Finding {
        let path = if self.resolver.path.is_empty() { "kubelet's empty resolvConf" } else { &self.resolver.path };
        let suffering: Vec<Server> =
            dns_pods::servers(self.facts).filter(|&server| self.suffers(server).is_some()).collect();
        let (reason, flaw) = describe(defect);
        let victim = suffering.first().map_or("a DNS pod that starts here would fail".to_owned(), |server| {
            format!("{} fails on it", server.name())
        });
        let mut finding = Finding::new(
            reason,
            Severity::failing_if(!suffering.is_empty()),
            self.subject(),
            format_args!("{path} {flaw}: {victim}"),
        )
        .observed(self.setting().place(self.facts), if self.resolver.path.is_empty() { "\"\"" } else { path });
        for server in conf.nameservers.iter().take(ResolvConf::MAX_NAMESERVERS).filter(|server| server.line > 0) {
            let value = server
                .address
                .map_or("a nameserver that is no IP address".to_owned(), |address| format!("nameserver {address}"));
            finding = finding.observed(format_args!("{path}:{}", server.line), value);
        }
        for line in conf.ignored_lines.iter().take(3) {
            finding = finding.observed(format_args!("{path}:{line}"), super::remarks::IGNORED_NAMESERVER);
        }
        if defect == Defect::WrongFamily {
            finding = finding.observed_if("a pod address", self.pod_addresses().first());
        }
        suffering
            .iter()
            .take(2)
            .fold(finding, |finding, &server| with_copy(finding, server))
            .fixes(self.repoint(&suffering))
    }

    fn repoint(&self, suffering: &[Server]) -> Vec<Fix> {
        let recreate = commands::recreate(self.facts, suffering.iter().map(|server| server.pod()));
        let usable = self
            .resolver
            .alternatives
            .iter()
            .find(|(_, conf)| conf.refused_line.is_none() && self.defect(conf, None).is_none());
        let Some((path, conf)) = usable else {
            let summary =
                "list upstream servers that pods can reach in /etc/pods-resolv.conf, and point kubelet at that file";
            // Pasted before that file is written, the commands would leave kubelet with none.
            let fixes = self.setting().fixes(self.facts, summary, "/etc/pods-resolv.conf", &[], None);
            let in_words = |fix: Fix| {
                Fix::new(fix.affects, format_args!("{}; then restart kubelet and recreate the DNS pods", fix.summary))
            };
            return fixes.into_iter().take(1).map(in_words).collect();
        };
        let summary = format!("point kubelet's resolvConf at {path}, which lists {}", list(conf.inherited()));
        self.setting().fixes(self.facts, &summary, path, &recreate, None)
    }

    fn stale(&self, server: Server, source: &ResolvConf) -> Option<Finding> {
        let (path, copy) = (&self.resolver.path, server.dns.resolv_conf.get()?);
        if copy.inherited() == source.inherited() || self.has_own_nameservers(server) {
            return None;
        }
        if self.suffers(server).is_some()
            && copy.inherited() == self.kubelet.cluster_dns.value
            && !copy.inherited().is_empty()
        {
            let message =
                format!("{}'s pod has dnsPolicy: ClusterFirst, so its upstream is cluster DNS itself", server.name());
            let patch = commands::patch_pod_spec(server.pod(), serde_json::json!({"dnsPolicy": "Default"}));
            let finding =
                Finding::new(Reason::ResolverLoop, Severity::Failing, dns_pods::subject(server.pod()), message);
            return Some(
                with_copy(finding.scope(Scope::Cluster), server)
                    .fix(Fix::new(Affects::Cluster, "set dnsPolicy: Default").run_all(patch)),
            );
        }
        let (severity, flaw) = match self.suffers(server) {
            Some(defect) => (Severity::Failing, describe(defect).1),
            None if server.uses_resolv_conf() == Some(true) => {
                (Severity::Info, format!("lists {}", list(copy.inherited())))
            }
            None => return None,
        };
        let message = format!(
            "{}'s copy of resolv.conf {flaw}, while {path} now lists {}",
            server.name(),
            list(source.inherited())
        );
        let fix =
            Fix::new(Affects::Pod, "recreate the pod; if the copy stays as it is, the pod's own dnsConfig sets it")
                .run_all(self.kubelet.changed_since_start.as_ref().map(|_| commands::restart_kubelet(self.facts)))
                .run_all(commands::recreate(self.facts, [server.pod()]));
        let finding = Finding::new(Reason::ResolverStale, severity, dns_pods::subject(server.pod()), message);
        Some(with_copy(finding.observed(path, list(source.inherited())), server).fix(fix))
    }

    /// A loop that the resolver files do not explain.
    fn other_loop(&self, server: Server) -> Option<Finding> {
        let logged = server.died_saying(|signal| signal == Signal::Loop);
        let to_itself =
            server.container.forwards().filter(|forward| forward.zone == "." || logged.is_some()).find_map(|forward| {
                let back = |upstream: &Upstream| match *upstream {
                    Upstream::Address(address, 53) if self.leads_back(address, Some(server)) => Some(address),
                    _ => None,
                };
                let is_certain = logged.is_some() || forward.to.iter().all(|upstream| back(upstream).is_some());
                Some((forward.line, forward.to.iter().find_map(back).filter(|_| is_certain)?))
            });
        let finding = |message: String| {
            Finding::new(Reason::ResolverLoop, Severity::Failing, dns_pods::subject(server.pod()), message)
        };
        let finding = match to_itself.filter(|_| server.pod().dns_role == Some(DnsRole::Cluster)) {
            Some((line, address)) => {
                finding(format!("the Corefile forwards to {address}, which leads back to {}", server.name()))
                    .scope(Scope::Cluster)
                    .observed(format_args!("Corefile:{line}"), format_args!("forward to {address}"))
                    .fix(Fix::new(
                        Affects::Cluster,
                        "name the real upstream servers, or /etc/resolv.conf, in the Corefile's forward",
                    ))
            }
            None if logged.is_none() => return None,
            None => finding(format!("an upstream of {} sends its queries back to it", server.name()))
                .scope(Scope::Undetermined)
                .observed_if("the pod's nameservers", server.dns.resolv_conf.get().map(|copy| list(copy.inherited())))
                .fix(Fix::new(
                    Affects::Cluster,
                    "make the upstream server stop forwarding to cluster DNS, or use another upstream",
                )),
        };
        Some(finding.observed_if("log", logged.map(|line| &line.text)))
    }
}

fn describe(defect: Defect) -> (Reason, String) {
    match defect {
        Defect::Loop { address, .. } => {
            (Reason::ResolverLoop, format!("names {address}, which leads a DNS pod back to itself"))
        }
        Defect::Empty => (Reason::ResolverEmpty, "has no nameserver".to_owned()),
        Defect::WrongFamily => {
            (Reason::ResolverWrongFamily, "has no nameserver in the pods' address family".to_owned())
        }
    }
}

fn with_copy(finding: Finding, server: Server) -> Finding {
    let copy = server.dns.resolv_conf.get().map(|copy| list(copy.inherited()));
    let forwards = matches!(server.container.corefile, Fact::Read(_)).then_some("forwards to /etc/resolv.conf");
    finding
        .observed_if(format_args!("the copy in {}", server.pod().name), copy)
        .observed_if("Corefile", forwards)
        .observed_if(
            "log",
            server.died_saying(|signal| matches!(signal, Signal::Loop | Signal::NoNameservers)).map(|line| &line.text),
        )
}

fn limits(path: &str, conf: &ResolvConf) -> Option<Finding> {
    let characters: usize = conf.search.iter().map(|domain| domain.len() + 1).sum();
    let (severity, message) = if conf.search.len() > SEARCH_DOMAINS || characters > SEARCH_CHARACTERS {
        (
            Severity::Warning,
            format!(
                "{path} has {} search domains in {characters} characters, and pods lose the last of them",
                conf.search.len()
            ),
        )
    } else if conf.nameservers.len() > ResolvConf::MAX_NAMESERVERS {
        (Severity::Info, format!("{path} has {} nameservers, and pods get the first three", conf.nameservers.len()))
    } else {
        return None;
    };
    let finding = Finding::new(Reason::ResolverLimitsExceeded, severity, path, message);
    Some(
        finding
            .observed("the nameservers that pods get", list(conf.inherited()))
            .fix(Fix::new(Affects::Node, "put the entries that matter first, or remove the rest")),
    )
}

fn wildcard(path: &str, probe: &Probe) -> Option<Finding> {
    let domain = &probe.question.name;
    let has_address = matches!(probe.outcome, crate::facts::Outcome::Answered { code: 0, records: 1.. });
    (probe.question.hop == Hop::Wildcard && has_address).then(|| {
        let message = format!("the search domain {domain} answers for every name, so a pod that asks for an outside name can get its address");
        Finding::new(Reason::SearchDomainWildcard, Severity::Warning, format_args!("domain/{domain}"), message)
            .observed(path, format_args!("search {domain}"))
            .observed(format_args!("a made-up name under {domain}"), "has an address")
            .fix(Fix::new(Affects::Node, format!("give kubelet a resolvConf without {domain}, restart it and recreate the pods")))
            .fix(Fix::new(Affects::Cluster, format!("remove the record *.{domain}")))
    })
}
