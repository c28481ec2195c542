//! End to end, on a real node: systemd, systemd-resolved, containerd, kubelet, the API server and CoreDNS.

mod bind;
mod cluster_dns;
mod cni;
mod daemon;
mod firewall;
mod healthy;
mod network;
mod package;
mod path;
mod port53;
mod publishing;
mod resolver;
mod rootless;
mod survival;
mod two_nodes;
