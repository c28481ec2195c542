use super::*;
use crate::known::kubelet_errors;

const COREFILE: &str = "/etc/coredns/Corefile";

fn inputs(source: Source, text: &str, is_complete: bool) -> Redactor<'static> {
    let mut inputs = Inputs::default();
    inputs.add(source, text);
    inputs.is_complete = is_complete;
    Redactor::new(|| inputs)
}

fn with_corefile(text: &str) -> Redactor<'static> {
    inputs(Source::File(COREFILE.into()), text, true)
}

#[test]
fn a_word_of_the_config_is_withheld_and_its_line_is_named() {
    let redactor =
        with_corefile(".:53 {\n cache Winter-Garden-2026\n forwrd . 10.0.0.1\n proxy\n}");
    for (line, shown) in [
        (
            r#"plugin/cache: strconv.Atoi: parsing "Winter-Garden-2026": invalid syntax"#,
            r#"plugin/cache: strconv.Atoi: parsing "[redacted]": invalid syntax (redacted from /etc/coredns/Corefile:2)"#,
        ),
        (
            "/etc/coredns/Corefile:3 - Error during parsing: Unknown directive 'forwrd'",
            "/etc/coredns/Corefile:3 - Error during parsing: Unknown directive '[redacted]' (did you mean `forward`?)",
        ),
        (
            "/etc/coredns/Corefile:4 - Error during parsing: Unknown directive 'proxy'",
            "/etc/coredns/Corefile:4 - Error during parsing: Unknown directive 'proxy'",
        ),
    ] {
        assert_eq!(redactor.log_line(line), shown);
    }
}

#[test]
fn a_passphrase_of_harmless_words_is_withheld_too() {
    let shown = with_corefile("open-the-old-gate").log_line("unknown property 'open-the-old-gate'");
    assert_eq!(
        shown,
        "unknown property '[redacted]' (redacted from /etc/coredns/Corefile:1)"
    );
}

#[test]
fn a_secret_does_not_pass_for_an_address_or_a_place_or_by_being_short() {
    for (given, quoted) in [
        ("9f3a:c0de:77b1:e402", "9f3a:c0de:77b1:e402"),
        ("zebra:42", "zebra:42 - a"),
        ("Xq7zK", "pwXq7zK"),
    ] {
        let shown = with_corefile(given).log_line(&format!("unknown policy '{quoted}'"));
        assert!(shown.starts_with("unknown policy '[redacted]"), "{shown}");
    }
}

#[test]
fn a_misspelt_flag_is_placed_and_a_real_one_is_shown() {
    let unit = "[Service]\nExecStart=/bin/kube-proxy --proxy-mood=a --network-plugin=cni";
    let redactor = inputs(Source::File("/a.service".into()), unit, false);
    assert_eq!(
        redactor.log_line("unknown flag: --proxy-mood"),
        "unknown flag: [redacted] (redacted from /a.service:2; did you mean `proxy-mode`?)"
    );
    assert_eq!(
        redactor.log_line("unknown flag: --network-plugin"),
        "unknown flag: --network-plugin"
    );
}

#[test]
fn an_unfamiliar_word_is_shown_only_while_all_inputs_are_in_sight() {
    let line = "the flux capacitor is not ready";
    assert_eq!(with_corefile(".").log_line(line), line);
    assert_eq!(
        Redactor::without_inputs().log_line(line),
        "the [redacted] is not ready"
    );
}

#[test]
fn harmless_lines_cost_no_reading() {
    let line = "plugin/ready: Still waiting on: \"kubernetes\"";
    assert_eq!(
        Redactor::new(|| panic!("the inputs were read")).log_line(line),
        line
    );
}

#[test]
fn the_usual_errors_stay_whole_with_no_input_in_sight() {
    for error in [
        "failed to run Kubelet: running with swap on is not supported, please disable swap or set --fail-swap-on flag to false",
        "failed to validate kubelet configuration, error: kubelet is configured to not run on a host using cgroup v1",
        "failed to create kubelet: misconfiguration: kubelet cgroup driver: \"systemd\" is different from docker cgroup driver",
        "unable to load bootstrap kubeconfig: stat /etc/kubernetes/bootstrap-kubelet.conf: no such file or directory",
        "failed to get sandbox image \"registry.example/team/pause:3.10\": dial tcp [fd00::1]:443: connect: connection refused",
        "OCI runtime create failed: unable to retrieve OCI runtime error: fork/exec /usr/sbin/runc: exec format error",
        "plugin type=\"bridge\" failed (add): failed to set bridge addr: \"cni0\" already has an IP address different from 10.244.1.1/24",
        "plugin type=\"calico\" failed (add): error getting ClusterInformation: connection is unauthorized: Unauthorized",
        "SysctlForbidden: Pod was rejected: forbidden sysctl: \"net.ipv4.ip_unprivileged_port_start\" not allowlisted",
        "container has runAsNonRoot and image will run as root; container's runAsUser breaks non-root policy",
        "x509: certificate has expired or is not yet valid: current time 2026-01-01T00:00:00Z is after 2025-01-01T00:00:00Z",
        "configmap \"corednz\" not found",
        "exec: \"runc\": executable file not found in $PATH",
        "no IP addresses available in range set: fd00:10:244::/64",
    ] {
        assert_eq!(Redactor::without_inputs().kubernetes_error(error), error);
    }
}

#[test]
fn no_phrase_that_decides_a_verdict_is_redacted() {
    let source = include_str!("../known/kubelet_errors.rs");
    let functions = &source
        [source.find("pub fn failed_host_check").unwrap()..source.find("#[cfg(test)]").unwrap()];
    let phrases = functions.replace("'\"'", "");
    let phrases = phrases.split('"').skip(1).step_by(2);
    for phrase in phrases.chain(kubelet_errors::HOST_CHECKS.iter().map(|check| check.flag)) {
        assert_eq!(
            Redactor::without_inputs().kubernetes_error(phrase),
            phrase.trim()
        );
    }
}
