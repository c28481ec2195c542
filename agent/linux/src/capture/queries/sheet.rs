//! The counts of one window while it is open, in a fixed number of streams.

use foldhash::HashMap;
use node53_facts::{Stream, Tally, Window};

use super::{Counted, FrequentNames, Setup};

pub struct Sheet {
    /// In microseconds, like `admits_until`.
    pub start: i64,
    pub admits_until: i64,
    one_in: u32,
    /// The queries that still wait for their reply.
    pub waiting: usize,
    pub packets: u64,
    pub missed_packets: u64,
    pub names: FrequentNames,
    streams: HashMap<Stream, Tally>,
    strangers: usize,
}

impl Sheet {
    pub fn new(start: i64, length: i64, one_in: u32) -> Self {
        Self {
            start,
            admits_until: start + length,
            one_in,
            waiting: 0,
            packets: 0,
            missed_packets: 0,
            names: FrequentNames::default(),
            streams: HashMap::default(),
            strangers: 0,
        }
    }

    pub fn tally(&mut self, mut stream: Stream, setup: &Setup, limit: usize) -> &mut Tally {
        if !self.streams.contains_key(&stream) {
            stream = self.with_room(stream, setup, limit);
        }
        self.streams.entry(stream).or_default()
    }

    /// A flood of made-up addresses gets a part of the room, so that the pods' own queries are
    /// still told apart.
    fn with_room(&mut self, stream: Stream, setup: &Setup, limit: usize) -> Stream {
        let client = stream
            .client
            .filter(|client| setup.clients.contains(client));
        let asked = stream
            .asked
            .filter(|asked| setup.servers.contains(&asked.ip()));
        let is_dns_pods = client.is_some_and(|client| setup.servers.contains(&client));
        let is_familiar = is_dns_pods || (client.is_some() && asked.is_some());
        if self.streams.len() < limit && (is_familiar || self.strangers < limit / 4) {
            self.strangers += usize::from(!is_familiar);
            return stream;
        }
        let server = stream
            .server
            .filter(|server| client.is_none() && setup.servers.contains(&server.ip()));
        let coarse = Stream {
            client,
            asked,
            server,
            ..stream
        };
        match self.streams.len() < 2 * limit || self.streams.contains_key(&coarse) {
            true => coarse,
            false => Stream {
                client: None,
                asked: None,
                server: None,
                ..stream
            },
        }
    }

    /// It stands for all queries from `since` to its end.
    pub fn close(self, since: i64) -> Counted {
        let of_time = (self.admits_until - self.start) as f64 / (self.admits_until - since) as f64;
        let of_packets =
            (self.packets + 1) as f64 / (self.packets + self.missed_packets + 1) as f64;
        let mut streams: Vec<(Stream, Tally)> = self.streams.into_iter().collect();
        streams.sort_by_key(|(stream, _)| *stream);
        let window = Window {
            started_at: jiff::Timestamp::from_microsecond(self.start).unwrap_or_default(),
            duration: jiff::SignedDuration::from_micros(self.admits_until - self.start),
            one_in: self.one_in,
            missed_packets: self.missed_packets,
            streams,
        };
        Counted {
            window,
            coverage: of_time * of_packets / f64::from(self.one_in),
            names: self.names,
        }
    }
}
