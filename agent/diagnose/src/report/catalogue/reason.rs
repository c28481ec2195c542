//! The reasons' names and their order.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CLUSTER_DNS, Entry, LOOKUP, PATH, TRAFFIC};

/// Takes each reason with the file that has its entry, so that a missing entry does not compile.
macro_rules! reasons {
    ($($file:ident::$reason:ident,)*) => {
        /// In the order of precedence among equally severe causes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Reason { $($reason),* }

        pub const CATALOGUE: &[Entry] = &[$(super::$file::$reason),*];
    };
}

reasons! {
    cluster_dns::RuntimeDown,
    cluster_dns::KubeletDown,
    bind::ExecDenied,
    bind::BindDenied,
    bind::SysctlUnsupported,
    bind::BindWouldBeDenied,
    port53::PortInUse,
    port53::HealthPortInUse,
    cni::CniConfigMissing,
    cni::CniConfigInvalid,
    cni::CniConfigShadowed,
    cni::CniAgentMissing,
    cni::CniPluginMissing,
    cni::CniNotLoaded,
    cni::CniSubnetMismatch,
    cni::CniAddressesExhausted,
    cni::PodOutsideClusterNetwork,
    cni::PodAddressDuplicate,
    resolver::ResolverFileMissing,
    resolver::ResolverFileInvalid,
    resolver::ResolverLoop,
    resolver::ResolverEmpty,
    resolver::ResolverWrongFamily,
    resolver::ResolverStale,
    resolver::ResolverLimitsExceeded,
    cluster_dns::ClusterDnsUnset,
    cluster_dns::NodeLocalDnsDown,
    cluster_dns::ClusterDnsMismatch,
    cluster_dns::ClusterDomainMismatch,
    network::ForwardingDisabled,
    network::BridgeNetfilterDisabled,
    network::FirewallBlocks,
    network::LinkDown,
    network::RouteDrops,
    network::ReversePathFilterDrops,
    network::NeighborEntryWrong,
    network::TrafficControlDrops,
    network::ServiceRulesMissing,
    network::PodRangeOverlap,
    network::PodRouteMissing,
    network::MasqueradeMissing,
    network::ConntrackFull,
    network::MtuMismatch,
    network::DnsAddressClaimed,
    network::PacketDropped,
    network::DnsEndpointStale,
    cluster_dns::DnsBackendDown,
    cluster_dns::PodSandboxFailed,
    cluster_dns::DnsPodNotStarting,
    cluster_dns::DnsImagePullFailed,
    cluster_dns::DnsPodHung,
    cluster_dns::ApiAccessDenied,
    cluster_dns::DnsPodCrashing,
    cluster_dns::DnsPodNotReady,
    cluster_dns::DnsServiceMisconfigured,
    cluster_dns::ClusterZoneNotServed,
    cluster_dns::CorefileReloadFailed,
    cluster_dns::KubeProxyFailing,
    cluster_dns::CniAgentFailing,
    cluster_dns::DnsNoEndpoints,
    path::ApiServiceUnreachable,
    path::DnsEndpointUnreachable,
    path::CacheUpstreamUnreachable,
    path::DnsServiceUnreachable,
    path::PodDnsBlocked,
    path::UpstreamUnreachable,
    lookup::CorefileForwardMissing,
    lookup::OutsideNamesFail,
    lookup::ForwardedZoneFails,
    lookup::UpstreamsDisagree,
    lookup::NameResolvesOnNodeOnly,
    lookup::ProbeNameFails,
    lookup::PodResolverStale,
    lookup::SearchListBreaksMusl,
    network::ConntrackStale,
    traffic::DnsServerOverloaded,
    traffic::QueriesLost,
    traffic::QueriesSlow,
    traffic::DnsServerErrors,
    traffic::StaleDnsSocket,
    traffic::DnsPodMemoryLow,
    network::BreaksAtReboot,
    port53::PortCapturedByNat,
    resolver::SearchDomainWildcard,
    rootless::RootlessMixed,
    rootless::UserNamespaceMapsRoot,
    rootless::RootlessStatusMismatch,
    rootless::RootlessPrerequisiteMissing,
    lookup::AirGapped,
    why::NetworkPolicyDenies,
    why::PodDnsSettings,
    why::NameserverUnreachable,
    why::ServiceNotFound,
    why::HeadlessServiceEmpty,
    why::ExternalNameDangling,
    why::ResolverLibraryFails,
    why::NameNotFound,
    why::LookupSlow,
    why::LookupWastesQueries,
    why::HostsFileEntry,
    any_check::ConfigIgnored,
    any_check::InspectionIncomplete,
}

impl Reason {
    pub fn entry(self) -> &'static Entry {
        &CATALOGUE[self as usize]
    }

    /// Whether a node that is starting passes through this state.
    pub fn is_normal_at_start(self) -> bool {
        use Reason::*;
        let cni = matches!(
            self,
            CniConfigMissing
                | CniPluginMissing
                | CniAgentMissing
                | CniNotLoaded
                | PodRouteMissing
                | LinkDown
                | NeighborEntryWrong
                | PacketDropped
        );
        let processes = matches!(
            self,
            KubeletDown
                | RuntimeDown
                | RootlessMixed
                | NodeLocalDnsDown
                | ServiceRulesMissing
                | DnsNoEndpoints
                | DnsPodCrashing
                | DnsPodNotStarting
                | DnsPodNotReady
                | PodSandboxFailed
                | ApiAccessDenied
                | KubeProxyFailing
                | CniAgentFailing
        );
        cni || processes
            || matches!(self, ResolverFileMissing | ResolverEmpty)
            || [PATH, LOOKUP, TRAFFIC].contains(&self.entry().check)
    }

    /// Whether it is about one pod and one name, so that only `why` reports it.
    pub fn is_only_of_why(self) -> bool {
        (Reason::NetworkPolicyDenies..=Reason::HostsFileEntry).contains(&self)
    }

    /// Whether the state of a pod or a unit can be its evidence, beyond what a failed probe has
    /// read anyway.
    pub fn depends_on_lifecycles(self) -> bool {
        use Reason::*;
        self.entry().check == CLUSTER_DNS
            || matches!(
                self,
                CniAgentMissing | CniConfigMissing | CniPluginMissing | FirewallBlocks
            )
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no such reason; the nearest is {nearest}")]
pub struct UnknownReason {
    nearest: String,
}

impl std::str::FromStr for Reason {
    type Err = UnknownReason;

    fn from_str(name: &str) -> Result<Self, UnknownReason> {
        let names = || {
            CATALOGUE
                .iter()
                .map(|entry| (entry.reason, entry.reason.to_string()))
        };
        names()
            .find(|(_, known)| known.eq_ignore_ascii_case(name))
            .map(|(reason, _)| reason)
            .ok_or_else(|| {
                let nearest = node53_facts::text::nearest(name, names().map(|(_, known)| known));
                UnknownReason { nearest }
            })
    }
}
