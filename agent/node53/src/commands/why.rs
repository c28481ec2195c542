use jiff::Timestamp;
use node53_diagnose::{
    report::{Answer, CheckId, Selection},
    why,
};
use node53_facts::{
    Fact, RecordKind,
    client::PodSpec,
    stub::{InvalidName, reverse_name},
};
use serde_json::{Value, json};

use super::{UNKNOWN, bad_usage, complain, exit_code, logging, look, print, print_json};
use crate::{
    cli::{FailOn, Format, Why},
    cluster::client_pod,
    fleet::{Connection, remote::Runner},
    publish::terminal,
    round::{Inspector, Settings, Unasked, afar},
};

pub async fn run(mut options: Why) -> u8 {
    match (options.name.parse(), options.kind) {
        (Ok(address), Some(RecordKind::Ptr)) => options.name = reverse_name(address) + ".",
        (Ok(_), _) => {
            return bad_usage(format_args!(
                "{}: {}; --type PTR asks for its name",
                options.name,
                InvalidName::Address
            ));
        }
        (Err(_), _) => {}
    }
    logging::start(Format::Text, options.logging.log_level);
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
        return bad_usage(missing);
    }
    let (namespace, pod) = &options.pod;
    let unasked = match inspector
        .investigate(namespace, pod, &options.name, options.kind)
        .await
    {
        Ok(case) => return show(&why::explain(&case), &options),
        Err(unasked) => unasked,
    };
    let here = inspector.node_name();
    let connection = if options.offline {
        None
    } else {
        Connection::open(&options.context.with(&options.node)).ok()
    };
    let spec = match &connection {
        Some(connection) => client_pod::read(&connection.api, namespace, pod).await,
        None => Fact::NotCollected,
    };
    let is_beyond_reach =
        |spec: &PodSpec| spec.node_name != here || !nix::unistd::geteuid().is_root();
    let cause = match (connection, spec, unasked) {
        (Some(connection), Fact::Read(spec), _)
            if !spec.node_name.is_empty() && is_beyond_reach(&spec) =>
        {
            return from_afar(&connection, spec, &options).await;
        }
        (_, _, Unasked::NoSuchPod(cause)) => cause,
        (_, Fact::Read(spec), _) if spec.node_name.is_empty() => {
            format!("pod {namespace}/{pod} is not scheduled, and has no network yet")
        }
        (Some(connection), Fact::Absent, _) => format!(
            "there is no pod {namespace}/{pod} in {}",
            connection.context
        ),
        (_, Fact::Unreadable(error), cause) => format!("{cause}; and {error}"),
        (_, _, cause) => cause.to_string(),
    };
    if options.output == Format::Text {
        complain(cause);
        return UNKNOWN;
    }
    show(
        &Answer::unknown(
            &here,
            Timestamp::now(),
            &format!("{namespace}/{pod}"),
            &options.name,
            &cause,
        ),
        &options,
    )
}

fn show(answer: &Answer, options: &Why) -> u8 {
    let written = match options.output {
        Format::Text => print(&terminal::answer::render(answer, look())),
        Format::Json => print_json(answer),
    };
    written.max(exit_code(answer.status, FailOn::Failing))
}

async fn from_afar(connection: &Connection, spec: PodSpec, options: &Why) -> u8 {
    let (node, pod) = (
        spec.node_name.clone(),
        format!("{}/{}", spec.namespace, spec.name),
    );
    let mut arguments = vec!["why".to_owned(), pod.clone(), options.name.clone()];
    arguments.extend(options.kind.map(|kind| format!("--type={kind}")));
    arguments.extend(options.no_capture.then(|| "--no-capture".to_owned()));
    arguments.extend((options.output == Format::Json).then(|| "--output=json".to_owned()));
    let runner = Runner::new(connection, &node, arguments);
    let ran = runner.run(false).await;
    if let Some(output) = ran.as_ref().ok().filter(|own| own.code == 0) {
        return print(&output.text).max(output.code);
    }
    let mut answer = Answer::unknown(&node, Timestamp::now(), &pod, &options.name, "");
    if let Ok(mut case) = why::afar::supposed_case(
        afar::facts(&connection.api, &spec).await,
        &spec,
        &options.name,
    ) {
        afar::read_objects(&connection.api, spec, &mut case).await;
        answer.findings = why::afar::suspects(&case);
        answer.unverified.extend(
            [case.services.error(), case.policies.error()]
                .into_iter()
                .flatten()
                .map(ToString::to_string),
        );
    }
    match ran {
        Ok(output) => show_with_suspects(&output.text, answer, options.output).max(output.code),
        Err(cause) => {
            let seen = answer
                .findings
                .first()
                .map_or("nothing wrong".to_owned(), |own| {
                    format!("that {}", own.message)
                });
            answer.summary = node53_facts::text::escaped(format!(
                "the pod is on the node {node}, and no query was sent; the API server shows {seen}"
            ));
            answer.unverified.insert(
                0,
                node53_facts::text::escaped(format!("the lookup itself: {cause}")),
            );
            answer.command = Some(runner.debug_line());
            show(&answer, options)
        }
    }
}

/// The chart's pod may read neither NetworkPolicies nor a tenant's Services, and the user often
/// may.
fn show_with_suspects(from_pod: &str, mut suspects: Answer, format: Format) -> u8 {
    suspects
        .findings
        .retain(|finding| !from_pod.contains(&finding.reason.to_string()));
    if format == Format::Text {
        return print(
            &(look().spelled(from_pod) + &terminal::answer::render_findings(&suspects, look())),
        );
    }
    let mut answer: Value = serde_json::from_str(from_pod).unwrap_or_default();
    let Some(findings) = answer.get_mut("findings").and_then(Value::as_array_mut) else {
        return print(from_pod);
    };
    findings.extend(suspects.findings.iter().map(|finding| json!(finding)));
    print_json(&answer)
}
