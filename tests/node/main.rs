//! End to end, on a real node: systemd, systemd-resolved, containerd, kubelet, the API server and CoreDNS.

mod bind;
mod chart;
mod cluster_dns;
mod cni;
mod daemon;
mod distributions;
mod firewall;
mod fleet;
mod healthy;
mod kubelet_files;
mod monitoring;
mod network;
mod package;
mod path;
mod port53;
mod publishing;
mod resolver;
mod rollout;
mod rootless;
mod snapshots;
mod survival;
mod two_nodes;
