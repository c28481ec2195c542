//! Faults drawn from every mechanism that loses a packet. The place must be right in all, and the
//! mechanism in most.

mod faults;

use std::collections::BTreeMap;

use node53_tests::{
    Host, Node, Report,
    cluster::{ROUTED_PODS, pair},
    setting,
};
use serde_json::Value;

use self::faults::{Fault, HUNG, Layout, Site};

/// For each layout. `FAULTS=1000` takes all, and `SEED` draws others.
const DRAWN: usize = 5;
const SEED: usize = 53;
const RESOLVES: &str = ". /scene; $IN_CLIENT dig +short +time=1 +tries=1 @10.96.0.10 kubernetes.default.svc.cluster.local | grep -x 10.96.0.1
    $IN_CLIENT dig +short +time=1 +tries=1 @$DNS_IP kubernetes.default.svc.cluster.local | grep -x 10.96.0.1";

const NO_DROP_REASONS: &str =
    r#"(.facts.probes.read[].trace | objects | .read | objects | .drops) = "absent""#;

#[derive(Default)]
struct Tally {
    drawn: usize,
    /// Of those whose mechanism this node can know.
    knowable: usize,
    unnamed: Vec<String>,
    unnamed_without_reasons: usize,
    wrong: Vec<String>,
}

#[test]
fn the_place_is_always_right_and_the_mechanism_is_never_wrong() {
    let (first, second) = pair("near", "far");
    let mut tally = Tally::default();
    try_layout(Layout::Bridge, &first, &second, &mut tally);
    [&first, &second]
        .iter()
        .for_each(|node| drop(node.sh("/opt/lab/connect vxlan")));
    try_layout(Layout::Vxlan, &second, &first, &mut tally);

    first.sh("stop_dns");
    [&first, &second]
        .iter()
        .for_each(|node| drop(node.sh(&format!("/opt/lab/connect routes; {ROUTED_PODS}"))));
    first.sh("start_dns '.nodeName = \"test-near\"'");
    first.wait("is_healthy");
    try_layout(Layout::Routed, &first, &second, &mut tally);
    try_layout(Layout::RoutedAcross, &second, &first, &mut tally);

    let Tally {
        drawn,
        knowable,
        unnamed,
        unnamed_without_reasons,
        wrong,
    } = tally;
    println!("without drop reasons, {unnamed_without_reasons} unnamed");
    println!(
        "{drawn} faults, {} wrong; of {knowable} mechanisms, {} unnamed: {unnamed:#?}",
        wrong.len(),
        unnamed.len()
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
    assert!(knowable > 0 && unnamed.len() * 10 <= knowable);
}

/// The client runs on `here`, which is the node that is checked.
fn try_layout(layout: Layout, here: &Node, other: &Node, tally: &mut Tally) {
    here.sh("start_pod default client; pod_ready default client");
    here.wait("pod_resolves default/client");
    other.sh("/opt/lab/scene default/client >/scene");
    let scene = here.sh("/opt/lab/scene default/client | tee /scene");
    let variables: BTreeMap<&str, &str> = scene
        .lines()
        .filter_map(|line| line.split_once('='))
        .collect();
    here.check("").assert("ok");

    let mut faults = faults::all(layout);
    fastrand::Rng::with_seed((setting("SEED", SEED) + layout as usize) as u64).shuffle(&mut faults);
    for fault in faults.iter().take(setting("FAULTS", DRAWN)) {
        let run = |script: &str| match fault.site {
            Site::ThisNode => drop(here.sh(&format!(". /scene; {script}"))),
            Site::OtherNode => drop(other.sh(&format!(". /scene; {script}"))),
            Site::Router => (if layout.is_across() { other } else { here }).on_router(script),
        };
        run(&fault.apply);
        let live =
            here.report_of("node53 snapshot >/snapshot.json & node53 check -o json || code=$?; wait; exit ${code:-0}");
        if live["scope"] == "node"
            && live
                .first_undo()
                .iter()
                .any(|command| !command.starts_with("echo '"))
        {
            here.rehearse(&live.first_fix().join("\n"), &live.first_undo().join("\n"));
        }
        run(&fault.undo);
        let replayed = here.check("--from /snapshot.json");
        let title = format!("{layout:?}: {}", fault.apply);
        tally.drawn += 1;
        tally.knowable += usize::from(fault.mechanism.is_some());
        match judge(fault, &variables, &live)
            .and_then(|is_named| same(&live, &replayed).map(|()| is_named))
        {
            Ok(true) => {}
            Ok(false) => tally.unnamed.push(title),
            Err(flaw) => tally.wrong.push(format!(
                "{title}\n{flaw}\n{}",
                here.sh("node53 check --from /snapshot.json || true")
            )),
        }
        let older = here.report_of(&format!(
            "jq '{NO_DROP_REASONS}' /snapshot.json >/older.json; node53 check -o json --from /older.json"
        ));
        match judge_without_reasons(fault, &variables, &older) {
            Ok(is_named) => tally.unnamed_without_reasons += usize::from(!is_named),
            Err(flaw) => tally.wrong.push(format!(
                "{layout:?}, without drop reasons: {}\n{flaw}",
                fault.apply
            )),
        }
        here.keep("cat /snapshot.json", &live.verdict());
        here.wait(RESOLVES);
    }
    here.sh("stop_pods");
}

fn lookups_trace(report: &Report) -> Option<&Value> {
    let is_lookup = |trace: &&Value| {
        trace["pod"] == "default/client" && trace["hop"] == "service" && trace["protocol"] == "udp"
    };
    report["path"]["traces"].as_array()?.iter().find(is_lookup)
}

/// Whether the mechanism is named, where it can be.
fn judge(fault: &Fault, variables: &BTreeMap<&str, &str>, report: &Report) -> Result<bool, String> {
    let expand = |text: &str| {
        variables
            .iter()
            .rev()
            .fold(text.to_owned(), |text, (name, value)| {
                text.replace(&format!("${name}"), value)
            })
    };
    let trace =
        lookups_trace(report).ok_or_else(|| format!("the lookup has no trace: {report}"))?;
    let last = trace["steps"]
        .as_array()
        .unwrap()
        .iter()
        .rfind(|step| step["pod"].is_null());
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let seen = (
        text(&trace["place"]),
        text(&trace["lost"]),
        last.map(|step| ["packet", "direction", "link"].map(|key| text(&step[key]))),
    );
    let wanted = (
        fault.place.to_owned(),
        fault.lost.to_owned(),
        fault
            .last
            .map(|own| [own.packet, own.direction, own.link].map(expand)),
    );
    if seen != wanted {
        return Err(format!("the place is {seen:?}, not {wanted:?}"));
    }
    let is_this_nodes = fault
        .mechanism
        .as_ref()
        .is_some_and(|(reason, _)| !["", "DnsEndpointUnreachable"].contains(reason));
    if report.roots().len() > 1 || (report["scope"] == "node" && !is_this_nodes) {
        return Err(format!(
            "it blames too much: {:?}, {}",
            report.roots(),
            report.verdict()
        ));
    }
    // Nothing drops the query to a stopped process, so the headline names the cause and the trace
    // has none.
    let cause = trace["cause"].as_str().or(report["summary"]
        .as_str()
        .filter(|_| report["reason"] == HUNG));
    match (&fault.mechanism, cause) {
        (None, None) => Ok(true),
        (Some(_), None) => Ok(false),
        (Some((reason, words)), Some(cause))
            if cause.contains(&expand(words)) && text(&report["reason"]) == *reason =>
        {
            Ok(true)
        }
        (wanted, cause) => Err(format!(
            "the cause is {cause:?} in {}, not {wanted:?}",
            report.verdict()
        )),
    }
}

/// Nothing else shows that a DNS pod made a reply, and dropped it.
fn judge_without_reasons(
    fault: &Fault,
    variables: &BTreeMap<&str, &str>,
    report: &Report,
) -> Result<bool, String> {
    let lost = if fault.place == "at-server" {
        "query"
    } else {
        fault.lost
    };
    judge(
        &Fault {
            lost,
            ..fault.clone()
        },
        variables,
        report,
    )
}

fn same(live: &Report, replayed: &Report) -> Result<(), String> {
    let gist = |report: &Report| {
        let trace = lookups_trace(report)
            .map(|trace| ["place", "summary", "cause"].map(|key| trace[key].clone()));
        (
            report.verdict(),
            report["summary"].clone(),
            report["findings"][0]["fixes"].clone(),
            trace,
        )
    };
    (gist(live) == gist(replayed))
        .then_some(())
        .ok_or_else(|| format!("it replays as {:?}, not {:?}", gist(replayed), gist(live)))
}
