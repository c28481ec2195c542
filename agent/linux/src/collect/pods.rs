//! The node's pods, from the runtime. No API server is needed for them.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use node53_facts::{
    Corefile, DnsPod, Fact, Kubelet, Origin, PendingPod, Pod, ResolvConf, Unreadable,
    formats::{corefile, oci},
    known::{
        components::workload_of,
        dns::{MESH_ANNOTATIONS, role_of},
    },
};

use super::{
    cri::{self, Cri, messages},
    dns_pod, parsed, pod_resolvers,
    sandbox::netns,
};
use crate::view::{Netns, View};

const REQUESTS_AT_ONCE: usize = 8;

pub struct Findings {
    pub pods: Fact<Vec<Pod>>,
    pub dns_pods: Fact<Vec<DnsPod>>,
    pub waiting_dns_pods: Vec<Corefile>,
    pub pending_pods: Vec<PendingPod>,
    /// An ordinary pod's resolv.conf, when nothing else says what kubelet hands out.
    pub handed_out: Option<ResolvConf>,
}

/// `known` are the last round's pods. A ready sandbox keeps its addresses, so the runtime is not
/// asked again.
pub fn collect(
    view: &View,
    socket: &str,
    kubelet: &Kubelet,
    corefile: Option<&str>,
    known: &[Pod],
) -> Findings {
    let mut handed_out = None;
    let both = cri::session(view, socket, async |cri| {
        let described =
            stream::iter(cri.ready_sandboxes().await?).map(|sandbox| describe(cri, sandbox, known));
        let pods: Vec<Option<Pod>> = described.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let mut pods: Vec<Pod> = pods.into_iter().flatten().collect();
        pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        // A closed file is looked at again, since its pod's containers come later.
        // An open one is not, so a later change of its mode goes unseen.
        let is_due = |pod: &&mut Pod| {
            let is_new = known.iter().all(|own| own.sandbox != pod.sandbox);
            pod.dns_role.is_none() && (is_new || pod.resolv_conf_mode.is_some())
        };
        pod_resolvers::read(view, cri, pods.iter_mut().filter(is_due).collect()).await?;
        let mut dns_pods = Vec::new();
        for pod in pods.iter().filter(|pod| pod.dns_role.is_some()) {
            dns_pods.extend(dns_pod::collect(view, cri, pod, corefile).await?);
        }
        if [&kubelet.cluster_dns.origin, &kubelet.cluster_domain.origin].contains(&&Origin::Assumed)
        {
            // A tenant can write anything into its own pod's copy.
            let is_trusted = |pod: &&Pod| {
                pod.namespace == "kube-system" && !pod.host_network && pod.dns_role.is_none()
            };
            if let Some(pod) = pods
                .iter()
                .filter(is_trusted)
                .max_by_key(|pod| pod.created_at)
                && let Some(sandbox) = cri.sandbox(&pod.sandbox, true).await?
            {
                handed_out =
                    dns_pod::sandbox_resolv_conf(view, pod, &cri::verbose_info(&sandbox.info)).ok();
            }
        }
        Ok((pods, dns_pods))
    });
    let (pods, dns_pods) = match both {
        Fact::Read((pods, dns_pods)) => (Fact::Read(pods), Fact::Read(dns_pods)),
        Fact::Absent | Fact::NotCollected => (Fact::Absent, without_runtime(view, socket, kubelet)),
        Fact::Unreadable(error) => (Fact::Unreadable(error.clone()), Fact::Unreadable(error)),
    };
    let pending_pods = pods
        .get()
        .map_or_else(Vec::new, |pods| pending(view, kubelet, pods));
    let waiting_dns_pods = waiting(view, kubelet, &pending_pods);
    Findings {
        pods,
        dns_pods,
        waiting_dns_pods,
        pending_pods,
        handed_out,
    }
}

pub(super) async fn describe(
    cri: &Cri,
    sandbox: messages::Sandbox,
    known: &[Pod],
) -> Result<Option<Pod>, Unreadable> {
    if let Some(pod) = known.iter().find(|pod| pod.sandbox == sandbox.id) {
        return Ok(Some(pod.clone()));
    }
    let Some(response) = cri.sandbox(&sandbox.id, false).await? else {
        return Ok(None);
    };
    let host_network = cri.is_on_host_network(&response.status);
    let network = response.status.network;
    let addresses =
        std::iter::once(network.ip).chain(network.additional_ips.into_iter().map(|ip| ip.name));
    Ok(Some(Pod {
        workload: workload_of(
            &sandbox.metadata.name,
            &sandbox.labels,
            &sandbox.annotations,
        ),
        meshed: MESH_ANNOTATIONS
            .iter()
            .any(|key| sandbox.annotations.contains_key(*key)),
        dns_role: role_of(
            &sandbox.metadata.namespace,
            &sandbox.metadata.name,
            &sandbox.labels,
        ),
        resolver: None,
        resolv_conf_mode: None,
        host_network,
        addresses: addresses
            .filter_map(|address| address.parse().ok())
            .collect(),
        created_at: cri::timestamp(sandbox.created_at).unwrap_or_default(),
        namespace: sandbox.metadata.namespace,
        name: sandbox.metadata.name,
        uid: sandbox.metadata.uid,
        sandbox: sandbox.id,
        runtime_handler: sandbox.runtime_handler,
    }))
}

/// Containers outlive their runtime. Their log folders show whether a DNS pod could be among them.
fn without_runtime(view: &View, socket: &str, kubelet: &Kubelet) -> Fact<Vec<DnsPod>> {
    let is_dns = |folder: &String| {
        let mut parts = folder.split('_');
        parts
            .next()
            .zip(parts.next())
            .and_then(|(namespace, name)| role_of(namespace, name, &Default::default()))
            .is_some()
    };
    view.root
        .list(&kubelet.pod_logs_dir)
        .and_then(|folders| match folders.iter().any(is_dns) {
            true => Fact::unreadable(socket, "no container runtime answers there"),
            false => Fact::Absent,
        })
}

/// kubelet makes a pod's folder first. It takes a finished pod's volumes away, and leaves the
/// folder.
fn pending(view: &View, kubelet: &Kubelet, running: &[Pod]) -> Vec<PendingPod> {
    let folder = format!("{}/pods", kubelet.root_dir);
    let uids = view.root.list(&folder).ok().unwrap_or_default().into_iter();
    let describe = |uid: String| {
        let has_run = view.root.exists(&format!("{folder}/{uid}/containers"));
        let has_volumes = || {
            view.root
                .list(&format!("{folder}/{uid}/volumes/kubernetes.io~projected"))
                .has_items()
        };
        let since = view
            .root
            .modified(&format!("{folder}/{uid}"))
            .ok()
            .filter(|_| !has_run || has_volumes())?;
        Some(PendingPod {
            uid,
            since,
            has_run,
        })
    };
    uids.filter(|uid| running.iter().all(|pod| pod.uid != *uid))
        .filter_map(describe)
        .collect()
}

/// kubelet mounts a pod's volumes before it makes the sandbox, so a Corefile shows a DNS pod that
/// is stuck.
fn waiting(view: &View, kubelet: &Kubelet, pending: &[PendingPod]) -> Vec<Corefile> {
    let folder = format!("{}/pods", kubelet.root_dir);
    let mut corefiles = Vec::new();
    for PendingPod { uid, .. } in pending {
        // A pod that has had a container is on its way out, or a finished job.
        if view.root.exists(&format!("{folder}/{uid}/containers")) {
            continue;
        }
        for volume in view
            .root
            .glob(&format!("{folder}/{uid}/volumes/kubernetes.io~configmap/*"))
            .iter()
        {
            let text = view
                .root
                .beneath(volume)
                .and_then(|volume| volume.text("Corefile"));
            let parsed = parsed(volume, text, |text| {
                corefile::parse(text, 53, &corefile::Nowhere)
            })
            .ok();
            corefiles.extend(parsed.filter(|file| {
                file.servers
                    .iter()
                    .any(|server| !server.cluster_zones.is_empty())
            }));
        }
    }
    corefiles
}

/// The networks of those of the pods that still run, by UID. Drop them before the round ends: an
/// open handle keeps a deleted pod's network alive.
pub fn networks(
    view: &View,
    socket: &str,
    pods: &[Pod],
) -> Fact<BTreeMap<String, Result<Netns, Unreadable>>> {
    let asked = cri::session(view, socket, async |cri| {
        let mut networks = BTreeMap::new();
        for pod in pods {
            if let Some(sandbox) = cri.sandbox(&pod.sandbox, true).await? {
                networks.insert(
                    pod.uid.clone(),
                    netns(view, pod, &cri::verbose_info(&sandbox.info)),
                );
            }
        }
        Ok(networks)
    });
    if asked.error().is_none() {
        return asked;
    }
    // Without the runtime, a sandbox's own process still leads to its network.
    // CRI-O keeps no such process by default, so its pods are then out of reach.
    Fact::Read(
        pods.iter()
            .map(|pod| (pod.uid.clone(), netns(view, pod, &oci::Info::default())))
            .collect(),
    )
}
