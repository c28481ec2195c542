//! `tests/goldens/why.txt.snap` holds the text of each kind of answer.

use std::net::IpAddr;

use node53_diagnose::{
    model::case::{Case, Stubs},
    report::Reason,
    scenario::healthy,
    why::explain,
};
use node53_facts::{
    Library, RecordKind,
    client::*,
    known::policy_kinds::NETWORK_POLICY,
    stub::{Query, Reply, Transcript},
    *,
};
use serde_json::json;

use crate::publish::terminal::{answer::render, page::Look};

const CLUSTER_FIRST: &str = "search shop.svc.cluster.local svc.cluster.local cluster.local corp.test\nnameserver 10.96.0.10\noptions ndots:5\n";
const CLUSTER_DNS: [u8; 4] = [10, 96, 0, 10];

fn code(code: u16) -> Reply {
    Reply::of(Outcome::Answered { code, records: 0 })
}

/// Only cluster DNS knows `cart`, and 192.0.2.9 is dead.
fn usual(query: &Query) -> Reply {
    let is_known = query.name == "api.public.test"
        || (query.name == "cart.shop.svc.cluster.local"
            && query.server == IpAddr::from(CLUSTER_DNS));
    match query.kind {
        _ if query.server == IpAddr::from([192, 0, 2, 9]) => Reply::of(Outcome::Timeout),
        RecordKind::A if is_known => Reply {
            addresses: vec![[192, 0, 2, 1].into()],
            ..Reply::of(Outcome::Answered {
                code: NOERROR,
                records: 1,
            })
        },
        _ => code(if is_known { NOERROR } else { NXDOMAIN }),
    }
}

fn case(
    library: Option<Library>,
    resolv_conf: &str,
    name: &str,
    server: impl Fn(&Query) -> Reply,
) -> Case {
    let pod = Pod {
        namespace: "shop".into(),
        name: "web-1".into(),
        workload: Workload::Deployment("web".into()),
        ..Pod::default()
    };
    let client = Client {
        pod,
        resolv_conf: resolv_conf.into(),
        hosts:
            "127.0.0.1\tlocalhost\n\n# Entries added by HostAliases.\n192.0.2.7\told.corp.test\n"
                .into(),
        programs: vec![("web".into(), library)],
        ..Client::default()
    };
    let (stubs, mut transcript) = (
        Stubs::new(&client, name, None).unwrap(),
        Transcript::default(),
    );
    while let Some(query) = stubs
        .pending(&transcript, name)
        .into_iter()
        .find(|query| transcript.reply(query, 0).is_none())
    {
        transcript.record(query.clone(), vec![server(&query)]);
    }
    let service = |namespace: &str, name: &str| Service {
        namespace: namespace.into(),
        name: name.into(),
        ..Service::default()
    };
    let services = vec![
        service("shop", "cart"),
        service("payments", "ledger"),
        Service {
            is_headless: true,
            selector: [("app".into(), "db".into())].into(),
            ..service("shop", "db")
        },
        Service {
            external_name: Some("gone.public.test".into()),
            ..service("shop", "mail")
        },
    ];
    Case {
        facts: healthy(),
        spec: Fact::Read(PodSpec {
            namespace: "shop".into(),
            dns_policy: "ClusterFirst".into(),
            ..PodSpec::default()
        }),
        services: Fact::Read(services),
        members: Fact::Read(Members {
            ready: Vec::new(),
            unready: vec!["db-0".into()],
        }),
        ..Case::new(name, client, &stubs, transcript).unwrap()
    }
}

fn with_policy(policy: &str, nameservers: &[[u8; 4]], mut case: Case) -> Case {
    let nameservers = nameservers.iter().map(|&address| address.into()).collect();
    case.spec = case.spec.map(|spec| PodSpec {
        dns_policy: policy.into(),
        nameservers,
        ..spec
    });
    case
}

fn under_a_policy_for_tcp(mut case: Case) -> Case {
    let port = ServicePort {
        name: "dns".into(),
        protocol: Protocol::Udp,
        port: 53,
        target: "53".into(),
    };
    let selector = [("k8s-app".to_owned(), "kube-dns".to_owned())].into();
    case.facts.cluster.dns_service = Fact::Read(DnsService {
        addresses: vec![CLUSTER_DNS.into()],
        spec: Fact::Read(ServiceSpec {
            selector,
            ports: vec![port],
            ..ServiceSpec::default()
        }),
        ..DnsService::default()
    });
    let spec = json!({"policyTypes": ["Egress"], "egress": [{"ports": [{"port": 53}]}]});
    case.policies = Fact::Read(Policies {
        policies: vec![Policy {
            kind: &NETWORK_POLICY,
            namespace: Some("shop".into()),
            name: "allow-dns".into(),
            specs: vec![spec],
        }],
        dns_pods: vec![PodSpec {
            namespace: "kube-system".into(),
            ..PodSpec::default()
        }],
        ..Policies::default()
    });
    case.policy_groups = vec!["crd.antrea.io".into()];
    case
}

#[test]
fn each_kind_of_answer_has_its_stored_text() {
    let glibc = |resolv_conf: &str, name| case(Some(Library::Glibc), resolv_conf, name, usual);
    let no_record = |query: &Query| {
        if query.name.ends_with(".corp.test") {
            code(NOERROR)
        } else {
            usual(query)
        }
    };
    let truncated = |query: &Query| match query.protocol {
        Protocol::Udp if query.kind == RecordKind::A => Reply {
            is_truncated: true,
            ..code(NOERROR)
        },
        _ => usual(query),
    };
    let cases = [
        ("ok", glibc(CLUSTER_FIRST, "cart")),
        ("ok", glibc(CLUSTER_FIRST, "old.corp.test")),
        (
            "warning LookupWastesQueries",
            glibc(CLUSTER_FIRST, "api.public.test"),
        ),
        ("failing ServiceNotFound", glibc(CLUSTER_FIRST, "ledger")),
        (
            "failing ServiceNotFound",
            glibc(CLUSTER_FIRST, "cart.shop.svc.cluster.lokal."),
        ),
        (
            "failing HeadlessServiceEmpty",
            glibc(CLUSTER_FIRST, "db-0.db.shop.svc.cluster.local."),
        ),
        (
            "failing ExternalNameDangling",
            glibc(CLUSTER_FIRST, "mail.shop.svc.cluster.local."),
        ),
        (
            "failing NameNotFound",
            glibc(CLUSTER_FIRST, "typo.public.test."),
        ),
        (
            "failing PodDnsSettings",
            with_policy("Default", &[], glibc("nameserver 192.0.2.53\n", "cart")),
        ),
        (
            "failing PodDnsSettings",
            with_policy(
                "None",
                &[CLUSTER_DNS],
                glibc("nameserver 10.96.0.10\n", "cart"),
            ),
        ),
        (
            "warning PodDnsSettings",
            with_policy(
                "None",
                &[[192, 0, 2, 9], CLUSTER_DNS],
                glibc(
                    "nameserver 192.0.2.9\nnameserver 10.96.0.10\n",
                    "api.public.test",
                ),
            ),
        ),
        (
            "failing NetworkPolicyDenies",
            under_a_policy_for_tcp(case(Some(Library::Musl), CLUSTER_FIRST, "cart", |_| {
                Reply::of(Outcome::Timeout)
            })),
        ),
        (
            "failing ResolverLibraryFails",
            case(
                Some(Library::OldMusl),
                CLUSTER_FIRST,
                "api.public.test.",
                truncated,
            ),
        ),
        (
            "unknown SearchListBreaksMusl",
            case(None, CLUSTER_FIRST, "api.public.test", no_record),
        ),
    ];
    let mut text = String::new();
    for (verdict, case) in &cases {
        let answer = explain(case);
        let reason = answer
            .reason
            .map_or(String::new(), |reason| format!(" {reason}"));
        assert_eq!(
            format!("{}{reason}", answer.status),
            *verdict,
            "{}",
            render(&answer, Look::PLAIN)
        );
        text += &format!("{}\n", render(&answer, Look::PLAIN));
    }
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/goldens");
    insta::with_settings!({snapshot_path => folder, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("why.txt", text);
    });
}

#[test]
fn windows_line_ends_are_named_where_they_cost_the_nameserver() {
    let only_cluster_dns = |query: &Query| {
        if query.server.is_loopback() {
            Reply::of(Outcome::Timeout)
        } else {
            usual(query)
        }
    };
    let summary = |library, resolv_conf: &str| {
        explain(&case(Some(library), resolv_conf, "cart", only_cluster_dns)).summary
    };
    let windows = CLUSTER_FIRST.replace('\n', "\r\n");
    assert!(summary(Library::Glibc, &windows).contains("carriage returns"));
    assert!(summary(Library::Musl, &windows).contains("192.0.2.1"));
    assert!(summary(Library::Glibc, "").contains("names no nameserver"));
}

#[test]
fn with_rotate_each_nameserver_has_to_know_the_name() {
    let answer = |library, options: &str| {
        let resolv_conf = format!("{CLUSTER_FIRST}nameserver 192.0.2.53\n{options}");
        explain(&with_policy(
            "ClusterFirst",
            &[[192, 0, 2, 53]],
            case(Some(library), &resolv_conf, "cart", usual),
        ))
    };
    assert_eq!(answer(Library::Glibc, "").reason, None);
    for library in [Library::Glibc, Library::Go] {
        let answer = answer(library, "options rotate\n");
        assert_eq!(answer.reason, Some(Reason::PodDnsSettings));
        assert!(
            answer.summary.contains("192.0.2.53") && answer.summary.contains("rotate"),
            "{}",
            answer.summary
        );
    }
}

#[test]
fn a_reply_for_another_name_serves_musl_alone() {
    let renaming = |query: &Query| Reply {
        is_mismatched: true,
        ..usual(query)
    };
    let reason = |library| {
        explain(&case(
            Some(library),
            CLUSTER_FIRST,
            "api.public.test.",
            renaming,
        ))
        .reason
    };
    let discards = Some(Reason::ResolverLibraryFails);
    assert_eq!(
        [Library::Glibc, Library::Go, Library::Musl].map(reason),
        [discards, discards, None]
    );
}

#[test]
fn what_is_no_name_in_a_pods_resolver_file_is_not_shown() {
    let hostile = "search a\u{1b}[2Jb password=hunter2 corp.test\nnameserver 10.96.0.10\noptions token=hunter2\nhunter2\n";
    let answer = explain(&case(Some(Library::Glibc), hostile, "nothing", usual));
    let shown = render(&answer, Look::PLAIN) + &serde_json::to_string(&answer).unwrap();
    assert!(
        shown.contains("nothing.corp.test") && !shown.contains("hunter2") && !shown.contains("[2J"),
        "{shown}"
    );
}

#[test]
fn a_pod_whose_spec_cannot_be_read_is_not_told_to_change_it() {
    for host_network in [false, true] {
        let mut case = case(
            Some(Library::Glibc),
            "nameserver 192.0.2.9\n",
            "api.public.test",
            usual,
        );
        case.client.pod.host_network = host_network;
        case.spec = Fact::unreadable("the pod", "no answer");
        let answer = explain(&case);
        assert!(
            answer.summary.contains("whose spec could not be read"),
            "{}",
            answer.summary
        );
        assert_eq!(
            answer.findings[0].fixes[0].needs_no_undo(),
            Some("nothing to undo, as it only reads")
        );
    }
}
