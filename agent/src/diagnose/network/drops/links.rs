//! Fixes for a link, a bridge's port, and the entries that say where a neighbor is.

use super::Wording;
use crate::{
    diagnose::{commands::in_node, lifecycle::restart_cni_agent},
    model::{Model, trace::Obstacle},
    report::{Affects, Fix},
    text::quote,
};

pub fn word(model: &Model, obstacles: &[&Obstacle]) -> Option<Wording> {
    let (link, summary) = match obstacles.first()? {
        Obstacle::LinkDown(link) => (link, "set the link up, and put back any route that went down with it"),
        Obstacle::NoCarrier(link) => (link, "look at the link's other end: its cable, its switch port or its pod"),
        Obstacle::PortState(link, _) => {
            (link, "let the port forward; if spanning tree has blocked it, find the loop first")
        }
        Obstacle::PortLocked(link) => (link, "unlock the port"),
        Obstacle::Detached(link, _) => (link, "put the link back in the bridge, and keep any network manager off it"),
        Obstacle::PortsIsolated(_, link) => (link, "let the bridge forward between these ports"),
        Obstacle::WrongNeighbor(link, ..) | Obstacle::WrongPort(link, _) => {
            (link, "delete the entry, so that the kernel learns the right one")
        }
        Obstacle::NoTunnelPeer(link, _) => {
            let fix = restart_cni_agent(model, "which writes those entries");
            return Some((format!("link/{}", link.name), Vec::new(), vec![fix]));
        }
        _ => return None,
    };
    let mut lines: Vec<String> = Vec::new();
    for line in obstacles.iter().filter_map(|obstacle| command(model, obstacle)) {
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    Some((format!("link/{}", link.name), Vec::new(), vec![Fix::new(Affects::Node, summary).run_all(lines)]))
}

fn command(model: &Model, obstacle: &Obstacle) -> Option<String> {
    let command = match obstacle {
        Obstacle::LinkDown(link) => format!("ip link set dev {} up", quote(&link.name)),
        Obstacle::NoCarrier(link) => format!("ip -s -d link show dev {}", quote(&link.name)),
        Obstacle::PortState(link, _) => format!("bridge link set dev {} state 3", quote(&link.name)),
        Obstacle::PortLocked(link) => format!("bridge link set dev {} locked off", quote(&link.name)),
        Obstacle::Detached(link, bridge) => {
            format!("ip link set dev {} master {}", quote(&link.name), quote(&bridge.name))
        }
        Obstacle::PortsIsolated(_, link) => format!("bridge link set dev {} isolated off", quote(&link.name)),
        Obstacle::WrongNeighbor(link, neighbor, _) => {
            format!("ip neigh delete {} dev {}", neighbor.address, quote(&link.name))
        }
        Obstacle::WrongPort(link, entry) => {
            format!("bridge fdb delete {} dev {} master", quote(&entry.mac), quote(&link.name))
        }
        _ => return None,
    };
    Some(in_node(model.facts, command))
}
