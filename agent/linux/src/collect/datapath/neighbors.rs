//! The ARP and NDP tables, and the forwarding database of bridges and VXLAN links.

use std::{io, net::IpAddr};

use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState},
};
use node53_facts::{FdbEntry, Neighbor};

use super::{Rtnetlink, mac};

struct Entry {
    link: u32,
    state: NeighbourState,
    address: Option<IpAddr>,
    mac: Option<String>,
}

fn list<T>(family: AddressFamily, keep: impl Fn(Entry) -> Option<T>) -> io::Result<Vec<T>> {
    let mut request = NeighbourMessage::default();
    request.header.family = family;
    Rtnetlink::list(RouteNetlinkMessage::GetNeighbour(request), |reply| {
        let RouteNetlinkMessage::NewNeighbour(message) = reply else {
            return None;
        };
        let mut entry = Entry {
            link: message.header.ifindex,
            state: message.header.state,
            address: None,
            mac: None,
        };
        for attribute in &message.attributes {
            match attribute {
                NeighbourAttribute::Destination(address) => entry.address = ip(address),
                NeighbourAttribute::LinkLayerAddress(bytes) => entry.mac = Some(mac(bytes)),
                _ => {}
            }
        }
        keep(entry)
    })
}

fn ip(address: &NeighbourAddress) -> Option<IpAddr> {
    match address {
        NeighbourAddress::Inet(address) => Some((*address).into()),
        NeighbourAddress::Inet6(address) => Some((*address).into()),
        NeighbourAddress::Other(bytes) => <[u8; 4]>::try_from(&bytes[..])
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))
            .ok(),
        _ => None,
    }
}

/// Less those on links that resolve no addresses.
pub fn all() -> io::Result<Vec<Neighbor>> {
    list(
        AddressFamily::Unspec,
        |Entry {
             link,
             state,
             address,
             mac,
         }| {
            let is_silent = matches!(state, NeighbourState::Incomplete | NeighbourState::Failed);
            let neighbor = Neighbor {
                link,
                address: address?,
                mac: mac.filter(|_| !is_silent),
                permanent: state == NeighbourState::Permanent,
            };
            (is_silent || (neighbor.mac.is_some() && state != NeighbourState::Noarp))
                .then_some(neighbor)
        },
    )
}

/// A tunnel's remote ends, and what someone has pinned to a bridge's port.
pub fn fdb() -> io::Result<Vec<FdbEntry>> {
    list(
        AddressFamily::Bridge,
        |Entry {
             link,
             state,
             address,
             mac,
         }| {
            let is_static = state == NeighbourState::Noarp;
            (is_static || address.is_some()).then_some(FdbEntry {
                link,
                mac: mac?,
                remote: address,
                is_static,
            })
        },
    )
}
