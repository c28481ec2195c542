//! A program that the API server refuses, or that refuses the API server.

use std::collections::BTreeSet;

use node53_facts::{
    ComponentKind, Lifecycle, Logged, Program, RefusalKind,
    known::components::WATCHED_RESOURCES,
    text::{list, quote},
};

use super::{Account, name, restart, roll_back};
use crate::{
    detectors::{steps, steps::cluster::grant},
    hypothesis::Domain,
    model::Model,
    report::{Affects, Fix},
};

pub fn word(
    model: &Model,
    lifecycle: &Lifecycle,
    program: &Program,
    kind: &RefusalKind,
    line: Option<&Logged>,
) -> Account {
    let (who, again) = (
        name(model, lifecycle, &program.name),
        restart(model, lifecycle),
    );
    let then = |summary: &str| {
        again
            .clone()
            .reworded(format!("{summary}, and then {}", again.summary))
    };
    let (domain, message, fixes) = match kind {
        RefusalKind::Forbidden { user, resources } => {
            let message = format!(
                "the API server refuses {who}: {user} may not read {}",
                list(resources)
            );
            (
                Domain::Cluster,
                message,
                forbidden(model, lifecycle, user, resources),
            )
        }
        RefusalKind::Unauthorized if lifecycle.pod().is_some() => {
            let message =
                format!("the API server does not accept the token of {who}: Unauthorized");
            (
                Domain::Unknown,
                message,
                vec![then("see that its ServiceAccount exists")],
            )
        }
        RefusalKind::Unauthorized => {
            let message =
                format!("the API server does not accept the credentials of {who}: Unauthorized");
            (
                Domain::Unknown,
                message,
                vec![then("renew the credentials in its kubeconfig")],
            )
        }
        RefusalKind::CertificateNotYetValid => {
            let message = format!(
                "{who} takes the API server's certificate for not yet valid: a clock is wrong"
            );
            (Domain::Unknown, message, vec![set_clock()])
        }
        RefusalKind::CertificateExpired => {
            let renew = Fix::new(
                Affects::Cluster,
                "if this node's clock is right, renew the API server's certificate",
            );
            (
                Domain::Unknown,
                format!("{who} takes the API server's certificate for expired"),
                vec![renew, set_clock()],
            )
        }
        RefusalKind::CertificateLacksAddress => {
            let server = model
                .server_in(lifecycle, &program.name)
                .and_then(|own| own.container.api);
            let address = server.map_or("its address".to_owned(), |own| own.ip().to_string());
            let fix = format!(
                "issue the API server's certificate anew with {address} among its subject alternative names, which kubeadm calls certSANs"
            );
            (
                Domain::Cluster,
                format!("the API server's certificate lacks {address}, so {who} refuses it"),
                vec![Fix::new(Affects::Cluster, fix)],
            )
        }
        RefusalKind::CertificateOfOtherCa => (
            Domain::Cluster,
            format!("the API server's certificate is not from the CA that {who} is given"),
            vec![then(
                "make kube-controller-manager's --root-ca-file hold the CA of that certificate",
            )],
        ),
        RefusalKind::CertificateUntrusted => {
            let fix = then(
                "see that the certificate has the address that is used, and is from the cluster's \
                 CA",
            );
            (
                Domain::Unknown,
                format!("{who} does not trust the API server's certificate"),
                vec![fix],
            )
        }
    };
    let account = Account::new(domain, message);
    let account = match (line, kind) {
        (Some(line), _) => account.observed("log", &line.text),
        (None, RefusalKind::Forbidden { .. }) => {
            account.observed("a SubjectAccessReview", "denies list or watch")
        }
        (None, _) => account.observed("a handshake from the pod, with its ca.crt", "fails"),
    };
    account.fixes(fixes)
}

fn set_clock() -> Fix {
    Fix::new(
        Affects::Node,
        "compare the times in the log with the true one; if this node's is wrong, set it",
    )
    .run(steps::units::turn_ntp_on())
}

/// The option of `kubectl create clusterrolebinding` for this user, if the program can be that
/// user. The name comes from a log, and must not get rights for anyone else.
fn binding_subject(lifecycle: &Lifecycle, user: &str) -> Option<String> {
    let Some(account) = user.strip_prefix("system:serviceaccount:") else {
        return (lifecycle.kind == ComponentKind::KubeProxy && user == "system:kube-proxy")
            .then(|| format!("--user={user}"));
    };
    let (namespace, name) = account.split_once(':')?;
    let is_own = namespace == lifecycle.pod().map_or("kube-system", |pod| &pod.namespace);
    // Every pod that names no account runs as `default`.
    (is_own && name != "default").then(|| format!("--serviceaccount={account}"))
}

fn forbidden(
    model: &Model,
    lifecycle: &Lifecycle,
    user: &str,
    resources: &BTreeSet<String>,
) -> Vec<Fix> {
    let resources: Vec<&str> = resources.iter().map(String::as_str).collect();
    let is_usual = resources
        .iter()
        .all(|resource| WATCHED_RESOURCES.contains(resource));
    let Some(subject) = binding_subject(lifecycle, user).filter(|_| is_usual) else {
        let summary = format!(
            "run it under the ServiceAccount that was made for it, and let that read {}",
            list(resources)
        );
        return lifecycle
            .pod()
            .and_then(|pod| roll_back(model, pod))
            .into_iter()
            .chain([Fix::new(Affects::Cluster, summary)])
            .collect();
    };
    // Its own role and binding cannot be read from here, and one more of each works whichever of
    // them is wrong.
    let short_names: Vec<&str> = resources
        .iter()
        .filter_map(|resource| resource.split('.').next())
        .collect();
    let role = format!(
        "{}:read-{}",
        user.rsplit(':').next().unwrap_or(user),
        short_names.join("-")
    );
    let verbs = if resources.contains(&"nodes") {
        "get,list,watch"
    } else {
        "list,watch"
    };
    let fix = Fix::new(
        Affects::Cluster,
        format!("let {user} list and watch {}", list(&resources)),
    )
    .run(grant(
        model.facts,
        "clusterrole",
        &role,
        &format!("--verb={verbs} --resource={}", resources.join(",")),
    ))
    .run(grant(
        model.facts,
        "clusterrolebinding",
        &role,
        &format!("--clusterrole={} {}", quote(&role), quote(&subject)),
    ));
    // kube-proxy asks for its Node first, so its log does not show all that it lacks.
    let bind_usual = (lifecycle.kind == ComponentKind::KubeProxy).then(|| {
        let options = format!("--clusterrole=system:node-proxier {}", quote(&subject));
        Fix::new(
            Affects::Cluster,
            format!("give {user} kube-proxy's usual role, system:node-proxier"),
        )
        .run(grant(
            model.facts,
            "clusterrolebinding",
            "kube-proxy:node-proxier",
            &options,
        ))
    });
    // It tries again by itself, but only after up to a minute.
    let again = if model.has_outage() {
        restart(model, lifecycle).steps()
    } else {
        Vec::new()
    };
    bind_usual
        .into_iter()
        .chain([fix])
        .map(|fix| fix.run_all(again.clone()))
        .collect()
}
