//! Files of firewall rules, turned into the listing that their tool would print after loading them.
//!
//! The tools cannot be asked to do that: even their dry runs can load kernel modules.

mod nft_listing;
mod nft_script;

pub use self::{nft_listing::nftables, nft_script::Include};

/// Why the rules of a file are not known. It quotes nothing, since the file may hold secrets.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("node53 does not follow the command on line {0}")]
    NotFollowed(usize),
    #[error("the files that line {0} includes cannot be read")]
    Include(usize),
    #[error("its braces do not match")]
    Braces,
    #[error("it is past the limit of 16 levels or 200,000 words")]
    TooLarge,
}

impl crate::Cause for Error {}

/// A file for `iptables-restore`, less its comments and counters.
pub fn iptables(text: &str) -> Result<String, Error> {
    let mut listing = String::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        let line = match line
            .strip_prefix('[')
            .and_then(|rest| rest.split_once("] "))
        {
            Some((_counters, rule)) => rule,
            None => line,
        };
        if line.starts_with(['*', ':']) || line.starts_with("-A ") || line == "COMMIT" {
            listing += line;
            listing.push('\n');
        } else if !line.is_empty() && !line.starts_with('#') {
            return Err(Error::NotFollowed(number));
        }
    }
    Ok(listing)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(script: &str) -> Result<String, Error> {
        let include = |path: &str| {
            (path == "/etc/pods.nft").then(|| vec!["define PODS = { 10.244.0.0/16, }".to_owned()])
        };
        nftables(script, &include)
    }

    #[test]
    fn a_script_is_listed_with_its_variables_and_includes_and_without_its_comments() {
        let script = r#"#!/usr/sbin/nft -f
            flush ruleset
            include "/etc/pods.nft"
            define KEY = "hunter2"
            table inet wall { chain forward { type filter hook forward priority 0; policy drop # closed
                ct state established, related accept comment "mine"
                ip saddr {$PODS,
                    10.0.0.1} iifname ne "eth0" \
                    accept; }
              set ports { type inet_service; elements = {53,8472} }
              set filled_later { type ipv4_addr; }
            }
            insert rule inet wall forward ct state vmap { invalid: drop }"#;
        let listed = "table inet wall {\n\
            \tset ports {\n\t\ttype any\n\t\telements = { 53, 8472 }\n\t}\n\
            \tchain forward {\n\t\ttype filter hook forward priority 0; policy drop;\n\
            \t\tct state vmap { invalid : drop }\n\
            \t\tct state established,related accept\n\
            \t\tip saddr { 10.244.0.0/16, 10.0.0.1 } iifname != \"eth0\" accept\n\t}\n}\n";
        assert_eq!(listing(script).unwrap(), listed);
    }

    #[test]
    fn what_could_hide_an_accept_makes_the_whole_file_unknown() {
        assert_eq!(listing("table ip t {\n"), Err(Error::Braces));
        assert_eq!(listing("\ninclude \"/lost\""), Err(Error::Include(2)));
        assert_eq!(
            listing("delete rule ip t c handle 4"),
            Err(Error::NotFollowed(1))
        );
        assert_eq!(
            iptables("*filter\n-I FORWARD -j ACCEPT"),
            Err(Error::NotFollowed(2))
        );
    }

    #[test]
    fn variables_that_multiply_are_refused() {
        let doubling = (0..40).map(|n| format!("define v{} = {{ $v{n}, $v{n} }}\n", n + 1));
        let script = "define v0 = 1\n".to_owned() + &doubling.collect::<String>();
        assert_eq!(listing(&script), Err(Error::TooLarge));
    }
}
