//! Sends the waves after the first, and drops the probes of pods that have stopped.

use std::time::Duration;

use jiff::Timestamp;
use node53_diagnose::plan::round::{Reply, later_wait};
use node53_facts::{Fact, Facts, Question};
use node53_linux::collect;

use super::{Inspector, Located, collectors::on, watched::Watching, wave};

impl Inspector {
    pub(super) async fn send_later_wave(
        &self,
        located: &Located,
        facts: &Facts,
        questions: Vec<Question>,
        watching: Option<Watching>,
    ) -> Reply {
        let wait = later_wait(facts, Timestamp::now(), collect::load::is_starved);
        wave::send(
            &self.workers,
            located,
            facts,
            waiting(questions, wait),
            watching,
        )
        .await
    }

    pub(super) async fn forget_stopped_pods(&mut self, located: &Located, facts: &mut Facts) {
        let pods = wave::pods_asking(facts, facts.probes.iter().map(|probe| &probe.question));
        let (socket, asked) = (located.runtime.socket.clone(), pods.len());
        let running = on(
            &self.workers,
            &located.view,
            "the pods that probed",
            move |view| {
                collect::pods::networks(view, &socket, &pods)
                    .map(|networks| networks.into_keys().collect::<Vec<_>>())
            },
        );
        if let (Ok(Fact::Read(running)), Fact::Read(probes)) = (running.await, &mut facts.probes) {
            probes.retain(|probe| {
                probe
                    .question
                    .pod_uid
                    .as_ref()
                    .is_none_or(|uid| running.contains(uid))
            });
            self.lost_a_pod = running.len() < asked;
        }
    }
}

pub(super) fn waiting(questions: Vec<Question>, deadline: Duration) -> Vec<(Question, Duration)> {
    questions
        .into_iter()
        .map(|question| (question, deadline))
        .collect()
}
