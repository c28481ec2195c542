//! Quick tests in throw-away namespaces, with the real kernel, dnsmasq and CoreDNS.

mod bad_input;
mod bind_matrix;
mod command_line;
mod distributions;
mod firewall_walk;
mod freshness;
mod holders;
mod http;
mod incidents;
mod old_kernels;
mod real_coredns;
mod real_readers;
mod real_resolvers;
mod snapshots;
mod trust;
mod user_namespaces;

use node53_tests::{Host, Sandbox};

const CNI: &str = include_str!("../lab/node/10-bridge.conflist");
const KUBELET_HEADER: &str =
    "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
/// No runtime answers in a sandbox, so these are the checks that its files and processes can
/// settle.
const LOCAL: &str = "--offline --only port53,bind,rootless,cni,resolver";

/// The files of a healthy kubeadm node, with no process yet.
fn joined() -> Sandbox {
    let host = Sandbox::start();
    host.write("/etc/kubernetes/kubelet.conf", "kind: Config\n");
    host.write(
        "/var/lib/kubelet/config.yaml",
        &format!("{KUBELET_HEADER}clusterDNS: [10.96.0.10]\n"),
    );
    host.write("/etc/cni/net.d/10-bridge.conflist", CNI);
    host.write("/etc/containerd/config.toml", "version = 2\n");
    host
}
