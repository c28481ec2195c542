//! CoreDNS has refused an edited Corefile.

use crate::{
    detectors::steps,
    hypothesis::Hypothesis,
    model::Model,
    report::{Affects, Fix, Reason},
};

entries! {
    CorefileReloadFailed =>
        "CoreDNS could not load an edited Corefile. It keeps running with the old one, but a pod that starts with the new one is likely to crash.",
        "The end of a running DNS pod's log has the `reload` plugin's error, and no later reload that succeeded.",
        "Correct the Corefile before any DNS pod restarts.",
        "CoreDNS": "Corefile changed but reload failed";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let (server, line) = model
        .servers()
        .find_map(|server| Some((server, server.failed_reload()?)))?;
    let message = format!(
        "{} has refused the edited Corefile, and runs on the old one until it restarts: {}",
        server.name(),
        line.text
    );
    let fix = Fix::new(
        Affects::Cluster,
        "correct the Corefile, and restart no DNS pod before that",
    );
    Some(
        Hypothesis::new(Reason::CorefileReloadFailed, "corefile", message)
            .in_cluster()
            .observed(format_args!("the log of {}", server.pod().name), &line.text)
            .fix(fix.run(steps::cluster::edit_corefile(server.pod()))),
    )
}
