//! The CNI's config, programs and agent.

use super::*;

#[test]
fn the_symptom_of_an_ignored_cause_is_ignored_too() {
    let mut facts = healthy();
    let cni = read(&mut facts.cni);
    cni.files[0].network = cni_config(r#"{"name":"a","type":"cilium-cni"}"#);
    cni.binaries
        .insert("cilium-cni".into(), Binary::Missing(None));
    expect(&facts, "failing CniAgentMissing node");
    let report = diagnose(
        &facts,
        &Selection {
            ignore: vec![Reason::CniAgentMissing],
            ..Default::default()
        },
    );
    assert_eq!(verdict_of(&report), "ok");
    assert_eq!(report.findings[1].reason, Reason::CniPluginMissing);
}

#[test]
fn a_stopped_runtime_explains_a_missing_cni_agent() {
    let mut facts = healthy();
    read(&mut facts.cni).files[0].network = cni_config(r#"{"name":"a","type":"cilium-cni"}"#);
    facts.runtime = Fact::Absent;
    expect(&facts, "failing CniAgentMissing node");
    facts.runtime_process = Fact::Absent;
    let report = expect(&facts, "failing RuntimeDown node");
    assert_eq!(
        report.findings[1].caused_by(),
        Some(report.findings[0].id.as_str())
    );
}
