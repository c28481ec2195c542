//! Changes of the node's links, addresses and routes, through rtnetlink. Those that a pod brings
//! are ignored.

use std::io;

use ipnet::IpNet;
use netlink_packet_core::{NetlinkMessage, NetlinkPayload};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};
use nix::libc::{
    RTMGRP_IPV4_IFADDR, RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_IFADDR, RTMGRP_IPV6_ROUTE, RTMGRP_LINK,
};
use node53_facts::{Link, Network};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{
    collect::network::{address, link, route},
    view::Netns,
};

pub struct LinkWatch {
    socket: AsyncFd<Socket>,
    namespace: Option<u64>,
    /// The links that have an address of the node's. A pod's has none.
    links: Vec<Link>,
}

fn is_of_the_node(network: &IpNet) -> bool {
    match network {
        IpNet::V4(network) => !network.addr().is_link_local(),
        IpNet::V6(network) => {
            !network.addr().is_unicast_link_local() && !network.addr().is_multicast()
        }
    }
}

impl LinkWatch {
    pub fn follow(last: Option<Self>, netns: &Netns, network: Option<&Network>) -> Option<Self> {
        let mut watch = last
            .filter(|watch| watch.namespace == netns.inode())
            .or_else(|| Self::open(netns))?;
        if let Some(network) = network {
            watch.links = network
                .links
                .iter()
                .filter(|link| link.addresses.iter().any(is_of_the_node))
                .cloned()
                .collect();
        }
        Some(watch)
    }

    fn open(netns: &Netns) -> Option<Self> {
        let groups = RTMGRP_LINK
            | RTMGRP_IPV4_IFADDR
            | RTMGRP_IPV4_ROUTE
            | RTMGRP_IPV6_IFADDR
            | RTMGRP_IPV6_ROUTE;
        let subscribe = || -> io::Result<Socket> {
            let mut socket = Socket::new(NETLINK_ROUTE)?;
            socket.set_non_blocking(true)?;
            socket.bind(&SocketAddr::new(0, groups as u32))?;
            Ok(socket)
        };
        let socket = super::readable(netns.enter(subscribe).ok()?.ok()?)?;
        Some(Self {
            socket,
            namespace: netns.inode(),
            links: Vec::new(),
        })
    }

    pub async fn changed(&self) {
        loop {
            match self
                .socket
                .async_io(Interest::READABLE, Socket::recv_from_full)
                .await
            {
                Ok((datagram, _)) => {
                    match NetlinkMessage::<Message>::deserialize(&datagram)
                        .map(|message| message.payload)
                    {
                        Ok(NetlinkPayload::InnerMessage(message)) if self.matters(&message) => {
                            return;
                        }
                        _ => tokio::task::yield_now().await,
                    }
                }
                // The kernel has dropped some.
                Err(error) if error.raw_os_error() == Some(nix::libc::ENOBUFS) => return,
                Err(_) => std::future::pending().await,
            }
        }
    }

    fn matters(&self, message: &Message) -> bool {
        let known = |index| self.links.iter().find(|link| link.index == index);
        match message {
            Message::NewLink(change) | Message::DelLink(change)
                if change.header.interface_family == AddressFamily::Bridge =>
            {
                false
            }
            Message::NewLink(change) => known(change.header.index).is_some_and(|before| {
                let now = link(change.clone());
                (now.up, now.mtu, &now.name) != (before.up, before.mtu, &before.name)
            }),
            Message::DelLink(change) => known(change.header.index).is_some(),
            // A renewed lease announces the same address again.
            Message::NewAddress(change) => address(change).is_some_and(|own| {
                let is_known =
                    known(change.header.index).is_some_and(|link| link.addresses.contains(&own));
                !is_known && is_range(&own)
            }),
            Message::DelAddress(change) => address(change).is_some_and(|own| is_range(&own)),
            Message::NewRoute(change) | Message::DelRoute(change) => {
                route(change).is_some_and(|route| {
                    let through_known_link =
                        route.device.is_none_or(|index| known(index).is_some());
                    is_range(&route.destination)
                        || (is_of_the_node(&route.destination)
                            && route.gateway.is_some()
                            && through_known_link)
                        || route.device.is_none()
                })
            }
            _ => false,
        }
    }
}

/// A single address is a pod's or a Service's.
fn is_range(network: &IpNet) -> bool {
    is_of_the_node(network) && network.prefix_len() < network.max_prefix_len()
}
