//! Where things are when no running process says so.

use crate::facts::RuntimeKind;

/// In falling priority.
pub const UNIT_FOLDERS: &[&str] = &[
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
pub const DOCKERSHIM_SOCKET: &str = "/var/run/dockershim.sock";

/// A container runtime's process name, and its default socket and state folder.
pub struct RuntimeLayout {
    pub kind: RuntimeKind,
    pub process: &'static str,
    pub socket: &'static str,
    /// Left behind by a stopped runtime.
    pub state_folder: &'static str,
}

/// containerd comes last: Docker brings one of its own.
pub const RUNTIMES: &[RuntimeLayout] = &[
    RuntimeLayout {
        kind: RuntimeKind::CriO,
        process: "crio",
        socket: "/var/run/crio/crio.sock",
        state_folder: "/var/run/crio",
    },
    RuntimeLayout {
        kind: RuntimeKind::Docker,
        process: "dockerd",
        socket: "/var/run/cri-dockerd.sock",
        state_folder: "/var/run/docker",
    },
    RuntimeLayout {
        kind: RuntimeKind::Containerd,
        process: "containerd",
        socket: CONTAINERD_SOCKET,
        state_folder: "/run/containerd",
    },
];

pub const RESOLVED_UPSTREAMS: &str = "/run/systemd/resolve/resolv.conf";

/// It names systemd-resolved's stub, on loopback.
pub const RESOLVED_STUB_FILE: &str = "/run/systemd/resolve/stub-resolv.conf";

/// Files that may list the real upstreams when `/etc/resolv.conf` names a local stub.
pub const RESOLVER_FILES: &[&str] = &[
    RESOLVED_UPSTREAMS,
    "/run/NetworkManager/no-stub-resolv.conf",
    "/run/dnsmasq/resolv.conf",
    "/etc/resolv.conf",
];
