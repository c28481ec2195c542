//! Each distribution's layout, and how its nodes are changed. `{data}` stands for its data folder.

use crate::facts::{Distribution, Installation};

/// The names of processes that are kubelet, or have it built in.
pub const KUBELET_NAMES: &[&str] = &["kubelet", "k3s-server", "k3s-agent", "k3s", "kubelite"];

/// Where one Kubernetes distribution keeps its files, and what its units are called.
pub struct Layout {
    pub distribution: Distribution,
    pub title: &'static str,
    pub data_dir: &'static str,
    pub kubeconfig: &'static str,
    /// One of these tells it from the distributions that keep their kubeconfig in the same place.
    pub markers: &'static [&'static str],
    /// For a stopped kubelet whose unit does not name them.
    pub kubelet_configs: &'static [&'static str],
    pub kubelet_config_dir: Option<&'static str>,
    /// A server's unit, then a worker's.
    pub units: &'static [&'static str],
    /// A program of its own starts kubelet and the runtime, so their units need not be enabled.
    pub starts_own_units: bool,
    /// `None` where any runtime may be installed.
    pub runtime: Option<OwnRuntime>,
    /// Used when the runtime has no config file to say otherwise.
    pub cni_conf_dir: Option<&'static str>,
    pub cni_bin_dirs: &'static [&'static str],
    pub kubectl: &'static str,
    /// What puts a CNI configuration on a node.
    pub cni_source: Option<&'static str>,
}

/// The socket, config file and unit of the container runtime that a distribution bundles.
pub struct OwnRuntime {
    pub socket: &'static str,
    pub config: &'static str,
    /// The file that people edit in its place.
    pub template: &'static str,
    /// `None` when kubelet's unit runs it.
    pub unit: Option<&'static str>,
}

const KUBEADM: Layout = Layout {
    distribution: Distribution::Kubeadm,
    title: "kubeadm",
    data_dir: "",
    kubeconfig: "/etc/kubernetes/kubelet.conf",
    markers: &[],
    kubelet_configs: &["/var/lib/kubelet/config.yaml"],
    kubelet_config_dir: None,
    units: &["kubelet"],
    starts_own_units: false,
    runtime: None,
    cni_conf_dir: None,
    cni_bin_dirs: &[],
    kubectl: "kubectl",
    cni_source: None,
};

const OTHER: Layout = Layout {
    distribution: Distribution::Other,
    title: "Kubernetes",
    kubeconfig: "/var/lib/kubelet/kubeconfig",
    ..KUBEADM
};

const RANCHER: Layout = Layout {
    kubeconfig: "{data}/agent/kubelet.kubeconfig",
    kubelet_configs: &[],
    kubelet_config_dir: Some("{data}/agent/etc/kubelet.conf.d"),
    runtime: Some(OwnRuntime {
        socket: "/run/k3s/containerd/containerd.sock",
        config: "{data}/agent/etc/containerd/config.toml",
        template: "{data}/agent/etc/containerd/config.toml.tmpl (which starts as a copy of \
                   config.toml)",
        unit: None,
    }),
    ..KUBEADM
};

/// The first that fits is taken. OpenShift keeps a config file under the name of kubeadm's
/// kubeconfig, and the node images of minikube and Usernetes are built on kind's.
pub const RKE2_KUBECTL: &str =
    "/var/lib/rancher/rke2/bin/kubectl --kubeconfig /etc/rancher/rke2/rke2.yaml";

pub const LAYOUTS: &[Layout] = &[
    Layout {
        distribution: Distribution::K3s,
        title: "k3s",
        data_dir: "/var/lib/rancher/k3s",
        units: &["k3s", "k3s-agent"],
        cni_conf_dir: Some("{data}/agent/etc/cni/net.d"),
        cni_bin_dirs: &["{data}/data/cni", "{data}/data/current/bin"],
        ..RANCHER
    },
    Layout {
        distribution: Distribution::Rke2,
        title: "RKE2",
        data_dir: "/var/lib/rancher/rke2",
        units: &["rke2-server", "rke2-agent"],
        cni_source: Some(
            "the add-on that `cni:` names in the servers' /etc/rancher/rke2/config.yaml, \
             rke2-canal by default",
        ),
        ..RANCHER
    },
    Layout {
        distribution: Distribution::K0s,
        title: "k0s",
        data_dir: "/var/lib/k0s",
        kubeconfig: "{data}/kubelet.conf",
        kubelet_configs: &["/run/k0s/kubelet/config.yaml", "{data}/kubelet-config.yaml"],
        units: &["k0scontroller", "k0sworker"],
        runtime: Some(OwnRuntime {
            socket: "/run/k0s/containerd.sock",
            config: "/etc/k0s/containerd.toml",
            template: "a file in /etc/k0s/containerd.d",
            unit: None,
        }),
        kubectl: "k0s kubectl",
        cni_source: Some(
            "the provider of spec.network in /etc/k0s/k0s.yaml, kube-router by default",
        ),
        ..KUBEADM
    },
    Layout {
        distribution: Distribution::Microk8s,
        title: "MicroK8s",
        data_dir: "/var/snap/microk8s/current",
        kubeconfig: "{data}/credentials/kubelet.config",
        kubelet_configs: &[],
        units: &[
            "snap.microk8s.daemon-kubelite",
            "snap.microk8s.daemon-kubelet",
        ],
        runtime: Some(OwnRuntime {
            socket: "/var/snap/microk8s/common/run/containerd.sock",
            config: "{data}/args/containerd.toml",
            template: "{data}/args/containerd-template.toml",
            unit: Some("snap.microk8s.daemon-containerd"),
        }),
        cni_conf_dir: Some("{data}/args/cni-network"),
        cni_bin_dirs: &["{data}/opt/cni/bin"],
        kubectl: "microk8s kubectl",
        cni_source: Some("calico-node, from {data}/args/cni-network/cni.yaml"),
        ..KUBEADM
    },
    Layout {
        distribution: Distribution::Eks,
        title: "EKS",
        starts_own_units: true,
        markers: &[
            "/etc/eks",
            "/etc/kubernetes/kubelet/config.json",
            "/etc/kubernetes/kubelet/kubelet-config.json",
        ],
        kubelet_configs: &[
            "/etc/kubernetes/kubelet/config.json",
            "/etc/kubernetes/kubelet/kubelet-config.json",
        ],
        kubelet_config_dir: Some("/etc/kubernetes/kubelet/config.json.d"),
        cni_source: Some("aws-node, the pod of the VPC CNI add-on"),
        ..OTHER
    },
    Layout {
        distribution: Distribution::Gke,
        title: "GKE",
        starts_own_units: true,
        markers: &["/home/kubernetes/kubelet-config.yaml"],
        kubelet_configs: &["/home/kubernetes/kubelet-config.yaml"],
        cni_bin_dirs: &["/home/kubernetes/bin"],
        cni_source: Some(
            "netd, anetd or calico-node, or containerd itself once the Node has a pod range",
        ),
        ..OTHER
    },
    Layout {
        distribution: Distribution::Openshift,
        title: "OpenShift",
        markers: &[
            "/etc/openshift",
            "/etc/machine-config-daemon",
            "/etc/kubernetes/cni/net.d",
        ],
        kubelet_configs: &["/etc/kubernetes/kubelet.conf"],
        kubelet_config_dir: Some("/etc/openshift/kubelet.conf.d"),
        cni_conf_dir: Some("/etc/kubernetes/cni/net.d"),
        cni_bin_dirs: &["/var/lib/cni/bin"],
        kubectl: "oc",
        cni_source: Some("the node's pods in openshift-multus and openshift-ovn-kubernetes"),
        ..OTHER
    },
    Layout {
        distribution: Distribution::Aks,
        title: "AKS",
        starts_own_units: true,
        markers: &[
            "/opt/azure",
            "/etc/kubernetes/azure.json",
            "/etc/default/kubeletconfig.json",
        ],
        kubelet_configs: &[],
        cni_source: Some(
            "azure-cns or the node's provisioning; a cluster with networkPlugin none needs an \
             add-on",
        ),
        ..OTHER
    },
    OTHER,
    Layout {
        distribution: Distribution::Minikube,
        title: "minikube",
        starts_own_units: true,
        markers: &["/var/lib/minikube"],
        ..KUBEADM
    },
    Layout {
        distribution: Distribution::Usernetes,
        title: "Usernetes",
        markers: &["/usernetes", "/u7s-entrypoint.sh"],
        cni_source: Some("flannel, which `make install-flannel` installs"),
        ..KUBEADM
    },
    Layout {
        distribution: Distribution::Kind,
        title: "kind",
        markers: &["/kind"],
        cni_source: Some("kindnet, unless kind's config has disableDefaultCNI"),
        ..KUBEADM
    },
    KUBEADM,
];

impl Distribution {
    pub fn layout(self) -> &'static Layout {
        LAYOUTS
            .iter()
            .find(|layout| layout.distribution == self)
            .unwrap_or(&OTHER)
    }

    /// kubelet and kube-proxy are parts of one larger process.
    pub fn is_one_process(self) -> bool {
        matches!(self, Self::K3s | Self::Microk8s)
    }
}

impl Layout {
    pub fn usual_kubeconfig(&self) -> String {
        self.kubeconfig.replace("{data}", self.data_dir)
    }
}

impl Installation {
    pub fn expand(&self, text: &str) -> String {
        text.replace("{data}", &self.data_dir)
    }
}
