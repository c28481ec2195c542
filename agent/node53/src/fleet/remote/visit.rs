//! Gets a pod that can run node53 on one node: the chart's, or else a short-lived one.

use std::{io::Write, path::Path, time::Duration};

use node53_facts::text::escaped;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use super::{Error, exec::AgentPod, job::Job};
use crate::{
    cli::Remote,
    fleet::{Connection, RequestError, encode},
    progress::waiting,
};

/// Whoever may enter a pod there is root on the node already, and Pod Security seldom restricts it.
const DEFAULT_NAMESPACE: &str = "kube-system";

pub struct Visit<'a> {
    connection: &'a Connection,
    node: &'a str,
    options: &'a Remote,
    folder: Option<&'a Path>,
}

impl<'a> Visit<'a> {
    pub fn new(connection: &'a Connection, node: &'a str, options: &'a Remote) -> Self {
        Self {
            connection,
            node,
            options,
            folder: None,
        }
    }

    /// For a command that reads the daemon's files.
    pub fn with_folder(self, folder: &'a Path) -> Self {
        Self {
            folder: Some(folder),
            ..self
        }
    }

    /// The JSON form of one command, which watches or waits for `time`.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        arguments: &[String],
        time: Duration,
    ) -> Result<T, Error> {
        self.run(async |pod| {
            let what = format!("running node53 {} on {}", arguments[0], self.node);
            waiting(&what, pod.ask(arguments, time)).await
        })
        .await
    }

    pub async fn run<T>(
        &self,
        work: impl AsyncFnOnce(&AgentPod) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.check_node().await?;
        if let Some(pod) = self.charts_pod().await? {
            // An interrupt ends only the client: there, `--for` and `--observe` run to their end.
            return work(&pod).await;
        }
        let job = Job {
            connection: self.connection,
            node: self.node,
            namespace: self
                .options
                .namespace
                .as_deref()
                .unwrap_or(DEFAULT_NAMESPACE),
            name: format!("node53-{:08x}", fastrand::u32(..)),
            image: &self.options.image,
            // kubelet would make the folder itself, and leave it behind.
            mount: self.folder.and_then(Path::parent),
        };
        job.try_admission().await?;
        let title = format!("the Job {}/{}", job.namespace, job.name);
        say(format!(
            "creating {title}: one pod of {} that sees all of {}, until this command ends",
            job.image, self.node
        ));
        let interrupt = interrupt();
        // It is not given up midway, or the Job could come into being after its removal.
        let created = job.create().await;
        let in_pod = async {
            created?;
            let name = job.running_pod().await?;
            work(&self.pod(job.namespace.to_owned(), name)).await
        };
        let done = tokio::select! {
            done = in_pod => done,
            never = job.keep_alive() => match never {},
            () = interrupt => Err(Error::Interrupted),
        };
        if let Err(cause) = job.remove().await
            && !matches!(
                done,
                Err(Error::NoRight {
                    resource: "jobs",
                    ..
                })
            )
        {
            say(format!(
                "cannot remove {title} ({cause}); the cluster does so within a minute"
            ));
        }
        done
    }

    /// A node that is NotReady for want of a CNI still starts a pod on the host's network.
    async fn check_node(&self) -> Result<(), Error> {
        let Some(object) = self.connection.node(self.node).await? else {
            return Ok(());
        };
        let node = self.node.to_owned();
        if !object.runs_linux() {
            Err(Error::NotLinux { node })
        } else if object
            .condition("Ready")
            .is_some_and(|ready| ready.status == "Unknown")
        {
            Err(Error::KubeletSilent { node })
        } else {
            Ok(())
        }
    }

    /// A user who may not list every namespace's pods may still have rights in the one that they name.
    async fn charts_pod(&self) -> Result<Option<AgentPod<'a>>, Error> {
        let fields = encode(&format!("spec.nodeName={},status.phase=Running", self.node));
        let query = format!(
            "pods?labelSelector={}&fieldSelector={fields}",
            encode("app.kubernetes.io/name=node53")
        );
        let named = self
            .options
            .namespace
            .iter()
            .map(|own| format!("namespaces/{}/", encode(own)));
        for within in [String::new()].into_iter().chain(named) {
            let mut found = None;
            let keep = |pod: Value| found = found.take().or(Some(pod).filter(is_agent));
            match self
                .connection
                .list("pods", &format!("/api/v1/{within}{query}"), keep)
                .await
            {
                Err(RequestError::Forbidden { .. }) => continue,
                listed => listed?,
            };
            return Ok(found.map(|pod| {
                let [namespace, name] = ["namespace", "name"]
                    .map(|key| pod["metadata"][key].as_str().unwrap_or_default().to_owned());
                self.pod(namespace, name)
            }));
        }
        Ok(None)
    }

    fn pod(&self, namespace: String, name: String) -> AgentPod<'a> {
        AgentPod {
            api: &self.connection.api,
            node: self.node,
            namespace,
            name,
        }
    }
}

/// A tenant can give a pod the chart's labels, but not the host's processes.
fn is_agent(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet"
        && pod["spec"]["hostPID"] == true
        && pod["metadata"]["deletionTimestamp"].is_null()
        && pod["status"]["containerStatuses"][0]["state"]["running"].is_object()
}

/// From this call on, those signals no longer end the process.
fn interrupt() -> impl Future<Output = ()> {
    let kinds = [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ];
    let mut signals: Vec<_> = kinds.into_iter().flat_map(signal).collect();
    std::future::poll_fn(move |context| {
        match signals
            .iter_mut()
            .any(|own| own.poll_recv(context).is_ready())
        {
            true => std::task::Poll::Ready(()),
            false => std::task::Poll::Pending,
        }
    })
}

fn say(text: String) {
    let _ = writeln!(std::io::stderr(), "node53: {}", escaped(text));
}
