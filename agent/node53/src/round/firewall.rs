//! Lists the firewall's rules, and reads their counters.

use std::{net::IpAddr, sync::Arc, time::Duration};

use node53_diagnose::model::path::succeeded;
use node53_facts::{Fact, Facts, Question, RulePlace, Rules, Unreadable};
use node53_linux::{
    collect,
    collect::{rule_counters, rules::Depth},
    view::READ_DEADLINE,
};

use super::{Inspector, Located, collectors::on, wave};

/// A rule on this node stops a packet at once.
const RECOUNT_WAIT: Duration = Duration::from_millis(100);
const RECOUNT_PROBES: usize = 4;

impl Inspector {
    pub(super) async fn rules(
        &self,
        located: &Located,
        facts: &Facts,
        depth: Depth,
    ) -> Fact<Arc<Rules>> {
        let Some(network) = facts.network.get().cloned() else {
            return Fact::NotCollected;
        };
        let probes = facts.probes.list().unwrap_or_default();
        let targets: Vec<IpAddr> = probes
            .iter()
            .map(|probe| probe.question.target.ip())
            .collect();
        let lost = probes
            .iter()
            .filter(|probe| !succeeded(probe) && !probe.carried_over);
        let mut listed_for: Vec<Question> = lost.map(|probe| probe.question.clone()).collect();
        listed_for.dedup();
        let view = located.view.clone();
        let dump = move || Rules {
            listed_for,
            ..collect::rules::collect(&view, &view.netns, &network, &targets, depth)
        };
        let deadline = collect::rules::DEADLINE + READ_DEADLINE;
        let rules = self
            .workers
            .run_within(deadline, "the firewall's rules", dump);
        rules.await.map(Arc::new).into()
    }

    pub(super) async fn count_rules(
        &self,
        located: &Located,
        facts: &mut Facts,
        question: Question,
        candidates: Vec<RulePlace>,
    ) -> Result<(), Unreadable> {
        let before = self.counters(located, candidates.clone()).await?;
        let questions = vec![(question.clone(), RECOUNT_WAIT); RECOUNT_PROBES];
        wave::send(&self.workers, located, facts, questions, None).await?;
        let after = self.counters(located, candidates.clone()).await?;
        if let Fact::Read(rules) = &mut facts.rules {
            let rules = Arc::make_mut(rules);
            rules.counted_for = Some(question);
            let counted = candidates.into_iter().zip(before.into_iter().zip(after));
            rules.counted = counted
                .filter_map(|(rule, (before, after))| Some((rule, after?.checked_sub(before?)?)))
                .collect();
        }
        Ok(())
    }

    pub(super) async fn read_rule_totals(
        &self,
        located: &Located,
        facts: &mut Facts,
        suspects: Vec<RulePlace>,
    ) -> Result<(), Unreadable> {
        let totals = self.counters(located, suspects.clone()).await?;
        if let Fact::Read(rules) = &mut facts.rules {
            let totals = suspects.into_iter().zip(totals);
            Arc::make_mut(rules).totals = totals
                .filter_map(|(rule, total)| Some((rule, total?)))
                .collect();
        }
        Ok(())
    }

    async fn counters(
        &self,
        located: &Located,
        rules: Vec<RulePlace>,
    ) -> Result<Vec<Option<u64>>, Unreadable> {
        let read = move |view: &_| rule_counters::read(view, &rules);
        on(&self.workers, &located.view, "the rules' counters", read).await
    }
}
