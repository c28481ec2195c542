//! End to end, on a real node: systemd, systemd-resolved, containerd, kubelet, the API server and CoreDNS.

mod bind;
mod cni;
mod daemon;
mod healthy;
mod port53;
mod resolver;
mod rootless;
