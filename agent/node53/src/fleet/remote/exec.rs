//! Runs node53 in a pod, and takes its output for data.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};

use node53_facts::text::clip;

use super::Error;
use crate::cluster::{Api, ApiError};

pub const CONTAINER: &str = "node53";
/// For a round on a starved node.
const PATIENCE: Duration = Duration::from_secs(90);
/// That of a snapshot.
const OUTPUT_LIMIT: u64 = 128 << 20;
const ERRORS_LIMIT: u64 = 1 << 20;

/// A running pod that sees its node, and has node53.
pub struct AgentPod<'a> {
    pub api: &'a Api,
    pub node: &'a str,
    pub namespace: String,
    pub name: String,
}

impl AgentPod<'_> {
    /// The JSON form of a command that watches or waits for `time`.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        arguments: &[String],
        time: Duration,
    ) -> Result<T, Error> {
        let arguments = [arguments, &["--output=json".to_owned()]].concat();
        let output = self.output(&arguments, time).await?;
        serde_json::from_slice(&output).map_err(|cause| Error::Reply {
            node: self.node.to_owned(),
            cause,
        })
    }

    pub async fn output(&self, arguments: &[String], time: Duration) -> Result<Vec<u8>, Error> {
        let time = time + PATIENCE;
        let ended = tokio::time::timeout(time, self.exec(arguments)).await;
        ended.map_err(|_| Error::Late {
            node: self.node.to_owned(),
            time,
        })?
    }

    async fn exec(&self, arguments: &[String]) -> Result<Vec<u8>, Error> {
        let pods = kube::Api::<Pod>::namespaced(self.api.client(), &self.namespace);
        let command = [&["node53".to_owned()], arguments].concat();
        let started = pods
            .exec(
                &self.name,
                command,
                &AttachParams::default().container(CONTAINER),
            )
            .await;
        let mut process = started.map_err(|error| self.failure(error))?;
        let (output, errors) = tokio::try_join!(
            read(process.stdout(), OUTPUT_LIMIT),
            read(process.stderr(), ERRORS_LIMIT)
        )
        .map_err(|cause| self.broke(cause))?;
        let status = process
            .take_status()
            .ok_or_else(|| self.broke("it gave no status"))?
            .await;
        let errors = String::from_utf8_lossy(&errors);
        match status {
            None => Err(self.broke("the connection was lost")),
            Some(_) if !output.is_empty() => Ok(output),
            Some(status) if errors.trim().is_empty() => {
                Err(self.broke(status.message.unwrap_or_default()))
            }
            Some(_) => {
                let words: Vec<&str> = errors
                    .trim_start_matches("node53: ")
                    .split_whitespace()
                    .collect();
                Err(Error::OnNode {
                    node: self.node.to_owned(),
                    message: clip(&words.join(" "), 500),
                })
            }
        }
    }

    fn failure(&self, error: kube::Error) -> Error {
        match error {
            kube::Error::Api(status)
                if status.code == 403 && status.message.contains("cannot ") =>
            {
                Error::NoRight {
                    verb: "get and create",
                    resource: "pods/exec",
                    namespace: self.namespace.clone(),
                }
            }
            kube::Error::Api(status) => self.broke(&status.message),
            other => self.broke(ApiError::of_library(&other)),
        }
    }

    fn broke(&self, cause: impl ToString) -> Error {
        Error::Exec {
            node: self.node.to_owned(),
            cause: clip(&cause.to_string(), 300),
        }
    }
}

async fn read(stream: Option<impl AsyncRead + Unpin>, limit: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream
        && stream.take(limit + 1).read_to_end(&mut bytes).await? as u64 > limit
    {
        return Err(std::io::Error::other(format!(
            "its output is larger than the limit of {} MiB",
            limit >> 20
        )));
    }
    Ok(bytes)
}
