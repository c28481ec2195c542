//! The finding for a pod whose socket still leads to a DNS pod that is gone.

use crate::{
    detectors::{steps, steps::kernel::delete_flows},
    hypothesis::{Effect, Hypothesis},
    model::{Model, traffic::StaleSocket},
    report::{Affects, Fix, Reason},
};

entries! {
    StaleDnsSocket =>
        "A pod keeps sending queries to a deleted DNS pod, over a long-lived UDP socket.",
        "Its captured queries go to an address that is no longer an endpoint, and none is answered.",
        "Delete the conntrack entry, or restart the pod.";
}

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let sockets = model
        .measured
        .iter()
        .flat_map(|measured| &measured.stale_sockets);
    sockets
        .map(|socket| word(model, socket).depends_on([Effect::StaleEntries]))
        .collect()
}

fn word(model: &Model, socket: &StaleSocket) -> Hypothesis {
    let (name, gone) = (socket.pod.full_name(), socket.gone);
    let message =
        format!("pod {name} keeps sending queries to {gone}, where no DNS pod is any more");
    let claim = Hypothesis::new(Reason::StaleDnsSocket, format_args!("pod/{name}"), message);
    let port = socket
        .port
        .map_or(String::new(), |port| format!(", the last from port {port}"));
    let delete = socket.through.map(|service| {
        Fix::new(
            Affects::Node,
            "delete the conntrack entries that lead there",
        )
        .run(delete_flows(model.facts, service, gone))
    });
    let restart = Fix::new(
        Affects::Pod,
        "recreate the pod, so that it opens a new socket",
    )
    .run_all(steps::cluster::recreate(model.facts, [socket.pod]));
    claim
        .observed(
            "unanswered",
            format_args!("all of {} watched queries{port}", socket.lost),
        )
        .observed_if(
            "asked",
            socket
                .through
                .map(|service| format!("{service}, which NAT turns into {gone}")),
        )
        .fixes(delete)
        .fix(restart)
}
