//! What a program got while it ran is in none of its inputs. Such a credential is known by its
//! shape or its label.

use super::MARK;

const NAMES: &[&str] = &[
    "token",
    "passw",
    "secret",
    "credential",
    "bearer",
    "basic",
    "authorization",
    "key",
];

/// Long enough to be a key, and with the mixture of letters and digits that no word has.
fn looks_random(word: &str) -> bool {
    let is_random = |run: &str| {
        let changes = run
            .as_bytes()
            .windows(2)
            .filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
        run.len() >= 16 && changes.count() >= 3
    };
    word.split(|c: char| !c.is_ascii_alphanumeric() && c != '+')
        .any(is_random)
}

fn names_a_secret(word: &str) -> bool {
    let word = word.to_lowercase();
    NAMES.iter().any(|name| word.contains(name))
}

/// The path of a token or a key is no secret, and nor is the kernel's word on it.
fn is_file_error(path: &str, rest: &str) -> bool {
    path.starts_with('/')
        && ["no such file", "permission denied", "is a directory"]
            .iter()
            .any(|cause| rest.starts_with(cause))
}

fn redact_word(word: &str) -> String {
    // gRPC words its errors as `code = Unavailable`. A socket's path and an image's digest are no
    // secrets.
    let is_digest = word.contains("@sha256:") && !word.contains("://");
    if word == "=" || word.trim_start_matches('"').starts_with("unix:///") || is_digest {
        return word.to_owned();
    }
    if let Some((scheme, rest)) = word.split_once("://") {
        let host = rest
            .rsplit('@')
            .next()
            .unwrap_or(rest)
            .split(['/', '?'])
            .next()
            .unwrap_or_default();
        let is_whole = host.len() == rest.len();
        return format!(
            "{}://{host}{}",
            redact_word(scheme),
            if is_whole {
                String::new()
            } else {
                format!("/{MARK}")
            }
        );
    }
    if let Some((_, host)) = word
        .rsplit_once('@')
        .filter(|(login, _)| login.contains(':'))
    {
        return format!("{MARK}@{}", redact_word(host));
    }
    match word.split_once('=') {
        // The CNI plugin that failed.
        Some(("type", plugin)) => format!("type={}", redact_word(plugin)),
        Some((name, _)) => format!("{}={MARK}", redact_word(name)),
        None if looks_random(word) => MARK.to_owned(),
        None => word.to_owned(),
    }
}

/// Keeps nothing from a word that names a secret on.
pub fn redact_from_label(message: &str) -> String {
    let mut rest = message;
    for word in message.split(' ') {
        let before = &message[..message.len() - rest.len()];
        rest = rest.get(word.len() + 1..).unwrap_or_default();
        let name = word.split(['=', '?', '@']).next().unwrap_or(word);
        if names_a_secret(name) && !word.contains("://") && !is_file_error(word, rest) {
            return format!("{before}{MARK}");
        }
    }
    message.to_owned()
}

/// Keeps a URL's host alone, no assigned value and no random word.
pub fn redact_values(message: &str) -> String {
    message
        .split(' ')
        .map(redact_word)
        .collect::<Vec<_>>()
        .join(" ")
}

/// Takes out whatever has the form of a DNS name, since a pod may have looked it up.
pub fn redact_names(message: &str) -> String {
    let is_name = |word: &str| {
        let Some((_, last)) = word.trim_end_matches('.').rsplit_once('.') else {
            return false;
        };
        let is_code = ["go", "conf", "crt"].contains(&last)
            || word.ends_with(".k8s.io")
            || word.starts_with("v1.");
        last.chars().any(|c| c.is_alphabetic()) && !is_code
    };
    let is_part = |c: char| c.is_alphanumeric() || "._-\\".contains(c);
    let mut redacted = String::new();
    for piece in message.split_inclusive(|c| !is_part(c)) {
        let word = piece.trim_end_matches(|c| !is_part(c));
        redacted += if is_name(word) { "[name]" } else { word };
        redacted += &piece[word.len()..];
    }
    redacted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(message: &str) -> String {
        redact_values(&redact_from_label(message))
    }

    #[test]
    fn a_runtimes_grpc_error_stays_readable() {
        let error = r#"endpoint "unix:///run/containerd/containerd.sock": rpc error: code = Unavailable desc = refused"#;
        assert_eq!(redact(error), error);
    }

    #[test]
    fn the_name_of_a_failed_cni_plugin_stays() {
        let error = r#"plugin type="bridge" failed (add): pw="hunter2""#;
        assert_eq!(
            redact_values(error),
            r#"plugin type="bridge" failed (add): pw=[redacted]"#
        );
    }

    #[test]
    fn credentials_go_and_the_cause_stays() {
        for (message, kept) in [
            (
                "plugin/etcd: dial https://root:hunter2@10.0.0.1:2379/v3?x=1 failed",
                "plugin/etcd: dial https://10.0.0.1:2379/[redacted] failed",
            ),
            (
                "[FATAL] login with Password: hunter2 and more",
                "[FATAL] login with [redacted]",
            ),
            (
                "dial root:hunter2@tcp(db:3306)/dns",
                "dial [redacted]@tcp(db:3306)/dns",
            ),
            ("bad option pw=hunter2", "bad option pw=[redacted]"),
            ("refused 'a8F3k2Lq9Zx7Wm1Pv5Rt'", "refused [redacted]"),
            (
                "open /var/run/secrets/kubernetes.io/serviceaccount/token: no such file or \
                 directory",
                "",
            ),
            ("/etc/secret: hunter2", "[redacted]"),
            (
                "/etc/coredns/Corefile:4 - Error during parsing: Unknown directive 'forwrd'",
                "",
            ),
        ] {
            assert_eq!(
                redact(message),
                if kept.is_empty() { message } else { kept }
            );
        }
    }

    #[test]
    fn names_go_and_addresses_stay() {
        let line = "lookup payroll.corp.example. on 10.0.0.1:53 for *v1.Service \
                    (reflector.go:12): _a._tcp.b";
        assert_eq!(
            redact_names(line),
            "lookup [name] on 10.0.0.1:53 for *v1.Service (reflector.go:12): [name]"
        );
    }
}
