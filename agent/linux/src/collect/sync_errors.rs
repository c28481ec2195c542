//! Why kubelet cannot start a pod, from its log.

use jiff::{SignedDuration, Timestamp};
use node53_facts::{
    Distribution, Fact, Installation, SyncError, SyncStep,
    formats::{kubelet_log, pod_log::Message},
    known::components::RKE2_KUBELET_LOG,
    secrets::Redactor,
};

use super::{inputs, journal};
use crate::view::View;

const LINES: usize = 600;
const FILE_TAIL: u64 = 512 << 10;
const ERROR_LIMIT: usize = 64;

/// The errors that kubelet still repeats about these pods.
pub fn collect(
    view: &View,
    installation: &Installation,
    cni_folder: Option<&str>,
    uids: &[String],
) -> Fact<Vec<SyncError>> {
    let now = Timestamp::now();
    messages(view, installation).map(|messages| {
        let mut errors = kubelet_log::sync_errors(
            &messages,
            &Redactor::new(|| inputs::of_cni(view, cni_folder)),
        );
        errors.retain(|error| {
            uids.contains(&error.uid)
                && now.duration_since(error.line.last_at) < retry_within(&error.step)
        });
        errors.split_off(errors.len().saturating_sub(ERROR_LIMIT))
    })
}

fn retry_within(step: &SyncStep) -> SignedDuration {
    SignedDuration::from_secs(match step {
        SyncStep::Sandbox => 45,
        SyncStep::Volume(_) => 130,
        SyncStep::Container { .. } => 310,
    })
}

fn messages(view: &View, installation: &Installation) -> Fact<Vec<Message>> {
    if installation.distribution == Distribution::Rke2 {
        return from_file(view, RKE2_KUBELET_LOG);
    }
    let running = view
        .kubelet
        .as_ref()
        .and_then(|kubelet| kubelet.cgroups.unit());
    let unit = running
        .filter(|unit| unit.name.ends_with(".service"))
        .unwrap_or_else(|| installation.unit.clone());
    journal::of_unit(view, &unit, LINES)
        .map(|entries| entries.into_iter().map(|entry| entry.message).collect())
}

/// klog writes a local time with no year, so each line is dated back from the file's last change.
fn from_file(view: &View, path: &str) -> Fact<Vec<Message>> {
    let time_of = |line: &str| {
        line.get(6..14)?
            .parse::<jiff::civil::Time>()
            .ok()
            .map(|time| (line.get(1..5).map(str::to_owned), time))
    };
    view.root.modified(path).and_then(|changed| {
        view.root.tail(path, FILE_TAIL).map(|text| {
            let last = text.lines().rev().find_map(time_of);
            let dated = |line: &str| {
                let ((day, time), (last_day, last_time)) = (time_of(line)?, last.as_ref()?);
                let at = changed
                    .checked_sub(last_time.duration_since(time))
                    .ok()
                    .filter(|_| day == *last_day)?;
                Some(Message {
                    at: Some(at),
                    text: line.to_owned(),
                })
            };
            text.lines().filter_map(dated).collect()
        })
    })
}
