//! The versions of other software that first accept what a fix sets.

/// A program whose version decides whether a fix can be used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Software {
    Kubelet,
    Containerd,
}

impl Software {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::Containerd => "containerd",
        }
    }
}

/// Something that a fix relies on, and the first release of kubelet or containerd that has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Feature {
    pub software: Software,
    /// The major and the minor version.
    pub since: [u32; 2],
    /// Completes "kubelet 1.22, which ...".
    pub benefit: &'static str,
}

/// An older kubelet rejects the pod as `SysctlForbidden`, and its ReplicaSet makes new ones without
/// end.
pub const POD_PORT_SYSCTL: Feature = Feature {
    software: Software::Kubelet,
    since: [1, 22],
    benefit: "lets a pod ask for low ports",
};

/// An older containerd ignores `enable_unprivileged_ports`.
pub const UNPRIVILEGED_PORTS_OPTION: Feature = Feature {
    software: Software::Containerd,
    since: [1, 6],
    benefit: "can open low ports for every pod",
};
