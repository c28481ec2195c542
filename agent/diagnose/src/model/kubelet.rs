//! Replaces the cluster DNS settings that an old k3s keeps in memory with what shows of them
//! elsewhere.

use node53_facts::{Fact, Facts, Kubelet, Origin, Setting};

fn settle<T>(setting: &mut Setting<T>, value: Option<T>) {
    if let Some(value) = value.filter(|_| setting.origin == Origin::Assumed) {
        *setting = Setting {
            value,
            origin: Origin::Launcher(None),
        };
    }
}

pub fn effective(facts: &Facts) -> Fact<Kubelet> {
    facts.kubelet.clone().map(|mut kubelet| {
        settle_by_pod(facts, &mut kubelet);
        settle_by_cluster(facts, &mut kubelet);
        kubelet
    })
}

fn settle_by_pod(facts: &Facts, kubelet: &mut Kubelet) {
    let Some(copy) = facts.system_pod_resolv_conf.get() else {
        return;
    };
    if let Some(domain) = copy
        .search
        .first()
        .and_then(|first| first.strip_prefix("kube-system.svc."))
    {
        settle(&mut kubelet.cluster_dns, Some(copy.inherited()));
        settle(&mut kubelet.cluster_domain, Some(domain.to_owned()));
    }
}

/// k3s writes the DNS Service and the Corefile from the same settings.
fn settle_by_cluster(facts: &Facts, kubelet: &mut Kubelet) {
    let local = facts
        .dns_pods
        .iter()
        .flat_map(|dns| &dns.servers)
        .filter_map(|server| server.corefile.get());
    let domain = local
        .chain(facts.cluster.corefile.get())
        .flat_map(|corefile| corefile.cluster_domains())
        .next();
    settle(
        &mut kubelet.cluster_dns,
        facts.dns_service().map(|service| service.addresses.clone()),
    );
    settle(&mut kubelet.cluster_domain, domain.map(str::to_owned));
}
