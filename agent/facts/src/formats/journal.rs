//! The output of `journalctl --output json`, and a unit's runs as systemd tells of them there.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::pod_log::Message;
use crate::facts::Exit;

/// One record of the systemd journal about a unit.
#[derive(Debug)]
pub struct Entry {
    pub message: Message,
    /// The service manager wrote it, about the unit.
    by_manager: bool,
}

#[derive(Deserialize)]
struct Fields {
    #[serde(rename = "MESSAGE")]
    message: Value,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    microseconds: String,
    #[serde(rename = "_COMM")]
    program: Option<String>,
    #[serde(rename = "UNIT", alias = "USER_UNIT")]
    about: Option<String>,
}

/// Takes them newest first, and gives them oldest first.
pub fn entries(output: &str) -> Vec<Entry> {
    let entry = |line: &str| {
        let fields: Fields = serde_json::from_str(line).ok()?;
        // A message with a control character comes as a list of bytes.
        let text = match fields.message {
            Value::String(text) => text,
            bytes => String::from_utf8_lossy(&serde_json::from_value::<Vec<u8>>(bytes).ok()?)
                .into_owned(),
        };
        let at = Timestamp::from_microsecond(fields.microseconds.parse().ok()?).ok();
        let by_manager = fields.about.is_some() && fields.program.as_deref() == Some("systemd");
        Some(Entry {
            message: Message { at, text },
            by_manager,
        })
    };
    output.lines().rev().filter_map(entry).collect()
}

/// One start of a systemd unit: its messages, and how it ended.
#[derive(Debug, Default)]
pub struct UnitRun {
    pub started_at: Option<Timestamp>,
    /// `None` while it runs, and when it was told to stop.
    pub failure: Option<Exit>,
    pub was_stopped: bool,
    pub messages: Vec<Message>,
}

/// Oldest first.
pub fn runs(entries: Vec<Entry>) -> Vec<UnitRun> {
    let (mut ended, mut run) = (Vec::new(), UnitRun::default());
    for Entry {
        message,
        by_manager,
    } in entries
    {
        let text = message.text.as_str();
        if !by_manager {
            run.messages.push(message);
        } else if text.starts_with("Start") && !text.contains("request repeated") {
            if run.failure.is_some() || run.was_stopped {
                ended.push(std::mem::take(&mut run));
            }
            run.started_at = message.at;
        } else if text.starts_with("Stopping ") {
            (run.was_stopped, run.failure) = (true, None);
        } else if let Some(exit) = exit_in(&message).filter(|_| !run.was_stopped) {
            run.failure = Some(exit);
        }
    }
    ended.push(run);
    ended
}

/// `Main process exited, code=exited, status=1/FAILURE`, or `code=killed, status=9/KILL`.
fn exit_in(message: &Message) -> Option<Exit> {
    let (_, rest) = message.text.split_once(" process exited, code=")?;
    let (how, status) = rest.split_once(", status=")?;
    let (number, name) = status.split_once('/').unwrap_or((status, ""));
    let number = i32::from(number.parse::<u8>().ok()?);
    let code = if how == "exited" {
        number
    } else {
        128 + number
    };
    Some(Exit {
        code,
        reason: crate::text::clip(name, 32),
        at: message.at,
    })
    .filter(|exit| exit.code != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line that starts with `!` is systemd's.
    fn runs_of(lines: &[&str]) -> Vec<(Option<i32>, usize)> {
        let json = |line: &&str| match line.strip_prefix('!') {
            Some(text) => format!(
                r#"{{"MESSAGE":"{text}","__REALTIME_TIMESTAMP":"1","_COMM":"systemd","UNIT":"a"}}"#
            ),
            None => format!(r#"{{"MESSAGE":"{line}","__REALTIME_TIMESTAMP":"1","_COMM":"a"}}"#),
        };
        let output = lines.iter().rev().map(json).collect::<Vec<_>>().join("\n");
        runs(entries(&output))
            .iter()
            .map(|run| {
                (
                    run.failure.as_ref().map(|exit| exit.code),
                    run.messages.len(),
                )
            })
            .collect()
    }

    #[test]
    fn a_unit_that_fails_is_told_from_one_that_was_stopped() {
        let failed = "!a.service: Main process exited, code=exited, status=1/FAILURE";
        let killed = "!a.service: Main process exited, code=killed, status=9/KILL";
        let looping = [
            "!Starting a...",
            "!Started a.",
            "bad flag",
            failed,
            "!Stopped a.",
            "!Started a.",
            killed,
        ];
        assert_eq!(runs_of(&looping), [(Some(1), 1), (Some(137), 0)]);
        assert_eq!(
            runs_of(&[
                "!Started a.",
                "fine",
                "!Stopping a...",
                failed,
                "!Stopped a."
            ]),
            [(None, 1)]
        );
        assert_eq!(
            runs_of(&["!Started a.", &failed[1..]]),
            [(None, 1)],
            "a program cannot speak for systemd"
        );
    }
}
