//! Which CNI configuration wins, and what follows from it.

use std::net::IpAddr;

use ipnet::IpNet;
use node53_facts::{
    AddressRange, Binary, Bridge, Cni, CniFile, CniNetwork, CniPlugin, Facts, RuntimeConfig,
    RuntimeKind,
    formats::cni::whole_range,
    known::cni::{ADD_NO_ROUTES, RUNTIME_DEFAULT_SUBNETS},
};

/// The valid CNI configuration that the runtime picks, with its file and the runtime's settings.
pub struct Setup<'a> {
    pub cni: &'a Cni,
    pub config: &'a RuntimeConfig,
    pub file: &'a CniFile,
    pub network: &'a CniNetwork,
}

pub(super) fn setup(facts: &Facts) -> Option<Setup<'_>> {
    let (cni, config) = (facts.cni.get()?, facts.runtime_config.get()?);
    let file = winner(cni, config)?;
    Some(Setup {
        cni,
        config,
        file,
        network: network_of(file)?,
    })
}

pub fn network_of(file: &CniFile) -> Option<&CniNetwork> {
    file.network.get()?.as_ref().ok()
}

/// containerd takes the first file, good or bad. The others take the first that they can use.
pub fn winner<'a>(cni: &'a Cni, config: &RuntimeConfig) -> Option<&'a CniFile> {
    if config.instead_of_cni.is_some() {
        return None;
    }
    if config.kind == RuntimeKind::Containerd {
        return cni.files.first();
    }
    let is_chosen = |file: &&CniFile| {
        config
            .default_network
            .as_ref()
            .is_none_or(|name| network_of(file).is_none_or(|network| network.name == *name))
    };
    let runs = |plugin: &CniPlugin| {
        matches!(
            cni.binaries.get(&plugin.kind),
            Some(Binary::Runnable(_) | Binary::Unreadable(_))
        )
    };
    let is_usable = |file: &&CniFile| {
        file.network.error().is_some()
            || network_of(file).is_some_and(|network| network.plugins.iter().all(runs))
    };
    let candidates = || cni.files.iter().filter(is_chosen);
    candidates()
        .find(is_usable)
        .or_else(|| candidates().find(|file| network_of(file).is_some()))
        .or_else(|| candidates().next())
}

/// The valid file that would win without `file`.
pub fn shadowed_by<'a>(cni: &'a Cni, file: &CniFile) -> Option<&'a CniFile> {
    let next = cni
        .files
        .iter()
        .skip_while(|other| other.path != file.path)
        .nth(1);
    next.filter(|next| network_of(next).is_some_and(|network| !network.is_loopback()))
}

pub fn is_runtime_default(address: IpAddr) -> bool {
    RUNTIME_DEFAULT_SUBNETS
        .iter()
        .filter_map(|subnet| subnet.parse::<IpNet>().ok())
        .any(|subnet| subnet.contains(&address))
}

impl<'a> Setup<'a> {
    pub fn main_plugin(&self) -> Option<&'a CniPlugin> {
        self.network.plugins.first()
    }

    pub fn bridge(&self) -> Option<&'a Bridge> {
        self.main_plugin()?.bridge.as_ref()
    }

    pub fn subnet_file(&self) -> Option<&'a str> {
        self.main_plugin()?.subnet_file.as_deref()
    }

    /// Empty for a provider that allocates addresses in a way of its own.
    pub fn range_sets(&self) -> Vec<Vec<AddressRange>> {
        match (self.subnet_file(), self.cni.flannel.get()) {
            (Some(_), Some(flannel)) => flannel
                .subnets
                .iter()
                .map(|&subnet| vec![whole_range(subnet)])
                .collect(),
            _ => self
                .main_plugin()
                .map(|plugin| plugin.range_sets.clone())
                .unwrap_or_default(),
        }
    }

    pub fn subnets(&self) -> Vec<IpNet> {
        self.range_sets()
            .iter()
            .flatten()
            .map(|range| range.subnet)
            .collect()
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.subnets()
            .iter()
            .any(|subnet| subnet.contains(&address))
    }

    /// Whether the file is known to leave pods without a route to the address.
    pub fn gives_no_route_to(&self, address: IpAddr) -> bool {
        let mut chained = self.network.plugins.iter().skip(1);
        let are_all_known = chained.all(|plugin| ADD_NO_ROUTES.contains(&plugin.kind.as_str()));
        let routes = self
            .main_plugin()
            .and_then(|plugin| plugin.routes.as_ref())
            .filter(|_| are_all_known);
        routes.is_some_and(|routes| routes.iter().all(|route| !route.contains(&address)))
            && !self.holds(address)
    }

    /// Those that the file gives pods, less those that the plugin itself puts on the node.
    pub fn other_gateways(&self) -> Vec<IpAddr> {
        let Some(plugin) = self.main_plugin().filter(|plugin| plugin.routes.is_some()) else {
            return Vec::new();
        };
        let of_ranges: Vec<IpAddr> = plugin
            .range_sets
            .iter()
            .flatten()
            .map(|range| range.gateway)
            .collect();
        let is_assigned = plugin
            .bridge
            .as_ref()
            .is_none_or(|bridge| bridge.is_gateway);
        let all = plugin.gateways.iter().chain(&of_ranges).copied();
        all.filter(|gateway| !(is_assigned && of_ranges.contains(gateway)))
            .collect()
    }

    /// The pod ranges that something other than the winning file vouches for, with who says so.
    pub fn cluster_ranges(&self, facts: &Facts) -> Vec<(&'static str, IpNet)> {
        let claims = [
            (
                "the Node's podCIDR",
                facts.cluster.node.get().map(|node| &node.pod_ranges),
            ),
            (
                "kube-proxy's clusterCIDR",
                facts.proxy.get().map(|proxy| &proxy.cluster_ranges),
            ),
            (
                "flannel's network",
                self.cni.flannel.get().map(|flannel| &flannel.networks),
            ),
        ];
        let mut ranges = Vec::new();
        for (source, claimed) in claims {
            ranges.extend(claimed.into_iter().flatten().map(|&range| (source, range)));
        }
        if ranges.is_empty()
            && self
                .subnets()
                .iter()
                .any(|subnet| is_runtime_default(subnet.addr()))
        {
            let next = self
                .shadowed_plugin()
                .into_iter()
                .flat_map(|plugin| plugin.range_sets.iter().flatten());
            let real = next.filter(|range| !is_runtime_default(range.subnet.addr()));
            ranges.extend(real.map(|range| ("the next CNI file", range.subnet)));
        }
        ranges
    }

    /// The main plugin of the file that would win without this one.
    pub fn shadowed_plugin(&self) -> Option<&'a CniPlugin> {
        network_of(shadowed_by(self.cni, self.file)?)?
            .plugins
            .first()
    }

    /// The file that the subnets are written in.
    pub fn subnet_source(&self) -> &'a str {
        self.subnet_file().unwrap_or(&self.file.path)
    }
}
