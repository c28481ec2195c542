//! Single edits of CoreDNS's Deployment, Corefile, Service and RBAC. Most must be named, and none
//! blamed on the node.

mod edits;

use node53_tests::{Host, Node, setting};

use self::edits::{Edit, Object};

/// `EDITS=100` takes all, `SEED` draws others, and `EDIT=TEXT` takes those that hold the text.
const DRAWN: usize = 5;
const SEED: usize = 53;

#[test]
fn the_edited_thing_is_named_and_the_node_is_never_blamed() {
    let node = Node::shared().with_client();
    node.stop_dns();
    node.change("start_dns", "restore_objects");
    let mut edits = edits::all();
    fastrand::Rng::with_seed(setting("SEED", SEED) as u64).shuffle(&mut edits);
    edits.retain(|edit| {
        std::env::var("EDIT")
            .ok()
            .is_none_or(|text| edit.change.contains(&text))
    });
    edits.truncate(setting("EDITS", DRAWN));
    // Those of the Service need a working pod, and can share one.
    edits.sort_by_key(|edit| edit.object != Object::Service);

    let (mut unnamed, mut blamed) = (Vec::new(), Vec::new());
    for edit in &edits {
        apply(&node, edit);
        node.wait(edit.shows_as);
        let report = node.check("");
        node.record("", &report.verdict());
        let root = &report["findings"][0];
        let mut said = format!("{} {}", root["message"], root["evidence"]);
        if edit.object == Object::Scheduling {
            said += &ask_fleet(&node);
        }
        println!(
            "{}\n    {}: {}",
            edit.change,
            report.verdict(),
            report["summary"]
        );
        if report
            .findings()
            .iter()
            .any(|finding| finding["scope"] == "node")
            || report.roots().len() > 1
        {
            blamed.push(format!("{}\n{report}", edit.change));
        } else if report.status() == "ok" || !said.contains(edit.names) {
            unnamed.push(format!("{}\n{said}", edit.change));
        }
        node.sh("restore_objects");
    }
    println!(
        "{} edits, {} blamed on the node, {} unnamed: {unnamed:#?}",
        edits.len(),
        blamed.len(),
        unnamed.len()
    );
    assert!(blamed.is_empty(), "{}", blamed.join("\n"));
    assert!(!edits.is_empty() && unnamed.len() * 10 <= edits.len());
}

fn apply(node: &Node, Edit { object, change, .. }: &Edit) {
    match object {
        Object::Service => {
            node.wait("is_healthy");
            node.sh(change)
        }
        Object::Corefile => node.sh(&format!("stop_dns; corefile '{change}'; start_dns")),
        Object::Rbac => node.sh(&format!("stop_dns; corefile ''; {change}; start_dns")),
        Object::Pod => node.sh(&format!("stop_dns; corefile ''; start_dns '{change}'")),
        Object::Scheduling => node.sh(&format!(
            "stop_dns; corefile ''; jq '{change}' /opt/lab/coredns.json | k create -f -"
        )),
    };
}

/// No node may read a pod that is bound to none.
fn ask_fleet(node: &Node) -> String {
    node.declare_faults(&["DnsNoEndpoints"]);
    node.sh(&format!(
        "systemd-run -q --collect -u daemon node53 run {}",
        crate::daemon::QUICK
    ));
    node.wait("kubectl get nodes -o json | grep DnsNoEndpoints");
    node.sh("node53 fleet -o json | jq -c .dnsWorkload; systemctl stop daemon; node53 unpublish")
}
