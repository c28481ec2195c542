//! The first stage of its life that a pod or a unit has not passed.

use jiff::SignedDuration;
use node53_facts::{
    ComponentKind, Halt, Halted, Hop, Lifecycle, Logged, Pod, Program, RefusalKind, Run, SyncError,
    SyncStep,
    known::kubelet_errors::{is_about_image, is_ordinary_wait},
};

use super::{SHORT_RUN, Unready, status_of};
use crate::model::{Model, path::State};

/// A pod that starts gets its volumes and its sandbox within this many seconds.
const STARTS_WITHIN: i64 = 60;
/// While DNS is down, a pod that is not starting is worth a word sooner.
const STARTS_WITHIN_IN_OUTAGE: i64 = 15;

/// A pod that is being deleted keeps its exited containers for at most this many seconds.
const DELETED_WITHIN: i64 = 15;
/// In seconds since the pod was made.
const REJECTION_COUNTS_FOR: i64 = 600;

/// The first stage on the way to ready that a pod or a unit has not passed, and why.
pub enum Stall<'m> {
    /// kubelet would not admit it, or evicted it.
    Rejected(&'m str),
    Volumes(Vec<Unmounted<'m>>),
    /// With the runtime's error, if kubelet's log can be read.
    Sandbox(Option<&'m str>),
    /// For its image, or for the runtime to make the container.
    Waiting {
        container: &'m str,
        reason: &'m str,
        error: &'m str,
    },
    /// With the line of its log, unless node53's own test has shown it.
    Refused(&'m Program, &'m RefusalKind, Option<&'m Logged>),
    Exited(&'m Program, &'m Run),
    Halted(&'m Program, &'m Halted),
    Unready(Unready<'m>),
}

/// A volume that a pod is waiting for, with kubelet's error if there is one.
pub struct Unmounted<'m> {
    pub name: &'m str,
    pub source: Option<&'m str>,
    pub error: Option<&'m str>,
}

impl<'a> Model<'a> {
    pub fn stall<'m>(&'m self, lifecycle: &'a Lifecycle) -> Option<Stall<'m>> {
        if let Some(pod) = lifecycle.pod().filter(|pod| pod.sandbox.is_empty()) {
            return self.before_sandbox(lifecycle, pod);
        }
        let programs = || lifecycle.programs.iter();
        // The control plane logs the refusals that it gives others, and its probes are not repeated.
        let is_client = lifecycle.kind != ComponentKind::ControlPlane;
        self.waiting(lifecycle)
            .or_else(|| programs().find_map(|program| self.halted(lifecycle, program)))
            .or_else(|| {
                programs()
                    .filter(|_| is_client)
                    .find_map(|program| self.refused(lifecycle, program))
            })
            .or_else(|| {
                programs().find_map(|program| {
                    Some(Stall::Exited(program, self.failed_run(lifecycle, program)?))
                })
            })
            .or_else(|| {
                self.unready(lifecycle)
                    .filter(|_| is_client)
                    .map(Stall::Unready)
            })
    }

    /// Whether another DNS pod should answer in this one's place.
    pub fn has_other_replica(&self, pod: &Pod) -> bool {
        let stalled = self
            .lifecycles()
            .filter(|own| own.kind == ComponentKind::ClusterDns && self.stall(own).is_some());
        let down: Vec<&Pod> = stalled.filter_map(Lifecycle::pod).chain([pod]).collect();
        self.endpoints.iter().any(|endpoint| {
            !down.iter().any(|pod| {
                endpoint.pod.as_ref() == Some(&pod.name)
                    || pod.addresses.contains(&endpoint.address.ip())
            })
        })
    }

    /// A rejected pod stays listed long after another has taken its place. So only the newest counts,
    /// and only if DNS is down or its successors fare no better.
    fn stands_for_rejected(&self, kind: ComponentKind, pod: &Pod) -> bool {
        let is_rejected = |lifecycle: &&Lifecycle| {
            lifecycle.kind == kind
                && lifecycle
                    .status
                    .get()
                    .is_some_and(|status| status.rejection.is_some())
        };
        let rejected = self
            .lifecycles()
            .filter(is_rejected)
            .filter_map(Lifecycle::pod);
        let recent: Vec<&Pod> = rejected
            .filter(|pod| self.seconds_since(pod.created_at) < REJECTION_COUNTS_FOR)
            .collect();
        let newest = recent.iter().max_by_key(|pod| (pod.created_at, &pod.uid));
        newest.is_some_and(|newest| newest.uid == pod.uid)
            && (self.has_outage() || recent.len() > 1)
    }

    fn errors_of(&self, pod: &'a Pod) -> impl Iterator<Item = &'a SyncError> + use<'a> {
        self.facts
            .sync_errors
            .iter()
            .filter(|error| error.uid == pod.uid)
    }

    fn before_sandbox(&self, lifecycle: &'a Lifecycle, pod: &'a Pod) -> Option<Stall<'a>> {
        let status = lifecycle.status.get();
        if let Some(rejection) = status.and_then(|status| status.rejection.as_deref()) {
            return self
                .stands_for_rejected(lifecycle.kind, pod)
                .then_some(Stall::Rejected(rejection));
        }
        // kubelet's first try often fails, before its caches are filled.
        let errors: Vec<&SyncError> = self
            .errors_of(pod)
            .filter(|error| self.has_outage() || error.line.lasted().as_secs() >= 3)
            .collect();
        if let Some(error) = errors.iter().find(|error| error.step == SyncStep::Sandbox) {
            return Some(Stall::Sandbox(Some(&error.line.text)));
        }
        let pending = self
            .facts
            .pending_pods
            .iter()
            .find(|pending| pending.uid == pod.uid);
        let patience = if self.has_outage() {
            STARTS_WITHIN_IN_OUTAGE
        } else {
            STARTS_WITHIN
        };
        let is_overdue =
            pending.is_some_and(|pending| self.seconds_since(pending.since) > patience);
        let volumes = unmounted(lifecycle, &errors);
        if volumes.iter().any(|volume| volume.error.is_some())
            || (is_overdue && !volumes.is_empty())
        {
            return Some(Stall::Volumes(volumes));
        }
        is_overdue.then_some(Stall::Sandbox(None))
    }

    /// The pod's status is the later word, but kubelet's log needs no API server.
    fn waiting(&self, lifecycle: &'a Lifecycle) -> Option<Stall<'a>> {
        let containers = lifecycle.status.each(|status| &status.containers);
        let by_status = containers.filter_map(|own| {
            own.waiting
                .as_ref()
                .map(|(reason, error)| (&own.name, reason, error))
        });
        let by_log = self
            .errors_of(lifecycle.pod()?)
            .filter_map(|error| match &error.step {
                SyncStep::Container { name, reason } => Some((name, reason, &error.line.text)),
                _ => None,
            });
        let runs = |name: &str| {
            lifecycle
                .program(name)
                .is_some_and(|own| own.latest.exit.is_none() && own.latest.started_at.is_some())
        };
        // The run that failed to start has the same words, and its exit.
        let waits = by_status.chain(by_log).filter(|(name, reason, _)| {
            !is_ordinary_wait(reason) && *reason != "RunContainerError" && !runs(name)
        });
        // A back-off may not say what went wrong.
        let (container, reason, error) = waits
            .min_by_key(|(_, reason, _)| (!is_about_image(reason), reason.ends_with("BackOff")))?;
        let error = error
            .split_once("ErrImagePull: ")
            .map_or(error.as_str(), |(_, cause)| cause);
        Some(Stall::Waiting {
            container,
            reason,
            error,
        })
    }

    fn halted(&self, lifecycle: &'a Lifecycle, program: &'a Program) -> Option<Stall<'a>> {
        let halted = program.halted.as_ref()?;
        let is_its = |address: std::net::IpAddr| {
            lifecycle
                .pod()
                .is_some_and(|pod| pod.addresses.contains(&address))
        };
        let answers = self
            .path
            .on(Hop::Endpoint)
            .any(|target| is_its(target.address.ip()) && target.state == State::Answered);
        // A slow disk does this to any process, for a while.
        let is_passing =
            matches!(halted.state, Halt::Blocked(_)) && (answers || self.path.broken.is_empty());
        (!is_passing).then_some(Stall::Halted(program, halted))
    }

    fn kubelet_unit(&self) -> Option<(&'a Lifecycle, &'a Program)> {
        let lifecycle = self
            .lifecycles()
            .find(|lifecycle| lifecycle.kind == ComponentKind::Kubelet)?;
        Some((lifecycle, lifecycle.programs.first()?))
    }

    /// What kubelet's unit said last, while it keeps exiting.
    pub fn kubelet_error(&self) -> Option<&'a str> {
        let (lifecycle, program) = self.kubelet_unit()?;
        Some(
            &self
                .failed_run(lifecycle, program)?
                .log
                .get()?
                .last
                .as_ref()?
                .text,
        )
    }

    /// In a crash loop, it has a process for part of the time.
    pub fn is_kubelet_down(&self) -> bool {
        self.facts.kubelet_process.is_absent()
            || self
                .kubelet_unit()
                .is_some_and(|(_, program)| self.is_in_crash_loop(program))
    }

    /// Its last runs have failed, and this one has yet to outlive the one before.
    fn is_in_crash_loop(&self, program: &Program) -> bool {
        let age = program
            .latest
            .started_at
            .map(|at| self.facts.collected_at.duration_since(at));
        let is_young = |(age, length)| age <= length * 3 / 2 + SignedDuration::from_secs(1);
        let has_not_lasted = age
            .zip(program.previous.as_ref().and_then(short_failure))
            .is_some_and(is_young);
        program.restarts >= 2 && (program.latest.exit.is_some() || has_not_lasted)
    }

    /// The run that ended badly, until a new one has outlived that failure.
    pub fn failed_run(&self, lifecycle: &'a Lifecycle, program: &'a Program) -> Option<&'a Run> {
        let (latest, status) = (&program.latest, status_of(lifecycle, &program.name));
        let server = self.server_in(lifecycle, &program.name);
        let Some(exit) = &latest.exit else {
            if let Some(server) = server {
                return server.last_exit().and(program.previous.as_ref());
            }
            let previous = program
                .previous
                .as_ref()
                .filter(|run| short_failure(run).is_some())?;
            let is_looping =
                lifecycle.kind == ComponentKind::Kubelet && self.is_in_crash_loop(program);
            // kube-proxy exits on purpose when its config file changes.
            let is_once = lifecycle.kind == ComponentKind::KubeProxy
                && lifecycle.pod().is_none()
                && program.restarts < 2;
            return ((self.age_of(latest) < 5 && !is_once) || is_looping).then_some(previous);
        };
        // A DNS server never ends by itself.
        let is_failure = exit.code != 0
            || server.is_some()
            || status.is_some_and(|status| !status.runs_once && program.restarts > 0);
        // Without its status, a pod that is being deleted looks the same for a while. kube-proxy
        // exits with 2 when it is told to stop.
        let stop_codes: &[i32] = match lifecycle.kind {
            _ if server.is_some() => &[0, 137, 143],
            ComponentKind::ControlPlane => &[137, 143],
            _ => &[2, 137, 143],
        };
        let has_crashed = exit.reason == "OOMKilled" || !stop_codes.contains(&exit.code);
        let patience = if server.is_some() && program.restarts > 0 {
            3
        } else {
            DELETED_WITHIN
        };
        let is_wanted = status.is_some()
            || lifecycle.pod().is_none()
            || latest.start_error.is_some()
            || (has_crashed && (program.restarts > 0 || server.is_some()))
            || exit.at.is_some_and(|at| self.seconds_since(at) > patience);
        (is_failure && is_wanted).then_some(latest)
    }
}

/// How long it lasted, if it failed soon after its start.
fn short_failure(run: &Run) -> Option<SignedDuration> {
    let ended = run.exit.as_ref().filter(|exit| exit.code != 0)?.at?;
    Some(ended.duration_since(run.started_at?)).filter(|length| length.as_secs() < SHORT_RUN)
}

fn unmounted<'a>(lifecycle: &'a Lifecycle, errors: &[&'a SyncError]) -> Vec<Unmounted<'a>> {
    let declared = lifecycle
        .status
        .get()
        .map_or(&[][..], |status| &status.volumes);
    let mut volumes: Vec<Unmounted> = Vec::new();
    for error in errors {
        if let SyncStep::Volume(name) = &error.step {
            let source = declared
                .iter()
                .find(|(own, _)| own == name)
                .map(|(_, source)| source.as_str());
            volumes.push(Unmounted {
                name,
                source,
                error: Some(&error.line.text),
            });
        }
    }
    for (name, source) in declared
        .iter()
        .filter(|_| lifecycle.ready_volumes.get().is_some())
    {
        if volumes.iter().all(|known| known.name != name) {
            volumes.push(Unmounted {
                name,
                source: Some(source),
                error: None,
            });
        }
    }
    volumes.retain(|volume| {
        !lifecycle
            .ready_volumes
            .iter()
            .any(|ready| ready == volume.name)
    });
    volumes
}
