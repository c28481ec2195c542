//! The checks, and the question that each answers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of a check, each of which covers one area that cluster DNS depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CheckId {
    Port53,
    Bind,
    Rootless,
    Cni,
    Resolver,
    ClusterDns,
    Path,
    Network,
    Lookup,
    Traffic,
}

impl CheckId {
    pub fn all() -> &'static [Self] {
        &[
            Self::Port53,
            Self::Bind,
            Self::Rootless,
            Self::Cni,
            Self::Resolver,
            Self::ClusterDns,
            Self::Path,
            Self::Network,
            Self::Lookup,
            Self::Traffic,
        ]
    }

    pub fn question(self) -> &'static str {
        match self {
            Self::Port53 => "Who holds port 53, and does that stop a DNS pod?",
            Self::Bind => "May a DNS pod bind its port here?",
            Self::Rootless => "Do kubelet and the runtime really run without root?",
            Self::Cni => "Will the runtime's CNI set-up work?",
            Self::Resolver => "Is the resolv.conf that pods inherit usable?",
            Self::ClusterDns => {
                "Do kubelet, the Service and the DNS pods agree, and do the pods run?"
            }
            Self::Path => "Does each hop answer, asked from inside a pod?",
            Self::Network => "What on this node stops those packets?",
            Self::Lookup => {
                "Do outside names resolve for pods, and do the pods' resolver files still fit?"
            }
            Self::Traffic => {
                "Are queries lost, slow or refused in part, or is a DNS pod short of anything?"
            }
        }
    }
}
