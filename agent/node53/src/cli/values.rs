//! Parsers for the options' values. Each error says what a valid one looks like.

use std::{fmt::Display, net::SocketAddr, time::Duration};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::{Timestamp, tz::TimeZone};
use node53_diagnose::report::reasons_with_error;

use super::{DEFAULT_ADDRESS, Topic};

/// One of an enum's values, by the name that it prints as.
pub fn one_of<T: Copy + Display + Send + Sync>(all: &'static [T]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(T::to_string)).map(|name| {
        let chosen = all.iter().find(|value| value.to_string().eq_ignore_ascii_case(&name));
        *chosen.expect("clap has refused every other name")
    })
}

pub fn not_empty(text: &str) -> Result<String, String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or_else(|| "it is empty".to_owned())
}

pub fn topic(text: &str) -> Result<Topic, String> {
    match (text.parse(), reasons_with_error(text)) {
        (Ok(reason), _) => Ok(Topic::Reason(reason)),
        (_, reasons) if !reasons.is_empty() => Ok(Topic::Error(reasons)),
        _ if text.contains(' ') => Err("no reason has that error text; run `node53 check` on the node".to_owned()),
        (Err(nearest), _) => Err(nearest),
    }
}

pub fn node_name(text: &str) -> Result<String, String> {
    let name = text.trim().trim_start_matches("node/");
    crate::cluster::Node::path(name).map(|_| name.to_owned()).ok_or_else(|| "no Node can have that name".to_owned())
}

pub fn pod_name(text: &str) -> Result<(String, String), String> {
    let is_name = |name: &str| crate::cluster::Node::path(name).is_some();
    let text = text.trim();
    // As a finding's subject spells it.
    let text = text.strip_prefix("pod/").filter(|rest| rest.contains('/')).unwrap_or(text);
    match text.split_once('/') {
        Some((namespace, name)) if is_name(namespace) && is_name(name) => Ok((namespace.to_owned(), name.to_owned())),
        Some(_) => Err("no pod can have that name".to_owned()),
        None => Err("give the namespace too, as in default/web-0".to_owned()),
    }
}

pub fn full_path(text: &str) -> Result<String, String> {
    let path = text.trim().trim_start_matches("unix://").trim_end_matches('/');
    path.starts_with('/').then(|| path.to_owned()).ok_or_else(|| "give the whole path, from /".to_owned())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration.as_secs() <= 366 * 86_400 => Ok(duration),
        Ok(_) => Err("the limit is one year".to_owned()),
        Err(_) => Err("a duration has a unit, as in 500ms, 10s or 2m".to_owned()),
    }
}

pub fn period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|period| !period.is_zero()).ok_or_else(|| "it must be longer than zero".to_owned())
}

pub fn watching_time(text: &str) -> Result<Duration, String> {
    let is_within = |time: &Duration| (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(time);
    Some(duration(text)?).filter(is_within).ok_or_else(|| "give a time from 1s to 1h".to_owned())
}

/// Takes no host name but `localhost`: the agent must work while DNS does not.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim_start_matches("http://").trim_end_matches('/').replace("localhost:", "127.0.0.1:");
    let text = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text };
    // A pod's spec must bracket the node's address without knowing its family.
    let bare = || text.replace(['[', ']'], "").parse().map(SocketAddr::V4);
    text.parse()
        .or_else(|_| bare())
        .map_err(|_| format!("an address is an IP address and a port, as in {DEFAULT_ADDRESS}"))
}

pub fn user(text: &str) -> Result<u32, String> {
    let by_name = || {
        let passwd = std::fs::read_to_string("/etc/passwd").ok()?;
        node53_facts::formats::passwd_entries(&passwd).find(|entry| entry.0 == text).map(|entry| entry.1)
    };
    text.parse().ok().or_else(by_name).ok_or_else(|| "/etc/passwd has no such user; give the UID".to_owned())
}

pub fn label_key(text: &str) -> Result<String, String> {
    let is_word = |word: &str, longest| {
        let inner = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
        inner && word.len() <= longest && word.starts_with(is_alphanumeric) && word.ends_with(is_alphanumeric)
    };
    let valid =
        text.split_once('/').map_or(is_word(text, 63), |(prefix, name)| is_word(prefix, 253) && is_word(name, 63));
    valid.then(|| text.to_owned()).ok_or_else(|| "that is not a valid label key".to_owned())
}

/// A time ago, or a date and a time, in UTC unless it has an offset.
pub fn past_time(text: &str) -> Result<Timestamp, String> {
    let (text, now) = (text.trim(), Timestamp::now());
    let in_utc = |time: jiff::civil::DateTime| TimeZone::UTC.to_timestamp(time).ok();
    let ago = || now.checked_sub(humantime::parse_duration(text.trim_end_matches(" ago")).ok()?).ok();
    let last_time_of_day = || {
        let today = in_utc(
            TimeZone::UTC.to_datetime(now).date().to_datetime(text.parse().ok().filter(|_| text.contains(':'))?),
        )?;
        Some(if today > now { today - Duration::from_secs(86_400) } else { today })
    };
    let parsed = text.parse().ok().or_else(|| in_utc(text.parse().ok()?)).or_else(ago).or_else(last_time_of_day);
    parsed.ok_or_else(|| "give a time ago such as 12h, or a time in UTC such as 03:10 or 2026-01-31T03:10".to_owned())
}

/// The ID, and the number of one of its causes.
pub fn incident(text: &str) -> Result<(String, u32), String> {
    let (id, number) = text.trim().split_once('.').unwrap_or((text.trim(), "1"));
    let number = number.parse().ok().filter(|_| crate::incidents::names::is_id(id));
    number
        .map(|number| (id.to_owned(), number))
        .ok_or_else(|| "an ID is like 20260131-031000, as `history` prints it".to_owned())
}

pub fn folder(text: &str) -> Result<std::path::PathBuf, String> {
    full_path(text).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_taken_as_people_write_it() {
        for text in ["2026-01-31T03:10:00Z", "2026-01-31T04:10:00+01:00", "2026-01-31 03:10", "2026-01-31 03:10:00"] {
            assert_eq!(past_time(text).unwrap().to_string(), "2026-01-31T03:10:00Z");
        }
        assert_eq!(past_time("2026-01-31").unwrap().to_string(), "2026-01-31T00:00:00Z");
        let hours_ago = |text| past_time(text).map(|at| Timestamp::now().duration_since(at).as_hours());
        assert_eq!((hours_ago("12h"), hours_ago("2 days ago")), (Ok(12), Ok(48)));
        assert!((0..24).contains(&hours_ago("03:10").unwrap()) && hours_ago("12").is_err());
    }
}
