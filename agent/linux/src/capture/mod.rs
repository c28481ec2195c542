//! Packets watched: our own probes, on every link of the node and of the pods at both ends.
//! `queries` has the pods'.

mod classic;
pub mod drops;
mod filter;
mod jumps;
pub mod packet;
pub mod queries;
mod tap;
mod token;

use std::{collections::BTreeMap, io, net::SocketAddr, thread};

use node53_facts::{Fact, Headers, KernelDrop, Probe, Role, Sighting, Trace, Unreadable};

pub use self::token::Tokens;
use self::{
    drops::{DropReader, KernelLayout},
    packet::{Dissected, dissect},
    tap::Tap,
};
use crate::view::Netns;

/// Of the node's links, for one probe. A bridge floods a frame for an unknown address to every
/// port.
const SIGHTINGS_KEPT: usize = 64;
const DROPS_KEPT: usize = 8;

/// A network to watch: a pod's, by its UID, or the node's.
pub type Site = (Option<String>, Netns);

/// The inode of each site's namespace, with its pod.
type Inodes = Vec<(u32, Option<String>)>;

/// Open sockets, and the kernel's drop reasons where it gives them. Nothing outlives it.
pub struct Watch {
    tokens: Tokens,
    tunnel_ports: Vec<u16>,
    taps: Vec<(Option<String>, Result<Tap, Unreadable>)>,
    drops: Fact<(DropReader, Inodes)>,
}

/// What the sockets and the kernel caught.
pub struct Caught {
    tokens: Tokens,
    sightings: Vec<(Dissected, Sighting)>,
    /// The sites whose socket did not open, or lost packets.
    blind: Vec<(Option<String>, Unreadable)>,
    drops: Fact<Vec<(Dissected, KernelDrop)>>,
}

fn unwatched(error: io::Error) -> Unreadable {
    Unreadable::new("a packet socket", error)
}

impl Watch {
    /// `tunnel_ports` are those of the node's own tunnels; the usual ones are added.
    pub fn start(
        sites: &[Site],
        tokens: Tokens,
        tunnel_ports: &[u16],
        layout: Fact<&KernelLayout>,
    ) -> Self {
        let tunnel_ports = packet::with_usual_ports(tunnel_ports);
        let program = filter::for_probes(tokens, &tunnel_ports);
        let open = |netns: &Netns| {
            netns
                .enter(|| Tap::open(&program).map_err(unwatched))
                .flatten()
        };
        let inodes: Inodes = sites
            .iter()
            .filter_map(|(uid, netns)| Some((netns.identity()?, uid.clone())))
            .collect();
        let drops = layout.and_then(|layout| {
            let namespaces: Vec<u32> = inodes.iter().map(|&(inode, _)| inode).collect();
            DropReader::attach(layout, &namespaces, tokens)
                .map(|reader| (reader, inodes))
                .into()
        });
        let taps = sites
            .iter()
            .map(|(uid, netns)| (uid.clone(), open(netns)))
            .collect();
        Self {
            tokens,
            tunnel_ports,
            taps,
            drops,
        }
    }

    pub fn finish(self) -> Caught {
        let Self {
            tokens,
            tunnel_ports,
            taps,
            drops,
        } = self;
        let ours = |bytes: &[u8]| dissect(bytes, tokens, &tunnel_ports);
        let drops = drops.and_then(|(reader, sites)| {
            Fact::from(reader.finish()).map(|records| {
                let placed = records.into_iter().filter_map(|record| {
                    let (packet, (_, uid)) = (
                        ours(&record.bytes)?,
                        sites.iter().find(|site| site.0 == record.netns)?,
                    );
                    let (reason, link, mark) = (record.reason, record.link, record.mark);
                    let dropped = KernelDrop {
                        reason,
                        pod_uid: uid.clone(),
                        link,
                        mark,
                        packet: packet.headers,
                    };
                    Some((packet, dropped))
                });
                placed.collect()
            })
        });
        let mut caught = Caught {
            tokens,
            sightings: Vec::new(),
            blind: Vec::new(),
            drops,
        };
        caught.drain(&taps, ours);
        // A late reply may cross the node while the sockets are read. Reading again completes what
        // was begun.
        let begun: Vec<(u16, Role)> = caught
            .sightings
            .iter()
            .map(|(packet, _)| (packet.token, packet.headers.role))
            .collect();
        caught.drain(&taps, |bytes| {
            ours(bytes).filter(|packet| begun.contains(&(packet.token, packet.headers.role)))
        });
        // Each close waits for the kernel's other processors, so they wait together.
        thread::scope(|scope| {
            for tap in taps {
                let _ = thread::Builder::new().spawn_scoped(scope, move || drop(tap));
            }
        });
        caught
    }
}

impl Caught {
    fn drain(
        &mut self,
        taps: &[(Option<String>, Result<Tap, Unreadable>)],
        ours: impl Fn(&[u8]) -> Option<Dissected>,
    ) {
        for (uid, tap) in taps {
            let mut frames = Vec::new();
            let tap = tap.as_ref().map_err(Clone::clone);
            if let Err(error) = tap.and_then(|tap| tap.drain(&mut frames).map_err(unwatched)) {
                self.blind.push((uid.clone(), error));
            }
            // A pod also sees the frames that a bridge floods, and discards them.
            self.sightings.extend(frames.iter().filter_map(|frame| {
                let packet =
                    ours(&frame.bytes).filter(|_| uid.is_none() || !frame.is_for_other_host)?;
                let (link, outgoing) = (frame.link, frame.outgoing);
                let sighting = Sighting {
                    pod_uid: uid.clone(),
                    link,
                    outgoing,
                    packet: packet.headers,
                };
                Some((packet, sighting))
            }));
        }
    }

    /// The trace of the probe that carried the token with this index.
    pub fn trace(&self, index: usize, probe: &Probe) -> Fact<Trace> {
        let trace = self.as_far_as_seen(index, probe);
        let is_on_its_way = |uid: &Option<String>| uid.is_none() || *uid == probe.question.pod_uid;
        match self.blind.iter().find(|(uid, _)| is_on_its_way(uid)) {
            // Packets that go round in a circle fill the socket, and their first laps tell it all.
            Some((_, error)) if trace.lap().is_none() => error.fact(),
            _ => Fact::Read(trace),
        }
    }

    fn as_far_as_seen(&self, index: usize, probe: &Probe) -> Trace {
        let token = self.tokens.get(index);
        let has_token = |packet: &Dissected| {
            Some(packet.token) == token && packet.may_ask_about(&probe.question.name)
        };
        let strangers = strangers(
            probe,
            self.sightings
                .iter()
                .filter(|(packet, _)| has_token(packet))
                .map(|(_, seen)| seen),
        );
        let is_its = |packet: &Dissected| {
            has_token(packet) && !strangers.contains(&client_of(&packet.headers))
        };
        // Once a connection is open, it is the query in it that was lost.
        let has_data = self
            .sightings
            .iter()
            .any(|(packet, _)| is_its(packet) && !packet.is_handshake);
        let matters = |packet: &Dissected| is_its(packet) && !(has_data && packet.is_handshake);
        let mut trace = Trace::default();
        for (_, sighting) in self.sightings.iter().filter(|(packet, _)| matters(packet)) {
            let is_in_pod = sighting.pod_uid.is_some();
            let has_room = trace.sightings.len() < SIGHTINGS_KEPT * (1 + usize::from(is_in_pod));
            if !has_room || trace.sightings.contains(sighting) {
                continue;
            }
            let circling = trace.lap().map(|lap| lap[0].packet.role);
            if is_in_pod || circling != Some(sighting.packet.role) {
                trace.sightings.push(sighting.clone());
            }
        }
        trace.sightings.sort_by_key(stage);
        trace.drops = self.drops.as_ref().map(|drops| {
            let mut own: Vec<KernelDrop> = drops
                .iter()
                .filter(|(packet, _)| matters(packet))
                .map(|(_, dropped)| dropped.clone())
                .collect();
            own.dedup();
            own.truncate(DROPS_KEPT);
            own
        });
        trace
    }
}

fn client_of(packet: &Headers) -> SocketAddr {
    if packet.role == Role::Reply {
        packet.destination
    } else {
        packet.source
    }
}

/// Another agent's probe can have the same token by chance. It arrives with a port of its own. NAT
/// gives a query a new one only on its way out of the node, right after it was seen with the old.
fn strangers<'a>(probe: &Probe, sightings: impl Iterator<Item = &'a Sighting>) -> Vec<SocketAddr> {
    let mut queries: Vec<&Sighting> = sightings
        .filter(|seen| seen.packet.role == Role::Query)
        .collect();
    queries.sort_by_key(|seen| stage(seen));
    let own_port = probe.source.map(|source| source.port());
    let mut is_stranger: BTreeMap<SocketAddr, bool> = BTreeMap::new();
    let mut follows_stranger = false;
    for seen in queries {
        let source = seen.packet.source;
        let is_arriving = seen.outgoing == seen.pod_uid.is_some();
        follows_stranger = *is_stranger
            .entry(source)
            .or_insert(Some(source.port()) != own_port && (is_arriving || follows_stranger));
    }
    is_stranger.retain(|_, is_stranger| *is_stranger);
    is_stranger.into_keys().collect()
}

/// Each socket has its own packets in order. A packet leaves a pod, crosses the node and enters a
/// pod.
fn stage(sighting: &Sighting) -> (bool, u8) {
    let site = match (&sighting.pod_uid, sighting.outgoing) {
        (Some(_), true) => 0,
        (None, _) => 1,
        (Some(_), false) => 2,
    };
    (sighting.packet.role != Role::Query, site)
}

#[cfg(test)]
mod tests {
    use node53_facts::{Hop, Outcome, Protocol, Question};

    use super::*;

    #[test]
    fn a_masqueraded_query_belongs_to_whoever_sent_it() {
        let at = |text: &str| text.parse::<SocketAddr>().unwrap();
        let target = at("10.96.0.10:53");
        let question = Question::new(Hop::Service, None, target, Protocol::Udp, "");
        let probe = Probe {
            source: Some(at("10.244.0.5:40000")),
            ..Probe::new(question, Outcome::Timeout)
        };
        let seen = [
            ("10.244.0.5:40000", false),
            ("10.200.0.2:1234", true),
            ("10.244.1.9:50000", false),
            ("10.200.0.2:5678", true),
        ];
        let sightings = seen.map(|(source, outgoing)| {
            let packet = Headers {
                role: Role::Query,
                source: at(source),
                destination: target,
                ttl: 64,
                tunnel: None,
            };
            Sighting {
                pod_uid: None,
                link: 2,
                outgoing,
                packet,
            }
        });
        assert_eq!(
            strangers(&probe, sightings.iter()),
            [at("10.200.0.2:5678"), at("10.244.1.9:50000")]
        );
    }
}
