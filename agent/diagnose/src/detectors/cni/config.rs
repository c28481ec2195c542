//! A CNI configuration that is missing or invalid.

use node53_facts::{
    Cni, CniFile, ComponentKind, Distribution, Facts, RuntimeConfig,
    known::footprints::NetworkPart,
    text::{file_name, list},
};

use crate::{
    detectors::{commands, lifecycle::with_error_of, steps, steps::Placed},
    hypothesis::{Effect, Hypothesis},
    model::{Model, shadowed_by, winner},
    report::{Affects, Fix, Need, Reason, Step},
};

entries! {
    CniConfigMissing =>
        "The runtime's CNI config directory is empty, so no pod can get a network.",
        "The directory that the runtime reports is searched for `.conf`, `.conflist` and `.json` files.",
        "Install a CNI add-on, or find out why its pod does not run on this node.",
        "Node condition": "NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized",
        "containerd": "no network config found in",
        "CRI-O": "no CNI configuration file in";

    CniConfigInvalid =>
        "The first CNI config file cannot be loaded. containerd does not fall back to the next file. Or it loads, and gives pods no route to cluster DNS, or a gateway that does not answer.",
        "The files are read in the runtime's order, by libcni's rules. A bad route has to show in a pod's probe too.",
        "Correct the file, or move it out of the directory if the next file is valid.",
        "Node condition": "NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized",
        "containerd": "failed to load CNI config list file";
}

const ONLY_LOOPBACK: &str = "sets up only the loopback link";

enum Fault<'a> {
    /// With the only file, if that sets up nothing but loopback.
    Missing { loopback: Option<&'a CniFile> },
    /// The runtime refuses the file.
    Refused { file: &'a CniFile, cause: &'a str },
    /// The runtime loads the file, and no pod gets a network from it.
    Useless { file: &'a CniFile, cause: String },
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let (cni, config) = (model.facts.cni.get()?, model.facts.runtime_config.get()?);
    let fault = fault(cni, winner(cni, config)).filter(|_| config.instead_of_cni.is_none())?;
    Some(word(model, cni, config, fault))
}

/// Whether no file sets up a network.
pub fn is_missing(cni: &Cni, winner: Option<&CniFile>) -> bool {
    matches!(fault(cni, winner), Some(Fault::Missing { .. }))
}

fn fault<'a>(cni: &'a Cni, winner: Option<&'a CniFile>) -> Option<Fault<'a>> {
    let Some(file) = winner else {
        return Some(Fault::Missing { loopback: None });
    };
    match file.network.get()? {
        Err(cause) => Some(Fault::Refused { file, cause }),
        Ok(network) if network.is_loopback() && shadowed_by(cni, file).is_none() => {
            Some(Fault::Missing {
                loopback: Some(file),
            })
        }
        Ok(network) => {
            let cause = network
                .flaw
                .clone()
                .or_else(|| network.is_loopback().then(|| format!("it {ONLY_LOOPBACK}")))?;
            Some(Fault::Useless { file, cause })
        }
    }
}

fn word(model: &Model, cni: &Cni, config: &RuntimeConfig, fault: Fault) -> Hypothesis {
    let (facts, runtime) = (model.facts, model.facts.runtime.get());
    let complaint = runtime.and_then(|runtime| runtime.network_not_ready.as_ref());
    // A runtime that has not noticed a change works on until it restarts.
    let breaks_now = complaint.is_some() || (runtime.is_none() && facts.runtime.error().is_none());
    match fault {
        Fault::Missing { loopback: None } => {
            config_missing(model, cni, config, breaks_now).observed_if("the runtime", complaint)
        }
        Fault::Missing {
            loopback: Some(file),
        } => config_missing(model, cni, config, true).observed(&file.path, ONLY_LOOPBACK),
        Fault::Refused { file, cause } => config_invalid(facts, cni, file, cause)
            .breaks(breaks_now.then_some(Effect::NewPods))
            .observed_if("the runtime", complaint),
        Fault::Useless { file, cause } => {
            config_invalid(facts, cni, file, &cause).breaks([Effect::NewPods])
        }
    }
}

fn config_missing(
    model: &Model,
    cni: &Cni,
    config: &RuntimeConfig,
    breaks_now: bool,
) -> Hypothesis {
    let folder = &config.cni_conf_dir;
    let consequence = match (model.is_member(), breaks_now) {
        (true, true) => "so no pod can get a network",
        (true, false) => "so no pod will get a network once the runtime restarts",
        (false, _) => "as is usual before a host joins",
    };
    let missing = config
        .default_network
        .as_ref()
        .map_or("CNI configuration".to_owned(), |name| {
            format!("CNI network {name}")
        });
    let found = Hypothesis::new(
        Reason::CniConfigMissing,
        folder,
        format_args!("{folder} has no {missing}, {consequence}"),
    )
    .harmless_if(!model.is_member())
    .breaks((model.is_member() && breaks_now).then_some(Effect::NewPods))
    .on_node(format_args!("the CNI folder, by {}", config.source), folder)
    .observed_if(
        "ignored, as not .conf, .conflist or .json",
        (!cni.other_files.is_empty()).then(|| list(&cni.other_files)),
    )
    .fix(installation_fix(model.facts, folder));
    with_error_of(model, ComponentKind::CniAgent, found)
}

fn installation_fix(facts: &Facts, folder: &str) -> Fix {
    let installation = facts.installation.get().cloned().unwrap_or_default();
    let launcher_file = installation.launcher_file.as_deref().unwrap_or_default();
    let summary = match (
        installation.distribution,
        installation.distribution.layout().cni_source,
    ) {
        (Distribution::K3s, _) if folder.ends_with("/agent/etc/cni/net.d") => {
            let summary = format!(
                "restart k3s, which writes flannel's configuration unless {launcher_file} has \
                 flannel-backend: none"
            );
            return Fix::new(Affects::Node, summary).run(steps::units::restart_kubelet(facts));
        }
        (Distribution::K3s, _) => format!(
            "k3s runs without its flannel: install a CNI add-on, or take flannel-backend: none \
             out of the servers' {launcher_file} and restart k3s"
        ),
        (Distribution::Minikube, _) => {
            let [start, undo] =
                ["--cni=bridge", "--cni=auto"].map(|flag| commands::minikube_start(facts, flag));
            let summary = "let minikube install a CNI, as the user who started it";
            return Fix::new(Affects::Cluster, summary)
                .run(Step::change(start, undo).needs(Need::Unowned(NetworkPart::PodNetwork)));
        }
        (_, Some(source)) => {
            format!(
                "see why it was not written on this node; it comes from {}",
                installation.expand(source)
            )
        }
        (_, None) if folder != "/etc/cni/net.d" => format!(
            "most CNI add-ons write to /etc/cni/net.d: if the config is there, point the runtime \
             at that and not at {folder}; otherwise see why no add-on's pod has started here"
        ),
        (_, None) => "install a CNI add-on; if the cluster has one, see why its pod has not \
                      started on this node"
            .to_owned(),
    };
    Fix::new(Affects::Cluster, summary).read(commands::pods_on_this_node(facts))
}

fn config_invalid(facts: &Facts, cni: &Cni, file: &CniFile, cause: &str) -> Hypothesis {
    let next = shadowed_by(cni, file);
    let message = format!("{} gives pods no network: {cause}", file.path);
    let by_hand = Fix::new(
        Affects::Node,
        format!(
            "correct {}, or let its CNI add-on write it again",
            file.path
        ),
    );
    Hypothesis::new(Reason::CniConfigInvalid, &file.path, message)
        .on_node(&file.path, cause)
        .observed_if("sorts before", next.map(|next| &next.path))
        .fixes(next.map(|next| set_aside(facts, &[file], next)))
        .fix(by_hand)
}

/// For a fix that edits or moves the file.
pub fn no_agent_writes(path: &str) -> Need {
    Need::Unowned(NetworkPart::ConfigFile(path.to_owned()))
}

pub fn set_aside(facts: &Facts, files: &[&CniFile], next: &CniFile) -> Fix {
    let rename = |file: &&CniFile| {
        steps::files::rename(&file.path, &format!("{}.disabled", file.path))
            .in_runtime(facts)
            .needs(no_agent_writes(&file.path))
    };
    let names = list(files.iter().map(|file| file_name(&file.path)));
    Fix::new(
        Affects::Node,
        format!("move {names} aside, so that {} wins", file_name(&next.path)),
    )
    .run_all(files.iter().map(rename))
    .run(steps::units::restart_runtime(facts))
}
