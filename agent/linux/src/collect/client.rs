//! The pod that `why` is about: its network, its resolver files and its programs.

use std::cmp::Reverse;

use node53_facts::{Fact, Pod, Unreadable, client::Client, formats::oci};

use super::{
    cri::{self, Cri, messages::CONTAINER_EXITED},
    dns_pod::{Mounted, sandbox_resolver_text, spec_from_mounts},
    libraries,
    pod_resolvers::{closed_mode, with_users},
    pods,
    sandbox::netns,
};
use crate::view::{Netns, View};

const CONTAINER_LIMIT: usize = 8;
/// Kubernetes writes at most 2 KiB of search domains.
const RESOLV_CONF_LIMIT: usize = 64 << 10;

pub enum Sought {
    Running(Box<Client>, Netns),
    /// With the pods that do run here.
    Missing(Vec<String>),
}

pub fn find(view: &View, socket: &str, namespace: &str, name: &str) -> Fact<Sought> {
    cri::session(view, socket, async |cri| {
        let sandboxes = cri.ready_sandboxes().await?;
        let others = sandboxes
            .iter()
            .map(|own| format!("{}/{}", own.metadata.namespace, own.metadata.name))
            .collect();
        let own = sandboxes
            .into_iter()
            .filter(|own| own.metadata.namespace == namespace && own.metadata.name == name);
        let Some(sandbox) = own.max_by_key(|own| own.created_at) else {
            return Ok(Sought::Missing(others));
        };
        let status = cri.sandbox(&sandbox.id, true).await?;
        let Some((pod, status)) = pods::describe(cri, sandbox, &[]).await?.zip(status) else {
            return Ok(Sought::Missing(others));
        };
        let info = cri::verbose_info(&status.info);
        let network = netns(view, &pod, &info)?;
        Ok(Sought::Running(
            Box::new(read(view, cri, pod, &info).await?),
            network,
        ))
    })
}

/// The files are those of the first container that runs.
async fn read(
    view: &View,
    cri: &Cri,
    mut pod: Pod,
    sandbox: &oci::Info,
) -> Result<Client, Unreadable> {
    let mut listed = cri.containers(&pod.sandbox).await?;
    listed.sort_by_key(|container| {
        (
            container.metadata.name.clone(),
            Reverse(container.metadata.attempt),
        )
    });
    listed.dedup_by_key(|container| container.metadata.name.clone());
    let (mut specs, mut running) = (Vec::new(), Vec::new());
    for container in listed.into_iter().take(CONTAINER_LIMIT) {
        let Some(response) = cri.container(&container.id, true).await? else {
            continue;
        };
        let (info, has_exited) = (
            cri::verbose_info(&response.info),
            response.status.state == CONTAINER_EXITED,
        );
        if !has_exited {
            running.push((container.id, info.pid));
        }
        specs.push((
            has_exited,
            info.runtime_spec
                .unwrap_or_else(|| spec_from_mounts(&response.status)),
        ));
    }
    let spec = specs
        .into_iter()
        .min_by_key(|(has_exited, _)| *has_exited)
        .map(|(_, spec)| spec)
        .unwrap_or_default();
    let files = Mounted {
        root: view.runtime_root(),
        spec: &spec,
    };
    let resolv_conf = match files.text("/etc/resolv.conf") {
        Fact::Absent => sandbox_resolver_text(view, &pod, sandbox),
        own => own,
    };
    if let Some((path, "")) = spec.mount_of("/etc/resolv.conf")
        && let Some(mode) = closed_mode(view, path)
    {
        pod.resolv_conf_mode = Some(with_users(view, cri, &pod, path, mode).await?);
    }
    let is_denied = pod
        .resolv_conf_mode
        .as_ref()
        .is_some_and(|mode| mode.denied_uid.is_some());
    let what = |file: &str| format!("{file} of pod {}", pod.full_name());
    let named = |file: &str, error: Unreadable| Unreadable {
        what: what(file),
        ..error
    };
    let resolv_conf = resolv_conf
        .required("")
        .map_err(|error| named("/etc/resolv.conf", error))?;
    if resolv_conf.len() > RESOLV_CONF_LIMIT {
        return Err(Unreadable::new(
            what("/etc/resolv.conf"),
            "it is larger than the limit of 64 KiB",
        ));
    }
    let overrides =
        [("search", "LOCALDOMAIN"), ("options", "RES_OPTIONS")].map(|(key, variable)| {
            spec.variable(variable)
                .map(|value| format!("\n{key} {}", value.lines().next().unwrap_or_default()))
        });
    Ok(Client {
        hosts: files
            .text("/etc/hosts")
            .into_known()
            .map_err(|error| named("/etc/hosts", error))?
            .unwrap_or_default(),
        glibc_overrides: overrides.into_iter().flatten().collect(),
        programs: libraries::of_containers(view, &running),
        // Every library then does as if it were empty.
        resolv_conf: if is_denied {
            String::new()
        } else {
            resolv_conf
        },
        pod,
    })
}
