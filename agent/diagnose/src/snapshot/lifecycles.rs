//! Snapshots from before pods' lifecycles were read have a DNS server's exits only in `dns_pods`.

use node53_facts::{
    ComponentKind, DnsPod, DnsRole, DnsServer, Fact, Facts, Lifecycle, Program, Run, RunAs,
};

/// Gives each DNS pod that has had an exit the lifecycle that would be read today.
pub fn fill_in(facts: &mut Facts) {
    let exited = facts.dns_pods.iter().filter(|dns| {
        dns.servers
            .iter()
            .any(|server| server.exit.is_some() || server.previous.is_some())
    });
    let lifecycles: Vec<Lifecycle> = exited.map(lifecycle).collect();
    if !facts.lifecycles.is_collected() && !lifecycles.is_empty() {
        facts.lifecycles = Fact::Read(lifecycles);
    }
}

fn lifecycle(dns: &DnsPod) -> Lifecycle {
    let kind = match dns.pod.dns_role {
        Some(DnsRole::NodeCache) => ComponentKind::NodeCache,
        _ => ComponentKind::ClusterDns,
    };
    Lifecycle {
        programs: dns.servers.iter().map(program).collect(),
        ..Lifecycle::new(kind, RunAs::Pod(dns.pod.clone()))
    }
}

fn program(server: &DnsServer) -> Program {
    let latest = Run {
        started_at: server.started_at,
        exit: server.exit.clone(),
        log_path: server.log_path.clone(),
        ..Run::default()
    };
    let previous = server.previous.as_ref().map(|(exit, _)| Run {
        started_at: None,
        exit: Some(exit.clone()),
        ..latest.clone()
    });
    Program {
        name: server.container.clone(),
        image: server.image.clone(),
        restarts: server.attempt,
        latest,
        previous,
        ..Program::default()
    }
}
