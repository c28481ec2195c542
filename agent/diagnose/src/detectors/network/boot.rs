//! Settings that are right now, and that the next boot undoes.

use node53_facts::{
    BootSetting, Facts, IPV4_BRIDGE_FILTER, IPV4_FORWARDING, IPV6_BRIDGE_FILTER, IPV6_FORWARDING,
};

use crate::{
    detectors::{
        commands,
        steps::{Placed, files, kernel},
    },
    hypothesis::Hypothesis,
    model::Model,
    report::{Affects, Evidence, Fix, Reason, Step},
};

entries! {
    BreaksAtReboot =>
        "DNS works now, but the next reboot takes it away: it reverts a sysctl or a kernel module, loads a firewall file that blocks DNS, or does not start kubelet, the runtime or kube-proxy.",
        "sysctl.d, modules-load.d and the enabled units are evaluated as at boot, and compared with what runs. The traffic that DNS needs is evaluated against the file of an enabled `nftables`, `iptables` or `netfilter-persistent` unit.",
        "Correct the file in the finding, or enable the unit.";
}

/// A setting that no file mentions is left alone: the bridge plugin and kube-proxy turn on what
/// they need.
pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let Some(sysctls) = model.facts.sysctls.get() else {
        return Vec::new();
    };
    let (facts, plane, bridged) = (model.facts, &model.data_plane, model.needs_bridge_filter());
    let (ipv4, ipv6) = (
        model.has_pods(false) || !model.has_pods(true),
        model.has_pods(true),
    );
    let settings = [
        (IPV4_FORWARDING, ipv4, plane.enables_forwarding),
        (IPV6_FORWARDING, ipv6, plane.enables_forwarding),
        (
            IPV4_BRIDGE_FILTER,
            bridged && ipv4,
            plane.enables_bridge_filter,
        ),
        (
            IPV6_BRIDGE_FILTER,
            bridged && ipv6,
            plane.enables_bridge_filter,
        ),
    ];
    let needed = settings
        .into_iter()
        .filter(|&(key, is_needed, _)| is_needed && sysctls.get(key).get() == Some(&1));
    let undone = needed.filter_map(|(key, _, is_restored)| {
        Some(word_sysctl(
            facts,
            key,
            turned_off(facts, key)?,
            is_restored,
        ))
    });
    // Docker loads the module itself, and so do the distributions that bring their own runtime.
    let has_docker = facts
        .network
        .get()
        .is_some_and(|network| network.link("docker0").is_some());
    let is_loaded_at_start = has_docker || facts.distribution().layout().runtime.is_some();
    let loses_module = bridged
        && sysctls.bridge_module_is_unlisted
        && !is_loaded_at_start
        && !facts.placement.own_pid_namespace;
    let found = undone.chain(loses_module.then(word_module));
    found
        .map(|own| own.rests_on(&facts.installation).rests_on(&facts.cni))
        .collect()
}

fn word_sysctl(facts: &Facts, key: &str, setting: &BootSetting, is_restored: bool) -> Hypothesis {
    let then = if is_restored {
        ", until Kubernetes or its CNI starts and turns it on again"
    } else {
        ""
    };
    let message = format!(
        "{key} is 1 now, and {} will set it to 0 at the next boot{then}",
        setting.file
    );
    Hypothesis::new(
        Reason::BreaksAtReboot,
        format_args!("sysctl/{key}"),
        message,
    )
    .harmless_if(is_restored)
    .on_node(key, 1)
    .with_evidence(line_that_turns_off(facts, key))
    .fix(Fix::new(Affects::Node, "keep it on at boot").run_all(keep_on(facts, key)))
}

fn word_module() -> Hypothesis {
    let message = "br_netfilter is loaded now, and no file loads it at the next boot";
    Hypothesis::new(Reason::BreaksAtReboot, "module/br_netfilter", message)
        .on_node("modules-load.d", "does not list it")
        .fix(Fix::new(Affects::Node, "load it at boot").run(kernel::module_at_boot("br_netfilter")))
}

fn setting<'a>(facts: &'a Facts, key: &str) -> Option<&'a BootSetting> {
    facts
        .sysctls
        .get()?
        .at_boot
        .get()?
        .get(key)
        .filter(|_| commands::reads_sysctl_files(facts))
}

pub fn turned_off<'a>(facts: &'a Facts, key: &str) -> Option<&'a BootSetting> {
    setting(facts, key).filter(|setting| setting.value == 0)
}

pub fn line_that_turns_off(facts: &Facts, key: &str) -> Option<Evidence> {
    turned_off(facts, key).map(|setting| {
        Evidence::observed(
            format_args!("{}:{}", setting.file, setting.line),
            format_args!("{key} = 0"),
        )
    })
}

/// Corrects the line that turns it off, unless that is a package's; then a later file overrides it.
pub fn keep_on(facts: &Facts, key: &str) -> Option<Step> {
    match setting(facts, key) {
        Some(setting) if setting.value != 0 => None,
        Some(setting) if setting.file.starts_with("/etc/") => {
            let alias = (key == IPV4_FORWARDING).then_some("net.ipv4.conf.all.forwarding");
            let spell = |key: &str| {
                files::pattern(key)
                    .replace('/', r"\.")
                    .replace(r"\.", "[./]")
            };
            let keys = [key]
                .into_iter()
                .chain(alias)
                .map(spell)
                .collect::<Vec<_>>()
                .join("|");
            // An earlier line may turn it on, and the undo must leave that one alone.
            let swap = |from: u8, to: u8| {
                let lines = format!("{},$", setting.line);
                files::sed(
                    &setting.file,
                    &format!(r"{lines}s#((^|\r)[-/[:space:]]*({keys})\s*=\s*){from}\b#\1{to}#"),
                )
            };
            let place = format!("{}:{}", setting.file, setting.line);
            let shown = files::swapping(&place, &format!("{key} = "), "0", "1");
            Some(files::edit(shown, swap(0, 1), swap(1, 0)).on_system_files(facts))
        }
        _ => kernel::sysctl_at_boot(facts, key, 1),
    }
}

/// Now, and at boot.
pub fn turn_on(facts: &Facts, key: &str) -> Vec<Step> {
    [kernel::sysctl(key, 1, 0).in_node(facts)]
        .into_iter()
        .chain(keep_on(facts, key))
        .collect()
}
