//! Every detector: its check, its file, and the reasons whose entries stand in that file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Detected, Detector};
use crate::report::{CheckId::*, Entry};

/// `entries` are of reasons that come from elsewhere than a detector.
macro_rules! list {
    ($(
        detectors { $($check:ident, $($file:ident)::+ => $($reason:ident),*;)* }
        entries { $($other_check:expr, $($other_file:ident)::+ => $($other:ident),+;)* }
    )*) => {
        /// In the order of precedence among equally severe causes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Reason { $($($($reason,)*)* $($($other,)+)*)* }

        /// The entry of each reason, in that order.
        pub const CATALOGUE: &[Entry] = &[$(
            $($(Entry { check: Some($check), ..$reason },)*)*
            $($(Entry { check: $other_check, ..$other },)+)*
        )*];

        pub const DETECTORS: &[Detector] = &[$($(
            Detector { check: $check, detect: |model| super::$($file)::+::detect(model).into_result() },
        )*)*];

        $($(#[allow(unused_imports)] use super::$($file)::+::{$($reason),*};)*)*
        $($(use super::$($other_file)::+::{$($other),+};)*)*
    };
}

list! {
    detectors {
        ClusterDns, cluster_dns::components => RuntimeDown, KubeletDown;
        Bind, bind => ExecDenied, BindDenied, SysctlUnsupported, BindWouldBeDenied;
        Port53, port53 => PortInUse, HealthPortInUse;
        Cni, cni::config => CniConfigMissing, CniConfigInvalid;
        Cni, cni::shadowed => CniConfigShadowed;
        Cni, cni::programs => CniAgentMissing, CniPluginMissing;
        Cni, cni::not_loaded => CniNotLoaded;
        Cni, cni::addresses => CniSubnetMismatch, PodOutsideClusterNetwork;
        Cni, cni::leases => CniAddressesExhausted;
        Cni, cni::duplicates => PodAddressDuplicate;
                Cni, cni::unleased => PodLeaseMissing;
        Cni, cni::routes =>;
        Resolver, resolver::node => NodeResolverFails;
        Resolver, joining::upstreams =>;
        Resolver, resolver::unreadable => PodResolverUnreadable;
        Resolver, resolver => ResolverFileMissing, ResolverFileInvalid, ResolverLoop, ResolverEmpty, ResolverWrongFamily, ResolverStale, ResolverLimitsExceeded, SearchDomainWildcard;
        ClusterDns, cluster_dns::cache => NodeLocalDnsDown;
        ClusterDns, cluster_dns::address => ClusterDnsUnset, ClusterDnsMismatch;
        ClusterDns, cluster_dns::domain => ClusterDomainMismatch;
        Network, network::forwarding => ForwardingDisabled;
        Network, joining::forwarding =>;
        Network, network::bridge_filter => BridgeNetfilterDisabled;
        Network, network::firewall => FirewallBlocks;
        Network, joining::firewall =>;
        Network, network::drops => LinkDown, RouteDrops, ReversePathFilterDrops, NeighborEntryWrong, TrafficControlDrops;
        Network, network::services => ServiceRulesMissing;
        Network, network::service_table =>;
        Network, network::enforcer => NetworkPolicyDenies, DataPlaneDrops;
        Network, network::ranges => PodRangeOverlap, MasqueradeMissing;
        Network, network::routes => PodRouteMissing;
                Network, network::unrouted =>;
        Network, network::conntrack => ConntrackFull;
        Network, network::mtu => MtuMismatch;
        Network, network::claimed => DnsAddressClaimed;
        Network, network::drops::unnamed => PacketDropped;
        Network, network::drops::gateway =>;
        Network, network::drops::rewritten =>;
        Network, network::inbound =>;
        Network, network::stale_endpoint => DnsEndpointStale;
        ClusterDns, lifecycle::control_plane => ControlPlaneDown;
        ClusterDns, cluster_dns::backend => DnsBackendDown;
        ClusterDns, cluster_dns::sandboxes => PodSandboxFailed;
        ClusterDns, lifecycle => DnsPodNotStarting, DnsImagePullFailed, DnsPodHung, ApiAccessDenied, DnsPodCrashing, DnsPodNotReady, KubeProxyFailing, CniAgentFailing;
        ClusterDns, cluster_dns::service => DnsServiceMisconfigured;
        ClusterDns, cluster_dns::zone => ClusterZoneNotServed;
        ClusterDns, cluster_dns::reload => CorefileReloadFailed;
        ClusterDns, cluster_dns::killed => DnsPodOomKilled;
        ClusterDns, cluster_dns::workload => DnsPodsMissing;
        ClusterDns, cluster_dns::endpoints => DnsNoEndpoints;
    }
    entries {
        Some(Path), path::symptoms => ApiServiceUnreachable, DnsEndpointUnreachable, CacheUpstreamUnreachable, DnsServiceUnreachable, UpstreamUnreachable;
    }
    detectors {
        Path, path::isolated => PodDnsBlocked;
        Lookup, lookup => CorefileForwardMissing, OutsideNamesFail, ForwardedZoneFails, UpstreamsDisagree, NameResolvesOnNodeOnly, ProbeNameFails, AirGapped;
                        Lookup, joining::names =>;
        Lookup, lookup::autopath =>;
        Lookup, lookup::records => WrongAddress, DnsRecordsStale, RecordTypeFails;
        Lookup, lookup::large => LargeAnswersFail;
        Lookup, lookup::pods => PodResolverStale;
        Lookup, lookup::search => SearchListBreaksMusl;
        Network, network::stale_conntrack => ConntrackStale;
        Traffic, traffic::overload => DnsServerOverloaded;
        Traffic, traffic::loss => QueriesLost;
        Traffic, traffic::replies => QueriesSlow, DnsServerErrors;
        Traffic, traffic::stale => StaleDnsSocket;
        Traffic, traffic::memory => DnsPodMemoryLow;
        Network, network::boot => BreaksAtReboot;
        Network, network::next_rules => BreaksAtReload;
        ClusterDns, cluster_dns::disabled =>;
        Port53, port53::nat => PortCapturedByNat;
        Rootless, rootless => RootlessMixed, UserNamespaceMapsRoot, RootlessStatusMismatch;
        Rootless, rootless::prerequisites => RootlessPrerequisiteMissing;
        Cni, cni::ignored =>;
        Resolver, resolver::ignored =>;
        Network, network::ignored =>;
    }
    entries {
        Some(Lookup), why::reasons => PodDnsSettings, NameserverUnreachable, ServiceNotFound, HeadlessServiceEmpty, ExternalNameDangling, ResolverLibraryFails, NameNotFound, LookupSlow, LookupWastesQueries, HostsFileEntry;
        Some(ClusterDns), preview => CorefileInvalid;
        None, remarks => ConfigIgnored;
        None, incomplete => InspectionIncomplete;
    }
}
