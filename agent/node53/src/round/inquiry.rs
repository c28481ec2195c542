//! What is asked of the kernel about a lost probe.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use node53_diagnose::model::{Model, trace};
use node53_facts::{ANY_MAC, Fact, Facts, Rules, Unreadable};
use node53_linux::{capture::drops::KernelLayout, collect, collect::rule_counters};

use super::{Inspector, Located, collectors::on, watched::Watching, wave};

const HELPER_DEADLINE: Duration = Duration::from_secs(1);
/// A tunnel's own route depends on the route into the tunnel, and its reply's on that.
const LOOKUP_STEPS: usize = 4;
/// Above this, reading the rules once more costs too much.
const RECOUNTED_BYTES: usize = 1 << 20;
/// A rule on this node stops a packet at once.
const RECOUNT_WAIT: Duration = Duration::from_millis(100);
const RECOUNT_PROBES: usize = 4;

impl Inspector {
    /// `None` if capturing is switched off.
    pub(super) async fn watching(&mut self, facts: &Facts) -> Option<Watching> {
        if self.settings.no_capture {
            return None;
        }
        if self.kernel_layout.known().is_err() {
            let read = || KernelLayout::from_helper(Instant::now() + HELPER_DEADLINE).map(Arc::new);
            let read = self
                .workers
                .run_within(HELPER_DEADLINE, "the kernel's drop reasons", read);
            self.kernel_layout = read.await.unwrap_or_else(Fact::Unreadable);
        }
        let links = facts
            .network
            .get()
            .into_iter()
            .flat_map(|network| &network.links);
        Some(Watching {
            layout: self.kernel_layout.clone(),
            tunnel_ports: links.filter_map(|link| link.tunnel_port).collect(),
        })
    }

    pub(super) async fn read_datapath(&self, located: &Located, facts: &mut Facts) {
        let Some(network) = facts.network.get().cloned() else {
            return;
        };
        let lost = facts
            .probes
            .items()
            .iter()
            .filter(|probe| probe.confirms)
            .map(|probe| &probe.question);
        let (pods, owners) = (
            wave::pods_at_both_ends(facts, lost),
            wave::Owners::of(facts),
        );
        let socket = located.runtime.socket.clone();
        let read = on(
            &self.workers,
            &located.view,
            "the way of the lost probes",
            move |view| {
                let networks = wave::networks(view, &socket, &pods, &owners)?;
                collect::datapath::collect(view, &network, &wave::own_networks(&pods, &networks))
            },
        );
        facts.datapath = read.await.flatten().into();
        for _ in 0..LOOKUP_STEPS {
            let questions = trace::open_route_questions(&Model::new(facts));
            let Fact::Read(datapath) = &mut facts.datapath else {
                return;
            };
            if questions.is_empty() {
                break;
            }
            let ask = on(
                &self.workers,
                &located.view,
                "the kernel's route lookup",
                move |view| collect::datapath::look_up(&view.netns, &questions),
            );
            match ask.await.flatten() {
                Ok(answers) => datapath.lookups.extend(answers),
                Err(error) => return datapath.unread.push(error),
            }
        }
        // A large cluster has thousands, and a snapshot needs a few.
        let needed = trace::next_hops(&Model::new(facts));
        if let Fact::Read(datapath) = &mut facts.datapath {
            datapath
                .neighbors
                .retain(|neighbor| needed.contains(&neighbor.address));
            let is_needed = |mac: &String| {
                datapath
                    .neighbors
                    .iter()
                    .any(|neighbor| neighbor.mac.as_ref() == Some(mac))
            };
            datapath.fdb.retain(|entry| {
                entry.remote.is_none() || entry.mac == ANY_MAC || is_needed(&entry.mac)
            });
        }
    }

    /// Where the walk is left with candidates, sends the probe again to see whose counter moves.
    pub(super) async fn count_candidates(
        &self,
        located: &Located,
        facts: &Facts,
        rules: &mut Rules,
    ) -> Result<(), Unreadable> {
        let was_lost = facts.probes.items().iter().any(|probe| probe.confirms);
        if !was_lost
            || rules
                .dumps
                .iter()
                .map(|dump| dump.text.len())
                .sum::<usize>()
                > RECOUNTED_BYTES
        {
            return Ok(());
        }
        let with_rules = Facts {
            rules: Fact::Read(Arc::new(rules.clone())),
            ..facts.clone()
        };
        let Some((question, candidates)) = Model::new(&with_rules).undecided_rules() else {
            return Ok(());
        };
        let read = |candidates: Vec<_>| {
            on(
                &self.workers,
                &located.view,
                "the rules' counters",
                move |view| rule_counters::read(view, &candidates),
            )
        };
        let before = read(candidates.clone()).await?;
        wave::send(
            &self.workers,
            located,
            facts,
            vec![(question.clone(), RECOUNT_WAIT); RECOUNT_PROBES],
            None,
        )
        .await?;
        let after = read(candidates.clone()).await?;
        rules.counted_for = Some(question);
        let counted = candidates.into_iter().zip(before.into_iter().zip(after));
        rules.counted = counted
            .filter_map(|(rule, (before, after))| Some((rule, after?.checked_sub(before?)?)))
            .collect();
        Ok(())
    }
}
