//! What the kernel does with a packet between one link and the next. A packet socket sees a packet
//! before a link's ingress filters, and after its egress filters and queue.

use std::net::{IpAddr, SocketAddr};

use node53_facts::{
    Carrier, Datapath, Headers, Link, Network, Outer, Probe, Protocol, Role, RouteQuestion, Routed,
    Sighting,
};
use node53_netfilter::Hook;

use crate::model::Node;

/// More links than any packet crosses, so that routes which lead in a ring end.
const STRETCH_LIMIT: usize = 8;
/// Stands for any client's port, so that probes share their route lookups.
const CLIENT_PORT: u16 = 49_152;

/// A stage of the kernel's handling of a packet at which it can be dropped.
/// MTUs are left out: the large-packet probe finds those faults.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    Ingress(u32),
    Egress(u32),
    /// A bridge's port, either way.
    Port(u32),
    Bridged {
        input: u32,
        output: u32,
    },
    BridgeRules {
        hook: Hook,
        input: Option<u32>,
        output: Option<u32>,
    },
    Route(RouteQuestion),
    Neighbor {
        link: u32,
        address: IpAddr,
    },
    /// The far end of a VXLAN link, for the neighbor at this address.
    TunnelPeer {
        link: u32,
        address: IpAddr,
    },
    /// The IP hooks, for a tunnel's own packet. Those of the probe itself are always walked.
    TunnelRules {
        input: Option<u32>,
    },
}

/// One gate on a packet's way, with the packet's headers at that point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub gate: Gate,
    /// As it is at that gate.
    pub packet: Headers,
}

/// Where a packet socket sees a packet.
#[derive(Clone, Copy)]
pub(super) struct Point {
    /// `None` inside the node's own stack.
    link: Option<u32>,
    outgoing: bool,
    packet: Headers,
}

pub(super) struct Way<'m, 'a> {
    pub node: &'m Node<'a>,
    pub network: &'a Network,
    pub datapath: &'a Datapath,
    pub probe: &'a Probe,
    pub client: IpAddr,
    /// After NAT.
    pub server: Option<SocketAddr>,
    pub mark: u32,
}

fn add(steps: &mut Vec<Step>, packet: Headers, gates: impl IntoIterator<Item = Gate>) {
    steps.extend(gates.into_iter().map(|gate| Step { gate, packet }));
}

impl Way<'_, '_> {
    /// The query's way and the reply's, as far as they are known.
    pub fn whole(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        let end = self
            .start(Role::Query)
            .and_then(|start| self.follow(start, &mut steps));
        let back = self.start(Role::Reply).or_else(|| self.turned_round(end?));
        if let Some(back) = back {
            self.follow(back, &mut steps);
        }
        steps
    }

    /// From this sighting to the next link.
    pub fn after(&self, sighting: &Sighting) -> Vec<Step> {
        let point = match &sighting.pod_uid {
            None => Some(Point {
                link: Some(sighting.link),
                outgoing: sighting.outgoing,
                packet: sighting.packet,
            }),
            Some(_) => self.start(sighting.packet.role),
        };
        self.stretch_from(point)
    }

    /// From the query's sender, or the reply's, to the next link.
    pub fn first_stretch(&self, role: Role) -> Vec<Step> {
        self.stretch_from(self.start(role))
    }

    fn stretch_from(&self, point: Option<Point>) -> Vec<Step> {
        let mut steps = Vec::new();
        if let Some(point) = point {
            self.next(point, &mut steps);
        }
        steps
    }

    fn client(&self) -> SocketAddr {
        SocketAddr::new(
            self.client,
            self.probe.source.map_or(0, |source| source.port()),
        )
    }

    /// `None` for a sender that is not on this node.
    fn start(&self, role: Role) -> Option<Point> {
        let (source, destination) = match role {
            Role::Query => (self.client(), self.probe.question.target),
            _ => (self.server?, self.client()),
        };
        let link = if self.network.is_local(source.ip()) {
            None
        } else {
            Some(self.node.link_of_pod(source.ip())?)
        };
        Some(Point {
            link,
            outgoing: false,
            packet: Headers {
                role,
                source,
                destination,
                ttl: 0,
                tunnel: None,
            },
        })
    }

    /// A reply comes in where the query went out.
    fn turned_round(&self, end: Point) -> Option<Point> {
        let tunnel = end.packet.tunnel.map(|outer| Outer {
            source: outer.destination,
            destination: outer.source,
            ..outer
        });
        let packet = Headers {
            role: Role::Reply,
            source: self.server?,
            destination: self.client(),
            ttl: 0,
            tunnel,
        };
        let link = self
            .network
            .link_at(end.link?)
            .filter(|link| end.outgoing && super::ending::leads_away(self.node, link))?;
        Some(Point {
            link: Some(link.index),
            outgoing: false,
            packet,
        })
    }

    fn follow(&self, start: Point, steps: &mut Vec<Step>) -> Option<Point> {
        std::iter::successors(Some(start), |&point| self.next(point, steps))
            .take(STRETCH_LIMIT)
            .last()
    }

    fn next(&self, point: Point, steps: &mut Vec<Step>) -> Option<Point> {
        let Some(index) = point.link else {
            return self.route(point.packet, None, steps);
        };
        let link = self.network.link_at(index)?;
        if point.outgoing {
            return match link.tunnel_port {
                Some(port) => self.encapsulate(link, port, point.packet, steps),
                None if link.is_bridge() => self.bridge_out(link, point.packet, steps),
                None => None,
            };
        }
        add(steps, point.packet, [Gate::Ingress(index)]);
        match link.master.and_then(|master| self.network.link_at(master)) {
            Some(bridge) if bridge.is_bridge() => self.bridge_in(link, bridge, point.packet, steps),
            Some(bond) => Some(Point {
                link: Some(bond.index),
                ..point
            }),
            None if point.packet.tunnel.is_some() => self.decapsulate(link, point.packet, steps),
            None => self.route(point.packet, Some(index), steps),
        }
    }

    /// The packet as the routing decision sees it.
    fn translated(&self, packet: Headers) -> Option<Headers> {
        let destination = if packet.role == Role::Query {
            self.server?
        } else {
            self.client()
        };
        Some(Headers {
            destination,
            ..packet
        })
    }

    /// A reply gets the Service's address back just before it leaves.
    fn leaving(&self, packet: Headers) -> Headers {
        Headers {
            source: if packet.role == Role::Query {
                packet.source
            } else {
                self.probe.question.target
            },
            ..packet
        }
    }

    fn question(&self, packet: Headers, input: Option<u32>) -> RouteQuestion {
        let (source, destination, protocol, ports) = match (packet.tunnel, packet.role) {
            (
                Some(Outer {
                    carrier,
                    source,
                    destination,
                }),
                _,
            ) => {
                let port = if let Carrier::Udp(port) = carrier {
                    port
                } else {
                    0
                };
                (source, destination, Protocol::Udp, (CLIENT_PORT, port))
            }
            (None, role) => {
                let ports = if role == Role::Query {
                    (CLIENT_PORT, packet.destination.port())
                } else {
                    (packet.source.port(), CLIENT_PORT)
                };
                (
                    packet.source.ip(),
                    packet.destination.ip(),
                    self.probe.question.protocol,
                    ports,
                )
            }
        };
        let (source, (source_port, destination_port)) =
            (Some(source).filter(|own| !own.is_unspecified()), ports);
        RouteQuestion {
            source,
            destination,
            input,
            mark: self.mark,
            protocol,
            source_port,
            destination_port,
        }
    }

    fn route(&self, packet: Headers, input: Option<u32>, steps: &mut Vec<Step>) -> Option<Point> {
        let packet = if packet.tunnel.is_some() {
            packet
        } else {
            self.translated(packet)?
        };
        let question = self.question(packet, input);
        add(steps, packet, [Gate::Route(question)]);
        let &Routed::Via {
            link,
            gateway,
            source,
        } = self.datapath.lookup(&question)?
        else {
            return None;
        };
        let mut packet = self.leaving(packet);
        if let Some(outer) = &mut packet.tunnel {
            outer.source = source.unwrap_or(outer.source);
            add(steps, packet, [Gate::TunnelRules { input: None }]);
        }
        add(
            steps,
            packet,
            [
                Gate::Neighbor {
                    link,
                    address: gateway.unwrap_or(question.destination),
                },
                Gate::Egress(link),
            ],
        );
        Some(Point {
            link: Some(link),
            outgoing: true,
            packet,
        })
    }

    fn port_to(&self, bridge: &Link, packet: Headers) -> Option<u32> {
        let port = self
            .node
            .link_of_pod(packet.destination.ip())
            .filter(|_| packet.tunnel.is_none())?;
        (self.network.link_at(port)?.master == Some(bridge.index)).then_some(port)
    }

    fn bridge_in(
        &self,
        port: &Link,
        bridge: &Link,
        packet: Headers,
        steps: &mut Vec<Step>,
    ) -> Option<Point> {
        let input = Some(port.index);
        add(
            steps,
            packet,
            [
                Gate::Port(port.index),
                Gate::BridgeRules {
                    hook: Hook::Prerouting,
                    input,
                    output: None,
                },
            ],
        );
        let after_nat = self
            .translated(packet)
            .filter(|_| packet.tunnel.is_none())
            .unwrap_or(packet);
        // br_netfilter routes a packet as soon as it has changed its destination.
        let is_translated = after_nat.destination.ip() != packet.destination.ip();
        if is_translated {
            add(
                steps,
                after_nat,
                [Gate::Route(self.question(after_nat, Some(bridge.index)))],
            );
        }
        let Some(output) = self.port_to(bridge, after_nat) else {
            add(
                steps,
                after_nat,
                [
                    Gate::BridgeRules {
                        hook: Hook::Input,
                        input,
                        output: None,
                    },
                    Gate::Ingress(bridge.index),
                ],
            );
            return Some(Point {
                link: Some(bridge.index),
                outgoing: false,
                packet: after_nat,
            });
        };
        if is_translated {
            add(
                steps,
                after_nat,
                [Gate::Neighbor {
                    link: bridge.index,
                    address: after_nat.destination.ip(),
                }],
            );
        }
        let rules = Gate::BridgeRules {
            hook: Hook::Forward,
            input,
            output: Some(output),
        };
        add(
            steps,
            after_nat,
            [
                Gate::Bridged {
                    input: port.index,
                    output,
                },
                rules,
            ],
        );
        Some(self.leave_bridge(output, after_nat, steps))
    }

    fn bridge_out(&self, bridge: &Link, packet: Headers, steps: &mut Vec<Step>) -> Option<Point> {
        let output = self.port_to(bridge, packet)?;
        add(
            steps,
            packet,
            [Gate::BridgeRules {
                hook: Hook::Output,
                input: None,
                output: Some(output),
            }],
        );
        Some(self.leave_bridge(output, packet, steps))
    }

    fn leave_bridge(&self, port: u32, packet: Headers, steps: &mut Vec<Step>) -> Point {
        add(
            steps,
            packet,
            [
                Gate::Port(port),
                Gate::BridgeRules {
                    hook: Hook::Postrouting,
                    input: None,
                    output: Some(port),
                },
            ],
        );
        add(steps, self.leaving(packet), [Gate::Egress(port)]);
        Point {
            link: Some(port),
            outgoing: true,
            packet: self.leaving(packet),
        }
    }

    fn encapsulate(
        &self,
        tunnel: &Link,
        port: u16,
        packet: Headers,
        steps: &mut Vec<Step>,
    ) -> Option<Point> {
        let route = self
            .network
            .route_to(packet.destination.ip())
            .filter(|route| route.device == Some(tunnel.index))?;
        let address = route.gateway.unwrap_or(packet.destination.ip());
        add(
            steps,
            packet,
            [Gate::TunnelPeer {
                link: tunnel.index,
                address,
            }],
        );
        let destination = self.datapath.remote(tunnel.index, address)?;
        let source = if destination.is_ipv4() {
            IpAddr::from([0u8; 4])
        } else {
            IpAddr::from([0u8; 16])
        };
        self.route(
            Headers {
                tunnel: Some(Outer {
                    carrier: Carrier::Udp(port),
                    source,
                    destination,
                }),
                ..packet
            },
            None,
            steps,
        )
    }

    fn decapsulate(&self, uplink: &Link, packet: Headers, steps: &mut Vec<Step>) -> Option<Point> {
        let input = Some(uplink.index);
        add(
            steps,
            packet,
            [
                Gate::Route(self.question(packet, input)),
                Gate::TunnelRules { input },
            ],
        );
        let tunnel = self
            .network
            .link_to(packet.source.ip())
            .filter(|link| link.tunnel_port.is_some())?;
        Some(Point {
            link: Some(tunnel.index),
            outgoing: false,
            packet: Headers {
                tunnel: None,
                ..packet
            },
        })
    }
}
