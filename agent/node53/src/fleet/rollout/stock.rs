//! Takes stock of one node: what needs real root there, and what a taint would keep out.

use jiff::Timestamp;
use node53_diagnose::report::Rootless;
use serde::Serialize;
use serde_json::Value;

use super::{
    canary::Canary,
    objects::{DaemonSet, Pod},
    scheduling::{belongs_on, tolerates},
    survey::Standing,
    workloads::{Volume, Workload, needing_root},
};
use crate::{
    cluster::{Node, Taint},
    fleet::{Connection, RequestError, SCHEMA_VERSION, connection::encode, member::Member},
};

/// What `rootless NODE -o json` gives.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stock {
    schema_version: u32,
    pub node: Standing,
    /// The agent says `rootless`, and the Node does not deny it.
    pub verified: bool,
    /// The node's verdict, unless that is `ok` or `warning`.
    pub dns_verdict: Option<String>,
    pub may_need_root: Vec<Workload>,
    pub daemon_sets_kept_out: Vec<String>,
    /// Pods with `hostUsers: false`.
    pub user_namespace_pods: Vec<String>,
    pub canary: Canary,
    /// The claims that could not be followed to their volumes, and why.
    pub unverified: Vec<String>,
    /// The one that labels, and the one that taints.
    pub commands: [String; 2],
    /// Those of them whose work is not done yet.
    pub commands_left: Vec<String>,
}

impl Stock {
    pub async fn read(
        connection: &Connection,
        name: &str,
        key: &str,
    ) -> Result<Self, RequestError> {
        let node: Node = connection
            .get("nodes", &format!("/api/v1/nodes/{}", encode(name)))
            .await?;
        let mut member = Member::of(&node);
        member.expire(Timestamp::now());
        let kubectl = &connection.kubectl;
        let mut stock = Self {
            schema_version: SCHEMA_VERSION,
            node: Standing::of(&node, &member, key),
            verified: member.rootless == Rootless::Rootless
                && node.status.node_info.running_in_user_namespace != Some(false),
            dns_verdict: (!member.status.is_healthy()).then(|| member.verdict()),
            may_need_root: Vec::new(),
            daemon_sets_kept_out: kept_out(connection, node.clone(), key).await?,
            user_namespace_pods: Vec::new(),
            canary: Canary::of(&node, &member),
            unverified: Vec::new(),
            commands: [
                format!("{kubectl} label node {name} {key}=true --overwrite"),
                format!("{kubectl} taint node {name} {key}=true:NoSchedule --overwrite"),
            ],
            commands_left: Vec::new(),
        };
        let is_tainted = node
            .spec
            .taints
            .iter()
            .any(|own| (&*own.key, &*own.value, &*own.effect) == (key, "true", "NoSchedule"));
        let done = [stock.node.label.as_deref() == Some("true"), is_tainted];
        stock.commands_left = stock
            .commands
            .iter()
            .zip(done)
            .filter(|(_, is_done)| !is_done)
            .map(|own| own.0.clone())
            .collect();
        let mut pods: Vec<Pod> = Vec::new();
        let here = format!(
            "/api/v1/pods?fieldSelector=spec.nodeName%3D{}",
            encode(name)
        );
        connection.list("pods", &here, |pod| pods.push(pod)).await?;
        for pod in &pods {
            let volumes = stock.volumes_of(connection, pod).await;
            stock.canary.add(pod, &volumes);
            if !pod.has_ended() {
                stock.may_need_root.extend(needing_root(pod, &volumes));
                stock
                    .user_namespace_pods
                    .extend((pod.spec.host_users == Some(false)).then(|| pod.metadata.full_name()));
            }
        }
        Ok(stock)
    }

    async fn volumes_of(&mut self, connection: &Connection, pod: &Pod) -> Vec<Volume> {
        let mut volumes = Vec::new();
        for entry in &pod.spec.volumes {
            let name = entry["name"].as_str().unwrap_or_default();
            let own_claim = entry
                .get("ephemeral")
                .map(|_| format!("{}-{name}", pod.metadata.name));
            let behind = match entry["persistentVolumeClaim"]["claimName"]
                .as_str()
                .or(own_claim.as_deref())
            {
                Some(claim) => volume_behind(connection, &pod.metadata.namespace, claim).await,
                None => Ok(None),
            };
            let fault = behind.as_ref().err();
            self.unverified
                .extend(fault.map(|cause| {
                    format!("volume {name} of {}: {cause}", pod.metadata.full_name())
                }));
            volumes.push(Volume::of(
                name,
                behind
                    .as_ref()
                    .ok()
                    .and_then(Option::as_ref)
                    .unwrap_or(entry),
            ));
        }
        volumes
    }
}

/// The spec of the PersistentVolume; `None` while the claim is unbound.
async fn volume_behind(
    connection: &Connection,
    namespace: &str,
    claim: &str,
) -> Result<Option<Value>, RequestError> {
    let path = format!(
        "/api/v1/namespaces/{}/persistentvolumeclaims/{}",
        encode(namespace),
        encode(claim)
    );
    let claim: Value = connection.get("persistentvolumeclaims", &path).await?;
    let Some(name) = claim["spec"]["volumeName"].as_str() else {
        return Ok(None);
    };
    let mut volume: Value = connection
        .get(
            "persistentvolumes",
            &format!("/api/v1/persistentvolumes/{}", encode(name)),
        )
        .await?;
    Ok(volume.get_mut("spec").map(Value::take))
}

/// The DaemonSets that belong on the node once it is labelled, and do not tolerate the taint.
async fn kept_out(
    connection: &Connection,
    mut node: Node,
    key: &str,
) -> Result<Vec<String>, RequestError> {
    node.metadata
        .labels
        .insert(key.to_owned(), "true".to_owned());
    node.spec.taints.retain(|taint| taint.key != key);
    let taint = Taint {
        key: key.to_owned(),
        value: "true".to_owned(),
        effect: "NoSchedule".to_owned(),
    };
    let mut names = Vec::new();
    let consider = |set: DaemonSet| {
        let pod = &set.spec.template.spec;
        names.extend(
            (belongs_on(pod, &node) && !tolerates(pod, &taint)).then(|| set.metadata.full_name()),
        );
    };
    connection
        .list(
            "daemonsets",
            "/apis/apps/v1/daemonsets?labelSelector=",
            consider,
        )
        .await?;
    Ok(names)
}
