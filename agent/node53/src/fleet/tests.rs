use jiff::Timestamp;
use node53_diagnose::report::{CATALOGUE, Status};
use proptest::prelude::*;
use serde_json::json;

use super::{
    Overview, Screen, html,
    member::{Agent, Member},
    screen,
};

fn member(name: &str, changes: &[(&str, &str)]) -> Member {
    let mut annotations =
        json!({"node53/status": "ok", "node53/expires-at": "2030-01-01T00:00:00Z"});
    changes
        .iter()
        .for_each(|(key, value)| annotations[format!("node53/{key}")] = json!(value));
    Member::of(
        &serde_json::from_value(json!({"metadata": {"name": name, "annotations": annotations}}))
            .unwrap(),
    )
}

fn with_settings(name: &str, reason: Option<&str>, kernel: &str) -> Member {
    let details =
        json!({"v": 1, "settings": {"kernel": kernel, "cni": "flannel", "nameservers": name}})
            .to_string();
    let failing =
        reason.map(|reason| [("status", "failing"), ("reason", reason), ("scope", "node")]);
    member(
        name,
        &[
            &[("details", details.as_str())][..],
            failing.as_ref().map_or(&[], |verdict| verdict),
        ]
        .concat(),
    )
}

const TERMINAL: Screen = Screen {
    look: crate::publish::terminal::page::Look {
        width: 80,
        ..crate::publish::terminal::page::Look::PLAIN
    },
    height: 24,
    all: false,
    now: None,
};

#[test]
fn bad_annotations_make_a_node_unknown_with_the_cause() {
    let large = "x".repeat(5000);
    for (changes, cause) in [
        (
            &[("status", "<b>fine</b>")][..],
            "node53/status has the invalid value \"<b>fine</b>\"",
        ),
        (
            &[("status", "skipped")],
            "node53/status has the invalid value",
        ),
        (&[("status", "failing")], "node53/reason is absent"),
        (
            &[("status", "failing"), ("reason", "\x1b[2J")],
            "node53/reason has the invalid value \"\\u{1b}[2J\"",
        ),
        (
            &[("expires-at", "soon")],
            "node53/expires-at has the invalid value",
        ),
        (&[("details", "{")], "node53/details has the invalid value"),
        (
            &[("details", "{\"v\":2,\"settings\":[]}")],
            "a newer agent wrote",
        ),
        (
            &[("summary", large.as_str())],
            "node53/summary is larger than the limit of 4 KiB",
        ),
    ] {
        let member = member("a", changes);
        assert_eq!(
            (member.status, member.agent),
            (Status::Unknown, Agent::Unreadable),
            "{cause}"
        );
        assert!(
            member.summary.as_ref().unwrap().starts_with(cause),
            "{member:?}"
        );
    }
    let newer = member(
        "a",
        &[
            ("status", "warning"),
            ("reason", "NotKnownYet"),
            ("added-later", "1"),
            ("details", "{\"v\":1,\"x\":1}"),
        ],
    );
    assert_eq!(
        (newer.status, newer.cause()),
        (Status::Warning, Some("NotKnownYet"))
    );
}

#[test]
fn each_verdict_is_shown_with_its_age() {
    let checked = |at| member("a", &[("checked-at", at)]);
    let members = [
        checked("2026-01-01T03:00:00Z"),
        checked("2026-01-01T03:08:48Z"),
    ];
    let screen = Screen {
        all: true,
        now: "2026-01-01T03:09:00Z".parse().ok(),
        ..TERMINAL
    };
    let text = screen::render(&Overview::of("prod", &members), &screen);
    assert!(
        text.contains("checked 12s to 9m ago") && text.contains("-      9m"),
        "{text}"
    );
}

#[test]
fn an_expired_verdict_is_unknown_and_says_what_it_was() {
    let mut member = with_settings("a", Some("BindDenied"), "6.1");
    member.expire("2029-12-31T23:59:59Z".parse().unwrap());
    assert_eq!(member.status, Status::Failing);
    member.expire("2030-01-01T00:00:01Z".parse().unwrap());
    assert_eq!(
        (member.status, member.cause()),
        (Status::Unknown, Some("AgentStale"))
    );
    assert!(member.summary.unwrap().contains("failing BindDenied"));
}

#[test]
fn only_a_setting_that_sets_the_failing_nodes_apart_is_odd() {
    let mut nodes: Vec<Member> = (0..40)
        .map(|n| with_settings(&format!("ok-{n}"), None, if n < 2 { "3.10" } else { "6.1" }))
        .collect();
    nodes.extend((0..5).map(|n| with_settings(&format!("old-{n}"), Some("BindDenied"), "3.10")));
    nodes.push(with_settings("alone", Some("ResolverLoop"), "6.1"));
    let odd: Vec<String> = Overview::of("c", &nodes)
        .odd_ones_out
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(
        odd,
        ["kernel 3.10: 5 of 5 nodes with BindDenied, 2 of 40 healthy (usually 6.1)"]
    );
    assert!(
        Overview::of("c", &nodes[40..]).odd_ones_out.is_empty(),
        "with no healthy node, nothing is odd"
    );
}

#[test]
fn a_node_with_the_same_fault_as_a_warning_is_not_counted_as_healthy() {
    let mut nodes = ["ok", "failing", "warned"].map(|name| {
        with_settings(
            name,
            (name != "ok").then_some("ResolverLoop"),
            &(name == "ok").to_string(),
        )
    });
    nodes[2].status = Status::Warning;
    assert_eq!(Overview::of("c", &nodes).odd_ones_out[0].setting, "kernel");
}

#[test]
fn a_windows_node_is_skipped() {
    let windows =
        serde_json::from_value(json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}}))
            .unwrap();
    let nodes = [member("a", &[]), Member::of(&windows)];
    let overview = Overview::of("c", &nodes);
    assert_eq!(
        (
            overview.status,
            overview.counts.skipped,
            overview.groups.len()
        ),
        (Status::Ok, 1, 0)
    );
}

#[test]
fn every_reason_at_once_still_fits_one_screen() {
    let failing = |n: usize| {
        with_settings(
            &format!("bad-{n}"),
            Some(&CATALOGUE[n % CATALOGUE.len()].reason.to_string()),
            "3.10",
        )
    };
    let mut nodes: Vec<Member> = (0..500).map(failing).collect();
    let mut stale = member("stale", &[]);
    stale.expire(Timestamp::MAX);
    nodes.extend([
        with_settings("ok", None, "6.1"),
        member("odd", &[("status", "")]),
        stale,
        Member::of(&Default::default()),
    ]);
    let text = screen::render(&Overview::of("c", &nodes), &TERMINAL);
    assert!(
        text.lines().count() < 24 && text.lines().all(|line| line.chars().count() <= 80),
        "{text}"
    );
    assert!(
        [
            "fix: ",
            "more causes",
            "AgentStale",
            "AgentMissing",
            "Odd ones out"
        ]
        .iter()
        .all(|part| text.contains(part)),
        "{text}"
    );
    let all = screen::render(
        &Overview::of("c", &nodes),
        &Screen {
            all: true,
            ..TERMINAL
        },
    );
    assert!(
        nodes
            .iter()
            .all(|node| all.contains(&format!("\n{} ", node.name)))
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(256))]

    #[test]
    fn no_annotation_acts_in_a_terminal_or_a_page(
        key in prop::sample::select(&["status", "reason", "scope", "summary", "details", "version", "port53", "rootless"][..]),
        value in "(</script>|<!--|\x1b\\[2J|\n|\u{202e}|\"|.){0,12}",
    ) {
        let nodes = [member("a", &[("status", "failing"), ("reason", "BindDenied"), (key, &value)]), member("b", &[])];
        let overview = Overview::of("c", &nodes);
        prop_assert_eq!(overview.counts.ok, 1);
        let text = screen::render(&overview, &Screen { all: true, ..TERMINAL });
        prop_assert!(!text.contains(['\x1b', '\u{202e}']), "{}", text);
        let tags = |page: String| page.matches('<').count();
        prop_assert_eq!(tags(html::render(&overview, Timestamp::MIN)), tags(html::render(&Overview::of("c", &[]), Timestamp::MIN)));
    }
}

#[test]
fn the_two_ends_are_joined_as_far_as_every_agent_tells() {
    let node = |name: &str, reason: Option<&str>, details: serde_json::Value| {
        let (details, verdict) = (
            details.to_string(),
            reason.map(|reason| [("status", "warning"), ("reason", reason)]),
        );
        member(
            name,
            &[
                &[("details", details.as_str())][..],
                verdict.as_ref().map_or(&[], |verdict| verdict),
            ]
            .concat(),
        )
    };
    let misses = |number| {
        node(
            &format!("n{number}"),
            Some("DnsEndpointUnreachable"),
            json!({"v": 1, "unreachedNodes": ["worker-3"]}),
        )
    };
    let mut nodes: Vec<Member> = (0..12).map(misses).collect();
    nodes.extend(["worker-3", "worker-4"].map(|name| {
        node(
            name,
            None,
            json!({"v": 1, "servesDns": true, "unreachedNodes": []}),
        )
    }));
    let sentence = |nodes: &[Member]| Overview::of("test", nodes).unreached[0].to_string();
    assert_eq!(
        sentence(&nodes),
        "12 nodes cannot reach the DNS pod on worker-3, and all reach worker-4"
    );
    assert!(
        screen::render(&Overview::of("test", &nodes), &TERMINAL).contains("12 nodes cannot reach")
    );
    nodes.push(node(
        "older",
        Some("DnsEndpointUnreachable"),
        json!({"v": 1}),
    ));
    assert_eq!(
        sentence(&nodes),
        "12 nodes cannot reach the DNS pod on worker-3"
    );
}
