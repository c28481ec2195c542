//! Why node53 could not run on another node, each with what to do about it.

use std::{fmt::Display, time::Duration};

use crate::{cluster::ApiError, fleet::RequestError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(
        "no permission to {verb} {resource} in the namespace {namespace}. Ask for that, or name a namespace where you may with -n; a pod that sees the node equals root on it, so this is for administrators"
    )]
    NoRight {
        verb: &'static str,
        resource: &'static str,
        namespace: String,
    },
    #[error(
        "Pod Security forbids a pod that sees the node in the namespace {namespace}. Name another with -n, which has the label pod-security.kubernetes.io/enforce=privileged"
    )]
    PodSecurity { namespace: String },
    #[error(
        "the API server refuses the pod in the namespace {namespace}: {cause}. Name another namespace with -n"
    )]
    Refused { namespace: String, cause: ApiError },
    #[error("{node} does not run Linux, and node53 needs it")]
    NotLinux { node: String },
    #[error(
        "{node} is NotReady, and its kubelet does not answer, so no pod can start there. If the machine is up, run `node53 check` on it; `node53 fleet` has its last verdict"
    )]
    KubeletSilent { node: String },
    #[error(
        "{node} cannot pull the image {image}: {cause}. Name one that it can reach with --image; if its own DNS is broken, that takes an image that it has already"
    )]
    Pull {
        node: String,
        image: String,
        cause: String,
    },
    #[error(
        "the pod did not start on {node}: {cause}. `kubectl describe node {node}` may say more; or run `node53 check` on the node"
    )]
    NotStarted { node: String, cause: String },
    #[error("cannot run node53 in the pod on {node}: {cause}")]
    Exec { node: String, cause: String },
    #[error("on {node}: {message}")]
    OnNode { node: String, message: String },
    #[error("node53 on {node} gave no answer within {} s", time.as_secs())]
    Late { node: String, time: Duration },
    #[error(
        "cannot read what node53 on {node} answered ({cause}); use a node53 as new as that one"
    )]
    Reply {
        node: String,
        cause: serde_json::Error,
    },
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// The user has too few rights for any pod that sees the node.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::NoRight { .. })
    }

    /// After the reason for which a pod was tried.
    pub fn besides(&self, first: impl Display) -> String {
        format!("{first} Through a pod: {self}.")
    }
}
