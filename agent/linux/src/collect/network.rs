//! Links, addresses and routes, over rtnetlink.

use std::net::IpAddr;

use futures_util::TryStreamExt;
use ipnet::IpNet;
use netlink_packet_route::{
    AddressFamily,
    address::{AddressAttribute, AddressMessage},
    link::{
        InfoBridgePort, InfoData, InfoPortData, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo,
        LinkMessage,
    },
    route::{RouteAddress, RouteAttribute, RouteMessage, RouteType},
};
use node53_facts::{Fact, Link, Network, Route, Unreadable};

use crate::{view, view::Netns};

/// Several routes for each node of the largest cluster.
const ROUTE_LIMIT: usize = 50_000;

pub fn collect(netns: &Netns) -> Fact<Network> {
    let failed = |error: &dyn std::fmt::Display| {
        Unreadable::new("links and routes over rtnetlink", error.to_string())
    };
    netns
        .enter(|| {
            view::block_on(read())
                .map_err(|error| failed(&error))?
                .map_err(|error| failed(&error))
        })
        .flatten()
        .into()
}

async fn read() -> Result<Network, Box<dyn std::error::Error>> {
    let (connection, handle, _) = rtnetlink::new_connection()?;
    tokio::spawn(connection);
    let mut links: Vec<Link> = handle
        .link()
        .get()
        .execute()
        .map_ok(link)
        .try_collect()
        .await?;
    let mut addresses = handle.address().get().execute();
    while let Some(message) = addresses.try_next().await? {
        if let Some(link) = links
            .iter_mut()
            .find(|link| link.index == message.header.index)
        {
            link.addresses.extend(address(&message));
        }
    }
    let mut routes = Vec::new();
    let mut dump = handle.route().get(RouteMessage::default()).execute();
    while let Some(message) = dump.try_next().await? {
        routes.extend(route(&message));
        if routes.len() > ROUTE_LIMIT {
            return Err(format!("there are more than the limit of {ROUTE_LIMIT} routes").into());
        }
    }
    Ok(Network { links, routes })
}

pub fn link(message: LinkMessage) -> Link {
    let mut link = Link {
        index: message.header.index,
        up: message.header.flags.contains(LinkFlags::Up),
        ..Link::default()
    };
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name,
            LinkAttribute::Mtu(mtu) => link.mtu = mtu,
            LinkAttribute::Controller(index) => link.master = Some(index),
            LinkAttribute::LinkInfo(details) => {
                details
                    .iter()
                    .for_each(|detail| add_detail(&mut link, detail));
            }
            _ => {}
        }
    }
    link
}

fn add_detail(link: &mut Link, detail: &LinkInfo) {
    match detail {
        LinkInfo::Kind(kind) => link.kind = Some(kind.to_string()),
        LinkInfo::Data(InfoData::Vxlan(options)) => {
            link.tunnel_port = options.iter().find_map(|option| {
                if let InfoVxlan::Port(port) = option {
                    Some(*port)
                } else {
                    None
                }
            });
        }
        LinkInfo::PortData(InfoPortData::BridgePort(options)) => {
            link.hairpin = Some(options.contains(&InfoBridgePort::HairpinMode(true)))
        }
        _ => {}
    }
}

pub fn address(message: &AddressMessage) -> Option<IpNet> {
    let mut own = None;
    for attribute in &message.attributes {
        match attribute {
            // On a point-to-point link, `Address` is the peer's.
            AddressAttribute::Local(address) => own = Some(*address),
            AddressAttribute::Address(address) => own = own.or(Some(*address)),
            _ => {}
        }
    }
    IpNet::new(own?, message.header.prefix_len).ok()
}

pub fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(address) => Some((*address).into()),
        RouteAddress::Inet6(address) => Some((*address).into()),
        _ => None,
    }
}

pub fn route(message: &RouteMessage) -> Option<Route> {
    let header = &message.header;
    let delivers = match header.kind {
        RouteType::Unicast => true,
        RouteType::BlackHole | RouteType::Unreachable | RouteType::Prohibit => false,
        _ => return None,
    };
    let mut destination = match header.address_family {
        AddressFamily::Inet => IpAddr::from([0u8; 4]),
        AddressFamily::Inet6 => IpAddr::from([0u8; 16]),
        _ => return None,
    };
    let (mut gateway, mut device, mut table) = (None, 0, header.table.into());
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address)?,
            RouteAttribute::Gateway(address) => gateway = ip(address),
            RouteAttribute::Oif(index) => device = *index,
            RouteAttribute::MultiPath(hops) => {
                device = hops.first().map_or(0, |hop| hop.interface_index)
            }
            RouteAttribute::Table(id) => table = *id,
            _ => {}
        }
    }
    let destination = IpNet::new(destination, header.destination_prefix_length).ok()?;
    let discards_as = (!delivers).then(|| format!("{:?}", header.kind).to_lowercase());
    Some(Route {
        destination,
        gateway,
        device: delivers.then_some(device),
        table,
        discards_as,
    })
}
