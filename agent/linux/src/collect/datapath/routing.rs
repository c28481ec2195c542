//! The routing rules, and the kernel's own answer to where a packet goes.

use std::{io, net::IpAddr};

use ipnet::IpNet;
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    route::{RouteAttribute, RouteMessage, RouteType},
    rule::{self, RuleAttribute, RuleFlags, RuleMessage},
};
use node53_facts::{PolicyRule, RouteQuestion, Routed, RuleAction, Unreadable};

use super::Rtnetlink;
use crate::{
    collect::{netlink, netlink::Scope, network},
    view::Netns,
};

const RULE_LIMIT: usize = 2_000;

pub(super) fn policy_rules() -> io::Result<Vec<PolicyRule>> {
    let rules = Rtnetlink::list(
        RouteNetlinkMessage::GetRule(RuleMessage::default()),
        |reply| match reply {
            RouteNetlinkMessage::NewRule(message) => policy_rule(&message),
            _ => None,
        },
    )?;
    match rules.len() > RULE_LIMIT {
        true => Err(io::Error::other(format!(
            "there are more than the limit of {RULE_LIMIT}"
        ))),
        false => Ok(rules),
    }
}

fn policy_rule(
    RuleMessage {
        header, attributes, ..
    }: &RuleMessage,
) -> Option<PolicyRule> {
    let mut rule = PolicyRule {
        ipv6: [AddressFamily::Inet, AddressFamily::Inet6]
            .iter()
            .position(|own| *own == header.family)?
            == 1,
        inverted: header.flags.contains(RuleFlags::Invert),
        has_other_selector: header.tos != 0,
        ..PolicyRule::default()
    };
    let (mut table, mut goto, mut mark, mut mask) = (header.table.into(), 0, None, None);
    for attribute in attributes {
        match attribute {
            RuleAttribute::Priority(priority) => rule.priority = *priority,
            RuleAttribute::Source(address) => rule.from = IpNet::new(*address, header.src_len).ok(),
            RuleAttribute::Destination(address) => {
                rule.to = IpNet::new(*address, header.dst_len).ok()
            }
            RuleAttribute::Iifname(name) => rule.input = Some(name.clone()),
            RuleAttribute::FwMark(value) => mark = Some(*value),
            RuleAttribute::FwMask(value) => mask = Some(*value),
            RuleAttribute::IpProtocol(protocol) => rule.protocol = Some((*protocol).into()),
            RuleAttribute::SourcePortRange(range) => {
                rule.source_ports = Some((range.start, range.end))
            }
            RuleAttribute::DestinationPortRange(range) => {
                rule.destination_ports = Some((range.start, range.end))
            }
            RuleAttribute::SuppressPrefixLen(length) if *length != u32::MAX => {
                rule.suppress_prefix_length = Some(*length)
            }
            RuleAttribute::Table(id) => table = *id,
            RuleAttribute::Goto(priority) => goto = *priority,
            RuleAttribute::Oifname(_)
            | RuleAttribute::UidRange(_)
            | RuleAttribute::L3MDev(true)
            | RuleAttribute::TunId(_) => rule.has_other_selector = true,
            _ => {}
        }
    }
    rule.mark = mark
        .or(mask)
        .map(|_| (mark.unwrap_or_default(), mask.unwrap_or(u32::MAX)));
    rule.action = match header.action {
        rule::RuleAction::ToTable => RuleAction::Lookup(table),
        rule::RuleAction::Goto => RuleAction::Goto(goto),
        rule::RuleAction::Blackhole
        | rule::RuleAction::Unreachable
        | rule::RuleAction::Prohibit => {
            RuleAction::Discard(format!("{:?}", header.action).to_lowercase())
        }
        _ => RuleAction::Nop,
    };
    Some(rule)
}

/// As `ip route get` does. It sends nothing.
pub fn look_up(
    netns: &Netns,
    questions: &[RouteQuestion],
) -> Result<Vec<(RouteQuestion, Routed)>, Unreadable> {
    let ask_all = || {
        let socket = Rtnetlink::open()?;
        questions
            .iter()
            .map(|question| Ok((*question, ask(&socket, question)?)))
            .collect::<io::Result<_>>()
    };
    netns
        .enter(ask_all)?
        .map_err(|error| Unreadable::new("the kernel's route lookup", error))
}

fn ask(socket: &Rtnetlink, question: &RouteQuestion) -> io::Result<Routed> {
    let mut routed = Routed::Local;
    let asked = netlink::ask(
        &socket.0,
        RouteNetlinkMessage::GetRoute(request(question)),
        Scope::One,
        |reply| {
            if let RouteNetlinkMessage::NewRoute(message) = reply {
                routed = answer(&message);
            }
            Ok(())
        },
    );
    match asked {
        Err(error) => Ok(Routed::Refused(
            nix::errno::Errno::from_raw(error.raw_os_error().ok_or(error)?)
                .desc()
                .to_owned(),
        )),
        Ok(()) => Ok(routed),
    }
}

fn request(question: &RouteQuestion) -> RouteMessage {
    let (family, bits) = match question.destination {
        IpAddr::V4(_) => (AddressFamily::Inet, 32),
        IpAddr::V6(_) => (AddressFamily::Inet6, 128),
    };
    let mut message = RouteMessage::default();
    (
        message.header.address_family,
        message.header.destination_prefix_length,
    ) = (family, bits);
    message.attributes = vec![
        RouteAttribute::Destination(question.destination.into()),
        RouteAttribute::Mark(question.mark),
        RouteAttribute::IpProto(question.protocol.number()),
        RouteAttribute::Sport(question.source_port),
        RouteAttribute::Dport(question.destination_port),
    ];
    if let Some(source) = question.source {
        message.header.source_prefix_length = bits;
        message
            .attributes
            .push(RouteAttribute::Source(source.into()));
    }
    message
        .attributes
        .extend(question.input.map(RouteAttribute::Iif));
    message
}

fn answer(message: &RouteMessage) -> Routed {
    let source = message
        .attributes
        .iter()
        .find_map(|attribute| match attribute {
            RouteAttribute::PrefSource(address) => network::ip(address),
            _ => None,
        });
    match network::route(message).and_then(|route| Some((route.device?, route.gateway))) {
        Some((link, gateway)) => Routed::Via {
            link,
            gateway,
            source,
        },
        None if message.header.kind == RouteType::Local => Routed::Local,
        None => Routed::Refused(format!("{:?}", message.header.kind).to_lowercase()),
    }
}
