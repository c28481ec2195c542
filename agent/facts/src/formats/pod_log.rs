//! A container's log file, and the lines in a DNS server's that are known by their text.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::corefile::zone_name;

use crate::{
    facts::{LogLine, Signal},
    secrets::Redactor,
};

/// One line of any log.
#[derive(Clone, Debug)]
pub struct Message {
    pub at: Option<Timestamp>,
    pub text: String,
}

/// The log's messages, with their fragments joined.
pub fn messages(log: &str) -> Vec<Message> {
    let (mut messages, mut text) = (Vec::new(), String::new());
    for (at, fragment, complete) in log.lines().filter_map(entry) {
        text.push_str(&fragment);
        if complete {
            messages.push(Message {
                at,
                text: std::mem::take(&mut text).trim_end().to_owned(),
            });
        }
    }
    messages
}

/// The last line of each kind, oldest first.
pub fn matching_lines(log: &str, redactor: &Redactor) -> Vec<LogLine> {
    let mut lines: Vec<LogLine> = Vec::new();
    for message in messages(log) {
        if message.text.starts_with("[INFO] Reloading complete") {
            lines.retain(|line| !matches!(line.signal, Signal::ReloadFailed { .. }));
        } else if let Some((signal, text)) = classify(message.text.trim()) {
            lines.retain(|line| {
                std::mem::discriminant(&line.signal) != std::mem::discriminant(&signal)
            });
            lines.push(LogLine {
                at: message.at,
                signal,
                text: text.to_owned(),
            });
        }
    }
    lines
        .into_iter()
        .map(|line| LogLine {
            text: redactor.log_line(&line.text),
            ..line
        })
        .collect()
}

/// For each of these names, the last error that CoreDNS's `errors` plugin has logged since then.
pub fn errors_about(log: &str, names: &[String], since: Timestamp) -> BTreeMap<String, String> {
    let about = |message: Message| {
        let text = message
            .text
            .strip_prefix("[ERROR] plugin/errors: ")
            .filter(|_| message.at >= Some(since))?;
        let [_code, asked, error] = text.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()?;
        let name = names.iter().find(|name| **name == zone_name(asked))?;
        Some((name.clone(), Redactor::without_inputs().log_line(error)))
    };
    messages(log).into_iter().filter_map(about).collect()
}

/// A line in the CRI's format or in Docker's: its time, its text, and whether it ends a message.
fn entry(line: &str) -> Option<(Option<Timestamp>, String, bool)> {
    if line.starts_with('{') {
        let json: serde_json::Value = serde_json::from_str(line).ok()?;
        let text = json["log"].as_str()?;
        return Some((
            json["time"].as_str().and_then(|time| time.parse().ok()),
            text.to_owned(),
            text.ends_with('\n'),
        ));
    }
    let mut parts = line.splitn(4, ' ');
    let (time, _stream, tag) = (parts.next()?, parts.next()?, parts.next()?);
    Some((
        time.parse().ok(),
        parts.next().unwrap_or_default().to_owned(),
        tag != "P",
    ))
}

/// Of a failed bind, the kernel's words alone: the rest of the line adds nothing, and could hold
/// anything.
pub fn without_surroundings(message: &str) -> &str {
    match classify(message) {
        Some((Signal::BindDenied { .. } | Signal::AddressInUse { .. }, known)) => known,
        _ => message,
    }
}

/// The kind of a message, and the part of it that may be shown: queried names and URLs are left
/// out.
fn classify(message: &str) -> Option<(Signal, &str)> {
    let from = |start: &str| message.find(start).map(|at| &message[at..]);
    // Any client can put words of its choice into the query log.
    if message.starts_with("[INFO]") && !message.starts_with("[INFO] plugin/") {
        return None;
    }
    if let Some(error) =
        message.strip_prefix("[ERROR] plugin/reload: Corefile changed but reload failed: ")
    {
        return Some((Signal::ReloadFailed { is_repeated: false }, error));
    } else if let Some(error) =
        message.strip_prefix("[WARNING] plugin/reload: Corefile parse failed: ")
    {
        return Some((Signal::ReloadFailed { is_repeated: true }, error));
    }
    if message.contains("plugin/errors") {
        let timeout = message
            .rfind(": read ")
            .or_else(|| message.rfind(": dial "))
            .map(|at| &message[at + 2..]);
        return timeout
            .filter(|text| text.ends_with("i/o timeout"))
            .map(|text| (Signal::UpstreamTimeout, text));
    }
    if let Some(port) = failed_port(message) {
        let text = from("listen ")
            .filter(|text| text.contains("bind: "))
            .unwrap_or(message);
        let lower = message.to_lowercase();
        if lower.contains("permission denied") {
            return Some((
                Signal::BindDenied { port },
                through(text, "ermission denied"),
            ));
        }
        if lower.contains("address already in use") || lower.contains("address in use") {
            return Some((Signal::AddressInUse { port }, through(text, "in use")));
        }
    }
    let has = |texts: &[&str]| texts.iter().any(|text| message.contains(text));
    if has(&["exec /", "exec user process caused"]) && has(&["operation not permitted"]) {
        Some((Signal::ExecDenied, through(from("exec ")?, "not permitted")))
    } else if has(&[
        "plugin/loop: Loop",
        "plugin/loop: Forwarding loop",
        "plugin/loop: Seen",
    ]) {
        Some((
            Signal::Loop,
            through(from("plugin/loop")?.split(", see ").next()?, "detected"),
        ))
    } else if has(&["no nameservers found", "no valid upstream addresses found"]) {
        Some((
            Signal::NoNameservers,
            through(from("plugin/").or(from("no "))?, " found"),
        ))
    } else if has(&["dial tcp"]) && has(&["ailed to list", "ailed to watch"]) {
        Some((
            Signal::ApiUnreachable,
            through(from("dial tcp")?.split('"').next()?, "timeout"),
        ))
    } else if has(&[
        "unsynced Kubernetes API",
        "Still waiting on: \"kubernetes\"",
        "Plugins not ready: \"kubernetes\"",
    ]) {
        Some((Signal::ApiUnreachable, from("plugin/").unwrap_or(message)))
    } else if has(&["Error during parsing", "Syntax error"]) || message.starts_with("plugin/") {
        Some((Signal::ConfigError, message))
    } else if ["[FATAL]", "panic: ", "fatal error: "]
        .iter()
        .any(|start| message.starts_with(start))
    {
        Some((Signal::Fatal, message))
    } else {
        None
    }
}

fn through<'a>(text: &'a str, end: &str) -> &'a str {
    text.find(end).map_or(text, |at| &text[..at + end.len()])
}

/// The port in Go's `listen tcp :53: bind: ...` or dnsmasq's `failed to create listening socket for
/// port 53`.
fn failed_port(message: &str) -> Option<u16> {
    if let Some((address, _)) = message.split_once(": bind: ") {
        return address.rsplit(':').next()?.parse().ok();
    }
    let (_, rest) = message.split_once("failed to create listening socket for ")?;
    Some(
        rest.strip_prefix("port ")
            .and_then(|rest| rest.split(':').next()?.parse().ok())
            .unwrap_or(53),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(log: &str) -> Vec<LogLine> {
        matching_lines(log, &Redactor::without_inputs())
    }

    fn signals(messages: &[&str]) -> Vec<(Signal, String)> {
        let log: String = messages
            .iter()
            .map(|text| format!("2026-01-01T00:00:00.5Z stderr F {text}\n"))
            .collect();
        lines_of(&log)
            .into_iter()
            .map(|line| (line.signal, line.text))
            .collect()
    }

    #[test]
    fn denied_taken_and_refused_are_told_apart() {
        let found = signals(&[
            "Listen: listen tcp :53: bind: permission denied",
            "plugin/health: listen tcp [::]:8080: bind: address already in use",
            "exec /coredns: operation not permitted",
        ]);
        assert_eq!(
            found[0],
            (
                Signal::BindDenied { port: 53 },
                "listen tcp :53: bind: permission denied".into()
            )
        );
        assert_eq!(
            (found[1].0, found[2].0),
            (Signal::AddressInUse { port: 8080 }, Signal::ExecDenied)
        );
    }

    #[test]
    fn a_query_can_neither_forge_a_signal_nor_leak_its_name() {
        assert_eq!(
            signals(&["[INFO] 10.0.0.1:5 - 1 \"A IN plugin/loop: Loop udp\" NXDOMAIN"]),
            []
        );
        assert_eq!(
            signals(&["[ERROR] plugin/errors: 2 secret.example. A: read udp \
                       10.0.0.2:4->10.1.1.1:53: i/o timeout"]),
            [(
                Signal::UpstreamTimeout,
                "read udp 10.0.0.2:4->10.1.1.1:53: i/o timeout".into()
            )]
        );
    }

    #[test]
    fn a_failed_reload_stands_until_one_succeeds() {
        let failed = "[ERROR] plugin/reload: Corefile changed but reload failed: plugin/cache: no";
        assert_eq!(
            signals(&[failed]),
            [(
                Signal::ReloadFailed { is_repeated: false },
                "plugin/cache: no".into()
            )]
        );
        assert_eq!(
            signals(&[failed, "[INFO] Reloading", "[INFO] Reloading complete"]),
            []
        );
    }

    #[test]
    fn fragments_and_dockers_json_are_joined() {
        let cri = "2026-01-01T00:00:00Z stderr P listen tcp :53: bi\n2026-01-01T00:00:00Z stderr \
                   F nd: permission denied\n";
        let docker = r#"{"log":"listen tcp :53: bind: permission denied\n","stream":"stderr","time":"2026-01-01T00:00:00Z"}"#;
        assert_eq!(lines_of(cri).len(), 1);
        assert_eq!(lines_of(cri), lines_of(docker));
    }
}
