//! A container or a unit that keeps exiting.

use node53_facts::{
    Confinement, Exit, Lifecycle, Pod, Program, Run, RunAs, SecurityModule, Signal,
    known::{
        kubelet_errors::{is_about_spec, is_exhaustion},
        signals,
    },
    text::quote,
};
use serde_json::json;

use super::{Account, name, readiness, restart, roll_back};
use crate::{
    detectors::{commands, steps},
    model::{Model, Server},
    report::{Affects, Evidence, Fix, Scope},
};

/// One ending, with all that is known of it.
struct Crash<'a> {
    who: String,
    pod: Option<&'a Pod>,
    container: &'a str,
    exit: &'a Exit,
    restarts: u32,
    /// The runtime's words if it could not start the program, else the program's last error.
    words: Option<&'a str>,
    program: Option<&'a Program>,
}

enum Cause<'a> {
    OutOfMemory,
    Confined(&'a Confinement),
    Corefile,
    Liveness(String, Option<Fix>),
    Other,
}

fn words_of(run: &Run) -> Option<&str> {
    run.start_error.as_deref().or(run
        .log
        .get()
        .and_then(|log| log.last.as_ref())
        .map(|line| line.text.as_str()))
}

pub fn of_program(model: &Model, lifecycle: &Lifecycle, program: &Program, run: &Run) -> Account {
    let exit = run.exit.clone().unwrap_or_default();
    let crash = Crash {
        who: name(model, lifecycle, &program.name),
        pod: lifecycle.pod(),
        container: &program.name,
        exit: &exit,
        restarts: program.restarts,
        words: words_of(run),
        program: Some(program),
    };
    let account = word(model, &crash, cause_of(&crash));
    let read_log = match &lifecycle.host {
        RunAs::Pod(_) => read_log(model, &run.log_path),
        RunAs::Unit(unit) => {
            Fix::new(Affects::Node, "read its log").read(commands::journal(model.facts, unit))
        }
    };
    let is_open = account.scope != Scope::Cluster;
    account.fixes(
        is_open
            .then(|| [restart(model, lifecycle), read_log])
            .into_iter()
            .flatten(),
    )
}

pub fn of_server(model: &Model, server: Server, exit: &Exit) -> Account {
    let lifecycle = model.lifecycle_of(server.pod());
    let program = lifecycle.and_then(|lifecycle| lifecycle.program(&server.container.container));
    let run = lifecycle
        .zip(program)
        .and_then(|(lifecycle, program)| model.failed_run(lifecycle, program));
    let fatal = server.exited_with(|signal| matches!(signal, Signal::ConfigError | Signal::Fatal));
    let known = fatal.or(server
        .exited_with(|signal| !matches!(signal, Signal::ApiUnreachable | Signal::UpstreamTimeout)));
    let api = server
        .exited_with(|signal| signal == Signal::ApiUnreachable)
        .filter(|line| line.text.starts_with("dial "));
    let crash = Crash {
        who: server.name().to_owned(),
        pod: Some(server.pod()),
        container: &server.container.container,
        exit,
        restarts: server.container.attempt,
        words: known
            .map(|line| line.text.as_str())
            .or(run.and_then(words_of))
            .or(api.map(|line| line.text.as_str())),
        program,
    };
    // Its `kubernetes` plugin words a failure to reach the API server as it does a mistake in the
    // Corefile.
    let is_corefile = fatal.is_some_and(|line| {
        line.signal == Signal::ConfigError && !line.text.contains("/serviceaccount/")
    });
    let liveness = lifecycle
        .filter(|_| [0, 137, 143].contains(&exit.code))
        .and_then(|own| readiness::hopeless_liveness(model, own, server));
    let cause = match (cause_of(&crash), liveness) {
        (Cause::Other, _) if is_corefile => Cause::Corefile,
        (Cause::Other, Some((why, fix))) => Cause::Liveness(why, fix),
        (cause, _) => cause,
    };
    let mut account = word(model, &crash, cause);
    account.evidence.extend(
        server
            .container
            .log
            .error()
            .map(|error| Evidence::observed("log", error)),
    );
    let is_open = account.scope != Scope::Cluster;
    account.fixes(is_open.then(|| read_log(model, &server.container.log_path)))
}

fn read_log(model: &Model, path: &str) -> Fix {
    Fix::new(Affects::Pod, "read its log, which is on this node's disk").read(commands::in_node(
        model.facts,
        format!("tail -n 30 {}", quote(path)),
    ))
}

fn cause_of<'a>(crash: &Crash<'a>) -> Cause<'a> {
    let mut confinement = crash
        .program
        .into_iter()
        .flat_map(|program| &program.confinement);
    let is_it = |own: &&Confinement| {
        own.denied.is_some()
            || (own.module == SecurityModule::Seccomp
                && signals::of_exit_code(crash.exit.code) == Some("SIGSYS"))
    };
    match confinement.find(is_it) {
        _ if crash.exit.reason == "OOMKilled" => Cause::OutOfMemory,
        Some(confinement) => Cause::Confined(confinement),
        None => Cause::Other,
    }
}

fn profile(confinement: &Confinement) -> String {
    let kind = match confinement.module {
        SecurityModule::Seccomp => "the seccomp profile",
        SecurityModule::AppArmor => "the AppArmor profile",
        SecurityModule::SeLinux => "the SELinux context",
    };
    format!("{kind} {}", confinement.profile)
}

/// What the audit log says of a program.
pub(super) fn denials(program: &Program) -> impl Iterator<Item = Evidence> {
    program.confinement.iter().filter_map(|own| {
        Some(Evidence::observed(
            format_args!("{} refused", profile(own)),
            own.denied.as_ref()?,
        ))
    })
}

fn ending(exit: &Exit) -> String {
    match signals::of_exit_code(exit.code) {
        Some(signal) => format!("exit code {} ({signal})", exit.code),
        None => format!("exit code {}", exit.code),
    }
}

fn word(model: &Model, crash: &Crash, cause: Cause) -> Account {
    let Crash {
        who,
        pod,
        container,
        exit,
        restarts,
        words,
        program,
    } = crash;
    let undo = pod.and_then(|pod| roll_back(model, pod));
    let (scope, why, fixes) = match cause {
        Cause::OutOfMemory => (
            Scope::Cluster,
            "it ran out of memory (OOMKilled)".to_owned(),
            vec![raise_limit(model, crash)],
        ),
        Cause::Confined(confinement) => {
            let allow = Fix::new(
                Affects::Node,
                format!("allow that in {}", profile(confinement)),
            );
            (
                Scope::Undetermined,
                format!("{} refuses it", profile(confinement)),
                [allow].into_iter().chain(undo).collect(),
            )
        }
        Cause::Corefile => {
            let fix = Fix::new(Affects::Cluster, "correct the Corefile")
                .run_all(pod.map(steps::cluster::edit_corefile));
            (
                Scope::Cluster,
                words.unwrap_or_default().to_owned(),
                vec![fix],
            )
        }
        Cause::Liveness(why, fix) => (Scope::Cluster, why, fix.into_iter().chain(undo).collect()),
        Cause::Other => {
            let scope = match words {
                Some(words) if is_about_spec(words) && pod.is_some() => Scope::Cluster,
                Some(words) if is_exhaustion(words) => Scope::Node,
                _ => Scope::Undetermined,
            };
            // A program that is killed has no last word.
            let why = words
                .filter(|_| ![137, 143].contains(&exit.code))
                .map_or_else(|| ending(exit), str::to_owned);
            (
                scope,
                why,
                Vec::from_iter(
                    undo.filter(|_| scope != Scope::Node && ![137, 143].contains(&exit.code)),
                ),
            )
        }
    };
    let place = if pod.is_some() { "container" } else { "unit" };
    let mut account = Account::new(scope, format!("{who} keeps exiting: {why}")).observed(
        format_args!("{place} {container}"),
        format_args!("{}, {}; {restarts} restarts", ending(exit), exit.reason),
    );
    account
        .evidence
        .extend(words.map(|words| Evidence::observed("log", words)));
    account
        .evidence
        .extend(program.iter().flat_map(|program| denials(program)));
    let was_refused = words.is_some_and(|words| {
        ["not permitted", "ermission denied"]
            .iter()
            .any(|sign| words.contains(sign))
    });
    let suspects = program
        .iter()
        .flat_map(|program| &program.confinement)
        .filter(|own| was_refused && own.denied.is_none());
    account
        .evidence
        .extend(suspects.map(|own| Evidence::inferred("it may be refused by", profile(own))));
    account.fixes(fixes)
}

fn raise_limit(model: &Model, crash: &Crash) -> Fix {
    let mebibytes = crash
        .program
        .and_then(|program| program.memory_limit)
        .map(|bytes| bytes.div_ceil(1 << 20));
    let Some((pod, old)) = crash.pod.zip(mebibytes) else {
        return Fix::new(Affects::Cluster, "raise the container's memory limit");
    };
    // 170 MiB is what kubeadm gives CoreDNS.
    let new = format!("{}Mi", (2 * old).max(170));
    let patch = json!({"containers": [{"name": crash.container, "resources": {"limits": {"memory": new}}}]});
    Fix::new(
        Affects::Cluster,
        format!("raise the container's memory limit from {old}Mi to {new}"),
    )
    .run_all(steps::cluster::patch_pod_spec(model.facts, pod, patch))
}
