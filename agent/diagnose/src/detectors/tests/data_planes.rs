//! Data planes that no test runs. The goldens named `real-cilium-*` have the states that were run.

use super::*;

fn each_trace(facts: &mut Facts, change: impl Fn(&mut Trace)) {
    for probe in read(&mut facts.probes) {
        if let Fact::Read(trace) = &mut probe.trace {
            change(trace);
        }
    }
}

#[test]
fn a_circle_through_another_host_is_not_blamed_on_the_node_where_the_ttl_runs_out() {
    let after_laps = |laps: u8| {
        let mut facts = golden("lost-to-ipsec-or-ttl");
        each_trace(&mut facts, |trace| {
            let (last, uplink) = (trace.sightings.last().unwrap().clone(), 2);
            for lap in 1..=laps {
                for (outgoing, ttl) in [(true, 65 - 2 * lap), (false, 64 - 2 * lap)] {
                    let packet = Headers { ttl, ..last.packet };
                    trace.sightings.push(Sighting {
                        link: uplink,
                        outgoing,
                        packet,
                        ..last.clone()
                    });
                }
            }
            read(&mut trace.drops)[0].reason = known::drops::BAD_HEADER.into();
            trace.counters.clear();
        });
        facts
    };
    expect(&after_laps(0), "failing PacketDropped node");
    expect(&after_laps(3), "failing PacketDropped undetermined");
}

#[test]
fn an_enforcer_that_cannot_be_asked_gets_its_own_command_printed() {
    for (plugin, pod, command) in [
        (
            "aws-cni",
            "aws-node-x2x7k",
            "grep DENY /var/log/aws-routed-eni/network-policy-agent.log",
        ),
        (
            "ovn-k8s-cni-overlay",
            "ovnkube-node-x2x7k",
            "exec ovnkube-node-x2x7k -- ovn-nbctl",
        ),
        (
            "antrea",
            "antrea-agent-x2x7k",
            "exec antrea-agent-x2x7k -- antctl",
        ),
    ] {
        let node = Scenario::healthy()
            .cilium()
            .pods(&["shop/web", "bank/api"])
            .with(|facts| {
                let cni = read(&mut facts.cni);
                cni.files[0].network =
                    cni_config(&format!(r#"{{"name":"pods","type":"{plugin}"}}"#));
                cni.agents = Fact::unreadable("/proc", "it is hidden");
                let agent = Pod {
                    namespace: "kube-system".into(),
                    name: pod.into(),
                    uid: pod.into(),
                    host_network: true,
                    ..Pod::default()
                };
                read(&mut facts.pods).push(agent);
            });
        let report = node
            .drop_on_node(|query| query.is_from("shop") || query.is_from("bank"))
            .expect("failing DnsEndpointUnreachable undetermined");
        let fixes = format!("{:?}", report.findings[0].fixes);
        assert!(fixes.contains(command), "{fixes}");
    }
}

#[test]
fn under_netkit_a_drop_has_no_reason_and_is_seen_on_no_link_of_the_node() {
    let mut facts = golden("real-cilium-clusterwide-deny");
    each_trace(&mut facts, |trace| {
        trace
            .sightings
            .retain(|sighting| sighting.pod_uid.is_some());
        read(&mut trace.drops)
            .iter_mut()
            .for_each(|dropped| dropped.reason = "NOT_SPECIFIED".into());
    });
    expect(&facts, "failing NetworkPolicyDenies cluster");
}

#[test]
fn a_counter_that_another_pod_moves_is_not_believed() {
    let with_noise = |name, cause| {
        let mut facts = golden(name);
        each_trace(&mut facts, |trace| {
            read(&mut trace.data_plane_drops).push(DataPlaneDrop {
                cause,
                site: DropSite::Egress,
            })
        });
        facts
    };
    // The agent says that these pods have no policy.
    expect(
        &with_noise("real-cilium-tail-calls-missing", DropCause::Policy),
        "failing DataPlaneDrops node",
    );
    expect(
        &with_noise("real-cilium-dns-egress-denied", DropCause::NotLoaded),
        "failing DataPlaneDrops undetermined",
    );
    expect(
        &with_noise("real-cilium-tenant-denied", DropCause::NotLoaded),
        "ok",
    );
}

#[test]
fn a_drop_that_nothing_could_have_shown_is_not_taken_for_the_dns_proxy() {
    let mut facts = golden("real-cilium-proxy-agent-hung");
    each_trace(&mut facts, |trace| {
        (trace.drops, trace.data_plane_drops) = (Fact::Absent, Fact::Absent)
    });
    expect(&facts, "warning CniAgentFailing node");
}
