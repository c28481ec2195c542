//! What loads firewall rules at boot, and what a cluster will need of a host that has not joined.

use crate::facts::Backend;

/// A unit that loads a file of firewall rules.
pub struct RuleLoader {
    pub unit: &'static str,
    pub backend: Backend,
    /// With whether it is for IPv6. nftables.service names its file in its command.
    pub files: &'static [(&'static str, bool)],
}

/// Debian's, Red Hat's and Arch's.
pub const RULE_LOADERS: &[RuleLoader] = &[
    RuleLoader {
        unit: "nftables.service",
        backend: Backend::Nftables,
        files: &[],
    },
    RuleLoader {
        unit: "netfilter-persistent.service",
        backend: Backend::IptablesNft,
        files: &[
            ("/etc/iptables/rules.v4", false),
            ("/etc/iptables/rules.v6", true),
        ],
    },
    RuleLoader {
        unit: "iptables.service",
        backend: Backend::IptablesNft,
        files: &[
            ("/etc/sysconfig/iptables", false),
            ("/etc/iptables/iptables.rules", false),
        ],
    },
    RuleLoader {
        unit: "ip6tables.service",
        backend: Backend::IptablesNft,
        files: &[
            ("/etc/sysconfig/ip6tables", true),
            ("/etc/iptables/ip6tables.rules", true),
        ],
    },
];

/// A file in the first takes the place of its namesake in the second.
pub const FIREWALLD_FOLDERS: [&str; 2] = ["/etc/firewalld", "/usr/lib/firewalld"];

/// The UDP ports at which other nodes' packets come in, each with who uses it.
pub const USUAL_TUNNELS: &[(u16, &str)] = &[
    (8472, "the VXLAN of flannel and Cilium"),
    (4789, "the VXLAN of Calico"),
    (6081, "Geneve"),
];

/// A name of each kind that the node's end of a pod's link can have.
pub const USUAL_POD_LINKS: &[&str] = &["cni0", "cali0", "lxc0", "veth0", "eni0"];
