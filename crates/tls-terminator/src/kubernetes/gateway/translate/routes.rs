//! One HTTPRoute, GRPCRoute or TLSRoute, translated: what each of its listeners serves for it, and its status.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};

use super::attach::{Attachment, attach};
use super::condition::{Fault, Wish, condition, stating};
use super::filters::{self, Entrance};
use super::matches::{self, Matcher, Matchers};
use super::permission;
use super::plan::{Plan, Protocol};
use super::resolve::{Resolved, Resolver, Use};
use crate::kubernetes::cluster::Key;
use crate::kubernetes::gateway::objects::gateway::Reference;
use crate::kubernetes::gateway::objects::route::{self as spec, BackendRef, Rule};
use crate::kubernetes::gateway::objects::{Kind, Object};
use crate::route::{self, Action, Backend, Filter, Route};
use crate::upstream::{Share, Upstream};

/// A gRPC stream may be silent for long, and its client sets its own deadline.
const GRPC_SILENCE: Duration = Duration::from_secs(3600);

pub(super) struct Translated {
    pub(super) object: Rc<Object<spec::Route>>,
    pub(super) placements: Box<[(Attachment, Served)]>,
    pub(super) wish: Rc<Wish>,
    /// Kept from one translation to the next, since patterns are slow to compile.
    pub(super) matchers: Option<Matchers>,
    revision: u64,
    uses: Box<[(Use, Resolved)]>,
}

#[derive(Clone)]
pub(super) enum Served {
    Requests(Arc<route::Index>),
    Connections(Arc<Upstream>),
}

/// Translates a route for one port of one Gateway.
struct Builder<'a, 'r> {
    resolver: &'a mut Resolver<'r>,
    uses: &'a mut Vec<(Use, Resolved)>,
    id: (Kind, &'a Key),
    /// `None` if it is attached nowhere, and only its references are of interest.
    place: Option<(usize, Entrance)>,
    unresolved: Option<Fault>,
    /// By the number of the rule.
    unsupported: BTreeMap<usize, String>,
}

impl Translated {
    pub(super) fn is_current(&self, resolver: &mut Resolver<'_>) -> bool {
        self.revision == resolver.input.objects.revision
            && self.uses.iter().all(|(wanted, found)| resolver.backend(wanted) == found)
    }

    pub(super) fn new(
        id: (Kind, &Key),
        object: &Rc<Object<spec::Route>>,
        matchers: Option<Matchers>,
        plan: &Plan<'_>,
        resolver: &mut Resolver<'_>,
    ) -> Self {
        let (objects, route) = (resolver.input.objects, &object.spec);
        let parents = route
            .parent_refs
            .iter()
            .filter_map(|parent| Some((parent, attach((plan, objects), id, route, parent)?)));
        let parents: Vec<_> = parents.collect();
        // So a namespace that no listener admits cannot make us compile anything.
        let is_attached = parents.iter().any(|(_, attachments)| attachments.is_ok());
        let matchers = matchers.or_else(|| is_attached.then(|| matches::of(&route.rules)));
        let of_rule = |index: usize| matchers.as_ref().map_or(&[][..], |all| &all[index]);
        let rules: Vec<_> =
            route.rules.iter().enumerate().map(|(index, rule)| (rule, of_rule(index))).collect();
        let (mut uses, mut placements, mut statuses) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (parent, attachments) in parents {
            let (uses, unsupported) = (&mut uses, BTreeMap::new());
            let mut builder = Builder { resolver, uses, id, place: None, unresolved: None, unsupported };
            let refusal = attachments.as_ref().err().cloned();
            if refusal.is_some() {
                builder.build(&rules, false);
            }
            let mut built = HashMap::new();
            for mut attachment in attachments.unwrap_or_default() {
                let listener = &plan.listeners[attachment.listener];
                let entrance =
                    Entrance { port: listener.spec.port, is_tls: listener.protocol != Some(Protocol::Http) };
                let terminates = listener.protocol == Some(Protocol::Terminate);
                builder.place = Some((listener.gateway, entrance));
                let served = built
                    .entry((entrance.port, listener.protocol))
                    .or_insert_with(|| builder.build(&rules, terminates));
                attachment.counts = rules.is_empty() || builder.unsupported.len() < rules.len();
                placements.insert(attachment.listener, (attachment, served.clone()));
            }
            statuses.push(builder.status(parent, refusal, rules.len()));
        }
        Self {
            object: Rc::clone(object),
            placements: placements.into_values().collect(),
            wish: Wish::new(object, &json!({ "parents": statuses })),
            matchers,
            revision: objects.revision,
            uses: uses.into(),
        }
    }
}

impl Builder<'_, '_> {
    fn build(&mut self, rules: &[(&Rule, &[Matcher])], terminates: bool) -> Served {
        let name = format!("{}/{}", self.id.0.name(), self.id.1);
        if self.id.0 == Kind::TlsRoute {
            let backends = rules.iter().flat_map(|(rule, _)| &rule.backend_refs);
            let shares = backends.map(|backend| (backend.weight(), self.relay(&backend.target, terminates)));
            return Served::Connections(Upstream::split(name, shares.collect()));
        }
        let mut served = Vec::new();
        for (number, (rule, matchers)) in (1..).zip(rules) {
            let route = self.route(&name, rule);
            for Matcher { path, conditions, fault, .. } in *matchers {
                let mut route = fault.clone().map_or_else(|| route.clone(), Err).unwrap_or_else(|fault| {
                    self.unsupported.entry(number).or_insert(fault);
                    Route::new(&name, self.failure())
                });
                route.conditions = conditions.clone();
                served.push((path.clone(), Arc::new(route)));
            }
        }
        Served::Requests(Arc::new(served.into_iter().collect()))
    }

    /// gRPC's clients read 503 as UNAVAILABLE.
    fn failure(&self) -> Action {
        let is_grpc = self.id.0 == Kind::GrpcRoute;
        Action::Respond(if is_grpc {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        })
    }

    fn route(&mut self, name: &str, rule: &Rule) -> Result<Route, String> {
        let mut route = Route::new(name, Action::Proxy(Vec::new()));
        if self.id.0 == Kind::GrpcRoute {
            route.read_timeout = GRPC_SILENCE;
        }
        let backends: Vec<_> =
            rule.backend_refs.iter().map(|spec| (spec, self.backend(&spec.target))).collect();
        filters::set_timeouts(rule, &mut route)?;
        self.add_filters(&rule.filters, rule, &mut route)?;
        if !matches!(route.action, Action::Proxy(_)) {
            return Ok(route);
        }
        let backends: Vec<_> = backends.into_iter().filter(|(spec, _)| spec.weight() > 0).collect();
        let plain = |(spec, backend): &(&BackendRef, Option<Backend>)| {
            Some(Backend { weight: spec.weight(), ..backend.clone().filter(|_| spec.filters.is_empty())? })
        };
        if let Some(all) = backends.iter().map(plain).collect::<Option<Vec<_>>>() {
            route.action = if all.is_empty() { self.failure() } else { Action::Proxy(all) };
            return Ok(route);
        }
        let mut shares = Vec::new();
        for (spec, backend) in backends {
            let mut share = route.clone();
            share.action = backend.map_or_else(|| self.failure(), |backend| Action::Proxy(vec![backend]));
            self.add_filters(&spec.filters, rule, &mut share)?;
            shares.push((spec.weight(), Arc::new(share)));
        }
        Ok(Route { shares, ..Route::new(name, self.failure()) })
    }

    fn add_filters(&mut self, specs: &[spec::Filter], rule: &Rule, route: &mut Route) -> Result<(), String> {
        let mut is_broken = false;
        for spec in specs {
            let made = match &*spec.r#type {
                "RequestHeaderModifier" => {
                    vec![Filter::RequestHeaders(filters::header_edits(&spec.request_header_modifier)?)]
                }
                "ResponseHeaderModifier" => {
                    vec![Filter::ResponseHeaders(filters::header_edits(&spec.response_header_modifier)?)]
                }
                "URLRewrite" => filters::rewrite(&spec.url_rewrite, rule)?,
                "CORS" => vec![filters::cors(&spec.cors)],
                "RequestMirror" => {
                    let backend = self.backend(&spec.request_mirror.backend_ref);
                    Vec::from_iter(backend.map(|backend| filters::mirror(&spec.request_mirror, backend)))
                }
                "RequestRedirect" => {
                    let entrance = self.place.map_or(Entrance { port: 80, is_tls: false }, |place| place.1);
                    filters::redirect(&spec.request_redirect, rule, entrance, route)?;
                    continue;
                }
                // It may be a guard, so its requests must not pass without it.
                "ExtensionRef" => {
                    self.unresolved
                        .get_or_insert(Fault::new("InvalidKind", "this controller has no extension filters"));
                    is_broken = true;
                    continue;
                }
                other => return Err(format!("the filter {other} is not supported")),
            };
            route.filters.extend(made);
        }
        if is_broken {
            route.action = self.failure();
        }
        Ok(())
    }

    fn backend(&mut self, to: &Reference) -> Option<Backend> {
        let found = self.resolve(to)?;
        let is_http2 = found.is_http2 || self.id.0 == Kind::GrpcRoute;
        Some(Backend {
            protocol: if is_http2 { route::Protocol::Http2 } else { route::Protocol::Http1 },
            tls: self.keep_fault(found.tls)?.map(|tls| tls.0),
            ..Backend::new(found.upstream.0)
        })
    }

    /// One that cannot be used gets an upstream without addresses, which resets its share of the connections.
    fn relay(&mut self, to: &Reference, terminates: bool) -> Share {
        let share = self.resolve(to).and_then(|found| {
            let tls = if terminates { self.keep_fault(found.tls)? } else { None };
            Some((found.upstream.0, tls.map(|tls| tls.0)))
        });
        share.unwrap_or_else(|| (Upstream::nowhere(), None))
    }

    fn resolve(&mut self, to: &Reference) -> Option<super::resolve::Found> {
        let service = match to.is("", "Service") {
            true => permission::reach(self.resolver.input.objects, self.id, to),
            false => Err(Fault::new("InvalidKind", format!("the backend {} is not a Service", to.name))),
        };
        let gateway = self.place.map(|(gateway, _)| gateway);
        let wanted = Use { gateway, service: self.keep_fault(service)?, port: to.port.unwrap_or_default() };
        let found = self.resolver.backend(&wanted).clone();
        if !self.uses.iter().any(|(other, _)| *other == wanted) {
            self.uses.push((wanted, found.clone()));
        }
        self.keep_fault(found)
    }

    fn keep_fault<T>(&mut self, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| self.unresolved.get_or_insert(fault)).ok()
    }

    fn status(&self, parent: &Reference, refusal: Option<Fault>, rules: usize) -> Value {
        let dropped: Vec<_> = self
            .unsupported
            .iter()
            .map(|(number, fault)| format!("Dropped Rule {number}: {fault}"))
            .collect();
        let unsupported = (!dropped.is_empty()).then(|| Fault::new("UnsupportedValue", dropped.join("; ")));
        let refusal = refusal.or(unsupported.clone().filter(|_| dropped.len() == rules));
        let mut conditions = vec![
            condition("Accepted", refusal.as_ref()),
            condition("ResolvedRefs", self.unresolved.as_ref()),
        ];
        if let Some(fault) = unsupported.filter(|_| refusal.is_none()) {
            conditions.push(stating("PartiallyInvalid", true, fault.reason, &fault.message));
        }
        json!({ "parentRef": parent, "conditions": conditions })
    }
}
