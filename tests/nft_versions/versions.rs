//! A router with the firewall tools of every Debian suite, of which one suite's are installed at a
//! time.

use node53_facts::Rules;
use node53_tests::{Host, Router, Tally, tool};

/// Oldest first. forky has sid's, a few days later.
pub const SUITES: [&str; 4] = ["bullseye", "bookworm", "trixie", "sid"];

/// The sandbox's own programs give way to ones that run those under `/opt/installed`, on their own
/// libraries.
const REDIRECT: &str = r#"
    for program in nft xtables-nft-multi xtables-legacy-multi; do
        cat >/usr/sbin/$program <<END
#!/bin/sh
export XTABLES_LIBDIR=/opt/installed/usr/lib/$(uname -m)-linux-gnu/xtables
libraries=/opt/installed/lib/$(uname -m)-linux-gnu
exec \$libraries/ld-linux* --library-path \$libraries:\${XTABLES_LIBDIR%/*} "/opt/installed/usr/sbin/\${0##*/}" "\$@"
END
    done"#;

pub struct Versions(Router);

/// What node53 made of the loaded rules, with one suite's tools.
pub struct Reading {
    pub lister: &'static str,
    /// Whether these tools are older than those that loaded the rules.
    pub is_older: bool,
    pub rules: Rules,
    /// `None` when node53 knows that it could not list them all.
    pub compared: Option<Result<Tally, String>>,
}

impl Versions {
    pub fn start() -> Self {
        // While this thread still has the machine's network.
        let folders = SUITES.map(|suite| tool(&format!("firewall-{suite}")));
        let router = Router::start();
        for (suite, folder) in SUITES.iter().zip(folders) {
            router.host.copy_in(&folder, &format!("/opt/{suite}"));
            router
                .host
                .sh(&format!("cd /opt/{suite}; [ -e lib ] || ln -s usr/lib lib"));
        }
        router.host.install(env!("CARGO_BIN_EXE_list-rules"));
        router.host.sh(REDIRECT);
        Self(router)
    }

    pub fn run(&self, suite: &str, script: &str) -> String {
        self.0.host.sh(&with_tools_of(suite, script))
    }

    /// Loads rules with one suite's tools, and lists them with each suite's: kube-proxy, the node
    /// and node53's image each bring their own. The error is the loader's.
    pub fn read(&mut self, loader: &str, script: &str) -> Result<Vec<Reading>, String> {
        self.0.load(&with_tools_of(loader, script))?;
        let age = |suite| SUITES.iter().position(|own| *own == suite);
        let read = |lister| {
            let rules: Rules = serde_json::from_str(&self.run(lister, "list-rules")).unwrap();
            let compared = rules.unread.is_empty().then(|| self.0.compare(&rules));
            Reading {
                lister,
                is_older: age(lister) < age(loader),
                rules,
                compared,
            }
        };
        Ok(SUITES.map(read).into())
    }
}

fn with_tools_of(suite: &str, script: &str) -> String {
    format!("ln -sfn {suite} /opt/installed\n{script}")
}

impl Reading {
    /// No tool may lead to a wrong verdict. Only an older one may lead to none, unless
    /// `may_be_undecided`.
    pub fn fault(&self, may_be_undecided: bool) -> Option<String> {
        match &self.compared {
            Some(Err(contradiction)) => Some(contradiction.clone()),
            _ if self.is_older => None,
            None => Some(format!("not listed: {:?}", self.rules.unread)),
            Some(Ok(tally)) => {
                (tally.undecided > 0 && !may_be_undecided).then(|| format!("{tally:?}"))
            }
        }
    }

    pub fn listing(&self) -> String {
        self.rules
            .dumps
            .iter()
            .map(|dump| dump.text.as_str())
            .collect()
    }
}
