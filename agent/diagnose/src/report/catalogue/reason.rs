//! What holds for a reason, and reading one by its name.

use super::{CATALOGUE, CheckId, Entry, Reason};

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
                | DnsPodsMissing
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
            || matches!(
                self.entry().check,
                Some(CheckId::Path | CheckId::Lookup | CheckId::Traffic)
            )
    }

    /// Whether it means anything on a host that has joined no cluster.
    pub(crate) fn applies_before_joining(self) -> bool {
        use CheckId::*;
        matches!(
            self.entry().check,
            None | Some(Port53 | Bind | Rootless | Cni | Resolver)
        ) || matches!(
            self,
            Self::RuntimeDown
                | Self::ForwardingDisabled
                | Self::FirewallBlocks
                | Self::UpstreamUnreachable
                | Self::UpstreamsDisagree
                | Self::ProbeNameFails
                | Self::BreaksAtReboot
                | Self::BreaksAtReload
        )
    }

    /// Whether the state of a pod or a unit can be its evidence, beyond what a failed probe has
    /// read anyway.
    pub fn depends_on_lifecycles(self) -> bool {
        use Reason::*;
        self.entry().check == Some(CheckId::ClusterDns)
            || matches!(
                self,
                CniAgentMissing | CniConfigMissing | CniPluginMissing | FirewallBlocks
            )
    }
}

/// The error for a name that is no reason's, with the closest one that is.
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
