//! Will the runtime's CNI set-up work?

mod addresses;
mod programs;
mod setup;

pub(super) use self::{
    addresses::{cluster_ranges, usage},
    setup::{Setup, setup, winner},
};
use super::{Notes, Outcome, Verdict, commands, is_member};
use crate::{
    facts::{Cni, CniFile, Distribution, Facts, RuntimeConfig, Unreadable},
    known::cni::name_of,
    report::{Affects, Finding, Fix, Reason, Severity},
    text::{file_name, list, quote},
};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Outcome {
    let never_read = || Unreadable::new("the CNI files", "they were not collected");
    let config = facts.runtime_config.known()?.ok_or_else(never_read)?;
    if let Some(other) = &config.instead_of_cni {
        return Ok(Verdict::Skipped(format!("pods get their network from {other}, and not from CNI files")));
    }
    let cni = facts.cni.known()?.ok_or_else(never_read)?;
    let runtime = notes.optional("whether the runtime has loaded it", &facts.runtime);
    if facts.runtime.is_absent() && is_member(facts) {
        notes.unverified("whether the runtime has loaded it (no runtime answers)");
    }
    // A runtime that has not noticed a change works on until it restarts.
    let breaks_now = Severity::failing_if(runtime.is_none_or(|runtime| runtime.network_not_ready.is_some()));
    let complaint = runtime.and_then(|runtime| runtime.network_not_ready.as_ref());

    let Some(file) = setup::winner(cni, config) else {
        let severity = if is_member(facts) { breaks_now } else { Severity::Info };
        notes.add(config_missing(facts, cni, config, severity).observed_if("the runtime", complaint));
        return Ok(Verdict::Verified(format!("no CNI configuration in {} yet", config.cni_conf_dir)));
    };
    if let Some(Err(cause)) = file.network.known()? {
        notes.add(config_invalid(facts, cni, file, cause, breaks_now).observed_if("the runtime", complaint));
    }
    let Some(setup) = setup(facts) else {
        return Ok(Verdict::Verified(format!("{} is not valid", file.path)));
    };

    if setup.network.is_loopback() && setup::shadowed_by(cni, file).is_none() {
        let severity = if is_member(facts) { Severity::Failing } else { Severity::Info };
        notes.add(config_missing(facts, cni, config, severity).observed(&file.path, "sets up only the loopback link"));
        return Ok(Verdict::Verified(format!("no CNI configuration in {} yet", config.cni_conf_dir)));
    }
    if let Some(flaw) =
        setup.network.flaw.as_deref().or(setup.network.is_loopback().then_some("it sets up only the loopback link"))
    {
        notes.add(config_invalid(facts, cni, file, flaw, Severity::Failing));
    }
    programs::check(facts, &setup, notes)?;
    if notes.findings.iter().all(|finding| finding.severity != Severity::Failing) {
        notes.add_all(not_loaded(facts, &setup));
    }
    addresses::check(facts, &setup, notes)?;
    let in_use = usage(facts, &setup)
        .map_or(String::new(), |usage| format!(", {} of {} addresses in use", usage.leased, usage.total));
    Ok(Verdict::Verified(format!("{} ({}){in_use}", name_of(setup.network), file_name(&file.path))))
}

fn config_missing(facts: &Facts, cni: &Cni, config: &RuntimeConfig, severity: Severity) -> Finding {
    let folder = &config.cni_conf_dir;
    let consequence = match severity {
        Severity::Failing => "so no pod can get a network",
        Severity::Warning => "so no pod will get a network once the runtime restarts",
        Severity::Info => "as is usual before a host joins",
    };
    let missing =
        config.default_network.as_ref().map_or("CNI configuration".to_owned(), |name| format!("CNI network {name}"));
    Finding::new(Reason::CniConfigMissing, severity, folder, format_args!("{folder} has no {missing}, {consequence}"))
        .observed(format_args!("the CNI folder, by {}", config.source), folder)
        .observed_if(
            "passed over, as not .conf, .conflist or .json",
            (!cni.other_files.is_empty()).then(|| list(&cni.other_files)),
        )
        .fix(installation_fix(facts, folder))
}

fn installation_fix(facts: &Facts, folder: &str) -> Fix {
    let installation = facts.installation.get().cloned().unwrap_or_default();
    let launcher_file = installation.launcher_file.as_deref().unwrap_or_default();
    let summary = match (installation.distribution, installation.distribution.layout().cni_source) {
        (Distribution::K3s, _) if folder.ends_with("/agent/etc/cni/net.d") => {
            let summary = format!(
                "restart k3s, which writes flannel's configuration unless {launcher_file} has flannel-backend: none"
            );
            return Fix::new(Affects::Node, summary).run(commands::restart_kubelet(facts));
        }
        (Distribution::K3s, _) => format!(
            "k3s runs without its flannel: install a CNI add-on, or take flannel-backend: none out of the servers' {launcher_file} and restart k3s"
        ),
        (Distribution::Minikube, _) => {
            let summary = "let minikube install a CNI, as the user who started it";
            return Fix::new(Affects::Cluster, summary).run(commands::minikube_start(facts, "--cni=bridge"));
        }
        (_, Some(source)) => {
            format!("see why it was not written on this node; it comes from {}", installation.expand(source))
        }
        (_, None) => {
            "install a CNI add-on; if the cluster has one, see why its pod has not started on this node".to_owned()
        }
    };
    Fix::new(Affects::Cluster, summary).run(commands::pods_on_this_node(facts))
}

fn config_invalid(facts: &Facts, cni: &Cni, file: &CniFile, cause: &str, severity: Severity) -> Finding {
    let next = setup::shadowed_by(cni, file);
    let message = format!("{} gives pods no network: {cause}", file.path);
    let by_hand = Fix::new(Affects::Node, format!("correct {}, or let its CNI add-on write it again", file.path));
    Finding::new(Reason::CniConfigInvalid, severity, &file.path, message)
        .observed(&file.path, cause)
        .observed_if("sorts before", next.map(|next| &next.path))
        .fixes(next.map(|next| set_aside(facts, file, next)))
        .fix(by_hand)
}

fn set_aside(facts: &Facts, file: &CniFile, next: &CniFile) -> Fix {
    let rename = format!("mv {} {}", quote(&file.path), quote(format!("{}.disabled", file.path)));
    Fix::new(Affects::Node, format!("move {} aside, so that {} wins", file_name(&file.path), file_name(&next.path)))
        .run(commands::in_node(facts, rename))
        .run(commands::restart_runtime(facts))
}

fn not_loaded(facts: &Facts, setup: &Setup) -> Option<Finding> {
    let (runtime, path) = (facts.runtime.get()?, &setup.file.path);
    let finding = |severity, message: String| Finding::new(Reason::CniNotLoaded, severity, path, message);
    let finding = match (&runtime.network_not_ready, &runtime.loaded_network) {
        (Some(complaint), _) => {
            finding(Severity::Failing, format!("{path} is right, but {} has not loaded it", runtime.name))
                .observed("the runtime", complaint)
        }
        (None, Some(loaded)) if *loaded != setup.network.name => finding(
            Severity::Warning,
            format!("{} still uses the network {loaded}, and will switch to {path} when it restarts", runtime.name),
        )
        .observed("the network in use", loaded),
        _ => return None,
    };
    let fix = Fix::new(Affects::Node, "restart the runtime; its containers keep running")
        .run(commands::restart_runtime(facts));
    Some(finding.observed(path, format_args!("a valid network, {}", setup.network.name)).fix(fix))
}
