//! What one pod can lack while the others resolve.

use super::*;

/// Of two pods in one namespace, only the first is probed from.
fn two_pods() -> Scenario {
    Scenario::healthy().pods(&["shop/a", "shop/b"])
}

#[test]
fn a_pods_route_is_missed_only_while_its_link_is_there() {
    let routed = |links: u32, routes: u32| {
        two_pods().with(|facts| {
            let addresses: Vec<_> = facts.pods.iter().map(|pod| pod.addresses[0]).collect();
            let network = read(&mut facts.network);
            network.routes.pop();
            for (index, address) in (0..links).zip(addresses) {
                network.links.push(Link {
                    index: 10 + index,
                    kind: Some("veth".into()),
                    up: true,
                    ..Link::default()
                });
                let route = Route {
                    destination: address.into(),
                    gateway: None,
                    device: Some(10 + index),
                    ..network.routes[0].clone()
                };
                network.routes.extend((index < routes).then_some(route));
            }
        })
    };
    routed(3, 3).expect("ok");
    routed(2, 2).expect("ok");
    assert!(
        routed(3, 2)
            .expect("warning PodRouteMissing node")
            .summary
            .contains("shop/b")
    );
}

#[test]
fn a_pod_needs_a_lease_in_some_networks_folder() {
    let leased = |folder: &str, count| {
        two_pods().with(|facts| {
            let lease = |pod: &Pod| Lease {
                address: pod.addresses[0],
                sandbox: None,
            };
            let leases = Fact::Read(facts.pods.iter().take(count).map(lease).collect());
            let all = &mut read(&mut facts.cni).leases;
            all.insert("/var/lib/cni/networks/pods".into(), Fact::Read(Vec::new()));
            all.insert(format!("/var/lib/cni/networks/{folder}"), leases);
        })
    };
    leased("pods", 3).expect("ok");
    leased("old", 3).expect("ok");
    assert!(
        leased("pods", 2)
            .expect("warning PodLeaseMissing node")
            .summary
            .contains("shop/b")
    );
}

#[test]
fn a_closed_resolv_conf_counts_if_the_runtime_wrote_it_so_and_it_keeps_a_user_out() {
    let closed = |is_as_written, denied_uid| {
        let mode = FileMode {
            bits: 0o600,
            uid: 0,
            gid: 0,
            is_as_written,
            denied_uid,
        };
        two_pods().with(|facts| read(&mut facts.pods)[2].resolv_conf_mode = Some(mode))
    };
    closed(true, Some(1000)).expect("warning PodResolverUnreadable node");
    closed(true, None).expect("ok");
    closed(false, Some(1000)).expect("ok");
}
