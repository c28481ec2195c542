//! Where on the way the lost queries ended.

use std::collections::{BTreeMap, BTreeSet};

use node53_facts::{End, Link, Network};

use super::{Parties, Row, Sample, Spell};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    QueryOnNode,
    ReplyOnNode,
    /// A server on this node was handed it.
    AtServer,
    LeftNode,
    /// The data plane hides the rest of the way, or nothing was watched.
    Unknown,
}

impl Place {
    pub fn is_on_node(self) -> bool {
        matches!(self, Self::QueryOnNode | Self::ReplyOnNode)
    }
}

/// The place of most of a spell's losses.
pub struct Ending<'a> {
    pub place: Place,
    /// How many ended there, of how many that were watched.
    pub lost: (u64, u64),
    /// The links that saw them last.
    pub last: BTreeSet<u32>,
    /// Those that answered queries go on to.
    pub next: BTreeSet<u32>,
    /// The stream that lost most there.
    pub example: Option<(Row<'a>, Option<End>)>,
}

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

    pub fn place(&self, row: &Row, end: End) -> Place {
        let server = row.destination().map(|server| server.ip());
        let link = self
            .network
            .and_then(|network| network.link_at(end.at.link));
        match end.at.outgoing {
            _ if end.is_reply => Place::ReplyOnNode,
            false if server.is_some_and(|server| self.parties.is_node(server)) => Place::AtServer,
            false if self.hidden_after.contains(&end.at.link) => Place::Unknown,
            false => Place::QueryOnNode,
            true if link.is_some_and(Link::is_bridge) => Place::QueryOnNode,
            true if server.is_some_and(|server| self.parties.pod(server).is_some()) => {
                Place::AtServer
            }
            true => Place::LeftNode,
        }
    }

    pub fn lost_on_node(&self, row: &Row) -> u64 {
        row.tally
            .ends
            .iter()
            .filter(|(end, _)| self.place(row, *end).is_on_node())
            .map(|(_, count)| count)
            .sum()
    }

    /// A spell of probes is placed by those of them that were also watched.
    pub fn ending(&self, spell: &Spell<'a>) -> Ending<'a> {
        let is_of_spell = |row: &&Row| {
            let window = &self.watched.windows[row.window];
            row.hop == spell.hop
                && spell.names.is_none_or(|names| row.stream.names == names)
                && (spell.server.is_none() || row.stream.server == spell.server)
                && spell.since().duration_since(window.started_at) < window.duration
        };
        let rows: Vec<&Row> = self.watched.believed.iter().filter(is_of_spell).collect();
        let ends = || {
            rows.iter().flat_map(|&row| {
                row.tally
                    .ends
                    .iter()
                    .map(move |&(end, count)| (row, end, count))
            })
        };
        let mut places: BTreeMap<Place, u64> = BTreeMap::new();
        ends().for_each(|(row, end, count)| {
            *places.entry(self.place(row, end)).or_default() += count
        });
        let all = places.values().sum();
        let (place, lost) = places
            .into_iter()
            .rev()
            .max_by_key(|&(_, lost)| lost)
            .unwrap_or((Place::Unknown, 0));
        let there = || ends().filter(|&(row, end, _)| self.place(row, end) == place);
        let ways: BTreeSet<_> = there()
            .map(|(row, ..)| (row.stream.asked, row.stream.server))
            .collect();
        let goes_that_way = |row: &&&Row| {
            ways.contains(&(row.stream.asked, row.stream.server))
                || ways.contains(&(row.stream.asked, None))
        };
        let next = match place {
            Place::ReplyOnNode => there()
                .filter_map(|(row, ..)| Some(row.tally.entry?.link))
                .collect(),
            _ => rows
                .iter()
                .filter(goes_that_way)
                .filter_map(|row| Some(row.tally.exit?.link))
                .collect(),
        };
        let unwatched = || {
            spell
                .rows
                .iter()
                .max_by_key(|(_, count)| count.hits)
                .map(|(row, _)| (*row, None))
        };
        Ending {
            place,
            lost: (lost, all),
            last: there().map(|(_, end, _)| end.at.link).collect(),
            next,
            example: there()
                .max_by_key(|&(.., count)| count)
                .map(|(row, end, _)| (*row, Some(end)))
                .or_else(unwatched),
        }
    }
}
