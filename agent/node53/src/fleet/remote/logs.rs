//! An agent's files, through the API server's proxy to kubelet's `/logs/`.

use std::path::{Path, PathBuf};

use http::StatusCode;
use jiff::Timestamp;
use node53_diagnose::report::{Report, WriteError};
use node53_facts::text::{clip, escaped};

use crate::{
    cluster::{ApiError, Node},
    fleet::{
        Connection, RequestError,
        connection::encode,
        member::{Agent, Member},
    },
    incidents::{archive, archive::Source, names},
    publish::node::details_on,
};

const LISTING_LIMIT: usize = 4 << 20;

/// `last` is a sentence on what the agent last published, and `on_node` the command as it is typed
/// on the node.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("kubelet serves only what is under /var/log, and {} is not.", .0.display())]
    OutsideVarLog(PathBuf),
    #[error("no permission to get nodes/proxy in {context}.{last}")]
    NoProxyRight { context: String, last: String },
    #[error(
        "kubelet on {node} refuses: the API server's own user lacks get on nodes/log, or kubelet \
         runs without root and may not read the files.{last}"
    )]
    KubeletRefuses { node: String, last: String },
    #[error(
        "kubelet on {node} has its /logs/ endpoint off. Set enableSystemLogHandler and \
         enableDebuggingHandlers to true in its configuration, or run this on the node: node53 \
         {on_node}.{last}"
    )]
    EndpointOff {
        node: String,
        on_node: String,
        last: String,
    },
    #[error("a file of {node}: {}", cause.message)]
    TooLarge { node: String, cause: ApiError },
    #[error(
        "{node} is NotReady, and its kubelet does not answer ({cause}). If the machine is up, run \
         this there: node53 {on_node}. Otherwise its files are on its disk for when it is \
         back.{last}"
    )]
    NotReady {
        node: String,
        cause: ApiError,
        on_node: String,
        last: String,
    },
    #[error(
        "the API server does not reach kubelet on {node} ({cause}). The node or its kubelet may \
         be down; if it is up, run this there: node53 {on_node}.{last}"
    )]
    Unreachable {
        node: String,
        cause: ApiError,
        on_node: String,
        last: String,
    },
    #[error("kubelet on {node} sees no {}: no agent runs there, it is too old to keep files, or it has another \
         state-dir, which --state-dir names. `node53 check {node}` needs no agent.", folder.display())]
    NoFolder { node: String, folder: PathBuf },
}

impl From<Error> for archive::Error {
    fn from(error: Error) -> Self {
        Self::Unreachable(error.into())
    }
}

pub struct NodeLogs<'a> {
    connection: &'a Connection,
    name: &'a str,
    /// `None` without the right to read it.
    node: Option<Node>,
    folder: &'a Path,

    /// The same command as it is typed on the node.
    on_node: &'a str,
}

impl<'a> NodeLogs<'a> {
    pub async fn open(
        connection: &'a Connection,
        name: &'a str,
        folder: &'a Path,
        on_node: &'a str,
    ) -> Result<Self, RequestError> {
        let node = connection.node(name).await?;
        Ok(Self {
            connection,
            name,
            node,
            folder,
            on_node,
        })
    }

    /// The folder's path below `/var/log`, as in a URL.
    fn below(&self) -> Result<String, Error> {
        let outside = |_| Error::OutsideVarLog(self.folder.into());
        let parts = self
            .folder
            .strip_prefix("/var/log")
            .map_err(outside)?
            .iter();
        Ok(parts
            .map(|part| encode(&part.to_string_lossy()) + "/")
            .collect())
    }

    /// Whether kubelet works, and only this way to the files is closed.
    pub fn may_show_in_a_pod(&self, error: &archive::Error) -> bool {
        let archive::Error::Unreachable(cause) = error else {
            return false;
        };
        match cause.downcast_ref() {
            Some(Error::NoFolder { .. }) => {
                self.member().is_none_or(|own| own.agent != Agent::Missing)
            }
            Some(
                Error::OutsideVarLog(_)
                | Error::NoProxyRight { .. }
                | Error::KubeletRefuses { .. }
                | Error::EndpointOff { .. },
            ) => true,
            _ => false,
        }
    }

    async fn get(&self, path: &str, limit: usize) -> Result<Vec<u8>, ApiError> {
        self.connection
            .api
            .bytes(
                &format!("/api/v1/nodes/{}/proxy/logs/{path}", self.name),
                limit,
            )
            .await
    }

    fn member(&self) -> Option<Member> {
        let mut member = Member::of(self.node.as_ref()?);
        member.expire(Timestamp::now());
        Some(member)
    }

    /// Why the Node's annotations show this report to be out of date, if they do.
    pub fn contradiction(&self, report: &Report) -> Option<String> {
        let member = self.member()?;
        let differs = (member.status, &member.reason)
            != (report.status(), &report.reason().map(|own| own.to_string()));
        // The Node was read first, so its verdict can also be the older one.
        let is_later = |at: Option<Timestamp>| at.is_some_and(|at| at > report.checked_at);
        match member.agent {
            Agent::Stale if is_later(member.expires_at) => {
                Some("The agent has stopped since".to_owned())
            }
            Agent::Reporting if differs && is_later(member.checked_at) => Some(format!(
                "It is out of date: the agent has since published {}",
                member.verdict()
            )),
            _ => None,
        }
    }

    /// A sentence after a space, for where the files say too little.
    pub fn last_published(&self) -> String {
        self.member().map_or(String::new(), |own| {
            format!(" Its annotations say: {}.", own.verdict())
        })
    }

    fn explain(&self, cause: ApiError) -> Error {
        let (node, on_node) = (self.name.to_owned(), self.on_node.to_owned());
        let last = self.last_published();
        match cause.status {
            Some(StatusCode::FORBIDDEN) if cause.is_from_api_server => Error::NoProxyRight {
                context: self.connection.context.clone(),
                last,
            },
            Some(StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED) => {
                Error::KubeletRefuses { node, last }
            }
            Some(StatusCode::METHOD_NOT_ALLOWED) => Error::EndpointOff {
                node,
                on_node,
                last,
            },
            Some(StatusCode::PAYLOAD_TOO_LARGE) => Error::TooLarge { node, cause },
            _ if self.member().is_some_and(|member| !member.ready) => Error::NotReady {
                node,
                cause,
                on_node,
                last,
            },
            _ => Error::Unreachable {
                node,
                cause,
                on_node,
                last,
            },
        }
    }

    async fn explain_missing_folder(&self) -> Error {
        match self.get("", LISTING_LIMIT).await {
            Err(error) if error.is_not_found() => {
                self.explain(ApiError::with_status(StatusCode::METHOD_NOT_ALLOWED))
            }
            _ => Error::NoFolder {
                node: self.name.to_owned(),
                folder: self.folder.into(),
            },
        }
    }
}

impl Source for NodeLogs<'_> {
    fn place(&self) -> String {
        format!("{} on {}", self.folder.display(), self.name)
    }

    async fn names(&self) -> Result<Vec<String>, archive::Error> {
        match self.get(&self.below()?, LISTING_LIMIT).await {
            Ok(page) => Ok(names_in(&String::from_utf8_lossy(&page))),
            Err(error) if error.is_not_found() => Err(self.explain_missing_folder().await.into()),
            Err(error) => Err(self.explain(error).into()),
        }
    }

    async fn read(&self, name: &str, limit: usize) -> Result<Option<Vec<u8>>, archive::Error> {
        match self.get(&format!("{}{name}", self.below()?), limit).await {
            Err(error) if error.is_not_found() => Ok(None),
            read => read.map(Some).map_err(|error| self.explain(error).into()),
        }
    }

    async fn write_error(&self) -> Option<WriteError> {
        let error = details_on(self.node.as_ref()?)?.records_error?;
        Some(WriteError {
            cause: clip(&escaped(error.cause), 300),
            ..error
        })
    }
}

/// kubelet lists a folder as a page of links. Only our own names are taken from it, so none can
/// lead elsewhere.
fn names_in(page: &str) -> Vec<String> {
    let words = page.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-');
    let names: std::collections::BTreeSet<&str> =
        words.filter(|word| names::is_ours(word)).collect();
    names.into_iter().map(str::to_owned).collect()
}
