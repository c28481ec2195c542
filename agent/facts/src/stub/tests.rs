//! `tests/namespaces/real_resolvers` compares the libraries with the real ones.

use super::*;
use crate::facts::{NOERROR, NXDOMAIN, Outcome, RecordKind, SERVFAIL};

const POD: &str = "search shop.svc.cluster.local svc.cluster.local corp.test\nnameserver 10.0.0.1\nnameserver 10.0.0.2\noptions ndots:5\n";

fn answer(code: u16) -> Reply {
    Reply::of(Outcome::Answered { code, records: 0 })
}

fn address() -> Reply {
    Reply {
        addresses: vec![[192, 0, 2, 1].into()],
        ..Reply::of(Outcome::Answered {
            code: NOERROR,
            records: 1,
        })
    }
}

fn run(library: Library, name: &str, server: impl Fn(&Query) -> Vec<Reply>) -> Lookup {
    let (stub, mut transcript) = (Stub::new(library, POD, "", name), Transcript::default());
    loop {
        match stub.look_up(&transcript) {
            Ok(lookup) => return lookup,
            Err(pending) => pending
                .into_iter()
                .for_each(|query| transcript.record(query.clone(), server(&query))),
        }
    }
}

#[test]
fn only_musl_stops_at_a_search_domain_that_has_no_record_or_fails() {
    for code in [NOERROR, SERVFAIL] {
        let server = |query: &Query| match query.name.as_str() {
            "api.test" => vec![address()],
            "api.test.corp.test" => vec![answer(code)],
            _ => vec![answer(NXDOMAIN)],
        };
        let resolves = [Library::Glibc, Library::Go, Library::Musl]
            .map(|library| run(library, "api.test", server).resolves());
        assert_eq!(resolves, [true, true, false]);
    }
}

#[test]
fn a_dead_first_server_costs_a_timeout_for_each_name_but_with_musl() {
    let server = |query: &Query| match query.name.as_str() {
        _ if query.server == IpAddr::from([10, 0, 0, 1]) => vec![Reply::of(Outcome::Timeout)],
        "db.svc.cluster.local" => vec![address()],
        _ => vec![answer(NXDOMAIN)],
    };
    let seconds = [Library::Glibc, Library::Go, Library::Musl]
        .map(|library| run(library, "db", server).duration.as_secs());
    assert_eq!(seconds, [10, 10, 0]);
}

#[test]
fn one_lost_packet_costs_one_timeout() {
    let server = |query: &Query| match query.kind {
        RecordKind::A => vec![address()],
        _ => vec![Reply::of(Outcome::Timeout), answer(NOERROR)],
    };
    let lookup = run(Library::Glibc, "db", server);
    assert_eq!((lookup.resolves(), lookup.duration.as_secs()), (true, 5));
    assert_eq!(run(Library::Musl, "db", server).duration.as_millis(), 2500);
}

#[test]
fn what_is_no_name_is_refused_with_its_flaw() {
    for (text, flaw) in [
        ("10.0.0.1", "address"),
        ("https://a.test/", "scheme"),
        ("a.test:443", "port"),
        ("bücher.test", "xn--"),
        ("a b", "only letters"),
        ("a..b", "1 to 63"),
        ("", "1 to 63"),
        ("1.2.3", "digits"),
    ] {
        assert!(
            host_name(text).unwrap_err().to_string().contains(flaw),
            "{text}"
        );
    }
    assert_eq!(
        host_name(" _ldap._tcp.Corp.test. ").unwrap(),
        "_ldap._tcp.Corp.test."
    );
}
