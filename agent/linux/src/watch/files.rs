//! The files that a verdict rests on, through inotify.

use std::{
    collections::{BTreeSet, HashMap},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use nix::sys::inotify::{
    AddWatchFlags as Events, InitFlags, Inotify, InotifyEvent, WatchDescriptor,
};
use node53_facts::{
    Facts,
    text::{absolute, file_name, parent},
};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{
    collect::rules::BOOT_FILES,
    view::{View, Workers},
};

const WATCH_LIMIT: usize = 128;
const PATH_LIMIT: usize = 256;
/// Stands for the file itself, and for every entry of a folder.
const ANY: &str = "";

/// For each watch, the names that matter.
type Watched = HashMap<WatchDescriptor, BTreeSet<String>>;

pub struct FileWatch {
    inotify: Arc<Inotify>,
    readiness: AsyncFd<OwnedFd>,
    watched: Watched,
}

/// None of these changes when a pod comes or goes.
pub fn paths(facts: &Facts) -> BTreeSet<String> {
    let mut paths = BTreeSet::from(
        ["/etc/resolv.conf", "/etc/sysctl.conf", "/etc/sysctl.d"].map(str::to_owned),
    );
    paths.extend(
        facts
            .installation
            .get()
            .map(|installed| installed.expand(installed.distribution.layout().kubeconfig)),
    );
    if let Some(kubelet) = facts.kubelet.get() {
        paths.extend(
            kubelet
                .sources
                .iter()
                .chain([&kubelet.resolv_conf.value])
                .cloned(),
        );
    }
    if let Some(config) = facts.runtime_config.get() {
        paths.extend(
            config
                .cni_bin_dirs
                .iter()
                .chain([&config.cni_conf_dir])
                .chain(&config.file)
                .cloned(),
        );
    }
    if let Some(cni) = facts.cni.get() {
        let networks = cni
            .files
            .iter()
            .filter_map(|file| file.network.get()?.as_ref().ok());
        paths.extend(
            networks
                .flat_map(|network| &network.plugins)
                .filter_map(|plugin| plugin.subnet_file.clone()),
        );
        paths.extend(
            cni.files
                .iter()
                .map(|file| &file.path)
                .chain(cni.state_files.keys())
                .cloned(),
        );
    }
    // The repair of a file that could not be read.
    paths.extend(
        [facts.kubelet.error(), facts.runtime_config.error()]
            .into_iter()
            .flatten()
            .map(|error| error.what.clone()),
    );
    paths.retain(|path| {
        path.starts_with('/') && !path.starts_with("/dev/") && !path.starts_with("/proc/")
    });
    paths
}

/// With the files in each folder, and those that the firewall is loaded from.
pub fn times(view: &View, paths: BTreeSet<String>) -> Vec<(String, jiff::Timestamp)> {
    let with_entries = |path: String| {
        let entries = view
            .root
            .list(&path)
            .ok()
            .unwrap_or_default()
            .into_iter()
            .take(WATCH_LIMIT);
        entries
            .map(|name| absolute(&path, &name))
            .chain([path.clone()])
            .collect::<Vec<_>>()
    };
    let all: BTreeSet<String> = paths
        .into_iter()
        .take(WATCH_LIMIT)
        .flat_map(with_entries)
        .chain(BOOT_FILES.iter().map(|&own| own.to_owned()))
        .collect();
    all.into_iter()
        .filter_map(|path| view.root.changed(&path).map(|at| (path, at)))
        .collect()
}

impl FileWatch {
    pub fn new() -> Option<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?;
        let readiness = super::readable(inotify.as_fd().try_clone_to_owned().ok()?)?;
        Some(Self {
            inotify: Arc::new(inotify),
            readiness,
            watched: Watched::new(),
        })
    }

    pub async fn follow(
        &mut self,
        workers: &Workers,
        deadline: Duration,
        view: Arc<View>,
        paths: BTreeSet<String>,
    ) {
        let inotify = self.inotify.clone();
        let Ok(watched) = workers
            .run_within(deadline, "watches", move || {
                add_all(&inotify, &view, &paths)
            })
            .await
        else {
            return;
        };
        for unused in self
            .watched
            .keys()
            .filter(|watch| !watched.contains_key(watch))
        {
            let _ = self.inotify.rm_watch(*unused);
        }
        self.watched = watched;
    }

    pub async fn changed(&self) {
        let matters = |event: &InotifyEvent| {
            let name = event
                .name
                .as_ref()
                .map_or(ANY.into(), |name| name.to_string_lossy());
            let is_wanted =
                |names: &BTreeSet<String>| names.contains(ANY) || names.contains(&*name);
            event.mask.contains(Events::IN_Q_OVERFLOW)
                || self.watched.get(&event.wd).is_some_and(is_wanted)
        };
        loop {
            match self
                .readiness
                .async_io(Interest::READABLE, |_| Ok(self.inotify.read_events()?))
                .await
            {
                Ok(events) if events.iter().any(matters) => return,
                Ok(_) => tokio::task::yield_now().await,
                Err(_) => std::future::pending().await,
            }
        }
    }
}

/// Each path where it leads, and its name in each folder above it, which shows it being made or
/// replaced.
fn add_all(inotify: &Inotify, view: &View, paths: &BTreeSet<String>) -> Watched {
    let events = Events::IN_CLOSE_WRITE
        | Events::IN_ATTRIB
        | Events::IN_CREATE
        | Events::IN_DELETE
        | Events::IN_MOVE
        | Events::IN_DELETE_SELF
        | Events::IN_MOVE_SELF;
    let mut watched = Watched::new();
    let mut add = |path: &str, name: &str| {
        let watch = view.root.with_handle(path, |handle| {
            Ok(inotify.add_watch(
                format!("/proc/self/fd/{}", handle.as_raw_fd()).as_str(),
                events,
            )?)
        });
        watch
            .into_iter()
            .for_each(|watch| _ = watched.entry(watch).or_default().insert(name.to_owned()));
    };
    let mut entries = BTreeSet::new();
    for path in paths
        .iter()
        .take(WATCH_LIMIT)
        .map(|path| node53_facts::text::clip(path, PATH_LIMIT))
    {
        add(&path, ANY);
        let mut below = path.as_str();
        while below != "/" && entries.insert(below.to_owned()) {
            add(parent(below), file_name(below));
            below = parent(below);
        }
    }
    watched
}
