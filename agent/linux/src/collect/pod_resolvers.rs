//! The resolv.conf of each new pod: what kubelet wrote into it, and who may read it.

use std::os::unix::fs::MetadataExt;

use jiff::SignedDuration;
use node53_facts::{FileMode, Pod, PodResolver, Unreadable, formats::resolv_conf, stub::host_name};

use super::cri::{self, Cri};
use crate::view::View;

/// The runtime writes the file as it makes the sandbox. A later change is the pod's own.
const WRITTEN_WITHIN: SignedDuration = SignedDuration::from_secs(2);
/// Twice what kubelet can write.
const SIZE_LIMIT: u64 = 8 << 10;
/// Of the pods whose file is closed, in one round: each costs requests to the runtime.
const PODS_EXAMINED: usize = 8;
const CONTAINERS_EXAMINED: usize = 4;

/// The runtime is asked for one pod's file. The others lie beside it, each under its own sandbox's
/// ID.
pub async fn read(view: &View, cri: &Cri, mut pods: Vec<&mut Pod>) -> Result<(), Unreadable> {
    let Some(id) = pods.first().map(|pod| pod.sandbox.clone()) else {
        return Ok(());
    };
    let spec = cri
        .sandbox(&id, true)
        .await?
        .and_then(|sandbox| cri::verbose_info(&sandbox.info).runtime_spec);
    // Docker gives no spec here, so its pods are not judged.
    let path = spec
        .as_ref()
        .and_then(|spec| spec.mount_of("/etc/resolv.conf"))
        .map(|(source, _)| source);
    if let Some(path) = path.filter(|path| path.contains(&id)) {
        let mut turns = 0..PODS_EXAMINED;
        fastrand::shuffle(&mut pods);
        for pod in pods {
            let path = path.replace(&id, &pod.sandbox);
            pod.resolver = as_kubelet_wrote_it(view, pod, &path);
            let mode = closed_mode(view, &path);
            let is_known = pod
                .resolv_conf_mode
                .as_ref()
                .is_some_and(|known| known.denied_uid.is_some());
            pod.resolv_conf_mode = match mode {
                Some(_) if is_known => continue,
                Some(mode) if turns.next().is_some() => {
                    Some(with_users(view, cri, pod, &path, mode).await?)
                }
                other => other,
            };
        }
    }
    Ok(())
}

/// `None` for a file that everybody may read.
pub(super) fn closed_mode(view: &View, path: &str) -> Option<FileMode> {
    let meta = view
        .runtime_root()
        .metadata(path)
        .ok()
        .filter(|meta| meta.mode() & 0o004 == 0)?;
    Some(FileMode {
        bits: meta.mode() & 0o777,
        uid: meta.uid(),
        gid: meta.gid(),
        is_as_written: false,
        denied_uid: None,
    })
}

/// In a user namespace, a container's users are not those that the file's owner is compared with.
pub(super) async fn with_users(
    view: &View,
    cri: &Cri,
    pod: &Pod,
    path: &str,
    mut mode: FileMode,
) -> Result<FileMode, Unreadable> {
    let containers = cri.containers(&pod.sandbox).await?;
    let first = containers
        .iter()
        .filter_map(|own| cri::timestamp(own.created_at))
        .min();
    let changed = view.runtime_root().changed(path);
    mode.is_as_written = changed
        .is_some_and(|at| Some(at) < first && at.duration_since(pod.created_at) < WRITTEN_WITHIN);
    for container in containers.iter().take(CONTAINERS_EXAMINED) {
        let response = cri.container(&container.id, true).await?;
        let Some(spec) = response.and_then(|own| cri::verbose_info(&own.info).runtime_spec) else {
            continue;
        };
        let (user, has_it) = (
            &spec.process.user,
            spec.mount_of("/etc/resolv.conf") == Some((path, "")),
        );
        let is_unmapped = view.owner_uid == 0 && spec.namespace("user").is_none();
        if has_it
            && is_unmapped
            && user.uid != 0
            && !mode.admits(user.uid, &[&[user.gid], &user.additional_gids[..]].concat())
        {
            mode.denied_uid = Some(user.uid);
        }
    }
    Ok(mode)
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
