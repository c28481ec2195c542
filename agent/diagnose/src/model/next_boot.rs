//! The node's facts with the rules that a boot or a reload of firewalld would leave.

use std::sync::Arc;

use ipnet::IpNet;
use node53_facts::{Backend, Fact, Facts, RuleFile, Rules, known::footprints::NetworkPart};
use node53_netfilter::{Hit, Hook};

use super::{Model, NeededFlow};

impl<'a> Model<'a> {
    /// The flows that no rule stops now, while cluster DNS works or has yet to be set up.
    pub fn flows_at_stake(&self) -> Vec<NeededFlow<'a>> {
        if self.path.resolves() != Some(true) && !self.is_about_to_join() {
            return Vec::new();
        }
        let mut flows = self.needed_flows();
        flows.retain(|flow| self.rule_against(flow).is_none());
        flows
    }

    /// With that file's rules alone.
    pub fn after_loading(&self, file: &RuleFile) -> Facts {
        self.with_rules(Rules {
            dumps: vec![file.dump.clone()],
            ..Rules::default()
        })
    }

    /// Without firewalld's rules for what its permanent configuration does not name. `None` if it
    /// names all.
    pub fn after_firewalld_reloads(&self) -> Option<Facts> {
        let permanent = self.facts.next_boot.get()?.firewalld.get()?;
        let mut dumps = self.facts.rules.get()?.dumps.iter();
        let mut dump = dumps
            .find(|dump| dump.text.starts_with("table inet firewalld "))?
            .clone();
        let lines = dump.text.split_inclusive('\n');
        let lasting: String = lines
            .filter(|rule| !self.is_runtime_only(rule, permanent))
            .collect();
        let has_changed = lasting.len() < dump.text.len();
        dump.text = lasting;
        has_changed.then(|| {
            self.with_rules(Rules {
                dumps: vec![dump],
                ..Rules::default()
            })
        })
    }

    fn with_rules(&self, rules: Rules) -> Facts {
        Facts {
            rules: Fact::Read(Arc::new(rules)),
            ..self.facts.clone()
        }
    }

    /// NetworkManager and Docker put their own links back in their zones.
    fn is_runtime_only(&self, rule: &str, permanent: &[String]) -> bool {
        let words: Vec<&str> = rule.split_whitespace().collect();
        words.windows(2).any(|pair| {
            let value = pair[1].trim_matches('"');
            let mut named = permanent.iter();
            match pair[0] {
                "saddr" | "daddr" => range_of(value).is_some_and(|range| {
                    self.is_about_pods(range) && !named.any(|own| range_of(own) == Some(range))
                }),
                "iifname" | "oifname" => {
                    self.is_for_pods(value) && !named.any(|own| own.replace('+', "*") == value)
                }
                "dport" => value
                    .parse()
                    .is_ok_and(|port| !named.any(|own| holds_port(own, port))),
                _ => false,
            }
        })
    }

    /// The nodes' range counts too, since a tunnel's packets come from it.
    fn is_about_pods(&self, range: IpNet) -> bool {
        let own = self
            .links()
            .flat_map(|link| &link.addresses)
            .map(IpNet::addr);
        let of_pods = self.networked_pods().flat_map(|pod| pod.addresses.clone());
        own.chain(of_pods).any(|address| range.contains(&address))
    }

    fn is_for_pods(&self, link_name: &str) -> bool {
        let mut addresses = self.networked_pods().flat_map(|pod| &pod.addresses);
        link_name.ends_with('*')
            || self
                .owner_of(&NetworkPart::Link(link_name.to_owned()))
                .is_some()
            || addresses.any(|&own| self.link_to(own).is_some_and(|link| link.name == link_name))
    }

    /// Whether a rule of a file would still stop the flow once Kubernetes has added its own. An
    /// accept in one nftables table does nothing for another, and iptables has just the one.
    pub fn outlasts_cluster_rules(&self, hit: &Hit, flow: &NeededFlow<'a>) -> bool {
        if hit.dump.backend == Backend::Nftables {
            return true;
        } else if is_forward_policy(hit) && self.cni_accepts_forwarding() != Some(false) {
            return false;
        }
        let Some(firewall) = &self.firewall else {
            return false;
        };
        let walks = flow.packets.iter().map(|&packet| firewall.walk(packet));
        let mut accepts: Vec<Hit> = walks.flat_map(|walk| walk.accepted_by).collect();
        accepts.retain(|own| (own.hook, own.table) == (hit.hook, hit.table));
        let is_let_in = accepts.iter().any(|own| self.is_clusters_rule(own));
        let line = hit
            .rule
            .map_or(format!(":{} DROP", hit.chain), |(_, rule)| rule.to_owned());
        if firewall
            .rules
            .dumps
            .iter()
            .any(|dump| dump.text.contains(&line))
        {
            // It is loaded already, so what matters is who has let the flow past it.
            !accepts.is_empty() && !is_let_in
        } else {
            hit.rule.is_some() || !is_let_in
        }
    }

    /// Whether the CNI lets pods past iptables' FORWARD policy; `None` until one is chosen.
    pub fn cni_accepts_forwarding(&self) -> Option<bool> {
        let is_bundled = self.facts.distribution().layout().runtime.is_some();
        if is_bundled || self.owner_of(&NetworkPart::PodNetwork).is_some() {
            return Some(true);
        }
        let mut plugins = self.cni.as_ref()?.network.plugins.iter();
        Some(plugins.any(|plugin| plugin.kind == "firewall"))
    }
}

/// The one that Docker and ufw set to DROP.
pub fn is_forward_policy(hit: &Hit) -> bool {
    hit.dump.backend != Backend::Nftables && hit.hook == Hook::Forward && hit.rule.is_none()
}

fn range_of(text: &str) -> Option<IpNet> {
    let range = text
        .parse()
        .or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from));
    range.ok().map(|range| range.trunc())
}

fn holds_port(ports: &str, port: u16) -> bool {
    let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
    matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&port))
}
