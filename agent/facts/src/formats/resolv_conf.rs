//! resolv.conf as kubelet reads it, which is not as libc does: `domain` is ignored, addresses are
//! not checked, and a bare `nameserver` spoils the file.

use crate::facts::{Nameserver, ResolvConf};

pub fn parse(text: &str) -> ResolvConf {
    let mut conf = ResolvConf::default();
    for (line, content) in (1..).zip(text.split('\n')) {
        let mut fields = content.split_whitespace();
        match fields.next() {
            Some("nameserver") => match fields.next() {
                Some(server) => {
                    let without_zone = server.split('%').next().unwrap_or(server);
                    conf.nameservers.push(Nameserver {
                        line,
                        address: without_zone.parse().ok(),
                    });
                }
                None => conf.refused_line = conf.refused_line.or(Some(line)),
            },
            Some("search") => {
                let domains = fields.filter(|domain| *domain != ".");
                conf.search = domains
                    .map(|domain| domain.strip_suffix('.').unwrap_or(domain).to_owned())
                    .collect();
            }
            Some(word) if !word.starts_with(['#', ';']) && looks_like_nameserver(word) => {
                conf.ignored_lines.push(line)
            }
            _ => {}
        }
    }
    conf
}

/// After a byte order mark, in capitals or in UTF-16.
fn looks_like_nameserver(word: &str) -> bool {
    word.replace('\0', "").to_lowercase().contains("nameserver")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crlf_tabs_comments_and_a_missing_newline_change_nothing() {
        let clean = parse("# a\nnameserver 10.0.0.1\nsearch a.example\nnameserver fe80::1\n");
        assert_eq!(
            parse(
                "; a\r\n nameserver\t10.0.0.1 # b\r\nsearch a.example. .\r\nnameserver \
                 fe80::1%eth0"
            ),
            clean
        );
        assert_eq!(clean.inherited().len(), 2);
    }

    #[test]
    fn what_kubelet_ignores_or_refuses_is_noted_by_line() {
        let conf = parse(
            "\u{feff}nameserver 10.0.0.1\nsearch a\nsearch b\ndomain c\nnameserver\nnameserver x\n",
        );
        assert_eq!(
            (conf.ignored_lines.as_slice(), conf.refused_line),
            (&[1][..], Some(5))
        );
        assert_eq!(conf.search, ["b"]);
        assert!(conf.inherited().is_empty());
    }
}
