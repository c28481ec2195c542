//! `why` for a person: the conclusion, each query, then what to do.

use node53_diagnose::report::{Answer, LookupFacts, PodResolverFacts, Status};
use node53_facts::text::list;

use super::{
    Detail,
    finding::{write_details, write_heading},
};
use crate::publish::terminal::page::{Look, Page, Style, mark};

const QUERIES_SHOWN: usize = 40;

pub fn render(answer: &Answer, look: Look) -> String {
    let mut page = Page::new(look);
    let verdict = match answer.status {
        Status::Failing => format!("{} does not resolve", answer.name),
        Status::Warning => "warning".to_owned(),
        Status::Ok => "ok".to_owned(),
        Status::Unknown | Status::Skipped => "could not tell".to_owned(),
    };
    page.line(&[
        (Style::Bold, &answer.pod),
        (Style::Plain, ": "),
        (mark(answer.status).0, &verdict),
        (Style::Plain, ": "),
        (Style::Bold, &answer.summary),
    ]);
    if let Some(resolver) = &answer.resolver {
        page.line(&[]);
        write_resolver(&mut page, resolver);
    }
    for lookup in [&answer.lookup]
        .into_iter()
        .chain(&answer.other_lookups)
        .filter(|own| !own.queries.is_empty())
    {
        page.line(&[]);
        write_lookup(&mut page, lookup);
    }
    if !answer.unverified.is_empty() {
        page.line(&[]);
    }
    answer
        .unverified
        .iter()
        .for_each(|what| page.line(&[(Style::Dim, &format!("  not verified: {what}"))]));
    page.text += &render_findings(answer, look);
    if let Some(command) = &answer.command {
        page.line(&[]);
        page.line(&[(
            Style::Cyan,
            "Where the package is installed, this asks from the pod itself:",
        )]);
        page.command((Style::Plain, "    "), Style::Bold, command);
    }
    page.text
}

pub fn render_findings(answer: &Answer, look: Look) -> String {
    let mut page = Page::new(look);
    for finding in answer
        .findings
        .iter()
        .filter(|finding| finding.caused_by().is_none())
    {
        page.line(&[]);
        write_heading(&mut page, &answer.summary, finding);
        write_details(
            &mut page,
            &answer.findings,
            finding,
            &answer.node_name,
            Detail::Verbose,
        );
    }
    page.text
}

fn write_resolver(page: &mut Page, resolver: &PodResolverFacts) {
    let libraries = match &resolver.programs {
        Some(programs) => format!("{}, in {}", list(&resolver.libraries), list(programs)),
        None => format!(
            "the pod's programs do not show which, so {} were tried",
            list(&resolver.libraries)
        ),
    };
    let servers: Vec<String> = resolver
        .nameservers
        .iter()
        .map(ToString::to_string)
        .collect();
    let rows = [
        ("library", libraries),
        ("nameserver", servers.join(" ")),
        ("search", resolver.search.join(" ")),
        ("options", resolver.options.join(" ")),
        ("dnsPolicy", resolver.dns_policy.clone().unwrap_or_default()),
    ];
    let rows = rows
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| (Style::Dim, [key.to_owned(), value]));
    page.table("  ", &rows.collect::<Vec<_>>());
}

fn time(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{:.1} ms", seconds * 1e3)
    } else {
        format!("{seconds:.1} s")
    }
}

fn write_lookup(page: &mut Page, lookup: &LookupFacts) {
    let rows = lookup.queries.iter().take(QUERIES_SHOWN).map(|query| {
        let style = if Some(&query.name) == lookup.resolved_as.as_ref() {
            Style::Bold
        } else {
            Style::Plain
        };
        let server = format!("{} {}", query.protocol, query.server);
        (
            style,
            [
                query.name.clone(),
                query.kind.to_string(),
                server,
                query.answer.clone(),
                time(query.seconds),
            ],
        )
    });
    page.table("  ", &rows.collect::<Vec<_>>());
    if lookup.queries.len() > QUERIES_SHOWN {
        page.line(&[(
            Style::Dim,
            &format!(
                "  and {} more, which -o json lists",
                lookup.queries.len() - QUERIES_SHOWN
            ),
        )]);
    }
    let result = if !lookup.records.is_empty() {
        list(&lookup.records)
    } else if lookup.addresses.is_empty() {
        "no address".to_owned()
    } else {
        list(&lookup.addresses)
    };
    let library = lookup
        .library
        .map(|library| library.to_string())
        .unwrap_or_default();
    page.line(&[(
        Style::Dim,
        &format!("  {library} gets {result} after {}", time(lookup.seconds)),
    )]);
}
