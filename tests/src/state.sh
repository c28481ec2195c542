# shellcheck shell=bash
# Prints what a fix may change, less what Kubernetes and the CNI change by themselves.
set +e
here() { if declare -F in_node >/dev/null; then in_node "$@"; else "$@"; fi; }

files=(/etc /opt/cni/bin /usr/sbin/runc /var/lib/kubelet/*.{yaml,env,conf} /run/node53-undo-* ~/.node53-undo-*)
# The two firewalls rewrite their files, and are asked below.
find "${files[@]}" \( -path /etc/firewalld -o -path /etc/ufw \) -prune -o ! -type d -printf '%p %m %l\n' \
  -type f -size -64k -exec md5sum {} + 2>/dev/null | sort
if [[ $1 == *firewall-cmd* ]]; then firewall-cmd --list-all-zones; firewall-cmd --permanent --list-all-zones; fi
if [[ $1 == *ufw* ]]; then ufw status; fi
if [[ $1 == *leases* ]]; then ls -R /var/lib/cni/networks; fi

here sysctl -ar '^net.(ipv4.(ip_forward|ip_unprivileged_port_start|conf.(all|default|cni0|eth0|host).*\.(forwarding|rp_filter|arp_ignore))|bridge.bridge-nf-call)' 2>/dev/null
for tool in iptables-nft ip6tables-nft iptables-legacy; do
  here "$tool-save" 2>/dev/null | grep -E '^(-A|:.* DROP)' | grep -vE 'KUBE-|CNI-' | sed "s/ \[.*\]$//; s/^/$tool /" | sort -s -k 3,3
done
here nft list tables 2>/dev/null | grep -vE ' (ip6? (filter|nat|mangle|raw|kube-proxy)|inet firewalld)$' | sort | while read -r table; do
  here nft -s "list $table"
done
here ip rule
here ip -4 route show table all | grep -vE 'veth|^(local|broadcast) ' | sed 's/ linkdown//; s/ proto kernel//; s/ src [0-9.]*//' | sort
here ip neigh show nud permanent | sort

if [[ $1 == *kubectl* ]]; then
  objects() {
    kubectl get deployments,daemonsets,services,networkpolicies,clusterrolebindings -A -o json |
      jq -ecS 'select(all(.items[]; .kind != "Deployment" or .metadata.generation == .status.observedGeneration))
        | .items[] | [.kind, .metadata.name, .metadata.labels, .spec]'
  }
  await 60 'the controllers' objects
fi
true
