//! Who writes a file or an object again after it is edited, and where a change lasts. `{data}`
//! stands for the distribution's data folder.

use self::{Asset::*, Sign::*};
use super::dns::OPENSHIFT_NAMESPACE;
use crate::facts::Distribution::{self, *};

/// What a fix changes, and a distribution or an operating system may manage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Asset {
    Corefile,
    DnsWorkload,
    DnsReplicas,
    DnsService,
    KubeletConfig,
    /// Any other configuration file of the node.
    HostFiles,
    /// Starting a unit that is down.
    UnitStart,
    UnitRestart,
}

/// How a manager shows on a node.
pub enum Sign {
    Is(Distribution),
    /// In the version of the kernel, the runtime or kubelet.
    InVersion(&'static str),
    /// The path of one of kubelet's files, or with a final slash, a folder above it.
    KubeletFile(&'static str),
    DnsNamespace(&'static str),
}

/// What comes of editing by hand something that a manager owns.
#[derive(Clone, Copy, PartialEq)]
pub enum DirectChange {
    /// It holds until somebody restarts, upgrades or replaces something.
    Stopgap,
    /// It fails, does harm, or is reverted.
    Futile,
    /// Likewise, and this command opens what to edit in its place.
    Replaced(&'static str),
}

/// Software that rewrites certain files or objects, and how to make a change to them last.
pub struct Manager {
    /// Any one is enough.
    pub signs: &'static [Sign],
    pub assets: &'static [Asset],
    pub direct_change: DirectChange,
    pub advice: &'static str,
}

const fn stopgap(
    signs: &'static [Sign],
    assets: &'static [Asset],
    advice: &'static str,
) -> Manager {
    Manager {
        signs,
        assets,
        direct_change: DirectChange::Stopgap,
        advice,
    }
}

const fn futile(signs: &'static [Sign], assets: &'static [Asset], advice: &'static str) -> Manager {
    Manager {
        signs,
        assets,
        direct_change: DirectChange::Futile,
        advice,
    }
}

const fn replaced(
    signs: &'static [Sign],
    assets: &'static [Asset],
    editor: &'static str,
    advice: &'static str,
) -> Manager {
    Manager {
        signs,
        assets,
        direct_change: DirectChange::Replaced(editor),
        advice,
    }
}

const BOTTLEROCKET: &[Sign] = &[
    InVersion("+bottlerocket"),
    KubeletFile("/etc/kubernetes/kubelet/config"),
];
const TALOS: &[Sign] = &[InVersion("-talos")];
const EKS: &[Sign] = &[Is(Eks), InVersion("-eks-")];
const OPENSHIFT_DNS: &[Sign] = &[Is(Openshift), DnsNamespace(OPENSHIFT_NAMESPACE)];

/// The first that fits is taken, so operating systems come before the distributions that run on
/// them.
pub const MANAGERS: &[Manager] = &[
    futile(
        BOTTLEROCKET,
        &[KubeletConfig, HostFiles],
        "Bottlerocket renders its files from its settings: make the change with `apiclient set`, \
         under settings.kubernetes or settings.kernel, and in the node's user data.",
    ),
    futile(
        TALOS,
        &[KubeletConfig, HostFiles],
        "Talos renders its files from the machine configuration: make the change with `talosctl \
         edit machineconfig`.",
    ),
    futile(
        TALOS,
        &[UnitStart, UnitRestart],
        "Talos has no systemd: use `talosctl service` and `talosctl logs`.",
    ),
    futile(
        &[KubeletFile("/nix/store/")],
        &[KubeletConfig, HostFiles],
        "NixOS builds its files: make the change in its configuration, and run `nixos-rebuild \
         switch`.",
    ),
    futile(
        &[Is(K3s)],
        &[Corefile],
        "k3s writes the ConfigMap coredns again whenever a server starts, which also takes back a \
         bad edit. Put additions in the ConfigMap coredns-custom, if the Corefile imports it. To \
         keep any other edit, first put a coredns.yaml.skip beside \
         {data}/server/manifests/coredns.yaml on every server.",
    ),
    stopgap(
        &[Is(K3s)],
        &[DnsWorkload],
        "k3s can put its own CoreDNS back from {data}/server/manifests/coredns.yaml; a \
         coredns.yaml.skip beside it prevents that.",
    ),
    futile(
        &[Is(Rke2)],
        &[Corefile, DnsReplicas],
        "RKE2's chart and its autoscaler set this: make the change in a HelmChartConfig for \
         rke2-coredns.",
    ),
    stopgap(
        &[Is(Rke2)],
        &[DnsWorkload],
        "An upgrade of RKE2 undoes it, unless a HelmChartConfig for rke2-coredns has it too.",
    ),
    futile(
        &[Is(K0s)],
        &[Corefile, DnsWorkload, DnsReplicas],
        "k0s reverts edits of its CoreDNS: to run your own, start the controllers with \
         --disable-components=coredns.",
    ),
    stopgap(
        &[Is(Microk8s)],
        &[Corefile, DnsWorkload, DnsReplicas],
        "It lasts until MicroK8s's dns add-on is enabled anew.",
    ),
    futile(
        &[Is(Microk8s)],
        &[UnitStart],
        "Use `microk8s start`, which also enables MicroK8s's services.",
    ),
    futile(
        EKS,
        &[Corefile],
        "The EKS add-on overwrites the ConfigMap coredns: set corefile in its configuration \
         values, with `aws eks update-addon`. Edit the ConfigMap only if CoreDNS is not installed \
         as an add-on.",
    ),
    stopgap(
        EKS,
        &[DnsWorkload, DnsReplicas],
        "The EKS add-on may overwrite it: make the change in its configuration values too.",
    ),
    stopgap(
        &[Is(Eks)],
        &[KubeletConfig],
        "EKS writes kubelet's files from the node group's user data: change spec.kubelet of its \
         NodeConfig too.",
    ),
    replaced(
        &[Is(Aks)],
        &[Corefile],
        "kubectl -n kube-system edit configmap coredns-custom",
        "AKS reverts edits of its Corefile: use the ConfigMap coredns-custom, with a key \
         *.override for lines of the main block or *.server for a block, and then restart the DNS \
         pods.",
    ),
    futile(
        &[Is(Aks)],
        &[DnsWorkload],
        "AKS reverts edits of this workload: remove whatever alters its pods, such as a webhook, \
         or ask Azure's support.",
    ),
    futile(
        &[Is(Aks)],
        &[DnsReplicas],
        "AKS sets their number from the ConfigMap coredns-autoscaler.",
    ),
    stopgap(
        &[Is(Aks)],
        &[KubeletConfig],
        "AKS writes kubelet's files again when it reimages the node: find what changed them.",
    ),
    replaced(
        &[Is(Gke)],
        &[Corefile],
        "kubectl -n kube-system edit configmap kube-dns",
        "GKE takes only stubDomains and upstreamNameservers, from the ConfigMap kube-dns.",
    ),
    futile(
        &[Is(Gke)],
        &[DnsWorkload],
        "GKE reverts edits of this workload: remove whatever alters its pods, or run a kube-dns \
         Deployment of your own.",
    ),
    futile(
        &[Is(Gke)],
        &[DnsReplicas],
        "GKE sets their number from the ConfigMap kube-dns-autoscaler.",
    ),
    stopgap(
        &[Is(Gke)],
        &[KubeletConfig, HostFiles],
        "GKE writes the node's files again at each boot: find what changed them, or replace the \
         node.",
    ),
    replaced(
        OPENSHIFT_DNS,
        &[Corefile],
        "kubectl edit dns.operator.openshift.io default",
        "OpenShift's DNS operator writes the Corefile from its own resource.",
    ),
    futile(
        OPENSHIFT_DNS,
        &[DnsWorkload, DnsService],
        "OpenShift's DNS operator reverts edits of this object: see `oc describe clusteroperator \
         dns`.",
    ),
    futile(
        &[Is(Openshift)],
        &[KubeletConfig],
        "The Machine Config Operator marks an edited node as degraded: make the change in a \
         KubeletConfig.",
    ),
    stopgap(
        &[Is(Minikube)],
        &[DnsWorkload, DnsReplicas],
        "`minikube start` can put the stock CoreDNS back.",
    ),
    stopgap(
        &[Is(Minikube)],
        &[KubeletConfig],
        "The next `minikube start` writes kubelet's files again: give it the setting as \
         --extra-config=kubelet.FLAG=VALUE, and repeat every other --extra-config of the cluster, \
         since the list is replaced.",
    ),
    futile(
        &[Is(Minikube)],
        &[UnitStart],
        "Use `minikube start`, as the user who started the cluster.",
    ),
    stopgap(
        &[Is(Usernetes)],
        &[KubeletConfig],
        "A new node starts from Usernetes's kubeadm-config.yaml: make the change there too.",
    ),
    stopgap(
        &[Is(Kind)],
        &[KubeletConfig],
        "A new cluster starts without it: add it to kubeadmConfigPatches in kind's config too.",
    ),
];
