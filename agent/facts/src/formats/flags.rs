//! Command lines of Go programs: `--a=b`, `--a b`, `-a b`, and `_` for `-`.

/// The options of a Go program's command line, as names and values in order.
#[derive(Clone, Default)]
pub struct Flags(Vec<(String, String)>);

impl Flags {
    pub fn parse(arguments: &[String]) -> Self {
        let mut flags = Vec::new();
        let mut rest = arguments
            .iter()
            .take_while(|argument| *argument != "--")
            .peekable();
        while let Some(argument) = rest.next() {
            let Some(flag) = argument
                .strip_prefix("--")
                .or_else(|| argument.strip_prefix('-'))
            else {
                continue;
            };
            // A flag that passes others on takes one that starts with a dash.
            let is_value = |next: &&String| !next.starts_with('-') || flag.ends_with("-arg");
            let (name, value) = flag
                .split_once('=')
                .unwrap_or_else(|| (flag, rest.next_if(is_value).map_or("true", String::as_str)));
            flags.push((name.replace('_', "-"), value.to_owned()));
        }
        Self(flags)
    }

    /// MicroK8s's file of arguments: quotes are dropped, and spaces separate.
    pub fn from_snap_file(text: &str, data_dir: &str) -> Self {
        let lines = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with('#'));
        let mut words = lines.collect::<Vec<_>>().join(" ").replace(['"', '\''], "");
        for (name, value) in [
            ("SNAP_DATA", data_dir),
            ("SNAP_COMMON", "/var/snap/microk8s/common"),
            ("SNAP", "/snap/microk8s/current"),
        ] {
            words = words
                .replace(&format!("${{{name}}}"), value)
                .replace(&format!("${name}/"), &format!("{value}/"));
        }
        Self::parse(
            &words
                .split(' ')
                .filter(|word| !word.is_empty())
                .map(str::to_owned)
                .collect::<Vec<_>>(),
        )
    }

    /// As if the flag came last.
    pub fn push(&mut self, name: &str, value: &str) {
        self.0.push((name.to_owned(), value.to_owned()));
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(move |flag| flag.0 == name)
            .map(|flag| flag.1.as_str())
    }

    pub fn last(&self, name: &str) -> Option<&str> {
        self.all(name).last()
    }

    /// A list flag: repeats add up, and commas separate.
    pub fn list<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.all(name)
            .flat_map(|value| value.split(','))
            .map(str::trim)
            .filter(|item| !item.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_flag_is_read() {
        let line = "kubelet --cluster_dns=10.0.0.1,10.0.0.2 --v --config a --config=b \
                    --cluster-dns 10.0.0.3 --resolv-conf= -- --config=c";
        let flags = Flags::parse(
            &line
                .split_whitespace()
                .map(str::to_owned)
                .collect::<Vec<_>>(),
        );
        assert_eq!(flags.last("config"), Some("b"));
        assert_eq!(flags.last("resolv-conf"), Some(""));
        assert_eq!(
            flags.list("cluster-dns").collect::<Vec<_>>(),
            ["10.0.0.1", "10.0.0.2", "10.0.0.3"]
        );
    }
}
