//! The manual against the program: its links, its commands, its examples and its settings.

use std::{
    fs,
    path::{Path, PathBuf},
};

use clap::CommandFactory;
use node53::cli::{Cli, config};

/// Stands for a cut in an example.
const CUT: &str = "...";

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let folders = [repository(), repository().join("docs")];
    let files = folders
        .iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    files
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn between<'t>(text: &'t str, open: &'t str, close: &'t str) -> impl Iterator<Item = &'t str> {
    text.split(open)
        .skip(1)
        .filter_map(move |rest| Some(rest.split_once(close)?.0))
}

fn anchor_of(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase();
    title
        .replace(' ', "-")
        .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    for (page, text) in pages() {
        for link in between(&text, "](", ")").filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            assert!(target.exists(), "{page:?}: {link}");
            if !anchor.is_empty() {
                let target = fs::read_to_string(target).unwrap();
                let mut headings = target.lines().filter(|line| line.starts_with('#'));
                assert!(
                    headings.any(|heading| anchor_of(heading) == anchor),
                    "{page:?}: {link}"
                );
            }
        }
    }
}

#[test]
fn every_command_in_a_shell_block_parses() {
    let mut commands = 0;
    for (page, text) in pages() {
        let lines = between(&text, "```sh\n", "```").flat_map(str::lines);
        for part in lines.flat_map(|line| line.split(" | ")) {
            let command = part
                .trim_start_matches("sudo ")
                .trim_start_matches("kubectl ");
            if command.starts_with("node53 ") {
                let words = shlex::split(command.split('>').next().unwrap()).unwrap();
                let parsed = Cli::command().try_get_matches_from(words);
                assert!(parsed.is_ok(), "{page:?}: {command}");
                commands += 1;
            }
        }
    }
    assert!(commands > 15);
}

#[test]
fn every_example_stands_in_the_golden_that_it_names() {
    let mut examples = 0;
    for (page, text) in pages() {
        for example in between(&text, "<!-- from ", "\n```\n\n") {
            let (file, shown) = example.split_once(" -->\n```\n").unwrap();
            let golden = fs::read_to_string(repository().join(file)).unwrap();
            let mut rest = golden.as_str();
            for part in shown.split(CUT).map(str::trim) {
                rest = rest
                    .split_once(part)
                    .unwrap_or_else(|| panic!("{page:?}: {part}"))
                    .1;
            }
            examples += 1;
        }
    }
    assert!(examples > 4);
}

#[test]
fn every_setting_is_in_the_reference() {
    let reference = fs::read_to_string(repository().join("docs/configuration.md")).unwrap();
    for key in config::keys() {
        let name = key.get_long().unwrap();
        assert!(reference.contains(&format!("`{name}`")), "{name}");
    }
}
