//! Says where a DNS pod, kube-proxy or the CNI's agent is stuck, in the words of whoever refused
//! it.

pub mod control_plane;
pub mod exit;
mod halt;
mod readiness;
mod refusal;
mod start;

use node53_facts::{
    ComponentKind, HealthKind, Hop, Lifecycle, Pod, RunAs,
    known::{
        components::provider_of_pod,
        dns::server_name,
        kubelet_errors::{failed_host_check, is_about_image},
    },
};

use super::commands;
use crate::{
    detectors::steps,
    hypothesis::{Domain, Effect, Hypothesis, Rank},
    model::{Model, lifecycle::Stall},
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    DnsPodNotStarting =>
        "A DNS pod on this node is stuck before its containers start: `FailedMount`, `FailedCreatePodSandBox`, `CreateContainerConfigError`, or kubelet has rejected it.",
        "The error comes from the pod's status and from kubelet's log. The volumes that it declares are compared with those on the disk.",
        "Create the missing ConfigMap, Secret or other object, or roll back the last change to the pod's spec.",
        "pod event": "MountVolume.SetUp failed for volume",
        "pod status": "CreateContainerConfigError";

    DnsImagePullFailed =>
        "A DNS pod on this node cannot pull its image: `ErrImagePull`, `ImagePullBackOff`, `InvalidImageName` or `ErrImageNeverPull`.",
        "The image and the runtime's error come from the pod's status and from kubelet's log.",
        "Correct the image's name, or let the node reach the registry.",
        "pod event": "Failed to pull image",
        "pod status": "ImagePullBackOff",
        "pod status": "ErrImagePull";

    DnsPodHung =>
        "A process in a DNS pod on this node is stopped, frozen or stuck on I/O.",
        "The process state and its cgroup's freezer state are read several times, and do not change.",
        "Resume the process with SIGCONT, thaw its cgroup, or fix the disk.";

    ApiAccessDenied =>
        "The API server rejects requests from a DNS pod or kube-proxy, or they reject its certificate: `is forbidden`, `Unauthorized` or `x509`.",
        "The error keeps repeating in the component's log. For a CoreDNS that is not ready, node53 also shakes hands with the API server from the pod's network, using the pod's CA, and asks the API server for its ServiceAccount's rights.",
        "Add the missing RBAC permission, renew the credentials or the certificate, or correct the clock.",
        "CoreDNS, kube-proxy": "is forbidden: User ... cannot list resource",
        "CoreDNS, kube-proxy": "x509: certificate has expired or is not yet valid",
        "CoreDNS, kube-proxy": "x509: certificate signed by unknown authority";

    DnsPodCrashing =>
        "A container of a DNS pod keeps exiting: `CrashLoopBackOff`.",
        "The exit code comes from the runtime, the last error from the container's log, and seccomp, AppArmor and SELinux denials from the audit log. The liveness probe is repeated, or compared with the Corefile.",
        "If the report names a cause, fix that. Otherwise start from the quoted log line or exit reason.",
        "pod status": "CrashLoopBackOff",
        "pod event": "Back-off restarting failed container",
        "CoreDNS": "Error during parsing: Unknown directive";

    DnsPodNotReady =>
        "A DNS pod on this node runs, and is not ready: `Readiness probe failed`.",
        "kubelet's readiness probe is repeated from the node. If the port is closed, it is compared with the Corefile. If the probe times out, the firewall rules are checked.",
        "Use the same port in the probe and the Corefile, or fix the plugin that the log says it is waiting on.",
        "pod event": "Readiness probe failed: HTTP probe failed with statuscode: 503",
        "CoreDNS": "plugin/ready: Still waiting on",
        "CoreDNS": "plugin/ready: Plugins not ready";

    KubeProxyFailing =>
        "kube-proxy does not work on this node, so its rules will go stale.",
        "Its pod or systemd unit is checked for start errors, crashes and hangs. If a Service already fails because of it, the error appears under `ServiceRulesMissing` instead.",
        "Fix the cause in the quoted error.",
        "kube-proxy": "Failed to execute iptables-restore";

    CniAgentFailing =>
        "The CNI's agent does not work on this node, so its routes and rules will go stale.",
        "Its pod or systemd unit is checked for start errors, crashes and hangs. If a route, file or rule is already missing because of it, the error appears in that finding instead.",
        "Fix the cause in the quoted error.",
        "flannel": "Error registering network: failed to acquire lease";
}

/// What is wrong with one pod or unit. It becomes a finding, or part of the finding that it
/// explains.
pub struct Account {
    message: String,
    domain: Domain,
    /// Its own words show the cause, so nothing else is taken to explain it.
    names_cause: bool,
    evidence: Vec<Evidence>,
    fixes: Vec<Fix>,
}

impl Account {
    fn new(domain: Domain, message: String) -> Self {
        Self {
            message,
            domain,
            names_cause: false,
            evidence: Vec::new(),
            fixes: Vec::new(),
        }
    }

    fn observed(mut self, source: impl std::fmt::Display, value: impl std::fmt::Display) -> Self {
        self.evidence.push(Evidence::observed(source, value));
        self
    }

    fn fixes(mut self, fixes: impl IntoIterator<Item = Fix>) -> Self {
        self.fixes.extend(fixes);
        // Unless the spec is known to be at fault, what touches every node comes last.
        self.fixes
            .sort_by_key(|fix| fix.risk.is_some() && self.domain != Domain::Cluster);
        self
    }
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    model
        .lifecycles()
        .filter_map(|lifecycle| of_lifecycle(model, lifecycle))
        .collect()
}

fn of_lifecycle(model: &Model, lifecycle: &Lifecycle) -> Option<Hypothesis> {
    let stall = model.stall(lifecycle)?;
    let reason = reason_of(model, lifecycle, &stall)?;
    let account = account(model, lifecycle, &stall);
    let found = Hypothesis::new(reason, subject(lifecycle), account.message)
        .in_domain(account.domain)
        .with_evidence(account.evidence)
        .fixes(account.fixes);
    let found = match lifecycle.pod().filter(|_| lifecycle.kind.serves_dns()) {
        Some(pod) => found.breaks(Effect::of_dns_pod(model, pod)),
        None if reason == Reason::ApiAccessDenied => {
            found.breaks([Effect::Component(lifecycle.kind)])
        }
        // The finding about the work that it has not done quotes its error.
        None => found
            .breaks([Effect::Component(lifecycle.kind)])
            .ranked(Rank::Fallback),
    };
    Some(
        if account.names_cause || account.domain == Domain::Cluster {
            found
        } else {
            found.depends_on(dependencies(lifecycle, &stall))
        },
    )
}

/// What a pod needs in order to get past this stage.
fn dependencies(lifecycle: &Lifecycle, stall: &Stall) -> Vec<Effect> {
    let Some(pod) = lifecycle.pod().filter(|_| lifecycle.kind.serves_dns()) else {
        return Effect::POD_HOSTS.to_vec();
    };
    match stall {
        Stall::Refused(..) | Stall::Halted(..) => Vec::new(),
        Stall::Waiting { reason, .. } if is_about_image(reason) => {
            [&[Effect::NodeLookups], &Effect::POD_HOSTS[..]].concat()
        }
        Stall::Rejected(_) | Stall::Volumes(_) | Stall::Sandbox(_) | Stall::Waiting { .. } => {
            vec![Effect::NewPods]
        }
        Stall::Exited(..) | Stall::Unready(_) => {
            let own = [
                Effect::DnsPod(pod.uid.clone()),
                Effect::Hop(Hop::Health),
                Effect::Hop(Hop::Api),
                Effect::Component(ComponentKind::ControlPlane),
            ];
            own.into_iter().chain(Effect::POD_HOSTS).collect()
        }
    }
}

/// `None` where it is no finding by itself.
fn reason_of(model: &Model, lifecycle: &Lifecycle, stall: &Stall) -> Option<Reason> {
    let has_no_agent = model
        .facts
        .cni
        .get()
        .is_some_and(|cni| cni.agents.lacks(|_| true));
    Some(match (lifecycle.kind, stall) {
        (ComponentKind::Kubelet | ComponentKind::Runtime | ComponentKind::ControlPlane, _) => {
            return None;
        }
        (ComponentKind::NodeCache, _) if lifecycle.pod().is_none() => return None,
        (ComponentKind::CniAgent, Stall::Halted(..)) => Reason::CniAgentFailing,
        // An agent can be unready over one peer, and be refused what it can do without.
        (ComponentKind::CniAgent, Stall::Unready(_) | Stall::Refused(..)) => return None,
        (ComponentKind::CniAgent, _) => has_no_agent.then_some(Reason::CniAgentFailing)?,
        (_, Stall::Refused(..)) => Reason::ApiAccessDenied,
        (ComponentKind::KubeProxy, Stall::Unready(_)) => return None,
        (ComponentKind::KubeProxy, _) => Reason::KubeProxyFailing,
        (_, Stall::Waiting { reason, .. }) if is_about_image(reason) => Reason::DnsImagePullFailed,
        (_, Stall::Rejected(_) | Stall::Volumes(_) | Stall::Sandbox(_) | Stall::Waiting { .. }) => {
            Reason::DnsPodNotStarting
        }

        (_, Stall::Exited(..)) => Reason::DnsPodCrashing,
        (_, Stall::Halted(..)) => Reason::DnsPodHung,
        (_, Stall::Unready(unready)) => match unready.check() {
            Some(check)
                if check.check.kind == HealthKind::Liveness && check.program.previous.is_some() =>
            {
                Reason::DnsPodCrashing
            }
            _ => Reason::DnsPodNotReady,
        },
    })
}

fn account(model: &Model, lifecycle: &Lifecycle, stall: &Stall) -> Account {
    match stall {
        Stall::Rejected(why) => start::rejected(model, lifecycle, why),
        Stall::Volumes(volumes) => start::volumes(model, lifecycle, volumes),
        Stall::Sandbox(error) => start::sandbox(model, lifecycle, *error),
        Stall::Waiting {
            container,
            reason,
            error,
        } if is_about_image(reason) => start::image(model, lifecycle, container, reason, error),
        Stall::Waiting {
            container,
            reason,
            error,
        } => start::container(model, lifecycle, container, reason, error),
        Stall::Refused(program, kind, line) => {
            refusal::word(model, lifecycle, program, kind, *line)
        }
        Stall::Exited(program, run) => exit::word(model, lifecycle, program, run),
        Stall::Halted(program, halted) => halt::word(model, lifecycle, program, halted),
        Stall::Unready(unready) => readiness::word(model, lifecycle, unready),
    }
}

/// Puts a component's own error into a hypothesis about the work that it has not done. Only that
/// error tells a fault of this node from one that a DaemonSet has on every node.
pub(super) fn with_error_of(model: &Model, kind: ComponentKind, symptom: Hypothesis) -> Hypothesis {
    let mut symptom = symptom.depends_on([Effect::Component(kind)]);
    if matches!(kind, ComponentKind::KubeProxy | ComponentKind::CniAgent) {
        symptom = symptom
            .rests_on(&model.facts.pods)
            .rests_on(&model.facts.lifecycles);
    }
    for lifecycle in model
        .lifecycles()
        .filter(|lifecycle| lifecycle.kind == kind)
    {
        symptom = match model.stall(lifecycle) {
            Some(Stall::Refused(..)) if kind == ComponentKind::KubeProxy => symptom,
            None | Some(Stall::Unready(_)) => {
                symptom.with_evidence(current_errors(model, lifecycle))
            }
            // The hypothesis has named the cause already.
            Some(stall)
                if kind == ComponentKind::Kubelet
                    && model.kubelet_error().and_then(failed_host_check).is_some() =>
            {
                symptom.with_evidence(account(model, lifecycle, &stall).evidence)
            }
            Some(stall) => absorb(model, lifecycle, &stall, symptom),
        };
    }
    symptom
}

fn absorb(
    model: &Model,
    lifecycle: &Lifecycle,
    stall: &Stall,
    mut symptom: Hypothesis,
) -> Hypothesis {
    let account = account(model, lifecycle, stall);
    symptom.message = format!("{}; {}", symptom.message, account.message);
    match (stall, lifecycle.pod(), symptom.fixes.first_mut()) {
        // Starting a unit again is still the first thing to try.
        (Stall::Exited(program, _), None, Some(fix)) if program.restarts >= 2 => {
            *fix = fix.clone().reworded(format!(
                "correct what its error names, since restarts have not helped; then {}",
                fix.summary
            ));
        }
        (Stall::Exited(..), None, _) => {}
        _ => {
            let listing = commands::pods_on_this_node(model.facts);
            symptom.fixes.retain(|fix| !fix.commands.contains(&listing));
            symptom.fixes.splice(..0, account.fixes);
            if account.domain != Domain::Unknown {
                symptom.domain = account.domain;
            }
        }
    }
    symptom
        .with_evidence(account.evidence)
        .breaks([Effect::Component(lifecycle.kind)])
}

fn current_errors(model: &Model, lifecycle: &Lifecycle) -> Vec<Evidence> {
    let running = lifecycle
        .programs
        .iter()
        .filter(|program| program.latest.exit.is_none());
    let lines =
        running.filter_map(|program| Some((program, program.latest.log.get()?.last.as_ref()?)));
    lines
        .filter(|(_, line)| {
            model
                .facts
                .booted_at
                .is_none_or(|booted| line.last_at >= booted)
        })
        .map(|(program, line)| {
            Evidence::observed(
                format_args!("the log of {}", name(model, lifecycle, &program.name)),
                &line.text,
            )
        })
        .collect()
}

fn subject(lifecycle: &Lifecycle) -> String {
    match &lifecycle.host {
        RunAs::Pod(pod) => format!("pod/{}", pod.full_name()),
        RunAs::Unit(unit) => format!("unit/{}", unit.name),
    }
}

/// The pod or the unit as a whole.
pub(super) fn title(lifecycle: &Lifecycle) -> String {
    match (lifecycle.kind, &lifecycle.host) {
        (_, RunAs::Unit(unit)) => unit.name.trim_end_matches(".service").to_owned(),
        (ComponentKind::ClusterDns, _) => "the DNS pod".to_owned(),
        (ComponentKind::NodeCache, _) => "NodeLocal DNSCache's pod".to_owned(),
        (ComponentKind::KubeProxy, _) => "kube-proxy's pod".to_owned(),
        (ComponentKind::ControlPlane, RunAs::Pod(pod)) => format!("the static pod {}", pod.name),
        (_, RunAs::Pod(pod)) => provider_of_pod(&pod.name)
            .map_or("the CNI agent's pod".to_owned(), |name| {
                format!("{name}'s pod")
            }),
    }
}

/// One of its programs.
fn name(model: &Model, lifecycle: &Lifecycle, container: &str) -> String {
    match model.server_in(lifecycle, container) {
        Some(server) => server_name(server.container.kind).to_owned(),
        None if lifecycle.pod().is_none()
            || ["kube-proxy", "kube-apiserver", "etcd"].contains(&container) =>
        {
            container.to_owned()
        }
        None => format!("the container {container} of {}", title(lifecycle)),
    }
}

/// Makes it start anew, on this node alone.
pub(super) fn restart(model: &Model, lifecycle: &Lifecycle) -> Fix {
    match &lifecycle.host {
        RunAs::Pod(pod) => Fix::new(
            Affects::Pod,
            format!("recreate {} on this node", title(lifecycle)),
        )
        .run_all(steps::cluster::recreate(model.facts, [pod])),
        RunAs::Unit(unit) => Fix::new(Affects::Node, format!("restart {}", title(lifecycle)))
            .run_all(steps::units::enable(model.facts, unit))
            .run(steps::units::restart(model.facts, unit)),
    }
}

/// Restarts the CNI's agent here, or finds it.
pub(super) fn restart_cni_agent(model: &Model, why: &str) -> Fix {
    match model
        .lifecycles()
        .find(|lifecycle| lifecycle.kind == ComponentKind::CniAgent)
    {
        Some(agent) => {
            let fix = restart(model, agent);
            fix.clone().reworded(format!("{}, {why}", fix.summary))
        }
        None if model.has_built_in_flannel() => Fix::new(
            Affects::Node,
            format!("restart k3s, and with it flannel, {why}"),
        )
        .run(steps::units::restart_kubelet(model.facts)),
        None => Fix::new(
            Affects::Node,
            format!("restart the CNI's agent on this node, {why}"),
        )
        .read(commands::pods_on_this_node(model.facts)),
    }
}

fn roll_back(model: &Model, pod: &Pod) -> Option<Fix> {
    let owner = steps::cluster::Object::owner_of(model.facts, pod)?;
    let fix = Fix::new(
        Affects::Cluster,
        format!(
            "if the last change to the {} brought this, take it back",
            owner.target()
        ),
    );
    Some(
        fix.run(owner.roll_back(pod))
            .risk("It takes back all of that change, on every node."),
    )
}
