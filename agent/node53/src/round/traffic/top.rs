//! `node53 top`: every query, for a given time or until it is stopped.

use std::{collections::VecDeque, ops::ControlFlow, time::Duration};

use node53_diagnose::{
    model::{Node, traffic::top::summarise},
    report::Top,
};
use node53_facts::Unreadable;
use node53_linux::capture::{
    queries,
    queries::{Counted, FrequentNames, Schedule},
};
use tokio::sync::mpsc;

use super::{Inspector, setup};
use crate::round::wave::Owners;

const LIVE_STEP: Duration = Duration::from_secs(1);
const LIVE_WINDOWS: usize = 10;
const NAMES_SHOWN: usize = 20;

impl Inspector {
    /// Shows `time` once; without one, the last ten seconds each second, until `show` breaks.
    pub async fn top(
        &mut self,
        time: Option<Duration>,
        mut show: impl FnMut(Top) -> ControlFlow<()>,
    ) -> Result<(), Unreadable> {
        let collected = self.begin().await;
        collected.facts.network.known()?;
        let view = collected
            .view()
            .ok_or_else(|| Unreadable::new("the node", "it is out of sight"))?;
        let netns = Owners::of(&collected.facts).admit(view.netns.clone())?;
        let (window, windows) = time.map_or((LIVE_STEP, usize::MAX), |time| (time, 1));
        let schedule = Schedule {
            window,
            windows,
            keeps_names: true,
        };
        let (setup, (sender, mut counted)) = (
            setup::of(&Node::new(&collected.facts)),
            mpsc::channel(LIVE_WINDOWS),
        );
        let watch = move || {
            let hand_over = |own| {
                sender
                    .blocking_send(own)
                    .map_or(ControlFlow::Break(()), ControlFlow::Continue)
            };
            queries::watch(&netns, (setup, schedule), || (), hand_over)
        };
        let watching = tokio::task::spawn_blocking(watch);
        let (mut known, mut recent) = (vec![collected.facts], VecDeque::<Counted>::new());
        for turn in 1.. {
            let Some(latest) = counted.recv().await else {
                break;
            };
            recent.push_back(latest);
            recent.drain(..recent.len().saturating_sub(LIVE_WINDOWS));
            if time.is_some() || turn % (LIVE_WINDOWS / 2) == 0 {
                known.insert(0, self.begin().await.facts);
                known.truncate(3);
            }
            let mut names = FrequentNames::default();
            recent.iter().for_each(|own| names.add(&own.names));
            let nodes: Vec<Node> = known.iter().map(Node::new).collect();
            if show(summarise(
                &nodes,
                recent.iter().map(|own| &own.window),
                names.most_asked(NAMES_SHOWN),
            ))
            .is_break()
            {
                return Ok(());
            }
        }
        watching.await.unwrap_or_else(|_| {
            Err(Unreadable::new(
                "the pods' queries",
                "the reader crashed, which is a bug in node53",
            ))
        })
    }
}
