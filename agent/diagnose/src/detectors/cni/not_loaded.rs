//! A valid CNI configuration that the runtime does not use.

use crate::{
    detectors::steps,
    hypothesis::{Effect, Hypothesis, Rank},
    model::Model,
    report::{Affects, Fix, Reason},
};

entries! {
    CniNotLoaded =>
        "The CNI files are correct, but the runtime has not loaded them. containerd does not notice a file that is moved into the directory, or a directory that is deleted and recreated.",
        "The runtime's CRI status is compared with the files.",
        "Restart the runtime. This does not stop running containers.",
        "Node condition": "NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let (setup, runtime) = (super::setup(model)?, model.facts.runtime.get()?);
    let path = &setup.file.path;
    let found = match (&runtime.network_not_ready, &runtime.loaded_network) {
        (Some(complaint), _) => {
            let message = format!("{path} is right, but {} has not loaded it", runtime.name);
            Hypothesis::new(Reason::CniNotLoaded, path, message)
                .breaks([Effect::NewPods])
                .on_node("the runtime", complaint)
        }
        (None, Some(loaded)) if *loaded != setup.network.name => {
            let message = format!(
                "{} still uses the network {loaded}, and will switch to {path} when it restarts",
                runtime.name
            );
            Hypothesis::new(Reason::CniNotLoaded, path, message)
                .on_node("the network in use", loaded)
        }
        _ => return None,
    };
    let fix = Fix::new(
        Affects::Node,
        "restart the runtime; its containers keep running",
    )
    .run(steps::units::restart_runtime(model.facts));
    Some(
        found
            .ranked(Rank::Fallback)
            .observed(
                path,
                format_args!("a valid network, {}", setup.network.name),
            )
            .fix(fix),
    )
}
