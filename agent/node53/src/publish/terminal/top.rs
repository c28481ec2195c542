//! `top` for a person: who asks, who answers, and for what.

use std::time::Duration;

use node53_diagnose::report::{Figures, Top, TopClient, TopServer, TrafficHop};
use node53_facts::text::{clip, count, latency, thousands};

use crate::publish::terminal::page::{Look, Page, Style};

type Row = (Style, [String; 8]);

const ROWS: usize = 20;
const NAMES: usize = 10;
/// The title, the three headings with a blank line before each, the notes on rows left out, and the
/// cursor's line.
const OTHER_LINES: usize = 11;
const LABEL_BYTES: usize = 72;
/// What the figures take with all of their columns, and without those of queries and NXDOMAIN.
const FIGURES_WIDTH: [usize; 2] = [72, 54];

fn heading(first: &str) -> Row {
    (
        Style::Dim,
        [
            first,
            "QUERIES",
            "RATE/S",
            "UNANSWERED",
            "ERRORS",
            "NXDOMAIN",
            "P50",
            "P99",
        ]
        .map(str::to_owned),
    )
}

fn row(label: &str, figures: &Figures) -> Row {
    let number = |number: u64| thousands(number as usize);
    let with_share = |part: u64| match part {
        0 => "0".to_owned(),
        _ => format!(
            "{} ({:.1}%)",
            number(part),
            part as f64 * 100.0 / figures.queries.max(1) as f64
        ),
    };
    let time = |seconds: Option<f64>| {
        let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        time.map_or("-".to_owned(), latency)
    };
    let cells = [
        label.to_owned(),
        number(figures.queries),
        format!("{:.1}", figures.per_second),
        with_share(figures.unanswered),
        with_share(figures.errors),
        number(figures.nxdomain),
        time(figures.p50_seconds),
        time(figures.p99_seconds),
    ];
    (
        if figures.unanswered > 0 {
            Style::Yellow
        } else {
            Style::Plain
        },
        cells,
    )
}

fn client_label(client: &TopClient) -> String {
    match client.address {
        Some(address) if client.is_node => format!("the node ({address})"),
        Some(address) => address.to_string(),
        None => "all others".to_owned(),
    }
}

fn server_label(server: &TopServer, top: &Top) -> String {
    let Some(address) = server.server else {
        return "all others".to_owned();
    };
    let address = if address.port() == 53 {
        address.ip().to_string()
    } else {
        address.to_string()
    };
    // A query counts for the DNS pod that the Service sent it to, so the Service's own row has only
    // those lost before.
    let is_leftover = server.figures.unanswered == server.figures.queries
        && top
            .servers
            .iter()
            .any(|own| own.hop == server.hop && own.pod.is_some());
    match (&server.pod, server.hop) {
        (Some(pod), _) => format!("{pod} ({address})"),
        (None, TrafficHop::Upstream) => format!("{address} (upstream)"),
        (None, TrafficHop::Service | TrafficHop::Cache) if is_leftover => {
            format!("{address} (reached no DNS pod)")
        }
        (None, TrafficHop::Service | TrafficHop::Cache) => format!("{address} (cluster DNS)"),
        (None, _) => address,
    }
}

fn cut(mut rows: Vec<Row>, limit: usize) -> Vec<Row> {
    if rows.len() > limit {
        let more = format!("and {} more", thousands(rows.split_off(limit).len()));
        rows.push((
            Style::Dim,
            std::array::from_fn(|column| {
                if column == 0 {
                    more.clone()
                } else {
                    String::new()
                }
            }),
        ));
    }
    rows
}

/// The labels give way to the figures, and on a narrow screen two of the figures do too.
fn fit(rows: &mut [Row], width: usize) {
    let is_narrow = width < FIGURES_WIDTH[0] + LABEL_BYTES / 2;
    let room = width
        .saturating_sub(FIGURES_WIDTH[usize::from(is_narrow)])
        .clamp(16, LABEL_BYTES);
    for (_, [label, queries, .., nxdomain, _, _]) in rows {
        *label = clip(label, room);
        if is_narrow {
            (*queries, *nxdomain) = Default::default();
        }
    }
}

/// `screen` is the width and the height to fit.
pub fn render(top: &Top, look: Look, screen: Option<(usize, usize)>) -> String {
    let width = screen.map_or(look.width, |(width, _)| width);
    let mut page = if screen.is_some() {
        Page::cutting(Look { width, ..look })
    } else {
        Page::new(look)
    };
    let mut clients: Vec<(String, &Figures)> = top
        .pods
        .iter()
        .map(|pod| (pod.pod.clone(), &pod.figures))
        .collect();
    clients.extend(
        top.other_clients
            .iter()
            .map(|client| (client_label(client), &client.figures)),
    );
    clients.sort_by_key(|(_, figures)| std::cmp::Reverse(figures.queries));
    let queries = clients
        .iter()
        .map(|(_, figures)| figures.queries as usize)
        .sum();
    let seconds = (top.seconds * 10.0).round() / 10.0;
    let title = format!(
        ": {} DNS {} in {seconds} s",
        thousands(queries),
        if queries == 1 { "query" } else { "queries" }
    );
    page.line(&[(Style::Bold, &top.node_name), (Style::Plain, &title)]);
    if top.missed_packets > 0 {
        let missed = count(top.missed_packets as usize, "packet");
        page.line(&[(
            Style::Yellow,
            &format!(
                "top itself missed {missed}: the counts are too low, and none of that is shown as \
                 loss"
            ),
        )]);
    }
    if queries == 0 {
        return page.text;
    }
    let room = screen.map_or(ROWS * 2 + NAMES, |(_, height)| {
        height.saturating_sub(OTHER_LINES).max(3)
    });
    let (for_servers, for_names) = (
        top.servers.len().min(room / 3),
        top.names.len().min(room / 3).min(NAMES),
    );
    let blank = (Style::Plain, <[String; 8]>::default());
    let rows = [
        vec![blank.clone(), heading("POD")],
        cut(
            clients
                .iter()
                .map(|(label, figures)| row(label, figures))
                .collect(),
            room - for_servers - for_names,
        ),
        vec![blank, heading("SERVER")],
        cut(
            top.servers
                .iter()
                .map(|server| row(&server_label(server, top), &server.figures))
                .collect(),
            for_servers,
        ),
    ];
    let mut rows = rows.concat();
    fit(&mut rows, width);
    page.table("", &rows);
    page.line(&[]);
    let names = top.names.iter().take(for_names).map(|own| {
        (
            Style::Plain,
            [thousands(own.queries as usize), own.name.clone()],
        )
    });
    page.table(
        "",
        &[(Style::Dim, ["QUERIES", "NAME"].map(str::to_owned))]
            .into_iter()
            .chain(names)
            .collect::<Vec<_>>(),
    );
    page.text
}

#[cfg(test)]
mod tests {
    use node53_diagnose::report::TopPod;
    use node53_facts::Tally;

    use super::*;

    fn figures(answered: u64, unanswered: u64) -> Figures {
        let mut tally = Tally {
            unanswered,
            ..Tally::default()
        };
        (0..answered).for_each(|_| tally.answers.record(350));
        Figures::new(&tally, 1.0)
    }

    fn top_of(pod: String, servers: Vec<TopServer>) -> Top {
        Top {
            node_name: "worker-1".to_owned(),
            started_at: jiff::Timestamp::UNIX_EPOCH,
            seconds: 1.0,
            missed_packets: 0,
            pods: vec![TopPod {
                pod,
                figures: figures(1, 1200),
            }],
            other_clients: Vec::new(),
            servers,
            names: Vec::new(),
        }
    }

    #[test]
    fn the_services_share_of_a_partial_loss_does_not_read_as_an_outage() {
        let server = |address: &str, pod: Option<&str>, figures| TopServer {
            server: address.parse().ok(),
            pod: pod.map(str::to_owned),
            hop: TrafficHop::Service,
            figures,
        };
        let service = || server("10.96.0.10:53", None, figures(0, 10));
        let pod = server("10.244.0.2:53", Some("kube-system/coredns"), figures(90, 0));
        for (servers, label) in [
            (vec![pod, service()], "(reached no DNS pod)"),
            (vec![service()], "(cluster DNS)"),
        ] {
            let text = render(&top_of("shop/web".to_owned(), servers), Look::PLAIN, None);
            assert!(text.contains(&format!("10.96.0.10 {label}")), "{text}");
        }
    }

    #[test]
    fn a_long_name_does_not_push_the_figures_off_the_screen() {
        let top = top_of(format!("shop/{}", "web".repeat(30)), Vec::new());
        for width in [80, 100, 120, 200] {
            let text = render(&top, Look::PLAIN, Some((width, 24)));
            assert!(
                text.contains("1,200 (99.9%)") && text.contains("0.35 ms  0.35 ms"),
                "{text}"
            );
        }
    }
}
