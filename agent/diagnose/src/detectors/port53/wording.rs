//! The words and the fixes for a port that is taken.

use std::net::{IpAddr, SocketAddr};

use node53_facts::{Facts, Socket, text::list};

use super::{Collision, Port};
use crate::{
    detectors::{holders, steps},
    hypothesis::{Effect, Hypothesis},
    model::{Model, Server},
    report::{Affects, Evidence, Fix, Reason},
};

pub fn word(model: &Model, collision: &Collision) -> Hypothesis {
    let facts = model.facts;
    let &Collision { server, port, .. } = collision;
    let (name, held_by) = (
        server.name(),
        holders::overview(collision.blocking.iter().copied()),
    );
    let message = match collision.is_hidden {
        true => format!("once {name} may bind, it will find port {port} held by {held_by}"),
        false => format!(
            "{name} runs on the host's network and cannot bind port {port}, which is held by \
             {held_by}"
        ),
    };
    let on_port = collision
        .listeners
        .iter()
        .filter(|listener| listener.port == port);
    let wanted: Vec<IpAddr> = on_port
        .map(|listener| listener.address)
        .collect::<Option<_>>()
        .unwrap_or_default();
    let wants = match wanted.is_empty() {
        true => format!("port {port} on every address"),
        false => list(wanted.iter().map(|&ip| SocketAddr::new(ip, port))),
    };
    let reason = if collision.kind == Port::Dns {
        Reason::PortInUse
    } else {
        Reason::HealthPortInUse
    };
    let mut finding = Hypothesis::new(reason, server.subject(), message)
        .on_node("the pod wants", wants)
        .with_evidence(
            collision
                .blocking
                .iter()
                .take(8)
                .map(|socket| held(facts, socket)),
        )
        .observed_if("log", collision.logged.map(|line| &line.text));
    if !collision.is_hidden {
        finding = finding.breaks(Effect::of_dns_pod(model, server.pod()));
    }
    if collision.kind == Port::Http {
        let other_port =
            format!("give the pod another port than {port}, in its Corefile and in its probes");
        finding = finding.fix(Fix::new(Affects::Cluster, other_port));
    }
    finding.fixes(fixes(facts, server, &collision.blocking, &wanted))
}

fn held(facts: &Facts, socket: &Socket) -> Evidence {
    let holders = socket
        .holders
        .iter()
        .map(|holder| format!("{} ({})", holder.name, holders::location(facts, holder)));
    Evidence::observed(
        format_args!(
            "{} {}",
            socket.protocol,
            SocketAddr::new(socket.address, socket.port)
        ),
        list(holders),
    )
}

/// The first fix frees the port from every holder; the holders' harsher ways follow.
fn fixes(facts: &Facts, server: Server, blocking: &[&Socket], wanted: &[IpAddr]) -> Vec<Fix> {
    let (mut first, mut later, mut seen) = (None::<Fix>, Vec::new(), Vec::new());
    for socket in blocking {
        let holder = holders::main_holder(socket).map(|holder| holder.pid);
        if seen.contains(&holder) || seen.len() == 4 {
            continue;
        }
        seen.push(holder);
        let mut fixes = holders::fixes(facts, socket, wanted).into_iter();
        first = match (first, fixes.next()) {
            (Some(all), Some(more)) => {
                let (summary, risk) = (
                    format!("{}; and {}", all.summary, more.summary),
                    all.risk.clone().or(more.risk.clone()),
                );
                Some(all.reworded(summary).risk_if(risk).run_all(more.steps()))
            }
            (all, more) => all.or(more),
        };
        later.extend(fixes);
    }
    // A new pod does not wait out the crash loop's back-off.
    let with_restart = |fix: Fix| {
        if fix.commands.is_empty() {
            fix
        } else {
            fix.run_all(steps::cluster::recreate(facts, [server.pod()]))
        }
    };
    let own_addresses = Fix::new(
        Affects::Cluster,
        "give the pod addresses of its own with `bind` in its Corefile, or take hostNetwork off",
    );
    first
        .into_iter()
        .chain(later)
        .map(with_restart)
        .chain(wanted.is_empty().then_some(own_addresses))
        .collect()
}
