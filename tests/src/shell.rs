use std::{
    path::Path,
    process::{Command, Output, Stdio},
};

use crate::{Report, eventually};

/// A command such as `! pgrep x` that others follow.
fn ignored_negation(script: &str) -> Option<&str> {
    let (earlier, _) = script.trim_end().rsplit_once([';', '\n'])?;
    let mut commands = earlier.split([';', '\n']).map(str::trim);
    commands.find(|command| {
        command.starts_with("! ") && !command.starts_with("! {") && !command.contains("||")
    })
}

/// A place where scripts run as root and `node53` is installed.
pub trait Host {
    /// A command that runs the script given as its next argument.
    fn shell(&self) -> Command;

    fn output(&self, script: &str) -> Output {
        assert_eq!(
            ignored_negation(script),
            None,
            "`bash -e` ignores this unless it is last; use `not`"
        );
        self.shell()
            .arg(script)
            .stdin(Stdio::null())
            .output()
            .unwrap()
    }

    fn try_sh(&self, script: &str) -> Result<String, String> {
        let output = self.output(script);
        let stdout = String::from_utf8_lossy(&output.stdout)
            .trim_end()
            .to_owned();
        match output.status.success() {
            true => Ok(stdout),
            false => Err(format!(
                "{script}\n{}\n{stdout}\n{}",
                output.status,
                String::from_utf8_lossy(&output.stderr)
            )),
        }
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.try_sh(script)
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// Repeats a script until it succeeds.
    #[track_caller]
    fn wait(&self, script: &str) -> String {
        eventually(120, || self.try_sh(script))
    }

    #[track_caller]
    fn wait_for_output(&self, script: &str, wanted: &str) {
        eventually(120, || {
            let output = self.try_sh(script)?;
            (output == wanted)
                .then_some(())
                .ok_or(format!("{script}\nprinted {output:?}, not {wanted:?}"))
        });
    }

    fn write(&self, path: &str, content: &str) {
        let hex: String = content
            .bytes()
            .map(|byte| format!("\\x{byte:02x}"))
            .collect();
        self.sh(&format!(
            "mkdir -p \"$(dirname '{path}')\"; printf '{hex}' >'{path}'"
        ));
    }

    /// Runs a command that prints a report, and holds its exit code to the report's status.
    #[track_caller]
    fn report_of(&self, command: &str) -> Report {
        let output = self.output(command);
        let report =
            Report::parse(&output.stdout).unwrap_or_else(|| panic!("{command} gave {output:?}"));
        let expected = match report.status() {
            "failing" => 1,
            "unknown" => 2,
            _ => 0,
        };
        assert_eq!(output.status.code(), Some(expected), "{report}");
        report
    }

    #[track_caller]
    fn check(&self, flags: &str) -> Report {
        self.report_of(&format!("node53 check -o json {flags}"))
    }

    /// Runs `node53 why`, and asserts its verdict and that it took less than 6 s.
    #[track_caller]
    fn why(&self, arguments: &str, verdict: &str) -> Report {
        let began = std::time::Instant::now();
        let answer = self.report_of(&format!("node53 why -o json {arguments}"));
        assert!(
            began.elapsed().as_secs() < 6,
            "it took {:?}: {answer}",
            began.elapsed()
        );
        answer.assert(verdict)
    }

    /// Asserts a verdict such as `failing BindDenied node`, or `ok`, three times in a row. It does
    /// not wait: first wait for the node's state, by a signal that does not come from node53.
    #[track_caller]
    fn expect(&self, verdict: &str) -> Report {
        self.expect_with("", verdict)
    }

    #[track_caller]
    fn expect_with(&self, flags: &str, verdict: &str) -> Report {
        self.expect_times(3, flags, verdict)
    }

    #[track_caller]
    fn expect_times(&self, times: usize, flags: &str, verdict: &str) -> Report {
        for _ in 1..times {
            self.check(flags).assert(verdict);
        }
        self.record(flags, verdict);
        self.check(flags).assert(verdict)
    }

    fn record(&self, flags: &str, verdict: &str) {
        self.keep(&format!("node53 snapshot {flags}"), verdict);
    }

    /// Keeps the snapshot that a command prints in the folder that `LAB_SNAPSHOTS` names, for
    /// `scripts/add-golden`.
    fn keep(&self, command: &str, verdict: &str) {
        let Some(folder) = std::env::var_os("LAB_SNAPSHOTS") else {
            return;
        };
        let test = std::thread::current()
            .name()
            .unwrap_or_default()
            .replace("::", "-");
        let paths = (1..).map(|number| {
            Path::new(&folder).join(format!(
                "{test}.{number}.{}.json",
                verdict.replace(' ', "-")
            ))
        });
        let path = paths.into_iter().find(|path| !path.exists()).unwrap();
        std::fs::write(path, self.output(command).stdout).unwrap();
    }

    /// Rehearses the headline's first fix, and then runs it twice, exactly as printed.
    #[track_caller]
    fn apply_first_fix(&self, report: &Report) {
        self.apply_part_of_first_fix(report, |_| true);
    }

    /// For a host that lacks what the other commands need.
    #[track_caller]
    fn apply_part_of_first_fix(&self, report: &Report, is_wanted: fn(&str) -> bool) {
        let script = |commands: Vec<&str>| {
            commands
                .into_iter()
                .filter(|own| is_wanted(own))
                .collect::<Vec<_>>()
                .join("\n")
        };
        let (fix, undo) = (script(report.first_fix()), script(report.first_undo()));
        assert!(
            !fix.is_empty() && !undo.is_empty(),
            "the first fix has no commands, or no undo: {report}"
        );
        // A pod or a bridge that is deleted now would come back while the fault is there again.
        let is_renewal =
            |line: &&str| line.contains(" delete pod ") || line.contains("ip -o link show");
        let changes = fix
            .lines()
            .filter(|line| !is_renewal(line))
            .collect::<Vec<_>>()
            .join("\n");
        if !undo.lines().all(|line| line.starts_with("echo '")) {
            self.rehearse(&changes, &undo);
        }
        self.sh(&format!(
            "{fix}\n{fix}\nrm -rf /run/node53-undo-* ~/.node53-undo-*"
        ));
    }

    /// Running a fix twice is the same as once, and its undo leaves the host as it was.
    #[track_caller]
    fn rehearse(&self, fix: &str, undo: &str) {
        let subjects = ["kubectl", "firewall-cmd", "ufw", "leases"]
            .map(|word| if fix.contains(word) { word } else { "" });
        let state_after = |script: &str| {
            self.sh(script);
            // systemd refuses a unit's sixth start in ten seconds.
            if script.contains("systemctl restart") {
                self.sh("systemctl reset-failed");
            }
            self.sh(&format!(
                "set -- '{}'\n{}",
                subjects.concat(),
                include_str!("state.sh")
            ))
        };
        let [before, once, twice, undone] = ["", fix, fix, undo].map(state_after);
        for (wanted, got, script) in [(&once, &twice, fix), (&before, &undone, undo)] {
            let only_in = |one: &str, other: &str| {
                one.lines()
                    .filter(|line| !other.contains(line))
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            assert!(
                wanted == got,
                "after\n{script}\nthis is gone:\n{}\nand this is new:\n{}",
                only_in(wanted, got),
                only_in(got, wanted)
            );
        }
    }
}
