//! Every container of one pod.

use std::cmp::Reverse;

use jiff::Timestamp;
use node53_facts::{
    ComponentKind, Pod, Program, Run, Unreadable,
    formats::{kubelet_log::shown_error, log_errors, log_errors::Reading, oci, pod_log},
    known::dns::SERVER_NAMES,
    secrets::Redactor,
    text::file_name,
};

use super::{confinement, halted};
use crate::{
    collect::{
        cri,
        cri::{Cri, messages},
        dns_pod::{LOG_TAIL, exit_of, never_ran},
        docker, inputs,
    },
    view::{Proc, View},
};

const CONTAINER_LIMIT: usize = 16;

pub async fn collect(
    view: &View,
    cri: &Cri,
    pod: &Pod,
    kind: ComponentKind,
) -> Result<Vec<Program>, Unreadable> {
    let mut containers = cri.containers(&pod.sandbox).await?;
    containers.sort_by_key(|container| {
        (
            container.metadata.name.clone(),
            Reverse(container.metadata.attempt),
        )
    });
    let mut programs = Vec::new();
    for attempts in containers
        .chunk_by(|a, b| a.metadata.name == b.metadata.name)
        .take(CONTAINER_LIMIT)
    {
        let latest = &attempts[0];
        let Some(response) = cri.container(&latest.id, true).await? else {
            continue;
        };
        let (info, status) = (
            docker::complete(view, &latest.id, cri::verbose_info(&response.info)),
            response.status,
        );
        let spec = info.runtime_spec.as_ref();
        let mut previous = None;
        if let Some(before) = attempts.get(1).filter(|_| exit_of(&status).is_none()) {
            let redactor = Redactor::new(|| inputs::of_container(view, spec, None));
            let before = cri.container(&before.id, false).await?;
            previous = before.map(|before| run_of(view, &before.status, kind, &redactor));
        }
        let started_at = cri::timestamp(status.started_at);
        let redactor = Redactor::new(move || inputs::of_container(view, spec, started_at));
        let limit = spec.and_then(|spec| spec.linux.resources["memory"]["limit"].as_u64());
        programs.push(Program {
            name: latest.metadata.name.clone(),
            restarts: latest.metadata.attempt,
            latest: run_of(view, &status, kind, &redactor),
            previous: previous.filter(|run| ended_lately(run, &status)),
            halted: exit_of(&status)
                .is_none()
                .then(|| halted::among(view, &processes(view, latest, &info, kind)))
                .flatten(),
            memory_limit: limit.filter(|&bytes| bytes > 0),
            confinement: confinement::of(&info),
            image: status.image.name,
        });
    }
    Ok(programs)
}

/// A run that its successor has long outlived says nothing any more.
fn ended_lately(run: &Run, successor: &messages::ContainerStatus) -> bool {
    let since = cri::timestamp(successor.started_at);
    run.exit.is_some() && since.is_none_or(|at| Timestamp::now().duration_since(at).as_secs() < 180)
}

fn run_of(
    view: &View,
    status: &messages::ContainerStatus,
    kind: ComponentKind,
    redactor: &Redactor,
) -> Run {
    let exit = exit_of(status);
    let reading = Reading {
        now: exit.is_none().then(Timestamp::now),
        has_names: kind.serves_dns(),
    };
    let log = view.runtime_root().tail(&status.log_path, LOG_TAIL);
    Run {
        started_at: cri::timestamp(status.started_at),
        exit,
        start_error: never_ran(status).then(|| shown_error(&status.message, redactor)),
        log_path: status.log_path.clone(),
        log: log.map(|log| log_errors::reduce(&pod_log::messages(&log), reading, redactor)),
    }
}

/// Its first process, and the servers that a wrapper has started.
fn processes(
    view: &View,
    container: &messages::Container,
    info: &oci::Info,
    kind: ComponentKind,
) -> Vec<Proc> {
    let is_its = |process: &Proc| process.cgroups.mentions(&container.id);
    let first = info
        .runtime_spec
        .as_ref()
        .and_then(|spec| spec.process.args.first());
    let mut names: Vec<&str> = first.map(|path| file_name(path)).into_iter().collect();
    names.extend(if kind.serves_dns() {
        SERVER_NAMES
    } else {
        &["kube-proxy", "flanneld", "calico-node"][..]
    });
    let mut found = view.processes.named(&names, is_its).unwrap_or_default();
    // The runtime's number for it holds only where the two share a PID namespace.
    found.extend(Proc::open(info.pid).ok().flatten().filter(is_its));
    found
}
