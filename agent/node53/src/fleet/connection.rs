//! The API server as kubectl would reach it, and lists in pages.

use std::time::Duration;

use http::StatusCode;
use node53_facts::text::{quote, thousands};
use serde::{Deserialize, de::DeserializeOwned};

use super::kubeconfig::{AccessError, Cluster, ClusterAccess};
use crate::{
    cluster::{Api, ApiError, Credentials, Node},
    progress::Progress,
};

const PAGE_SIZE: usize = 500;
const RETRIES: u32 = 5;

pub struct Connection {
    pub api: Api,
    pub context: String,
    /// The context's.
    pub namespace: String,
    /// `kubectl`, with the options that lead to this cluster.
    pub kubectl: String,
    /// Those options alone, which node53 takes too.
    options: Vec<String>,
    /// There is no kubeconfig, and it has a pod's service account.
    pub is_from_pod: bool,
    selector: String,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("no permission to {request}: {}", cause.message)]
    Forbidden { request: String, cause: ApiError },
    #[error("cannot {request}: {cause}")]
    Failed { request: String, cause: ApiError },
    #[error("{context} has no Node {name}")]
    NoSuchNode { context: String, name: String },
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
    remaining_item_count: usize,
}

impl Connection {
    pub fn open(options: &ClusterAccess) -> Result<Self, AccessError> {
        let Cluster {
            config,
            context,
            is_from_pod,
        } = options.find()?;
        let namespace = config.default_namespace.clone();
        let credentials = Credentials {
            config,
            identity: format!("the credentials of {context}"),
            fingerprint: 0,
        };
        let given = [
            options.kubeconfig.as_ref().map(|path| {
                [
                    "--kubeconfig".to_owned(),
                    path.to_string_lossy().into_owned(),
                ]
            }),
            options
                .context
                .as_ref()
                .map(|name| ["--context".to_owned(), name.clone()]),
        ];
        let mut connection = Self {
            api: Api::new(credentials)?,
            context,
            namespace,
            kubectl: "kubectl".to_owned(),
            options: given.into_iter().flatten().flatten().collect(),
            is_from_pod,
            selector: options.selector.clone().unwrap_or_default(),
        };
        connection.kubectl += &connection.option_words();
        Ok(connection)
    }

    /// The options as the end of a command, each after a space.
    pub fn option_words(&self) -> String {
        self.options
            .iter()
            .map(|word| format!(" {}", quote(word)))
            .collect()
    }

    pub fn nodes_path(&self) -> String {
        format!("/api/v1/nodes?labelSelector={}", encode(&self.selector))
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        resource: &str,
        path: &str,
    ) -> Result<T, RequestError> {
        self.api
            .get(path)
            .await
            .map_err(|error| self.failure("get", resource, error))
    }

    /// Holds one page at a time. `path` has a query already. Returns the version from which a watch
    /// goes on.
    pub async fn list<T: DeserializeOwned>(
        &self,
        resource: &str,
        path: &str,
        mut on_item: impl FnMut(T),
    ) -> Result<String, RequestError> {
        let mut progress = Progress::default();
        let (mut size, mut token, mut seen, mut retries) =
            (PAGE_SIZE, String::new(), 0, 0..RETRIES);
        loop {
            match self
                .api
                .get_page::<Page<T>>(&format!("{path}&limit={size}&continue={}", encode(&token)))
                .await
            {
                Ok(Page { metadata, items }) => {
                    seen += items.as_ref().map_or(0, Vec::len);
                    items.into_iter().flatten().for_each(&mut on_item);
                    if metadata.r#continue.is_empty() {
                        return Ok(metadata.resource_version);
                    }
                    let total = (metadata.remaining_item_count > 0).then(|| {
                        format!(" of {}", thousands(seen + metadata.remaining_item_count))
                    });
                    progress.show(format_args!(
                        "reading {resource}: {}{}",
                        thousands(seen),
                        total.unwrap_or_default()
                    ));
                    (size, token) = ((size * 2).min(PAGE_SIZE), metadata.r#continue);
                }
                // Any node can make its own object large.
                Err(error) if error.status == Some(StatusCode::PAYLOAD_TOO_LARGE) && size > 1 => {
                    size = size.div_ceil(8)
                }
                Err(error)
                    if error.status == Some(StatusCode::TOO_MANY_REQUESTS)
                        && retries.next().is_some() =>
                {
                    let pause = error.retry_after.unwrap_or(Duration::from_secs(1));
                    tokio::time::sleep(pause.min(Duration::from_secs(10))).await;
                }
                Err(error) => return Err(self.failure("list", resource, error)),
            }
        }
    }

    /// `None` without the right to read it.
    pub async fn node(&self, name: &str) -> Result<Option<Node>, RequestError> {
        match self
            .api
            .get(&format!("/api/v1/nodes/{}", encode(name)))
            .await
        {
            Ok(node) => Ok(Some(node)),
            Err(error) if error.status == Some(StatusCode::FORBIDDEN) => Ok(None),
            Err(error) if error.is_not_found() => Err(RequestError::NoSuchNode {
                context: self.context.clone(),
                name: name.to_owned(),
            }),
            Err(error) => Err(self.failure("get", "nodes", error)),
        }
    }

    pub fn failure(&self, verb: &str, resource: &str, cause: ApiError) -> RequestError {
        let request = format!("{verb} {resource} in {}", self.context);
        match cause.status {
            Some(StatusCode::FORBIDDEN) => RequestError::Forbidden { request, cause },
            _ => RequestError::Failed { request, cause },
        }
    }
}

pub fn encode(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}
