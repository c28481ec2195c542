//! What the kernel holds about the way of a packet, over netlink. It runs no program.

pub mod counters;
mod ipsec;
mod links;
mod neighbors;
mod routing;
mod tc;

use std::{io, net::IpAddr};

use netlink_packet_route::RouteNetlinkMessage;
use node53_facts::{Datapath, Network, Peer, PodNetwork, Unreadable};

pub use self::routing::look_up;
use super::{
    netlink::{self, Scope},
    sysctls,
};
use crate::view::{Netns, View};

const IGNORES_ALL_ARP: u8 = 8;
const LINK_LIMIT: usize = 64;
/// Of any one list: a few for each node of the largest cluster.
const ENTRY_LIMIT: usize = 50_000;

/// A socket in the network of the thread that opened it.
struct Rtnetlink(netlink_sys::Socket);

impl Rtnetlink {
    fn open() -> io::Result<Self> {
        netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_ROUTE).map(Self)
    }

    /// Each list has a socket of its own, so that one that fails leaves nothing behind for the
    /// next.
    fn list<T>(
        request: RouteNetlinkMessage,
        keep: impl Fn(RouteNetlinkMessage) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let (mut kept, mut budget) = (Vec::new(), 0..ENTRY_LIMIT);
        netlink::ask(&Self::open()?.0, request, Scope::Dump(&[]), |reply| {
            kept.extend(keep(reply));
            let too_many =
                || io::Error::other(format!("there are more than the limit of {ENTRY_LIMIT}"));
            budget.next().map(drop).ok_or_else(too_many)
        })?;
        Ok(kept)
    }
}

/// `pods` are those that ask or answer, by UID.
pub fn collect(
    view: &View,
    network: &Network,
    pods: &[(String, Netns)],
) -> Result<Datapath, Unreadable> {
    let pods: Vec<PodNetwork> = pods
        .iter()
        .filter_map(|(uid, netns)| netns.enter(|| links::of_pod(uid, network)).ok()?.ok())
        .collect();
    let peers: Vec<u32> = pods
        .iter()
        .flat_map(|pod| &pod.links)
        .filter_map(|link| link.peer)
        .collect();
    let mut wanted: Vec<_> = network.links.iter().collect();
    wanted.retain(|link| {
        peers.contains(&link.index) || !link.is_pair() || link.has_routable_address()
    });
    wanted.sort_by_key(|link| !peers.contains(&link.index));
    wanted.truncate(LINK_LIMIT);
    let indexes: Vec<u32> = wanted.iter().map(|link| link.index).collect();
    let names: Vec<&str> = wanted
        .iter()
        .map(|link| link.name.as_str())
        .chain(["all"])
        .collect();
    let can_ask_xfrm = super::modules::is_safe_to_query(view, "xfrm_user");
    let mut datapath = view.netns.enter(|| read(&indexes, &names, can_ask_xfrm))?;
    datapath.pods = pods;
    if datapath.rp_filter.values().any(|&mode| mode != 0) {
        datapath.rp_filter_at_boot = sysctls::rp_filter_at_boot(view, &names);
    }
    Ok(datapath)
}

/// Finds the far end of the tunnel for each peer that comes with its gateway inside one.
pub fn with_remotes(
    view: &View,
    peers: Vec<(Peer, Option<IpAddr>)>,
) -> Result<Vec<Peer>, Unreadable> {
    let has_tunnel = peers.iter().any(|(_, gateway)| gateway.is_some());
    let read = || {
        if has_tunnel {
            Ok((neighbors::all()?, neighbors::fdb()?))
        } else {
            io::Result::Ok(Default::default())
        }
    };
    let (neighbors, fdb) = view
        .netns
        .enter(read)?
        .map_err(|error| Unreadable::new("the tunnel's peers", error))?;
    let tables = Datapath {
        neighbors,
        fdb,
        ..Datapath::default()
    };
    let complete = |(peer, gateway): (Peer, Option<IpAddr>)| Peer {
        remote: gateway.and_then(|gateway| tables.remote(peer.link, gateway)),
        ..peer
    };
    Ok(peers.into_iter().map(complete).collect())
}

fn read(indexes: &[u32], names: &[&str], can_ask_xfrm: bool) -> Datapath {
    let mut unread = Vec::new();
    let mut links = or_note(&mut unread, "the links' states", links::states(indexes));
    or_note(
        &mut unread,
        "the links' tc filters and queues",
        tc::describe(&mut links),
    );
    let setting = |name: &str, key: &str| -> Option<u8> {
        std::fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{name}/{key}"))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    let rp_filter = |&name: &&str| Some((name.to_owned(), setting(name, "rp_filter")?));
    let ignoring_arp = names
        .iter()
        .filter(|name| setting(name, "arp_ignore") == Some(IGNORES_ALL_ARP));
    Datapath {
        links,
        policy_rules: or_note(&mut unread, "the routing rules", routing::policy_rules()),
        neighbors: or_note(&mut unread, "the neighbors", neighbors::all()),
        fdb: or_note(&mut unread, "the forwarding database", neighbors::fdb()),
        // Without its module, nobody has added a policy.
        has_ipsec_policies: can_ask_xfrm
            && or_note(&mut unread, "the IPsec policies", ipsec::has_policies()),
        rp_filter: names.iter().filter_map(rp_filter).collect(),
        default_rp_filter: setting("default", "rp_filter"),
        ignoring_arp: ignoring_arp.map(|&name| name.to_owned()).collect(),
        unread,
        ..Datapath::default()
    }
}

fn or_note<T: Default>(unread: &mut Vec<Unreadable>, what: &str, result: io::Result<T>) -> T {
    result
        .map_err(|error| unread.push(Unreadable::new(what, error)))
        .unwrap_or_default()
}

fn mac(bytes: &[u8]) -> String {
    bytes
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect::<Vec<_>>()
        .join(":")
}
