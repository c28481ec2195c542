//! The programs that the winning CNI configuration needs: its agent and its plugins.

use super::{Setup, set_aside, setup::shadowed_by};
use crate::{
    diagnose::{
        Notes,
        commands::{self, in_node},
        is_member,
    },
    facts::{Binary, Distribution, Facts, Unreadable},
    known::cni::provider_of,
    report::{Affects, Finding, Fix, Reason, Severity},
    text::{absolute, file_name, list, quote},
};

pub fn check(facts: &Facts, setup: &Setup, notes: &mut Notes) -> Result<(), Unreadable> {
    notes.add_all(agent(facts, setup)?);
    notes.add_all(plugins(facts, setup)?);
    Ok(())
}

fn agent(facts: &Facts, setup: &Setup) -> Result<Option<Finding>, Unreadable> {
    let Some(provider) = provider_of(setup.network).filter(|provider| !provider.agents.is_empty()) else {
        return Ok(None);
    };
    let (name, path) = (provider.name, &setup.file.path);
    let runs = setup.cni.agents.known()?.into_iter().flatten().any(|agent| provider.agents.contains(&agent.as_str()));
    let state = match (setup.subnet_file(), setup.main_plugin().and_then(|plugin| plugin.state_file.as_deref())) {
        (Some(file), _) => Some((file, setup.cni.flannel.known()?.is_some_and(|flannel| !flannel.subnets.is_empty()))),
        (None, Some(file)) => Some((file, setup.cni.state_files.get(file).is_some_and(|state| !state.is_absent()))),
        _ => None,
    };
    let has_state = state.is_none_or(|(_, exists)| exists);
    let shadowed = shadowed_by(setup.cni, setup.file);
    let shadows = shadowed.map_or(String::new(), |next| format!(", and it shadows {}", file_name(&next.path)));
    let (severity, message) = match (runs, has_state) {
        (true, true) => return Ok(None),
        (true, false) => (
            Severity::Failing,
            format!("{name}'s agent runs, but has not written {}", state.map_or("its state", |state| state.0)),
        ),
        // flannel's plugin needs only the file, which lasts until the next boot.
        (false, true) if setup.subnet_file().is_some() => (
            Severity::Warning,
            format!(
                "{name}'s agent does not run: routes to new nodes are missing, and pods lose their network at the next boot"
            ),
        ),
        (false, _) => (
            Severity::Failing,
            format!("{} is {name}'s, but no {name} agent runs on this node{shadows}", file_name(path)),
        ),
    };
    let is_built_in = name == "flannel" && facts.distribution() == Distribution::K3s && path.contains("/agent/etc/");
    let start_agent = match is_built_in {
        true => Fix::new(Affects::Node, "restart k3s, which has flannel built in, and read its log")
            .run(commands::restart_kubelet(facts))
            .run(commands::journal(facts, &commands::kubelet_unit(facts))),
        false => Fix::new(
            Affects::Node,
            format!("find {name}'s pod on this node and read its log; if there is none, install {name}"),
        )
        .run(commands::pods_on_this_node(facts)),
    };
    let left_over = shadowed.filter(|_| !runs && severity == Severity::Failing).map(|next| {
        set_aside(facts, setup.file, next)
            .risk(format_args!("Only if {name} was removed from the cluster; otherwise start its agent."))
    });
    let severity = if is_member(facts) || shadowed.is_some() { severity } else { Severity::Info };
    let finding = Finding::new(Reason::CniAgentMissing, severity, path, message);
    Ok(Some(
        Finding { stands_alone: shadowed.is_some(), ..finding }
            .observed("the configuration that wins", path)
            .observed(format_args!("process {}", provider.agents[0]), if runs { "runs" } else { "none" })
            .observed_if(
                state.map_or("", |state| state.0),
                state.map(|(_, exists)| if exists { "exists" } else { "missing or empty" }),
            )
            .observed_if("shadowed", shadowed.map(|next| &next.path))
            .fixes(left_over)
            .fix(start_agent),
    ))
}

fn plugins(facts: &Facts, setup: &Setup) -> Result<Option<Finding>, Unreadable> {
    let folders = &setup.config.cni_bin_dirs;
    let target = folders.first().map_or("/opt/cni/bin", String::as_str);
    let mut needed: Vec<&str> = setup.network.programs.iter().map(String::as_str).collect();
    needed.extend((setup.config.needs_loopback_plugin && !needed.contains(&"loopback")).then_some("loopback"));

    let (mut broken, mut evidence, mut commands) = (Vec::new(), Vec::new(), Vec::new());
    let (mut links, mut elsewhere, mut nowhere) = (Vec::new(), Vec::new(), Vec::new());
    for program in needed {
        let state = match setup.cni.binaries.get(program) {
            Some(Binary::Runnable(_)) | None => continue,
            Some(Binary::Unreadable(error)) => return Err(error.clone()),
            Some(Binary::Unusable(path, flaw)) => {
                match flaw.contains("executable") {
                    true => commands.push(format!("chmod +x {}", quote(path))),
                    false => nowhere.push(program),
                }
                format!("{path} {flaw}")
            }
            Some(Binary::Missing(Some(folder))) => {
                links.push(quote(absolute(folder, program)));
                elsewhere.push(folder);
                format!("not in {}, but in {folder}", list(folders))
            }
            Some(Binary::Missing(None)) => {
                nowhere.push(program);
                format!("not in {}", list(folders))
            }
        };
        broken.push(program);
        evidence.push((program, state));
    }
    if broken.is_empty() {
        return Ok(None);
    }
    if !links.is_empty() {
        commands.push(format!("mkdir -p {}", quote(target)));
        commands.push(format!("ln -sf {} {}/", links.join(" "), quote(target)));
    }
    let found = if elsewhere.is_empty() {
        String::new()
    } else {
        format!(
            "; it does not look in {}, which has {}",
            list(elsewhere),
            if nowhere.is_empty() { "them" } else { "some" }
        )
    };
    let message = format!("the runtime cannot run the CNI plugins {} from {}{found}", list(broken), list(folders));
    let severity = if is_member(facts) { Severity::Failing } else { Severity::Warning };
    let finding = Finding::new(Reason::CniPluginMissing, severity, &setup.file.path, message);
    let mend = (!commands.is_empty()).then(|| {
        Fix::new(Affects::Node, format!("make them runnable in {target}; kubelet retries by itself"))
            .run_all(commands.iter().map(|command| in_node(facts, command)))
    });
    let install = (!nowhere.is_empty()).then(|| {
        Fix::new(
            Affects::Node,
            format!(
                "install {} in {target}, from the CNI plugins' release or package, or the add-on that owns it",
                list(nowhere)
            ),
        )
    });
    let finding = evidence.into_iter().fold(finding, |finding, (program, state)| finding.observed(program, state));
    Ok(Some(finding.observed("the plugin folders come from", &setup.config.source).fixes(mend).fixes(install)))
}
