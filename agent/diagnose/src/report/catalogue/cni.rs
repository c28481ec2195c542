//! The reasons of the check `cni`.

entries! {
    check: super::CNI;

    CniConfigMissing =>
        "The runtime's CNI config directory is empty, so no pod can get a network.",
        "The directory that the runtime reports is searched for `.conf`, `.conflist` and `.json` files.",
        "Install a CNI add-on, or find out why its pod does not run on this node.",
        "Node condition": "NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized",
        "containerd": "no network config found in",
        "CRI-O": "no CNI configuration file in";
    CniConfigInvalid =>
        "The first CNI config file cannot be loaded. containerd does not fall back to the next file. Or it loads, and gives pods no route to cluster DNS, or a gateway that does not answer.",
        "The files are read in the runtime's order, by libcni's rules. A bad route has to show in a pod's probe too.",
        "Correct the file, or move it out of the directory if the next file is valid.",
        "Node condition": "NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized",
        "containerd": "failed to load CNI config list file";
    CniConfigShadowed =>
        "An unwanted CNI config file, such as the runtime's default bridge, sorts before the one that this node should use. New pods get the wrong network, or none.",
        "The first file's subnet is outside the cluster's pod CIDRs, and a later file is in use: its agent is running, or pods have addresses from it.",
        "Move the unwanted file out of the directory. Running pods and the bridge are not affected.";
    CniAgentMissing =>
        "The active CNI config is for a provider, such as Calico or flannel, whose agent is not running here or has not written its state file.",
        "The config's first plugin identifies the provider. node53 looks for the provider's process and its state file.",
        "Remove the config if it is left over from an earlier CNI. Otherwise get the agent's pod running.",
        "pod event": "loadFlannelSubnetEnv failed",
        "pod event": "failed to load flannel 'subnet.env' file",
        "pod event": "stat /var/lib/calico/nodename: no such file or directory";
    CniPluginMissing =>
        "A plugin binary that the CNI config needs is not in the runtime's plugin directories. The node can be Ready while every new pod fails.",
        "Each `type` and `ipam.type`, flannel's delegates and `loopback` are looked up in the runtime's directories, and then where packages install them.",
        "Symlink the binaries into the runtime's directory, or install the CNI plugins.",
        "pod event": "failed to find plugin ... in path";
    CniNotLoaded =>
        "The CNI files are correct, but the runtime has not loaded them. containerd does not notice a file that is moved into the directory, or a directory that is deleted and recreated.",
        "The runtime's CRI status is compared with the files.",
        "Restart the runtime. This does not stop running containers.",
        "Node condition": "NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized";
    CniSubnetMismatch =>
        "The pod bridge has an address from another subnet than the configured one, so the bridge plugin refuses new pods. Or an earlier CNI's bridge still holds the route to the configured subnet.",
        "The bridge's addresses are compared with the gateway that the configuration or flannel's `subnet.env` implies.",
        "Delete the bridge and recreate its pods. The plugin creates the bridge again.",
        "pod event": "already has an IP address different from";
    CniAddressesExhausted =>
        "The host-local IPAM plugin has no IP address left for a new pod, or leaked leases have almost used up the range.",
        "Lease files are counted against the size of the range. A lease is leaked if no ready pod sandbox has its address or ID.",
        "Remove the leaked leases, or give the node a larger pod CIDR.",
        "pod event": "no IP addresses available in range set";
    PodOutsideClusterNetwork =>
        "Pods have addresses from an earlier CNI configuration or from the runtime's default bridge.",
        "Each pod's address is compared with the active CNI config's subnets, the Node's `podCIDRs` and kube-proxy's `clusterCIDR`.",
        "Remove the default config if it still sorts first, and recreate the pods.";
    PodAddressDuplicate =>
        "Two running pods have the same IP address. This happens when host-local's lease files are deleted under running pods.",
        "The container runtime lists one address for two ready pod sandboxes.",
        "Write the lost leases again, and then recreate the older pod.";
}
