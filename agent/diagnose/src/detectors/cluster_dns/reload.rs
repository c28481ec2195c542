//! CoreDNS has refused an edited Corefile.

entries! {
    CorefileReloadFailed =>
        "CoreDNS could not load an edited Corefile. It keeps running with the old one, but a pod that starts with the new one is likely to crash.",
        "The end of a running DNS pod's log has the `reload` plugin's error, and no later reload that succeeded.",
        "Correct the Corefile before any DNS pod restarts.",
        "CoreDNS": "Corefile changed but reload failed";
}
