//! The resolv.conf that kubelet hands to pods, and the node's other ones.

use node53_facts::{
    Kubelet, Resolver,
    formats::resolv_conf,
    known::layout::{RESOLVED_UPSTREAMS, RESOLVER_FILES},
};

use crate::view::View;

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
        alternatives: others
            .filter_map(|other| Some(((*other).to_owned(), read(other).ok()?)))
            .collect(),
    }
}
