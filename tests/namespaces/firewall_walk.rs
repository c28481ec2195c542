//! Random rulesets are loaded into the kernel, and real packets are sent through them.

use node53_facts::{Backend, Dump, Rules, formats::rule_files};
use node53_tests::{Host, Router, Tally, random_rules::Generator};

const RULESETS: u64 = 250;

fn list(router: &Router) -> Rules {
    let listed = router.host.sh(
        "nft -a -s list table inet mixed; echo ===; iptables-nft-save; echo ===; iptables-legacy-save; echo ===; ipset save",
    );
    let mut parts = listed.split("===\n").map(str::to_owned);
    let dump = |backend| Dump {
        backend,
        ipv6: false,
        command: String::new(),
        text: parts.next().unwrap(),
    };
    let dumps = [
        Backend::Nftables,
        Backend::IptablesNft,
        Backend::IptablesLegacy,
    ]
    .map(dump)
    .into();
    Rules {
        dumps,
        ipsets: parts.next().unwrap(),
        ..Rules::default()
    }
}

/// In the other tests, iptables has this rule.
const SERVICE: &str = "
add table ip services
add chain ip services entry { type nat hook prerouting priority -100; }
add rule ip services entry ip daddr 10.96.0.10 dnat to 10.2.0.2";

#[test]
fn whenever_the_walk_of_a_file_decides_the_kernel_that_loads_it_agrees() {
    let (mut router, mut total) = (Router::start(), Tally::default());
    for seed in 0..RULESETS / 5 {
        let script = Generator::new(seed, true).nftables() + SERVICE;
        router
            .load(&format!("nft -f - <<'END'\nflush ruleset\n{script}\nEND"))
            .unwrap();
        let text = rule_files::nftables(&script, &|_| None).unwrap();
        let dumps = vec![Dump {
            backend: Backend::Nftables,
            ipv6: false,
            command: String::new(),
            text,
        }];
        let compared = router.compare(&Rules {
            dumps,
            ..Rules::default()
        });
        total += compared.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{script}"));
    }
    println!("{total:?}");
    total.assert_telling();
}

#[test]
fn whenever_the_walk_decides_the_kernel_agrees() {
    let (mut router, mut common) = (Router::start(), Tally::default());
    for seed in 0..RULESETS {
        // Every fifth also has matches that the walk cannot judge.
        let is_common = seed % 5 != 0;
        router
            .load(&Generator::new(seed, is_common).script())
            .unwrap();
        let rules = list(&router);
        let tally = router.compare(&rules).unwrap_or_else(|error| {
            let dumps: Vec<&str> = rules.dumps.iter().map(|dump| dump.text.as_str()).collect();
            panic!("seed {seed}: {error}\n{}", dumps.join("\n"))
        });
        if is_common {
            common += tally;
        }
    }
    println!("of common matches: {common:?}");
    common.assert_telling();
}
