//! Our Gateways and their listeners, as the specs alone decide them. Within one revision, the indices hold.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::ops::Range;
use std::rc::Rc;

use super::condition::Fault;
use super::permission;
use crate::kubernetes::cluster::Key;
use crate::kubernetes::gateway::objects::gateway::{self as spec, Class, ListenerSet};
use crate::kubernetes::gateway::objects::{GROUP, Id, Kind, Object, Objects};

/// Of one Gateway with its sets, since all Gateways draw on one range of ours. Cloud load balancers take no more.
const MOST_PORTS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Protocol {
    Http,
    Https,
    Terminate,
    Passthrough,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub(super) gateways: Vec<Gateway<'a>>,
    /// Each Gateway's own, and then those of its sets.
    pub(super) listeners: Vec<Listener<'a>>,
    /// The listeners of whatever a route may name as its parent.
    pub(super) parents: HashMap<Id, Range<usize>>,
}

pub(super) struct Gateway<'a> {
    pub(super) key: &'a Key,
    pub(super) object: &'a Rc<Object<spec::Gateway>>,
    pub(super) class: &'a Object<Class>,
    /// Why none of it is served.
    pub(super) refusal: Option<Fault>,
    pub(super) addresses: Vec<IpAddr>,
    pub(super) own_listeners: Range<usize>,
    pub(super) all_listeners: Range<usize>,
    pub(super) sets: Vec<Set<'a>>,
}

pub(super) struct Set<'a> {
    pub(super) key: &'a Key,
    pub(super) object: &'a Object<ListenerSet>,
    /// `None` if the Gateway does not allow it.
    pub(super) listeners: Option<Range<usize>>,
}

pub(super) struct Listener<'a> {
    pub(super) gateway: usize,
    pub(super) owner: (Kind, &'a Key),
    pub(super) spec: &'a spec::Listener,
    pub(super) protocol: Option<Protocol>,
    pub(super) kinds: Vec<Kind>,
    pub(super) unknown_kind: Option<Fault>,
    pub(super) conflict: Option<Fault>,
}

/// What the earlier listeners of one Gateway have taken.
#[derive(Default)]
struct Claims<'a> {
    protocols: HashMap<u16, HashSet<Protocol>>,
    names: HashSet<(u16, &'a str)>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(objects: &'a Objects, controller: &str) -> Self {
        let mut sets = HashMap::<Key, Vec<_>>::new();
        for (key, set) in objects.sets.iter().filter(|(_, set)| set.spec.parent_ref.is(GROUP, "Gateway")) {
            sets.entry(set.spec.parent_ref.key(key)).or_default().push((key, &**set));
        }
        let mut plan = Self::default();
        for (key, object) in &objects.gateways {
            let class = objects.classes.get(&Key::new("", &object.spec.gateway_class_name));
            let Some(class) = class.filter(|class| class.spec.controller_name == controller) else {
                continue;
            };
            let mut claims = Claims::default();
            let own_listeners = plan.add((Kind::Gateway, key), &object.spec.listeners, &mut claims);
            let mut sets = sets.remove(key).unwrap_or_default();
            sets.sort_by_key(|(_, set)| set.created);
            let add_set = |(name, set): (&'a Key, &'a Object<ListenerSet>)| {
                let is_allowed =
                    permission::admits(objects, &object.spec.allowed_listeners.namespaces, "None", key, name);
                let listeners = if is_allowed { &set.spec.listeners[..] } else { &[] };
                let listeners = plan.add((Kind::ListenerSet, name), listeners, &mut claims);
                Set { key: name, object: set, listeners: is_allowed.then_some(listeners) }
            };
            let sets = sets.into_iter().map(add_set).collect();
            let addresses = addresses(&object.spec);
            let parameters =
                class.spec.parameters_ref.as_ref().or(object.spec.infrastructure.parameters_ref.as_ref());
            plan.gateways.push(Gateway {
                key,
                object,
                class,
                refusal: parameters.map(|_| no_parameters()).or(addresses.clone().err()),
                addresses: addresses.unwrap_or_default(),
                all_listeners: own_listeners.start..plan.listeners.len(),
                own_listeners,
                sets,
            });
        }
        plan
    }

    fn add(
        &mut self,
        owner: (Kind, &'a Key),
        specs: &'a [spec::Listener],
        claims: &mut Claims<'a>,
    ) -> Range<usize> {
        let start = self.listeners.len();
        for (index, spec) in specs.iter().enumerate() {
            // Among the listeners of one object there is no winner.
            let siblings =
                specs.iter().enumerate().filter(|(other, it)| *other != index && it.port == spec.port);
            let conflict = claims.conflict(spec, siblings.map(|(_, sibling)| sibling));
            let protocol = Protocol::of(spec);
            let conflict = conflict.or_else(|| claims.take_port(spec.port).err());
            let (kinds, unknown_kind) = kinds(spec, protocol);
            self.listeners.push(Listener {
                gateway: self.gateways.len(),
                owner,
                spec,
                protocol,
                kinds,
                unknown_kind,
                conflict,
            });
        }
        for listener in &self.listeners[start..] {
            if let Some(protocol) = listener.usable_protocol() {
                claims.protocols.entry(listener.spec.port).or_default().insert(protocol);
                claims.names.insert((listener.spec.port, &listener.spec.hostname));
            }
        }
        self.parents.insert((owner.0, owner.1.clone()), start..self.listeners.len());
        start..self.listeners.len()
    }
}

impl Listener<'_> {
    pub(super) fn usable_protocol(&self) -> Option<Protocol> {
        self.protocol.filter(|_| self.conflict.is_none())
    }
}

impl Protocol {
    fn of(listener: &spec::Listener) -> Option<Self> {
        match (&*listener.protocol, &*listener.tls.mode) {
            ("HTTP", _) => Some(Self::Http),
            ("HTTPS", "" | "Terminate") => Some(Self::Https),
            ("TLS", "" | "Terminate") => Some(Self::Terminate),
            ("TLS", "Passthrough") => Some(Self::Passthrough),
            _ => None,
        }
    }

    fn shares_a_port_with(self, other: Self) -> bool {
        self == other || [self, other].contains(&Self::Passthrough) && ![self, other].contains(&Self::Http)
    }
}

impl Claims<'_> {
    fn take_port(&mut self, port: u16) -> Result<(), Fault> {
        if self.protocols.len() == MOST_PORTS && !self.protocols.contains_key(&port) {
            return Err(Fault::new("PortUnavailable", format!("a Gateway may have {MOST_PORTS} ports")));
        }
        self.protocols.entry(port).or_default();
        Ok(())
    }

    fn conflict<'s>(
        &self,
        spec: &spec::Listener,
        siblings: impl Iterator<Item = &'s spec::Listener>,
    ) -> Option<Fault> {
        let (port, ours) = (spec.port, Protocol::of(spec));
        let siblings: Vec<_> = siblings.filter_map(|it| Some((Protocol::of(it)?, &it.hostname))).collect();
        let earlier = self.protocols.get(&port).into_iter().flatten();
        let mut others = earlier.chain(siblings.iter().map(|(protocol, _)| protocol));
        if spec.protocol == "UDP" {
            None
        } else if others.any(|other| ours.is_none_or(|ours| !ours.shares_a_port_with(*other))) {
            Some(Fault::new(
                "ProtocolConflict",
                format!("another listener has port {port} for another protocol"),
            ))
        } else if self.names.contains(&(port, &spec.hostname))
            || siblings.iter().any(|it| *it.1 == spec.hostname)
        {
            Some(Fault::new(
                "HostnameConflict",
                format!("another listener has this host name on port {port}"),
            ))
        } else {
            None
        }
    }
}

pub(super) fn no_parameters() -> Fault {
    Fault::new("InvalidParameters", "this controller takes no parametersRef, on a Gateway or on its class")
}

fn addresses(gateway: &spec::Gateway) -> Result<Vec<IpAddr>, Fault> {
    let parse = |address: &spec::Address| match (&*address.r#type, &*address.value) {
        ("IPAddress", "") => None,
        (kind, value) => Some(value.parse().ok().filter(|_| kind == "IPAddress").ok_or_else(|| {
            Fault::new(
                "UnsupportedAddress",
                format!("only an IPAddress can be asked for, not {kind} {value:?}"),
            )
        })),
    };
    gateway.addresses.iter().filter_map(parse).collect()
}

fn kinds(listener: &spec::Listener, protocol: Option<Protocol>) -> (Vec<Kind>, Option<Fault>) {
    let possible: &[Kind] = match protocol {
        Some(Protocol::Http | Protocol::Https) => &[Kind::HttpRoute, Kind::GrpcRoute],
        Some(Protocol::Terminate | Protocol::Passthrough) => &[Kind::TlsRoute],
        None => &[],
    };
    let wanted = &listener.allowed_routes.kinds;
    let is_wanted = |kind: &Kind| wanted.is_empty() || wanted.iter().any(|it| it.is(GROUP, kind.name()));
    let unknown = wanted.iter().find(|it| !possible.iter().any(|kind| it.is(GROUP, kind.name()))).map(|it| {
        let kind = it.kind.as_deref().unwrap_or_default();
        Fault::new("InvalidRouteKinds", format!("{kind} is not served on a {} listener", listener.protocol))
    });
    (possible.iter().copied().filter(is_wanted).collect(), unknown)
}
