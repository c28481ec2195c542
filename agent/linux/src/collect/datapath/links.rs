//! The state of the node's links, and which of them leads to which pod.

use std::io;

use netlink_packet_route::{
    RouteNetlinkMessage,
    address::AddressMessage,
    link::{
        InfoBridgePort, InfoData, InfoPortData, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo,
        LinkMessage, LinkXdp,
    },
};
use node53_facts::{BridgePort, LinkState, Network, PodLink, PodNetwork};

use super::{Rtnetlink, mac, neighbors};
use crate::{bpf, collect::network};

/// A pod can make any number of links, addresses and neighbors.
const KEPT_OF_A_POD: usize = 16;

fn list<T>(keep: impl Fn(LinkMessage) -> Option<T>) -> io::Result<Vec<T>> {
    Rtnetlink::list(
        RouteNetlinkMessage::GetLink(LinkMessage::default()),
        |reply| match reply {
            RouteNetlinkMessage::NewLink(message) => keep(message),
            _ => None,
        },
    )
}

pub fn states(indexes: &[u32]) -> io::Result<Vec<LinkState>> {
    list(|message| {
        indexes
            .contains(&message.header.index)
            .then(|| state(&message))
    })
}

fn state(message: &LinkMessage) -> LinkState {
    let (index, carrier) = (
        message.header.index,
        message.header.flags.contains(LinkFlags::LowerUp),
    );
    let mut state = LinkState {
        index,
        carrier,
        ..LinkState::default()
    };
    for attribute in &message.attributes {
        match attribute {
            LinkAttribute::Xdp(details) => {
                let id = |detail: &LinkXdp| {
                    if let LinkXdp::ProgId(id) = detail {
                        Some(*id)
                    } else {
                        None
                    }
                };
                state.xdp_program = details.iter().find_map(id).map(bpf::program_name);
            }
            LinkAttribute::LinkInfo(details) => details
                .iter()
                .for_each(|detail| add_detail(&mut state, detail)),
            _ => {}
        }
    }
    state
}

fn add_detail(state: &mut LinkState, detail: &LinkInfo) {
    match detail {
        LinkInfo::Data(InfoData::Vxlan(options)) => {
            state.is_external = options.contains(&InfoVxlan::CollectMetadata(true));
        }
        LinkInfo::PortData(InfoPortData::BridgePort(options)) => {
            let stp = options.iter().find_map(|option| match option {
                InfoBridgePort::State(state) => Some(format!("{state:?}").to_lowercase()),
                _ => None,
            });
            state.port = stp.map(|state| BridgePort {
                state,
                isolated: options.contains(&InfoBridgePort::Isolated(true)),
                locked: options.contains(&InfoBridgePort::Locked(true)),
            });
        }
        _ => {}
    }
}

/// From inside the pod's network. `node` is the node's.
pub fn of_pod(uid: &str, node: &Network) -> io::Result<PodNetwork> {
    let mut links = list(|message| Some(pod_link(message, node)))?;
    links.truncate(KEPT_OF_A_POD);
    let addresses = Rtnetlink::list(
        RouteNetlinkMessage::GetAddress(AddressMessage::default()),
        |reply| match reply {
            RouteNetlinkMessage::NewAddress(message) => {
                Some((message.header.index, network::address(&message)?.addr()))
            }
            _ => None,
        },
    )?;
    for link in &mut links {
        let own = addresses.iter().filter(|(index, _)| *index == link.index);
        link.addresses = own
            .map(|&(_, address)| address)
            .take(KEPT_OF_A_POD)
            .collect();
    }
    let silent = neighbors::all()?
        .into_iter()
        .filter(|neighbor| neighbor.mac.is_none());
    let unresolved = silent
        .map(|neighbor| neighbor.address)
        .take(KEPT_OF_A_POD)
        .collect();
    Ok(PodNetwork {
        uid: uid.to_owned(),
        links,
        unresolved,
    })
}

fn pod_link(message: LinkMessage, node: &Network) -> PodLink {
    let (mut own_mac, mut peer, mut peer_is_elsewhere) = (None, None, false);
    for attribute in &message.attributes {
        match attribute {
            LinkAttribute::Address(bytes) => own_mac = Some(mac(bytes)),
            LinkAttribute::Link(index) => peer = Some(*index),
            LinkAttribute::LinkNetNsId(_) => peer_is_elsewhere = true,
            _ => {}
        }
    }
    let link = network::link(message);
    let is_paired = |&index: &u32| {
        peer_is_elsewhere && link.is_pair() && node.link_at(index).is_some_and(|own| own.is_pair())
    };
    PodLink {
        index: link.index,
        peer: peer.filter(is_paired),
        name: link.name,
        addresses: Vec::new(),
        mac: own_mac,
    }
}
