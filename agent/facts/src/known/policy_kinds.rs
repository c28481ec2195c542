//! The kinds of network policy that `why` and `preview` evaluate.

/// One kind of object, and where the API server has it.
#[derive(Debug)]
pub struct PolicyKind {
    pub title: &'static str,
    /// As kubectl takes it: the plural, and then the group.
    pub resource: &'static str,
    pub version: &'static str,
    pub is_namespaced: bool,
}

impl PolicyKind {
    /// Its plural, and its API group.
    pub fn plural_and_group(&self) -> (&'static str, &'static str) {
        self.resource.split_once('.').unwrap_or_default()
    }
}

const fn namespaced(
    title: &'static str,
    resource: &'static str,
    version: &'static str,
) -> PolicyKind {
    PolicyKind {
        title,
        resource,
        version,
        is_namespaced: true,
    }
}

const fn global(title: &'static str, resource: &'static str, version: &'static str) -> PolicyKind {
    PolicyKind {
        title,
        resource,
        version,
        is_namespaced: false,
    }
}

pub const NETWORK_POLICY: PolicyKind =
    namespaced("NetworkPolicy", "networkpolicies.networking.k8s.io", "v1");
pub const CILIUM: PolicyKind = namespaced(
    "CiliumNetworkPolicy",
    "ciliumnetworkpolicies.cilium.io",
    "v2",
);
pub const CILIUM_CLUSTERWIDE: PolicyKind = global(
    "CiliumClusterwideNetworkPolicy",
    "ciliumclusterwidenetworkpolicies.cilium.io",
    "v2",
);
pub const CALICO: PolicyKind = namespaced(
    "Calico NetworkPolicy",
    "networkpolicies.crd.projectcalico.org",
    "v1",
);
pub const CALICO_GLOBAL: PolicyKind = global(
    "GlobalNetworkPolicy",
    "globalnetworkpolicies.crd.projectcalico.org",
    "v1",
);
/// No policy itself: it orders Calico's.
pub const CALICO_TIER: PolicyKind = global("Tier", "tiers.crd.projectcalico.org", "v1");
pub const ADMIN: PolicyKind = global(
    "AdminNetworkPolicy",
    "adminnetworkpolicies.policy.networking.k8s.io",
    "v1alpha1",
);
pub const BASELINE: PolicyKind = global(
    "BaselineAdminNetworkPolicy",
    "baselineadminnetworkpolicies.policy.networking.k8s.io",
    "v1alpha1",
);
pub const CLUSTER: PolicyKind = global(
    "ClusterNetworkPolicy",
    "clusternetworkpolicies.policy.networking.k8s.io",
    "v1alpha2",
);

/// By an object's `apiVersion` and `kind`. Calico's API server takes the objects of its CRDs under a
/// group of its own.
pub fn named(api_version: &str, kind: &str) -> Option<&'static PolicyKind> {
    let group = api_version.split('/').next()?.trim_start_matches("crd.");
    let mut all = [&NETWORK_POLICY].into_iter().chain(CUSTOM_KINDS);
    all.find(|own| {
        own.title.rsplit(' ').next() == Some(kind)
            && own.plural_and_group().1.trim_start_matches("crd.") == group
    })
}

/// Those that a cluster has only once they are installed.
pub const CUSTOM_KINDS: &[PolicyKind] = &[
    CILIUM,
    CILIUM_CLUSTERWIDE,
    CALICO,
    CALICO_GLOBAL,
    CALICO_TIER,
    ADMIN,
    BASELINE,
    CLUSTER,
];
