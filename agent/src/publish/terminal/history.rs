//! The incidents as a timeline, oldest first.

use jiff::Timestamp;

use crate::{
    incidents::{
        archive::History,
        record::{Blip, Cause, Incident},
    },
    page::{Look, Page, Style, mark},
    text::{count, span},
};

const PAUSES_SHOWN: usize = 5;
const BLIPS_SHOWN: usize = 20;

/// `command` is how `history` was called for this node.
pub fn render(history: &History, command: &str, now: Timestamp, look: Look) -> String {
    let mut page = Page::new(look);
    let counts = format!(
        ": {}, {}; times are UTC",
        count(history.incidents.len(), "incident"),
        count(history.blips.len(), "blip")
    );
    page.line(&[(Style::Bold, history.node_name.as_deref().unwrap_or("this node")), (Style::Plain, &counts)]);
    let hidden = history.blips.len().saturating_sub(BLIPS_SHOWN);
    if hidden > 0 {
        page.line(&[(Style::Dim, &format!("-o json has the {} too", count(hidden, "earlier blip")))]);
    }
    let mut blips = history.blips[hidden..].iter().peekable();
    for incident in &history.incidents {
        write_blips(&mut page, std::iter::from_fn(|| blips.next_if(|own| own.started_at < incident.started_at)));
        write_incident(&mut page, incident, command, now);
    }
    write_blips(&mut page, blips);
    page.line(&[]);
    history.unreadable.iter().for_each(|cause| page.line(&[(Style::Yellow, "skipped: "), (Style::Plain, cause)]));
    let written = history.checked_at.map_or("has no current report there".to_owned(), |at| {
        format!("last wrote its report {} ago", span(now.duration_since(at)))
    });
    page.line(&[(Style::Dim, &format!("The agent {written}."))]);
    page.text
}

fn date(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// With its date only where that is another.
fn time(at: Timestamp, beside: Timestamp) -> String {
    let [own, other] = [at, beside].map(|own| own.strftime("%F").to_string());
    if own == other { at.strftime("%H:%M:%S").to_string() } else { date(at) }
}

fn write_incident(page: &mut Page, incident: &Incident, command: &str, now: Timestamp) {
    let start = incident.started_at;
    let length = span(incident.last_active_at(now).duration_since(start));
    let end = match incident.ended_at {
        Some(end) if incident.ended_unseen => format!("lost from sight before {}", time(end, start)),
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
        let number = if index == 0 { String::new() } else { format!(".{}", cause.evidence) };
        page.command(
            (Style::Cyan, "    report: "),
            Style::Plain,
            &format!("{command} --incident {}{number}", crate::text::quote(&incident.id)),
        );
    }
    if incident.recurrences > 0 {
        let latest = &incident.pauses[incident.pauses.len().saturating_sub(PAUSES_SHOWN)..];
        let times: Vec<String> = latest.iter().map(|pause| time(pause.to, start)).collect();
        let again = count(incident.recurrences as usize, "time");
        page.line(&[
            (Style::Yellow, "    flapping: "),
            (Style::Plain, &format!("it went and came back {again}, last at {}", times.join(", "))),
        ]);
    }
}

fn write_cause(page: &mut Page, incident: &Incident, cause: &Cause, is_onset: bool) {
    let lead = match is_onset {
        true if cause.reason == incident.reason => "    ".to_owned(),
        true => format!("    at first {} {}: ", cause.status, cause.reason),
        false => format!("    from {} {}: ", time(cause.at, incident.started_at), cause.reason),
    };
    page.line(&[(Style::Plain, &lead), (Style::Plain, &cause.summary)]);
    for change in &cause.changes {
        let lead = format!("    {} {}: ", time(change.at, incident.started_at), change.kind);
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
