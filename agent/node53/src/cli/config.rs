//! The config file. Its keys are the options' names, and its values become their defaults, so a
//! flag beats a variable and a variable beats the file.

use std::{
    ffi::OsString,
    io::Read,
    path::{Path, PathBuf},
};

use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches, parser::ValueSource};
use node53_facts::text::{escaped, line_at, nearest};
use toml::{Spanned, Value};

use crate::cli::{Cli, DEFAULT_CONFIG};

const SIZE_LIMIT: u64 = 64 << 10;
/// The flags that say how to reach a node, and how to show its answer.
const CLIENTS_OWN: [&str; 7] = [
    "kubeconfig",
    "context",
    "config",
    "image",
    "namespace",
    "output",
    "verbose",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Also `--help` and `--version`.
    #[error(transparent)]
    Usage(#[from] clap::Error),
    #[error("{}: {cause}", path.display())]
    Unreadable {
        path: PathBuf,
        cause: std::io::Error,
    },
    #[error("{}", one_to_a_line(path, faults))]
    Invalid { path: PathBuf, faults: Faults },
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{}", .0.message())]
    Syntax(Box<toml::de::Error>),
    #[error("unknown key \"{key}\"; the nearest valid key is \"{nearest}\"")]
    UnknownKey { key: String, nearest: String },
    #[error("{key} is set twice")]
    SetTwice { key: String },
    #[error("{key}: it cannot be of type {found}")]
    WrongType { key: String, found: &'static str },
    #[error("{key}: \"{value}\" is not valid: {expected}")]
    InvalidValue {
        key: String,
        value: String,
        expected: String,
    },
}

/// Each with its line.
type Faults = Vec<(usize, Fault)>;
type Settings = Vec<(String, Vec<String>)>;

fn one_to_a_line(path: &Path, faults: &Faults) -> String {
    let lines = faults
        .iter()
        .map(|(line, fault)| escaped(format!("{}:{line}: {fault}", path.display())));
    lines.collect::<Vec<_>>().join("\n")
}

pub fn load(arguments: &[OsString]) -> Result<Cli, Error> {
    let mut command = Cli::command();
    let matches = command.clone().try_get_matches_from(arguments)?;
    let chosen = matches
        .subcommand()
        .and_then(|(name, own)| Some((name, own.try_get_one::<PathBuf>("config").ok()?, own)))
        // A snapshot gives the same report on any machine, whatever that machine's own file says.
        .filter(|(_, given, own)| {
            given.is_some() || !matches!(own.try_get_one::<PathBuf>("from"), Ok(Some(_)))
        });
    if let Some((name, given, _)) = chosen {
        let path = given.map_or(Path::new(DEFAULT_CONFIG), |path| path);
        let text = match read(path) {
            Err(error) if given.is_none() && error.kind() == std::io::ErrorKind::NotFound => {
                String::new()
            }
            // These need no privileges.
            Err(error)
                if given.is_none()
                    && ["status", "history"].contains(&name)
                    && error.kind() == std::io::ErrorKind::PermissionDenied =>
            {
                String::new()
            }
            other => other.map_err(|cause| Error::Unreadable {
                path: path.into(),
                cause,
            })?,
        };
        let settings = parse(&text).map_err(|faults| Error::Invalid {
            path: path.into(),
            faults,
        })?;
        command = command.mut_subcommand(name, |own| {
            own.mut_args(|option| with_default(option, &settings))
        });
    }
    let for_node = for_node(&command, &matches);
    Ok(Cli {
        for_node,
        ..Cli::from_arg_matches(&command.try_get_matches_from(arguments)?)?
    })
}

/// The subcommand and the flags that were typed. This machine's variables and file are not the node's.
fn for_node(command: &clap::Command, matches: &ArgMatches) -> Vec<String> {
    let Some((name, given)) = matches.subcommand() else {
        return Vec::new();
    };
    let mut words = vec![name.to_owned()];
    for option in command
        .find_subcommand(name)
        .into_iter()
        .flat_map(clap::Command::get_arguments)
    {
        let id = option.get_id().as_str();
        let is_typed = given.value_source(id) == Some(ValueSource::CommandLine);
        match option
            .get_long()
            .filter(|flag| is_typed && !CLIENTS_OWN.contains(flag))
        {
            Some(flag) if option.get_action().takes_values() => {
                let values = given.get_raw(id).into_iter().flatten();
                words.extend(values.map(|value| format!("--{flag}={}", value.display())));
            }
            flag => words.extend(flag.map(|flag| format!("--{flag}"))),
        }
    }
    words
}

fn read(path: &Path) -> std::io::Result<String> {
    use std::os::unix::fs::OpenOptionsExt;
    let file = std::fs::File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(path)?;
    let mut bytes = Vec::new();
    file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err(std::io::Error::other(
            "it is larger than the limit of 64 KiB",
        ));
    }
    if bytes.contains(&0) {
        return Err(std::io::Error::other(
            "it is UTF-16 or binary; save it as UTF-8",
        ));
    }
    // A comment in another encoding does no harm.
    Ok(String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .to_owned())
}

fn with_default(option: Arg, settings: &Settings) -> Arg {
    let value_of = |key: &str| {
        settings
            .iter()
            .find(|setting| setting.0 == key)
            .map(|setting| setting.1.clone())
    };
    let key = option.get_long().unwrap_or_default();
    match value_of(key).or_else(|| value_of("listen").filter(|_| key == "address")) {
        Some(values) if !values.is_empty() && suits(&option, &values[0]) => {
            option.default_values(values)
        }
        _ => option,
    }
}

/// An option that is no key can share a key's name. The agent's credentials are not a person's, and
/// not every command has every form of output.
fn suits(option: &Arg, value: &str) -> bool {
    option.get_env().is_some()
        || option
            .get_possible_values()
            .iter()
            .any(|choice| choice.matches(value, false))
}

/// The options that have a variable, and so a key.
pub fn keys() -> Vec<Arg> {
    let mut keys: Vec<Arg> = Vec::new();
    for option in Cli::command()
        .get_subcommands()
        .flat_map(|command| command.get_arguments())
    {
        if option.get_env().is_some()
            && option.get_id() != "config"
            && keys.iter().all(|key| key.get_id() != option.get_id())
        {
            keys.push(option.clone());
        }
    }
    keys
}

fn parse(text: &str) -> Result<Settings, Faults> {
    let table: std::collections::BTreeMap<Spanned<String>, Value> =
        toml::from_str(text).map_err(|error| {
            vec![(
                line_at(text, error.span().map_or(0, |span| span.start)),
                Fault::Syntax(error.into()),
            )]
        })?;
    let mut entries: Vec<_> = table.into_iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let (options, mut settings, mut faults) = (keys(), Settings::new(), Vec::new());
    for (written, value) in entries {
        let key = written.get_ref().replace('_', "-");
        let values = match options
            .iter()
            .find(|option| option.get_long() == Some(&key))
        {
            _ if settings.iter().any(|setting| setting.0 == key) => {
                Err(Fault::SetTwice { key: key.clone() })
            }
            Some(option) => values_for(&key, option, &value),
            None => {
                let nearest = nearest(
                    &key,
                    options.iter().filter_map(Arg::get_long).map(str::to_owned),
                );
                Err(Fault::UnknownKey {
                    key: written.get_ref().clone(),
                    nearest,
                })
            }
        };
        match values {
            Ok(values) => settings.push((key, values)),
            Err(fault) => faults.push((line_at(text, written.span().start), fault)),
        }
    }
    if faults.is_empty() {
        Ok(settings)
    } else {
        Err(faults)
    }
}

/// The value as the option's arguments, checked by the option's own parser.
fn values_for(key: &str, option: &Arg, value: &Value) -> Result<Vec<String>, Fault> {
    let scalar = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Boolean(switch) => Ok(switch.to_string()),
        other => Err(Fault::WrongType {
            key: key.to_owned(),
            found: other.type_str(),
        }),
    };
    let values: Vec<String> = match (value, option.get_value_delimiter()) {
        (Value::Array(items), Some(_)) => items.iter().map(scalar).collect::<Result<_, _>>()?,
        (_, Some(comma)) => scalar(value)?
            .split(comma)
            .map(|item| item.trim().to_owned())
            .collect(),
        (_, None) => vec![scalar(value)?],
    };
    let checker = clap::Command::new("")
        .no_binary_name(true)
        .arg(Arg::new("value").value_parser(option.get_value_parser().clone()));
    for value in &values {
        checker
            .clone()
            .try_get_matches_from(["--", value])
            .map_err(|error| {
                let choices = option
                    .get_possible_values()
                    .iter()
                    .map(|choice| choice.get_name().to_owned())
                    .collect::<Vec<_>>();
                let expected = match std::error::Error::source(&error) {
                    _ if !option.get_action().takes_values() => "it is true or false".to_owned(),
                    Some(cause) => cause.to_string(),
                    None => format!("it is one of {}", choices.join(", ")),
                };
                Fault::InvalidValue {
                    key: key.to_owned(),
                    value: value.clone(),
                    expected,
                }
            })?;
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use node53_diagnose::report::{CheckId, Reason};

    use super::*;
    use crate::cli::Command;

    #[test]
    fn another_node_gets_the_typed_flags_that_are_about_it() {
        let typed = "node53 check n1 --config /dev/null -n tools -o json --skip cni,bind --offline --context prod";
        let cli = load(&Vec::from_iter(typed.split(' ').map(OsString::from))).unwrap();
        assert_eq!(
            cli.for_node,
            ["check", "--skip=cni", "--skip=bind", "--offline"]
        );
    }

    fn run_with(file: &[u8], flags: &[&str]) -> Result<crate::cli::Run, String> {
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, file).unwrap();
        let arguments = ["node53", "run", "--config", config.path().to_str().unwrap()];
        match load(
            &arguments
                .iter()
                .chain(flags)
                .map(OsString::from)
                .collect::<Vec<_>>(),
        ) {
            Ok(Cli {
                command: Command::Run(run),
                ..
            }) => Ok(run),
            Err(error) => Err(error.to_string().replace(arguments[3], "FILE")),
            Ok(_) => panic!("another command"),
        }
    }

    #[test]
    fn a_flag_beats_the_file_which_may_have_a_bom_and_crlf() {
        let file = b"\xef\xbb\xbf# caf\xe9\r\ninterval = '3s'\r\nfail_after = '1m'\r\noffline = true\r\n\
                     skip = ['cni', 'bind']\r\nignore = ['PortInUse']\r\nonly = []\r\nfail-on = 'warning'";
        let run = run_with(file, &["--interval", "5s"]).unwrap();
        assert_eq!(
            (run.interval, run.fail_after),
            (Duration::from_secs(5), Duration::from_secs(60))
        );
        assert_eq!(run.inspection.skip, [CheckId::Cni, CheckId::Bind]);
        assert_eq!(run.inspection.ignore, [Reason::PortInUse]);
        assert!(run.inspection.offline && !run.inspection.no_probes);
    }

    #[test]
    fn every_fault_is_reported_at_once_with_its_line() {
        let faults = run_with(
            b"\nintervall = '1s'\nheartbeat = 10\nignore = ['PortInUs']\n[run]\n",
            &[],
        )
        .err()
        .unwrap();
        let faults: Vec<&str> = faults.lines().collect();
        assert_eq!(
            faults[0],
            "FILE:2: unknown key \"intervall\"; the nearest valid key is \"interval\""
        );
        assert!(
            faults[1].starts_with("FILE:3: heartbeat: \"10\" is not valid: a duration has a unit")
        );
        assert!(faults[2].ends_with("the nearest is PortInUse"));
        assert!(faults[3].starts_with("FILE:5: unknown key \"run\""));
    }

    #[test]
    fn the_packaged_file_shows_every_key_of_the_daemon_with_its_default() {
        let shown = include_str!("../../../../packaging/config.toml")
            .lines()
            .filter_map(|line| line.strip_prefix("# "))
            .filter(|line| line.contains(" = "));
        let settings = parse(&shown.collect::<Vec<_>>().join("\n")).unwrap();
        let command = Cli::command();
        for option in command
            .find_subcommand("run")
            .unwrap()
            .get_arguments()
            .filter(|option| option.get_env().is_some() && option.get_id() != "config")
        {
            let (_, values) = settings
                .iter()
                .find(|setting| Some(setting.0.as_str()) == option.get_long())
                .unwrap();
            assert!(
                option
                    .get_default_values()
                    .iter()
                    .all(|default| *default == *values[0]),
                "{option}"
            );
        }
    }

    #[test]
    fn other_encodings_and_huge_files_are_refused_by_cause() {
        assert!(
            run_with(b"\xff\xfea\0", &[])
                .err()
                .unwrap()
                .contains("UTF-16")
        );
        assert!(
            run_with(b"node-name = ''", &[])
                .err()
                .unwrap()
                .ends_with("it is empty")
        );
        assert!(
            run_with(&[b'#'; 70_000], &[])
                .err()
                .unwrap()
                .contains("64 KiB")
        );
    }
}
