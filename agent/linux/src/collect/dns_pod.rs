//! One DNS pod, from what remains while its container crash-loops: the sandbox, the spec and the
//! log.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::{SignedDuration, Timestamp};
use node53_facts::{
    Corefile, DnsPod, DnsServer, Exit, Fact, Launch, LogLine, PORT_START, Pod, ResolvConf,
    ServerKind, Unreadable,
    formats::{corefile, flags::Flags, oci, pod_log, resolv_conf, server_flags},
    known::dns::server_kind,
    secrets::{Redactor, if_harmless},
    text::{absolute, file_name, parent},
};

use super::{
    cri::{self, Cri, messages},
    docker, file_capability, inputs, parsed,
    sandbox::{netns, pause_process},
    sockets,
};
use crate::view::{Root, View};

pub(super) const LOG_TAIL: u64 = 64 << 10;

/// `None` when the pod stopped while it was read.
pub async fn collect(
    view: &View,
    cri: &Cri,
    pod: &Pod,
    corefile: Option<&str>,
) -> Result<Option<DnsPod>, Unreadable> {
    let Some(sandbox) = cri.sandbox(&pod.sandbox, true).await? else {
        return Ok(None);
    };
    let sandbox = cri::verbose_info(&sandbox.info);
    let mut containers = cri.containers(&pod.sandbox).await?;
    containers.sort_by_key(|container| {
        (
            container.metadata.name.clone(),
            Reverse(container.metadata.attempt),
        )
    });

    let mut resolv_conf = sandbox_resolv_conf(view, pod, &sandbox);
    let mut servers = Vec::new();
    let attempts_by_name: Vec<_> = containers
        .chunk_by(|a, b| a.metadata.name == b.metadata.name)
        .collect();
    for attempts in &attempts_by_name {
        if let Some((server, spec)) =
            server(view, cri, attempts, attempts_by_name.len() == 1, corefile).await?
        {
            resolv_conf = match mounted_resolv_conf(view, &spec) {
                Fact::Absent => resolv_conf,
                own => own,
            };
            servers.push(server);
        }
    }

    let ports: BTreeSet<u16> = servers
        .iter()
        .flat_map(|server| {
            server
                .listeners
                .iter()
                .map(|listener| listener.port)
                .chain(server.backend_ports())
        })
        .collect();
    let (port_start, sockets) = match netns(view, pod, &sandbox) {
        Ok(netns) if pod.host_network => (netns.sysctl(PORT_START), Fact::Absent),
        Ok(netns) => (netns.sysctl(PORT_START), sockets::on_ports(&netns, &ports)),
        Err(error) => (Fact::Unreadable(error.clone()), Fact::Unreadable(error)),
    };
    let sysctls = docker::complete(view, &pod.sandbox, sandbox)
        .runtime_spec
        .map(|spec| spec.linux.sysctl)
        .unwrap_or_default();
    let still_ready = cri.sandbox(&pod.sandbox, false).await?.is_some();
    Ok(still_ready.then(|| DnsPod {
        pod: pod.clone(),
        port_start,
        sysctls,
        resolv_conf,
        sockets,
        servers,
    }))
}

fn mounted_resolv_conf(view: &View, spec: &oci::Spec) -> Fact<ResolvConf> {
    Mounted {
        root: view.runtime_root(),
        spec,
    }
    .text("/etc/resolv.conf")
    .map(|text| resolv_conf::parse(&text))
}

pub(super) fn sandbox_resolv_conf(view: &View, pod: &Pod, sandbox: &oci::Info) -> Fact<ResolvConf> {
    sandbox_resolver_text(view, pod, sandbox).map(|text| resolv_conf::parse(&text))
}

/// Docker gives no spec, and mounts the same file into the sandbox's own process.
pub(super) fn sandbox_resolver_text(view: &View, pod: &Pod, sandbox: &oci::Info) -> Fact<String> {
    if let Some(spec) = &sandbox.runtime_spec {
        return Mounted {
            root: view.runtime_root(),
            spec,
        }
        .text("/etc/resolv.conf");
    }
    let Ok(Some(pause)) = pause_process(view, pod) else {
        return Fact::Absent;
    };
    let root = Fact::from_io(
        format_args!("/proc/{}/root", pause.pid),
        pause.handle("root"),
    );
    root.and_then(|root| view.runtime_root().elsewhere(root).text("/etc/resolv.conf"))
}

/// `None` for a container that is no DNS server, such as a metrics sidecar.
async fn server(
    view: &View,
    cri: &Cri,
    attempts: &[messages::Container],
    alone: bool,
    given_corefile: Option<&str>,
) -> Result<Option<(DnsServer, oci::Spec)>, Unreadable> {
    let latest = &attempts[0];
    let Some(response) = cri.container(&latest.id, true).await? else {
        return Ok(None);
    };
    let (mut info, status) = (
        docker::complete(view, &latest.id, cri::verbose_info(&response.info)),
        response.status,
    );
    let has_spec = info.runtime_spec.is_some();
    let mut spec = info
        .runtime_spec
        .take()
        .unwrap_or_else(|| spec_from_mounts(&status));
    // What has not been started may be no path at all, but a whole command line.
    if let Some(command) = spec
        .process
        .args
        .first_mut()
        .filter(|_| status.started_at == 0 || never_ran(&status))
    {
        *command = if_harmless(command);
    }
    let program = spec.process.args.first().map_or("", |path| file_name(path));
    let by_program = server_kind(program);
    let by_image = (alone && status.image.name.contains("coredns")).then_some(ServerKind::CoreDns);
    let Some(kind) = by_program
        .or(server_kind(&latest.metadata.name))
        .or(by_image)
    else {
        return Ok(None);
    };

    let launch = if has_spec {
        Fact::Read(Launch {
            executable: spec.process.args.first().cloned().unwrap_or_default(),
            wrapped: by_program.is_none() || program == "dnsmasq-nanny",
            uid: spec.process.user.uid,
            bounding: spec.capability_set("bounding"),
            permitted: spec.capability_set("permitted"),
            inheritable: spec.capability_set("inheritable"),
            ambient: spec.capability_set("ambient"),
            no_new_privs: spec.process.no_new_privileges,
            user_namespace: spec.namespace("user").is_some(),
            file_capability: file_capability::collect(view, cri, &latest.id, &info, &spec).await,
        })
    } else {
        Fact::unreadable(
            format_args!("the spec of container {}", latest.metadata.name),
            "the runtime does not give it",
        )
    };
    // A wrapper's flags are inside its script, and dnsmasq-nanny passes on those after `--`.
    let words = spec
        .process
        .args
        .iter()
        .flat_map(|argument| argument.split_whitespace())
        .filter(|word| *word != "--");
    let flags = Flags::parse(&words.map(str::to_owned).collect::<Vec<_>>());
    let corefile = match given_corefile.filter(|_| kind == ServerKind::CoreDns) {
        Some(path) => {
            let parse = |text: &str| {
                corefile::parse(text, server_flags::default_port(&flags), &corefile::Nowhere)
            };
            parsed(path, view.root.text(path), parse)
                .required(path)
                .into()
        }
        None => read_corefile(
            &Mounted {
                root: view.runtime_root(),
                spec: &spec,
            },
            kind,
            &flags,
            has_spec,
        ),
    };
    let exit = exit_of(&status);
    let mut previous = None;
    if let Some(before) = attempts.get(1).filter(|_| exit.is_none())
        && let Some(before) = cri.container(&before.id, false).await?
    {
        previous = exit_of(&before.status).map(|exit| {
            (
                exit,
                log_of(view, &before.status, &spec, None)
                    .ok()
                    .unwrap_or_default(),
            )
        });
    }
    let server = DnsServer {
        container: latest.metadata.name.clone(),
        kind,
        attempt: latest.metadata.attempt,
        started_at: cri::timestamp(status.started_at),
        listeners: server_flags::listeners(kind, &flags, corefile.get()),
        cache_upstream: server_flags::cache_upstream(&flags, &spec, corefile.get()),
        api: server_flags::api_address(kind, &flags, &spec, corefile.get()),
        log_path: status.log_path.clone(),
        log: log_of(view, &status, &spec, cri::timestamp(status.started_at)),
        image: status.image.name,
        exit,
        launch,
        corefile,
        previous,
    };
    Ok(Some((server, spec)))
}

/// cri-dockerd gives no OCI spec, but its mounts are in the plain status.
pub(super) fn spec_from_mounts(status: &messages::ContainerStatus) -> oci::Spec {
    let mount = |mount: &messages::ContainerMount| oci::Mount {
        destination: mount.container_path.clone(),
        source: mount.host_path.clone(),
    };
    oci::Spec {
        mounts: status.mounts.iter().map(mount).collect(),
        ..oci::Spec::default()
    }
}

pub(super) fn never_ran(status: &messages::ContainerStatus) -> bool {
    ["StartError", "ContainerCannotRun"].contains(&status.reason.as_str())
}

pub(super) fn exit_of(status: &messages::ContainerStatus) -> Option<Exit> {
    (status.state == messages::CONTAINER_EXITED).then(|| Exit {
        code: status.exit_code,
        reason: status.reason.clone(),
        at: cri::timestamp(status.finished_at),
    })
}

fn log_of(
    view: &View,
    status: &messages::ContainerStatus,
    spec: &oci::Spec,
    started_at: Option<Timestamp>,
) -> Fact<Vec<LogLine>> {
    let redactor = Redactor::new(|| inputs::of_container(view, Some(spec), started_at));
    view.runtime_root()
        .tail(&status.log_path, LOG_TAIL)
        .map(|log| pod_log::matching_lines(&log, &redactor))
}

/// What the servers with these logs have lately logged about the names.
pub fn errors_about(view: &View, logs: &[String], names: &[String]) -> BTreeMap<String, String> {
    let since = Timestamp::now() - SignedDuration::from_mins(2);
    let tails = logs
        .iter()
        .filter_map(|path| view.runtime_root().tail(path, LOG_TAIL).ok());
    tails
        .flat_map(|log| pod_log::errors_about(&log, names, since))
        .collect()
}

fn read_corefile(
    files: &Mounted,
    kind: ServerKind,
    flags: &Flags,
    flags_known: bool,
) -> Fact<Corefile> {
    let default = if flags_known {
        "Corefile"
    } else {
        "/etc/coredns/Corefile"
    };
    let named = absolute(
        &files.spec.process.cwd,
        flags.last("conf").unwrap_or(default),
    );
    let path = match kind {
        // node-cache writes its Corefile inside the container, from this template.
        ServerKind::NodeCache if files.spec.mount_of(&named).is_none() => flags
            .last("basecorefile")
            .unwrap_or("/etc/coredns/Corefile.base")
            .to_owned(),
        ServerKind::CoreDns | ServerKind::NodeCache => named,
        ServerKind::Dnsmasq | ServerKind::KubeDns => {
            return Fact::Read(server_flags::as_corefile(kind, flags));
        }
    };
    let surroundings = CorefileFolder {
        files,
        folder: parent(&path),
    };
    match parsed(&path, files.text(&path), |text| {
        corefile::parse(text, server_flags::default_port(flags), &surroundings)
    }) {
        Fact::Absent => Fact::unreadable(
            format_args!("the Corefile {}", if_harmless(&path)),
            "it is in none of the pod's volumes",
        ),
        other => other,
    }
}

/// A container's volumes, read from the node. A link in a volume cannot lead out of it.
pub(super) struct Mounted<'a> {
    pub root: &'a Root,
    pub spec: &'a oci::Spec,
}

impl Mounted<'_> {
    pub fn text(&self, path: &str) -> Fact<String> {
        match self.spec.mount_of(path) {
            Some((source, "")) => self.root.text(source),
            Some((source, below)) => self
                .root
                .beneath(source)
                .and_then(|volume| volume.text(below)),
            None => Fact::Absent,
        }
    }
}

struct CorefileFolder<'a> {
    files: &'a Mounted<'a>,
    folder: &'a str,
}

impl corefile::Surroundings for CorefileFolder<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        self.files.spec.variable(name).map(str::to_owned)
    }

    fn import(&self, pattern: &str) -> Option<Vec<(String, String)>> {
        let pattern = absolute(self.folder, pattern);
        let (source, below) = self.files.spec.mount_of(&pattern)?;
        let volume = self.files.root.beneath(source).ok()?;
        let paths = volume.glob(below).into_known().ok()?.unwrap_or_default();
        paths
            .iter()
            .filter(|path| !file_name(path).starts_with(".."))
            .map(|path| Some((file_name(path).to_owned(), volume.text(path).ok()?)))
            .collect()
    }
}
