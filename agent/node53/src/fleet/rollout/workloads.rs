//! Why a pod may need real root. Pure.

use node53_facts::text::list;
use serde::Serialize;
use serde_json::Value;

use super::objects::Pod;

/// A plugin is known by the folder of the node's that it mounts.
const PLUGIN_FOLDERS: &[(&str, &[&str])] = &[
    (
        "CNI plugin",
        &["/cni/net.d", "/cni/bin", "/cni-network", "/cni"],
    ),
    ("CSI plugin", &["/plugins_registry", "/kubelet/plugins"]),
    ("device plugin", &["/device-plugins"]),
];

#[derive(Serialize)]
pub struct Workload {
    pub pod: String,
    pub needs: Vec<String>,
}

/// A volume of a pod, with its claim replaced by the PersistentVolume behind it where that could be
/// read.
pub struct Volume {
    pub name: String,
    /// As the API names it: `nfs`, `hostPath`, `csi`.
    pub kind: String,
    pub source: Value,
}

impl Volume {
    /// `object` is an entry of a pod's `volumes`, or the `spec` of a PersistentVolume.
    pub fn of(name: &str, object: &Value) -> Self {
        let is_source = |(key, value): &(&String, &Value)| {
            value.is_object() && !["capacity", "claimRef", "nodeAffinity"].contains(&key.as_str())
        };
        let (kind, source) = object
            .as_object()
            .and_then(|fields| fields.iter().find(is_source))
            .unzip();
        Self {
            name: name.to_owned(),
            kind: kind.cloned().unwrap_or_default(),
            source: source.cloned().unwrap_or_default(),
        }
    }

    pub fn driver(&self) -> Option<&str> {
        self.source["driver"].as_str()
    }

    /// The kernel lets only real root mount these.
    fn needs_root(&self) -> Option<String> {
        let is = |protocol| {
            self.kind == protocol
                || self
                    .driver()
                    .is_some_and(|driver| driver.contains(protocol))
        };
        let kind = match self.kind.as_str() {
            _ if is("nfs") => "NFS".to_owned(),
            _ if is("iscsi") => "iSCSI".to_owned(),
            "csi" => format!("CSI ({})", self.driver().unwrap_or_default()),
            "fc" | "rbd" | "cephfs" | "local" => self.kind.clone(),
            _ => return None,
        };
        Some(format!("{kind} volume {}", self.name))
    }
}

pub fn needing_root(pod: &Pod, volumes: &[Volume]) -> Option<Workload> {
    let host_paths = volumes.iter().filter(|volume| volume.kind == "hostPath");
    let paths: Vec<&str> = host_paths
        .filter_map(|volume| volume.source["path"].as_str())
        .collect();
    let mounts = |folder: &&str| {
        paths
            .iter()
            .any(|path| format!("{path}/").contains(&format!("{folder}/")))
    };
    let plugins = PLUGIN_FOLDERS
        .iter()
        .filter(|(_, folders)| folders.iter().any(mounts));
    let mut needs: Vec<String> = plugins.map(|(plugin, _)| (*plugin).to_owned()).collect();
    if pod
        .all_containers()
        .any(|container| container.security_context.privileged)
    {
        needs.push("privileged".to_owned());
    }
    needs.extend((!paths.is_empty()).then(|| format!("hostPath {}", list(&paths))));
    needs.extend(volumes.iter().filter_map(Volume::needs_root));
    (!needs.is_empty()).then(|| Workload {
        pod: pod.metadata.full_name(),
        needs,
    })
}
