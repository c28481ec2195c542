//! Links each symptom to its cause, so that one fault gives one headline.

use crate::report::{CheckId, Finding, Reason, Reason::*, Severity};

/// What keeps one DNS pod from serving.
const STOPS_A_DNS_POD: &[Reason] = &[
    ExecDenied,
    BindDenied,
    PortInUse,
    HealthPortInUse,
    ResolverLoop,
    ResolverEmpty,
    ResolverStale,
    DnsBackendDown,
];
/// Where a DNS pod is stuck, whatever has brought that about.
const DNS_POD_STAGES: &[Reason] = &[
    DnsPodHung,
    ApiAccessDenied,
    DnsPodCrashing,
    DnsImagePullFailed,
    DnsPodNotStarting,
];
/// What keeps any pod from starting on this node.
const STOPS_NEW_PODS: &[Reason] = &[
    RuntimeDown,
    KubeletDown,
    SysctlUnsupported,
    CniConfigMissing,
    CniConfigInvalid,
    CniConfigShadowed,
    CniAgentMissing,
    CniPluginMissing,
    CniNotLoaded,
    CniSubnetMismatch,
    CniAddressesExhausted,
    ResolverFileMissing,
    ResolverFileInvalid,
    PodSandboxFailed,
];
/// What cuts running pods off.
const CUTS_PODS_OFF: &[Reason] = &[
    CniSubnetMismatch,
    PodOutsideClusterNetwork,
    PodAddressDuplicate,
    CniAgentMissing,
];

/// What leaves a running DNS pod without a usable upstream. Even a warning of these is cause
/// enough.
const SPOILS_UPSTREAMS: &[Reason] = &[
    UpstreamUnreachable,
    ResolverLoop,
    ResolverEmpty,
    ResolverWrongFamily,
];

/// What can explain a finding, likeliest first. No reason explains itself, even by way of others.
fn explanations(symptom: Reason) -> Vec<Reason> {
    match symptom {
        KubeletDown => vec![RuntimeDown],
        // These are the work of pods.
        CniAgentMissing | ServiceRulesMissing => vec![RuntimeDown, KubeletDown],
        ConntrackStale => vec![
            ServiceRulesMissing,
            DnsAddressClaimed,
            PacketDropped,
            DnsNoEndpoints,
            DnsPodCrashing,
        ],
        // An agent installs its provider's programs and routes, and masquerades its pods.
        CniPluginMissing => vec![CniAgentMissing],
        PodRouteMissing | MasqueradeMissing | RouteDrops | NeighborEntryWrong | PacketDropped => {
            CUTS_PODS_OFF.to_vec()
        }
        PodOutsideClusterNetwork => vec![CniSubnetMismatch],
        PodSandboxFailed => STOPS_NEW_PODS
            .iter()
            .copied()
            .filter(|&cause| cause != PodSandboxFailed)
            .collect(),
        KubeProxyFailing | CniAgentFailing => vec![RuntimeDown, KubeletDown, PodSandboxFailed],
        DnsPodNotStarting => STOPS_NEW_PODS.to_vec(),
        DnsImagePullFailed => vec![RuntimeDown, KubeletDown],
        DnsBackendDown => vec![
            ApiServiceUnreachable,
            ApiAccessDenied,
            DnsPodHung,
            DnsImagePullFailed,
        ],
        DnsPodCrashing => [
            STOPS_A_DNS_POD,
            &[
                DnsPodHung,
                ApiAccessDenied,
                ApiServiceUnreachable,
                RuntimeDown,
                KubeletDown,
            ],
        ]
        .concat(),
        DnsPodNotReady => [
            STOPS_A_DNS_POD,
            &[
                DnsPodCrashing,
                ApiServiceUnreachable,
                RuntimeDown,
                KubeletDown,
            ],
        ]
        .concat(),
        NodeLocalDnsDown => [STOPS_A_DNS_POD, DNS_POD_STAGES, &[RuntimeDown, KubeletDown]].concat(),
        DnsNoEndpoints => [
            STOPS_A_DNS_POD,
            DNS_POD_STAGES,
            &[DnsPodNotReady, ApiServiceUnreachable],
            STOPS_NEW_PODS,
        ]
        .concat(),
        ApiServiceUnreachable => CUTS_PODS_OFF.to_vec(),
        UpstreamUnreachable => [&[ResolverStale], CUTS_PODS_OFF].concat(),
        OutsideNamesFail | NameResolvesOnNodeOnly | CorefileForwardMissing => {
            SPOILS_UPSTREAMS.to_vec()
        }
        AirGapped => vec![ResolverLoop],
        ProbeNameFails => [&[UpstreamUnreachable], CUTS_PODS_OFF].concat(),
        SearchListBreaksMusl => vec![ResolverLimitsExceeded],
        DnsEndpointUnreachable => [
            &[
                DnsPodHung,
                DnsBackendDown,
                ResolverLoop,
                ClusterDomainMismatch,
                ClusterZoneNotServed,
            ],
            CUTS_PODS_OFF,
        ]
        .concat(),
        CacheUpstreamUnreachable => [
            &[DnsNoEndpoints, DnsEndpointUnreachable],
            STOPS_A_DNS_POD,
            DNS_POD_STAGES,
            CUTS_PODS_OFF,
        ]
        .concat(),
        DnsServiceUnreachable => {
            let nearer = [
                NodeLocalDnsDown,
                ClusterDnsMismatch,
                ClusterDomainMismatch,
                ClusterZoneNotServed,
                DnsNoEndpoints,
                CacheUpstreamUnreachable,
                DnsEndpointUnreachable,
            ];
            [
                &nearer,
                STOPS_A_DNS_POD,
                DNS_POD_STAGES,
                &[DnsPodNotReady, ApiServiceUnreachable],
                CUTS_PODS_OFF,
            ]
            .concat()
        }
        _ => Vec::new(),
    }
}

/// `explained` are links that a check has proved; they come before the table's.
pub fn link(findings: &mut [Finding], explained: &[(Reason, String)]) {
    for index in 0..findings.len() {
        let symptom = &findings[index];
        let proved = explained
            .iter()
            .find(|(reason, _)| *reason == symptom.reason)
            .map(|(_, cause)| cause.clone());
        let explains = |cause: &&Finding| {
            let is_about_one_pod = matches!(
                symptom.reason,
                DnsPodCrashing | DnsPodNotReady | NodeLocalDnsDown
            ) && symptom.subject.starts_with("pod/");
            let about_another_pod =
                cause.subject.starts_with("pod/") && cause.subject != symptom.subject;
            let is_its_symptom = cause.caused_by.as_ref() == Some(&symptom.id);
            // A pod that keeps an old upstream is harmless only until that upstream is gone.
            let is_strong = cause.severity == Severity::Failing
                || (cause.reason, symptom.reason) == (ResolverStale, UpstreamUnreachable)
                || (cause.reason, symptom.reason) == (ApiServiceUnreachable, DnsPodNotReady)
                || ((cause.reason, symptom.reason)
                    == (DnsEndpointUnreachable, DnsServiceUnreachable)
                    && cause.severity == symptom.severity)
                || (cause.severity, symptom.reason) == (Severity::Warning, PodSandboxFailed)
                || (cause.severity == Severity::Warning && symptom.check == CheckId::Lookup);
            is_strong && !is_its_symptom && !(is_about_one_pod && about_another_pod)
        };
        let by_table = || {
            explanations(symptom.reason).into_iter().find_map(|reason| {
                findings
                    .iter()
                    .filter(explains)
                    .find(|cause| cause.reason == reason)
            })
        };
        let cause = proved.or_else(|| {
            by_table()
                .filter(|_| !symptom.stands_alone)
                .map(|cause| cause.id.clone())
        });
        findings[index].caused_by = cause.or(findings[index].caused_by.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_reason_explains_itself() {
        fn assert_no_ring(reason: Reason, trail: &mut Vec<Reason>) {
            assert!(!trail.contains(&reason), "{trail:?} leads back to {reason}");
            trail.push(reason);
            explanations(reason)
                .into_iter()
                .for_each(|cause| assert_no_ring(cause, trail));
            trail.pop();
        }
        crate::report::CATALOGUE
            .iter()
            .for_each(|entry| assert_no_ring(entry.reason, &mut Vec::new()));
    }
}
