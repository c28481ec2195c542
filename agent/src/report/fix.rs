//! A fix: steps for a person to run, and what takes them back.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{escaped, quote};

const NOTHING_TO_UNDO: &str = "nothing to undo, as it ";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fix {
    pub summary: String,
    /// Empty when the change takes a person's judgement. Running them twice is the same as once.
    pub commands: Vec<String>,
    /// The commands that take it back. Where none can or need to, an `echo` says so.
    #[serde(default)]
    pub undo: Vec<String>,
    pub affects: Affects,
    pub risk: Option<String>,
    #[serde(skip)]
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Affects {
    Pod,
    Node,
    Cluster,
}

/// One command, by what it leaves behind. Every word from outside must have gone through `text::quote`.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Read(String),
    Change {
        command: String,
        undo: String,
    },
    /// It puts the changes before it into effect, so it follows their undo too.
    Reload(String),
    /// It removes what comes back by itself, such as a controller's pod.
    Renew(String),
    /// It removes what node53 knows too little about to put back.
    Irreversible {
        command: String,
        advice: String,
    },
}

impl Step {
    pub fn change(command: impl Into<String>, undo: impl Into<String>) -> Self {
        Self::Change { command: command.into(), undo: undo.into() }
    }

    pub fn irreversible(command: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::Irreversible { command: command.into(), advice: advice.into() }
    }

    /// Rewrites its commands, in both directions.
    pub fn map(self, rewrite: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Read(command) => Self::Read(rewrite(&command)),
            Self::Change { command, undo } => Self::change(rewrite(&command), rewrite(&undo)),
            Self::Reload(command) => Self::Reload(rewrite(&command)),
            Self::Renew(command) => Self::Renew(rewrite(&command)),
            Self::Irreversible { command, advice } => Self::irreversible(rewrite(&command), advice),
        }
    }

    pub fn command(&self) -> &str {
        match self {
            Self::Read(command) | Self::Reload(command) | Self::Renew(command) => command,
            Self::Change { command, .. } | Self::Irreversible { command, .. } => command,
        }
    }
}

/// The changes from last to first, and then the reloads in their own order.
fn undo(steps: &[Step]) -> Vec<String> {
    let say = |words: String| format!("echo {}", quote(words));
    let (mut commands, mut reloads) = (Vec::new(), Vec::new());
    for step in steps {
        match step {
            Step::Change { undo, .. } => commands.insert(0, undo.clone()),
            Step::Irreversible { advice, .. } => commands.insert(0, say(format!("by hand: {advice}"))),
            Step::Reload(command) => reloads.push(command.clone()),
            Step::Read(_) | Step::Renew(_) => {}
        }
    }
    commands.dedup();
    if commands.is_empty() && !steps.is_empty() {
        let only_reads = steps.iter().all(|step| matches!(step, Step::Read(_)));
        let why = if only_reads { "only reads" } else { "changes no setting" };
        return vec![say(format!("{NOTHING_TO_UNDO}{why}"))];
    }
    commands.into_iter().chain(reloads).collect()
}

impl Fix {
    pub fn new(affects: Affects, summary: impl Display) -> Self {
        let summary = escaped(summary.to_string());
        Self { summary, commands: Vec::new(), undo: Vec::new(), affects, risk: None, steps: Vec::new() }
    }

    pub fn reworded(self, summary: impl Display) -> Self {
        Self { summary: escaped(summary.to_string()), ..self }
    }

    /// Adds a command that changes nothing.
    pub fn read(self, command: impl Display) -> Self {
        self.run(Step::Read(command.to_string()))
    }

    pub fn read_all(self, commands: impl IntoIterator<Item = String>) -> Self {
        self.run_all(commands.into_iter().map(Step::Read))
    }

    pub fn run(self, step: Step) -> Self {
        self.run_all([step])
    }

    /// A step that it has already is left out, unless it is a reload, which has to follow each change.
    pub fn run_all(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        for step in steps {
            if matches!(step, Step::Reload(_)) || !self.steps.contains(&step) {
                self.steps.push(step);
            }
        }
        self.render();
        self
    }

    pub fn steps(&self) -> Vec<Step> {
        self.steps.clone()
    }

    pub fn rewrite(&mut self, rewrite: impl Fn(&str) -> String) {
        self.steps = std::mem::take(&mut self.steps).into_iter().map(|step| step.map(&rewrite)).collect();
        self.render();
    }

    fn render(&mut self) {
        self.commands = self.steps.iter().map(|step| escaped(step.command())).collect();
        self.undo = undo(&self.steps).iter().map(escaped).collect();
    }

    /// The words of an undo that has nothing to do.
    pub fn needs_no_undo(&self) -> Option<&str> {
        let [only] = &self.undo[..] else { return None };
        only.strip_prefix("echo '")?.strip_suffix('\'').filter(|words| words.starts_with(NOTHING_TO_UNDO))
    }

    pub fn risk(self, risk: impl Display) -> Self {
        self.risk_if(Some(risk))
    }

    pub fn risk_if(self, risk: Option<impl Display>) -> Self {
        Self { risk: risk.map(|risk| escaped(risk.to_string())), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fix(steps: Vec<Step>) -> Fix {
        Fix::new(Affects::Node, "summary").run_all(steps)
    }

    #[test]
    fn an_undo_goes_backwards_and_then_reloads() {
        let fix = fix(vec![
            Step::change("a", "not a"),
            Step::irreversible("b", "put b back"),
            Step::change("c", "not c"),
            Step::change("a", "not a"),
            Step::Reload("reload".into()),
            Step::Reload("restart".into()),
            Step::Renew("delete pod".into()),
        ]);
        assert_eq!(fix.commands, ["a", "b", "c", "reload", "restart", "delete pod"]);
        assert_eq!(fix.undo, ["not c", "echo 'by hand: put b back'", "not a", "reload", "restart"]);
        assert_eq!(fix.needs_no_undo(), None);
    }

    #[test]
    fn a_fix_that_changes_nothing_says_so() {
        assert_eq!(fix(vec![Step::Read("ls".into())]).needs_no_undo(), Some("nothing to undo, as it only reads"));
        let restart = fix(vec![Step::Reload("restart".into())]);
        assert_eq!(restart.needs_no_undo(), Some("nothing to undo, as it changes no setting"));
        assert!(fix(Vec::new()).undo.is_empty());
    }
}
