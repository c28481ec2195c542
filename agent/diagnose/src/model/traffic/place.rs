//! Where on the way the lost queries ended.

use std::{cmp::Reverse, collections::BTreeSet};

use node53_facts::{End, Link, Network};

use super::{Episode, Parties, Row, Sample};
use crate::model::trace::Place;

/// Where a watched query can end, and whether as a reply. Of two that lose as many, the first is
/// reported.
const ENDS: [(Option<Place>, bool); 5] = [
    (Some(Place::OnNode), false),
    (Some(Place::OnNode), true),
    (Some(Place::AtServer), false),
    (Some(Place::LeftNode), false),
    (None, false),
];

/// The place of most of an episode's losses.
pub struct Ending<'a> {
    /// `None` if the data plane hides the rest of the way, or nothing was watched.
    pub place: Option<Place>,
    /// Whether it is the reply that was lost.
    pub is_reply: bool,
    /// How many ended there, of how many that were watched.
    pub lost: (u64, u64),
    /// The links that saw them last.
    pub last: BTreeSet<u32>,
    /// Those that answered queries go on to.
    pub next: BTreeSet<u32>,
    /// Whether the lost ones were bound for those links too, and not for a DNS pod that nothing
    /// was seen to reach.
    pub is_next_known: bool,
    /// The stream that lost most there.
    pub example: Option<(Row<'a>, Option<End>)>,
}

impl Ending<'_> {
    pub fn is_on_node(&self) -> bool {
        self.place == Some(Place::OnNode)
    }
}

/// The context for working out where lost queries ended, from the links that last saw them.
pub struct Locator<'m, 'a> {
    parties: &'m Parties<'a>,
    network: Option<&'a Network>,
    watched: &'m Sample<'a>,
    /// The links on which answered queries came in and were not seen again.
    hidden_after: BTreeSet<u32>,
}

impl<'m, 'a> Locator<'m, 'a> {
    pub fn new(
        parties: &'m Parties<'a>,
        network: Option<&'a Network>,
        watched: &'m Sample<'a>,
    ) -> Self {
        let to_others = watched.rows.iter().filter(|row| {
            row.destination()
                .is_some_and(|own| !parties.is_node(own.ip()))
        });
        let hidden_after = to_others
            .filter_map(|row| row.tally.exit)
            .filter(|exit| !exit.outgoing)
            .map(|exit| exit.link);
        Self {
            parties,
            network,
            watched,
            hidden_after: hidden_after.collect(),
        }
    }

    fn place(&self, row: &Row, end: End) -> Option<Place> {
        let server = row.destination().map(|server| server.ip());
        let link = self
            .network
            .and_then(|network| network.link_at(end.at.link));
        Some(match end.at.outgoing {
            _ if end.is_reply => Place::OnNode,
            false if server.is_some_and(|server| self.parties.is_node(server)) => Place::AtServer,
            false if self.hidden_after.contains(&end.at.link) => return None,
            false => Place::OnNode,
            true if link.is_some_and(Link::is_bridge) => Place::OnNode,
            true if server.is_some_and(|server| self.parties.pod(server).is_some()) => {
                Place::AtServer
            }
            true => Place::LeftNode,
        })
    }

    pub fn lost_on_node(&self, row: &Row) -> u64 {
        row.tally
            .ends
            .iter()
            .filter(|(end, _)| self.place(row, *end) == Some(Place::OnNode))
            .map(|(_, count)| count)
            .sum()
    }

    /// An episode of probes is placed by those of them that were also watched.
    pub fn ending(&self, episode: &Episode<'a>) -> Ending<'a> {
        let clients: BTreeSet<_> = episode
            .rows
            .iter()
            .map(|(row, _)| row.stream.client)
            .collect();
        let is_of_episode = |row: &&Row| {
            let window = &self.watched.windows[row.window];
            row.hop == episode.hop
                && (episode.is_of_probes || clients.contains(&row.stream.client))
                && row.is_for(episode.names)
                && (episode.server.is_none() || row.stream.server == episode.server)
                && episode.since().duration_since(window.started_at) < window.duration
        };
        let rows: Vec<&Row> = self.watched.believed.iter().filter(is_of_episode).collect();
        let ends = || {
            rows.iter().flat_map(|&row| {
                row.tally
                    .ends
                    .iter()
                    .map(move |&(end, count)| (row, end, count))
            })
        };
        let ends_at =
            |at| ends().filter(move |&(row, end, _)| (self.place(row, end), end.is_reply) == at);
        let ((place, is_reply), lost) = ENDS
            .into_iter()
            .map(|at| (at, ends_at(at).map(|(.., count)| count).sum()))
            .filter(|&(_, lost)| lost > 0)
            .min_by_key(|&(_, lost)| Reverse(lost))
            .unwrap_or_default();
        let there = || ends_at((place, is_reply));
        let ways: BTreeSet<_> = there()
            .map(|(row, ..)| (row.stream.asked, row.stream.server))
            .collect();
        let goes_that_way = |row: &&&Row| {
            ways.contains(&(row.stream.asked, row.stream.server))
                || ways.contains(&(row.stream.asked, None))
        };
        let next = match is_reply {
            true => there()
                .filter_map(|(row, ..)| Some(row.tally.entry?.link))
                .collect(),
            false => rows
                .iter()
                .filter(goes_that_way)
                .filter_map(|row| Some(row.tally.exit?.link))
                .collect(),
        };
        let reached: BTreeSet<_> = rows
            .iter()
            .filter_map(|row| Some(row.stream.server?.ip()))
            .collect();
        let is_next_known = is_reply
            || ways
                .iter()
                .filter_map(|&(asked, server)| asked.filter(|_| server.is_none()))
                .flat_map(|asked| self.parties.behind(asked.ip()))
                .all(|endpoint| reached.contains(&endpoint));
        let unwatched = || {
            episode
                .rows
                .iter()
                .max_by_key(|(_, count)| count.hits)
                .map(|(row, _)| (*row, None))
        };
        Ending {
            place,
            is_reply,
            lost: (lost, ends().map(|(.., count)| count).sum()),
            last: there().map(|(_, end, _)| end.at.link).collect(),
            next,
            is_next_known,
            example: there()
                .max_by_key(|&(.., count)| count)
                .map(|(row, end, _)| (*row, Some(end)))
                .or_else(unwatched),
        }
    }
}
