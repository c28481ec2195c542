//! node53's collector and walk against the kernel, with each Debian suite's nft and iptables as
//! loader and as lister.

mod versions;

use node53_tests::{Tally, random_rules::Generator, setting};

use self::versions::{Reading, SUITES, Versions};

#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn note(&mut self, case: &str, loader: &str, reading: &Reading, may_be_undecided: bool) {
        if let Some(fault) = reading.fault(may_be_undecided) {
            let line = format!(
                "{case}: loaded by {loader}, listed by {}: {fault}",
                reading.lister
            );
            println!("{line}\n{}", reading.listing());
            self.0.push(line);
        }
    }

    #[track_caller]
    fn assert_none(self) {
        assert!(self.0.is_empty(), "\n{}", self.0.join("\n"));
    }
}

fn nft_script(rules: &str) -> String {
    format!("nft -f - <<'END'\nflush ruleset\n{rules}\nEND")
}

/// Each line of a file is one case. With `?` before it, the walk need not decide. With a suite's
/// name and `:` before that, older tools can neither load nor list it.
fn compare_forms(file: &str, script: impl Fn(&str) -> String) {
    let (mut versions, mut faults) = (Versions::start(), Faults::default());
    for line in file
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let (oldest, form) = line
            .split_once(": ")
            .filter(|(suite, _)| SUITES.contains(suite))
            .unwrap_or((SUITES[0], line));
        let suites: Vec<&str> = SUITES
            .into_iter()
            .skip_while(|suite| *suite != oldest)
            .collect();
        for loader in &suites {
            match versions.read(loader, &script(form.trim_start_matches("? "))) {
                Ok(readings) => {
                    let readings = readings.iter().filter(|own| suites.contains(&own.lister));
                    readings.for_each(|own| faults.note(form, loader, own, form.starts_with('?')));
                }
                Err(error) => {
                    println!("{error}");
                    faults.0.push(format!("{form}: {loader} cannot load it"));
                }
            }
        }
    }
    faults.assert_none();
}

#[test]
fn each_suite_brings_another_version() {
    let versions = Versions::start();
    for program in ["nft", "iptables-nft-save", "iptables-legacy-save"] {
        let mut printed =
            Vec::from(SUITES.map(|suite| versions.run(suite, &format!("{program} --version"))));
        println!("{printed:?}");
        printed.dedup();
        // Just after a release, sid is the same as stable.
        assert!(printed.len() >= SUITES.len() - 1);
    }
}

#[test]
fn random_rulesets() {
    let (mut versions, mut faults) = (Versions::start(), Faults::default());
    for loader in SUITES {
        let mut tallies = [Tally::default(); SUITES.len()];
        for seed in 0..setting("RULESETS", 100) as u64 {
            let is_common = seed % 5 != 0;
            let readings = versions
                .read(loader, &Generator::new(seed, is_common).script())
                .unwrap();
            for (reading, tally) in readings.iter().zip(&mut tallies) {
                faults.note(&format!("seed {seed}"), loader, reading, true);
                if let (true, Some(Ok(own))) = (is_common, &reading.compared) {
                    *tally += *own;
                }
            }
        }
        println!(
            "loaded by {loader}: {:?}",
            SUITES.iter().zip(tallies).collect::<Vec<_>>()
        );
        let not_older = SUITES
            .iter()
            .zip(tallies)
            .skip_while(|(lister, _)| **lister != loader);
        not_older.for_each(|(_, tally)| tally.assert_telling());
    }
    faults.assert_none();
}

#[test]
fn whole_rulesets_in_the_shapes_of_kube_proxy_and_firewalld() {
    let (proxy, firewalld) = (include_str!("proxy.nft"), include_str!("zones.nft"));
    let (mut versions, mut faults) = (Versions::start(), Faults::default());
    for (case, rules) in [
        ("a proxy", proxy.to_owned()),
        ("a proxy and closed zones", format!("{proxy}{firewalld}")),
        (
            "a proxy and trusted pods",
            format!("{proxy}{firewalld}add element inet zones trusted {{ 10.1.0.0/24 }}"),
        ),
        (
            "a proxy and an open port",
            format!("{proxy}{firewalld}add rule inet zones in_allow udp dport 53 accept"),
        ),
    ] {
        for loader in SUITES {
            let readings = versions.read(loader, &nft_script(&rules)).unwrap();
            readings
                .iter()
                .for_each(|reading| faults.note(case, loader, reading, false));
        }
    }
    faults.assert_none();
}

#[test]
fn single_forms_of_nft() {
    compare_forms(include_str!("nft.txt"), |form| {
        let body = if form.contains("chain ") {
            form.to_owned()
        } else {
            format!("chain test {{ {form}; }}")
        };
        // nft 0.9.8 finds a set only in the table's own block.
        let frame = include_str!("frame.nft").trim_end().trim_end_matches('}');
        nft_script(&format!("{frame}{}\n}}", body.replace("} ; ", "}\n")))
    });
}

#[test]
fn single_forms_of_iptables() {
    compare_forms(include_str!("iptables.txt"), |form| {
        let rules: String = form
            .split(" ; ")
            .map(|rule| format!("\niptables-nft {rule}"))
            .collect();
        format!(
            "nft flush ruleset; iptables-nft -N test; iptables-nft -A INPUT -j test
             iptables-nft -A FORWARD -d 10.96.0.0/12 -j DROP; iptables-nft -A FORWARD -j test{rules}"
        )
    });
}
