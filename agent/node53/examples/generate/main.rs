//! Writes what is generated from the code. With no argument: the pages in `docs/` and the chart's schema. With a `share`
//! folder: the man pages and the shell completions.

mod chart;
mod examples;
mod reasons;

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use node53::cli::Cli;
use node53_diagnose::report::Report;

fn schema() -> String {
    let generator = schemars::generate::SchemaSettings::default()
        .for_serialize()
        .into_generator();
    serde_json::to_string_pretty(&generator.into_root_schema_for::<Report>()).unwrap_or_default()
        + "\n"
}

/// By path from the repository's root.
fn files() -> Vec<(std::path::PathBuf, String)> {
    let files = [
        ("docs/reasons.md", reasons::page()),
        ("docs/report.schema.json", schema()),
        (
            "packaging/chart/node53/values.schema.json",
            chart::values_schema(),
        ),
    ];
    files
        .map(|(path, text)| {
            (
                Path::new(env!("CARGO_MANIFEST_DIR"))
                    .join("../..")
                    .join(path),
                text,
            )
        })
        .into()
}

/// A man page has no place for what stands before the help.
fn with_examples_last(command: clap::Command) -> clap::Command {
    let parts = [command.get_before_help(), command.get_after_help()];
    let parts: Vec<String> = parts
        .into_iter()
        .flatten()
        .map(ToString::to_string)
        .collect();
    command
        .after_help(parts.join("\n\n"))
        .mut_subcommands(with_examples_last)
}

fn write_share(share: &Path) -> std::io::Result<()> {
    let folder = |name: &str| std::fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(with_examples_last(Cli::command()), folder("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "node53"),
        (Shell::Fish, "fish/vendor_completions.d", "node53.fish"),
        (Shell::Zsh, "zsh/site-functions", "_node53"),
    ] {
        clap_complete::generate(
            shell,
            &mut Cli::command(),
            "node53",
            &mut std::fs::File::create(folder(place)?.join(name))?,
        );
    }
    Ok(())
}

fn main() -> std::io::Result<()> {
    match std::env::args_os().nth(1) {
        Some(share) => write_share(Path::new(&share)),
        None => files()
            .into_iter()
            .try_for_each(|(path, text)| std::fs::write(path, text)),
    }
}

#[test]
fn the_generated_files_are_current() {
    for (path, text) in files() {
        assert!(
            std::fs::read_to_string(&path).is_ok_and(|file| file == text),
            "run `cargo run --example generate` for {path:?}"
        );
    }
}
