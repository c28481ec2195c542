//! The command line that systemd would start for a service.

use std::collections::BTreeMap;

/// A systemd service's `ExecStart`, and the environment that it is expanded with.
#[derive(Default)]
pub struct Service {
    command: String,
    environment: Vec<(String, String)>,
    pub environment_files: Vec<String>,
}

impl Service {
    /// Applies the unit file, or one more drop-in. An empty value resets its list.
    pub fn apply(&mut self, text: &str) {
        // A comment may stand among continued lines.
        let lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .filter(|line| !line.trim_start().starts_with(['#', ';']));
        let joined = lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ");
        for (key, value) in joined.lines().filter_map(|line| line.split_once('=')) {
            match (key.trim(), value.trim()) {
                ("ExecStart", command) => self.command = command.trim_end_matches('\\').to_owned(),
                ("Environment", "") => self.environment.clear(),
                ("Environment", pairs) => {
                    let pairs = shlex::split(pairs).unwrap_or_default();
                    let split = pairs.iter().filter_map(|pair| pair.split_once('='));
                    self.environment
                        .extend(split.map(|(name, value)| (name.to_owned(), value.to_owned())));
                }
                ("EnvironmentFile", "") => self.environment_files.clear(),
                ("EnvironmentFile", path) => self
                    .environment_files
                    .push(path.trim_start_matches('-').to_owned()),
                _ => {}
            }
        }
    }

    /// `file_texts` are the environment files, whose values win.
    pub fn variables(&self, file_texts: &[&str]) -> BTreeMap<String, String> {
        let from_files = file_texts.iter().flat_map(|text| super::assignments(text));
        self.environment.iter().cloned().chain(from_files).collect()
    }

    pub fn arguments(&self, variables: &BTreeMap<String, String>) -> Vec<String> {
        let value = |name: &str| variables.get(name).map_or("", String::as_str);
        let expand =
            |word: String| match word.strip_prefix('$').filter(|name| !name.starts_with('{')) {
                Some(name) => shlex::split(value(name)).unwrap_or_default(),
                None => {
                    let mut parts = word.split("${");
                    let first = parts.next().unwrap_or_default().to_owned();
                    vec![
                        parts
                            .filter_map(|part| part.split_once('}'))
                            .fold(first, |done, (name, rest)| done + value(name) + rest),
                    ]
                }
            };
        shlex::split(&self.command)
            .unwrap_or_default()
            .into_iter()
            .flat_map(expand)
            .collect()
    }
}

/// The values of these keys, in a unit file or a drop-in.
fn values<'t>(text: &'t str, keys: &'t [&str]) -> impl Iterator<Item = &'t str> {
    let settings = text.lines().filter_map(|line| line.split_once('='));
    settings
        .filter(|(key, _)| keys.contains(&key.trim()))
        .flat_map(|(_, value)| value.split_whitespace())
}

/// Whether `systemctl enable` would make anything start the unit.
pub fn can_be_enabled(text: &str) -> bool {
    values(text, &["WantedBy", "RequiredBy"]).next().is_some()
}

/// Whether starting this unit starts the other.
pub fn pulls_in(text: &str, other: &str) -> bool {
    values(text, &["Wants", "Requires", "BindsTo", "Upholds"]).any(|unit| unit == other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drop_ins_and_environment_files_make_up_the_command() {
        let mut service = Service::default();
        service.apply("[Service]\nExecStart=/usr/bin/kubelet\n#ExecStart=/no\n");
        service.apply(
            "[Service]\nEnvironment=\"A=--config=/c --v 2\" \
             B=old\nEnvironmentFile=-/flags.env\nExecStart=\nExecStart=/usr/bin/kubelet $A \\\n  \
             $B $UNSET --root-dir=${C}/k",
        );
        assert_eq!(service.environment_files, ["/flags.env"]);
        assert_eq!(
            service.arguments(&service.variables(&["B=\"--resolv-conf=/r\"\nC=/data"])),
            [
                "/usr/bin/kubelet",
                "--config=/c",
                "--v",
                "2",
                "--resolv-conf=/r",
                "--root-dir=/data/k"
            ]
        );
    }
}
