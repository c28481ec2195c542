//! Why no DNS pod gets to any node. No node can see this: kubelet may read only its own pods.

use std::fmt;

use jiff::Timestamp;
use node53_facts::{
    known::dns::pod_selector,
    text::{clip, count, escaped, quote},
};
use serde::{Deserialize, Serialize};

use super::{Connection, Roster, connection::encode};
use crate::cluster::pods::{Condition, Object};

const NAMESPACE: &str = "kube-system";
const MESSAGE_BYTES: usize = 400;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Obstacle {
    pub message: String,
    pub command: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Deployment {
    metadata: Named,
    spec: DeploymentSpec,
    status: DeploymentStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeploymentSpec {
    replicas: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeploymentStatus {
    conditions: Vec<Condition>,
}

/// Asks nothing unless some node misses the DNS pods.
pub async fn obstacles(connection: &Connection, roster: &Roster) -> Vec<Obstacle> {
    if !roster
        .members(Timestamp::now())
        .iter()
        .any(|member| member.cause() == Some("DnsNoEndpoints"))
    {
        return Vec::new();
    }
    let query = format!("labelSelector={}", encode(pod_selector(NAMESPACE)));
    let (mut deployments, mut pods) = (Vec::new(), Vec::new());
    let read = async {
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments?{query}");
        connection
            .list("deployments", &path, |deployment| {
                deployments.push(deployment)
            })
            .await?;
        let path = format!(
            "/api/v1/namespaces/{NAMESPACE}/pods?{query}&fieldSelector=status.phase%3DPending"
        );
        connection.list("pods", &path, |pod| pods.push(pod)).await
    };
    match read.await {
        Ok(_) => judge(&connection.kubectl, &deployments, &pods),
        Err(error) => {
            vec![Obstacle {
                message: escaped(format!("The DNS Deployment was not read: {error}")),
                command: None,
            }]
        }
    }
}

fn judge(kubectl: &str, deployments: &[Deployment], pending: &[Object]) -> Vec<Obstacle> {
    let said = |condition: &Condition| clip(&condition.message, MESSAGE_BYTES);
    let mut found = Vec::new();
    for Deployment {
        metadata: Named { name },
        spec,
        status,
    } in deployments
    {
        let failure = status
            .conditions
            .iter()
            .find(|own| own.kind == "ReplicaFailure" && own.status == "True");
        if spec.replicas == Some(0) {
            let command = format!(
                "{kubectl} -n {NAMESPACE} scale deployment {} --replicas=2",
                quote(name)
            );
            found.push((
                format!("The Deployment {name} is scaled to 0 replicas"),
                Some(command),
            ));
        } else if let Some(failure) = failure {
            found.push((
                format!(
                    "The Deployment {name} cannot create its pods: {}",
                    said(failure)
                ),
                None,
            ));
        }
    }
    let unbound: Vec<&Object> = pending
        .iter()
        .filter(|pod| pod.spec.node_name.is_empty() && pod.metadata.deletion_timestamp.is_none())
        .collect();
    if let Some(pod) = unbound.first() {
        let refusal = pod
            .status
            .conditions
            .iter()
            .find(|own| own.kind == "PodScheduled" && own.status == "False");
        let why = refusal.map_or_else(
            || {
                format!(
                    "the scheduler {} has not taken it up",
                    pod.spec.scheduler_name
                )
            },
            said,
        );
        let lead = if unbound.len() == 1 {
            format!("The DNS pod {} is", pod.metadata.name)
        } else {
            format!("{} are", count(unbound.len(), "DNS pod"))
        };
        found.push((format!("{lead} Pending on no node: {why}"), None));
    }
    if deployments.is_empty() && pending.is_empty() {
        found.push((
            format!(
                "No Deployment in {NAMESPACE} has the label {}",
                pod_selector(NAMESPACE)
            ),
            None,
        ));
    }
    found
        .into_iter()
        .map(|(message, command)| Obstacle {
            message: escaped(message),
            command,
        })
        .collect()
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.command
            .as_ref()
            .map_or(Ok(()), |command| write!(f, "; run `{command}`"))
    }
}
