//! Which distribution set this node up. The running kubelet decides, so that another one's
//! leftovers do not.

use node53_facts::{
    Distribution, Unit,
    formats::flags::Flags,
    known::distributions::{LAYOUTS, Layout},
};

use super::unit;
use crate::view::View;

pub fn detect(view: &View, flags: &Flags) -> Distribution {
    let is_marked = |layout: &&Layout| {
        layout.markers.is_empty() || layout.markers.iter().any(|marker| view.root.exists(marker))
    };
    let keeping = |kubeconfig: &str| {
        LAYOUTS
            .iter()
            .filter(|layout| layout.usual_kubeconfig() == kubeconfig)
            .find(is_marked)
    };
    let Some(kubelet) = &view.kubelet else {
        let written = |layout: &&Layout| view.root.modified(&layout.usual_kubeconfig()).ok();
        // OpenShift's config file is no kubeadm credential, however new it is.
        let is_openshift = keeping(Distribution::Openshift.layout().kubeconfig)
            .is_some_and(|layout| layout.distribution == Distribution::Openshift);
        let joined = LAYOUTS
            .iter()
            .filter(|layout| written(layout).is_some())
            .filter(is_marked);
        let joined = joined.filter(|layout| {
            !is_openshift || layout.kubeconfig != Distribution::Kubeadm.layout().kubeconfig
        });
        let configured = [Distribution::K3s, Distribution::Rke2]
            .into_iter()
            .find(|distribution| {
                view.root
                    .exists(&format!("/etc/rancher/{distribution}/config.yaml"))
            });
        let newest = joined.min_by_key(|layout| std::cmp::Reverse(written(layout)));
        return newest
            .map(|layout| layout.distribution)
            .or(configured)
            .unwrap_or_default();
    };
    let kubeconfig = flags.last("kubeconfig").unwrap_or_default();
    let is_k0s = ["config", "container-runtime-endpoint"].iter().any(|flag| {
        flags
            .last(flag)
            .is_some_and(|path| path.contains("/run/k0s/"))
    });
    match kubelet.short_name.as_str() {
        "kubelite" => Distribution::Microk8s,
        name if name.starts_with("k3s") => Distribution::K3s,
        _ if kubeconfig.ends_with("/agent/kubelet.kubeconfig") => Distribution::Rke2,
        _ if kubeconfig.starts_with("/var/snap/microk8s/") => Distribution::Microk8s,
        _ if is_k0s => Distribution::K0s,
        _ => keeping(kubeconfig)
            .map(|layout| layout.distribution)
            .unwrap_or_default(),
    }
}

/// The service that runs kubelet, or would.
pub fn unit_of(view: &View, layout: &Layout) -> Unit {
    // A distribution that has a unit of its own names it after itself; any other is a login's or a
    // container's.
    let is_own = |unit: &Unit| {
        unit.name.ends_with(".service")
            && (layout.runtime.is_none() || unit.name.contains(&layout.distribution.to_string()))
    };
    if let Some(unit) = view
        .kubelet
        .as_ref()
        .and_then(|kubelet| kubelet.cgroups.unit())
        .filter(is_own)
    {
        return unit;
    }
    if layout.distribution == Distribution::K3s && view.owner_uid != 0 {
        return Unit {
            name: "k3s-rootless.service".to_owned(),
            user: Some(view.owner_uid),
        };
    }
    let mut names: Vec<String> = layout
        .units
        .iter()
        .map(|name| format!("{name}.service"))
        .collect();
    if layout.distribution != Distribution::Microk8s && !is_server(view, layout) {
        names.reverse();
    }
    if names.len() > 1 {
        names.sort_by_cached_key(|name| {
            (
                !unit::is_enabled(&view.root, name),
                !unit::exists(&view.root, name),
            )
        });
    }
    Unit {
        name: names.swap_remove(0),
        user: None,
    }
}

pub fn is_server(view: &View, layout: &Layout) -> bool {
    match view
        .kubelet
        .as_ref()
        .filter(|_| layout.distribution == Distribution::K3s)
    {
        Some(k3s) => {
            k3s.short_name != "k3s-agent" && k3s.words().get(1).is_none_or(|word| word != "agent")
        }
        None => layout.units.len() > 1 && view.root.exists(&format!("{}/server", layout.data_dir)),
    }
}
