//! Parsers for the options' values.

use std::{fmt::Display, net::SocketAddr, time::Duration};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::{Timestamp, tz::TimeZone};
use node53_diagnose::report::{UnknownReason, reasons_with_error};
use node53_facts::{
    RecordKind,
    stub::{InvalidName, host_name},
};

use super::{DEFAULT_ADDRESS, Topic};

/// Each says what a valid value looks like.
#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error("it is empty")]
    Empty,
    #[error("no reason has that error text; run `node53 check` on the node")]
    ErrorText,
    #[error("no Node can have that name")]
    NodeName,
    #[error("no pod can have that name")]
    PodName,
    #[error("no namespace can have that name")]
    Namespace,
    #[error("give the whole path, from /")]
    RelativePath,
    #[error("a duration has a unit, as in 500ms, 10s or 2m")]
    Duration,
    #[error("the limit is one year")]
    OverAYear,
    #[error("it must be longer than zero")]
    Zero,
    #[error("give a time from 1s to 1h")]
    WatchingTime,
    #[error("give a percentage from 0.1% to 100%, with its sign; no-capture turns capturing off")]
    Share,
    #[error("/etc/passwd has no such user; give the UID")]
    User,
    #[error("that is not a valid label key")]
    LabelKey,
    #[error("give a time ago such as 12h, or a time in UTC such as 03:10 or 2026-01-31T03:10")]
    Time,
    #[error("an ID is like 20260131-031000, as `history` prints it")]
    IncidentId,
    #[error("an address is an IP address and a port, as in {DEFAULT_ADDRESS}")]
    Address,
    #[error(transparent)]
    Reason(#[from] UnknownReason),
}

/// One of an enum's values, by the name that it prints as.
pub fn one_of<T: Copy + Display + Send + Sync>(
    all: &'static [T],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(T::to_string)).map(|name| {
        let chosen = all
            .iter()
            .find(|value| value.to_string().eq_ignore_ascii_case(&name));
        *chosen.expect("clap has refused every other name")
    })
}

pub const ASKED_TYPES: &[RecordKind] = {
    use RecordKind::*;
    &[A, Aaaa, Cname, Ptr, Srv, Txt]
};

/// An address passes, since only `--type` tells whether it is meant.
pub fn name_or_address(text: &str) -> Result<String, InvalidName> {
    let host = host_of(text.trim());
    match host_name(host) {
        Err(InvalidName::Address) => Ok(host.to_owned()),
        other => other,
    }
}

/// Of a URL with any scheme, as programs print them in errors, or of `host:port`.
fn host_of(text: &str) -> &str {
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#', ';']).next().unwrap_or(rest);
    let host = authority.rsplit('@').next().unwrap_or(authority);
    match host.split_once(':') {
        _ if let Some(bracketed) = host.strip_prefix('[') => {
            bracketed.split(']').next().unwrap_or(host)
        }
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    }
}

pub fn not_empty(text: &str) -> Result<String, Invalid> {
    Some(text.trim().to_owned())
        .filter(|text| !text.is_empty())
        .ok_or(Invalid::Empty)
}

pub fn topic(text: &str) -> Result<Topic, Invalid> {
    match (text.parse(), reasons_with_error(text)) {
        (Ok(reason), _) => Ok(Topic::Reason(reason)),
        (_, reasons) if !reasons.is_empty() => Ok(Topic::Error(reasons)),
        _ if text.contains(' ') => Err(Invalid::ErrorText),
        (Err(unknown), _) => Err(unknown.into()),
    }
}

pub fn node_name(text: &str) -> Result<String, Invalid> {
    let name = text.trim().trim_start_matches("node/");
    crate::cluster::Node::path(name)
        .map(|_| name.to_owned())
        .ok_or(Invalid::NodeName)
}

pub fn namespace(text: &str) -> Result<String, Invalid> {
    crate::cluster::Node::path(text)
        .map(|_| text.to_owned())
        .ok_or(Invalid::Namespace)
}

/// With what stands before a slash, which is a namespace or a kind of workload.
pub fn pod_name(text: &str) -> Result<(Option<String>, String), Invalid> {
    let text = text.trim();
    // As kubectl and a finding's subject spell it.
    let text = text.strip_prefix("pod/").unwrap_or(text);
    let (prefix, name) = text
        .split_once('/')
        .map_or((None, text), |(prefix, name)| (Some(prefix), name));
    let is_valid = prefix
        .into_iter()
        .chain([name])
        .all(|word| crate::cluster::Node::path(word).is_some());
    is_valid
        .then(|| (prefix.map(str::to_owned), name.to_owned()))
        .ok_or(Invalid::PodName)
}

pub fn full_path(text: &str) -> Result<String, Invalid> {
    let path = text
        .trim()
        .trim_start_matches("unix://")
        .trim_end_matches('/');
    path.starts_with('/')
        .then(|| path.to_owned())
        .ok_or(Invalid::RelativePath)
}

pub fn duration(text: &str) -> Result<Duration, Invalid> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration.as_secs() <= 366 * 86_400 => Ok(duration),
        Ok(_) => Err(Invalid::OverAYear),
        Err(_) => Err(Invalid::Duration),
    }
}

pub fn period(text: &str) -> Result<Duration, Invalid> {
    Some(duration(text)?)
        .filter(|period| !period.is_zero())
        .ok_or(Invalid::Zero)
}

pub fn watching_time(text: &str) -> Result<Duration, Invalid> {
    let is_within =
        |time: &Duration| (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(time);
    Some(duration(text)?)
        .filter(is_within)
        .ok_or(Invalid::WatchingTime)
}

/// A bare number could be a share or a percentage.
pub fn share(text: &str) -> Result<f64, Invalid> {
    let percent = text
        .trim()
        .strip_suffix('%')
        .and_then(|number| number.trim().parse().ok());
    let percent: Option<f64> = percent.filter(|percent| (0.1..=100.0).contains(percent));
    Ok(percent.ok_or(Invalid::Share)? / 100.0)
}

/// Takes no host name but `localhost`: the agent must work while DNS does not.
pub fn address(text: &str) -> Result<SocketAddr, Invalid> {
    let text = text
        .trim_start_matches("http://")
        .trim_end_matches('/')
        .replace("localhost:", "127.0.0.1:");
    let text = if text.starts_with(':') {
        format!("0.0.0.0{text}")
    } else {
        text
    };
    // A pod's spec must bracket the node's address without knowing its family.
    let bare = || text.replace(['[', ']'], "").parse().map(SocketAddr::V4);
    text.parse()
        .or_else(|_| bare())
        .map_err(|_| Invalid::Address)
}

pub fn user(text: &str) -> Result<u32, Invalid> {
    let by_name = || {
        let passwd = std::fs::read_to_string("/etc/passwd").ok()?;
        node53_facts::formats::passwd_entries(&passwd)
            .find(|entry| entry.0 == text)
            .map(|entry| entry.1)
    };
    text.parse().ok().or_else(by_name).ok_or(Invalid::User)
}

pub fn label_key(text: &str) -> Result<String, Invalid> {
    let is_word = |word: &str, longest| {
        let inner = word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
        inner
            && word.len() <= longest
            && word.starts_with(is_alphanumeric)
            && word.ends_with(is_alphanumeric)
    };
    let valid = text
        .split_once('/')
        .map_or(is_word(text, 63), |(prefix, name)| {
            is_word(prefix, 253) && is_word(name, 63)
        });
    valid.then(|| text.to_owned()).ok_or(Invalid::LabelKey)
}

/// A time ago, or a date and a time, in UTC unless it has an offset.
pub fn past_time(text: &str) -> Result<Timestamp, Invalid> {
    let (text, now) = (text.trim(), Timestamp::now());
    let in_utc = |time: jiff::civil::DateTime| TimeZone::UTC.to_timestamp(time).ok();
    let ago = || {
        now.checked_sub(humantime::parse_duration(text.trim_end_matches(" ago")).ok()?)
            .ok()
    };
    let last_time_of_day = || {
        let today = in_utc(
            TimeZone::UTC
                .to_datetime(now)
                .date()
                .to_datetime(text.parse().ok().filter(|_| text.contains(':'))?),
        )?;
        Some(if today > now {
            today - Duration::from_secs(86_400)
        } else {
            today
        })
    };
    let parsed = text
        .parse()
        .ok()
        .or_else(|| in_utc(text.parse().ok()?))
        .or_else(ago)
        .or_else(last_time_of_day);
    parsed.ok_or(Invalid::Time)
}

/// The ID, and the number of one of its causes.
pub fn incident(text: &str) -> Result<(String, u32), Invalid> {
    let (id, number) = text.trim().split_once('.').unwrap_or((text.trim(), "1"));
    let number = number
        .parse()
        .ok()
        .filter(|_| crate::incidents::names::is_id(id));
    number
        .map(|number| (id.to_owned(), number))
        .ok_or(Invalid::IncidentId)
}

pub fn folder(text: &str) -> Result<std::path::PathBuf, Invalid> {
    full_path(text).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_taken_from_a_url_or_from_before_a_port() {
        for text in [
            "db.shop",
            "db.shop:5432",
            "https://db.shop",
            "jdbc:postgresql://app:p@ss@db.shop:5432/a?b=c://d",
            "db.shop/path",
        ] {
            assert_eq!(name_or_address(text).unwrap(), "db.shop", "{text}");
        }
        assert_eq!(name_or_address("http://[fd00::1]:80/").unwrap(), "fd00::1");
        assert_eq!(name_or_address("fd00::1").unwrap(), "fd00::1");
        assert!(name_or_address("db:port").is_err());
    }

    #[test]
    fn a_time_is_taken_as_people_write_it() {
        for text in [
            "2026-01-31T03:10:00Z",
            "2026-01-31T04:10:00+01:00",
            "2026-01-31 03:10",
            "2026-01-31 03:10:00",
        ] {
            assert_eq!(past_time(text).unwrap().to_string(), "2026-01-31T03:10:00Z");
        }
        assert_eq!(
            past_time("2026-01-31").unwrap().to_string(),
            "2026-01-31T00:00:00Z"
        );
        let hours_ago = |text| {
            past_time(text)
                .ok()
                .map(|at| Timestamp::now().duration_since(at).as_hours())
        };
        assert_eq!(
            (hours_ago("12h"), hours_ago("2 days ago")),
            (Some(12), Some(48))
        );
        assert!((0..24).contains(&hours_ago("03:10").unwrap()) && hours_ago("12").is_none());
    }
}
