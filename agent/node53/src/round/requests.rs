//! Carries out what the plan of a round asks for.

use std::time::Instant;

use node53_diagnose::plan::round::{FULL_WAIT, Options, Pace, Reply, Request, Round};
use node53_facts::{Cluster, Facts, text::escaped};
use node53_linux::collect::{next_boot, rules::Depth};

use super::{Inspector, Located, collectors::on, wave, wave::Owners};
use crate::cluster::services;

impl Inspector {
    pub(super) async fn follow_plan(&mut self, located: &Located, facts: &mut Facts, pace: Pace) {
        let may_enter = Owners::of(facts).admit(located.view.netns.clone()).is_ok();
        let mut round = Round::new(Options {
            pace,
            selection: self.settings.selection.clone(),
            may_probe: may_enter && !self.settings.no_probes,
            must_measure: self.settings.observe.is_some(),
            has_measured: self.monitor.has_observed,
        });
        while let Some(request) = round.next(facts, &mut self.pacing, Instant::now()) {
            let reply = self.carry_out(request, located, facts).await;
            if let Err(error) = &reply {
                tracing::debug!(error = %escaped(error.to_string()), "a request failed");
            }
            round.record(reply);
        }
    }

    async fn carry_out(&mut self, request: Request, located: &Located, facts: &mut Facts) -> Reply {
        match request {
            Request::SendFirstWave(questions) => {
                return wave::send(&self.workers, located, facts, questions, None).await;
            }
            Request::SendConfirmations(questions) => {
                let watching = self.watching(facts).await;
                return self
                    .send_later_wave(located, facts, questions, watching)
                    .await;
            }
            Request::SendLookups(questions) => {
                return self.send_later_wave(located, facts, questions, None).await;
            }
            Request::SendSamples(questions) => {
                return Ok(self.sample(located, facts, questions, FULL_WAIT).await);
            }
            Request::ForgetStoppedPods => self.forget_stopped_pods(located, facts).await,

            Request::ReadLifecycles {
                units,
                unstarted_uids,
                with_control_plane,
            } => {
                self.read_lifecycles(located, facts, units, unstarted_uids, with_control_plane)
                    .await;
            }
            Request::ReadStatuses { namespaces, state } => {
                self.read_statuses(located, facts, (namespaces, state))
                    .await;
            }
            Request::ReadHealthSockets { pods, ports } => {
                self.read_health_sockets(located, facts, pods, ports).await;
            }
            Request::TestApiAccess(pod, server) => {
                self.test_api_access(located, facts, pod, server).await
            }
            Request::ReadWorkload(namespace) => {
                if let Some(api) = self.api.get() {
                    facts.cluster.workload_faults = self
                        .cluster
                        .workload_faults(api, &namespace, Instant::now())
                        .await;
                }
            }
            Request::ReadDnsPolicies(pods) => self.read_dns_policies(facts, &pods).await,
            Request::ReadLoggedErrors(names) => {
                self.read_logged_errors(located, facts, names).await
            }
            Request::ReadDomainRoutes => self.read_domain_routes(located, facts).await,
            Request::FindNewestService => {
                if let Some(api) = self.api.get() {
                    facts.cluster.newest_service = services::newest(api, facts.collected_at).await;
                }
            }
            Request::RereadCluster => {
                self.cluster.invalidate();
                facts.cluster = self.read_cluster(Some(located)).await;
            }
            Request::RereadEndpoints => {
                self.cluster.invalidate_endpoints();
                let newest_service = std::mem::take(&mut facts.cluster.newest_service);
                facts.cluster = Cluster {
                    newest_service,
                    ..self.read_cluster(Some(located)).await
                };
            }

            Request::ReadDatapath => self.read_datapath(located, facts).await,
            Request::AskDataPlane(name, question) => {
                facts.data_plane = self.ask_data_plane(located, name, question).await
            }
            Request::LookUpRoutes(routes) => self.look_up_routes(located, facts, routes).await?,
            Request::ReadPeers(peers) => facts.peers = self.peers(located, peers).await,
            Request::StartConntrackDump { services, dns_pod } => {
                self.start_conntrack_dump(located, services, dns_pod);
            }
            Request::FinishConntrackDump => facts.dns_flows = self.finish_conntrack_dump().await,

            Request::ReadNextBoot(units) => {
                let read = move |view: &_| next_boot::collect(view, units);
                facts.next_boot = on(&self.workers, &located.view, "the next boot's files", read)
                    .await
                    .flatten()
                    .into();
            }
            Request::DumpRules => facts.rules = self.rules(located, facts, Depth::Whole).await,
            Request::DumpFilters => facts.rules = self.rules(located, facts, Depth::Filters).await,
            Request::CountRules(question, candidates) => {
                self.count_rules(located, facts, question, candidates)
                    .await?;
            }
            Request::ReadRuleTotals(rules) => self.read_rule_totals(located, facts, rules).await?,

            Request::ReadPressure => self.read_pressure(located, facts).await,
            Request::UpdateTraffic => self.update_traffic(facts),
            Request::TakeWindows => self.take_windows(located, facts),
            Request::FollowUpTraffic {
                samples,
                is_in_doubt,
            } => {
                self.follow_up(located, facts, samples, is_in_doubt).await;
            }
            Request::MeasureTraffic(samples) => self.measure(located, facts, samples).await,
        }
        Ok(Vec::new())
    }
}
