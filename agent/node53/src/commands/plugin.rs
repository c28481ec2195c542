//! The program under the name `kubectl-node53`.

use std::{ffi::OsString, path::Path};

pub fn is_plugin(program: impl AsRef<Path>) -> bool {
    program.as_ref().ends_with("kubectl-node53")
}

/// `kubectl node53` alone is `node53 fleet`.
pub fn with_default_command(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let is_fleet_option =
        |word: &str| word.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&word);
    if arguments.first().is_some_and(is_plugin)
        && arguments
            .get(1)
            .is_none_or(|word| is_fleet_option(&word.to_string_lossy()))
    {
        // kubectl's own options may stand before the subcommand, as in
        // `kubectl node53 --context x rootless`.
        let takes_value = |word: &OsString| {
            [
                "--context",
                "--kubeconfig",
                "-l",
                "--selector",
                "-o",
                "-n",
                "--namespace",
            ]
            .iter()
            .any(|flag| word == flag)
        };
        let is_command = |at: &usize| {
            [
                "check",
                "explain",
                "fleet",
                "rootless",
                "status",
                "history",
                "snapshot",
                "why",
                "preview",
                "top",
                "unpublish",
            ]
            .iter()
            .any(|name| arguments[*at] == *name)
                && !takes_value(&arguments[at - 1])
        };
        let command = (1..arguments.len())
            .find(is_command)
            .map_or("fleet".into(), |at| arguments.remove(at));
        arguments.insert(1, command);
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubectl_plugin_is_fleet_unless_told_otherwise() {
        for (typed, meant) in [
            ("/usr/bin/kubectl-node53", "/usr/bin/kubectl-node53 fleet"),
            (
                "kubectl-node53 -l rootless",
                "kubectl-node53 fleet -l rootless",
            ),
            (
                "kubectl-node53 --context a rootless b",
                "kubectl-node53 rootless --context a b",
            ),
            (
                "kubectl-node53 --context top status b",
                "kubectl-node53 status --context top b",
            ),
            (
                "kubectl-node53 --context a unpublish --all",
                "kubectl-node53 unpublish --context a --all",
            ),
            ("kubectl-node53 --help", "kubectl-node53 --help"),
            ("node53", "node53"),
        ] {
            assert_eq!(
                with_default_command(typed.split(' ').map(Into::into).collect()),
                meant.split(' ').collect::<Vec<_>>()
            );
        }
    }
}
