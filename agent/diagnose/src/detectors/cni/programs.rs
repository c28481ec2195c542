//! The programs that the winning CNI configuration needs: its agent and its plugins.

use node53_facts::{
    Binary, ComponentKind, Unreadable,
    known::cni::{Provider, provider_of},
    text::{absolute, file_name, list},
};

use super::config::set_aside;
use crate::{
    detectors::{commands, lifecycle, lifecycle::with_error_of, steps, steps::Placed},
    hypothesis::{Effect, Hypothesis},
    model::{Model, Setup, shadowed_by},
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    CniAgentMissing =>
        "The active CNI config is for a provider, such as Calico or flannel, whose agent is not running here or has not written its state file.",
        "The config's first plugin identifies the provider. node53 looks for the provider's process and its state file.",
        "Remove the config if it is left over from an earlier CNI. Otherwise get the agent's pod running.",
        "pod event": "loadFlannelSubnetEnv failed",
        "pod event": "failed to load flannel 'subnet.env' file",
        "pod event": "stat /var/lib/calico/nodename: no such file or directory";

    CniPluginMissing =>
        "A plugin binary that the CNI config needs is not in the runtime's plugin directories. The node can be Ready while every new pod fails.",
        "Each `type` and `ipam.type`, flannel's delegates and `loopback` are looked up in the runtime's directories, and then where packages install them.",
        "Symlink the binaries into the runtime's directory, or install the CNI plugins.",
        "pod event": "failed to find plugin ... in path";
}

/// The plugins that the runtime cannot run.
type BrokenPlugins<'a> = Vec<(&'a str, &'a Binary)>;

pub fn detect(model: &Model) -> Result<Vec<Hypothesis>, Unreadable> {
    let Some(setup) = super::setup(model) else {
        return Ok(Vec::new());
    };
    let agent = missing_agent(model, setup)?;
    let broken = detect_plugins(setup)?;
    let plugins = (!broken.is_empty()).then(|| word_plugins(model, setup, &broken));
    let found = agent.into_iter().chain(plugins);
    Ok(found
        .map(|own| with_error_of(model, ComponentKind::CniAgent, own))
        .collect())
}

fn missing_agent(model: &Model, setup: &Setup) -> Result<Option<Hypothesis>, Unreadable> {
    let Some(provider) = provider_of(setup.network).filter(|provider| !provider.agents.is_empty())
    else {
        return Ok(None);
    };
    let runs = setup
        .cni
        .agents
        .known()?
        .into_iter()
        .flatten()
        .any(|agent| provider.agents.contains(&agent.as_str()));
    let state = match (
        setup.subnet_file(),
        setup
            .main_plugin()
            .and_then(|plugin| plugin.state_file.as_deref()),
    ) {
        (Some(file), _) => Some((
            file,
            setup
                .cni
                .flannel
                .known()?
                .is_some_and(|flannel| !flannel.subnets.is_empty()),
        )),
        (None, Some(file)) => Some((
            file,
            setup
                .cni
                .state_files
                .get(file)
                .is_some_and(|state| !state.is_absent()),
        )),
        _ => None,
    };
    let is_sound = runs && state.is_none_or(|(_, exists)| exists);
    Ok((!is_sound).then(|| word_agent(model, setup, provider, runs, state)))
}

/// `state` is the file that the agent writes for its plugin, and whether it has.
fn word_agent(
    model: &Model,
    setup: &Setup,
    provider: &Provider,
    runs: bool,
    state: Option<(&str, bool)>,
) -> Hypothesis {
    let (name, path) = (provider.name, &setup.file.path);
    let shadowed = shadowed_by(setup.cni, setup.file);
    let shadows = shadowed.map_or(String::new(), |next| {
        format!(", and it shadows {}", file_name(&next.path))
    });
    let (stops_pods, message) = match state {
        Some((file, _)) if runs => (
            true,
            format!("{name}'s agent runs, but has not written {file}"),
        ),
        // flannel's plugin needs only the file, which lasts until the next boot.
        Some((_, true)) if setup.subnet_file().is_some() => (
            false,
            format!(
                "{name}'s agent does not run: routes to new nodes are missing, and pods lose \
                 their network at the next boot"
            ),
        ),
        _ => (
            true,
            format!(
                "{} is {name}'s, but no {name} agent runs on this node{shadows}",
                file_name(path)
            ),
        ),
    };
    let left_over = shadowed.filter(|_| !runs && stops_pods).map(|next| {
        set_aside(model.facts, &[setup.file], next).risk(format_args!(
            "Only if {name} was removed from the cluster; otherwise start its agent."
        ))
    });

    let state = state.map(|(file, exists)| {
        Evidence::observed(file, if exists { "exists" } else { "missing or empty" })
    });
    let finding = Hypothesis::new(Reason::CniAgentMissing, path, message)
        .on_node("the configuration that wins", path)
        .observed(
            format_args!("process {}", provider.agents[0]),
            if runs { "runs" } else { "none" },
        )
        .with_evidence(state)
        .observed_if("shadowed", shadowed.map(|next| &next.path))
        .fixes(left_over)
        .fix(start_agent(model, name));
    if shadowed.is_none() && !model.is_member() {
        return finding.harmless();
    }
    let finding = finding
        .breaks([Effect::Component(ComponentKind::CniAgent)])
        .breaks(
            stops_pods
                .then_some([Effect::NewPods, Effect::PodNetwork])
                .into_iter()
                .flatten(),
        );
    // A file that shadows another may be left over, and then no agent is meant to run.
    if shadowed.is_some() {
        finding
    } else {
        finding.depends_on(Effect::POD_HOSTS)
    }
}

fn start_agent(model: &Model, provider: &str) -> Fix {
    let facts = model.facts;
    if let Some(agent) = model
        .lifecycles()
        .find(|own| own.kind == ComponentKind::CniAgent)
    {
        return lifecycle::restart(model, agent);
    }
    if model.has_built_in_flannel() {
        return Fix::new(
            Affects::Node,
            "restart k3s, which has flannel built in, and read its log",
        )
        .run(steps::units::restart_kubelet(facts))
        .read(commands::journal(facts, &commands::kubelet_unit(facts)));
    }
    let summary = format!(
        "find {provider}'s pod on this node and read its log; if there is none, install {provider}"
    );
    Fix::new(Affects::Node, summary).read(commands::pods_on_this_node(facts))
}

fn detect_plugins<'a>(setup: &Setup<'a>) -> Result<BrokenPlugins<'a>, Unreadable> {
    let mut needed: Vec<&str> = setup.network.programs.iter().map(String::as_str).collect();
    if setup.config.needs_loopback_plugin && !needed.contains(&"loopback") {
        needed.push("loopback");
    }
    let mut broken = Vec::new();
    for program in needed {
        match setup.cni.binaries.get(program) {
            Some(Binary::Runnable(_)) | None => {}
            Some(Binary::Unreadable(error)) => return Err(error.clone()),
            Some(binary) => broken.push((program, binary)),
        }
    }
    Ok(broken)
}

fn word_plugins(model: &Model, setup: &Setup, broken: &BrokenPlugins) -> Hypothesis {
    let folders = list(&setup.config.cni_bin_dirs);
    let target = setup
        .config
        .cni_bin_dirs
        .first()
        .map_or("/opt/cni/bin", String::as_str);
    let (mut evidence, mut changes) = (Vec::new(), Vec::new());
    let (mut links, mut elsewhere, mut nowhere) = (Vec::new(), Vec::new(), Vec::new());
    for &(program, binary) in broken {
        let state = match binary {
            Binary::NotExecutable(path) => {
                changes.push(steps::files::make_executable(path));
                format!("{path} is not executable")
            }
            Binary::Empty(path) => {
                nowhere.push(program);
                format!("{path} is empty")
            }
            Binary::Missing(Some(folder)) => {
                links.push(absolute(folder, program));
                elsewhere.push(folder);
                format!("not in {folders}, but in {folder}")
            }
            _ => {
                nowhere.push(program);
                format!("not in {folders}")
            }
        };
        evidence.push(Evidence::observed(program, state));
    }
    let mut message = format!(
        "the runtime cannot run the CNI plugins {} from {folders}",
        list(broken.iter().map(|plugin| plugin.0))
    );
    if !links.is_empty() {
        changes.push(steps::files::link_into(target, &links));
        message += &format!(
            "; it does not look in {}, which has {}",
            list(elsewhere),
            if nowhere.is_empty() { "them" } else { "some" }
        );
    }
    let mut finding = Hypothesis::new(Reason::CniPluginMissing, &setup.file.path, message)
        .breaks([Effect::NewPods])
        .on_node_given(evidence)
        .observed("the plugin folders come from", &setup.config.source);
    if !changes.is_empty() {
        let fix = Fix::new(
            Affects::Node,
            format!("make them runnable in {target}; kubelet retries by itself"),
        );
        finding =
            finding.fix(fix.run_all(changes.into_iter().map(|step| step.in_runtime(model.facts))));
    }
    if !nowhere.is_empty() {
        let source = "from the CNI plugins' release or package, or the add-on that owns it";
        finding = finding.fix(Fix::new(
            Affects::Node,
            format!("install {} in {target}, {source}", list(nowhere)),
        ));
    }
    finding
}
