//! CNI configurations as libcni and the reference plugins read them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::Value;

use crate::facts::{AddressRange, Bridge, CniNetwork, CniPlugin, FlannelSubnet};

/// Whether a file name has an extension that the runtime loads CNI configurations from.
pub fn is_config_name(name: &str) -> bool {
    [".conf", ".conflist", ".json"]
        .iter()
        .any(|extension| name.ends_with(extension))
}

/// libcni would read deeper, so such a file is out of sight and not invalid.
pub fn is_too_deep(bytes: &[u8]) -> bool {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    match serde_json::from_slice(bytes) {
        Ok(value) => depth(&value) > super::MAX_DEPTH,
        Err(error) => error.to_string().starts_with("recursion limit"),
    }
}

/// Why libcni refuses a file.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it starts with a byte order mark, which is not JSON")]
    ByteOrderMark,
    #[error("it is empty")]
    Empty,
    #[error("it is not valid JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("it has no \"name\"")]
    NoName,
    #[error("it has no \"plugins\" list, which a .conflist needs")]
    NoPlugins,
    #[error("it has a \"plugins\" list, which only a file named .conflist may have")]
    PluginsInConf,
    #[error("plugin {position} has no \"type\"")]
    NoType { position: usize },
    #[error("plugin {position} has a \"type\" with a slash in it")]
    SlashInType { position: usize },
}

#[derive(Debug, thiserror::Error)]
enum SubnetFlaw {
    #[error("host-local refuses a \"subnet\" that is not in CIDR form")]
    NotCidr,
    #[error("host-local refuses the subnet {0}, which has host bits set, and wants {wanted}", wanted = .0.trunc())]
    HostBits(IpNet),
}

pub fn parse(file_name: &str, bytes: &[u8]) -> Result<CniNetwork, Refusal> {
    if bytes.starts_with(b"\xef\xbb\xbf") || bytes.starts_with(b"\xff\xfe") {
        return Err(Refusal::ByteOrderMark);
    }
    if bytes.trim_ascii().is_empty() {
        return Err(Refusal::Empty);
    }
    let config: Value = serde_json::from_str(&String::from_utf8_lossy(bytes))?;
    let (name, plugins) = if file_name.ends_with(".conflist") {
        let name = config["name"].as_str().ok_or(Refusal::NoName)?;
        let plugins = config["plugins"]
            .as_array()
            .filter(|plugins| !plugins.is_empty());
        (name, plugins.ok_or(Refusal::NoPlugins)?.as_slice())
    } else if text(&config, "type").is_none() && config["plugins"].is_array() {
        return Err(Refusal::PluginsInConf);
    } else {
        (
            text(&config, "name").unwrap_or_default(),
            std::slice::from_ref(&config),
        )
    };
    let mut network = CniNetwork {
        name: name.to_owned(),
        ..CniNetwork::default()
    };
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(is_allowed) {
        network.flaw = Some(
            "libcni refuses a \"name\" that is not letters, digits, dots, dashes and underscores"
                .to_owned(),
        );
    }
    for (position, config) in (1..).zip(plugins) {
        let kind = text(config, "type").ok_or(Refusal::NoType { position })?;
        add_plugin(&mut network, position, kind, config)?;
    }
    Ok(network)
}

/// Go matches the keys of a struct in any case.
fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let in_any_case = || {
        object
            .as_object()?
            .iter()
            .find(|entry| entry.0.eq_ignore_ascii_case(key))
            .map(|entry| entry.1)
    };
    object.get(key).or_else(in_any_case).unwrap_or(&Value::Null)
}

fn text<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    field(object, key).as_str().filter(|text| !text.is_empty())
}

fn add_plugin(
    network: &mut CniNetwork,
    position: usize,
    kind: &str,
    config: &Value,
) -> Result<(), Refusal> {
    let mut plugin = CniPlugin {
        kind: kind.to_owned(),
        ..CniPlugin::default()
    };
    let is_flannel = kind == "flannel";
    // flannel hands the work to bridge and host-local without naming them.
    let settings = if is_flannel {
        field(config, "delegate")
    } else {
        config
    };
    let worker = if is_flannel {
        text(settings, "type").unwrap_or("bridge")
    } else {
        kind
    };
    let ipam = field(config, "ipam");
    let allocator = text(ipam, "type").or(is_flannel.then_some("host-local"));
    let enabled = |key| field(settings, key).as_bool();

    if worker == "bridge" {
        plugin.bridge = Some(Bridge {
            name: text(settings, "bridge").unwrap_or("cni0").to_owned(),
            is_gateway: enabled("isGateway").unwrap_or(is_flannel)
                || enabled("isDefaultGateway") == Some(true),
            force_address: enabled("forceAddress") == Some(true),
        });
    }
    if kind == "calico" && enabled("nodename_file_optional") != Some(true) {
        plugin.state_file = Some(
            text(config, "nodename_file")
                .unwrap_or("/var/lib/calico/nodename")
                .to_owned(),
        );
    }
    if is_flannel {
        plugin.subnet_file = Some(
            text(config, "subnetFile")
                .unwrap_or("/run/flannel/subnet.env")
                .to_owned(),
        );
    }
    // A chained plugin's addresses, such as those of AWS's egress-cni, are not the pod's.
    if allocator == Some("host-local") && network.plugins.is_empty() {
        let folder = text(ipam, "dataDir").unwrap_or("/var/lib/cni/networks");
        plugin.lease_dir = Some(crate::text::absolute(folder, &network.name));
        if ["bridge", "ptp"].contains(&kind) && enabled("isDefaultGateway") != Some(true) {
            let routes = field(ipam, "routes").as_array().into_iter().flatten();
            plugin.gateways = routes
                .clone()
                .filter_map(|route| text(route, "gw")?.parse().ok())
                .collect();
            plugin.routes = Some(
                routes
                    .filter_map(|route| text(route, "dst")?.parse().ok())
                    .collect(),
            );
        }
        match range_sets(ipam) {
            Ok(sets) => plugin.range_sets = sets,
            Err(flaw) => network.flaw = Some(flaw.to_string()),
        }
    }
    // Azure's azure-cns names a service, not a program.
    for program in [kind, worker]
        .into_iter()
        .chain(allocator)
        .filter(|&name| name != "azure-cns")
    {
        if program.contains('/') {
            return Err(Refusal::SlashInType { position });
        }
        if !network.programs.iter().any(|known| known == program) {
            network.programs.push(program.to_owned());
        }
    }
    network.plugins.push(plugin);
    Ok(())
}

fn range_sets(ipam: &Value) -> Result<Vec<Vec<AddressRange>>, SubnetFlaw> {
    let listed = field(ipam, "ranges")
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_array);
    let mut sets = Vec::new();
    for set in std::iter::once(std::slice::from_ref(ipam)).chain(listed.map(Vec::as_slice)) {
        let ranges = set
            .iter()
            .filter_map(|entry| range(entry).transpose())
            .collect::<Result<Vec<_>, _>>()?;
        if !ranges.is_empty() {
            sets.push(ranges);
        }
    }
    Ok(sets)
}

fn range(entry: &Value) -> Result<Option<AddressRange>, SubnetFlaw> {
    // Calico replaces usePodCidr and usePodCidrIPv6 itself.
    let Some(subnet) =
        text(entry, "subnet").filter(|subnet| !subnet.to_lowercase().starts_with("usepodcidr"))
    else {
        return Ok(None);
    };
    let subnet: IpNet = subnet.parse().map_err(|_| SubnetFlaw::NotCidr)?;
    if subnet != subnet.trunc() {
        return Err(SubnetFlaw::HostBits(subnet));
    }
    let whole = whole_range(subnet);
    let address = |key| text(entry, key).and_then(|address| address.parse().ok());
    Ok(Some(AddressRange {
        subnet,
        first: address("rangeStart").unwrap_or(whole.first),
        last: address("rangeEnd").unwrap_or(whole.last),
        gateway: address("gateway").unwrap_or(whole.gateway),
    }))
}

/// host-local's defaults for a subnet: the gateway comes first, and IPv4 keeps its broadcast
/// address.
pub fn whole_range(subnet: IpNet) -> AddressRange {
    let (first, last): (IpAddr, IpAddr) = match subnet {
        IpNet::V4(net) => (
            Ipv4Addr::from(net.network().to_bits().saturating_add(1)).into(),
            Ipv4Addr::from(net.broadcast().to_bits().saturating_sub(1)).into(),
        ),
        IpNet::V6(net) => (
            Ipv6Addr::from(net.network().to_bits().saturating_add(1)).into(),
            net.broadcast().into(),
        ),
    };
    AddressRange {
        subnet: subnet.trunc(),
        first,
        last,
        gateway: first,
    }
}

pub fn parse_flannel_subnet(text: &str) -> FlannelSubnet {
    let mut flannel = FlannelSubnet::default();
    for (key, value) in super::assignments(text) {
        let ranges = value
            .split(',')
            .filter_map(|range| range.trim().parse::<IpNet>().ok())
            .map(|net| net.trunc());
        match key.as_str() {
            "FLANNEL_NETWORK" | "FLANNEL_IPV6_NETWORK" => flannel.networks.extend(ranges),
            "FLANNEL_SUBNET" | "FLANNEL_IPV6_SUBNET" => flannel.subnets.extend(ranges),
            _ => {}
        }
    }
    flannel
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flannel_needs_programs_that_it_does_not_name() {
        let config =
            br#"{"name":"cbr0","plugins":[{"type":"flannel","delegate":{}},{"Type":"portmap"}]}"#;
        let network = parse("10-flannel.conflist", config).unwrap();
        assert_eq!(
            network.programs,
            ["flannel", "bridge", "host-local", "portmap"]
        );
        assert_eq!(
            network.plugins[0].lease_dir.as_deref(),
            Some("/var/lib/cni/networks/cbr0")
        );
        assert!(network.plugins[0].bridge.as_ref().unwrap().is_gateway);
    }

    #[test]
    fn a_bad_network_name_loads_and_is_a_flaw() {
        let flaw = |name: &str| {
            parse(
                "a.conf",
                format!(r#"{{"name":"{name}","type":"ptp"}}"#).as_bytes(),
            )
            .unwrap()
            .flaw
        };
        assert_eq!(flaw("k8s-pod_network.1"), None);
        assert!(
            ["", " lab", "../lab"]
                .into_iter()
                .all(|name| flaw(name).is_some())
        );
    }

    #[test]
    fn each_refusal_names_its_cause() {
        for (name, config, cause) in [
            ("a.conflist", "\u{feff}{}", "byte order mark"),
            ("a.conflist", " \n", "empty"),
            ("a.conflist", "{\n\"name\": \"a\",\n}", "line 3"),
            (
                "a.conflist",
                r#"{"name":"a","type":"bridge"}"#,
                "no \"plugins\"",
            ),
            (
                "a.conflist",
                r#"{"plugins":[{"type":"bridge"}]}"#,
                "no \"name\"",
            ),
            (
                "a.conf",
                r#"{"name":"a","plugins":[{"type":"bridge"}]}"#,
                "only a file named .conflist",
            ),
            ("a.json", "[]", "no \"type\""),
        ] {
            let error = parse(name, config.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{config}: {error}");
        }
    }
}
