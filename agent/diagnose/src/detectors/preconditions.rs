//! The one place that decides whether a fix is printed. A fix whose needs are not known to hold
//! gives way to advice.

use node53_facts::{
    Facts,
    known::{
        footprints::NetworkPart,
        managers::{Asset, DirectChange, MANAGERS, Manager, Sign},
        versions::{Feature, Software},
    },
    text::version,
};

use super::{commands, lifecycle::restart_cni_agent, steps::cluster::by_hand};
use crate::{
    hypothesis::Hypothesis,
    model::{Model, Owner},
    report::{Affects, Fix, Need},
};

/// Why a need does not hold.
enum Unmet<'a> {
    TooOld(Feature),
    VersionUnknown(Feature),
    Managed(&'static Manager),
    Owned(NetworkPart, Owner<'a>),
}

pub fn enforce(model: &Model, finding: &mut Hypothesis) {
    let mut judged: Vec<(Fix, Vec<Unmet>)> = Vec::new();
    for mut fix in std::mem::take(&mut finding.fixes) {
        let unmet = unmet_needs(model, &mut fix);
        judged.push((fix, unmet));
    }
    // An upgrade is no fix for tonight.
    judged.sort_by_key(|(_, unmet)| unmet.iter().any(|own| matches!(own, Unmet::TooOld(_))));
    for (fix, unmet) in judged {
        let fix = amend(model, fix, unmet);
        if !finding
            .fixes
            .iter()
            .any(|known| known.summary == fix.summary && known.commands == fix.commands)
        {
            finding.fixes.push(fix);
        }
    }
}

fn unmet_needs<'a>(model: &Model<'a>, fix: &mut Fix) -> Vec<Unmet<'a>> {
    fix.take_needs()
        .into_iter()
        .filter_map(|need| judge(model, need))
        .collect()
}

fn judge<'a>(model: &Model<'a>, need: Need) -> Option<Unmet<'a>> {
    match need {
        Need::Version(feature) => match version(version_of(model.facts, feature.software))[..] {
            [major, minor, ..] => {
                ([major, minor] < feature.since).then_some(Unmet::TooOld(feature))
            }
            _ => Some(Unmet::VersionUnknown(feature)),
        },
        Need::Unmanaged(asset) => manager_of(model.facts, asset).map(Unmet::Managed),
        Need::Unowned(part) => model.owner_of(&part).map(|owner| Unmet::Owned(part, owner)),
    }
}

/// Empty where it was not read. kubelet's comes from the Node, so `--offline` does not know it.
fn version_of(facts: &Facts, software: Software) -> &str {
    match software {
        Software::Kubelet => facts
            .cluster
            .node
            .get()
            .map_or("", |node| &node.kubelet_version),
        Software::Containerd => facts.runtime.get().map_or("", |runtime| &runtime.version),
    }
}

fn manager_of(facts: &Facts, asset: Asset) -> Option<&'static Manager> {
    MANAGERS
        .iter()
        .find(|own| own.assets.contains(&asset) && own.signs.iter().any(|sign| shows(facts, sign)))
}

fn shows(facts: &Facts, sign: &Sign) -> bool {
    match *sign {
        Sign::Is(distribution) => facts.distribution() == distribution,
        Sign::InVersion(word) => [
            &facts.kernel,
            version_of(facts, Software::Containerd),
            version_of(facts, Software::Kubelet),
        ]
        .iter()
        .any(|version| version.contains(word)),
        Sign::KubeletFile(path) => {
            let mut files = facts.kubelet.each(|kubelet| &kubelet.sources);
            files.any(|file| file == path || (path.ends_with('/') && file.starts_with(path)))
        }
        Sign::DnsNamespace(namespace) => {
            facts
                .dns_pods
                .iter()
                .any(|dns| dns.pod.namespace == namespace)
                || facts
                    .dns_service()
                    .is_some_and(|service| service.namespace == namespace)
        }
    }
}

fn amend(model: &Model, mut fix: Fix, unmet: Vec<Unmet>) -> Fix {
    let mut has_managers_advice = false;
    for unmet in unmet {
        match unmet {
            Unmet::TooOld(feature) => {
                return Fix::new(
                    Affects::Node,
                    format!("upgrade to {}, which {}", release(feature), feature.benefit),
                );
            }
            Unmet::Owned(part, owner) => {
                let mut other = leave_to(model, &part, owner);
                let unmet = unmet_needs(model, &mut other);
                return amend(model, other, unmet);
            }
            Unmet::VersionUnknown(feature) => {
                fix = fix.withheld(&format!(
                    "That takes {}, and its version could not be read.",
                    release(feature)
                ));
            }
            // The first covers the fix's other steps too.
            Unmet::Managed(_) if has_managers_advice => {}
            Unmet::Managed(manager) => {
                fix = through(model.facts, manager, fix);
                has_managers_advice = manager.direct_change != DirectChange::Stopgap;
            }
        }
    }
    fix
}

fn release(
    Feature {
        software,
        since: [major, minor],
        ..
    }: Feature,
) -> String {
    format!("{} {major}.{minor} or later", software.name())
}

fn through(facts: &Facts, manager: &Manager, fix: Fix) -> Fix {
    let advice = facts
        .installation
        .get()
        .map_or(manager.advice.to_owned(), |own| own.expand(manager.advice));
    match manager.direct_change {
        DirectChange::Stopgap => fix.also_risk(&advice),
        DirectChange::Futile => fix.withheld(&advice),
        DirectChange::Replaced(editor) => fix.withheld(&advice).run(by_hand(editor.to_owned())),
    }
}

/// What to do in place of removing, or going round, what has an owner.
fn leave_to(model: &Model, part: &NetworkPart, owner: Owner) -> Fix {
    let cni = match owner {
        Owner::Cni(cni) => cni,
        Owner::Encryption(tunnel) => {
            let summary = format!(
                "get {tunnel} to carry this traffic: check its peer, and the ranges that both \
                 ends allow; if pods are not meant to use it, exclude their range in its own \
                 settings"
            );
            return Fix::new(Affects::Node, summary);
        }
    };
    match part {
        NetworkPart::Route(_) | NetworkPart::RoutingRule(_) | NetworkPart::PodRoutes => {
            restart_cni_agent(model, "which owns the routes")
        }
        NetworkPart::Link(name) => restart_cni_agent(model, &format!("which owns {name}")),
        NetworkPart::ConfigFile(_) | NetworkPart::PodNetwork => restart_cni_agent(
            model,
            "which writes its configuration file; if the fault comes back, correct it in the \
             CNI's settings",
        ),
        NetworkPart::Masquerade => restart_cni_agent(
            model,
            "which masquerades the pods if its settings say so (ipMasq, flannel's Network, \
             Calico's natOutgoing)",
        ),
        NetworkPart::Filter(..) | NetworkPart::Queue(_) | NetworkPart::FirewallRule { .. } => {
            let summary = format!(
                "{cni} put it there: change the policy or the setting that it enforces, or read \
                 the log of the CNI's agent"
            );
            Fix::new(Affects::Cluster, summary).read(commands::pods_on_this_node(model.facts))
        }
        NetworkPart::LaterRules(_) => Fix::new(
            Affects::Node,
            "narrow that rule so that it spares the pods, or delete it; an ACCEPT ahead of it \
             would also skip NetworkPolicy",
        ),
    }
}
