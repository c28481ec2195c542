//! Why no DNS pod gets to any node. kubelet's credentials may not read this.

use node53_facts::{
    Fact, WorkloadFault,
    known::dns::pod_selector,
    secrets::redact_values,
    text::{self, clip},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Api, ApiError, Node,
    pods::{Condition, Metadata, Object},
};

const MESSAGE_BYTES: usize = 400;
/// A ReplicaSet makes pods for as long as kubelets reject them.
const OBJECT_LIMIT: usize = 100;
const NODES_READ: usize = 20;

#[derive(Deserialize)]
struct List<T> {
    items: Option<Vec<T>>,
}

/// A Deployment or a DaemonSet.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Workload {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

async fn list<T: DeserializeOwned>(
    api: &Api,
    group: &str,
    namespace: &str,
    kind: &str,
) -> Result<Vec<T>, ApiError> {
    let selector = pod_selector(namespace).replace('=', "%3D");
    let path = format!(
        "{group}/namespaces/{namespace}/{kind}?labelSelector={selector}&limit={OBJECT_LIMIT}"
    );
    Ok(api.get::<List<T>>(&path).await?.items.unwrap_or_default())
}

pub async fn faults(api: &Api, namespace: &str) -> Result<Vec<WorkloadFault>, ApiError> {
    let mut workloads: Vec<Workload> = list(api, "/apis/apps/v1", namespace, "deployments").await?;
    let pods: Vec<Object> = list(api, "/api/v1", namespace, "pods").await?;
    if workloads.is_empty() && pods.is_empty() {
        workloads = list(api, "/apis/apps/v1", namespace, "daemonsets").await?;
    }
    let mut faults: Vec<WorkloadFault> = workloads.iter().filter_map(of_workload).collect();
    faults.extend(unscheduled(api, &pods).await);
    faults.extend(
        (workloads.is_empty() && pods.is_empty()).then(|| WorkloadFault::Missing {
            namespace: namespace.to_owned(),
        }),
    );
    Ok(faults)
}

fn said(conditions: &[Condition], kind: &str, status: &str) -> Option<String> {
    let condition = conditions
        .iter()
        .find(|own| own.kind == kind && own.status == status)?;
    Some(redact_values(&clip(&condition.message, MESSAGE_BYTES)))
}

fn of_workload(
    Workload {
        metadata,
        spec,
        status,
    }: &Workload,
) -> Option<WorkloadFault> {
    let deployment = metadata.name.clone();
    match spec.replicas {
        Some(0) => Some(WorkloadFault::ScaledToZero { deployment }),
        _ => said(&status.conditions, "ReplicaFailure", "True")
            .map(|error| WorkloadFault::NotCreated { deployment, error }),
    }
}

async fn unscheduled(api: &Api, pods: &[Object]) -> Option<WorkloadFault> {
    let unbound: Vec<&Object> = pods
        .iter()
        .filter(|pod| pod.spec.node_name.is_empty() && pod.metadata.deletion_timestamp.is_none())
        .collect();
    let first = *unbound.first()?;
    let mut why = said(&first.status.conditions, "PodScheduled", "False").unwrap_or_else(|| {
        format!(
            "the scheduler {} has not taken it up",
            first.spec.scheduler_name
        )
    });
    // The scheduler no longer names them.
    if why.contains("taint(s)")
        && let Fact::Read(nodes) = api
            .items::<Node>("the Nodes", &format!("/api/v1/nodes?limit={NODES_READ}"))
            .await
    {
        let taints = nodes
            .iter()
            .flat_map(|node| &node.spec.taints)
            .filter(|taint| taint.repels(&first.spec.tolerations));
        let named = text::list(taints.map(|taint| format!("{}:{}", taint.key, taint.effect)));
        why = format!("it does not tolerate the taint {named}; {why}");
    }
    Some(WorkloadFault::Unscheduled {
        pods: unbound
            .iter()
            .map(|pod| pod.metadata.name.clone())
            .collect(),
        why,
    })
}
