//! Forwarding and bridge netfilter, now and after the next boot.

use super::{Cause, Context, Failure, worst};
use crate::{
    diagnose::{cni, commands, hops},
    facts::{
        BootSetting, Hop, IPV4_BRIDGE_FILTER, IPV4_FORWARDING, IPV6_BRIDGE_FILTER, IPV6_FORWARDING, Outcome, Sysctls,
        Unreadable,
    },
    report::{Affects, Finding, Fix, Reason, Severity},
    text::quote,
};

impl Context<'_> {
    fn has_pods(&self, ipv6: bool) -> bool {
        let pods = self.facts.pods.items().iter().filter(|pod| !pod.host_network);
        pods.flat_map(|pod| &pod.addresses).any(|address| address.is_ipv6() == ipv6)
    }

    /// Service addresses depend on bridge netfilter only where kube-proxy meets a bridge.
    fn needs_bridge_filter(&self) -> bool {
        self.facts.runs_kube_proxy() && cni::setup(self.facts).is_some_and(|setup| setup.bridge().is_some())
    }

    fn turned_off_at_boot(&self, key: &str) -> Option<&BootSetting> {
        self.sysctls.at_boot.get()?.get(key).filter(|setting| setting.value == 0)
    }

    /// Corrects the line that turns it off, unless that is a package's; then a later file overrides it.
    fn turn_on(&self, key: &str) -> Vec<String> {
        let mut commands = commands::set_sysctl(self.facts, key, 1);
        match self.sysctls.at_boot.get().and_then(|settings| settings.get(key)) {
            Some(setting) if setting.value != 0 => commands.truncate(1),
            Some(setting) if setting.file.starts_with("/etc/") => {
                let edit = format!(
                    "sed -i --follow-symlinks {} {}",
                    quote(format!("{}s/=[[:space:]]*0/= 1/", setting.line)),
                    quote(&setting.file)
                );
                commands[1] = commands::in_node(self.facts, edit);
            }
            _ => {}
        }
        commands
    }

    fn with_boot_line(&self, finding: Finding, key: &str) -> Finding {
        match self.turned_off_at_boot(key) {
            Some(setting) => {
                finding.observed(format_args!("{}:{}", setting.file, setting.line), format_args!("{key} = 0"))
            }
            None => finding,
        }
    }
}

pub fn forwarding<'f, 'a>(node: &Context, failures: &[&'f Failure<'a>]) -> Result<Vec<Cause<'f, 'a>>, Unreadable> {
    let mut causes = Vec::new();
    for (ipv6, global) in
        [(false, IPV4_FORWARDING), (true, IPV6_FORWARDING)].into_iter().filter(|&(ipv6, _)| node.has_pods(ipv6))
    {
        // Only what ends at the node, or crosses its bridge untranslated, needs no forwarding.
        let leaves = |failure: &&Failure| {
            let bridge_of = |address| {
                node.network
                    .link_to(address)
                    .filter(|link| link.kind.as_deref() == Some("bridge"))
                    .map(|link| link.index)
            };
            let is_bridged = |address| {
                failure.hop() == Hop::Endpoint
                    && bridge_of(address).is_some()
                    && bridge_of(address) == bridge_of(failure.source)
            };
            let stays = |&address: &std::net::IpAddr| node.network.is_local(address) || is_bridged(address);
            let destinations = failure.destinations(node);
            failure.target().is_ipv6() == ipv6
                && (destinations.is_empty() && failure.walk.is_none() || !destinations.iter().all(stays))
        };
        let explained: Vec<&Failure> = failures.iter().copied().filter(leaves).collect();
        // IPv4 forwards by the switch of the link that a packet comes in at: the pod's, and the reply's.
        let addresses =
            explained.iter().flat_map(|failure| failure.destinations(node).into_iter().chain([failure.source]));
        let links = addresses
            .filter_map(|address| node.network.link_to(address))
            .filter(|_| !ipv6)
            .map(|link| Sysctls::link_forwarding(&link.name));
        let link_is_off = links.into_iter().find(|key| node.sysctls.get(key).get() == Some(&0));
        let Some(key) = (node.sysctls.get(global).known()? == Some(&0)).then(|| global.to_owned()).or(link_is_off)
        else {
            continue;
        };
        let left_the_node = hops::targets(node.facts).iter().any(|target| {
            let from_own_network =
                target.success().and_then(|probe| hops::pod_of(node.facts, probe)).is_some_and(|pod| !pod.host_network);
            target.hop() == Hop::Upstream
                && target.address().is_ipv6() == ipv6
                && from_own_network
                && !node.network.is_local(target.address().ip())
        });
        if explained.is_empty() && left_the_node {
            continue;
        }
        let set_by =
            node.turned_off_at_boot(&key).map_or(String::new(), |setting| format!(", as {} sets it", setting.file));
        let message = format!("{key} is 0{set_by}, so no packet of a pod's leaves this node");
        let severity = if explained.is_empty() { Severity::failing_if(!ipv6) } else { worst(&explained) };
        let finding =
            Finding::new(Reason::ForwardingDisabled, severity, format_args!("sysctl/{key}"), message).observed(&key, 0);
        let fix = Fix::new(Affects::Node, "turn forwarding on, now and at boot").run_all(node.turn_on(&key));
        causes.push((node.with_boot_line(finding, &key).fix(fix), explained));
    }
    Ok(causes)
}

pub fn bridge_filter<'f, 'a>(node: &Context, failures: &'f [Failure<'a>]) -> Result<Vec<Cause<'f, 'a>>, Unreadable> {
    let mut causes = Vec::new();
    for (ipv6, key) in
        [(false, IPV4_BRIDGE_FILTER), (true, IPV6_BRIDGE_FILTER)].into_iter().filter(|&(ipv6, _)| node.has_pods(ipv6))
    {
        let value = node.sysctls.get(key).known()?;
        let on_a_bridge =
            |address| node.network.link_to(address).is_some_and(|link| link.kind.as_deref() == Some("bridge"));
        let misdirected = |failure: &&Failure| matches!(failure.probe.outcome, Outcome::WrongSource(source) if source.is_ipv6() == ipv6 && on_a_bridge(source.ip()));
        let seen = failures.iter().find(misdirected);
        let worked = hops::targets(node.facts).iter().any(|target| {
            let by_client = target
                .success()
                .and_then(|probe| hops::pod_of(node.facts, probe))
                .is_some_and(|pod| pod.dns_role.is_none());
            target.hop() == Hop::Service && by_client
        });
        let has_dns_pod = node.facts.dns_pods.items().iter().any(|dns| !dns.pod.host_network);
        // On a rootless node, the missing module is the rootless check's to report.
        let is_prerequisite = value.is_none() && node.facts.prerequisites.get().is_some();
        let would_break = node.needs_bridge_filter() && has_dns_pod && !worked && !is_prerequisite;
        if value == Some(&1) || (seen.is_none() && !would_break) {
            continue;
        }
        let state = if value.is_some() { format!("{key} is 0") } else { "br_netfilter is not loaded".to_owned() };
        let message =
            format!("{state}, so a pod that asks the DNS pod beside it gets the reply from the wrong address");
        let finding = Finding::new(
            Reason::BridgeNetfilterDisabled,
            Severity::failing_if(seen.is_some()),
            format_args!("sysctl/{key}"),
            message,
        )
        .observed(key, value.map_or("missing".to_owned(), u64::to_string))
        .observed_if(
            format_args!("a query to {}", seen.map_or(String::new(), |failure| failure.target().to_string())),
            seen.map(|failure| &failure.probe.outcome),
        );
        let load = if value.is_none() { commands::load_module("br_netfilter") } else { Vec::new() };
        let fix = Fix::new(Affects::Node, "pass bridged traffic through netfilter, now and at boot")
            .run_all(load)
            .run_all(node.turn_on(key));
        let explained = failures.iter().filter(|failure| seen.is_some() && failure.hop() == Hop::Service).collect();
        causes.push((node.with_boot_line(finding, key).fix(fix), explained));
    }
    Ok(causes)
}

/// A setting that no file mentions is left alone: the bridge plugin and kube-proxy turn on what they need.
pub fn at_reboot(node: &Context) -> Vec<Finding> {
    let mut findings = Vec::new();
    let bridged = node.needs_bridge_filter();
    let uses_ipv4 = node.has_pods(false) || !node.has_pods(true);
    let needed = [
        (IPV4_FORWARDING, uses_ipv4),
        (IPV6_FORWARDING, node.has_pods(true)),
        (IPV4_BRIDGE_FILTER, bridged && uses_ipv4),
        (IPV6_BRIDGE_FILTER, bridged && node.has_pods(true)),
    ];
    // The host's boot does not set the sysctls of a rootless node's own network.
    let boots_itself = !node.facts.placement.own_network || commands::has_own_systemd(node.facts);
    for (key, _) in
        needed.into_iter().filter(|&(key, needed)| needed && boots_itself && node.sysctls.get(key).get() == Some(&1))
    {
        let Some(setting) = node.turned_off_at_boot(key) else { continue };
        let message = format!("{key} is 1 now, and {} will set it to 0 at the next boot", setting.file);
        let finding = Finding::new(Reason::BreaksAtReboot, Severity::Warning, format_args!("sysctl/{key}"), message)
            .observed(key, 1);
        findings.push(
            node.with_boot_line(finding, key)
                .fix(Fix::new(Affects::Node, "keep it on at boot").run_all(node.turn_on(key).split_off(1))),
        );
    }
    // Docker loads the module itself, and so do the distributions that bring their own runtime.
    let is_loaded_at_start =
        node.network.link("docker0").is_some() || node.facts.distribution().layout().runtime.is_some();
    if bridged
        && node.sysctls.bridge_module_is_unlisted
        && !is_loaded_at_start
        && !node.facts.placement.own_pid_namespace
    {
        let message = "br_netfilter is loaded now, and no file loads it at the next boot";
        let finding = Finding::new(Reason::BreaksAtReboot, Severity::Warning, "module/br_netfilter", message)
            .observed("modules-load.d", "does not list it");
        findings.push(finding.fix(
            Fix::new(Affects::Node, "load it at boot").run_all(commands::load_module("br_netfilter").split_off(1)),
        ));
    }
    findings
}
