//! The container runtime: what it says of itself, and failing that, what its files say.

use toml::Table;

use super::{components, cri, parsed};
use crate::{
    facts::{Component, Fact, Runtime, RuntimeConfig, RuntimeKind, Unreadable},
    formats::{flags::Flags, runtime_config as format},
    known::layout::{CONTAINERD_SOCKET, RUNTIMES, RuntimeLayout},
    text::{absolute, parent},
    view::{Proc, Root, View},
};

const MAX_IMPORTS: usize = 256;

pub struct Findings {
    pub runtime: Fact<Runtime>,
    pub process: Fact<Component>,
    pub config: Fact<RuntimeConfig>,
}

/// The socket that kubelet is told to use, else a well-known one that exists.
pub fn socket(view: &View, endpoint: Option<&str>) -> String {
    let existing = || RUNTIMES.iter().map(|layout| layout.socket).find(|socket| view.root.exists(socket));
    endpoint.or_else(existing).unwrap_or(CONTAINERD_SOCKET).to_owned()
}

pub fn collect(view: &View, socket: &str) -> Findings {
    let (mut peer, mut told) = (None, None);
    let runtime = cri::session(&view.root, socket, async |cri| {
        peer = cri.peer;
        let status = cri.status().await?;
        let json = |key| status.info.get(key).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let (config, networks): (serde_json::Value, serde_json::Value) = (json("config"), json("cniconfig"));
        told =
            format::from_containerd_status(&config).map(|config| RuntimeConfig { source: socket.to_owned(), ..config });
        let not_ready =
            status.status.conditions.iter().find(|condition| condition.kind == "NetworkReady" && !condition.status);
        let load_error = status.info.get("lastCNILoadStatus").filter(|text| *text != "OK");
        let names = networks["Networks"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|network| network["Config"]["Name"].as_str());
        Ok(Runtime {
            socket: socket.to_owned(),
            name: cri.version.runtime_name.clone(),
            version: cri.version.runtime_version.clone(),
            network_not_ready: not_ready
                .map(|condition| crate::text::clip(load_error.unwrap_or(&condition.message), 300)),
            loaded_network: names.into_iter().find(|name| *name != "cni-loopback").map(str::to_owned),
            snapshotter: config["containerd"]["snapshotter"].as_str().map(str::to_owned),
        })
    });
    let (kind, process) = match find_process(view, socket, peer) {
        Ok(Some((kind, process))) => (kind, Fact::Read(process)),
        Ok(None) => (layouts_for(socket)[0].kind, Fact::Absent),
        Err(error) => (layouts_for(socket)[0].kind, Fact::Unreadable(error)),
    };
    let config = told.map_or_else(|| from_files(view, kind, process.get()).into(), Fact::Read);
    Findings { runtime, process: process.map(|process| components::describe(view, &process)), config }
}

/// The runtimes that could be behind a socket, likeliest first.
fn layouts_for(socket: &str) -> Vec<&'static RuntimeLayout> {
    let named = |layout: &&RuntimeLayout| socket.contains(layout.process.trim_end_matches('d'));
    let mut layouts: Vec<_> = RUNTIMES.iter().rev().collect();
    layouts.sort_by_key(|layout| !named(layout));
    layouts
}

fn find_process(view: &View, socket: &str, peer: Option<i32>) -> Result<Option<(RuntimeKind, Proc)>, Unreadable> {
    let listener = peer.map(Proc::open).transpose()?.flatten().filter(components::is_runtime);
    if let Some(process) = listener {
        let layout = RUNTIMES.iter().find(|layout| layout.process == process.short_name);
        return Ok(layout.map(|layout| (layout.kind, process)));
    }
    for layout in layouts_for(socket) {
        if let Some(process) = components::runtime_by_name(view, layout)? {
            return Ok(Some((layout.kind, process)));
        }
        // This runtime is installed and stopped: another one that runs is not the node's.
        if view.kubelet.is_some() && view.root.exists(layout.state_folder) {
            break;
        }
    }
    Ok(None)
}

fn flags_of(process: Option<&Proc>) -> Flags {
    Flags::parse(&process.and_then(|process| process.arguments().ok()).unwrap_or_default())
}

fn from_files(view: &View, kind: RuntimeKind, process: Option<&Proc>) -> Result<RuntimeConfig, Unreadable> {
    let flags = flags_of(process);
    let main = |default| flags.last("config").or(flags.last("c")).unwrap_or(default).to_owned();
    let (config, paths) = match kind {
        RuntimeKind::Containerd => {
            let (paths, files) = with_imports(&view.root, main("/etc/containerd/config.toml"))?;
            (format::from_containerd_files(&files), paths)
        }
        RuntimeKind::CriO => {
            let folder = flags.last("config-dir").unwrap_or("/etc/crio/crio.conf.d");
            let mut wanted = vec![main("/etc/crio/crio.conf")];
            wanted.extend(view.root.glob(&absolute(folder, "*")).into_known()?.unwrap_or_default());
            let (mut paths, mut files) = (Vec::new(), Vec::new());
            for path in wanted {
                if let Some(file) = read_toml(&view.root, &path)? {
                    files.push(file);
                    paths.push(path);
                }
            }
            (format::from_crio_files(&files, &flags), paths)
        }
        RuntimeKind::Docker => {
            let shim = view.daemons(&["cri-dockerd"])?;
            (format::from_docker_flags(&flags_of(shim.first().or(view.kubelet.as_ref()))), Vec::new())
        }
    };
    Ok(RuntimeConfig { source: paths.into_iter().next().unwrap_or_else(|| config.source.clone()), ..config })
}

fn read_toml(root: &Root, path: &str) -> Result<Option<Table>, Unreadable> {
    parsed(path, root.text(path), format::parse_toml).into_known()
}

fn with_imports(root: &Root, main: String) -> Result<(Vec<String>, Vec<Table>), Unreadable> {
    let mut pending = std::collections::VecDeque::from([main]);
    let (mut paths, mut files) = (Vec::new(), Vec::new());
    while let Some(path) = pending.pop_front() {
        if paths.len() == MAX_IMPORTS {
            return Err(Unreadable::new(path, format_args!("it is past the limit of {MAX_IMPORTS} imports")));
        }
        let Some(file) = read_toml(root, &path)?.filter(|_| !paths.contains(&path)) else { continue };
        for pattern in format::strings(file.get("imports")) {
            pending.extend(root.glob(&absolute(parent(&path), &pattern)).into_known()?.unwrap_or_default());
        }
        files.push(file);
        paths.push(path);
    }
    Ok((paths, files))
}
