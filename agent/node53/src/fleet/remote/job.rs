//! A short-lived pod on one node. It belongs to a Job whose deadline this process keeps moving, so
//! the cluster removes it by itself if this process is killed or cut off.

use std::{
    convert::Infallible,
    path::Path,
    time::{Duration, Instant},
};

use http::StatusCode;
use node53_facts::text::clip;
use serde_json::{Value, json};

use super::{Error, exec::CONTAINER};
use crate::{
    cluster::ApiError,
    fleet::{Connection, encode},
    progress::Progress,
};

/// A release names where it is published. Any other build has the name in `scripts/package`'s archive.
pub const DEFAULT_IMAGE: &str = match option_env!("NODE53_RELEASE_IMAGE") {
    Some(image) => image,
    None => concat!("localhost/node53:", env!("CARGO_PKG_VERSION")),
};
/// How long the Job outlives the last word from this process.
const LEASE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(200);
/// For the Job's controller to make the pod, and for kubelet to take it.
const UPTAKE_DEADLINE: Duration = Duration::from_secs(20);
const PULL_DEADLINE: Duration = Duration::from_secs(180);
const REMOVAL_DEADLINE: Duration = Duration::from_secs(5);

pub struct Job<'a> {
    pub connection: &'a Connection,
    pub node: &'a str,
    pub namespace: &'a str,
    pub name: String,
    pub image: &'a str,
    /// A folder of the node's that the pod needs at the same path.
    pub mount: Option<&'a Path>,
}

impl Job<'_> {
    fn path(&self) -> String {
        format!("/apis/batch/v1/namespaces/{}/jobs", encode(self.namespace))
    }

    fn pods_path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", encode(self.namespace))
    }

    fn metadata(&self) -> Value {
        json!({
            "name": self.name,
            "labels": {"app.kubernetes.io/name": "node53-visit", "app.kubernetes.io/instance": self.name},
        })
    }

    /// As the chart's, but with no token: it reads the API server with kubelet's credentials. It asks
    /// for no resources and no priority, so it fits on a full node and evicts nobody.
    fn pod_spec(&self) -> Value {
        let mounts = self
            .mount
            .map(|path| json!({"name": "records", "mountPath": path}));
        let volumes = self
            .mount
            .map(|path| json!({"name": "records", "hostPath": {"path": path}}));
        json!({
            "nodeName": self.node,
            "hostNetwork": true,
            "hostPID": true,
            "dnsPolicy": "Default",
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "tolerations": [{"operator": "Exists"}],
            "volumes": Vec::from_iter(volumes),
            "containers": [{
                "name": CONTAINER,
                "image": self.image,
                "imagePullPolicy": "IfNotPresent",
                "command": ["node53", "idle"],
                "env": [{"name": "NODE53_NODE_NAME", "value": self.node}],
                "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "256Mi"}},
                "volumeMounts": Vec::from_iter(mounts),
                "securityContext": {
                    "runAsUser": 0,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {
                        "drop": ["ALL"],
                        "add": ["DAC_READ_SEARCH", "SYS_PTRACE", "SYS_ADMIN", "NET_ADMIN", "NET_RAW", "SETUID", "SETGID"],
                    },
                    "seccompProfile": {"type": "RuntimeDefault"},
                    "appArmorProfile": {"type": "Unconfined"},
                    "seLinuxOptions": {"type": "spc_t"},
                },
            }],
        })
    }

    /// Creates nothing. A Job would be accepted, and its pod refused later, out of sight.
    pub async fn try_admission(&self) -> Result<(), Error> {
        let pod = json!({"metadata": self.metadata(), "spec": self.pod_spec()});
        let tried = self
            .connection
            .api
            .create(&format!("{}?dryRun=All", self.pods_path()), &pod)
            .await;
        tried
            .map(drop)
            .map_err(|cause| self.failure("create", "pods", cause))
    }

    pub async fn create(&self) -> Result<(), Error> {
        let job = json!({
            "metadata": self.metadata(),
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": LEASE.as_secs(),
                "ttlSecondsAfterFinished": 0,
                "template": {"metadata": {"labels": self.metadata()["labels"]}, "spec": self.pod_spec()},
            },
        });
        let created = self.connection.api.create(&self.path(), &job).await;
        created
            .map(drop)
            .map_err(|cause| self.failure("create", "jobs", cause))
    }

    /// A renewal that fails shows later, as the end of the pod.
    pub async fn keep_alive(&self) -> Infallible {
        let (started, path) = (Instant::now(), format!("{}/{}", self.path(), self.name));
        loop {
            tokio::time::sleep(LEASE / 3).await;
            let later =
                json!({"spec": {"activeDeadlineSeconds": (started.elapsed() + LEASE).as_secs()}});
            let _ = self.connection.api.patch::<Value>(&path, &later).await;
        }
    }

    async fn pod(&self) -> Result<Option<Value>, Error> {
        let path = format!(
            "{}?labelSelector=app.kubernetes.io/instance%3D{}",
            self.pods_path(),
            self.name
        );
        let mut list: Value = self
            .connection
            .api
            .get(&path)
            .await
            .map_err(|cause| self.failure("list", "pods", cause))?;
        Ok(list.pointer_mut("/items/0").map(Value::take))
    }

    /// The name of its pod, once that runs.
    pub async fn running_pod(&self) -> Result<String, Error> {
        let (started, mut progress) = (Instant::now(), Progress::default());
        loop {
            let pod = self.pod().await?.unwrap_or_default();
            let (doing, deadline) = match Start::of(&pod) {
                Start::Running => {
                    return Ok(pod["metadata"]["name"]
                        .as_str()
                        .unwrap_or_default()
                        .to_owned());
                }
                Start::Waiting(doing, deadline) => (doing, deadline),
                Start::NotPulled(cause) => {
                    return Err(Error::Pull {
                        node: self.node.to_owned(),
                        image: self.image.to_owned(),
                        cause,
                    });
                }
                Start::Failed(cause) => {
                    return Err(Error::NotStarted {
                        node: self.node.to_owned(),
                        cause,
                    });
                }
            };
            if started.elapsed() > deadline {
                return Err(Error::NotStarted {
                    node: self.node.to_owned(),
                    cause: format!("after {} s, still {doing}", deadline.as_secs()),
                });
            }
            progress.show(format_args!("{doing}: {} s", started.elapsed().as_secs()));
            tokio::time::sleep(POLL).await;
        }
    }

    /// Returns once the pod is gone too, or else soon.
    pub async fn remove(&self) -> Result<(), ApiError> {
        let path = format!("{}/{}?propagationPolicy=Background", self.path(), self.name);
        match self.connection.api.delete(&path).await {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
        let gone = async {
            while let Ok(Some(_)) = self.pod().await {
                tokio::time::sleep(POLL).await;
            }
        };
        let _ = tokio::time::timeout(REMOVAL_DEADLINE, gone).await;
        Ok(())
    }

    fn failure(&self, verb: &'static str, resource: &'static str, cause: ApiError) -> Error {
        let namespace = self.namespace.to_owned();
        match cause.status {
            Some(StatusCode::FORBIDDEN) if cause.message.contains("violates PodSecurity") => {
                Error::PodSecurity { namespace }
            }
            Some(StatusCode::FORBIDDEN)
                if cause.message.contains(&format!("cannot {verb} resource")) =>
            {
                Error::NoRight {
                    verb,
                    resource,
                    namespace,
                }
            }
            Some(status) if status.is_client_error() && status != StatusCode::UNAUTHORIZED => {
                Error::Refused { namespace, cause }
            }
            _ => self.connection.failure(verb, resource, cause).into(),
        }
    }
}

/// How far a pod has come.
#[derive(Debug, PartialEq)]
enum Start {
    Running,
    /// For what, and how long that may take.
    Waiting(&'static str, Duration),
    NotPulled(String),
    Failed(String),
}

impl Start {
    /// `pod` is null while there is none.
    fn of(pod: &Value) -> Self {
        let (status, state) = (
            &pod["status"],
            &pod["status"]["containerStatuses"][0]["state"],
        );
        let words = |part: &Value| {
            let said: Vec<&str> = ["reason", "message"]
                .iter()
                .filter_map(|key| part[key].as_str())
                .collect();
            clip(&said.join(": "), 400)
        };
        match state["waiting"]["reason"].as_str() {
            _ if pod.is_null() => Self::Waiting(
                "waiting for the Job's controller to make the pod",
                UPTAKE_DEADLINE,
            ),
            _ if state["running"].is_object() => Self::Running,
            _ if status["reason"].is_string() => Self::Failed(words(status)),
            _ if state["terminated"].is_object() => Self::Failed(words(&state["terminated"])),
            None => Self::Waiting("waiting for kubelet to take the pod", UPTAKE_DEADLINE),
            Some("ContainerCreating") => Self::Waiting(
                "waiting for the runtime to pull the image and start it",
                PULL_DEADLINE,
            ),
            Some(reason) if reason.contains("Image") => Self::NotPulled(words(&state["waiting"])),
            Some(_) => Self::Failed(words(&state["waiting"])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_will_not_start_is_told_from_one_that_is_slow() {
        let with =
            |state: Value| Start::of(&json!({"status": {"containerStatuses": [{"state": state}]}}));
        let waiting = |reason: &str| with(json!({"waiting": {"reason": reason}}));
        assert_eq!(with(json!({"running": {}})), Start::Running);
        assert!(matches!(
            waiting("ContainerCreating"),
            Start::Waiting(_, PULL_DEADLINE)
        ));
        assert!(matches!(
            Start::of(&json!({"status": {}})),
            Start::Waiting(_, UPTAKE_DEADLINE)
        ));
        assert_eq!(
            waiting("ImagePullBackOff"),
            Start::NotPulled("ImagePullBackOff".into())
        );
        assert_eq!(
            waiting("CreateContainerError"),
            Start::Failed("CreateContainerError".into())
        );
        let rejected = json!({"status": {"reason": "OutOfpods", "message": "no room"}});
        assert_eq!(
            Start::of(&rejected),
            Start::Failed("OutOfpods: no room".into())
        );
    }
}
