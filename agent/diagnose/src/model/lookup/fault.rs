//! What the answers for one name show.

use super::{Heard, Name, Purpose, Said};

pub enum Fault<'a> {
    /// The DNS server draws among upstreams of which only some have the name.
    UpstreamsDisagree {
        knowing: Heard<'a>,
        denying: Heard<'a>,
    },
    /// With the upstreams that give an error when asked directly, if any is seen to.
    Fails {
        upstreams: Vec<Heard<'a>>,
    },
    /// With what the node's own nameserver says.
    NoForward(Heard<'a>),
    OnNodeOnly(Heard<'a>),
    /// Nobody has it, and nothing is broken.
    Unknown,
}

impl<'a> Name<'a> {
    pub fn fault(&self) -> Option<Fault<'a>> {
        // Asked from the node, an upstream may not say what it says to a DNS pod.
        if self.has_server_here || !self.works() {
            let upstreams = self.failing_upstreams();
            if let Some(disagreement) = self.disagreement() {
                return Some(disagreement);
            } else if self.has_server_here && !upstreams.is_empty() && !self.has_other_cause() {
                return Some(Fault::Fails { upstreams });
            }
        }
        let heard = self.by_cluster.filter(|_| !self.works())?;
        let has_no_forward = self
            .route
            .as_ref()
            .is_some_and(|route| route.forward.is_none() && route.zone == ".");
        let is_error =
            heard.said > Said::Refused || (heard.said == Said::Refused && self.is_in_stub_zone());
        let fault = match self.by_node() {
            Some(own) if has_no_forward && !heard.is_answer() => Fault::NoForward(own),
            _ if has_no_forward && heard.said != Said::Silence && !self.is_known_to_node() => {
                return Some(Fault::Unknown);
            }
            _ if is_error => Fault::Fails {
                upstreams: self.failing_upstreams(),
            },
            Some(own) if self.is_known_to(&own) => Fault::OnNodeOnly(own),
            _ => return Some(Fault::Unknown),
        };
        heard.is_repeated().then_some(fault)
    }

    /// A working upstream denies the host, or all refuse the DNS pod what the node gets.
    fn has_other_cause(&self) -> bool {
        let is_denied =
            self.purpose == Purpose::Host && self.by_upstreams.iter().any(Heard::is_answer);
        let is_refused = self.is_known_to_node()
            && self
                .by_upstreams
                .iter()
                .all(|heard| heard.said == Said::Refused);
        !self.works()
            && (is_refused || (is_denied && self.by_cluster.is_some_and(|heard| heard.is_answer())))
    }

    /// With `policy sequential`, the upstreams behind the first that replies are never asked.
    fn upstreams_in_use(&self) -> &[Heard<'a>] {
        let is_sequential = self
            .route
            .as_ref()
            .and_then(|route| route.forward)
            .is_some_and(|forward| forward.sequential);
        match self
            .by_upstreams
            .iter()
            .position(|heard| heard.said != Said::Silence)
        {
            Some(first) if is_sequential => &self.by_upstreams[..=first],
            _ => &self.by_upstreams,
        }
    }

    fn disagreement(&self) -> Option<Fault<'a>> {
        let upstreams = self.upstreams_in_use();
        let knowing = *upstreams.iter().find(|heard| self.is_known_to(heard))?;
        // Some servers refuse the root zone alone, so as not to amplify floods.
        let worst = if self.purpose == Purpose::Root {
            Said::NoSuchName
        } else {
            Said::Refused
        };
        let denying = *upstreams
            .iter()
            .find(|heard| !self.is_known_to(heard) && heard.said <= worst)?;
        Some(Fault::UpstreamsDisagree { knowing, denying })
    }

    /// The check `path` judges the silence of the root zone's upstreams.
    fn failing_upstreams(&self) -> Vec<Heard<'a>> {
        let fails = |heard: &&Heard| match heard.said {
            Said::Failure => true,
            Said::Refused => self.is_in_stub_zone(),
            Said::Silence => {
                self.is_in_stub_zone() || (self.purpose == Purpose::Host && !self.works())
            }
            _ => false,
        };
        self.upstreams_in_use()
            .iter()
            .filter(|heard| heard.is_repeated())
            .filter(fails)
            .copied()
            .collect()
    }
}
