//! Which firewall backends have tables. It runs no program and reads no rule, so every round can afford it.

use std::io;

use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
    nftables::{NfTablesMessage, TableAttribute, TableMessage},
};

use super::{
    modules,
    netlink::{self, Scope},
    rules::IPTABLES_TABLES,
};
use crate::{
    facts::{Backend, Fact},
    view::{View, net_folder},
};

pub fn collect(view: &View) -> Fact<Vec<Backend>> {
    let has_nftables = modules::is_safe_to_query(view, "nf_tables");
    let read = || {
        let has_legacy =
            |file: &str| std::fs::read(format!("{}/{file}", net_folder())).is_ok_and(|names| !names.is_empty());
        let mut backends = if has_nftables { in_nftables()? } else { Vec::new() };
        backends.extend(
            (has_legacy("ip_tables_names") || has_legacy("ip6_tables_names")).then_some(Backend::IptablesLegacy),
        );
        backends.sort_by_key(ToString::to_string);
        backends.dedup();
        Ok(backends)
    };
    view.netns.enter(read).map_or_else(Fact::Unreadable, |result| Fact::from_io("the firewall's tables", result))
}

fn in_nftables() -> io::Result<Vec<Backend>> {
    let socket = netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_NETFILTER)?;
    let all_tables = NfTablesMessage::GetTable(TableMessage { attributes: Vec::new() });
    let request = NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0), all_tables);
    let mut backends = Vec::new();
    netlink::ask(&socket, request, Scope::Dump(&[]), |reply| {
        if let NetfilterMessageInner::NfTables(NfTablesMessage::NewTable(table)) = reply.inner {
            let has_its_name = |attribute: &_| matches!(attribute, TableAttribute::Name(name) if IPTABLES_TABLES.contains(&name.as_str()));
            let is_iptables = matches!(reply.header.family, NetfilterProtoFamily::IPv4 | NetfilterProtoFamily::IPv6)
                && table.attributes.iter().any(has_its_name);
            backends.push(if is_iptables { Backend::IptablesNft } else { Backend::Nftables });
        }
        Ok(())
    })?;
    Ok(backends)
}
