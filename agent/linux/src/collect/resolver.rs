//! The resolv.conf that kubelet hands to pods, and the node's other ones.

use std::collections::BTreeMap;

use node53_facts::{
    DomainRoute, Fact, Kubelet, ResolvConf, Resolver,
    formats::{resolv_conf, resolved_links},
    known::layout::{RESOLVED_UPSTREAMS, RESOLVER_FILES},
};

use crate::view::{Proc, View};

pub fn collect(view: &View, kubelet: &Kubelet) -> Resolver {
    let read = |path: &str| view.root.text(path).map(|text| resolv_conf::parse(&text));
    // kubeadm chooses this file when a host with systemd-resolved joins.
    let will_use_resolved = !kubelet.configured && view.root.exists(RESOLVED_UPSTREAMS);
    let path = if will_use_resolved {
        RESOLVED_UPSTREAMS
    } else {
        &kubelet.resolv_conf.value
    };
    let others = RESOLVER_FILES.iter().filter(|other| **other != path);
    Resolver {
        path: path.to_owned(),
        file: read(path),
        changed_at: view.root.changed(path),
        of_helper: of_helper(view).unwrap_or_default(),
        alternatives: others
            .filter_map(|other| Some(((*other).to_owned(), read(other).ok()?)))
            .collect(),
    }
}

/// slirp4netns's sandbox has only the host's `/etc` and `/run`, and a link may lead out of them.
/// `None` unless the node's owner runs exactly one.
fn of_helper(view: &View) -> Option<Fact<ResolvConf>> {
    let is_owners = |process: &Proc| view.owner_uid != 0 && process.owner.uid == view.owner_uid;
    let helpers = view.processes.named(&["slirp4netns"], is_owners).ok()?;
    let [helper] = &helpers[..] else { return None };
    let root = view.root.elsewhere(helper.handle("root").ok()?);
    Some(
        root.text("/etc/resolv.conf")
            .map(|text| resolv_conf::parse(&text)),
    )
}

/// What was set with `resolvectl` replaces what systemd-networkd has for the link.
pub fn domain_routes(view: &View) -> Vec<DomainRoute> {
    let mut by_link = BTreeMap::new();
    for folder in ["/run/systemd/netif/links", "/run/systemd/resolve/netif"] {
        for link in view.root.list(folder).ok().unwrap_or_default() {
            let routes = view
                .root
                .text(&format!("{folder}/{link}"))
                .ok()
                .map(|text| resolved_links::parse(&text));
            by_link.extend(
                routes
                    .filter(|routes| !routes.is_empty())
                    .map(|routes| (link, routes)),
            );
        }
    }
    by_link.into_values().flatten().collect()
}
