use std::process::{Command, Output, Stdio};

use crate::{Report, eventually};

/// A place where scripts run as root and `node53` is installed.
pub trait Host {
    /// A command that runs the script given as its next argument.
    fn shell(&self) -> Command;

    fn output(&self, script: &str) -> Output {
        self.shell().arg(script).stdin(Stdio::null()).output().unwrap()
    }

    fn try_sh(&self, script: &str) -> Result<String, String> {
        let output = self.output(script);
        let stdout = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
        match output.status.success() {
            true => Ok(stdout),
            false => Err(format!("{script}\n{}\n{stdout}\n{}", output.status, String::from_utf8_lossy(&output.stderr))),
        }
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.try_sh(script).unwrap_or_else(|error| panic!("{error}"))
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
            (output == wanted).then_some(()).ok_or(format!("{script}\nprinted {output:?}, not {wanted:?}"))
        });
    }

    fn write(&self, path: &str, content: &str) {
        let hex: String = content.bytes().map(|byte| format!("\\x{byte:02x}")).collect();
        self.sh(&format!("mkdir -p \"$(dirname '{path}')\"; printf '{hex}' >'{path}'"));
    }

    /// Runs a command that prints a report, and holds its exit code to the report's status.
    #[track_caller]
    fn report_of(&self, command: &str) -> Report {
        let output = self.output(command);
        let report = Report::parse(&output.stdout).unwrap_or_else(|| panic!("{command} gave {output:?}"));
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

    /// Waits for a verdict such as `failing BindDenied node`, or `ok`.
    #[track_caller]
    fn expect(&self, verdict: &str) -> Report {
        self.expect_with("", verdict)
    }

    #[track_caller]
    fn expect_with(&self, flags: &str, verdict: &str) -> Report {
        eventually(120, || {
            let report = self.check(flags);
            report.says(verdict).map(|()| report)
        })
    }

    /// Runs the headline's first fix, exactly as printed.
    #[track_caller]
    fn apply_first_fix(&self, report: &Report) {
        let commands = report.first_fix();
        assert!(!commands.is_empty(), "the first fix has no commands: {report}");
        self.sh(&commands.join("\n"));
    }
}
