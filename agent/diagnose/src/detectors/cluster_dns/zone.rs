//! The Corefile does not bring the cluster's names to a `kubernetes` plugin.

use node53_facts::{
    Hop, Outcome, Override, RecordKind, ServerBlock, ServerKind, formats::corefile::zone_name,
    text::list,
};

use crate::{
    detectors::{corefile_words, steps},
    hypothesis::{Effect, Hypothesis},
    model::{Model, Server},
    report::{Affects, Fix, Reason},
};

entries! {
    ClusterZoneNotServed =>
        "Queries for cluster names do not reach the Corefile's `kubernetes` plugin.",
        "A query for a cluster name returns an error. No server block matches the name, the block has no `kubernetes` plugin, or a plugin such as `hosts`, `template`, `acl` or `rewrite` answers first.",
        "Put the plugin back in the block for `.`, or correct the line in the finding.";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let kubelet = super::configured_kubelet(model).filter(|kubelet| !kubelet.is_assumed())?;
    let nameserver = *kubelet.cluster_dns.value.first()?;
    let answer = model.path.answer_from(nameserver)?;
    let is_coredns =
        |server: &Server| server.is_cluster_dns() && server.container.kind == ServerKind::CoreDns;
    let server = model
        .servers()
        .find(|server| is_coredns(server) && server.is_listening())?;
    let corefile = server
        .container
        .corefile
        .get()
        .filter(|file| !file.incomplete)?;
    let (domain, name) = (
        zone_name(&kubelet.cluster_domain.value),
        model.cluster_name(),
    );
    let chain = corefile.chain(&name, RecordKind::of(nameserver));
    let block = chain.block.map(|(_, block)| block);
    // A plugin for another domain is a disagreement with kubelet, and either may be wrong.
    let serves_another = corefile.cluster_domains().any(|zone| zone != domain);
    let serving = block.filter(|block| !block.cluster_zones.is_empty());
    let overrides = serving
        .map(|_| chain.lines_behind(answer))
        .unwrap_or_default();
    let is_error = matches!(
        answer,
        Outcome::Answered { code: 1.., .. } | Outcome::NoAddress
    );
    let is_spoilt = is_error || matches!(answer, Outcome::BadReply(_) | Outcome::Timeout);
    let is_fault = if serving.is_some() {
        is_spoilt && !overrides.is_empty()
    } else {
        is_error
    };
    (is_fault && !serves_another).then(|| {
        word(server, &domain, block, &overrides, answer)
            .breaks(Effect::on_hop(model, Hop::Endpoint))
    })
}

/// `block` gets the cluster's names, and `overrides` come before its plugin.
fn word(
    server: Server,
    domain: &str,
    block: Option<&ServerBlock>,
    overrides: &[&Override],
    answer: &Outcome,
) -> Hypothesis {
    let zones = |block: &ServerBlock| list(block.zones.iter().map(|(zone, _)| zone));

    let name = format!("kubernetes.default.svc.{domain}");
    let (message, fix) = match block {
        Some(_) if !overrides.is_empty() => (
            corefile_words::blame(overrides, &name),
            corefile_words::remedy(overrides),
        ),
        Some(block) => (
            format!(
                "the Corefile's block for \"{}\" gets the names under {domain}, and has no \
                 kubernetes plugin",
                zones(block)
            ),
            format!("give that block the line `kubernetes {domain} in-addr.arpa ip6.arpa`"),
        ),
        None => (
            format!(
                "no block of the Corefile is for {domain}; it has only {}",
                list(server.blocks().map(zones))
            ),
            "open the block that has the kubernetes plugin with `.:53`".to_owned(),
        ),
    };
    Hypothesis::new(Reason::ClusterZoneNotServed, "corefile", message)
        .breaks([Effect::Lookups])
        .in_cluster()
        .observed(name, answer)
        .with_evidence(corefile_words::evidence(overrides))
        .fix(Fix::new(Affects::Cluster, fix).run(steps::cluster::edit_corefile(server.pod())))
}
