//! The reasons that only `why` gives.

entries! {
    PodDnsSettings =>
        "The pod's `dnsPolicy` or `dnsConfig` gives it a resolver that cannot resolve the name.",
        "`why` compares the pod's resolv.conf and spec with what the name needs.",
        "Change the setting in the finding.";

    NameserverUnreachable =>
        "The pod gets no answer from one of its nameservers.",
        "`why` repeats the query from inside the pod, and captures it to see where it is dropped.",
        "If the report names a cause, fix that. Otherwise check the interface where the query was last seen.";

    ServiceNotFound =>
        "No Service matches the name. A short name only finds Services in the pod's own namespace.",
        "`why` compares the name with the cluster's Services.",
        "Use the name that `why` prints, or create the Service.",
        "Go": "lookup ...svc.cluster.local on ...:53: no such host",
        "Java": "UnknownHostException",
        "Node.js": "ENOTFOUND",
        "curl": "Could not resolve host",
        "nginx": "host not found in upstream";

    HeadlessServiceEmpty =>
        "A headless Service has DNS records only for ready endpoints, and no ready endpoint matches the name.",
        "`why` reads the Service's endpoints.",
        "Get a pod ready, correct the selector, or set `publishNotReadyAddresses`.";

    ExternalNameDangling =>
        "An ExternalName Service points at a name that does not resolve.",
        "`why` reads the Service, and asks for its target.",
        "Correct `externalName`.";

    ResolverLibraryFails =>
        "The pod's resolver library (glibc, musl or Go) fails on a name that another library would resolve.",
        "`why` repeats a failed lookup as the other libraries do it.",
        "Use the full name, or change the setting in the finding.";

    NameNotFound =>
        "The name does not exist on any server that was queried.",
        "`why` asks cluster DNS, its upstreams and the node's nameservers.",
        "Correct the name, or create the record.",
        "glibc, and so Python, Ruby, PHP and .NET": "Name or service not known",
        "musl": "Name does not resolve",
        "Java": "UnknownHostException",
        "Node.js": "ENOTFOUND",
        "Python": "gaierror",
        "curl": "Could not resolve host",
        "BusyBox": "bad address",
        "Go": "lookup ... on ...:53: no such host";

    LookupSlow =>
        "The name resolves, but takes a second or more.",
        "`why` adds up the response times and the timeouts that the pod's resolver library would wait for.",
        "If the report names a cause, fix that. Otherwise fix or remove the slow server.";

    LookupWastesQueries =>
        "The name resolves, but only after six or more failed queries under the search domains, because of `ndots`.",
        "`why` counts the queries of the pod's library.",
        "End the name with a dot, or lower `ndots`.";

    HostsFileEntry =>
        "The pod's hosts file has the name, so DNS is never asked. It is only `info`.",
        "`why` reads the pod's /etc/hosts.",
        "If the address is wrong, correct or remove the `hostAliases` entry.";
}
