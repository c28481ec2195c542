//! Probes that a CNI's own programs have dropped. The program is the enforcer, and never the fault.

use node53_facts::{
    AgentState, ComponentKind, DropCause,
    known::enforcers::{Enforcer, VerdictCommand},
    text::{list, quote},
};

use super::failure::{self, Failure, matching};
use crate::{
    detectors::{
        commands,
        lifecycle::{restart_cni_agent, with_error_of},
        trace_words,
    },
    hypothesis::{Hypothesis, Rank},
    model::{
        Model,
        trace::{Denial, Enforcement},
    },
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    NetworkPolicyDenies =>
        "A network policy blocks the way to DNS: on egress from pods, on ingress to the DNS pods, or on their own egress.",
        "A probe is dropped by Cilium's or Calico's eBPF program, and their counter of policy drops rises. `why --kubeconfig` evaluates the policies of both namespaces.",
        "Add the rule that `why` prints, or change the policy that it names.",
        "cilium monitor": "drop (Policy denied)";
    DataPlaneDrops =>
        "The CNI's own eBPF program drops pods' packets, or hands their queries to a DNS proxy that is down.",
        "A lost probe ends in that program. The data plane's drop counters and its agent say why, where node53 can read them.",
        "Restart the CNI's agent on this node, or run the command that shows its verdict. Never remove its program.",
        "cilium monitor": "drop (Missed tail call)";
}

pub fn detect<'m>(model: &'m Model<'m>) -> Vec<Hypothesis> {
    among(model, &failure::stopped(model))
}

/// One for the policies, and one for the data plane's own faults.
pub fn among(model: &Model, failures: &[Failure]) -> Vec<Hypothesis> {
    let Some(enforcer) = model.data_plane.enforcer else {
        return Vec::new();
    };
    let denied = matching(failures, |failure| denial(failure).is_some());
    let mut dropped = matching(failures, is_dropped);
    dropped.sort_by_key(|failure| !failure.blames_node());
    [
        by_policy(model, enforcer, &denied),
        by_fault(model, enforcer, &dropped),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn denial<'m>(failure: &Failure<'m>) -> Option<Denial<'m>> {
    match failure.traced()?.enforcement? {
        Enforcement::Policy(denial) => Some(denial),
        _ => None,
    }
}

/// A Service with no backend is a fault of the Service table. An unexplained drop that looks just
/// like a tenant's own policy is left to the symptom.
fn is_dropped(failure: &Failure) -> bool {
    match failure.enforcement() {
        None | Some(Enforcement::Policy(_) | Enforcement::Fault(DropCause::NoBackend)) => false,
        Some(Enforcement::Unexplained) => !failure.target.may_be_policy,
        Some(_) => !failure.is_blocked(),
    }
}

fn claim(
    model: &Model,
    reason: Reason,
    enforcer: &Enforcer,
    explained: &[Failure],
) -> Option<Hypothesis> {
    let first = explained.first()?;
    let message = format!(
        "{} cannot reach {}: {}",
        failure::senders(explained),
        failure::victims(explained),
        trace_words::cause(model, first.flow)?
    );
    let found = Hypothesis::new(reason, enforcer.name, message)
        .stops(explained)
        .ranked(Rank::Fallback);
    Some(found.with_evidence(trace_words::evidence(model, first.flow)))
}

fn by_policy(model: &Model, enforcer: &Enforcer, denied: &[Failure]) -> Option<Hypothesis> {
    let denials: Vec<Denial> = denied.iter().filter_map(denial).collect();
    let first = denials.first()?;
    let summary = match first.pod.dns_role {
        _ if first.is_ingress => {
            "let the policy on the DNS pods admit every namespace on port 53, over UDP and TCP"
        }
        Some(_) => {
            "let the policy on the DNS pods allow egress to the API server, and to their upstreams on port 53"
        }
        None => "let the policy allow egress to the DNS pods on port 53, over UDP and TCP",
    };
    let policies = denials.iter().flat_map(|denial| denial.policies);
    let found = claim(model, Reason::NetworkPolicyDenies, enforcer, denied)?
        .in_cluster()
        .observed(
            format_args!("{}'s count of policy drops", enforcer.title),
            "rose with the lost probes",
        )
        .observed(
            "denied for",
            list(denials.iter().map(|denial| denial.pod.full_name())),
        )
        .observed_if(
            "policies in force",
            policies.clone().next().map(|_| list(policies)),
        )
        .fix(Fix::new(Affects::Cluster, summary).read(list_policies(model)));
    Some(found.fixes(ask(model)))
}

fn by_fault(model: &Model, enforcer: &Enforcer, dropped: &[Failure]) -> Option<Hypothesis> {
    let found = claim(model, Reason::DataPlaneDrops, enforcer, dropped)?;
    let first = dropped.first()?;
    let fix = match first.enforcement()? {
        Enforcement::Unexplained => {
            let look = Fix::new(Affects::Cluster, "see whether a network policy denies it")
                .read(list_policies(model));
            return Some(found.fixes(ask(model)).fix(look));
        }
        Enforcement::Fault(DropCause::TableFull) => Fix::new(
            Affects::Cluster,
            format!(
                "make {}'s connection and NAT tables larger, or find the pod that fills them",
                enforcer.title
            ),
        ),
        Enforcement::Fault(DropCause::WrongSource) => Fix::new(
            Affects::Pod,
            "look at the addresses and routes inside the pod, or recreate it",
        ),
        Enforcement::DnsProxy => restart_cni_agent(model, "which is the DNS proxy"),
        _ => restart_cni_agent(model, "which loads the programs and fills their tables"),
    };
    let found = found
        .on_node_if(first.blames_node())
        .with_evidence(agent_evidence(model))
        .fix(fix)
        .fixes(ask(model));
    Some(with_error_of(model, ComponentKind::CniAgent, found))
}

/// How the agent took a request, if that went wrong.
pub fn agent_evidence(model: &Model) -> Option<Evidence> {
    let state = match model.agent_state()? {
        AgentState::Answers => return None,
        AgentState::Hangs => "hangs: it takes a connection to its API, and does not answer",
        AgentState::NotListening => "does not listen on its API's socket",
    };
    Some(Evidence::observed(
        format_args!("{}'s agent", model.data_plane.enforcer?.title),
        state,
    ))
}

/// The command that lists every kind of policy that this data plane enforces.
pub fn list_policies(model: &Model) -> String {
    let others = model
        .data_plane
        .enforcer
        .map_or(&[][..], |enforcer| enforcer.policy_resources);
    format!(
        "kubectl get {} -A",
        [&["networkpolicies"], others].concat().join(",")
    )
}

/// The enforcer's own command for its verdict.
pub fn ask(model: &Model) -> Option<Fix> {
    let enforcer = model.data_plane.enforcer?;
    let command = match enforcer.verdict_command {
        VerdictCommand::OnNode(command) => commands::in_node(model.facts, command),
        VerdictCommand::InAgentPod(command) => {
            let pod = model.agent_pod(enforcer.name)?;
            format!(
                "kubectl -n {} exec {} -- {command}",
                quote(&pod.namespace),
                quote(&pod.name)
            )
        }
    };
    Some(
        Fix::new(
            Affects::Pod,
            format!("ask {} what it drops", enforcer.title),
        )
        .read(command),
    )
}
