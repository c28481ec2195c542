//! The resolv.conf of each new pod, as far as kubelet wrote it.

use jiff::SignedDuration;
use node53_facts::{Pod, PodResolver, Unreadable, formats::resolv_conf, stub::host_name};

use super::cri::{self, Cri};
use crate::view::View;

/// The runtime writes the file as it makes the sandbox. A later change is the pod's own.
const WRITTEN_WITHIN: SignedDuration = SignedDuration::from_secs(2);
/// Twice what kubelet can write.
const SIZE_LIMIT: u64 = 8 << 10;

/// The runtime is asked for one pod's file. The others lie beside it, each under its own sandbox's
/// ID.
pub async fn read(view: &View, cri: &Cri, pods: Vec<&mut Pod>) -> Result<(), Unreadable> {
    let Some(id) = pods.first().map(|pod| pod.sandbox.clone()) else {
        return Ok(());
    };
    let spec = cri
        .sandbox(&id, true)
        .await?
        .and_then(|sandbox| cri::verbose_info(&sandbox.info).runtime_spec);
    let path = spec
        .as_ref()
        .and_then(|spec| spec.mount_of("/etc/resolv.conf"))
        .map(|(source, _)| source);
    if let Some(path) = path.filter(|path| path.contains(&id)) {
        for pod in pods {
            pod.resolver = as_kubelet_wrote_it(view, pod, &path.replace(&id, &pod.sandbox));
        }
    }
    Ok(())
}

fn as_kubelet_wrote_it(view: &View, pod: &Pod, path: &str) -> Option<PodResolver> {
    let root = view.runtime_root();
    root.changed(path)
        .filter(|at| at.duration_since(pod.created_at) < WRITTEN_WITHIN)?;
    let conf = resolv_conf::parse(&root.tail(path, SIZE_LIMIT).ok()?);
    let [own, services, domain, ..] = conf.search.as_slice() else {
        return None;
    };
    let is_kubelets =
        *services == format!("svc.{domain}") && *own == format!("{}.{services}", pod.namespace);
    Some(PodResolver {
        nameserver: *conf.inherited().first().filter(|_| is_kubelets)?,
        cluster_domain: host_name(domain).ok()?,
        search_bytes: format!("search {}\n", conf.search.join(" ")).len(),
    })
}
