//! Fixes for a link, a bridge's port, and the entries that say where a neighbor is.

use node53_facts::{Link, text::quote};

use super::Wording;
use crate::{
    detectors::{
        lifecycle::restart_cni_agent,
        steps::{Placed, kernel, only_if},
    },
    model::{Model, trace::Obstacle},
    report::{Affects, Fix, Step},
};

pub fn word(model: &Model, obstacles: &[&Obstacle]) -> Option<Wording> {
    let (link, summary) = match obstacles.first()? {
        Obstacle::LinkDown(link) => (
            link,
            "set the link up, and put back any route that went down with it",
        ),
        Obstacle::NoCarrier(link) => (
            link,
            "look at the link's other end: its cable, its switch port or its pod",
        ),
        Obstacle::PortState(link, _) => (
            link,
            "let the port forward; if spanning tree has blocked it, find the loop first",
        ),
        Obstacle::PortLocked(link) => (link, "unlock the port"),
        Obstacle::Detached(link, _) => (
            link,
            "put the link back in the bridge, and keep any network manager off it",
        ),
        Obstacle::PortsIsolated(_, link) => (link, "let the bridge forward between these ports"),
        Obstacle::WrongNeighbor(link, ..) | Obstacle::WrongPort(link, _) => (
            link,
            "delete the entry, so that the kernel learns the right one",
        ),
        Obstacle::NoTunnelPeer(link, _) => {
            let fix = restart_cni_agent(model, "which writes those entries");
            return Some((format!("link/{}", link.name), Vec::new(), vec![fix]));
        }
        _ => return None,
    };
    let steps = obstacles
        .iter()
        .filter_map(|obstacle| step(model, obstacle));
    Some((
        format!("link/{}", link.name),
        Vec::new(),
        vec![Fix::new(Affects::Node, summary).run_all(steps)],
    ))
}

fn step(model: &Model, obstacle: &Obstacle) -> Option<Step> {
    let port =
        |link: &Link, setting: &str| format!("bridge link set dev {} {setting}", quote(&link.name));
    let step = match obstacle {
        Obstacle::LinkDown(link) => kernel::set_link_up(link),
        Obstacle::NoCarrier(link) => {
            Step::read(format!("ip -s -d link show dev {}", quote(&link.name)))
        }
        Obstacle::PortState(link, state) => {
            let number = [
                "disabled",
                "listening",
                "learning",
                "forwarding",
                "blocking",
            ]
            .iter()
            .position(|own| own == state);
            kernel::switch(
                &port(link, "state"),
                "3",
                &number.unwrap_or_default().to_string(),
            )
        }
        Obstacle::PortLocked(link) => kernel::switch(&port(link, "locked"), "off", "on"),
        Obstacle::Detached(link, bridge) => {
            let old = link.master.and_then(|index| model.link_at(index));
            let master = |bridge: &Link| format!("master {}", quote(&bridge.name));
            let set = format!("ip link set dev {}", quote(&link.name));
            kernel::switch(
                &set,
                &master(bridge),
                &old.map_or("nomaster".to_owned(), master),
            )
        }
        Obstacle::PortsIsolated(_, link) => kernel::switch(&port(link, "isolated"), "off", "on"),
        Obstacle::WrongNeighbor(link, neighbor, _) => {
            let (entry, mac) = (
                format!("{} dev {}", neighbor.address, quote(&link.name)),
                quote(neighbor.mac.as_ref()?),
            );
            let state = if neighbor.permanent {
                "permanent"
            } else {
                "stale"
            };
            Step::change(
                only_if(
                    &format!("ip neigh show {entry} | grep -q {mac}"),
                    &format!("ip neigh delete {entry}"),
                ),
                format!("ip neigh replace {entry} lladdr {mac} nud {state}"),
            )
        }
        Obstacle::WrongPort(link, entry) => {
            let (name, mac) = (quote(&link.name), quote(&entry.mac));
            Step::change(
                only_if(
                    &format!("bridge fdb show dev {name} | grep -q {mac}"),
                    &format!("bridge fdb delete {mac} dev {name} master"),
                ),
                format!("bridge fdb replace {mac} dev {name} master static"),
            )
        }
        _ => return None,
    };
    Some(step.in_node(model.facts))
}
