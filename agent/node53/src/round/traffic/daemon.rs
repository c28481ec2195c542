//! The daemon's way: a capture that goes on between rounds, each of which takes in its windows.

use std::time::Duration;

use node53_diagnose::model::{Node, traffic::Parties};
use node53_facts::{Fact, Facts, Question, Unreadable};
use node53_linux::capture::queries::{Capture, Counted, WAIT};

use super::{Inspector, Located, setup};
use crate::round::wave::Owners;

/// A finding takes three windows, and should not take much longer than a round.
const WINDOWS_PER_ROUND: u32 = 3;
const SHORTEST_ROUND: Duration = Duration::from_millis(100);
const LONGEST_ROUND: Duration = Duration::from_secs(60);

impl Inspector {
    pub(in crate::round) fn take_windows(&mut self, located: &Located, facts: &mut Facts) {
        let node = Node::new(facts);
        let windows = match self.settings.no_capture {
            true => Fact::NotCollected,
            false => self.keep_capturing(located, &node).into(),
        };
        let history = &mut self.monitor.history;
        history.add_counted(windows, &Parties::of(&node), facts.collected_at);
        history.forget_old(facts.collected_at, self.monitor.is_in_doubt);
        self.copy_traffic(facts);
    }

    /// A capture that has failed, or is in a network that the node has left, is replaced.
    fn keep_capturing(
        &mut self,
        located: &Located,
        node: &Node,
    ) -> Result<Vec<Counted>, Unreadable> {
        let running = self.monitor.capture.take();
        let netns = Owners::of(node.facts).admit(located.view.netns.clone())?;
        let mut windows = Ok(Vec::new());
        if let Some(capture) = running.filter(|capture| capture.is_in(&netns)) {
            windows = capture.take_windows();
            if windows.is_ok() {
                capture.learn(setup::of(node));
                self.monitor.capture = Some(capture);
                return windows;
            }
        }
        let window =
            self.settings.interval.clamp(SHORTEST_ROUND, LONGEST_ROUND) / WINDOWS_PER_ROUND;
        let capture = Capture::start(netns, setup::of(node), window, self.settings.capture_budget);
        self.monitor.capture = Some(capture?);
        windows
    }

    pub(in crate::round) async fn follow_up(
        &mut self,
        located: &Located,
        facts: &mut Facts,
        samples: Vec<Question>,
        is_in_doubt: bool,
    ) {
        self.monitor.is_in_doubt = is_in_doubt;
        self.sample(located, facts, samples, WAIT).await;
        self.copy_traffic(facts);
    }
}
