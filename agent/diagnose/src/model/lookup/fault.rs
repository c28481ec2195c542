//! What the answers for one name show.

use super::{Name, Purpose, Response, ResponseClass};

/// What is wrong with the lookup of a name, from the replies of cluster DNS and other servers.
pub enum Fault<'a> {
    /// The DNS server draws among upstreams of which only some have the name.
    UpstreamsDisagree {
        knowing: Response<'a>,
        denying: Response<'a>,
    },
    /// With the upstreams that give an error when asked directly, if any is seen to.
    Fails {
        upstreams: Vec<Response<'a>>,
    },
    /// With what the node's own nameserver says.
    NoForward(Response<'a>),
    OnNodeOnly(Response<'a>),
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
        let response = self.by_cluster.filter(|_| !self.works())?;
        let has_no_forward = self
            .route
            .as_ref()
            .is_some_and(|route| route.chain.forward.is_none() && route.zone == ".");
        let is_error = response.class > ResponseClass::Refused
            || (response.class == ResponseClass::Refused && self.is_in_stub_zone());
        let fault = match self.by_node() {
            Some(own) if has_no_forward && !response.is_answer() => Fault::NoForward(own),
            _ if has_no_forward
                && response.class != ResponseClass::Silence
                && !self.is_known_to_node() =>
            {
                return Some(Fault::Unknown);
            }
            _ if is_error => Fault::Fails {
                upstreams: self.failing_upstreams(),
            },
            Some(own) if self.is_known_to(&own) => Fault::OnNodeOnly(own),
            _ => return Some(Fault::Unknown),
        };
        response.is_repeated().then_some(fault)
    }

    /// A working upstream denies the host, or all refuse the DNS pod what the node gets.
    fn has_other_cause(&self) -> bool {
        let is_denied =
            self.purpose == Purpose::Host && self.by_upstreams.iter().any(Response::is_answer);
        let is_refused = self.is_known_to_node()
            && self
                .by_upstreams
                .iter()
                .all(|response| response.class == ResponseClass::Refused);
        !self.works()
            && (is_refused
                || (is_denied && self.by_cluster.is_some_and(|response| response.is_answer())))
    }

    /// The responses that can reach a pod. `failover` passes over some, unless all are such. With
    /// `policy sequential`, the upstreams behind the first that replies are never asked.
    fn upstreams_in_use(&self) -> Vec<Response<'a>> {
        let mut in_use = self.by_upstreams.clone();
        let Some(forward) = self.route.as_ref().and_then(|route| route.chain.forward) else {
            return in_use;
        };
        let is_final = |response: &Response| {
            !forward
                .failover
                .contains(&response.probe.outcome.to_string())
        };
        let has_replied = |response: &Response| response.class != ResponseClass::Silence;
        if in_use
            .iter()
            .any(|response| is_final(response) && has_replied(response))
        {
            in_use.retain(is_final);
        }
        if let Some(first) = in_use.iter().position(has_replied)
            && forward.sequential
        {
            in_use.truncate(first + 1);
        }
        in_use
    }

    fn disagreement(&self) -> Option<Fault<'a>> {
        let upstreams = self.upstreams_in_use();
        let knowing = *upstreams
            .iter()
            .find(|response| self.is_known_to(response))?;
        // Some servers refuse the root zone alone, so as not to amplify floods.
        let worst = if self.purpose == Purpose::Root {
            ResponseClass::NoSuchName
        } else {
            ResponseClass::Refused
        };
        let denying = *upstreams
            .iter()
            .find(|response| !self.is_known_to(response) && response.class <= worst)?;
        Some(Fault::UpstreamsDisagree { knowing, denying })
    }

    /// The check `path` judges the silence of the root zone's upstreams.
    fn failing_upstreams(&self) -> Vec<Response<'a>> {
        let fails = |response: &&Response| match response.class {
            ResponseClass::Failure => true,
            ResponseClass::Refused => self.is_in_stub_zone(),
            ResponseClass::Silence => {
                self.is_in_stub_zone() || (self.purpose == Purpose::Host && !self.works())
            }
            _ => false,
        };
        self.upstreams_in_use()
            .iter()
            .filter(|response| response.is_repeated())
            .filter(fails)
            .copied()
            .collect()
    }
}
