//! The pods and units that cluster DNS depends on: each program's runs, its errors and its state.

mod confinement;
mod containers;
mod halted;
mod units;

use node53_facts::{
    ComponentKind, Fact, Lifecycle, Pod, RunAs,
    known::{
        cni::PROVIDERS,
        components::{OTHER_AGENT_PROCESSES, kind_of},
    },
};

pub use self::units::{Installed, collect as of_units, of_rootless_kubelet};
use super::cri;
use crate::view::{Proc, View};

/// A node has a few, and twice as many during a rollout.
const POD_LIMIT: usize = 16;

fn cni_agents(view: &View) -> Vec<Proc> {
    let names = PROVIDERS
        .iter()
        .flat_map(|provider| provider.agents)
        .chain(OTHER_AGENT_PROCESSES);
    // k3s has flannel built in, and is this node's kubelet.
    let names: Vec<&str> = names
        .copied()
        .filter(|name| !name.starts_with("k3s"))
        .collect();
    view.daemons(&names).unwrap_or_default()
}

/// Of the pods that have a sandbox.
pub fn of_pods(view: &View, socket: &str, pods: &[Pod]) -> Fact<Vec<Lifecycle>> {
    let agents: Vec<String> = cni_agents(view)
        .iter()
        .filter_map(|agent| view.pod_of(agent))
        .collect();
    let mut wanted: Vec<(ComponentKind, &Pod)> = pods
        .iter()
        .filter_map(|pod| Some((kind_of(pod)?, pod)))
        .collect();
    if wanted
        .iter()
        .all(|(kind, _)| *kind != ComponentKind::CniAgent)
    {
        wanted.extend(
            pods.iter()
                .filter(|pod| agents.contains(&pod.uid))
                .map(|pod| (ComponentKind::CniAgent, pod)),
        );
    }
    wanted.sort_by_key(|(kind, _)| *kind);
    wanted.truncate(POD_LIMIT);
    if wanted.is_empty() {
        return Fact::Read(Vec::new());
    }
    cri::session(view, socket, async |cri| {
        let (mut sandboxes, mut lifecycles) = (cri.ready_sandboxes().await?, Vec::new());
        for (kind, pod) in wanted {
            let Some(sandbox) = sandboxes
                .iter_mut()
                .find(|sandbox| sandbox.id == pod.sandbox)
            else {
                continue;
            };
            let mut labels = std::mem::take(&mut sandbox.labels);
            labels.retain(|key, _| {
                kind == ComponentKind::ClusterDns && !key.starts_with("io.kubernetes.")
            });
            let programs = containers::collect(view, cri, pod, kind).await?;
            lifecycles.push(Lifecycle {
                labels,
                programs,
                ..Lifecycle::new(kind, RunAs::Pod(pod.clone()))
            });
        }
        Ok(lifecycles)
    })
}

/// Adds what the kernel's audit log says of the programs that have failed.
pub fn with_denials(view: &View, mut lifecycles: Vec<Lifecycle>) -> Vec<Lifecycle> {
    confinement::add_denials(
        view,
        lifecycles
            .iter_mut()
            .flat_map(|lifecycle| &mut lifecycle.programs),
    );
    lifecycles
}

/// kubelet writes such a volume's files in one step, by the link `..data`.
pub fn ready_volumes(view: &View, kubelet_folder: &str, uid: &str) -> Fact<Vec<String>> {
    let folder = format!("{kubelet_folder}/pods/{uid}/volumes");
    view.root.list(&folder).map(|kinds| {
        let of_kind = |kind: &String| {
            let mut names = view
                .root
                .list(&format!("{folder}/{kind}"))
                .ok()
                .unwrap_or_default();
            names.retain(|name| view.root.is_link(&format!("{folder}/{kind}/{name}/..data")));
            names
        };
        let is_made_of_objects = |kind: &&String| {
            ["~configmap", "~secret", "~projected"]
                .iter()
                .any(|end| kind.ends_with(end))
        };
        kinds
            .iter()
            .filter(is_made_of_objects)
            .flat_map(of_kind)
            .collect()
    })
}
