//! Sysctls, modules, links, routes and conntrack.

use std::{fmt::Display, net::IpAddr};

use ipnet::IpNet;
use node53_facts::{Facts, Link, known::footprints::NetworkPart, text::quote};

use super::{Backup, Placed, files, only_if, unless_gone, words};
use crate::{
    detectors::commands::reads_sysctl_files,
    report::{Edit, Need, Step},
};

/// A setting whose new and old values end the same command.
pub fn switch(command: &str, new: &str, old: &str) -> Step {
    Step::change(format!("{command} {new}"), format!("{command} {old}"))
}

pub fn sysctl(key: &str, new: impl Display, old: impl Display) -> Step {
    switch(
        "sysctl -w",
        &quote(format!("{key}={new}")),
        &quote(format!("{key}={old}")),
    )
}

/// The file's name sorts after every other, and its last line wins over those of earlier fixes.
pub fn sysctl_file(key: &str, value: impl Display) -> Step {
    let file = format!("/etc/sysctl.d/zz-{}.conf", key.replace('/', "-"));
    let (line, path) = (format!("{key} = {value}"), quote(&file));
    let remove = files::sed(&file, &format!(r"\#^{}$#d", files::pattern(&line)));
    files::edit(
        Edit::adding(&file, [&line]),
        format!(
            "grep -qsxF {0} {path} || {{ mkdir -p /etc/sysctl.d && echo {0} >> {path}; }}",
            quote(&line)
        ),
        only_if(
            &format!("[ -e {path} ]"),
            &format!("{remove} && find {path} -empty -delete"),
        ),
    )
}

/// `None` where no boot would read the file.
pub fn sysctl_at_boot(facts: &Facts, key: &str, value: impl Display) -> Option<Step> {
    reads_sysctl_files(facts).then(|| sysctl_file(key, value).on_system_files(facts))
}

/// In the node's network, now and at boot.
pub fn set_sysctl(facts: &Facts, key: &str, new: impl Display, old: impl Display) -> Vec<Step> {
    [sysctl(key, &new, old).in_node(facts)]
        .into_iter()
        .chain(sysctl_at_boot(facts, key, new))
        .collect()
}

pub fn load_module(module: &str) -> [Step; 2] {
    [
        Step::change(
            format!("modprobe {module}"),
            format!("modprobe -r {module}"),
        ),
        module_at_boot(module),
    ]
}

pub fn module_at_boot(module: &str) -> Step {
    files::create(&format!("/etc/modules-load.d/zz-{module}.conf"), &[module])
}

/// An AppArmor profile that confines nothing, by which Ubuntu exempts a program from its
/// restriction.
pub fn allow_user_namespaces(program: &str) -> [Step; 2] {
    let file = format!("/etc/apparmor.d/zz{}", program.replace('/', "."));
    let profile = format!("{program} flags=(unconfined) {{ userns, }}");
    let parser = |action: &str| format!("apparmor_parser --{action} {}", quote(&file));
    let is_there = format!("[ -e {} ]", quote(&file));
    [
        files::create(&file, &["abi <abi/4.0>,", &profile]),
        Step::change(parser("replace"), only_if(&is_there, &parser("remove"))),
    ]
}

pub fn set_link_up(link: &Link) -> Step {
    switch(
        &format!("ip link set dev {}", quote(&link.name)),
        "up",
        "down",
    )
}

/// It goes by the link's index too, and so spares the bridge that the plugin makes in its place.
pub fn delete_bridge(link: &Link) -> Step {
    let name = quote(&link.name);
    let is_the_same = format!(
        "ip -o link show | grep -q {}",
        quote(format!("^{}: ", link.index))
    );
    Step::renew(only_if(&is_the_same, &format!("ip link delete {name}"))).needs(unowned_link(link))
}

fn unowned_link(link: &Link) -> Need {
    Need::Unowned(NetworkPart::Link(link.name.clone()))
}

/// A link that only holds addresses.
pub fn delete_dummy(link: &Link) -> Step {
    let (name, kind) = (
        quote(&link.name),
        quote(link.kind.as_deref().unwrap_or("dummy")),
    );
    let exists = format!("ip link show dev {name} >/dev/null 2>&1");
    let mut make = vec![format!("ip link add {name} type {kind}")];
    let addresses = link
        .addresses
        .iter()
        .filter(|own| !matches!(own.addr(), IpAddr::V6(own) if own.is_unicast_link_local()));
    make.extend(addresses.map(|address| format!("ip addr add {address} dev {name}")));
    make.extend(link.up.then(|| format!("ip link set dev {name} up")));
    Step::change(
        only_if(&exists, &format!("ip link delete {name}")),
        only_if(&format!("! {exists}"), &make.join(" && ")),
    )
}

/// For `ip addr` and `ip route`.
pub fn add(object: &str, arguments: &str) -> Step {
    Step::change(
        format!("{object} replace {arguments}"),
        format!("{object} delete {arguments}"),
    )
}

pub fn delete_address(link: &Link, address: IpNet) -> Step {
    let (name, own) = (quote(&link.name), address.addr());
    let is_there = format!("ip -o addr show dev {name} to {own} | grep -q .");
    Step::change(
        only_if(&is_there, &format!("ip addr delete {address} dev {name}")),
        format!("ip addr replace {address} dev {name}"),
    )
    .needs(unowned_link(link))
}

/// `route` is spelled as `ip route` prints it. Its metric and its other attributes are in the
/// backup.
pub fn delete_route(ip: &str, route: &str, discards: bool) -> Step {
    let selector = format!(
        "{} {}",
        if discards { "type" } else { "exact" },
        words(route)
    );
    Backup::on_node(&format!("route-{route}")).around(
        &format!("{ip} route show {selector} | grep -q ."),
        &format!("{ip} route save {selector}"),
        &format!("{ip} route flush {selector}"),
        &format!("{ip} route restore"),
    )
}

/// An old kernel takes the same rule twice, so it is deleted first.
fn rule_commands(ip: &str, rule: &str) -> (String, String) {
    let delete = format!("{ip} rule delete {rule}");
    (
        format!("{delete} 2>/dev/null || true; {ip} rule add {rule}"),
        unless_gone(&delete, 2),
    )
}

pub fn add_rule(ip: &str, rule: &str) -> Step {
    let (add, delete) = rule_commands(ip, rule);
    Step::change(add, delete)
}

pub fn delete_rule(ip: &str, rule: &str) -> Step {
    let (add, delete) = rule_commands(ip, rule);
    Step::change(delete, add)
}

pub fn delete_flows(facts: &Facts, service: IpAddr, receiver: IpAddr) -> Step {
    let delete = format!("conntrack -D -p udp --orig-dst {service} --reply-src {receiver}");
    Step::renew(unless_gone(&delete, 1)).in_node(facts)
}
