//! A CNI configuration that is missing, invalid or not loaded.

use node53_facts::{
    Cni, CniFile, Distribution, Facts, Runtime, RuntimeConfig,
    known::footprints::NetworkPart,
    text::{file_name, list},
};

use crate::{
    detectors::{commands, steps, steps::Placed},
    model::{Model, Setup, shadowed_by},
    report::{Affects, Claim, Finding, Fix, Need, Reason, Severity, Step},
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

    CniNotLoaded =>
        "The CNI files are correct, but the runtime has not loaded them. containerd does not notice a file that is moved into the directory, or a directory that is deleted and recreated.",
        "The runtime's CRI status is compared with the files.",
        "Restart the runtime. This does not stop running containers.",
        "Node condition": "NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized";
}

const ONLY_LOOPBACK: &str = "sets up only the loopback link";

pub enum Fault<'a> {
    /// With the only file, if that sets up nothing but loopback.
    Missing { loopback: Option<&'a CniFile> },
    /// The runtime refuses the file.
    Refused { file: &'a CniFile, cause: &'a str },
    /// The runtime loads the file, and no pod gets a network from it.
    Useless { file: &'a CniFile, cause: String },
}

pub fn detect<'a>(cni: &'a Cni, winner: Option<&'a CniFile>) -> Option<Fault<'a>> {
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

pub fn word(model: &Model, cni: &Cni, config: &RuntimeConfig, fault: Fault) -> Finding {
    let (facts, runtime) = (model.facts, model.facts.runtime.get());
    let complaint = runtime.and_then(|runtime| runtime.network_not_ready.as_ref());
    // A runtime that has not noticed a change works on until it restarts.
    let breaks_now = Severity::failing_if(runtime.is_none() || complaint.is_some());
    match fault {
        Fault::Missing { loopback: None } => {
            let severity = if model.is_member() {
                breaks_now
            } else {
                Severity::Info
            };
            config_missing(facts, cni, config, severity).observed_if("the runtime", complaint)
        }
        Fault::Missing {
            loopback: Some(file),
        } => {
            let severity = if model.is_member() {
                Severity::Failing
            } else {
                Severity::Info
            };
            config_missing(facts, cni, config, severity).observed(&file.path, ONLY_LOOPBACK)
        }
        Fault::Refused { file, cause } => config_invalid(facts, cni, file, cause, breaks_now)
            .observed_if("the runtime", complaint),
        Fault::Useless { file, cause } => {
            config_invalid(facts, cni, file, &cause, Severity::Failing)
        }
    }
}

fn config_missing(facts: &Facts, cni: &Cni, config: &RuntimeConfig, severity: Severity) -> Finding {
    let folder = &config.cni_conf_dir;
    let consequence = match severity {
        Severity::Failing => "so no pod can get a network",
        Severity::Warning => "so no pod will get a network once the runtime restarts",
        Severity::Info => "as is usual before a host joins",
    };
    let missing = config
        .default_network
        .as_ref()
        .map_or("CNI configuration".to_owned(), |name| {
            format!("CNI network {name}")
        });
    Claim::new(
        Reason::CniConfigMissing,
        severity,
        folder,
        format_args!("{folder} has no {missing}, {consequence}"),
    )
    .on_node(format_args!("the CNI folder, by {}", config.source), folder)
    .observed_if(
        "ignored, as not .conf, .conflist or .json",
        (!cni.other_files.is_empty()).then(|| list(&cni.other_files)),
    )
    .fix(installation_fix(facts, folder))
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

fn config_invalid(
    facts: &Facts,
    cni: &Cni,
    file: &CniFile,
    cause: &str,
    severity: Severity,
) -> Finding {
    let next = shadowed_by(cni, file);
    let message = format!("{} gives pods no network: {cause}", file.path);
    let by_hand = Fix::new(
        Affects::Node,
        format!(
            "correct {}, or let its CNI add-on write it again",
            file.path
        ),
    );
    Claim::new(Reason::CniConfigInvalid, severity, &file.path, message)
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

pub enum NotLoaded<'a> {
    NoNetwork {
        runtime: &'a Runtime,
        complaint: &'a str,
    },
    OtherNetwork {
        runtime: &'a Runtime,
        loaded: &'a str,
    },
}

pub fn detect_not_loaded<'a>(facts: &'a Facts, setup: &Setup) -> Option<NotLoaded<'a>> {
    let runtime = facts.runtime.get()?;
    match (&runtime.network_not_ready, &runtime.loaded_network) {
        (Some(complaint), _) => Some(NotLoaded::NoNetwork { runtime, complaint }),
        (None, Some(loaded)) if *loaded != setup.network.name => {
            Some(NotLoaded::OtherNetwork { runtime, loaded })
        }
        _ => None,
    }
}

pub fn word_not_loaded(facts: &Facts, setup: &Setup, fault: NotLoaded) -> Finding {
    let path = &setup.file.path;
    let finding = match fault {
        NotLoaded::NoNetwork { runtime, complaint } => {
            let message = format!("{path} is right, but {} has not loaded it", runtime.name);
            Claim::new(Reason::CniNotLoaded, Severity::Failing, path, message)
                .on_node("the runtime", complaint)
        }
        NotLoaded::OtherNetwork { runtime, loaded } => {
            let message = format!(
                "{} still uses the network {loaded}, and will switch to {path} when it restarts",
                runtime.name
            );
            Claim::new(Reason::CniNotLoaded, Severity::Warning, path, message)
                .on_node("the network in use", loaded)
        }
    };
    let fix = Fix::new(
        Affects::Node,
        "restart the runtime; its containers keep running",
    )
    .run(steps::units::restart_runtime(facts));
    finding
        .observed(
            path,
            format_args!("a valid network, {}", setup.network.name),
        )
        .fix(fix)
}
