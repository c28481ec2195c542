//! The container runtime: what it says of itself, and failing that, what its files say.

use node53_facts::{
    Component, Fact, Runtime, RuntimeConfig, RuntimeKind, Unreadable,
    formats::runtime_config as format,
    known::layout::{RUNTIMES, RuntimeLayout},
    secrets::Redactor,
};

use super::{components, cri, inputs, runtime_files, runtime_location::RuntimeLocation};
use crate::view::{Proc, View};

pub struct Findings {
    pub runtime: Fact<Runtime>,
    pub process: Fact<Component>,
    pub config: Fact<RuntimeConfig>,
}

pub fn collect(view: &View, place: &RuntimeLocation) -> Findings {
    let socket = place.socket.as_str();
    let (mut peer, mut told, mut complaint) = (None, None, None);
    let mut runtime = cri::session(view, socket, async |cri| {
        peer = cri.peer;
        let status = cri.status().await?;
        let json = |key| {
            status
                .info
                .get(key)
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_default()
        };
        let (config, networks): (serde_json::Value, serde_json::Value) =
            (json("config"), json("cniconfig"));
        told = format::from_containerd_status(&config).map(|config| RuntimeConfig {
            source: socket.to_owned(),
            ..config
        });
        let not_ready = status
            .status
            .conditions
            .iter()
            .find(|condition| condition.kind == "NetworkReady" && !condition.status);
        let load_error = status
            .info
            .get("lastCNILoadStatus")
            .filter(|text| *text != "OK");
        complaint = not_ready.map(|condition| load_error.unwrap_or(&condition.message).clone());
        let names = networks["Networks"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|network| network["Config"]["Name"].as_str());
        Ok(Runtime {
            socket: socket.to_owned(),
            name: cri.version.runtime_name.clone(),
            version: cri.version.runtime_version.clone(),
            network_not_ready: None,
            loaded_network: names
                .into_iter()
                .find(|name| *name != "cni-loopback")
                .map(str::to_owned),
            snapshotter: config["containerd"]["snapshotter"]
                .as_str()
                .map(str::to_owned),
        })
    });
    let (kind, process) = match find_process(view, socket, peer) {
        Ok(Some((kind, process))) => (kind, Fact::Read(process)),
        Ok(None) => (layouts_for(socket)[0].kind, Fact::Absent),
        Err(error) => (layouts_for(socket)[0].kind, Fact::Unreadable(error)),
    };
    let config = Fact::from(runtime_files::collect(
        view,
        place,
        kind,
        process.get(),
        told,
    ));
    if let Fact::Read(runtime) = &mut runtime {
        let redactor = Redactor::new(|| {
            inputs::of_cni(
                view,
                config.get().map(|config| config.cni_conf_dir.as_str()),
            )
        });
        runtime.network_not_ready =
            complaint.map(|complaint| redactor.kubernetes_error(&complaint));
    }
    Findings {
        runtime,
        process: process.map(|process| components::describe(view, &process)),
        config,
    }
}

/// The runtimes that could be behind a socket, likeliest first.
fn layouts_for(socket: &str) -> Vec<&'static RuntimeLayout> {
    let named = |layout: &&RuntimeLayout| socket.contains(layout.process.trim_end_matches('d'));
    let mut layouts: Vec<_> = RUNTIMES.iter().rev().collect();
    layouts.sort_by_key(|layout| !named(layout));
    layouts
}

fn find_process(
    view: &View,
    socket: &str,
    peer: Option<i32>,
) -> Result<Option<(RuntimeKind, Proc)>, Unreadable> {
    let listener = peer
        .map(Proc::open)
        .transpose()?
        .flatten()
        .filter(components::is_runtime);
    if let Some(process) = listener {
        let layout = RUNTIMES
            .iter()
            .find(|layout| layout.process == process.short_name);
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
