//! A proposed kubelet config, judged by the detectors that judge a node's own.

use node53_facts::{
    Fact, Facts, Kubelet, Resolver,
    change::{Change, LiveCluster, Place, ProposedKubeletConfig},
    formats::{self, corefile, kubelet_config, resolv_conf},
    known::layout::RESOLVED_STUB_FILE,
};

use super::Outlook;
use crate::{
    detectors::{
        cluster_dns::{address, domain},
        resolver,
    },
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Fix, Reason},
};

pub fn judge(change: &Change, live: &LiveCluster, outlook: &mut Outlook) {
    for config in &change.kubelet_configs {
        let mut remarks = kubelet_config::remarks("", &config.excerpt.text, &config.object);
        if let Err(error @ formats::Error::WrongType { key, .. }) =
            kubelet_config::parse(&config.object.to_string())
        {
            outlook
                .hypotheses
                .push(refusal(place_of(config, key), &error.to_string()));
        } else if let Some(fatal) = remarks.extract_if(.., |own| own.is_fatal).next() {
            outlook.hypotheses.push(refusal(
                config.excerpt.place(fatal.line.unwrap_or(1)),
                &fatal.text,
            ));
        } else {
            settings(config, change, live, outlook);
        }
        outlook.hypotheses.extend(remarks.iter().map(|own| {
            let fix = Fix::new(Affects::Node, "correct that line, or remove it");
            Hypothesis::new(
                Reason::ConfigIgnored,
                config.excerpt.place(own.line.unwrap_or(1)),
                &own.text,
            )
            .fix(fix)
        }));
    }
}

fn refusal(place: Place, cause: &str) -> Hypothesis {
    Hypothesis::new(
        Reason::KubeletDown,
        &place,
        format_args!("no pod would start on a node with this file: {cause}"),
    )
    .breaks([Effect::NewPods])
    .on_node(place, cause)
    .fix(Fix::new(Affects::Node, "correct that line"))
}

fn place_of(config: &ProposedKubeletConfig, key: &str) -> Place {
    let lines = formats::lines_with(&config.excerpt.text, key);
    config.excerpt.place(lines.last().copied().unwrap_or(1))
}

fn settings(
    config: &ProposedKubeletConfig,
    change: &Change,
    live: &LiveCluster,
    outlook: &mut Outlook,
) {
    let proposed = kubelet_config::settings_of(&config.excerpt.start.file, &config.object);
    let present = live.kubelet.get();
    let facts = node_with(&proposed, change, live);
    let model = Model::new(&facts);
    let is_new_address =
        present.is_none_or(|own| own.cluster_dns.value != proposed.cluster_dns.value);
    let service = live.dns_service.each(|own| &own.addresses).as_slice();
    let foreign = proposed
        .cluster_dns
        .value
        .iter()
        .find(|&own| !service.contains(own));
    let may_be_cache = matches!(proposed.cluster_dns.value.first(), Some(std::net::IpAddr::V4(own)) if own.is_link_local());
    let found = [
        (
            "clusterDNS",
            address::detect(&model).filter(|_| is_new_address && !may_be_cache),
        ),
        ("clusterDomain", domain::detect(&model)),
        (
            "resolvConf",
            resolver::detect(&model)
                .unwrap_or_default()
                .into_iter()
                .next(),
        ),
    ];
    let [names_address, names_domain, names_file] = found.map(|(key, found)| {
        let is_set = config.object.get(key).is_some();
        let found = found.filter(|_| is_set || !config.is_partial);
        outlook.hypotheses.extend(
            found
                .clone()
                .map(|own| word(own, place_of(config, key), is_set)),
        );
        found.is_some() || (!is_set && config.is_partial)
    });
    if let Some(address) = foreign.filter(|_| is_new_address && !names_address) {
        outlook.doubt(
            place_of(config, "clusterDNS"),
            format_args!("whether cluster DNS answers at {address}"),
            !service.is_empty(),
        );
    }
    if !names_domain && facts.cluster.corefile.get().is_none() {
        outlook.doubt(
            place_of(config, "clusterDomain"),
            format_args!(
                "whether cluster DNS serves {}",
                proposed.cluster_domain.value
            ),
            false,
        );
    }
    let path = &proposed.resolv_conf.value;
    if !names_file && present.is_none_or(|own| own.resolv_conf.value != *path) {
        let what =
            format!("whether {path} exists on each node, and lists servers that pods can reach");
        outlook.doubt(place_of(config, "resolvConf"), what, present.is_some());
    }
}

/// A node of this cluster whose kubelet has these settings. Of its files, only systemd-resolved's
/// stub is known.
fn node_with(kubelet: &Kubelet, change: &Change, live: &LiveCluster) -> Facts {
    let mut facts = Facts {
        kubelet: Fact::Read(kubelet.clone()),
        dns_pods: Fact::Absent,
        ..Facts::default()
    };
    let proposed = change
        .corefiles
        .iter()
        .find(|own| own.is_cluster_dns)
        .map(|own| &own.excerpt.text);
    let corefile = proposed
        .or(live.corefile.get())
        .and_then(|text| corefile::parse(text, 53, &corefile::Nowhere).ok());
    facts.cluster.corefile = corefile.map_or(Fact::NotCollected, Fact::Read);
    facts.cluster.dns_service = live.dns_service.clone();
    let path = kubelet.resolv_conf.value.clone();
    let file = match path.as_str() {
        RESOLVED_STUB_FILE => Fact::Read(resolv_conf::parse("nameserver 127.0.0.53")),
        _ => Fact::NotCollected,
    };
    facts.resolver = Fact::Read(Resolver {
        path,
        file,
        ..Resolver::default()
    });
    facts
}

/// The fixes' commands are for a node that has the file already.
fn word(found: Hypothesis, place: Place, is_set: bool) -> Hypothesis {
    let condition = if is_set {
        ""
    } else {
        ", unless a flag or a drop-in sets it"
    };
    Hypothesis {
        subject: place.to_string(),
        message: format!("on a node with this file, {}{condition}", found.message),
        breaks: Vec::from_iter(is_set.then_some(Effect::Lookups)),
        fixes: found
            .fixes
            .iter()
            .map(|fix| Fix::new(fix.affects, &fix.summary))
            .collect(),
        ..found
    }
}
