//! resolv.conf as each library reads it.

use std::{net::IpAddr, time::Duration};

use super::Library;
use crate::facts::{Protocol, ResolvConf};

/// The nameservers, search list and options of a resolv.conf, as one library reads them.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The loopback address where the file names none.
    pub nameservers: Vec<IpAddr>,
    pub names_no_server: bool,
    pub search: Vec<String>,
    pub ndots: usize,
    pub timeout: Duration,
    pub attempts: usize,
    pub protocol: Protocol,
    pub edns: bool,
    pub no_aaaa: bool,
    pub no_tld_query: bool,
    pub rotate: bool,
    /// `single-request`: AAAA is sent once A is answered.
    pub one_at_a_time: bool,
    /// `single-request-reopen`
    pub reopens: bool,
}

impl Config {
    /// musl ignores a longer line. This counts its newline.
    pub const MUSL_LINE_BYTES: usize = 255;

    pub fn parse(library: Library, text: &str) -> Self {
        let mut config = Self {
            nameservers: Vec::new(),
            names_no_server: false,
            search: Vec::new(),
            ndots: 1,
            timeout: Duration::from_secs(5),
            attempts: 2,
            protocol: Protocol::Udp,
            edns: library == Library::Go,
            no_aaaa: false,
            no_tld_query: false,
            rotate: false,
            one_at_a_time: false,
            reopens: false,
        };
        for line in text.split_inclusive('\n') {
            if !library.is_musl() || line.len() <= Self::MUSL_LINE_BYTES {
                config.read_line(library, line);
            }
        }
        config.nameservers.truncate(ResolvConf::MAX_NAMESERVERS);
        if config.nameservers.is_empty() {
            (config.nameservers, config.names_no_server) =
                (vec![IpAddr::from([127, 0, 0, 1])], true);
        }
        config
    }

    fn read_line(&mut self, library: Library, line: &str) {
        // To glibc, the carriage return of a Windows line is part of the last word.
        let is_space =
            |c: char| matches!(c, ' ' | '\t' | '\n') || (c == '\r' && library != Library::Glibc);
        if library != Library::Go && line.starts_with(is_space) {
            return;
        }
        let words: Vec<&str> = line
            .split(is_space)
            .filter(|word| !word.is_empty())
            .collect();
        match words.as_slice() {
            ["nameserver", server, ..] => self.nameservers.extend(
                server
                    .split('%')
                    .next()
                    .and_then(|address| address.parse::<IpAddr>().ok()),
            ),
            ["domain", first, ..] if !library.is_musl() => self.search = vec![(*first).to_owned()],
            ["search"] if library == Library::Glibc => {}
            ["search"] | ["domain"] if library.is_musl() => self.search.clear(),
            ["search", domains @ ..] | ["domain", domains @ ..]
                if words[0] == "search" || library.is_musl() =>
            {
                self.search = domains.iter().map(|&domain| domain.to_owned()).collect()
            }
            // musl takes the first mention on a line, and the others the last.
            ["options", options @ ..] if library.is_musl() => options
                .iter()
                .rev()
                .for_each(|option| self.set(library, option)),
            ["options", options @ ..] => {
                options.iter().for_each(|option| self.set(library, option))
            }
            _ => {}
        }
    }

    fn set(&mut self, library: Library, option: &str) {
        let (key, value) = option
            .trim_end()
            .split_once(':')
            .unwrap_or((option.trim_end(), ""));
        let digits = &value[..value
            .find(|c: char| !c.is_ascii_digit())
            .unwrap_or(value.len())];
        let number: usize = if digits.is_empty() {
            0
        } else {
            digits.parse().unwrap_or(usize::MAX)
        };
        let (least, longest_timeout, most_attempts) = match library {
            Library::Glibc => (0, 30, 5),
            Library::Musl | Library::OldMusl => (0, 60, 10),
            // Go sets no upper limit. These keep a hostile file cheap.
            Library::Go => (1, 3600, 10),
        };
        let is_glibc = library == Library::Glibc;
        match key {
            _ if library.is_musl() && digits.is_empty() => {}
            "ndots" => self.ndots = number.min(15),
            "timeout" => {
                self.timeout = Duration::from_secs(number.clamp(least, longest_timeout) as u64)
            }
            "attempts" => self.attempts = number.clamp(least, most_attempts),
            _ if library.is_musl() => {}
            "rotate" => self.rotate = true,
            "edns0" => self.edns = true,
            "use-vc" => self.protocol = Protocol::Tcp,
            "usevc" | "tcp" if !is_glibc => self.protocol = Protocol::Tcp,
            "single-request" => self.one_at_a_time = true,
            "single-request-reopen" => (self.one_at_a_time, self.reopens) = (true, true),
            "no-aaaa" if is_glibc => self.no_aaaa = true,
            "no-tld-query" | "no_tld_query" if is_glibc => self.no_tld_query = true,
            _ => {}
        }
    }

    /// Those that are in force, as resolv.conf spells them.
    pub fn options(&self) -> Vec<String> {
        let numbers = [
            ("ndots", self.ndots),
            ("timeout", self.timeout.as_secs() as usize),
            ("attempts", self.attempts),
        ];
        let switches = [
            ("use-vc", self.protocol == Protocol::Tcp),
            ("edns0", self.edns),
            ("no-aaaa", self.no_aaaa),
            ("no-tld-query", self.no_tld_query),
            ("rotate", self.rotate),
            ("single-request", self.one_at_a_time && !self.reopens),
            ("single-request-reopen", self.reopens),
        ];
        let switched_on = switches
            .into_iter()
            .filter(|(_, is_on)| *is_on)
            .map(|(name, _)| name.to_owned());
        numbers
            .into_iter()
            .map(|(name, value)| format!("{name}:{value}"))
            .chain(switched_on)
            .collect()
    }

    /// The cluster domain, if the search list has kubelet's `svc.DOMAIN`.
    pub fn cluster_domain(&self) -> Option<&str> {
        self.search
            .iter()
            .find_map(|domain| domain.trim_end_matches('.').strip_prefix("svc."))
    }
}
