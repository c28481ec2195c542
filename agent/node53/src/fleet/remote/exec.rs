//! Runs node53 on another node: in the chart's pod, through kubectl.

use std::process::Stdio;

use node53_facts::text::{escaped, quote};
use serde_json::Value;

use crate::fleet::{Connection, RequestError, connection::encode};

/// For a node that has the package. A debugging pod has the node's root at `/host`.
pub fn debug_line(connection: &Connection, node: &str, arguments: &str) -> String {
    format!(
        "{} debug node/{node} -it --profile=sysadmin --image=busybox -- chroot /host node53 \
         {arguments}",
        connection.kubectl
    )
}

pub struct Runner<'a> {
    connection: &'a Connection,
    node: &'a str,
    arguments: Vec<String>,
}

pub struct Output {
    /// Escaped, since a node wrote it.
    pub text: String,
    pub code: u8,
}

/// Why it did not run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("no pod of the chart runs on {node}")]
    NoPod { node: String },
    #[error("cannot run kubectl ({cause}) for `{command}`")]
    NoKubectl {
        command: String,
        cause: std::io::Error,
    },
    #[error("`{command}` failed: {stderr}; it takes the verb create on pods/exec")]
    Forbidden { command: String, stderr: String },
    #[error("`{command}` failed: {stderr}")]
    Failed { command: String, stderr: String },
}

/// A tenant can give a pod the chart's labels, but not the host's processes.
fn is_agent(pod: &Value) -> bool {
    let has_daemon_set = pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet";
    has_daemon_set
        && pod["spec"]["hostPID"] == true
        && pod["metadata"]["deletionTimestamp"].is_null()
}

impl<'a> Runner<'a> {
    pub fn new(connection: &'a Connection, node: &'a str, arguments: Vec<String>) -> Self {
        Self {
            connection,
            node,
            arguments,
        }
    }

    fn words(&self) -> String {
        self.arguments
            .iter()
            .map(quote)
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn debug_line(&self) -> String {
        debug_line(self.connection, self.node, &self.words())
    }

    /// Its namespace and name.
    async fn pod(&self) -> Result<(String, String), Error> {
        let fields = encode(&format!("spec.nodeName={},status.phase=Running", self.node));
        let path = format!(
            "/api/v1/pods?labelSelector={}&fieldSelector={fields}",
            encode("app.kubernetes.io/name=node53")
        );
        let mut found = None;
        self.connection
            .list("pods", &path, |pod: Value| {
                found = found.take().or(Some(pod).filter(is_agent))
            })
            .await?;
        let pod = found.ok_or_else(|| Error::NoPod {
            node: self.node.to_owned(),
        })?;
        let [namespace, name] = ["namespace", "name"]
            .map(|key| pod["metadata"][key].as_str().unwrap_or_default().to_owned());
        Ok((namespace, name))
    }

    /// With `is_live`, it has the terminal and the output is empty.
    pub async fn run(&self, is_live: bool) -> Result<Output, Error> {
        let (namespace, pod) = self.pod().await?;
        let mut kubectl = tokio::process::Command::new("kubectl");
        kubectl
            .args(&self.connection.options)
            .args(["exec", "-n", &namespace, &pod, "-c", "node53"]);
        kubectl
            .args(is_live.then_some("-it"))
            .args(["--", "node53"])
            .args(&self.arguments)
            .stderr(Stdio::piped());
        let child = kubectl
            .stdout(if is_live {
                Stdio::inherit()
            } else {
                Stdio::piped()
            })
            .spawn();
        let command = format!(
            "{} exec -n {namespace} {pod} -- node53 {}",
            self.connection.kubectl,
            self.words()
        );
        let failure = |cause| Error::NoKubectl {
            command: command.clone(),
            cause,
        };
        let output = child
            .map_err(failure)?
            .wait_with_output()
            .await
            .map_err(failure)?;
        let errors = String::from_utf8_lossy(&output.stderr);
        let has_ended_there = |line: &&str| line.starts_with("command terminated with exit code");
        let said: Vec<&str> = errors
            .lines()
            .filter(|line| !has_ended_there(line))
            .collect();
        // kubectl's own failure has the exit code of a name that does not resolve.
        if output.stdout.is_empty() && !said.is_empty() && !output.status.success() {
            let stderr = said.join(" ");
            return Err(if errors.contains("orbidden") {
                Error::Forbidden { command, stderr }
            } else {
                Error::Failed { command, stderr }
            });
        }
        let text = String::from_utf8_lossy(&output.stdout)
            .lines()
            .map(|line| escaped(line) + "\n")
            .collect();
        // Ctrl-C is how a live view ends.
        let code = match output.status.code() {
            None | Some(130) if is_live => 0,
            code => code.map_or(2, |code| code.clamp(0, 2) as u8),
        };
        Ok(Output { text, code })
    }
}
