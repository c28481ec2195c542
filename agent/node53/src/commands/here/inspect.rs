//! The commands that inspect this node once.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use node53_diagnose::{
    report::{Answer, CheckId, Selection},
    snapshot::Snapshot,
    why,
};
use node53_facts::Fact;
use node53_linux::view::Workers;

use crate::{
    cli::{self, Check, Identity, Top, Why},
    cluster::Api,
    commands::{bad_usage, exit_code, give_up, print_json, print_report, top, why::NotAsked},
    progress::waiting,
    round::{Inspector, Settings, Unasked, reporting::report_on},
};

const INSPECTING: &str = "inspecting this node";
const PAUSE: Duration = Duration::from_secs(1);

pub async fn check(options: Check) -> u8 {
    let settings = Settings {
        observe: options.observe,
        ..options.inspection.into()
    };
    let give_up_at = Instant::now() + options.wait.unwrap_or_default();
    let inspect = async {
        loop {
            // Each try starts afresh: a host that is being provisioned changes under it.
            let mut inspector = Inspector::new(settings.clone());
            let missing = inspector.missing_path().await;
            let facts = inspector.facts().await;
            let report = report_on(&Workers::default(), facts, settings.selection.clone()).await;
            let left = give_up_at.saturating_duration_since(Instant::now());
            if left.is_zero() || exit_code(report.status(), options.verdict.fail_on) == 0 {
                return missing.map_or(Ok(report), Err);
            }
            tokio::time::sleep(left.min(PAUSE)).await;
        }
    };
    match waiting(INSPECTING, Box::pin(inspect)).await {
        Ok(report) => print_report(&report, &options.verdict),
        Err(missing) => bad_usage(missing),
    }
}

pub async fn snapshot(options: cli::Snapshot) -> u8 {
    let settings = Settings {
        observe: options.observe,
        ..options.inspection.into()
    };
    let selection = settings.selection.clone();
    let mut inspector = Inspector::new(settings);
    if let Some(missing) = inspector.missing_path().await {
        return bad_usage(missing);
    }
    let facts = waiting(INSPECTING, Box::pin(inspector.facts())).await;
    print_json(&Snapshot::new(facts, selection))
}

pub async fn top(options: Top) -> u8 {
    if !nix::unistd::geteuid().is_root() {
        return give_up(
            "top shows the names that pods look up, so it takes root: run it with sudo",
        );
    }
    let mut inspector = Inspector::new(Settings {
        offline: options.offline,
        node: options.node.clone().into(),
        ..Settings::default()
    });
    if let Some(missing) = inspector.missing_path().await {
        return bad_usage(missing);
    }
    let mut code = 0;
    let watched = if let Some(time) = top::time(&options) {
        let mut counted = None;
        let watch = inspector.top(Some(time), |top| {
            counted = Some(top);
            ControlFlow::Break(())
        });
        let watched = waiting("counting queries", watch).await;
        code = counted.map_or(0, |top| top::show(&top, &options));
        watched
    } else {
        let show = |top| {
            code = top::show(&top, &options);
            if code == 0 {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        inspector.top(None, show).await
    };
    match watched {
        Ok(()) => code,
        Err(error) => give_up(format_args!("cannot watch: {error}")),
    }
}

pub async fn why(options: &Why, namespace: &str, pod: &str) -> Result<Answer, NotAsked> {
    let mut inspector = Inspector::new(Settings {
        // The name in hand takes the place of those checks' names and samples.
        selection: Selection {
            skip: vec![CheckId::Lookup, CheckId::Traffic],
            ..Selection::default()
        },
        no_capture: options.no_capture,
        offline: options.offline,
        node: options.node.clone().into(),
        ..Settings::default()
    });
    if let Some(missing) = inspector.missing_path().await {
        return Err(NotAsked::BadUsage(missing.to_string()));
    }
    let investigate = inspector.investigate(namespace, pod, &options.name, options.kind);
    match waiting("looking the name up", Box::pin(investigate)).await {
        Ok(case) => Ok(why::explain(&case)),
        Err(cause @ Unasked::NotRoot) => Err(NotAsked::NoAccess(cause.to_string())),
        Err(cause) => Err(NotAsked::OnNode {
            node: inspector.node_name(),
            is_absent: matches!(cause, Unasked::NoSuchPod(_)),
            cause: cause.to_string(),
        }),
    }
}

/// The Node's name, and the API server as the daemon reaches it.
pub async fn connect_as_agent(node: &Identity) -> (String, Fact<Api>) {
    let mut inspector = Inspector::new(Settings {
        node: node.clone().into(),
        ..Settings::default()
    });
    (inspector.connect().await, inspector.api().clone())
}
