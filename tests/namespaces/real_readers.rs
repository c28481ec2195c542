//! node53 must conclude from a file what the real containerd and CoreDNS do with it.

use std::collections::BTreeSet;

use node53_facts::formats::{corefile, corefile::Nowhere};
use node53_tests::{Host, Sandbox};

use crate::{LOCAL, joined};

#[test]
fn containerd_and_node53_agree_on_the_cni_folders() {
    let host = joined();
    let cri = "[plugins.\"io.containerd.grpc.v1.cri\".cni]";
    let importing = format!(
        "version = 2\nimports = [\"/etc/containerd/d/*.toml\"]\n{cri}\nconf_dir = '/main'\nbin_dir = '/main'\n"
    );
    for (main, imported) in [
        (
            "[plugins.cri.cni]\nconf_dir = '/one'\n".to_owned(),
            String::new(),
        ),
        (
            "version = 2\n[plugins.'io.containerd.cri.v1.runtime'.cni]\nconf_dir = '/three'\n"
                .to_owned(),
            String::new(),
        ),
        (
            format!(
                "\u{feff}version = 2\r\n# conf_dir = '/no'\r\n\t{cri}\r\n\tbin_dir = \"/crlf\" # note\r\n\tunknown = 1"
            ),
            String::new(),
        ),
        (
            importing.clone(),
            format!("version = 2\n{cri}\nbin_dir = '/imported'\n"),
        ),
        (
            importing.clone(),
            "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = 'x'\n".to_owned(),
        ),
        (
            importing.clone(),
            "version = 2\n[debug]\nlevel = 'info'\n".to_owned(),
        ),
        (
            importing.replace("/etc/containerd/d/*", "d/a"),
            format!("{cri}\nconf_dir = '/relative'\n"),
        ),
    ] {
        host.write("/etc/containerd/config.toml", &main);
        host.write("/etc/containerd/d/a.toml", &imported);
        host.write(
            "/etc/containerd/d/a.toml.bak",
            &format!("version = 2\n{cri}\nbin_dir = '/backup'\n"),
        );
        // `config dump` mixes in defaults that the daemon does not use, so the daemon's own account
        // is taken.
        let real = host.sh(r#"timeout 20 containerd &>/log & until grep -q 'Start cri plugin' /log; do kill -0 $!; sleep 0.05; done; kill $!; wait
            grep -oE 'NetworkPlugin(Bin|Conf)Dir:[^ ]*' /log | cut -d : -f 2 | xargs; rm /log"#);
        let ours = host.sh(&format!(
            "node53 snapshot {LOCAL} | jq -r '.facts.runtimeConfig.read | .cniBinDirs[0] + \" \" + .cniConfDir'"
        ));
        assert_eq!(ours, real, "{main}\n---\n{imported}");
    }
}

#[test]
fn coredns_and_node53_agree_on_the_listeners() {
    let host = Sandbox::start();
    for text in [
        ". {\n whoami\n}\n",
        "\u{feff}# note\r\n.:1053 {\r\n\twhoami # note\r\n}\r\na.test:2053 b.test:3053 {\r\n\tbind 127.0.0.2 127.0.0.3\r\n\twhoami\r\n}",
        "(common) {\n bind 127.0.0.4\n whoami\n}\ndns://a.test:1053, b.test {\n import common\n}\n",
        ".:1053\nbind 127.0.0.5\nwhoami\n",
        "\"a.test:1053\" {\n template IN A {\n  answer \"{{ .Name }} 60 IN A 192.0.2.1\"\n }\n}\n10.0.0.0/24:2053 {\n whoami\n}\n",
    ] {
        host.write("/Corefile", text);
        let real = host
            .sh("coredns -conf /Corefile &>/log & until grep -q CoreDNS- /log; do kill -0 $!; sleep 0.05; done
            ss -Hlnu | awk '{print $4}'; kill $!; wait; rm /log");
        let mut ours = BTreeSet::new();
        for server in corefile::parse(text, 53, &Nowhere).unwrap().servers {
            let addresses = if server.bind.is_empty() {
                vec!["*".to_owned()]
            } else {
                server.bind
            };
            ours.extend(server.zones.iter().flat_map(|zone| {
                addresses
                    .iter()
                    .map(|address| format!("{address}:{}", zone.1))
            }));
        }
        assert_eq!(ours, real.lines().map(str::to_owned).collect(), "{text}");
    }
}
