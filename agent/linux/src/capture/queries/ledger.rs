//! Pairs each query with its reply, and counts it once though it crosses several links and a NAT.
//! Pure.

use std::{hash::BuildHasher, net::SocketAddr};

use foldhash::{HashMap, HashSet, quality::RandomState};
use node53_facts::{Crossing, End, NOERROR, NXDOMAIN, Names, REFUSED, SERVFAIL, Stream};

use super::{
    Counted, Frame, Limits, Schedule, Setup, WAIT,
    memory::{Digest, NameMemory},
    message::{Message, Segment, encode},
    sheets::Sheets,
};

const WAIT_MICROSECONDS: i64 = WAIT.as_micros() as i64;
/// A packet that is not queued crosses the node well within this many microseconds.
const CROSSING_TIME: i64 = 100_000;
/// musl asks three nameservers at once with one id, and then again.
const SAME_ID_LIMIT: usize = 6;
const RECENT_SLOTS: usize = 1024;
const WAYS_KEPT: usize = 2048;

/// A hash of a client's address, its port and a DNS id.
type Key = u64;

struct Waiting {
    sheet: usize,
    sent_at: i64,
    client: SocketAddr,
    asked: SocketAddr,
    server: Option<SocketAddr>,
    is_tcp: bool,
    is_probe: bool,
    stamp: u32,
    topic: Topic,
    /// Its key after source NAT.
    alias: Option<Key>,
    entry: Crossing,
    exit: Crossing,
    reply: Option<Reply>,
}

#[derive(Clone, Copy)]
enum Topic {
    Cluster { ends_search: bool },
    Outside(Digest),
}

#[derive(Clone, Copy)]
struct Reply {
    at: i64,
    code: u16,
    /// The last few, the last first.
    crossings: [Option<Crossing>; 3],
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Replied,
    Unanswered,
    Unjudged,
}

/// A message that has just passed, by what source NAT leaves of it.
#[derive(Clone, Copy, Default)]
struct Recent {
    fingerprint: u64,
    key: Key,
    at: i64,
    entry: Crossing,
}

pub struct Ledger {
    setup: Setup,
    limits: Limits,
    memory: NameMemory,
    hasher: RandomState,
    cluster_domain: Vec<u8>,
    sheets: Sheets,
    waiting: HashMap<Key, Vec<Waiting>>,
    waiting_count: usize,
    most_waiting: usize,
    aliases: HashMap<Key, Key>,
    recent: Vec<Recent>,
    /// By a hash of its question: each query that has come in lately, where a proxy may repeat it.
    proxiable: Vec<Recent>,
    /// When each TCP client last got data or was hung up on, by its key for the id 0.
    last_data: HashMap<Key, i64>,
    /// Crossings after which a reply was seen to reach the link that its query came in on.
    ways_back: HashSet<(Crossing, u32)>,
    /// A packet from before this time may have been missed.
    blind_until: i64,
}

/// Times are in microseconds, by the clock of the frames.
impl Ledger {
    pub fn new(setup: Setup, limits: Limits) -> Self {
        Self {
            cluster_domain: encode(&setup.cluster_domain),
            setup,
            limits,
            memory: NameMemory::default(),
            hasher: RandomState::default(),
            sheets: Sheets::default(),
            waiting: HashMap::default(),
            waiting_count: 0,
            most_waiting: 0,
            aliases: HashMap::default(),
            recent: vec![Recent::default(); RECENT_SLOTS],
            proxiable: Vec::new(),
            last_data: HashMap::default(),
            ways_back: HashSet::default(),
            blind_until: i64::MIN,
        }
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn learn(&mut self, setup: Setup) {
        (self.cluster_domain, self.setup) = (encode(&setup.cluster_domain), setup);
    }

    /// Counts the queries from `at` on, of which the kernel picks one in `one_in`.
    pub fn start(&mut self, at: i64, schedule: Schedule, one_in: u32) {
        self.sheets.start(at, schedule, one_in);
    }

    /// Counts no query that is sent after `now`.
    pub fn stop(&mut self, now: i64) {
        self.sheets.stop(now);
    }

    /// A smaller sample may leave out the replies to the queries that wait.
    pub fn resample(&mut self, now: i64, one_in: u32) {
        if one_in > self.sheets.resample(now, one_in) {
            self.blind_until = self.blind_until.max(now);
        }
    }

    /// The most queries that waited at once since the last call, as a share of the limit.
    pub fn take_fill(&mut self) -> f64 {
        std::mem::take(&mut self.most_waiting) as f64 / self.limits.waiting as f64
    }

    pub fn see(&mut self, frame: &Frame) {
        self.sheets.count_packet();
        let Some(segment) = Segment::read(frame.bytes) else {
            return;
        };
        let is_servers = |end: SocketAddr| self.setup.ports.contains(&end.port());
        let (is_to_server, is_from_server) =
            (is_servers(segment.destination), is_servers(segment.source));
        if segment.is_tcp && is_from_server && (segment.has_data() || segment.closes) {
            self.note_data(segment.destination, frame.at);
        }
        segment.for_each_message(|message| match message.is_reply {
            false if is_to_server => drop(self.see_query(frame, &segment, message)),
            true if is_from_server => drop(self.see_reply(frame, &segment, message)),
            _ => {}
        });
    }

    fn key(&self, client: SocketAddr, id: u16) -> Key {
        let address = match client {
            SocketAddr::V4(client) => client.ip().to_bits().into(),
            SocketAddr::V6(client) => client.ip().to_bits(),
        };
        self.hasher
            .hash_one((address, u32::from(client.port()) << 16 | u32::from(id)))
    }

    fn fingerprint(&self, segment: &Segment, message: &Message) -> u64 {
        self.hasher.hash_one(
            u64::from(message.is_reply) << 48
                | u64::from(segment.stamp) << 16
                | u64::from(message.id),
        )
    }

    fn note_data(&mut self, client: SocketAddr, at: i64) {
        match self.last_data.len() < self.limits.waiting {
            true => drop(self.last_data.insert(self.key(client, 0), at)),
            false => self.blind_until = self.blind_until.max(at),
        }
    }

    fn see_query(&mut self, frame: &Frame, segment: &Segment, message: Message) -> Option<()> {
        let (own_key, crossing) = (self.key(segment.source, message.id), frame.crossing);
        let fingerprint = self.fingerprint(segment, &message);
        let recent = self.recent[fingerprint as usize % RECENT_SLOTS];
        let has_just_passed = recent.fingerprint == fingerprint
            && frame.at - recent.at < CROSSING_TIME
            && recent.entry != crossing
            && (recent.key == own_key || crossing.outgoing);
        let is_masqueraded =
            has_just_passed && recent.key != own_key && !self.waiting.contains_key(&own_key);
        let key = if is_masqueraded {
            recent.key
        } else {
            self.unaliased(own_key)
        };
        let is_it = |query: &&mut Waiting| match query.entry == crossing {
            // TCP repeats a lost segment by itself, while a resolver's second try is a query of its
            // own.
            true => query.is_tcp && segment.is_tcp,
            false => query.is_tcp || query.stamp == segment.stamp,
        };
        if let Some(query) = self
            .waiting
            .get_mut(&key)
            .and_then(|queries| queries.iter_mut().rfind(is_it))
        {
            query.exit = crossing;
            if crossing.outgoing || segment.destination != query.asked {
                query.server = Some(segment.destination);
            }
            if key != own_key && query.alias.is_none() {
                query.alias = Some(own_key);
                self.aliases.insert(own_key, key);
            }
        } else if !has_just_passed {
            self.recent[fingerprint as usize % RECENT_SLOTS] = Recent {
                fingerprint,
                key: own_key,
                at: frame.at,
                entry: crossing,
            };
            if !self.is_proxys_copy(own_key, frame, &message) {
                self.admit(own_key, frame, segment, message)?;
            }
        }
        Some(())
    }

    /// Whether the node itself asks what a pod has just asked, whose own query has not gone on.
    fn is_proxys_copy(&mut self, key: Key, frame: &Frame, message: &Message) -> bool {
        let Some(question) = self.setup.has_proxy.then(|| message.question()).flatten() else {
            return false;
        };
        let fingerprint = self.hasher.hash_one(question.name_and_type());
        self.proxiable.resize(RECENT_SLOTS, Recent::default());
        let last = &mut self.proxiable[fingerprint as usize % RECENT_SLOTS];
        if !frame.crossing.outgoing {
            *last = Recent {
                fingerprint,
                key,
                at: frame.at,
                entry: frame.crossing,
            };
            return false;
        }
        let mut originals = self.waiting.get(&last.key).into_iter().flatten();
        last.fingerprint == fingerprint
            && frame.at - last.at < CROSSING_TIME
            && originals.any(|query| !query.exit.outgoing)
    }

    fn unaliased(&self, key: Key) -> Key {
        if self.aliases.is_empty() {
            key
        } else {
            self.aliases.get(&key).copied().unwrap_or(key)
        }
    }

    fn admit(
        &mut self,
        key: Key,
        frame: &Frame,
        segment: &Segment,
        message: Message,
    ) -> Option<()> {
        let (index, question) = (self.sheets.index_at(frame.at)?, message.question()?);
        let keeps_names = self.sheets.keeps_names();
        let sheet = self.sheets.get(index);
        sheet.waiting += 1;
        if keeps_names && !question.is_probe {
            sheet.names.count(question.name(), 1);
        }
        let topic = match question.name().strip_suffix(&self.cluster_domain[..]) {
            Some(rest) => Topic::Cluster {
                ends_search: !rest.ends_with(b"\x03svc") && !rest.ends_with(b"\x03pod"),
            },
            None => Topic::Outside(self.memory.digest(&question)),
        };
        let query = Waiting {
            sheet: index,
            sent_at: frame.at,
            client: segment.source,
            asked: segment.destination,
            server: (frame.crossing.outgoing || frame.is_loopback).then_some(segment.destination),
            is_tcp: segment.is_tcp,
            is_probe: question.is_probe,
            stamp: segment.stamp,
            topic,
            alias: None,
            entry: frame.crossing,
            exit: frame.crossing,
            reply: None,
        };
        self.waiting_count += 1;
        self.most_waiting = self.most_waiting.max(self.waiting_count);
        if self.waiting_count > self.limits.waiting
            || self
                .waiting
                .get(&key)
                .is_some_and(|own| own.len() == SAME_ID_LIMIT)
        {
            // Its reply could be taken for another's, which is no worse than a missed packet.
            self.settle(&query, Fate::Unjudged);
        } else {
            self.waiting
                .entry(key)
                .or_insert_with(|| Vec::with_capacity(1))
                .push(query);
        }
        Some(())
    }

    fn see_reply(&mut self, frame: &Frame, segment: &Segment, message: Message) -> Option<()> {
        let (mut key, fingerprint) = (
            self.unaliased(self.key(segment.destination, message.id)),
            self.fingerprint(segment, &message),
        );
        // The node's own query is first seen after source NAT, which a bridge undoes before the
        // reply's last link.
        let recent = &mut self.recent[fingerprint as usize % RECENT_SLOTS];
        if recent.fingerprint == fingerprint
            && frame.at - recent.at < CROSSING_TIME
            && !self.waiting.contains_key(&key)
        {
            key = recent.key;
        }
        let queries = self.waiting.get_mut(&key)?;
        let is_its =
            |query: &Waiting| query.asked == segment.source || query.server == Some(segment.source);
        let at = queries
            .iter()
            .rposition(is_its)
            .or_else(|| queries.iter().rposition(|own| own.server.is_none()))?;
        let query = &mut queries[at];
        query.server.get_or_insert(segment.source);
        let [last, earlier, _] = query.reply.map(|reply| reply.crossings).unwrap_or_default();
        query.reply = Some(Reply {
            at: frame.at,
            code: message.code,
            crossings: [Some(frame.crossing), last, earlier],
        });
        let is_reversed = frame.crossing.outgoing != query.entry.outgoing || frame.is_loopback;
        if frame.crossing.link != query.entry.link || !is_reversed {
            if query.entry.outgoing {
                *recent = Recent {
                    fingerprint,
                    key,
                    at: frame.at,
                    entry: frame.crossing,
                };
            }
            return None;
        }
        let query = queries.remove(at);
        if queries.is_empty() {
            self.waiting.remove(&key);
        }
        // Links come and go with their pods, so it starts again.
        if self.ways_back.len() >= WAYS_KEPT {
            self.ways_back.clear();
        }
        for crossing in [last, earlier].into_iter().flatten() {
            self.ways_back.insert((crossing, query.entry.link));
        }
        match frame.at - query.sent_at <= WAIT_MICROSECONDS {
            true => self.settle(&query, Fate::Replied),
            false => self.settle(
                &Waiting {
                    reply: None,
                    ..query
                },
                Fate::Unanswered,
            ),
        }
        Some(())
    }

    /// Packets up to `now` may have been missed, so no query that was sent before it is counted as
    /// lost.
    pub fn missed(&mut self, packets: u64, now: i64) {
        self.blind_until = self.blind_until.max(now);
        self.sheets.count_missed(packets, now);
    }

    /// Every frame up to `now` has been seen. Gives the windows that are complete.
    pub fn advance(&mut self, now: i64) -> Vec<Counted> {
        self.expire(now);
        self.last_data
            .retain(|_, at| now - *at <= 2 * WAIT_MICROSECONDS);
        self.sheets.close_complete(now)
    }

    /// While no query waits, only a packet can change anything before this time.
    pub fn idle_until(&self) -> Option<i64> {
        (self.waiting_count == 0).then(|| self.sheets.next_end())
    }

    pub fn is_done(&self) -> bool {
        self.sheets.is_done()
    }

    fn expire(&mut self, now: i64) {
        let is_over = |query: &mut Waiting| now - query.sent_at > WAIT_MICROSECONDS;
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|_, queries| {
            for query in queries.extract_if(.., is_over) {
                self.settle(&query, self.fate_of(&query));
            }
            !queries.is_empty()
        });
        // An outage makes it grow.
        waiting.shrink_to(2 * waiting.len() + 64);
        self.waiting = waiting;
    }

    fn fate_of(&self, query: &Waiting) -> Fate {
        // eBPF hands a reply to its pod unseen, and one to another node may leave by another link.
        let would_be_seen = |last: Crossing| {
            self.ways_back.contains(&(last, query.entry.link))
                || self.setup.plain_pods.contains(&query.client.ip())
        };
        // Replies run together in one segment, beyond the part that is captured. After a reset, a
        // client asks again at once.
        let got_data = || {
            self.last_data
                .get(&self.key(query.client, 0))
                .is_some_and(|&at| at >= query.sent_at)
        };
        match query.reply.and_then(|reply| reply.crossings[0]) {
            Some(last) if !would_be_seen(last) => Fate::Replied,
            _ if query.sent_at <= self.blind_until || (query.is_tcp && got_data()) => {
                Fate::Unjudged
            }
            _ => Fate::Unanswered,
        }
    }

    fn settle(&mut self, query: &Waiting, fate: Fate) {
        self.waiting_count -= 1;
        if let Some(alias) = query.alias {
            self.aliases.remove(&alias);
        }
        let reply = query.reply.filter(|_| fate == Fate::Replied);
        let is_upstream = || !self.setup.servers.contains(&query.asked.ip());
        let names = match (query.topic, reply.map(|reply| reply.code)) {
            // That is a policy on names. The probes show a server that refuses them all.
            (Topic::Cluster { .. }, Some(REFUSED)) => Names::NeverAnswered,
            (Topic::Cluster { .. }, _) => Names::Cluster,
            (Topic::Outside(digest), Some(NOERROR | NXDOMAIN)) => {
                self.memory.answered(digest, query.sent_at)
            }
            (Topic::Outside(digest), Some(SERVFAIL)) => {
                self.memory.failed(digest, query.sent_at, is_upstream())
            }
            (Topic::Outside(digest), None) if fate == Fate::Unanswered => {
                self.memory.failed(digest, query.sent_at, is_upstream())
            }
            (Topic::Outside(digest), _) => self.memory.refused(digest),
        };
        let stream = Stream {
            client: Some(query.client.ip()),
            asked: Some(query.asked),
            server: query.server,
            names,
            tcp: query.is_tcp,
            probes: query.is_probe,
        };
        let sheet = self.sheets.get(query.sheet);
        sheet.waiting -= 1;
        let tally = sheet.tally(stream, &self.setup, self.limits.streams);
        tally.entry = Some(query.entry);
        let is_found = reply.is_some_and(|reply| reply.code == NOERROR);
        tally.walks +=
            u64::from(!is_found && matches!(query.topic, Topic::Cluster { ends_search: true }));
        match reply {
            Some(Reply { at, code, .. }) => {
                let replies = if matches!(code, SERVFAIL | REFUSED) {
                    &mut tally.errors
                } else {
                    &mut tally.answers
                };
                replies.record((at - query.sent_at).max(0).cast_unsigned());
                tally.misses += u64::from(code == NXDOMAIN);
                tally.exit = Some(query.exit);
            }
            None if fate == Fate::Unanswered => {
                let back = query.reply.and_then(|reply| reply.crossings[0]);
                tally.unanswered += 1;
                tally.add_end(
                    End {
                        is_reply: back.is_some(),
                        at: back.unwrap_or(query.exit),
                    },
                    1,
                );
                tally.lost_port = Some(query.client.port());
            }
            None => tally.unjudged += 1,
        }
    }
}
