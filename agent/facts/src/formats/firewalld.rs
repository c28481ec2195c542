//! firewalld's permanent zones, policies and services.

/// What one of those files lets a rule match on.
#[derive(Debug, Default, PartialEq)]
pub struct Matches {
    /// Addresses, links and ports, as the file spells them.
    pub values: Vec<String>,
    /// The services whose files hold more of them.
    pub services: Vec<String>,
}

/// The XML parser's own message could quote the file.
#[derive(Debug, thiserror::Error)]
#[error("it is not valid XML at line {0}")]
pub struct NotXml(u32);

impl crate::Cause for NotXml {}

/// Those of rich rules count too.
pub fn parse(text: &str) -> Result<Matches, NotXml> {
    let document = roxmltree::Document::parse(text).map_err(|error| NotXml(error.pos().row))?;
    let mut matches = Matches::default();
    for element in document.descendants() {
        let (list, attribute) = match element.tag_name().name() {
            "source" | "destination" => (&mut matches.values, "address"),
            "interface" => (&mut matches.values, "name"),
            "port" => (&mut matches.values, "port"),
            "service" => (&mut matches.services, "name"),
            "include" => (&mut matches.services, "service"),
            _ => continue,
        };
        list.extend(element.attribute(attribute).map(str::to_owned));
    }
    Ok(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_names_nothing_and_a_rich_rule_does() {
        let zone = "\u{feff}<?xml version='1.0'?><zone><interface name='cni0'/><service name='ssh'/>
            <!-- <source address='10.0.0.0/8'/> -->
            <rule><source address='10.244.0.0/16'/><port port='53' protocol='udp'/><accept/></rule></zone>";
        let matches = parse(zone).unwrap();
        assert_eq!(matches.values, ["cni0", "10.244.0.0/16", "53"]);
        assert_eq!(matches.services, ["ssh"]);
    }
}
