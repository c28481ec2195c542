//! What kubelet's log says of the pods that it cannot start. Events say the same, but kubelet may
//! not read them.

use std::collections::BTreeMap;

use super::{klog, pod_log::Message};
use crate::{
    facts::{Logged, SyncError, SyncStep},
    known::kubelet_errors::is_network_teardown,
    secrets::Redactor,
    text::clip,
};

/// An error of kubelet's or the runtime's, as it can be shown.
pub fn shown_error(error: &str, redactor: &Redactor) -> String {
    let own = error
        .split_once(" desc = ")
        .filter(|(before, _)| before.contains("rpc error: code = "));
    redactor.kubernetes_error(own.map_or(error, |(_, own)| own))
}

/// For each pod, the errors of the last step that it has failed at.
pub fn sync_errors(messages: &[Message], redactor: &Redactor) -> Vec<SyncError> {
    let (mut errors, mut names) = (Vec::<SyncError>::new(), BTreeMap::new());
    for message in messages {
        let (Some(line), Some(at)) = (klog::parse(&message.text), message.at) else {
            continue;
        };
        let sentence = line.sentence();
        let Some(uid) = line
            .field("podUID")
            .map(str::to_owned)
            .or_else(|| uid_in(&sentence))
        else {
            continue;
        };
        if let Some((namespace, name)) = line.field("pod").and_then(|pod| pod.split_once('/')) {
            names.insert(uid.clone(), (clip(namespace, 63), clip(name, 253)));
        }
        let failures = match line.field("err") {
            Some(error) if line.message.starts_with("Error syncing pod") => sync_failures(error),
            _ if line.is_error => Vec::from_iter(volume_failure(&sentence)),
            _ => Vec::new(),
        };
        for (step, error) in failures {
            let is_same = |known: &SyncError| known.uid == uid && known.step == step;
            let before = errors
                .iter()
                .find(|known| is_same(known))
                .map(|known| known.line.clone());
            let first_at = before.as_ref().map_or(at, |line| line.first_at);
            let text = before
                .filter(|_| is_network_teardown(&error))
                .map_or(error, |line| line.text);
            errors.retain(|known| {
                known.uid != uid || (!is_same(known) && are_side_by_side(&known.step, &step))
            });
            let line = Logged {
                text,
                first_at,
                last_at: at,
            };
            errors.push(SyncError {
                uid: uid.clone(),
                pod: None,
                step,
                line,
            });
        }
    }
    for error in &mut errors {
        error.pod = names.get(&error.uid).cloned();
        error.line.text = shown_error(&error.line.text, redactor);
    }
    errors
}

/// Whether both can fail at once. A pod that fails a later step has passed the earlier ones.
fn are_side_by_side(one: &SyncStep, other: &SyncStep) -> bool {
    std::mem::discriminant(one) == std::mem::discriminant(other)
}

fn uid_in(sentence: &str) -> Option<String> {
    klog::unquote(sentence.split_once(" (UID: ")?.1).map(|(uid, _)| uid)
}

/// `MountVolume.SetUp failed for volume "a" (UniqueName: "b") pod "c" (UID: "d") : cause`
fn volume_failure(sentence: &str) -> Option<(SyncStep, String)> {
    let (name, rest) = klog::unquote(sentence.split_once(" failed for volume ")?.1)?;
    Some((
        SyncStep::Volume(clip(&name, 63)),
        rest.split_once(") : ")?.1.to_owned(),
    ))
}

/// `failed to "Action" for "target" with Reason: "message"`, or a list of them in brackets.
fn sync_failures(error: &str) -> Vec<(SyncStep, String)> {
    let (mut failures, mut rest) = (Vec::new(), error.trim_start_matches('['));
    while let Some((failure, after)) = sync_failure(rest) {
        failures.extend(failure);
        rest = after.trim_start_matches([',', ' ']);
    }
    failures
}

fn sync_failure(error: &str) -> Option<(Option<(SyncStep, String)>, &str)> {
    let (action, rest) = klog::unquote(error.strip_prefix("failed to ")?)?;
    let (target, rest) = klog::unquote(rest.strip_prefix(" for ")?)?;
    let (reason, rest) = rest.strip_prefix(" with ")?.split_once(": ")?;
    let (message, rest) = klog::unquote(rest)?;
    let step = match action.as_str() {
        "CreatePodSandbox" => Some(SyncStep::Sandbox),
        // A sandbox that got no network has to go before the next try, and a broken CNI fails at
        // that too.
        "KillPodSandbox" if is_network_teardown(&message) => Some(SyncStep::Sandbox),
        "StartContainer" => Some(SyncStep::Container {
            name: clip(&target, 63),
            reason: clip(reason, 63),
        }),
        _ => None,
    };
    Some((step.map(|step| (step, message)), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMED: &str = r#"I0101 00:00:00.1 1 a.go:1] "VerifyControllerAttachedVolume started for volume \"conf\" (UniqueName: \"x\") pod \"dns\" (UID: \"u1\") " pod="kube-system/dns""#;
    const VOLUME: &str = r#"E0101 00:00:00.1 1 a.go:1] Operation for "{x}" failed. Error: MountVolume.SetUp failed for volume "conf" (UniqueName: "x") pod "dns" (UID: "u1") : secret "tls" not found"#;
    const SANDBOX: &str = r#"E0101 00:00:00.1 1 a.go:1] "Error syncing pod, skipping" err="failed to \"CreatePodSandbox\" for \"dns_kube-system(u1)\" with CreatePodSandboxError: \"Failed for pod \\\"dns\\\": rpc error: code = Unknown desc = no runc\"" pod="kube-system/dns" podUID="u1""#;

    fn read(lines: &[&str]) -> Vec<SyncError> {
        let message = |(second, text): (i64, &&str)| Message {
            at: jiff::Timestamp::from_second(second).ok(),
            text: (*text).into(),
        };
        sync_errors(
            &(0..).zip(lines).map(message).collect::<Vec<_>>(),
            &Redactor::without_inputs(),
        )
    }

    #[test]
    fn a_volumes_error_gets_its_pods_name_from_another_line() {
        let [error] = &read(&[NAMED, VOLUME, VOLUME])[..] else {
            panic!()
        };
        assert_eq!(
            (&error.step, error.line.text.as_str()),
            (&SyncStep::Volume("conf".into()), "secret \"tls\" not found")
        );
        assert_eq!(
            (error.pod.clone(), error.line.lasted().as_secs()),
            (Some(("kube-system".into(), "dns".into())), 1)
        );
    }

    #[test]
    fn a_later_step_replaces_an_earlier_one() {
        let [error] = &read(&[VOLUME, SANDBOX])[..] else {
            panic!()
        };
        assert_eq!(
            (&error.step, error.line.text.as_str()),
            (&SyncStep::Sandbox, "no runc")
        );
    }

    #[test]
    fn a_failed_teardown_prolongs_the_failure_to_make_the_sandbox() {
        let teardown = SANDBOX.replace("CreatePodSandbox", "KillPodSandbox");
        let of_network = teardown.replace("no runc", "failed to destroy network for sandbox");
        let [error] = &read(&[SANDBOX, &of_network, &of_network, &teardown])[..] else {
            panic!()
        };
        assert_eq!(
            (error.line.text.as_str(), error.line.lasted().as_secs()),
            ("no runc", 2)
        );
    }

    #[test]
    fn a_long_error_keeps_its_start_and_its_cause() {
        let error = format!(
            "failed to pull: {}é: connection refused",
            "step é: ".repeat(200)
        );
        let error = shown_error(&error, &Redactor::without_inputs());
        assert!(
            error.len() < 490
                && error.starts_with("failed to pull")
                && error.ends_with("connection refused")
        );
    }
}
