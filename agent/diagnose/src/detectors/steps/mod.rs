//! The steps that change something, each with its undo. A step that is run again finds nothing left
//! to do.

pub mod cluster;
pub mod files;
pub mod kernel;
pub mod netfilter;
pub mod units;

use node53_facts::{Facts, text::quote};

use super::commands;
use crate::report::Step;

/// Where a step runs, as the functions of these names in `commands` say.
pub trait Placed {
    fn in_node(self, facts: &Facts) -> Step;
    fn in_runtime(self, facts: &Facts) -> Step;
    fn on_system_files(self, facts: &Facts) -> Step;
}

impl Placed for Step {
    fn in_node(self, facts: &Facts) -> Step {
        self.map(|command| commands::in_node(facts, command))
    }

    fn in_runtime(self, facts: &Facts) -> Step {
        self.map(|command| commands::in_runtime(facts, command))
    }

    fn on_system_files(self, facts: &Facts) -> Step {
        self.map(|command| commands::on_system_files(facts, command))
    }
}

pub fn only_if(test: &str, command: &str) -> String {
    format!("if {test}; then {command}; fi")
}

/// For a command that has an exit code of its own for "there is no such thing".
pub fn unless_gone(command: &str, code: u8) -> String {
    format!("{command} || [ $? = {code} ]")
}

/// A file in which a step keeps what it replaces, where node53 does not know all of that.
pub struct Backup(String);

impl Backup {
    /// For the kernel's state, which the next boot forgets as well.
    pub fn on_node(name: &str) -> Self {
        Self(format!("/run/node53-undo-{}", plain(name)))
    }

    /// For an object of the cluster: kubectl may run on any machine, as any user.
    pub fn at_home(name: &str) -> Self {
        Self(format!("~/.node53-undo-{}", plain(name)))
    }

    pub fn path(&self) -> &str {
        &self.0
    }

    /// While `is_needed` holds, keeps what `save` prints and runs `change`. The undo feeds that to
    /// `restore`.
    pub fn around(&self, is_needed: &str, save: &str, change: &str, restore: &str) -> Step {
        let path = &self.0;
        Step::change(
            only_if(is_needed, &format!("{save} > {path} && {change}")),
            only_if(
                &format!("[ -e {path} ]"),
                &format!("{restore} < {path} && rm {path}"),
            ),
        )
    }
}

fn plain(name: &str) -> String {
    name.chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || c == '.' {
                c
            } else {
                '-'
            }
        })
        .take(200)
        .collect()
}

/// Text as the words of a command.
pub fn words(text: &str) -> String {
    text.split(' ').map(quote).collect::<Vec<_>>().join(" ")
}
