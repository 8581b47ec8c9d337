//! From the Gateway API's objects to listeners, and to what the leader should write, without I/O or a clock.
//!
//! `plan` lays out the listeners. `routes` translates a route only if it, or something that it uses, has changed, and
//! `ports` builds a listener only if one of its routes or certificates has.

mod attach;
mod condition;
mod filters;
mod matches;
mod permission;
mod plan;
mod policies;
mod ports;
mod resolve;
mod routes;
mod same;
mod secure;
mod status;
mod trust;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

pub(super) use self::condition::Wish;
use self::plan::Plan;
use self::ports::Port;
use self::resolve::{Kept, Resolver};
use self::routes::Translated;
use self::same::Same;
use self::secure::Security;
use self::status::Findings;
use super::objects::gateway::Gateway;
use super::objects::{Id, Kind, Object, Objects};
use crate::kubernetes::Args;
use crate::kubernetes::cluster::{Cluster, Key};
use crate::kubernetes::memo::Memo;
use crate::kubernetes::report::Report;
use crate::snapshot::{Listener, Snapshot};
use crate::tls::SetupError;

/// With `gateway-`, a dash and 16 digits, it fills the 63 bytes of a Service's name.
const LONGEST_STEM: usize = 38;

#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub(super) objects: &'a Objects,
    pub(super) cluster: &'a Cluster,
    pub(super) args: &'a Args,
    pub(super) own_namespace: &'a str,
}

pub(crate) struct Translator {
    kept: Kept,
    /// By the address of the object, which the value keeps alive.
    routes: Memo<*const (), Rc<Translated>>,
    /// By our own port.
    open: BTreeMap<u16, (Port, Arc<Listener>)>,
}

/// What the leader should write.
pub(super) struct Wishes {
    /// Routes are last, since there may be thousands.
    pub(super) statuses: Vec<(Id, Rc<Wish>)>,
    pub(super) fronts: BTreeMap<Key, FrontWish>,
    /// That of the objects which they follow from.
    pub(super) revision: u64,
    pub(super) report: Report,
}

pub(super) struct FrontWish {
    pub(super) key: Key,
    pub(super) gateway: Rc<Object<Gateway>>,
    pub(super) class_uid: Rc<str>,
    /// Also those that wait for a certificate, so that the address does not come and go with it.
    pub(super) ports: BTreeSet<u16>,
    pub(super) address: Option<IpAddr>,
}

/// Each Gateway's, by its index and its port.
type Ports = BTreeMap<(usize, u16), Port>;

impl Translator {
    pub(crate) fn new() -> Result<Self, SetupError> {
        Ok(Self { kept: Kept::new()?, routes: Memo::default(), open: BTreeMap::new() })
    }

    /// No object can make this fail: what is wrong with one goes into its status.
    pub(super) fn translate(&mut self, input: Input<'_>, snapshot: &mut Snapshot) -> Wishes {
        let Input { objects, args, .. } = input;
        let controller = &args.gateway.gateway_controller_name;
        let plan = &Plan::new(objects, controller);
        let mut resolver = Resolver::new(input, plan, &mut self.kept);
        let secure = |listener: &plan::Listener<'_>| {
            Security::of(listener, &plan.gateways[listener.gateway], &mut resolver)
        };
        let security: &Vec<_> = &plan.listeners.iter().map(secure).collect();
        let routes = routes(&mut self.routes, plan, &mut resolver);
        let (ports, attached) = gather(plan, security, &routes, objects.revision);

        let (mut statuses, mut fronts, mut ours) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (key, class) in
            objects.classes.iter().filter(|(_, class)| class.spec.controller_name == *controller)
        {
            statuses.push((
                (Kind::Class, key.clone()),
                Wish::new(class, &status::of_class(&class.spec, &args.gateway)),
            ));
        }
        for (index, gateway) in plan.gateways.iter().enumerate() {
            let name = front_name(gateway.key, input);
            let (front, identity_fault) = (objects.fronts.get(&name), resolver.identities[index].1.as_ref());
            let findings = Findings { plan, gateway, front, security, attached: &attached, identity_fault };
            statuses.push((
                (Kind::Gateway, gateway.key.clone()),
                Wish::new(gateway.object, &findings.of_gateway()),
            ));
            for set in &gateway.sets {
                statuses.push((
                    (Kind::ListenerSet, set.key.clone()),
                    Wish::new(set.object, &findings.of_set(set)),
                ));
            }
            let wish = FrontWish {
                key: gateway.key.clone(),
                gateway: Rc::clone(gateway.object),
                class_uid: gateway.class.uid.clone(),
                ports: ports.range((index, 0)..=(index, u16::MAX)).map(|((_, port), _)| *port).collect(),
                address: gateway.addresses.first().copied(),
            };
            fronts.insert(name, wish);
            ours.push(front);
        }
        statuses.extend(resolver.policies.wishes(plan));
        statuses.extend(routes.into_iter().map(|(id, route)| (id, route.wish.clone())));
        let report = resolver.report;

        let contested = objects.contested_ports();
        let ports = ports.into_iter().filter_map(|((gateway, port), contents)| {
            let name = format!("{}:{port}", plan.gateways[gateway].key);
            Some((*ours[gateway]?.ports.get(&port).filter(|ours| !contested.contains(ours))?, name, contents))
        });
        self.listen(ports, plan, args, snapshot);
        self.account(snapshot);
        self.kept.sweep();
        self.routes.sweep();
        Wishes { statuses, fronts, revision: objects.revision, report }
    }

    fn listen(
        &mut self,
        ports: impl Iterator<Item = (u16, String, Port)>,
        plan: &Plan<'_>,
        args: &Args,
        snapshot: &mut Snapshot,
    ) {
        let mut before = std::mem::take(&mut self.open);
        let mut taken: HashSet<_> =
            snapshot.listeners.iter().filter_map(|listener| listener.address.port()).collect();
        for (ours, name, port) in ports.filter(|(ours, ..)| taken.insert(*ours)) {
            let listener = match before.get(&ours) {
                Some((old, listener)) if *old == port => Ok(Arc::clone(listener)),
                _ => port.build(name, args.listen.with_port(ours), plan, args).map(Arc::new),
            };
            if let Ok(listener) =
                listener.inspect_err(|error| tracing::error!(%error, "cannot set up a Gateway's port"))
            {
                snapshot.listeners.push(Arc::clone(&listener));
                self.open.insert(ours, (port, listener));
                before.remove(&ours);
            }
        }
        snapshot.listeners.extend(before.values().map(|(_, old)| Arc::new(ports::closed(old))));
    }

    /// For metrics, in which a Service or a Secret that an Ingress uses too must appear once.
    fn account(&self, Snapshot { upstreams, certificates, dates, .. }: &mut Snapshot) {
        let names: HashSet<_> = upstreams.iter().map(|upstream| &upstream.spec.name).collect();
        let mut new = self.kept.backends.in_use();
        new.retain(|upstream| !names.contains(&upstream.spec.name));
        upstreams.append(&mut new);
        let origins: HashSet<_> = certificates.iter().map(|certificate| &certificate.origin).collect();
        let mut new = self.kept.credentials.in_use();
        new.retain(|certificate| !origins.contains(&certificate.origin));
        certificates.append(&mut new);
        dates.extend(self.kept.authorities.in_use().flat_map(|policy| policy.dates.iter().cloned()));
    }
}

/// Oldest first. Ages are whole seconds, so the name breaks a tie, the same way on every replica.
fn routes(
    memo: &mut Memo<*const (), Rc<Translated>>,
    plan: &Plan<'_>,
    resolver: &mut Resolver<'_>,
) -> Vec<(Id, Rc<Translated>)> {
    let mut routes = Vec::new();
    for (kind, table) in &resolver.input.objects.routes {
        for (key, object) in table {
            let id = (*kind, key);
            let route = memo.get_or_make(Rc::as_ptr(object).cast(), || {
                Translated::new(id, object, None, plan, resolver).into()
            });
            if !route.is_current(resolver) {
                *route = Translated::new(id, object, route.matchers.clone(), plan, resolver).into();
            }
            routes.push(((*kind, key.clone()), Rc::clone(route)));
        }
    }
    routes.sort_by_cached_key(|(_, route)| route.object.created);
    routes
}

/// Also returns how many routes each listener has.
fn gather(
    plan: &Plan<'_>,
    security: &[Security],
    routes: &[(Id, Rc<Translated>)],
    revision: u64,
) -> (Ports, Vec<usize>) {
    let (mut ports, mut attached) = (Ports::new(), vec![0; plan.listeners.len()]);
    let place = |index: usize| {
        let listener = &plan.listeners[index];
        let is_served =
            listener.usable_protocol().is_some() && plan.gateways[listener.gateway].refusal.is_none();
        is_served.then_some((listener.gateway, listener.spec.port))
    };
    for (index, security) in security.iter().enumerate() {
        if let Some(place) = place(index) {
            ports
                .entry(place)
                .or_insert(Port { revision, ..Port::default() })
                .listeners
                .push((index, security.clone()));
        }
    }
    for (index, listener) in plan.listeners.iter().enumerate().filter(|(index, _)| place(*index).is_none()) {
        ports.entry((listener.gateway, listener.spec.port)).and_modify(|port| port.unusable.push(index));
    }
    for (_, route) in routes {
        for (placement, (attachment, _)) in route.placements.iter().enumerate() {
            attached[attachment.listener] += usize::from(attachment.counts);
            if let Some(port) = place(attachment.listener).and_then(|place| ports.get_mut(&place)) {
                port.routes.push((Same(Rc::clone(route)), placement));
            }
        }
    }
    (ports, attached)
}

/// The hash is too long for anyone to find another Gateway's name that gives it.
fn front_name(gateway: &Key, input: Input<'_>) -> Key {
    let hash = openssl::sha::sha256(format!("{} {gateway}", input.args.lease).as_bytes());
    let hash = hash.iter().take(8).fold(0, |all, byte| all << 8 | u64::from(*byte));
    let stem = gateway.name.get(..LONGEST_STEM).unwrap_or(&gateway.name).replace('.', "-");
    Key::new(input.own_namespace, &format!("gateway-{stem}-{hash:016x}"))
}
