//! A pod's sandbox: its network namespace, its process, and the program that makes it.

use std::os::unix::fs::MetadataExt;

use node53_facts::{Fact, Pod, Unreadable, formats::oci};

use crate::view::{Netns, Proc, View};

/// A pod's network: the namespace that the runtime pinned, else its sandbox process's.
pub fn netns(view: &View, pod: &Pod, sandbox: &oci::Info) -> Result<Netns, Unreadable> {
    if pod.host_network {
        return Ok(view.netns.clone());
    }
    let namespace = sandbox
        .runtime_spec
        .as_ref()
        .and_then(|spec| spec.namespace("network"));
    if let Some(path) = namespace
        .map(|namespace| &namespace.path)
        .filter(|path| !path.is_empty() && !path.starts_with("/proc/"))
    {
        return Ok(Netns::new(
            path.clone(),
            view.runtime_root().open(path).required(path)?,
        ));
    }
    let what = format!(
        "the network namespace of pod {}/{}",
        pod.namespace, pod.name
    );
    let process = pause_process(view, pod)?.ok_or_else(|| {
        Unreadable::new(
            &what,
            "the runtime names none, and the sandbox has no process",
        )
    })?;
    let handle = process
        .open_file("ns/net")
        .map_err(|error| Unreadable::new(&what, error))?;
    Ok(Netns::new(format!("/proc/{}/ns/net", process.pid), handle))
}

/// A user can make a cgroup with any name, but only in their own slice.
pub fn pause_process(view: &View, pod: &Pod) -> Result<Option<Proc>, Unreadable> {
    let is_own = |process: &Proc| {
        let in_user_slice = process
            .cgroups
            .systemd_path()
            .is_some_and(|path| path.starts_with("/user.slice/"));
        process.cgroups.mentions(&pod.sandbox) && (view.owner_uid != 0 || !in_user_slice)
    };
    Ok(view
        .processes
        .named(&["pause", "pod"], is_own)?
        .into_iter()
        .next())
}

/// The runtime ignores such a file, and says that there is none.
pub fn unrunnable_runc(view: &View) -> Fact<String> {
    let folders = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"];
    let mut paths = folders
        .iter()
        .flat_map(|folder| ["runc", "crun"].map(|name| format!("{folder}/{name}")));
    let lacks_mode = |path: &String| {
        view.runtime_root()
            .metadata(path)
            .get()
            .is_some_and(|meta| meta.is_file() && meta.mode() & 0o111 == 0)
    };
    paths.find(lacks_mode).map_or(Fact::Absent, Fact::Read)
}
