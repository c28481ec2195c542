//! Which hop fails, and whose fault that is.

use node53_facts::Outcome::{Answered, BadReply};

use super::*;

#[test]
fn a_module_that_nothing_loads_at_boot_is_a_warning() {
    let mut facts = healthy();
    expect(&facts, "ok");
    read(&mut facts.sysctls).bridge_module_is_unlisted = true;
    expect(&facts, "warning BreaksAtReboot node");
}

fn served_from_another_node() -> Scenario {
    Scenario::healthy()
        .without_dns_pod()
        .replica_on(1)
        .pods(&["shop/web"])
}

#[test]
fn a_loss_beyond_the_node_is_not_the_nodes_fault() {
    served_from_another_node().expect("ok");
    served_from_another_node()
        .lose(|query| query.receiver == replica(1))
        .expect("failing DnsEndpointUnreachable undetermined");
}

#[test]
fn one_silent_replica_of_two_is_a_warning() {
    let node = Scenario::healthy().replica_on(1).pods(&["shop/web"]);
    node.lose(|query| query.receiver == replica(1))
        .expect("warning DnsEndpointUnreachable undetermined");
}

#[test]
fn an_upstream_that_refuses_is_reachable_and_a_silent_one_is_not_blamed_on_the_node() {
    let to_upstream = |query: &Query| query.receiver == UPSTREAM;
    let refusal = Answered {
        code: REFUSED,
        records: 0,
    };
    let node = || Scenario::healthy().pods(&["shop/web"]);
    node()
        .answer(refusal, move |query| {
            to_upstream(query) || query.question.hop == Hop::Lookup
        })
        .expect("ok");
    node()
        .lose(to_upstream)
        .expect("failing UpstreamUnreachable undetermined");
    node()
        .answer(BadReply("it is cut short".into()), to_upstream)
        .expect("failing UpstreamUnreachable undetermined");
}

#[test]
fn forwarding_that_is_off_fails_with_probes_and_without() {
    let node = || served_from_another_node().sysctl(IPV4_FORWARDING, 0);
    expect(&node().unprobed(), "failing ForwardingDisabled node");
    let report = node()
        .drop_on_node(Query::is_forwarded)
        .expect("failing ForwardingDisabled node");
    assert_eq!(roots(&report), [Reason::ForwardingDisabled]);
}

#[test]
fn a_node_needs_no_kube_proxy_while_the_service_answers() {
    let node = || {
        Scenario::healthy()
            .pods(&["shop/web"])
            .with(|facts| facts.proxy_process = Fact::Absent)
    };
    node().expect("ok");
    let to_a_service = |query: &Query| matches!(query.question.hop, Hop::Service | Hop::Api);
    node()
        .lose(to_a_service)
        .expect("failing ServiceRulesMissing node");
}

#[test]
fn rules_that_changed_after_a_refusal_are_not_the_nodes_fault() {
    let verdict = "failing DnsServiceUnreachable undetermined";
    let mut tracked_late = golden("endpoint-returns-during-the-check");
    let unwatched = read(&mut tracked_late.probes)
        .iter_mut()
        .filter(|probe| probe.outcome == Outcome::Refused && probe.trace.get().is_none());
    for probe in unwatched {
        probe.tracked = Fact::Read(Tracked {
            receiver: [10, 244, 0, 2].into(),
            receiver_port: Some(53),
            replied: false,
            masqueraded: false,
        });
    }
    expect(&tracked_late, verdict);

    let mut half_written = golden("endpoint-returns-during-the-check");
    for dump in &mut std::sync::Arc::make_mut(read(&mut half_written.rules)).dumps {
        let lines = dump.text.split_inclusive('\n');
        dump.text = lines
            .filter(|line| !line.contains("-d 10.96.0.10/"))
            .collect();
    }
    expect(&half_written, verdict);
}

#[test]
fn a_refusal_that_only_the_node_saw_speaks_for_the_pods() {
    // A dying DNS pod refused the first query itself, and used up the errors that a pod is sent.
    let mut facts = golden("endpoint-returns-during-the-check");
    let probes = read(&mut facts.probes);
    probes.retain(|probe| probe.question.protocol == Protocol::Udp);
    for probe in probes
        .iter_mut()
        .filter(|it| it.outcome == Outcome::Refused)
    {
        if probe.confirms {
            probe.outcome = Outcome::Timeout;
            read(&mut probe.trace)
                .sightings
                .retain(|seen| seen.packet.role == Role::Query);
        } else {
            probe.tracked = Fact::Read(Tracked {
                receiver: [10, 244, 0, 2].into(),
                receiver_port: Some(53),
                replied: false,
                masqueraded: false,
            });
        }
    }
    expect(&facts, "failing DnsServiceUnreachable undetermined");
}
