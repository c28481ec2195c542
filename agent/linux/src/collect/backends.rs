//! Which firewall backends have tables. It runs no program and reads no rule, so every round can
//! afford it.

use std::io;

use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
    nftables::{NfTablesMessage, TableAttribute, TableMessage},
};
use node53_facts::{Backend, Fact};

use super::{
    modules,
    netlink::{self, Scope},
    rules::IPTABLES_TABLES,
};
use crate::view::{Netns, View, net_folder};

/// A pod can make any number in its own network.
const TABLE_LIMIT: usize = 1024;

pub fn collect(view: &View, netns: &Netns) -> Fact<Vec<Backend>> {
    let has_nftables = modules::is_safe_to_query(view, "nf_tables");
    let read = || {
        let has_legacy = |file: &str| {
            std::fs::read(format!("{}/{file}", net_folder())).is_ok_and(|names| !names.is_empty())
        };
        let mut backends = if has_nftables {
            nft_tables()?.iter().map(NftTable::backend).collect()
        } else {
            Vec::new()
        };
        backends.extend(
            (has_legacy("ip_tables_names") || has_legacy("ip6_tables_names"))
                .then_some(Backend::IptablesLegacy),
        );
        backends.sort_by_key(ToString::to_string);
        backends.dedup();
        Ok(backends)
    };
    netns.enter(read).map_or_else(Fact::Unreadable, |result| {
        Fact::from_io("the firewall's tables", result)
    })
}

pub struct NftTable {
    /// As nft spells it.
    pub family: &'static str,
    pub name: String,
    /// How many chains, sets and other objects it holds.
    pub objects: u32,
}

impl NftTable {
    pub fn backend(&self) -> Backend {
        let is_iptables =
            ["ip", "ip6"].contains(&self.family) && IPTABLES_TABLES.contains(&self.name.as_str());
        if is_iptables {
            Backend::IptablesNft
        } else {
            Backend::Nftables
        }
    }
}

/// In the calling thread's network. `nft list tables` would fetch every rule first.
pub fn nft_tables() -> io::Result<Vec<NftTable>> {
    let socket = netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_NETFILTER)?;
    let all_tables = NfTablesMessage::GetTable(TableMessage {
        attributes: Vec::new(),
    });
    let request = NetfilterMessage::new(
        NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0),
        all_tables,
    );
    let mut tables = Vec::new();
    netlink::ask(&socket, request, Scope::Dump(&[]), |reply| {
        let NetfilterMessageInner::NfTables(NfTablesMessage::NewTable(message)) = reply.inner
        else {
            return Ok(());
        };
        let mut table = NftTable {
            family: family_name(reply.header.family.into()),
            name: String::new(),
            objects: 0,
        };
        for attribute in message.attributes {
            match attribute {
                TableAttribute::Name(name) => table.name = name,
                TableAttribute::Use(count) => table.objects = count,
                _ => {}
            }
        }
        tables.extend((tables.len() < TABLE_LIMIT).then_some(table));
        Ok(())
    })?;
    Ok(tables)
}

/// From the kernel's `NFPROTO_` numbers.
fn family_name(number: u8) -> &'static str {
    let names = [
        (1, "inet"),
        (2, "ip"),
        (3, "arp"),
        (5, "netdev"),
        (7, "bridge"),
        (10, "ip6"),
    ];
    names
        .into_iter()
        .find(|&(own, _)| own == number)
        .map_or("unknown", |(_, name)| name)
}
