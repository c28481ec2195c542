//! This node's pods in one namespace, as kubelet's credentials may list them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use node53_facts::{
    ComponentKind, ContainerStatus, Fact, HealthAction, HealthCheck, HealthKind, Lifecycle, Pod,
    PodStatus, RunAs,
    formats::kubelet_log::shown_error,
    known::{
        components::{kind_of, workload_of},
        dns,
    },
    secrets::Redactor,
    text::clip,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Api, ApiError, Node, Toleration, time_if_valid};

#[derive(Default, Deserialize)]
#[serde(default)]
struct List {
    items: Vec<Object>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    uid: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "time_if_valid")]
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    pub scheduler_name: String,
    pub tolerations: Vec<Toleration>,
    service_account_name: String,
    host_network: bool,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    volumes: Vec<Value>,
    readiness_gates: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    image: String,
    restart_policy: String,
    ports: Vec<Port>,
    startup_probe: Value,
    readiness_probe: Value,
    liveness_probe: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    reason: String,
    message: String,
    pub conditions: Vec<Condition>,
    init_container_statuses: Vec<State>,
    container_statuses: Vec<State>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    name: String,
    ready: bool,
    state: Value,
}

/// Those that cluster DNS depends on. The server answers this from its cache, by an index.
pub async fn on_node(
    api: &Api,
    namespace: &str,
    node_name: &str,
) -> Result<Vec<Lifecycle>, ApiError> {
    Node::path(node_name)
        .and(Node::path(namespace))
        .ok_or_else(|| ApiError::new("that is not a valid name"))?;
    let path = list_on_node(namespace, node_name) + "&resourceVersion=0";
    let list: List = api.get(&path).await?;
    Ok(list.items.iter().filter_map(Object::lifecycle).collect())
}

pub fn list_on_node(namespace: &str, node_name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods?fieldSelector=spec.nodeName%3D{node_name}")
}

impl Object {
    fn lifecycle(&self) -> Option<Lifecycle> {
        let Metadata {
            name,
            namespace,
            labels,
            annotations,
            ..
        } = &self.metadata;
        let pod = Pod {
            namespace: namespace.clone(),
            name: name.clone(),
            // The runtime knows a static pod by another UID than its mirror's.
            uid: annotations
                .get("kubernetes.io/config.mirror")
                .unwrap_or(&self.metadata.uid)
                .clone(),
            created_at: self.metadata.creation_timestamp.unwrap_or_default(),
            host_network: self.spec.host_network,
            workload: workload_of(name, labels, annotations),
            dns_role: dns::role_of(namespace, name, labels),
            ..Pod::default()
        };
        let kind = kind_of(&pod).filter(|kind| kind.serves_dns() == pod.dns_role.is_some())?;
        let labels = if kind == ComponentKind::ClusterDns {
            labels.clone()
        } else {
            BTreeMap::new()
        };
        Some(Lifecycle {
            labels,
            status: Fact::Read(self.pod_status()),
            ..Lifecycle::new(kind, RunAs::Pod(pod))
        })
    }

    fn holds(&self, kind: &str) -> bool {
        self.status
            .conditions
            .iter()
            .any(|condition| condition.kind == kind && condition.status == "True")
    }

    pub fn pod_status(&self) -> PodStatus {
        let (spec, status) = (&self.spec, &self.status);
        let gates = spec
            .readiness_gates
            .iter()
            .filter_map(|gate| gate["conditionType"].as_str());
        let first = spec
            .init_containers
            .iter()
            .map(|init| self.container(init, init.restart_policy != "Always"));
        let is_rejected = status.phase == "Failed" && !status.reason.is_empty();
        PodStatus {
            service_account: spec.service_account_name.clone(),
            is_terminating: self.metadata.deletion_timestamp.is_some()
                || status.phase == "Succeeded"
                || (status.phase == "Failed" && !is_rejected),
            is_ready: self.holds("Ready"),
            rejection: is_rejected
                .then(|| shown(&format!("{}: {}", status.reason, status.message))),
            unmet_gates: gates
                .filter(|gate| !self.holds(gate))
                .map(str::to_owned)
                .collect(),
            volumes: spec.volumes.iter().filter_map(volume).collect(),
            containers: first
                .chain(
                    spec.containers
                        .iter()
                        .map(|container| self.container(container, false)),
                )
                .collect(),
        }
    }

    fn container(&self, container: &Container, runs_once: bool) -> ContainerStatus {
        let mut states = self
            .status
            .init_container_statuses
            .iter()
            .chain(&self.status.container_statuses);
        let state = states.find(|state| state.name == container.name);
        let waiting = state
            .map(|state| &state.state["waiting"])
            .and_then(|waiting| {
                Some((
                    clip(waiting["reason"].as_str()?, 63),
                    shown(waiting["message"].as_str().unwrap_or_default()),
                ))
            });
        let probes = [
            (HealthKind::Startup, &container.startup_probe),
            (HealthKind::Readiness, &container.readiness_probe),
            (HealthKind::Liveness, &container.liveness_probe),
        ];
        let check = |(kind, probe): (HealthKind, &Value)| {
            let seconds = |key: &str| {
                probe[key]
                    .as_u64()
                    .and_then(|seconds| seconds.try_into().ok())
                    .unwrap_or(0)
            };
            let (initial_delay, period) =
                (seconds("initialDelaySeconds"), seconds("periodSeconds"));
            probe.is_object().then(|| HealthCheck {
                kind,
                action: action(probe, &container.ports),
                initial_delay,
                period,
            })
        };
        ContainerStatus {
            name: container.name.clone(),
            image: container.image.clone(),
            runs_once,
            is_ready: state.is_some_and(|state| state.ready),
            waiting,
            ports: container
                .ports
                .iter()
                .map(|port| (port.name.clone(), port.container_port))
                .collect(),
            health_checks: probes.into_iter().filter_map(check).collect(),
        }
    }
}

/// kubelet's words on a pod may quote any part of its spec, and Secrets that node53 never sees.
fn shown(error: &str) -> String {
    shown_error(error, &Redactor::without_inputs())
}

fn volume(volume: &Value) -> Option<(String, String)> {
    let source = match (
        volume["configMap"]["name"].as_str(),
        volume["secret"]["secretName"].as_str(),
    ) {
        (Some(name), _) => format!("the ConfigMap {name}"),
        (_, Some(name)) => format!("the Secret {name}"),
        _ => volume["projected"]
            .is_object()
            .then(|| "a projection".to_owned())?,
    };
    Some((volume["name"].as_str()?.to_owned(), source))
}

fn action(probe: &Value, ports: &[Port]) -> HealthAction {
    let handlers = [("httpGet", "http"), ("tcpSocket", "tcp"), ("grpc", "grpc")];
    let Some((handler, scheme)) = handlers
        .iter()
        .map(|(key, scheme)| (&probe[key], *scheme))
        .find(|(handler, _)| handler.is_object())
    else {
        return HealthAction::Other;
    };
    let port = match &handler["port"] {
        Value::String(name) => match ports.iter().find(|port| port.name == *name) {
            Some(port) => Some(port.container_port),
            None => return HealthAction::UnknownPort(name.clone()),
        },
        number => number.as_u64().and_then(|port| port.try_into().ok()),
    };
    let host = handler["host"].as_str().map(|host| {
        if host == "localhost" {
            "127.0.0.1"
        } else {
            host
        }
        .parse()
    });
    let (Some(port), Ok(host)) = (port, host.transpose()) else {
        return HealthAction::Other;
    };
    let path = handler["path"]
        .as_str()
        .unwrap_or_default()
        .split('?')
        .next()
        .unwrap_or_default();
    HealthAction::Connect {
        scheme: handler["scheme"]
            .as_str()
            .map_or(scheme.to_owned(), str::to_lowercase),
        host,
        port,
        path: format!("/{}", path.trim_start_matches('/')),
    }
}
