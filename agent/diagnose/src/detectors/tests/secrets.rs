//! No word of a program's configuration reaches the facts or the report.

use base64::Engine;
use node53_facts::{
    Exit, Fact,
    formats::{corefile, kubelet_log, log_errors, pod_log},
    secrets::{Inputs, Redactor, Source},
};
use proptest::prelude::*;

use crate::{
    report::Reason,
    scenario::{healthy, read, report_of},
};

const COREFILE: &str = "/etc/coredns/Corefile";

fn inputs(source: Source, text: &str, is_complete: bool) -> Redactor<'static> {
    let mut inputs = Inputs::default();
    inputs.add(source, text);
    inputs.is_complete = is_complete;
    Redactor::new(|| inputs)
}

fn with_corefile(text: &str) -> Redactor<'static> {
    inputs(Source::File(COREFILE.into()), text, true)
}

fn secret() -> impl Strategy<Value = String> {
    let word = prop::sample::select(
        &[
            "Winter",
            "garden",
            "Tulip",
            "swordfish",
            "Kürbis",
            "пароль",
            "staple",
        ][..],
    );
    let passphrase = (
        prop::collection::vec(word, 1..4),
        "[-_ .:/+]?",
        "[0-9]{0,4}!?",
    );
    prop_oneof![
        passphrase.prop_map(|(words, joint, end)| words.join(&joint) + &end),
        any::<[u8; 16]>().prop_map(|key| base64::prelude::BASE64_STANDARD.encode(key)),
        "[0-9a-f]{12,32}",
        "[a-z]{10,14}",
        "[0-9]{8}",
        "[a-zA-Z0-9]{6}[!@$%^&*,;=]{1,2}[a-zA-Z0-9]{6}",
    ]
}

/// As a program may write it.
fn quoted(secret: &str, manner: usize) -> String {
    match manner {
        0 => secret.to_owned(),
        1 => format!("'{secret}'"),
        2 => format!("{:?}", format!("a\n{secret}")),
        3 => format!("{}.:53", secret.to_lowercase()),
        4 => format!("--{secret}"),
        5 => format!("/etc/{secret}"),
        6 => format!("https://{secret}/a"),
        _ => format!("`{}...`", String::from_iter(secret.chars().take(9))),
    }
}

/// Whether the output has six letters in a row that it would not have without the secret.
fn leaks(secret: &str, output: &str, without: &str) -> bool {
    let (output, without) = (output.to_lowercase(), without.to_lowercase());
    let letters: Vec<char> = secret.to_lowercase().chars().collect();
    letters
        .windows(6)
        .map(String::from_iter)
        .any(|part| output.contains(&part) && !without.contains(&part))
}

/// The facts and the report of a node whose CoreDNS has died of this Corefile, and what other
/// readers make of its log.
fn outputs(corefile: &str, quote: &str, redactor: &Redactor) -> String {
    let logged = |line: String| format!("2026-01-01T00:00:00Z stderr F {line}\n");
    let mut facts = healthy();
    let server = &mut read(&mut facts.dns_pods)[0].servers[0];
    let log = logged(format!(
        "[ERROR] plugin/reload: Corefile changed but reload failed: not a zone: {quote}"
    )) + &logged(format!(
        "E0101 1 a.go:1] failed to list *v1.Service: x509: certificate is not valid for {quote}"
    )) + &logged(format!(
        "{COREFILE}:2 - Error during parsing: Unknown directive {quote}"
    ));
    server.log = Fact::Read(pod_log::matching_lines(&log, redactor));
    server.corefile = Fact::Read(corefile::parse(corefile, 53, &corefile::Nowhere).unwrap());
    server.exit = Some(Exit {
        code: 1,
        ..Exit::default()
    });
    let report = report_of(&facts);
    assert!(
        report
            .findings
            .iter()
            .any(|finding| finding.reason == Reason::DnsPodCrashing)
    );
    let reading = log_errors::Reading {
        now: None,
        has_names: false,
    };
    let errors = log_errors::reduce(&pod_log::messages(&log), reading, redactor);
    let of_kubelet = kubelet_log::shown_error(
        &format!("unable to start container process: exec: {quote}"),
        redactor,
    );
    serde_json::to_string(&(facts, report, errors, of_kubelet)).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(600))]
    #[test]
    fn a_planted_word_reaches_no_output(secret in secret(), place in 0..8usize, manner in 0..8usize) {
        let stock = ".:53 {\n kubernetes cluster.local\n forward . /etc/resolv.conf\n}\n";
        let corefile = match place {
            0 => stock.replace("{\n", &format!("{{\n {secret}\n")),
            1 => format!("{secret}\n{stock}"),
            2 => format!("{stock}{secret}\n"),
            3 => stock.replace("conf\n", &format!("conf /{secret}\n bind {secret}\n")),
            _ => stock.to_owned(),
        };
        let redactor = match place {
            ..4 => with_corefile(&corefile),
            4 => inputs(Source::Arguments, &format!("/coredns\n-a={secret}"), true),
            5 => inputs(Source::Environment, &format!("A=b\nC={secret}"), true),
            // It has been edited out since, or is in a file that cannot be read.
            6 => inputs(Source::File(COREFILE.into()), stock, false),
            _ => Redactor::without_inputs(),
        };
        let output = outputs(&corefile, &quoted(&secret, manner), &redactor);
        prop_assert!(!leaks(&secret, &output, &outputs(stock, "x", &redactor)), "{output}");
    }
}
