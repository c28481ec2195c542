//! The fields of the CRI's and containerd's messages that are read here. Declaring them by tag
//! keeps `protoc` out of the build; protobuf skips the rest.

use std::collections::BTreeMap;

use prost::Message;

pub const SANDBOX_READY: i32 = 0;
pub const NAMESPACE_OF_NODE: i32 = 2;
pub const CONTAINER_EXITED: i32 = 2;

#[derive(Message)]
pub struct Version {
    #[prost(string, tag = 2)]
    pub runtime_name: String,
    #[prost(string, tag = 3)]
    pub runtime_version: String,
}

#[derive(Message)]
pub struct StatusRequest {
    #[prost(bool, tag = 1)]
    pub verbose: bool,
}

#[derive(Message)]
pub struct StatusResponse {
    #[prost(message, required, tag = 1)]
    pub status: RuntimeStatus,
    #[prost(btree_map = "string, string", tag = 2)]
    pub info: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct RuntimeStatus {
    #[prost(message, repeated, tag = 1)]
    pub conditions: Vec<Condition>,
}

#[derive(Message)]
pub struct Condition {
    #[prost(string, tag = 1)]
    pub kind: String,
    #[prost(bool, tag = 2)]
    pub status: bool,
    #[prost(string, tag = 4)]
    pub message: String,
}

#[derive(Message)]
pub struct Sandboxes {
    #[prost(message, repeated, tag = 1)]
    pub items: Vec<Sandbox>,
}

#[derive(Message)]
pub struct Sandbox {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(message, required, tag = 2)]
    pub metadata: SandboxMetadata,
    #[prost(int32, tag = 3)]
    pub state: i32,
    #[prost(int64, tag = 4)]
    pub created_at: i64,
    #[prost(btree_map = "string, string", tag = 5)]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = 6)]
    pub annotations: BTreeMap<String, String>,
    #[prost(string, tag = 7)]
    pub runtime_handler: String,
}

#[derive(Message)]
pub struct SandboxMetadata {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub uid: String,
    #[prost(string, tag = 3)]
    pub namespace: String,
}

/// Asks for a sandbox's or a container's status.
#[derive(Message)]
pub struct ById {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(bool, tag = 2)]
    pub verbose: bool,
}

#[derive(Message)]
pub struct SandboxResponse {
    #[prost(message, required, tag = 1)]
    pub status: SandboxStatus,
    #[prost(btree_map = "string, string", tag = 2)]
    pub info: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct SandboxStatus {
    #[prost(int32, tag = 3)]
    pub state: i32,
    #[prost(message, required, tag = 5)]
    pub network: SandboxNetwork,
    #[prost(message, required, tag = 6)]
    pub linux: LinuxSandbox,
}

#[derive(Message)]
pub struct SandboxNetwork {
    #[prost(string, tag = 1)]
    pub ip: String,
    #[prost(message, repeated, tag = 2)]
    pub additional_ips: Vec<Named>,
}

/// Any message whose first field is its one string: an address, an image.
#[derive(Message)]
pub struct Named {
    #[prost(string, tag = 1)]
    pub name: String,
}

#[derive(Message)]
pub struct LinuxSandbox {
    #[prost(message, required, tag = 1)]
    pub namespaces: Namespaces,
}

#[derive(Message)]
pub struct Namespaces {
    #[prost(message, required, tag = 2)]
    pub options: NamespaceOptions,
}

#[derive(Message)]
pub struct NamespaceOptions {
    #[prost(int32, tag = 1)]
    pub network: i32,
}

#[derive(Message)]
pub struct ContainersRequest {
    #[prost(message, required, tag = 1)]
    pub filter: ContainerFilter,
}

#[derive(Message)]
pub struct ContainerFilter {
    #[prost(string, tag = 3)]
    pub sandbox_id: String,
}

#[derive(Message)]
pub struct Containers {
    #[prost(message, repeated, tag = 1)]
    pub items: Vec<Container>,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(message, required, tag = 3)]
    pub metadata: ContainerMetadata,
    #[prost(int64, tag = 7)]
    pub created_at: i64,
}

#[derive(Message)]
pub struct ContainerMetadata {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(uint32, tag = 2)]
    pub attempt: u32,
}

#[derive(Message)]
pub struct ContainerResponse {
    #[prost(message, required, tag = 1)]
    pub status: ContainerStatus,
    #[prost(btree_map = "string, string", tag = 2)]
    pub info: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct ContainerStatus {
    #[prost(int32, tag = 3)]
    pub state: i32,
    #[prost(int64, tag = 5)]
    pub started_at: i64,
    #[prost(int64, tag = 6)]
    pub finished_at: i64,
    #[prost(int32, tag = 7)]
    pub exit_code: i32,
    #[prost(message, required, tag = 8)]
    pub image: Named,
    #[prost(string, tag = 10)]
    pub reason: String,
    #[prost(string, tag = 11)]
    pub message: String,
    #[prost(message, repeated, tag = 14)]
    pub mounts: Vec<ContainerMount>,
    #[prost(string, tag = 15)]
    pub log_path: String,
}

#[derive(Message)]
pub struct ContainerMount {
    #[prost(string, tag = 1)]
    pub container_path: String,
    #[prost(string, tag = 2)]
    pub host_path: String,
}

#[derive(Message)]
pub struct SnapshotRequest {
    #[prost(string, tag = 1)]
    pub snapshotter: String,
    #[prost(string, tag = 2)]
    pub key: String,
}

#[derive(Message)]
pub struct SnapshotMounts {
    #[prost(message, repeated, tag = 1)]
    pub mounts: Vec<SnapshotMount>,
}

#[derive(Message)]
pub struct SnapshotMount {
    #[prost(string, tag = 2)]
    pub source: String,
    #[prost(string, repeated, tag = 4)]
    pub options: Vec<String>,
}
