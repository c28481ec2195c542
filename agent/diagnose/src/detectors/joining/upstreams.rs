//! A nameserver that a DNS pod here would forward to, and that gives the host no answer.

use crate::{
    hypothesis::{Effect, Hypothesis, Rank},
    model::Model,
    report::{Affects, Fix, Reason},
};

/// Where the host resolves nothing at all, that is the finding.
pub fn detect(model: &Model) -> Option<Hypothesis> {
    let servers = model
        .future_upstreams()
        .into_iter()
        .filter(|_| model.is_about_to_join());
    let probe = servers
        .filter_map(|server| model.failure_of(server))
        .find(|probe| probe.outcome.was_stopped())?;
    let server = probe.question.target;
    let message = format!(
        "a DNS pod here would forward to {}, which gives this host no answer: {}",
        server.ip(),
        probe.outcome
    );
    Some(
        Hypothesis::new(
            Reason::UpstreamUnreachable,
            format_args!("upstream/{}", server.ip()),
            message,
        )
        .breaks([Effect::NodeLookups])
        .ranked(Rank::Fallback)
        .observed(format_args!("udp {server} from the host"), &probe.outcome)
        .fix(Fix::new(
            Affects::Node,
            format_args!(
                "get {} to answer, or take it out of the host's nameservers",
                server.ip()
            ),
        )),
    )
}
