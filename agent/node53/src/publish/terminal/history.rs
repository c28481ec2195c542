//! The incidents as a timeline, oldest first.

use jiff::Timestamp;
use node53_facts::text::{count, span};

use crate::{
    incidents::{
        archive::History,
        coverage::GapCause,
        record::{Blip, Cause, Incident},
    },
    publish::terminal::page::{Look, Page, Style, mark},
};

const PAUSES_SHOWN: usize = 5;
const BLIPS_SHOWN: usize = 20;
const GAPS_SHOWN: usize = 10;

/// `command` is how `history` was called for this node.
pub fn render(history: &History, command: &str, now: Timestamp, look: Look) -> String {
    let mut page = Page::new(look);
    let name = history.node_name.as_deref().unwrap_or("this node");
    page.line(&[
        (Style::Bold, name),
        (
            Style::Plain,
            &format!(": {}; times are UTC", counts(history)),
        ),
    ]);
    if let Some(error) = &history.records_error {
        let missing = if history.incomplete {
            " What happened since then may be missing here."
        } else {
            ""
        };
        page.line(&[(Style::Yellow, &format!("The agent {error}.{missing}"))]);
    }
    let hidden = history.blips.len().saturating_sub(BLIPS_SHOWN);
    if hidden > 0 {
        page.line(&[(
            Style::Dim,
            &format!("-o json has the {} too", count(hidden, "earlier blip")),
        )]);
    }
    let mut blips = history.blips[hidden..].iter().peekable();
    for incident in &history.incidents {
        write_blips(
            &mut page,
            std::iter::from_fn(|| blips.next_if(|own| own.started_at < incident.started_at)),
        );
        let has_files = !history.unwritten.contains(&incident.id);
        write_incident(&mut page, incident, has_files.then_some(command), now);
    }
    write_blips(&mut page, blips);
    page.line(&[]);
    write_gaps(&mut page, history);
    history
        .unreadable
        .iter()
        .for_each(|cause| page.line(&[(Style::Yellow, "skipped: "), (Style::Plain, cause)]));
    let written = history
        .checked_at
        .map_or("has no current report there".to_owned(), |at| {
            format!("last wrote its report {} ago", span(now.duration_since(at)))
        });
    page.line(&[(Style::Dim, &format!("The agent {written}."))]);
    page.text
}

fn counts(history: &History) -> String {
    let may_lack_some = history.records_error.is_some()
        || history
            .gaps
            .iter()
            .any(|gap| gap.cause != GapCause::Stopped);
    let incidents = match history.incidents.len() {
        0 if may_lack_some => "no incident on record".to_owned(),
        number => count(number, "incident"),
    };
    format!("{incidents}, {}", count(history.blips.len(), "blip"))
}

fn write_gaps(page: &mut Page, history: &History) {
    if let Some(start) = history.recorded_since {
        page.line(&[(
            Style::Dim,
            &format!("The records begin at {}.", date(start)),
        )]);
    }
    let hidden = history.gaps.len().saturating_sub(GAPS_SHOWN);
    if hidden > 0 {
        page.line(&[(
            Style::Dim,
            &format!("-o json has the {} too", count(hidden, "earlier gap")),
        )]);
    }
    for gap in &history.gaps[hidden..] {
        let when = match (gap.from, gap.to) {
            (Some(from), Some(to)) => format!("from {} to {}", date(from), time(to, from)),
            (Some(from), None) => format!("since {}", date(from)),
            (None, Some(to)) => format!("before {}", date(to)),
            (None, None) => "so far".to_owned(),
        };
        let (style, cause) = match gap.cause {
            GapCause::Stopped => (Style::Dim, "was stopped"),
            GapCause::WriteFailed => (Style::Yellow, "could not write, and then stopped"),
            GapCause::Interrupted => (Style::Yellow, "was killed, or could not write"),
        };
        page.line(&[(
            style,
            &format!("gap: records may be missing {when}: the agent {cause}"),
        )]);
    }
}

fn date(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// With its date only where that is another.
fn time(at: Timestamp, beside: Timestamp) -> String {
    let [own, other] = [at, beside].map(|own| own.strftime("%F").to_string());
    if own == other {
        at.strftime("%H:%M:%S").to_string()
    } else {
        date(at)
    }
}

/// With no `command` if its reports are not on disk.
fn write_incident(page: &mut Page, incident: &Incident, command: Option<&str>, now: Timestamp) {
    let start = incident.started_at;
    let length = span(incident.last_active_at(now).duration_since(start));
    let end = match incident.ended_at {
        Some(end) if incident.ended_unseen => {
            format!("lost from sight before {}", time(end, start))
        }
        Some(end) => format!("until {}, for {length}", time(end, start)),
        None => format!("not over, after {length}"),
    };
    page.line(&[]);
    let what = format!("{} {}", incident.status, incident.reason);
    page.line(&[
        mark(incident.status),
        (Style::Plain, &format!("{}  ", date(start))),
        (Style::Bold, &what),
        (Style::Plain, &format!(", {end}")),
    ]);
    for (index, cause) in incident.causes.iter().enumerate() {
        write_cause(page, incident, cause, index == 0);
        let Some(command) = command else { continue };
        let number = if index == 0 {
            String::new()
        } else {
            format!(".{}", cause.evidence)
        };
        page.command(
            (Style::Cyan, "    report: "),
            Style::Plain,
            &format!(
                "{command} --incident {}{number}",
                node53_facts::text::quote(&incident.id)
            ),
        );
    }
    if incident.recurrences > 0 {
        let latest = &incident.pauses[incident.pauses.len().saturating_sub(PAUSES_SHOWN)..];
        let times: Vec<String> = latest.iter().map(|pause| time(pause.to, start)).collect();
        let again = count(incident.recurrences as usize, "time");
        page.line(&[
            (Style::Yellow, "    flapping: "),
            (
                Style::Plain,
                &format!(
                    "it went and came back {again}, last at {}",
                    times.join(", ")
                ),
            ),
        ]);
    }
}

fn write_cause(page: &mut Page, incident: &Incident, cause: &Cause, is_onset: bool) {
    let lead = match is_onset {
        true if cause.reason == incident.reason => "    ".to_owned(),
        true => format!("    at first {} {}: ", cause.status, cause.reason),
        false => format!(
            "    from {} {}: ",
            time(cause.at, incident.started_at),
            cause.reason
        ),
    };
    page.line(&[(Style::Plain, &lead), (Style::Plain, &cause.summary)]);
    for change in &cause.changes {
        let lead = format!(
            "    {} {}: ",
            time(change.at, incident.started_at),
            change.kind
        );
        page.line(&[(Style::Dim, &lead), (Style::Plain, &change.summary)]);
    }
}

fn write_blips<'a>(page: &mut Page, blips: impl Iterator<Item = &'a Blip>) {
    for (index, blip) in blips.enumerate() {
        if index == 0 {
            page.line(&[]);
        }
        let lead = format!("· {}  blip {}: ", date(blip.started_at), blip.reason);
        page.line(&[(Style::Dim, &lead), (Style::Dim, &blip.summary)]);
    }
}
