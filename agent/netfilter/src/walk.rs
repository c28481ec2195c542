//! The kernel's order of hooks, chains and jumps, for every way that the packet might go.

use std::net::IpAddr;

use node53_facts::Backend;

use super::{
    Action, Branch, End, Hit, Hook, Layer, Node, Packet, Reading, Ruleset, Side, Verdict, Walk,
    iptables, nft,
    packet::Tracking,
    ruleset::{Base, CONNTRACK_PRIORITY, Table},
};

/// Rules read in one walk: several ignores the largest ruleset that is dumped.
const STEP_LIMIT: usize = 2_000_000;
const STATE_LIMIT: usize = 64;
/// Above nftables' own limit of 16; iptables has none.
const DEPTH_LIMIT: usize = 64;
const HITS_KEPT: usize = 16;

#[derive(Clone, Copy)]
struct State<'a> {
    packet: Packet<'a>,
    guessed: bool,
}

#[derive(Default)]
struct States<'a>(Vec<State<'a>>);

impl<'a> States<'a> {
    fn add(&mut self, state: State<'a>) {
        match self.0.iter_mut().find(|known| known.packet == state.packet) {
            Some(known) => known.guessed &= state.guessed,
            None => self.0.push(state),
        }
    }
}

/// How one request fares on its way and back.
#[derive(Default)]
struct Fate<'a> {
    blocked: Vec<Hit<'a>>,
    candidates: Vec<Hit<'a>>,
    lost: bool,
}

struct Walker<'w, 'a> {
    ruleset: &'w Ruleset<'a>,
    node: &'w Node<'a>,
    layer: Layer<'a>,
    walk: Walk<'a>,
}

/// One base chain's run.
struct Run<'w, 'a> {
    table: &'w Table<'a>,
    base: Base,
    accepted: States<'a>,
    dropped: Vec<Hit<'a>>,
    jumps: Vec<(&'a str, Packet<'a>)>,
}

impl<'a> Ruleset<'a> {
    fn read(
        &self,
        table: &Table<'a>,
        rule: &'a str,
        packet: &Packet<'a>,
        node: &Node<'a>,
    ) -> Vec<Branch<'a>> {
        let mut reading = Reading::new(*packet);
        match table.dump.backend {
            Backend::Nftables => nft::read(rule, &mut reading, table, node),
            _ => iptables::read(rule, &mut reading, table, self, node),
        }
        reading.branches
    }

    /// The rule on the way to a drop that picks out one end of the connection: a `stranger` there
    /// would not match it. `own_link` says that the link on that side belongs to that end alone.
    pub fn selector(
        &self,
        hit: &Hit<'a>,
        side: Side,
        stranger: IpAddr,
        own_link: bool,
        node: &Node<'a>,
    ) -> Option<&'a str> {
        let table = self.tables.iter().find(|table| {
            std::ptr::eq(table.dump, hit.dump)
                && (table.family, table.name) == (hit.family, hit.table)
        })?;
        let actions = |rule, packet| -> Vec<Action> {
            let branches = self.read(table, rule, &packet, node);
            branches
                .iter()
                .map(|branch| branch.action)
                .filter(|action| *action != Action::Next)
                .collect()
        };
        let mut trail = hit
            .jumps
            .iter()
            .copied()
            .chain(hit.rule.map(|(_, rule)| (rule, hit.packet)));
        let (rule, _) = trail.find(|&(rule, packet)| {
            actions(rule, packet) != actions(rule, packet.with_stranger(side, stranger, own_link))
        })?;
        Some(rule)
    }

    /// Runs one hook of a link or a bridge.
    pub fn at_link(
        &self,
        layer: Layer<'a>,
        hook: Hook,
        mut packet: Packet<'a>,
        node: &Node<'a>,
    ) -> Verdict<'a> {
        if !matches!(hook, Hook::Ingress | Hook::Prerouting) {
            packet.tracking = Tracking::Tracked;
        }
        let (mut walker, mut fate) = (Walker::new(self, node, layer), Fate::default());
        walker.hook(
            hook,
            vec![State {
                packet,
                guessed: false,
            }],
            &mut fate,
        );
        match (fate.blocked.is_empty(), fate.candidates.is_empty()) {
            _ if walker.walk.exhausted => Verdict::Undecidable(fate.candidates),
            (false, _) => Verdict::Blocks(fate.blocked),
            (true, false) => Verdict::Undecidable(fate.candidates),
            (true, true) => Verdict::Accepts,
        }
    }

    /// Walks a connection's first packet and its reply. A local source starts at the output hook.
    pub fn walk(&self, mut packet: Packet<'a>, node: &Node<'a>) -> Walk<'a> {
        let mut walker = Walker::new(self, node, Layer::Ip);
        let from_node = packet
            .source
            .address
            .is_some_and(|address| node.network.is_local(address));
        if from_node {
            packet.output = node.link_to(packet.destination.address);
        } else {
            packet.mark = Some(self.entry_mark);
            if packet.input == Some("") {
                packet.input = node.link_to(packet.source.address);
            }
        }
        let as_addressed = Packet {
            output: node.link_to(packet.destination.address),
            ..packet
        };
        if !node.filters_bridges && node.is_bridged(&as_addressed) == Some(true) {
            return Walk {
                requests: vec![as_addressed],
                ..walker.walk
            };
        }
        let mut first = Fate::default();
        let start = vec![State {
            packet,
            guessed: false,
        }];
        let translated = walker.hook(
            if from_node {
                Hook::Output
            } else {
                Hook::Prerouting
            },
            start,
            &mut first,
        );
        let fates: Vec<Fate> = translated
            .into_iter()
            .map(|state| walker.deliver(state, from_node))
            .collect();

        let later = || fates.iter().flat_map(|fate| fate.blocked.iter().cloned());
        let candidates: Vec<Hit> = first
            .candidates
            .into_iter()
            .chain(fates.iter().flat_map(|fate| fate.candidates.clone()))
            .chain(later())
            .collect();
        walker.walk.verdict = if walker.walk.exhausted {
            Verdict::Undecidable(candidates)
        } else if !first.blocked.is_empty() {
            Verdict::Blocks(first.blocked)
        } else if !fates.is_empty() && fates.iter().all(|fate| !fate.blocked.is_empty()) {
            Verdict::Blocks(later().collect())
        } else if candidates.is_empty() && fates.iter().all(|fate| !fate.lost) {
            Verdict::Accepts
        } else {
            Verdict::Undecidable(candidates)
        };
        walker.walk
    }
}

impl<'w, 'a> Walker<'w, 'a> {
    fn new(ruleset: &'w Ruleset<'a>, node: &'w Node<'a>, layer: Layer<'a>) -> Self {
        let walk = Walk {
            verdict: Verdict::Accepts,
            requests: Vec::new(),
            accepted_by: Vec::new(),
            translated_by: None,
            masqueraded_by: None,
            exempted_by: None,
            exhausted: false,
            steps: 0,
        };
        Self {
            ruleset,
            node,
            layer,
            walk,
        }
    }

    /// From the routing decision on, and back again.
    fn deliver(&mut self, mut state: State<'a>, from_node: bool) -> Fate<'a> {
        let mut fate = Fate::default();
        let Some(destination) = state.packet.destination.address else {
            self.walk.requests.push(state.packet);
            return Fate { lost: true, ..fate };
        };
        let local = self.node.network.is_local(destination);
        if from_node || !local {
            state.packet.output = self.node.link_to(Some(destination));
            state.packet.bridged = self.node.is_bridged(&state.packet);
        }
        let (request, arrived) = (state.packet, vec![state]);
        let arrived = match (from_node, local) {
            (true, _) => self.hook(Hook::Postrouting, arrived, &mut fate),
            (false, true) => self.hook(Hook::Input, arrived, &mut fate),
            (false, false) => {
                let forwarded = self.hook(Hook::Forward, arrived, &mut fate);
                self.hook(Hook::Postrouting, forwarded, &mut fate)
            }
        };
        for state in arrived {
            // IPVS takes a packet from the input hook and sends it on through the output hook.
            let services = self
                .ruleset
                .rules
                .virtual_servers_for(request.protocol)
                .iter();
            let servers = services.filter(|(service, _)| {
                (local || from_node) && End::from(*service) == request.destination
            });
            let mut by_ipvs = false;
            for server in servers.flat_map(|(_, servers)| servers.first()) {
                by_ipvs = true;
                let mut packet = Packet {
                    input: Some(""),
                    output: self.node.link_to(Some(server.ip())),
                    ..state.packet
                };
                packet.redirect_to((*server).into());
                self.walk.requests.push(packet);
                self.hook(Hook::Output, vec![State { packet, ..state }], &mut fate);
            }
            if !by_ipvs {
                self.walk.requests.push(state.packet);
            }
            if request.expects_reply && !(from_node && local) && !by_ipvs && fate.blocked.is_empty()
            {
                let mut back = Fate::default();
                self.reply(state.packet, local, from_node, &mut back);
                // The reply is sure to be stopped only if there was one way for the request to
                // arrive.
                let certain = !state.guessed && fate.candidates.is_empty();
                if certain {
                    &mut fate.blocked
                } else {
                    &mut fate.candidates
                }
                .extend(back.blocked);
                fate.candidates.extend(back.candidates);
            }
        }
        fate
    }

    fn reply(&mut self, request: Packet<'a>, local: bool, to_node: bool, fate: &mut Fate<'a>) {
        let packet = Packet {
            source: request.destination,
            destination: if request.snat {
                End::default()
            } else {
                request.source
            },
            input: if local { Some("") } else { request.output },
            output: if local { request.input } else { Some("") },
            is_reply: true,
            mark: Some(if local { 0 } else { self.ruleset.entry_mark }),
            tracking: Tracking::Unseen,
            ..request
        };
        // The reply to an untracked request opens a connection of its own, which is not worked out.
        fate.lost |= request.tracking == Tracking::Untracked;
        if fate.lost {
            return;
        }
        let mut states = self.hook(
            if local {
                Hook::Output
            } else {
                Hook::Prerouting
            },
            vec![State {
                packet,
                guessed: false,
            }],
            fate,
        );
        states.iter_mut().for_each(|state| {
            (state.packet.destination, state.packet.output) = (request.source, request.input)
        });
        if to_node {
            self.hook(Hook::Input, states, fate);
            return;
        }
        if !local {
            states = self.hook(Hook::Forward, states, fate);
        }
        self.hook(Hook::Postrouting, states, fate);
    }

    /// Runs every base chain of a hook. After one that blocks it goes on, to find the others that
    /// would.
    fn hook(
        &mut self,
        hook: Hook,
        mut states: Vec<State<'a>>,
        fate: &mut Fate<'a>,
    ) -> Vec<State<'a>> {
        let ipv6 = states.first().is_some_and(|state| state.packet.ipv6);
        let mut chains: Vec<(&'w Table<'a>, &'a str, Base)> = Vec::new();
        for table in self
            .ruleset
            .tables
            .iter()
            .filter(|table| table.sees(self.layer, ipv6))
        {
            let here = table.chains.iter().filter(|(_, chain)| match self.layer {
                Layer::Device(link) => chain.is_on(link),
                _ => true,
            });
            let bases = here.filter_map(|(name, chain)| Some((table, *name, chain.base?)));
            chains.extend(bases.filter(|(.., base)| base.hook == hook));
        }
        let priority = |base: &Base| {
            if base.is_nat {
                hook.nat_priority()
            } else {
                base.priority
            }
        };
        chains
            .sort_by_key(|(table, name, base)| (priority(base), base.priority, table.name, *name));
        for (table, name, base) in chains {
            self.catch_up(hook, priority(&base), &mut states);
            let is_translated = |packet: &Packet| {
                if hook.nat_priority() < 0 {
                    packet.dnat
                } else {
                    packet.snat
                }
            };
            let skips = |state: &State| {
                base.is_nat
                    && (state.packet.is_reply
                        || state.packet.tracking == Tracking::Untracked
                        || is_translated(&state.packet))
            };
            let (skipping, entering): (Vec<State>, Vec<State>) =
                states.iter().partition(|state| skips(state));
            let mut run = Run {
                table,
                base,
                accepted: States(skipping),
                dropped: Vec::new(),
                jumps: Vec::new(),
            };
            for state in self.chain(&mut run, name, entering, 0) {
                match base.drops {
                    true => run.dropped.push(run.hit(name, None, state)),
                    false => run.accepted.add(state),
                }
            }
            if run.accepted.0.is_empty() {
                fate.blocked
                    .extend(run.dropped.into_iter().min_by_key(|hit| hit.guessed));
            } else {
                fate.candidates
                    .extend(run.dropped.into_iter().take(HITS_KEPT));
                states = run.accepted.0;
            }
        }
        self.catch_up(hook, i32::MAX, &mut states);
        states
    }

    /// What the kernel itself has done to the packet by the time a chain of this priority sees it.
    fn catch_up(&self, hook: Hook, priority: i32, states: &mut [State<'a>]) {
        for State { packet, .. } in states.iter_mut().filter(|_| self.layer == Layer::Ip) {
            if packet.tracking == Tracking::Unseen && priority > CONNTRACK_PRIORITY {
                packet.tracking = Tracking::Tracked;
            }
            if hook == Hook::Postrouting && packet.is_reply && priority > hook.nat_priority() {
                packet.source = packet.original_destination;
            }
        }
    }

    /// Returns the states that come back to the caller.
    fn chain(
        &mut self,
        run: &mut Run<'w, 'a>,
        name: &'a str,
        mut states: Vec<State<'a>>,
        depth: usize,
    ) -> Vec<State<'a>> {
        let table = run.table;
        let (mut returned, mut readings) = (States::default(), Vec::new());
        let chain = table.chains.get(name);
        self.walk.exhausted |= depth > DEPTH_LIMIT || chain.is_none();
        let (rules, guards) = chain
            .map(|chain| (chain.rules.as_slice(), chain.guards()))
            .unwrap_or_default();
        for (position, (&rule, guard)) in (1..).zip(rules.iter().zip(guards)) {
            self.walk.steps += states.len();
            self.walk.exhausted |= self.walk.steps > STEP_LIMIT || states.len() > STATE_LIMIT;
            if states.is_empty() || self.walk.exhausted {
                break;
            } else if guard
                .is_some_and(|guard| states.iter().all(|state| guard.excludes(&state.packet)))
            {
                continue;
            }
            readings.extend(
                states
                    .iter()
                    .map(|state| self.ruleset.read(table, rule, &state.packet, self.node)),
            );
            // Most rules of a long chain match nothing.
            if readings.iter().all(Vec::is_empty) {
                readings.clear();
                continue;
            }
            let mut next = States::default();
            for (state, branches) in states.into_iter().zip(readings.drain(..)) {
                if branches.is_empty() {
                    next.add(state);
                }
                for branch in branches {
                    let after = State {
                        packet: branch.packet,
                        guessed: state.guessed || branch.guessed,
                    };
                    let hit = run.hit(name, Some((position, rule)), after);
                    if !after.guessed && run.exempts(state.packet, &branch) {
                        self.walk.exempted_by.get_or_insert_with(|| hit.clone());
                    }
                    match branch.action {
                        Action::Next => next.add(after),
                        Action::Return => returned.add(after),
                        Action::Drop => run.dropped.push(Hit {
                            jumps: run.jumps.clone(),
                            ..hit
                        }),
                        Action::Jump(target) | Action::Goto(target) => {
                            run.jumps.push((rule, state.packet));
                            let back_to = if branch.action == Action::Jump(target) {
                                &mut next
                            } else {
                                &mut returned
                            };
                            self.chain(run, target, vec![after], depth + 1)
                                .into_iter()
                                .for_each(|back| back_to.add(back));
                            run.jumps.pop();
                        }
                        Action::Accept => self.accept(run, hit, after),
                    }
                }
            }
            states = next.0;
        }
        states.into_iter().for_each(|state| returned.add(state));
        returned.0
    }

    fn accept(&mut self, run: &mut Run<'w, 'a>, hit: Hit<'a>, state: State<'a>) {
        if run.base.is_nat {
            if state.packet.dnat && !hit.guessed && run.base.hook.nat_priority() < 0 {
                self.walk.translated_by.get_or_insert_with(|| Hit {
                    jumps: run.jumps.clone(),
                    ..hit
                });
            } else if state.packet.snat && !hit.guessed {
                self.walk.masqueraded_by.get_or_insert(hit);
            }
            // A large service's endpoints all go the same way, so a few stand for the rest.
            if state.packet.dnat
                && run
                    .accepted
                    .0
                    .iter()
                    .filter(|known| known.packet.dnat)
                    .count()
                    >= STATE_LIMIT / 4
            {
                return;
            }
        } else if !hit.guessed && !state.packet.is_reply && self.walk.accepted_by.len() < HITS_KEPT
        {
            self.walk.accepted_by.push(hit);
        }
        run.accepted.add(state);
    }
}

impl<'a> Run<'_, 'a> {
    fn exempts(&self, before: Packet, branch: &Branch) -> bool {
        let ends_chain = branch.action == Action::Accept
            || (branch.action == Action::Return && self.jumps.is_empty());
        let skips_dnat = self.base.is_nat
            && self.base.hook.nat_priority() < 0
            && ends_chain
            && !branch.packet.dnat;
        skips_dnat
            || (before.tracking != Tracking::Untracked
                && branch.packet.tracking == Tracking::Untracked)
    }

    fn hit(
        &self,
        chain: &'a str,
        rule: Option<(usize, &'a str)>,
        State { packet, guessed }: State<'a>,
    ) -> Hit<'a> {
        let Table {
            dump, family, name, ..
        } = *self.table;
        Hit {
            dump,
            family,
            table: name,
            chain,
            rule,
            hook: self.base.hook,
            packet,
            guessed,
            jumps: Vec::new(),
        }
    }
}
