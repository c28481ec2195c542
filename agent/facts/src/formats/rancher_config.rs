//! The settings of k3s and RKE2. In rising priority: variables, `config.yaml`, its drop-ins, flags.

use serde_json::Value;

use super::{Error, flags::Flags};

/// Each value with its key and the file that it is written in.
#[derive(Default)]
pub struct Settings(Vec<(String, String, Option<String>)>);

impl Settings {
    pub fn add(&mut self, key: &str, value: &str, file: Option<String>) {
        self.0.push((key.to_owned(), value.to_owned(), file));
    }

    /// A key replaces what earlier files said, unless it ends in `+`.
    pub fn add_file(&mut self, path: &str, text: &str) -> Result<(), Error> {
        let config: Option<serde_json::Map<String, Value>> = super::yaml(text)?;
        for (key, value) in config.unwrap_or_default() {
            self.0.retain(|known| known.0 != key);
            let items = value
                .as_array()
                .map_or(std::slice::from_ref(&value), Vec::as_slice);
            for item in items.iter().filter(|item| !item.is_null()) {
                let text = item
                    .as_str()
                    .map_or_else(|| item.to_string(), str::to_owned);
                self.add(key.trim_end_matches('+'), &text, Some(path.to_owned()));
            }
        }
        Ok(())
    }

    pub fn add_flags(&mut self, flags: &Flags, file_with: impl Fn(&str) -> Option<String>) {
        for (name, value) in flags.pairs() {
            self.add(
                if name == "d" { "data-dir" } else { name },
                value,
                file_with(&format!("-{name}")),
            );
        }
    }

    /// An empty value is an unset one.
    pub fn last(&self, key: &str) -> Option<(&str, &Option<String>)> {
        self.0
            .iter()
            .rfind(|known| known.0 == key)
            .map(|known| (known.1.as_str(), &known.2))
            .filter(|found| !found.0.is_empty())
    }

    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        let file = self.last(key).map(|found| found.1);
        let values = self
            .0
            .iter()
            .filter(move |known| known.0 == key && Some(&known.2) == file);
        values.flat_map(|known| known.1.split(',')).map(str::trim)
    }

    /// What `kubelet-arg` passes on: each flag, its value and the file.
    pub fn kubelet_flags(
        &self,
    ) -> impl DoubleEndedIterator<Item = (String, &str, &Option<String>)> {
        self.0
            .iter()
            .filter(|known| known.0 == "kubelet-arg")
            .map(|(_, argument, file)| {
                let (flag, value) = argument.split_once('=').unwrap_or((argument, "true"));
                (flag.trim_start_matches('-').replace('_', "-"), value, file)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drop_ins_replace_or_append_and_flags_win() {
        let mut settings = Settings::default();
        settings.add("resolv-conf", "/variable", None);
        settings
            .add_file(
                "/a",
                "\u{feff}resolv-conf: /file\r\nkubelet-arg: [v=1]\r\ncluster-dns: [10.0.0.1, \
                 'fd00::1']",
            )
            .unwrap();
        settings.add_file("/b", "kubelet-arg: v=2\n").unwrap();
        settings
            .add_file("/c", "kubelet-arg+:\n- --root_dir=/k\n")
            .unwrap();
        settings.add_file("/d", "# nothing\n").unwrap();
        assert_eq!(
            settings.last("resolv-conf"),
            Some(("/file", &Some("/a".to_owned())))
        );
        assert_eq!(
            settings.list("cluster-dns").collect::<Vec<_>>(),
            ["10.0.0.1", "fd00::1"]
        );
        let passed: Vec<_> = settings
            .kubelet_flags()
            .map(|(flag, value, _)| format!("{flag}={value}"))
            .collect();
        assert_eq!(passed, ["v=2", "root-dir=/k"]);
        settings.add_flags(
            &Flags::parse(&["--resolv-conf".into(), "/flag".into()]),
            |_| None,
        );
        assert_eq!(settings.last("resolv-conf"), Some(("/flag", &None)));
    }
}
