//! Every reason, with its check and the file that has its entry.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::{CheckId::*, Entry};

macro_rules! list {
    ($($check:expr, $($module:ident)::+ => $($reason:ident),+;)*) => {
        /// In the order of precedence among equally severe causes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Reason { $($($reason,)+)* }

        /// The entry of each reason, in that order.
        pub const CATALOGUE: &[Entry] = &[$($(Entry { check: $check, ..$reason },)+)*];

        $(use super::$($module)::+::{$($reason),+};)*
    };
}

list! {
    Some(ClusterDns), cluster_dns::components => RuntimeDown, KubeletDown;
    Some(Bind), bind => ExecDenied, BindDenied, SysctlUnsupported, BindWouldBeDenied;
    Some(Port53), port53 => PortInUse, HealthPortInUse;
    Some(Cni), cni::config => CniConfigMissing, CniConfigInvalid, CniNotLoaded;
    Some(Cni), cni::shadowed => CniConfigShadowed;
    Some(Cni), cni::programs => CniAgentMissing, CniPluginMissing;
    Some(Cni), cni::addresses => CniSubnetMismatch, PodOutsideClusterNetwork;
    Some(Cni), cni::leases => CniAddressesExhausted;
    Some(Cni), cni::duplicates => PodAddressDuplicate;
    Some(Resolver), resolver => ResolverFileMissing, ResolverFileInvalid, ResolverLoop, ResolverEmpty, ResolverWrongFamily, ResolverStale, ResolverLimitsExceeded, SearchDomainWildcard;
    Some(ClusterDns), cluster_dns::cache => NodeLocalDnsDown;
    Some(ClusterDns), cluster_dns::address => ClusterDnsUnset, ClusterDnsMismatch;
    Some(ClusterDns), cluster_dns::domain => ClusterDomainMismatch;
    Some(Network), network::forwarding => ForwardingDisabled;
    Some(Network), network::bridge_filter => BridgeNetfilterDisabled;
    Some(Network), network::firewall => FirewallBlocks;
    Some(Network), network::drops => LinkDown, RouteDrops, ReversePathFilterDrops, NeighborEntryWrong, TrafficControlDrops;
    Some(Network), network::services => ServiceRulesMissing;
    Some(Network), network::ranges => PodRangeOverlap, MasqueradeMissing;
    Some(Network), network::routes => PodRouteMissing;
    Some(Network), network::conntrack => ConntrackFull;
    Some(Network), network::mtu => MtuMismatch;
    Some(Network), network::claimed => DnsAddressClaimed;
    Some(Network), network::drops::unnamed => PacketDropped;
    Some(Network), network::stale_endpoint => DnsEndpointStale;
    Some(ClusterDns), cluster_dns::backend => DnsBackendDown;
    Some(ClusterDns), cluster_dns::sandboxes => PodSandboxFailed;
    Some(ClusterDns), lifecycle => DnsPodNotStarting, DnsImagePullFailed, DnsPodHung, ApiAccessDenied, DnsPodCrashing, DnsPodNotReady, KubeProxyFailing, CniAgentFailing;
    Some(ClusterDns), cluster_dns::service => DnsServiceMisconfigured;
    Some(ClusterDns), cluster_dns::zone => ClusterZoneNotServed;
    Some(ClusterDns), cluster_dns::reload => CorefileReloadFailed;
    Some(ClusterDns), cluster_dns::endpoints => DnsNoEndpoints;
    Some(Path), path::symptoms => ApiServiceUnreachable, DnsEndpointUnreachable, CacheUpstreamUnreachable, DnsServiceUnreachable, UpstreamUnreachable;
    Some(Path), path::isolated => PodDnsBlocked;
    Some(Lookup), lookup => CorefileForwardMissing, OutsideNamesFail, ForwardedZoneFails, UpstreamsDisagree, NameResolvesOnNodeOnly, ProbeNameFails, AirGapped;
    Some(Lookup), lookup::pods => PodResolverStale;
    Some(Lookup), lookup::search => SearchListBreaksMusl;
    Some(Network), network::stale_conntrack => ConntrackStale;
    Some(Traffic), traffic::overload => DnsServerOverloaded;
    Some(Traffic), traffic::loss => QueriesLost;
    Some(Traffic), traffic::replies => QueriesSlow, DnsServerErrors;
    Some(Traffic), traffic::stale => StaleDnsSocket;
    Some(Traffic), traffic::memory => DnsPodMemoryLow;
    Some(Network), network::boot => BreaksAtReboot;
    Some(Port53), port53::nat => PortCapturedByNat;
    Some(Rootless), rootless => RootlessMixed, UserNamespaceMapsRoot, RootlessStatusMismatch;
    Some(Rootless), rootless::prerequisites => RootlessPrerequisiteMissing;
    Some(Lookup), why::reasons => NetworkPolicyDenies, PodDnsSettings, NameserverUnreachable, ServiceNotFound, HeadlessServiceEmpty, ExternalNameDangling, ResolverLibraryFails, NameNotFound, LookupSlow, LookupWastesQueries, HostsFileEntry;
    None, remarks => ConfigIgnored;
    None, incomplete => InspectionIncomplete;
}
