//! Whether kubelet and the runtime are rootless, and what they then need.

use super::*;
use crate::report::Rootless;

fn rootless() -> Facts {
    let mut facts = healthy();
    for process in [&mut facts.kubelet_process, &mut facts.runtime_process] {
        let uid_map = vec![
            IdRange {
                inside: 0,
                outside: 1000,
                count: 1,
            },
            IdRange {
                inside: 1,
                outside: 100_000,
                count: 65_536,
            },
        ];
        *read(process) = Component {
            host_uid: 1000,
            user_namespace: Some(true),
            uid_map,
            ..read(process).clone()
        };
    }
    facts
}

#[test]
fn the_nodes_field_contradicts_the_processes_and_an_absent_one_never_does() {
    for (mut facts, in_namespace) in [(healthy(), false), (rootless(), true)] {
        for field in [None, Some(in_namespace), Some(!in_namespace)] {
            facts.cluster.node = Fact::Read(NodeObject {
                running_in_user_namespace: field,
                ..Default::default()
            });
            let report = match field == Some(!in_namespace) {
                true => expect(&facts, "warning RootlessStatusMismatch node"),
                false => expect(&facts, "ok"),
            };
            assert_eq!(
                report.node.rootless,
                if in_namespace {
                    Rootless::Rootless
                } else {
                    Rootless::Rootful
                }
            );
        }
    }
}

#[test]
fn a_rootless_node_misses_only_the_modules_and_controllers_that_it_needs() {
    let mut facts = rootless();
    let delegation = Delegation {
        cgroup: "/user.slice/user@1000.service".into(),
        unified: true,
        controllers: vec!["memory".into(), "pids".into()],
    };
    let modules = vec![
        ("br_netfilter".into(), Fact::Absent),
        ("overlay".into(), Fact::Absent),
    ];
    facts.prerequisites = Fact::Read(Prerequisites {
        delegation: Fact::Read(delegation),
        modules,
        ..Default::default()
    });
    let report = expect(&facts, "warning RootlessPrerequisiteMissing node");
    let subjects: Vec<&str> = report
        .findings
        .iter()
        .map(|finding| finding.subject.as_str())
        .collect();
    assert_eq!(subjects, ["cgroup-delegation", "module/br_netfilter"]);
    assert!(report.findings[0].fixes[0].commands[0].contains("Delegate=cpu"));
}
