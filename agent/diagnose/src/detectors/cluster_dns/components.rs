//! kubelet or the runtime is down.

use node53_facts::{
    ComponentKind, ErrorKind, Facts, Origin, Unit, UnitFile,
    known::kubelet_errors::{HostCheck, failed_host_check},
};

use crate::{
    detectors::{commands, kubelet_setting::KubeletSetting, lifecycle::with_error_of, steps},
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    RuntimeDown =>
        "The container runtime does not answer, so no pod can start here.",
        "Nothing listens on kubelet's CRI socket, or the process that listens does not serve CRI.",
        "Enable and start the runtime, and read its log if it stops again.",
        "kubelet": "validate CRI v1 runtime API for endpoint",
        "Node condition": "container runtime is down";

    KubeletDown =>
        "This host has joined a cluster, but kubelet is not running, so no pod can start here.",
        "kubelet's kubeconfig is on disk, and no kubelet process of this node is running. The unit's last error is read from the journal.",
        "Enable and start kubelet, and read its log if it stops again. If it refuses cgroup v1 or swap, set `failCgroupV1` or `failSwapOn` to false, or change the host.",
        "Node condition": "Kubelet stopped posting node status",
        "kubelet": "kubelet is configured to not run on a host using cgroup v1",
        "kubelet": "running with swap on is not supported";
}

const KUBELETS_WORK: [Effect; 2] = [Effect::NewPods, Effect::Component(ComponentKind::Kubelet)];

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let (facts, mut found) = (model.facts, Vec::new());
    if model.is_kubelet_down() {
        let down = match model.kubelet_error().and_then(failed_host_check) {
            Some(check) => host_refused(facts, check),
            None => kubelet_down(facts),
        };
        found
            .push(with_error_of(model, ComponentKind::Kubelet, down).depends_on(Effect::POD_HOSTS));
    }
    if is_runtime_down(model) {
        found.push(with_error_of(
            model,
            ComponentKind::Runtime,
            runtime_down(facts),
        ));
    }
    found
}

fn is_runtime_down(model: &Model) -> bool {
    let (facts, is_kubelet_down) = (model.facts, model.is_kubelet_down());
    if !model.is_member() {
        // An installer starts a runtime, or brings its own, but does not mend one that runs.
        let is_installed = facts.runtime_process.get().is_some();
        return facts.runtime.is_absent()
            && is_installed
            && facts.distribution().layout().runtime.is_none();
    }
    // kubelet exits without a runtime. While both run, the silent socket may just be the wrong one.
    let both_run = facts.kubelet_process.get().is_some()
        && !is_kubelet_down
        && facts.runtime_process.get().is_some();
    let has_shim = facts
        .runtime_config
        .get()
        .is_some_and(|config| config.shim_is_kubelet)
        && facts.runtime_process.get().is_some();
    let has_own_runtime = facts
        .distribution()
        .layout()
        .runtime
        .as_ref()
        .is_some_and(|runtime| runtime.unit.is_none());
    let stopped_with_kubelet = is_kubelet_down && (has_shim || has_own_runtime);
    facts.runtime.is_absent() && !both_run && !stopped_with_kubelet
}

fn kubelet_down(facts: &Facts) -> Hypothesis {
    let remarks = facts.kubelet.each(|kubelet| &kubelet.remarks);
    let refusals = remarks
        .filter(|remark| remark.is_fatal)
        .map(|remark| Evidence::observed(remark.place(), &remark.text));
    let (state, processes) = match facts.kubelet_process.get() {
        Some(process) => (
            "does not stay up",
            format!("kubelet (pid {}) has only just been restarted", process.pid),
        ),
        None => ("does not run", "none is this node's kubelet".to_owned()),
    };
    Hypothesis::new(
        Reason::KubeletDown,
        "kubelet",
        format!("kubelet {state}, so no pod can start here"),
    )
    .breaks(KUBELETS_WORK)
    .on_node("processes", processes)
    .with_evidence(refusals)
    .with_evidence(unit_state(facts, &commands::kubelet_unit(facts)))
    .observed_if(
        "its configuration",
        facts
            .kubelet
            .error()
            .filter(|_| facts.joined_at.get().is_some()),
    )
    .fix(start_kubelet(facts))
}

fn unit_state(facts: &Facts, unit: &Unit) -> Option<Evidence> {
    match facts.unit_file(unit)? {
        UnitFile { mask: Some(_), .. } => Some(Evidence::observed(&unit.name, "is masked")),
        UnitFile {
            is_enabled: false, ..
        } => Some(Evidence::observed(&unit.name, "is not enabled")),
        _ => None,
    }
}

fn start_kubelet(facts: &Facts) -> Fix {
    Fix::new(Affects::Node, "start it, and read its log")
        .run_all(steps::units::start(facts, &commands::kubelet_unit(facts)))
        .read(commands::journal(facts, &commands::kubelet_unit(facts)))
}

fn host_refused(facts: &Facts, check: &HostCheck) -> Hypothesis {
    let set = facts
        .kubelet
        .get()
        .and_then(|kubelet| kubelet.host_checks.get(check.key));
    let (origin, old) = set.map_or((&Origin::Default, "true"), |set| (&set.origin, &set.value));
    // A flag with no value has none to edit.
    let setting = KubeletSetting {
        key: check.key,
        flag: check.flag,
        origin,
        old: if old == "true" { old } else { "" },
    };
    let message = format!(
        "kubelet refuses to run on a host with {} ({})",
        check.property, check.key
    );
    let finding = Hypothesis::new(Reason::KubeletDown, "kubelet", message)
        .breaks(KUBELETS_WORK)
        .on_node(
            setting.place(facts),
            set.map_or(check.default, |set| &set.value),
        );
    let allow = match old {
        "false" => start_kubelet(facts),
        _ => setting.fix(
            facts,
            &format!("set {}: false", check.key),
            "false",
            &[],
            Some(check.risk),
        ),
    };
    finding
        .fix(allow)
        .fix(Fix::new(Affects::Node, check.remedy))
}

fn runtime_down(facts: &Facts) -> Hypothesis {
    let socket = facts
        .kubelet
        .get()
        .and_then(|kubelet| kubelet.runtime_endpoint.as_deref())
        .unwrap_or("its socket");
    let message = match facts
        .runtime_process
        .get()
        .filter(|_| facts.joined_at.is_absent())
    {
        Some(process) => format!(
            "{} serves no CRI, so kubelet could start no pod here",
            process.name
        ),
        None => format!("no container runtime answers at {socket}, so no pod can start here"),
    };
    let claim = Hypothesis::new(Reason::RuntimeDown, "runtime", message)
        .breaks([Effect::NewPods, Effect::Component(ComponentKind::Runtime)]);
    let Some(process) = facts.runtime_process.get() else {
        let flaw = facts
            .runtime_config
            .error()
            .filter(|error| error.kind == ErrorKind::Other);
        let summary = flaw.map_or("start it".to_owned(), |flaw| {
            format!("correct {}, and then start it", flaw.what)
        });
        let fix = Fix::new(Affects::Node, summary)
            .run_all(steps::units::start(facts, &commands::runtime_unit(facts)));
        return claim
            .on_node("processes", "no runtime runs")
            .with_evidence(unit_state(facts, &commands::runtime_unit(facts)))
            .observed_if("its configuration", flaw)
            .fix(fix);
    };
    let fix = "check that kubelet names the right socket and that the runtime's disabled_plugins \
               does not list cri, then restart the runtime";
    claim
        .on_node(
            format_args!("{} (pid {})", process.name, process.pid),
            "runs, and serves no CRI there",
        )
        .fix(Fix::new(Affects::Node, fix))
}
