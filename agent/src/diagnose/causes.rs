//! Links each symptom to its cause, so that one fault gives one headline.

use crate::report::{Finding, Reason, Reason::*, Severity};

/// What keeps one DNS pod from serving.
const STOPS_A_DNS_POD: &[Reason] =
    &[ExecDenied, BindDenied, PortInUse, HealthPortInUse, ResolverLoop, ResolverEmpty, ResolverStale, DnsBackendDown];
/// What keeps any pod from starting on this node.
const STOPS_NEW_PODS: &[Reason] = &[
    RuntimeDown,
    KubeletDown,
    SysctlUnsupported,
    CniConfigMissing,
    CniConfigInvalid,
    CniAgentMissing,
    CniPluginMissing,
    CniNotLoaded,
    CniSubnetMismatch,
    CniAddressesExhausted,
    ResolverFileMissing,
    ResolverFileInvalid,
];
/// What cuts running pods off.
const CUTS_PODS_OFF: &[Reason] = &[CniSubnetMismatch, PodOutsideClusterNetwork, CniAgentMissing];

/// What can explain a finding, likeliest first. No reason explains itself, even by way of others.
fn explanations(symptom: Reason) -> Vec<Reason> {
    match symptom {
        KubeletDown => vec![RuntimeDown],
        // These are the work of pods.
        CniAgentMissing | ServiceRulesMissing => vec![RuntimeDown, KubeletDown],
        ConntrackStale => vec![ServiceRulesMissing, DnsNoEndpoints, DnsPodCrashing],
        // An agent installs its provider's programs and routes, and masquerades its pods.
        CniPluginMissing => vec![CniAgentMissing],
        PodRouteMissing | MasqueradeMissing => CUTS_PODS_OFF.to_vec(),
        PodOutsideClusterNetwork => vec![CniSubnetMismatch],
        DnsBackendDown => vec![ApiServiceUnreachable],
        DnsPodCrashing => [STOPS_A_DNS_POD, &[ApiServiceUnreachable, RuntimeDown, KubeletDown]].concat(),
        DnsNoEndpoints => [STOPS_A_DNS_POD, &[DnsPodCrashing, ApiServiceUnreachable], STOPS_NEW_PODS].concat(),
        ApiServiceUnreachable => CUTS_PODS_OFF.to_vec(),
        UpstreamUnreachable => [&[ResolverStale], CUTS_PODS_OFF].concat(),
        DnsEndpointUnreachable => [&[DnsBackendDown, ResolverLoop, ClusterDomainMismatch], CUTS_PODS_OFF].concat(),
        DnsServiceUnreachable => {
            let nearer = [ClusterDnsMismatch, ClusterDomainMismatch, DnsNoEndpoints, DnsEndpointUnreachable];
            [&nearer, STOPS_A_DNS_POD, &[DnsPodCrashing, ApiServiceUnreachable], CUTS_PODS_OFF].concat()
        }
        _ => Vec::new(),
    }
}

/// `explained` are links that a check has proved; they come before the table's.
pub fn link(findings: &mut [Finding], explained: &[(Reason, String)]) {
    for index in 0..findings.len() {
        let symptom = &findings[index];
        let proved = explained.iter().find(|(reason, _)| *reason == symptom.reason).map(|(_, cause)| cause.clone());
        let explains = |cause: &&Finding| {
            let about_another_pod = cause.subject.starts_with("pod/")
                && cause.subject != symptom.subject
                && STOPS_A_DNS_POD.contains(&cause.reason);
            // A pod that keeps an old upstream is harmless only until that upstream is gone.
            let is_strong = cause.severity == Severity::Failing
                || (cause.reason, symptom.reason) == (ResolverStale, UpstreamUnreachable);
            is_strong && !(symptom.reason == DnsPodCrashing && about_another_pod)
        };
        let by_table = || {
            explanations(symptom.reason)
                .into_iter()
                .find_map(|reason| findings.iter().filter(explains).find(|cause| cause.reason == reason))
        };
        let cause = proved.or_else(|| by_table().filter(|_| !symptom.stands_alone).map(|cause| cause.id.clone()));
        findings[index].caused_by = cause;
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
            explanations(reason).into_iter().for_each(|cause| assert_no_ring(cause, trail));
            trail.pop();
        }
        crate::report::CATALOGUE.iter().for_each(|entry| assert_no_ring(entry.reason, &mut Vec::new()));
    }
}
