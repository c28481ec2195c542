//! When the firewall's rules and conntrack's table are listed, and the data plane is asked.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use node53_facts::{DataPlaneState, DnsFlow, Fact, Hop, NextBoot, Peer, Rules};

use crate::pacing::rate_limit::Allowance;

/// With the next rounds, this keeps the rule that the Node names less than a minute old.
const RULES_LIFETIME: Duration = Duration::from_secs(35);
const INBOUND_LIFETIME: Duration = Duration::from_secs(60);
const PLAIN_BOOT_LIFETIME: Duration = Duration::from_secs(300);
const DATA_PLANE_LIFETIME: Duration = Duration::from_secs(20);
const FLOWS_AFTER_FAILURE: Duration = Duration::from_secs(60);
const FLOWS_OTHERWISE: Duration = Duration::from_secs(3600);

/// The last listing of the firewall's rules, and the rate limit on listing them again.
pub struct RuleDumps {
    allowance: Allowance,
    /// With the hops that had losses then.
    last: Option<(Instant, Vec<Hop>, Fact<Arc<Rules>>)>,
}

impl Default for RuleDumps {
    fn default() -> Self {
        Self {
            allowance: Allowance::per_minute(3),
            last: None,
        }
    }
}

impl RuleDumps {
    /// The rules to use for losses on these hops, or `None` if they are to be listed now.
    pub fn kept(&mut self, hops: &[Hop], now: Instant) -> Option<Fact<Arc<Rules>>> {
        // Old rules would say nothing about the next fault.
        self.last.take_if(|_| hops.is_empty());
        let is_current = self.last.as_ref().is_some_and(|(at, before, _)| {
            now.duration_since(*at) < RULES_LIFETIME && hops.iter().all(|hop| before.contains(hop))
        });
        if hops.is_empty() || is_current || self.allowance.take(1, now) == 0 {
            return Some(
                self.last
                    .as_ref()
                    .map(|(.., rules)| rules.clone())
                    .unwrap_or_default(),
            );
        }
        // Freed first, so that two rulesets are never held at once.
        self.last = None;
        None
    }

    pub fn record(&mut self, hops: Vec<Hop>, rules: Fact<Arc<Rules>>, now: Instant) {
        self.last = Some((now, hops, rules));
    }
}

/// The last listing of the other nodes, and of the rules that their queries meet here.
/// No probe fails for those, so they are read once a minute.
#[derive(Default)]
pub struct InboundDumps {
    peers: Option<(Instant, Fact<Vec<Peer>>)>,
    rules: Option<(Instant, Fact<Arc<Rules>>)>,
}

fn current<T: Clone>(last: &Option<(Instant, T)>, now: Instant) -> Option<T> {
    last.as_ref()
        .filter(|(at, _)| now.duration_since(*at) < INBOUND_LIFETIME)
        .map(|(_, kept)| kept.clone())
}

impl InboundDumps {
    pub fn kept_peers(&self, now: Instant) -> Option<Fact<Vec<Peer>>> {
        current(&self.peers, now)
    }

    pub fn record_peers(&mut self, peers: Fact<Vec<Peer>>, now: Instant) {
        self.peers = Some((now, peers));
    }

    pub fn kept_rules(&self, now: Instant) -> Option<Fact<Arc<Rules>>> {
        current(&self.rules, now)
    }

    pub fn record_rules(&mut self, rules: Fact<Arc<Rules>>, now: Instant) {
        self.rules = Some((now, rules));
    }
}

/// The last reading of the next boot's files. Nothing in them is urgent.
#[derive(Default)]
pub struct NextBootReads {
    last: Option<(Instant, Fact<NextBoot>)>,
}

impl NextBootReads {
    /// `None` if they are to be read now. What could raise a finding is read more often, so that
    /// its repair shows soon.
    pub fn kept(&self, now: Instant) -> Option<Fact<NextBoot>> {
        let (at, kept) = self.last.as_ref()?;
        let is_plain = kept
            .get()
            .is_some_and(|next| next.disabled_units.is_empty() && !next.loads_rules());
        let lifetime = if is_plain {
            PLAIN_BOOT_LIFETIME
        } else {
            INBOUND_LIFETIME
        };
        (now.duration_since(*at) < lifetime).then(|| kept.clone())
    }

    pub fn record(&mut self, next: Fact<NextBoot>, now: Instant) {
        self.last = Some((now, next));
    }
}

/// What the data plane said last. Its agent lists every Service in order to show one.
#[derive(Default)]
pub struct DataPlaneAnswers {
    last: Option<(Instant, Fact<DataPlaneState>)>,
}

impl DataPlaneAnswers {
    /// `None` if it is to be asked now.
    pub fn kept(&self, now: Instant) -> Option<Fact<DataPlaneState>> {
        let (at, state) = self.last.as_ref()?;
        (now.duration_since(*at) < DATA_PLANE_LIFETIME).then(|| state.clone())
    }

    pub fn record(&mut self, state: Fact<DataPlaneState>, now: Instant) {
        self.last = Some((now, state));
    }
}

/// The last listing of conntrack's DNS flows, kept until the next is due.
/// A stale entry hurts only the client that keeps its port, so no probe fails: it is also looked
/// for hourly.
#[derive(Default)]
pub struct FlowDumps {
    last: Option<(Instant, Fact<Vec<DnsFlow>>)>,
}

impl FlowDumps {
    pub fn kept(&self, has_loss: bool, now: Instant) -> Option<Fact<Vec<DnsFlow>>> {
        let (at, flows) = self.last.as_ref()?;
        let spacing = if has_loss || flows.has_items() {
            FLOWS_AFTER_FAILURE
        } else {
            FLOWS_OTHERWISE
        };
        (now.duration_since(*at) < spacing).then(|| flows.clone())
    }

    /// Marks each flow with whether the last listing had it too.
    pub fn record(&mut self, flows: Fact<Vec<DnsFlow>>, now: Instant) -> Fact<Vec<DnsFlow>> {
        let before = self
            .last
            .as_ref()
            .map(|(_, flows)| flows.list().unwrap_or_default());
        let mark = |flow: DnsFlow| DnsFlow {
            seen_before: before.map(|known| known.iter().any(|known| known.target == flow.target)),
            ..flow
        };
        let flows = flows.map(|flows| flows.into_iter().map(mark).collect());
        self.last = Some((now, flows.clone()));
        flows
    }
}
