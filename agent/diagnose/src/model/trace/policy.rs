//! Which routing rule, and which route, decides a packet's way. The kernel's lookup gives only the
//! result.

use node53_facts::{Network, PolicyRule, Route, RouteQuestion, RuleAction};

/// The `ip rule`, and the route in its table, that decide where a packet goes.
#[derive(Clone, Copy)]
pub struct Decision<'a> {
    pub rule: &'a PolicyRule,
    /// `None` if the rule itself discards.
    pub route: Option<&'a Route>,
}

impl Decision<'_> {
    /// `None` if it discards.
    pub fn link(&self) -> Option<u32> {
        self.route?.device
    }
}

/// `None` if no table has a route.
pub fn decide<'a>(
    network: &'a Network,
    rules: &'a [PolicyRule],
    question: &RouteQuestion,
) -> Option<Decision<'a>> {
    let mut resumes_at = 0;
    for rule in rules
        .iter()
        .filter(|rule| rule.ipv6 == question.destination.is_ipv6())
    {
        if rule.priority < resumes_at
            || rule.has_other_selector
            || selects(network, rule, question) == rule.inverted
        {
            continue;
        }
        match rule.action {
            RuleAction::Discard(_) => return Some(Decision { rule, route: None }),
            RuleAction::Goto(priority) => resumes_at = priority,
            RuleAction::Lookup(table) => {
                let is_suppressed = |route: &Route| {
                    route.device.is_some()
                        && rule
                            .suppress_prefix_length
                            .is_some_and(|most| u32::from(route.destination.prefix_len()) <= most)
                };
                if let Some(route) = network
                    .route_in(table, question.destination)
                    .filter(|route| !is_suppressed(route))
                {
                    return Some(Decision {
                        rule,
                        route: Some(route),
                    });
                }
            }
            RuleAction::Nop => {}
        }
    }
    None
}

fn selects(network: &Network, rule: &PolicyRule, question: &RouteQuestion) -> bool {
    let input = question
        .input
        .and_then(|index| network.link_at(index))
        .map_or("lo", |link| &link.name);
    let has_port = |range: Option<(u16, u16)>, port| {
        range.is_none_or(|(low, high)| (low..=high).contains(&port))
    };
    rule.from.is_none_or(|range| {
        question
            .source
            .is_some_and(|source| range.contains(&source))
    }) && rule
        .to
        .is_none_or(|range| range.contains(&question.destination))
        && rule.input.as_ref().is_none_or(|name| name == input)
        && rule
            .mark
            .is_none_or(|(mark, mask)| (question.mark ^ mark) & mask == 0)
        && rule
            .protocol
            .is_none_or(|protocol| protocol == question.protocol.number())
        && has_port(rule.source_ports, question.source_port)
        && has_port(rule.destination_ports, question.destination_port)
}
