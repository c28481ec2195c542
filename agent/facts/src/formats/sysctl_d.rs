//! sysctl.d as systemd-sysctl applies it.

use std::collections::BTreeMap;

use crate::facts::{BootSetting, IPV4_FORWARDING, Remark};

/// The value that each of `keys` ends up with. `files` are in the order in which they are applied.
pub fn final_values(files: &[(String, String)], keys: &[&str]) -> BTreeMap<String, BootSetting> {
    let mut settings = BTreeMap::new();
    for (file, text) in files {
        // systemd ends a line at a lone carriage return too; an editor and sed count only line
        // feeds.
        let lines = (1..)
            .zip(text.lines())
            .flat_map(|(line, whole)| whole.split('\r').map(move |part| (line, part.trim())));
        for (line, content) in lines {
            let Some((key, value)) = content
                .split_once('=')
                .filter(|_| !content.starts_with(['#', ';']))
            else {
                continue;
            };
            let key = key
                .trim()
                .trim_start_matches('-')
                .trim_start_matches('/')
                .replace('/', ".");
            let key = if key == "net.ipv4.conf.all.forwarding" {
                IPV4_FORWARDING
            } else {
                &key
            };
            // The kernel reads the first number, and ignores a comment after it.
            let value = value
                .split_whitespace()
                .next()
                .and_then(|value| value.parse().ok());
            if let Some(value) = value.filter(|_| keys.contains(&key)) {
                settings.insert(
                    key.to_owned(),
                    BootSetting {
                        value,
                        file: file.clone(),
                        line,
                    },
                );
            }
        }
    }
    settings
}

/// The first line that sets one of `keys` to a person, and not to systemd-sysctl.
pub fn remark(file: &str, text: &str, keys: &[&str]) -> Option<Remark> {
    let first_setting = |text: &str| {
        final_values(&[(String::new(), text.to_owned())], keys)
            .into_values()
            .map(|setting| setting.line)
            .min()
    };
    let line = first_setting(text.trim_start_matches('\u{feff}'))?;
    if !file.ends_with(".conf") {
        return Some(Remark::new(
            file,
            Some(line),
            "the boot ignores a file whose name does not end in .conf",
        ));
    }
    (first_setting(text) != Some(line)).then(|| {
        Remark::new(
            file,
            Some(line),
            "the boot ignores a line that starts with a byte order mark",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_assignment_wins_in_any_spelling() {
        let last = |text: &str| {
            let files = [
                ("a".to_owned(), "net.ipv4.ip_forward=1".to_owned()),
                ("b".to_owned(), text.to_owned()),
            ];
            let setting = final_values(&files, &[IPV4_FORWARDING])
                .remove(IPV4_FORWARDING)
                .unwrap();
            (setting.file, setting.line, setting.value)
        };
        for text in [
            "\r\n\t-net/ipv4/ip_forward\t= 0\r\n",
            "; a\nnet.ipv4.conf.all.forwarding = 0 # hardening",
        ] {
            assert_eq!(last(text), ("b".into(), 2, 0), "{text}");
        }
        assert_eq!(last("# a\rnet.ipv4.ip_forward=0\r"), ("b".into(), 1, 0));
        assert_eq!(
            last("#net.ipv4.ip_forward=0\nnet.ipv4.ip_forward_use_pmtu=0"),
            ("a".into(), 1, 1)
        );
    }
}
