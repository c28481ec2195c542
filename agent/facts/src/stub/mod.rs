//! What a pod's resolver library does with a name. The servers' replies go in, and its
//! queries come out.

mod config;
mod exchange;
mod glibc;
mod go;
mod hosts;
mod musl;
mod typed;

use std::{
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use self::exchange::Session;
pub use self::{
    config::Config,
    exchange::{Query, Reply, Transcript},
    hosts::HostsEntry,
};
use crate::facts::{Library, RecordKind};

/// The result that a resolver library gives its program: addresses, or an error.
#[derive(Clone, Debug, PartialEq)]
pub enum Resolution {
    /// With the name that had them, after the search list.
    Found {
        name: String,
        addresses: Vec<IpAddr>,
    },
    /// Of another type than an address.
    Records {
        name: String,
        records: Vec<String>,
    },
    InHostsFile(HostsEntry),
    /// `EAI_NONAME` or `EAI_NODATA`
    NotFound,
    /// `EAI_AGAIN`
    TryAgain,
}

impl Resolution {
    pub fn addresses(&self) -> &[IpAddr] {
        match self {
            Self::Found { addresses, .. } | Self::InHostsFile(HostsEntry { addresses, .. }) => {
                addresses
            }
            Self::Records { .. } | Self::NotFound | Self::TryAgain => &[],
        }
    }

    pub fn records(&self) -> &[String] {
        match self {
            Self::Records { records, .. } => records,
            _ => &[],
        }
    }
}

/// One library's lookup of one name, for both address families or for one record type.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub library: Library,
    pub config: Config,
    pub resolution: Resolution,
    pub sent: Vec<(Query, Reply)>,
    /// With the library's own timeouts.
    pub duration: Duration,
}

impl Lookup {
    pub fn resolves(&self) -> bool {
        !self.resolution.addresses().is_empty() || !self.resolution.records().is_empty()
    }

    pub fn found_as(&self) -> Option<&str> {
        match &self.resolution {
            Resolution::Found { name, .. } | Resolution::Records { name, .. } => Some(name),
            _ => None,
        }
    }

    /// In the order in which they were first asked.
    pub fn names_asked(&self) -> Vec<&str> {
        let mut names: Vec<&str> = Vec::new();
        for (query, _) in &self.sent {
            if !names.contains(&query.name.as_str()) {
                names.push(&query.name);
            }
        }
        names
    }

    pub fn replies_for(&self, name: &str) -> impl Iterator<Item = &(Query, Reply)> {
        self.sent
            .iter()
            .filter(move |(query, _)| query.name == name)
    }
}

/// The queries whose replies a lookup has to have before it can go on.
pub type Pending = Vec<Query>;

/// A library, with the pod's files as it reads them.
#[derive(Clone)]
pub struct Stub {
    pub library: Library,
    pub config: Config,
    /// `None` for `getaddrinfo`.
    pub kind: Option<RecordKind>,
    name: String,
    hosts_entry: Option<HostsEntry>,
    /// The index of the nameserver that it asks first.
    turn: usize,
}

impl Stub {
    pub fn new(library: Library, resolv_conf: &str, hosts: &str, name: &str) -> Self {
        let config = Config::parse(library, resolv_conf);
        Self {
            library,
            config,
            kind: None,
            name: name.to_owned(),
            hosts_entry: hosts::find(library, hosts, name),
            turn: 0,
        }
    }

    /// Itself, once for each nameserver that the option `rotate` lets it start with.
    pub fn in_each_turn(self) -> impl Iterator<Item = Self> {
        let turns = if self.config.rotate {
            self.config.nameservers.len()
        } else {
            1
        };
        (0..turns).map(move |turn| Self {
            turn,
            ..self.clone()
        })
    }

    pub fn look_up(&self, transcript: &Transcript) -> Result<Lookup, Pending> {
        let mut config = self.config.clone();
        config.nameservers.rotate_left(self.turn);
        let mut session = Session::new(self.library, &config, transcript);
        // nsswitch.conf is not read: it is taken to say `hosts: files dns`.
        let resolution = match (&self.hosts_entry, self.library) {
            _ if let Some(kind) = self.kind => typed::look_up(&mut session, &self.name, kind)?,
            (Some(entry), _) => Resolution::InHostsFile(entry.clone()),
            (None, Library::Glibc) => glibc::look_up(&mut session, &self.name)?,
            (None, Library::Musl | Library::OldMusl) => musl::look_up(&mut session, &self.name)?,
            (None, Library::Go) => go::look_up(&mut session, &self.name)?,
        };
        let Session { sent, elapsed, .. } = session;
        Ok(Lookup {
            library: self.library,
            config: self.config.clone(),
            resolution,
            sent,
            duration: elapsed,
        })
    }

    /// Every first query that it could come to, likeliest first.
    pub fn possible_queries(&self) -> Vec<Query> {
        let transcript = Transcript::default();
        let session = Session::new(self.library, &self.config, &transcript);
        let bare = self.name.trim_end_matches('.');
        let domains = self.config.search.iter().filter(|_| bare == self.name);
        let names = [bare.to_owned()]
            .into_iter()
            .chain(domains.map(|domain| under(bare, domain)));
        let mut queries = Vec::new();
        for name in names.filter(|name| can_be_sent(name)) {
            for &server in &self.config.nameservers {
                queries.extend(session.queries(&name, server, self.config.protocol));
            }
        }
        if let Some(kind) = self.kind {
            queries.iter_mut().for_each(|query| query.kind = kind);
        }
        queries
    }
}

fn under(name: &str, domain: &str) -> String {
    let joined = format!("{name}.{domain}");
    joined.strip_suffix('.').unwrap_or(&joined).to_owned()
}

fn can_be_sent(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(|label| (1..=63).contains(&label.len()))
}

fn dots(name: &str) -> usize {
    name.matches('.').count()
}

fn found<'r>(name: &str, replies: impl IntoIterator<Item = &'r Reply>) -> Option<Resolution> {
    let addresses: Vec<IpAddr> = replies
        .into_iter()
        .flat_map(|reply| reply.addresses.iter().copied())
        .collect();
    (!addresses.is_empty()).then(|| Resolution::Found {
        name: name.to_owned(),
        addresses,
    })
}

/// The name of an address's PTR record.
pub fn reverse_name(address: IpAddr) -> String {
    match address {
        IpAddr::V4(own) => format!(
            "{}.in-addr.arpa",
            Ipv4Addr::from_bits(own.to_bits().swap_bytes())
        ),
        IpAddr::V6(own) => {
            let nibbles = format!("{:032x}", own.to_bits());
            nibbles
                .chars()
                .rev()
                .flat_map(|nibble| [nibble, '.'])
                .collect::<String>()
                + "ip6.arpa"
        }
    }
}

/// Why a text is not a host name that can be looked up.
#[derive(Debug, thiserror::Error)]
pub enum InvalidName {
    #[error("that is no DNS name: it is an address, and needs no lookup")]
    Address,
    #[error("that is no DNS name: give the host alone, without a scheme, a port or a path")]
    Url,
    #[error("that is no DNS name: write an international name in its xn-- form")]
    International,
    #[error("that is no DNS name: it may hold only letters, digits, dots, hyphens and underscores")]
    Character,
    #[error("that is no DNS name: it may have 253 characters, with 1 to 63 between its dots")]
    Length,
    #[error("that is no DNS name: it may not start with a hyphen, or be all digits")]
    Start,
}

/// A name that a program could pass to its resolver.
pub fn host_name(text: &str) -> Result<String, InvalidName> {
    let name = text.trim();
    let bare = name.strip_suffix('.').unwrap_or(name);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let flaw = if name.parse::<IpAddr>().is_ok() {
        InvalidName::Address
    } else if name.contains([':', '/', '@']) {
        InvalidName::Url
    } else if !name.is_ascii() {
        InvalidName::International
    } else if !name.chars().all(is_allowed) {
        InvalidName::Character
    } else if !can_be_sent(bare) {
        InvalidName::Length
    } else if name.starts_with('-') || bare.chars().all(|c| c.is_ascii_digit() || c == '.') {
        InvalidName::Start
    } else {
        return Ok(name.to_owned());
    };
    Err(flaw)
}

#[cfg(test)]
mod tests;
