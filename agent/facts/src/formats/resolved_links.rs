//! The state files in which systemd-resolved and systemd-networkd keep a link's DNS settings.

use std::net::{IpAddr, SocketAddr};

use super::corefile::zone_name;
use crate::{facts::DomainRoute, stub::host_name};

/// Each domain of the link, with its servers. Search domains route queries too.
pub fn parse(text: &str) -> Vec<DomainRoute> {
    let words = |keys: [&'static str; 2]| {
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let values = pairs.filter(move |(key, _)| keys.contains(key));
        values.flat_map(|(_, value)| value.trim().trim_matches('"').split_whitespace())
    };
    let servers: Vec<SocketAddr> = words(["SERVERS", "DNS"]).filter_map(server).collect();
    let domains = words(["DOMAINS", "ROUTE_DOMAINS"])
        .filter_map(|word| host_name(word.trim_start_matches('~')).ok());
    let routes = domains.map(|domain| DomainRoute {
        domain: zone_name(&domain),
        servers: servers.clone(),
    });
    routes.filter(|_| !servers.is_empty()).collect()
}

/// `ADDRESS[:PORT][%LINK][#NAME]`
fn server(word: &str) -> Option<SocketAddr> {
    let address = word.split(['%', '#']).next()?;
    address
        .parse()
        .ok()
        .or_else(|| Some((address.parse::<IpAddr>().ok()?, 53).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_daemons_spellings_give_routes_and_the_root_gives_none() {
        let shown = |text| -> Vec<String> {
            let routes = parse(text).into_iter();
            routes
                .map(|route| format!("{} {:?}", route.domain, route.servers))
                .collect()
        };
        assert_eq!(
            shown(
                "# private\r\nSERVERS=10.0.0.1:5353%3#dns.test fd00::1\r\nDOMAINS=~Apps.test ~.\r\n"
            ),
            ["apps.test [10.0.0.1:5353, [fd00::1]:53]"]
        );
        assert_eq!(
            shown("DNS=10.0.0.2\nDOMAINS=\nROUTE_DOMAINS=corp"),
            ["corp [10.0.0.2:53]"]
        );
        assert_eq!(shown("DOMAINS=corp"), [""; 0]);
    }
}
