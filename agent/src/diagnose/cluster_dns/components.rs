//! kubelet or the runtime is down.

use crate::{
    diagnose::{Notes, commands, steps},
    facts::Facts,
    report::{Affects, Claim, Evidence, Finding, Fix, Reason, Severity},
};

pub fn check(facts: &Facts, notes: &mut Notes) {
    if facts.kubelet_process.is_absent() {
        notes.add(kubelet_down(facts));
    }
    if is_runtime_down(facts) {
        notes.add(runtime_down(facts));
    }
}

fn is_runtime_down(facts: &Facts) -> bool {
    // kubelet exits without a runtime. While both run, the silent socket may just be the wrong one.
    let both_run = facts.kubelet_process.get().is_some() && facts.runtime_process.get().is_some();
    let has_shim = facts.runtime_config.get().is_some_and(|config| config.shim_is_kubelet)
        && facts.runtime_process.get().is_some();
    let has_own_runtime = facts.distribution().layout().runtime.as_ref().is_some_and(|runtime| runtime.unit.is_none());
    let stopped_with_kubelet = facts.kubelet_process.is_absent() && (has_shim || has_own_runtime);
    facts.runtime.is_absent() && !both_run && !stopped_with_kubelet
}

fn kubelet_down(facts: &Facts) -> Finding {
    let remarks = facts.kubelet.get().into_iter().flat_map(|kubelet| &kubelet.remarks);
    let refusals =
        remarks.filter(|remark| remark.is_fatal).map(|remark| Evidence::observed(remark.place(), &remark.text));
    let fix = Fix::new(Affects::Node, "start it, and read its log")
        .run(steps::units::start(facts, &commands::kubelet_unit(facts)))
        .read(commands::journal(facts, &commands::kubelet_unit(facts)));
    Claim::new(Reason::KubeletDown, Severity::Failing, "kubelet", "kubelet does not run, so no pod can start here")
        .on_node("processes", "none is this node's kubelet")
        .with_evidence(refusals)
        .observed_if("its configuration", facts.kubelet.error().filter(|_| facts.joined_at.get().is_some()))
        .fix(fix)
}

fn runtime_down(facts: &Facts) -> Finding {
    let socket = facts.kubelet.get().and_then(|kubelet| kubelet.runtime_endpoint.as_deref()).unwrap_or("its socket");
    let message = format!("no container runtime answers at {socket}, so no pod can start here");
    let claim = Claim::new(Reason::RuntimeDown, Severity::Failing, "runtime", message);
    let Some(process) = facts.runtime_process.get() else {
        let fix = Fix::new(Affects::Node, "start it").run(steps::units::start(facts, &commands::runtime_unit(facts)));
        return claim.on_node("processes", "no runtime runs").fix(fix);
    };
    let fix = "check that kubelet names the right socket and that the runtime's disabled_plugins does not list cri, \
               then restart the runtime";
    claim
        .on_node(format_args!("{} (pid {})", process.name, process.pid), "runs, and serves no CRI there")
        .fix(Fix::new(Affects::Node, fix))
}
