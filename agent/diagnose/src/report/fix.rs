//! A fix: steps for a person to run, and what takes them back.

use std::fmt::Display;

use node53_facts::{
    known::{footprints::NetworkPart, managers::Asset, versions::Feature},
    text::{escaped, quote},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Edit;

const NOTHING_TO_UNDO: &str = "nothing to undo, as it ";

/// A suggested repair: the commands for you to run, their risk, and how to undo them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fix {
    pub summary: String,
    /// What its commands change in files and objects.
    #[serde(default)]
    pub edits: Vec<Edit>,
    /// Empty when the change takes a person's judgement. Running them twice is the same as once.
    pub commands: Vec<String>,
    /// The commands that take it back. Where none can or need to, an `echo` says so.
    #[serde(default)]
    pub undo: Vec<String>,
    pub affects: Affects,
    pub risk: Option<String>,
    #[serde(skip)]
    steps: Vec<Step>,
    /// Its own, and its steps'.
    #[serde(skip)]
    needs: Vec<Need>,
}

/// How far the change that a fix makes reaches: a pod, this node or the whole cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Affects {
    Pod,
    Node,
    Cluster,
}

/// What has to hold for a step to work, to last and to do no harm. `diagnose::preconditions`
/// decides whether it does.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    Version(Feature),
    /// No distribution or operating system writes it again.
    Unmanaged(Asset),
    /// It is neither a CNI's nor part of encryption.
    Unowned(NetworkPart),
}

/// One command. Every word from outside must have gone through `text::quote`.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    command: String,
    effect: Effect,
    edit: Option<Edit>,
    needs: Vec<Need>,
}

/// What a command leaves behind.
#[derive(Clone, Debug, PartialEq)]
enum Effect {
    Read,
    Change { undo: String },
    Reload,
    Renew,
    Irreversible { advice: String },
}

impl Step {
    fn new(command: impl Into<String>, effect: Effect) -> Self {
        Self {
            command: command.into(),
            effect,
            edit: None,
            needs: Vec::new(),
        }
    }

    pub fn read(command: impl Into<String>) -> Self {
        Self::new(command, Effect::Read)
    }

    pub fn change(command: impl Into<String>, undo: impl Into<String>) -> Self {
        Self::new(command, Effect::Change { undo: undo.into() })
    }

    /// It puts the changes before it into effect, so it follows their undo too.
    pub fn reload(command: impl Into<String>) -> Self {
        Self::new(command, Effect::Reload)
    }

    /// It removes what comes back by itself, such as a controller's pod.
    pub fn renew(command: impl Into<String>) -> Self {
        Self::new(command, Effect::Renew)
    }

    /// It removes what node53 knows too little about to put back.
    pub fn irreversible(command: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::new(
            command,
            Effect::Irreversible {
                advice: advice.into(),
            },
        )
    }

    /// Says what it changes.
    pub fn showing(self, edit: Edit) -> Self {
        Self {
            edit: Some(edit),
            ..self
        }
    }

    pub fn needs(self, need: Need) -> Self {
        self.needs_all([need])
    }

    pub fn needs_all(mut self, needs: impl IntoIterator<Item = Need>) -> Self {
        self.needs.extend(needs);
        self
    }

    /// Rewrites its commands, in both directions.
    pub fn map(mut self, rewrite: impl Fn(&str) -> String) -> Self {
        self.command = rewrite(&self.command);
        if let Effect::Change { undo } = &mut self.effect {
            *undo = rewrite(undo);
        }
        self
    }
}

/// The changes from last to first, and then the reloads in their own order.
fn undo(steps: &[Step]) -> Vec<String> {
    let say = |words: String| format!("echo {}", quote(words));
    let (mut commands, mut reloads) = (Vec::new(), Vec::new());
    for step in steps {
        match &step.effect {
            Effect::Change { undo } => commands.insert(0, undo.clone()),
            Effect::Irreversible { advice } => {
                commands.insert(0, say(format!("by hand: {advice}")))
            }
            Effect::Reload => reloads.push(step.command.clone()),
            Effect::Read | Effect::Renew => {}
        }
    }
    commands.dedup();
    if commands.is_empty() && !steps.is_empty() {
        let only_reads = steps.iter().all(|step| step.effect == Effect::Read);
        let why = if only_reads {
            "only reads"
        } else {
            "changes no setting"
        };
        return vec![say(format!("{NOTHING_TO_UNDO}{why}"))];
    }
    commands.into_iter().chain(reloads).collect()
}

impl Fix {
    pub fn new(affects: Affects, summary: impl Display) -> Self {
        let summary = escaped(summary.to_string());
        Self {
            summary,
            edits: Vec::new(),
            commands: Vec::new(),
            undo: Vec::new(),
            affects,
            risk: None,
            steps: Vec::new(),
            needs: Vec::new(),
        }
    }

    pub fn reworded(self, summary: impl Display) -> Self {
        Self {
            summary: escaped(summary.to_string()),
            ..self
        }
    }

    /// Adds a command that changes nothing.
    pub fn read(self, command: impl Display) -> Self {
        self.run(Step::read(command.to_string()))
    }

    pub fn read_all(self, commands: impl IntoIterator<Item = String>) -> Self {
        self.run_all(commands.into_iter().map(Step::read))
    }

    pub fn run(self, step: Step) -> Self {
        self.run_all([step])
    }

    /// A step that it has already is left out, unless it is a reload, which has to follow each
    /// change.
    pub fn run_all(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        for step in steps {
            if step.effect == Effect::Reload || !self.steps.contains(&step) {
                self.needs.extend(step.needs.iter().cloned());
                self.steps.push(step);
            }
        }
        self.render();
        self
    }

    /// For what its words propose. Its steps bring their own needs.
    pub fn needs(mut self, need: Need) -> Self {
        self.needs.insert(0, need);
        self
    }

    pub fn take_needs(&mut self) -> Vec<Need> {
        std::mem::take(&mut self.needs)
    }

    /// Without the steps that change something.
    pub fn in_words(mut self) -> Self {
        self.steps.retain(|step| step.effect == Effect::Read);
        self.render();
        self
    }

    /// With only the steps whose commands are wanted.
    pub fn keeping(mut self, is_wanted: fn(&str) -> bool) -> Self {
        self.steps.retain(|step| is_wanted(&step.command));
        self.render();
        self
    }

    /// In words, followed by sentences that say why and what to do.
    pub fn withheld(self, advice: &str) -> Self {
        let summary = format!(
            "{}. {}",
            self.summary,
            escaped(advice.trim_end_matches('.'))
        );
        Self {
            summary,
            ..self.in_words()
        }
    }

    pub fn steps(&self) -> Vec<Step> {
        self.steps.clone()
    }

    pub fn rewrite(&mut self, rewrite: impl Fn(&str) -> String) {
        self.steps = std::mem::take(&mut self.steps)
            .into_iter()
            .map(|step| step.map(&rewrite))
            .collect();
        self.render();
    }

    fn render(&mut self) {
        self.commands = self
            .steps
            .iter()
            .map(|step| escaped(&step.command))
            .collect();
        self.edits = self
            .steps
            .iter()
            .filter_map(|step| step.edit.clone())
            .collect();
        self.undo = undo(&self.steps).iter().map(escaped).collect();
    }

    /// The words of an undo that has nothing to do.
    pub fn needs_no_undo(&self) -> Option<&str> {
        let [only] = &self.undo[..] else { return None };
        only.strip_prefix("echo '")?
            .strip_suffix('\'')
            .filter(|words| words.starts_with(NOTHING_TO_UNDO))
    }

    pub fn risk(self, risk: impl Display) -> Self {
        self.risk_if(Some(risk))
    }

    pub fn also_risk(self, more: &str) -> Self {
        let more = escaped(more);
        let risk = match self.risk {
            Some(risk) if risk.contains(&more) => risk,
            Some(risk) => format!("{risk} {more}"),
            None => more,
        };
        Self {
            risk: Some(risk),
            ..self
        }
    }

    pub fn risk_if(self, risk: Option<impl Display>) -> Self {
        Self {
            risk: risk.map(|risk| escaped(risk.to_string())),
            ..self
        }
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
            Step::reload("reload"),
            Step::reload("restart"),
            Step::renew("delete pod"),
        ]);
        assert_eq!(
            fix.commands,
            ["a", "b", "c", "reload", "restart", "delete pod"]
        );
        assert_eq!(
            fix.undo,
            [
                "not c",
                "echo 'by hand: put b back'",
                "not a",
                "reload",
                "restart"
            ]
        );
        assert_eq!(fix.needs_no_undo(), None);
    }

    #[test]
    fn a_fix_that_changes_nothing_says_so() {
        assert_eq!(
            fix(vec![Step::read("ls")]).needs_no_undo(),
            Some("nothing to undo, as it only reads")
        );
        let restart = fix(vec![Step::reload("restart")]);
        assert_eq!(
            restart.needs_no_undo(),
            Some("nothing to undo, as it changes no setting")
        );
        assert!(fix(Vec::new()).undo.is_empty());
    }
}
