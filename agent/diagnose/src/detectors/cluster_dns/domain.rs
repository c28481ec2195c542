//! kubelet's `clusterDomain`, against the zones that cluster DNS serves.

use node53_facts::{Corefile, Kubelet, Outcome, formats::corefile::zone_name, text::list};

use super::{OLD_PODS, changed_after_kubelet, resolves, unless_unapplied};
use crate::{
    detectors::{kubelet_setting::KubeletSetting, steps},
    hypothesis::Hypothesis,
    model::Model,
    report::{Affects, Fix, Reason},
};

entries! {
    ClusterDomainMismatch =>
        "kubelet's `clusterDomain` is not a zone that cluster DNS serves, so short names do not resolve.",
        "It is compared with the zones of the Corefile's `kubernetes` plugin, and a name in that domain is queried.",
        "Set `clusterDomain` to the Corefile's zone, restart kubelet and recreate the pods.";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let kubelet = super::configured_kubelet(model)
        .filter(|kubelet| !kubelet.is_assumed() && super::zone::detect(model).is_none())?;
    let (facts, address) = (model.facts, *kubelet.cluster_dns.value.first()?);
    let local = model
        .servers()
        .filter_map(|server| server.container.corefile.get());
    let mut zones: Vec<&str> = local.flat_map(Corefile::cluster_domains).collect();
    if zones.is_empty() {
        zones.extend(
            facts
                .cluster
                .corefile
                .get()
                .into_iter()
                .flat_map(Corefile::cluster_domains),
        );
    }
    if kubelet.cluster_domain.value.is_empty() {
        return Some(word(model, kubelet, &zones, None));
    }
    let answer = model.path.answer_from(address);
    let is_served = zones.contains(&zone_name(&kubelet.cluster_domain.value).as_str())
        || (resolves(answer) && kubelet.changed_since_start.is_none());
    let is_the_service = facts
        .dns_service()
        .is_some_and(|service| service.addresses.contains(&address));
    let is_disowned =
        is_the_service && matches!(answer, Some(Outcome::Answered { code: 3 | 5, .. }));
    (!is_served && (!zones.is_empty() || is_disowned)).then(|| word(model, kubelet, &zones, answer))
}

fn is_plain(zone: &str) -> bool {
    zone.chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '.' || c == '-')
}

/// `zones` is empty where no Corefile is in sight.
fn word(model: &Model, kubelet: &Kubelet, zones: &[&str], answer: Option<&Outcome>) -> Hypothesis {
    let (facts, configured) = (model.facts, &kubelet.cluster_domain);
    let domain = zone_name(&configured.value);
    let message = match zones.first() {
        _ if configured.value.is_empty() => "kubelet has no clusterDomain, so pods cannot resolve \
                                             a Service by its short name"
            .to_owned(),
        Some(zone) => format!("kubelet's clusterDomain is {domain}, but cluster DNS serves {zone}"),
        None => format!("kubelet's clusterDomain is {domain}, which cluster DNS does not serve"),
    };
    let setting = KubeletSetting {
        key: "clusterDomain",
        flag: "cluster-domain",
        origin: &configured.origin,
        old: &configured.value,
    };
    let set_domain = match zones.first().filter(|zone| is_plain(zone)) {
        Some(zone) => setting.fix(
            facts,
            &format!("set clusterDomain to {zone}"),
            zone,
            &[],
            Some(OLD_PODS),
        ),
        None => Fix::new(
            Affects::Node,
            "set clusterDomain to the zone of the Corefile's kubernetes plugin",
        )
        .risk(OLD_PODS),
    };
    let effect = unless_unapplied(kubelet).filter(|_| !configured.value.is_empty());
    let claim = Hypothesis::new(Reason::ClusterDomainMismatch, "kubelet", message).breaks(effect);
    let edited_at = facts.cluster.corefile_edited_at.get().copied();
    let is_corefiles = changed_after_kubelet(model, edited_at)
        && kubelet.changed_since_start.is_none()
        && !configured.value.is_empty();
    let finding = match model.servers().next().filter(|_| is_corefiles) {
        Some(server) => {
            let fix = Fix::new(
                Affects::Cluster,
                format!("give the Corefile's kubernetes plugin the zone {domain}"),
            );
            // Hardly anyone mistypes their way to the default.
            claim
                .in_cluster_if(domain == "cluster.local")
                .observed(setting.place(facts), &configured.value)
                .observed("the Corefile", "was edited after kubelet started")
                .fix(fix.run(steps::cluster::edit_corefile(server.pod())))
        }
        // A server that disowns the domain may as well be the one that is wrong.
        None if zones.is_empty() && domain == "cluster.local" => {
            claim.observed(setting.place(facts), &configured.value)
        }
        None => claim.on_node(setting.place(facts), &configured.value),
    };
    finding
        .observed_if(
            "the Corefile's zones",
            (!zones.is_empty()).then(|| list(zones)),
        )
        .observed_if(format_args!("kubernetes.default.svc.{domain}"), answer)
        .fix(set_domain)
}
