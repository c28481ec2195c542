//! CNI providers, and the folders that packages put plugins in.

use crate::facts::CniNetwork;

/// A CNI product, and the plugins, processes and links that it is recognised by.
pub struct Provider {
    pub name: &'static str,
    /// The `type` of its first plugin.
    pub plugins: &'static [&'static str],
    /// Its node agent's process names.
    pub agents: &'static [&'static str],
    /// Prefixes of the links that it makes once for the node.
    pub links: &'static [&'static str],
}

const fn provider(
    name: &'static str,
    plugins: &'static [&'static str],
    agents: &'static [&'static str],
    links: &'static [&'static str],
) -> Provider {
    Provider {
        name,
        plugins,
        agents,
        links,
    }
}

pub const PROVIDERS: &[Provider] = &[
    provider(
        "flannel",
        &["flannel"],
        &["flanneld", "k3s-server", "k3s-agent", "k3s"],
        &["flannel"],
    ),
    provider(
        "calico",
        &["calico"],
        &["calico-node", "calico", "calico-felix"],
        &["tunl", "vxlan.calico"],
    ),
    provider("cilium", &["cilium-cni"], &["cilium-agent"], &["cilium_"]),
    provider("weave", &["weave-net"], &["weaver"], &["weave", "datapath"]),
    provider("aws-vpc", &["aws-cni"], &["aws-k8s-agent"], &[]),
    provider("antrea", &["antrea"], &["antrea-agent"], &["antrea-gw"]),
    provider(
        "ovn-kubernetes",
        &["ovn-k8s-cni-overlay"],
        &["ovnkube"],
        &["ovn-k8s-mp"],
    ),
    provider("multus", &["multus"], &[], &[]),
    provider("multus", &["multus-shim"], &["multus-daemon"], &[]),
];

/// The known CNI product that a configuration's first plugin belongs to.
pub fn provider_of(network: &CniNetwork) -> Option<&'static Provider> {
    let first = network.plugins.first()?;
    PROVIDERS
        .iter()
        .find(|provider| provider.plugins.contains(&first.kind.as_str()))
}

/// The provider's name, or else the first plugin's.
pub fn name_of(network: &CniNetwork) -> &str {
    match (provider_of(network), network.plugins.first()) {
        (Some(provider), _) => provider.name,
        _ if network.name == "kindnet" => "kindnet",
        (_, Some(first))
            if first
                .bridge
                .as_ref()
                .is_some_and(|bridge| bridge.name == "kube-bridge") =>
        {
            "kube-router"
        }
        (_, first) => first.map_or("none", |first| &first.kind),
    }
}

pub const PLUGIN_FOLDERS: &[&str] = &[
    "/opt/cni/bin",
    "/usr/libexec/cni",
    "/usr/lib/cni",
    "/usr/local/libexec/cni",
    "/usr/local/lib/cni",
    "/var/lib/cni/bin",
    "/home/kubernetes/bin",
    "/var/lib/rancher/k3s/data/cni",
];

/// The subnets of the bridges that containerd, Podman and CRI-O ship for use without a cluster.
pub const RUNTIME_DEFAULT_SUBNETS: &[&str] = &["10.88.0.0/16", "10.85.0.0/16"];

/// The API groups that hold other kinds of network policy than Kubernetes's own.
pub const POLICY_GROUPS: &[&str] = &[
    "cilium.io",
    "crd.projectcalico.org",
    "projectcalico.org",
    "crd.antrea.io",
    "k8s.ovn.org",
    "kubeovn.io",
    "networking.k8s.aws",
    "policy.networking.k8s.io",
];

/// Chained plugins that leave a pod's routes alone.
pub const ADD_NO_ROUTES: &[&str] = &["portmap", "bandwidth", "firewall", "tuning", "loopback"];

/// How the names of Docker's, libvirt's, LXD's and Podman's bridges start.
pub const FOREIGN_BRIDGES: &[&str] = &["docker", "br-", "virbr", "lxdbr", "podman"];
