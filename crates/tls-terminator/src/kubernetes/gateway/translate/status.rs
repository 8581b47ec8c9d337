//! The status of a GatewayClass, a Gateway and a ListenerSet.

use std::net::IpAddr;
use std::ops::Range;

use serde_json::{Value, json};

use super::condition::{Fault, condition, stating};
use super::plan::{self, Gateway, Plan, Set};
use super::secure::Security;
use crate::kubernetes::gateway::Args;
use crate::kubernetes::gateway::objects::gateway::Class;
use crate::kubernetes::gateway::objects::{Front, GROUP};

/// In the order that the CRD asks for. `scripts/conformance.sh` runs the suite's tests of each.
const FEATURES: &str = "BackendTLSPolicy BackendTLSPolicySANValidation GRPCRoute GRPCRouteNamedRouteRule Gateway \
    GatewayAddressEmpty GatewayBackendClientCertificate GatewayFrontendClientCertificateValidation \
    GatewayFrontendClientCertificateValidationInsecureFallback GatewayHTTPListenerIsolation \
    GatewayHTTPSListenerDetectMisdirectedRequests GatewayInfrastructure GatewayPort8080 GatewayStaticAddresses HTTPRoute \
    HTTPRoute303RedirectStatusCode HTTPRoute307RedirectStatusCode HTTPRoute308RedirectStatusCode \
    HTTPRouteBackendProtocolH2C HTTPRouteBackendProtocolWebSocket HTTPRouteBackendRequestHeaderModification \
    HTTPRouteBackendTimeout HTTPRouteCORS HTTPRouteDestinationPortMatching HTTPRouteHostRewrite HTTPRouteMethodMatching \
    HTTPRouteNamedRouteRule HTTPRouteParentRefPort HTTPRoutePathRedirect HTTPRoutePathRewrite HTTPRoutePortRedirect \
    HTTPRouteQueryParamMatching HTTPRouteRequestMirror HTTPRouteRequestMultipleMirrors HTTPRouteRequestPercentageMirror \
    HTTPRouteRequestTimeout HTTPRouteResponseHeaderModification HTTPRouteSchemeRedirect ListenerSet ReferenceGrant \
    TLSRoute TLSRouteModeMixed TLSRouteModeTerminate";
const MOST_ADDRESSES: usize = 16;

/// What one translation found out about one Gateway.
pub(super) struct Findings<'a> {
    pub(super) plan: &'a Plan<'a>,
    pub(super) gateway: &'a Gateway<'a>,
    pub(super) front: Option<&'a Front>,
    /// These two are for each listener of the plan.
    pub(super) security: &'a [Security],
    pub(super) attached: &'a [usize],
    pub(super) identity_fault: Option<&'a Fault>,
}

pub(super) fn of_class(class: &Class, args: &Args) -> Value {
    let is_offered = |feature: &&str| match *feature {
        "GatewayInfrastructure" => args.gateway_aliases,
        "GatewayStaticAddresses" => args.gateway_service_type == "LoadBalancer",
        _ => true,
    };
    let features: Vec<_> =
        FEATURES.split(' ').filter(is_offered).map(|name| json!({ "name": name })).collect();
    let refusal = class.parameters_ref.as_ref().map(|_| plan::no_parameters());
    json!({ "conditions": [condition("Accepted", refusal.as_ref())], "supportedFeatures": features })
}

impl Findings<'_> {
    pub(super) fn of_gateway(&self) -> Value {
        let Gateway { refusal, own_listeners, all_listeners, sets, object, .. } = self.gateway;
        let is_valid = refusal.is_none() && self.any_serves(all_listeners);
        let accepted = match (refusal, self.invalid(own_listeners)) {
            (None, Some(fault)) => stating("Accepted", is_valid, fault.reason, &fault.message),
            _ => condition("Accepted", refusal.as_ref()),
        };
        let invalid = (!is_valid).then(|| Fault::new("Invalid", "the Gateway is not accepted"));
        let unresolved = own_listeners.clone().find(|index| self.unresolved(*index).is_some()).map(|index| {
            let name = &self.plan.listeners[index].spec.name;
            Fault::new("ListenersNotResolved", format!("see the listener {name}"))
        });
        let mut conditions = vec![
            accepted,
            condition("Programmed", invalid.or_else(|| self.address_fault()).as_ref()),
            condition("ResolvedRefs", self.identity_fault.or(unresolved.as_ref())),
        ];
        let frontend = &object.spec.tls.frontend;
        let validations = frontend.per_port.iter().map(|port| &port.tls).chain([&frontend.default]);
        if validations.flat_map(|it| &it.validation).any(|it| it.lets_anyone_in()) {
            let message = "clients without a valid certificate are let in";
            conditions.push(stating("InsecureFrontendValidationMode", true, "ConfigurationChanged", message));
        }
        let address = |value: &String| json!({ "type": if value.parse::<IpAddr>().is_ok() { "IPAddress" } else { "Hostname" }, "value": value });
        json!({
            "conditions": conditions,
            "addresses": self.addresses().iter().take(MOST_ADDRESSES).map(address).collect::<Value>(),
            "listeners": self.listeners(own_listeners),
            "attachedListenerSets": sets.iter().filter(|set| self.set_fault(set).is_none()).count(),
        })
    }

    pub(super) fn of_set(&self, set: &Set<'_>) -> Value {
        let (fault, listeners) = (self.set_fault(set), set.listeners.clone().unwrap_or_default());
        let accepted = match self.invalid(&listeners) {
            Some(partly) if fault.is_none() => stating("Accepted", true, partly.reason, &partly.message),
            _ => condition("Accepted", fault.as_ref()),
        };
        let waiting = self.address_fault().map(|fault| Fault::new("Pending", fault.message));
        json!({ "conditions": [accepted, condition("Programmed", fault.or(waiting).as_ref())], "listeners": self.listeners(&listeners) })
    }

    fn set_fault(&self, set: &Set<'_>) -> Option<Fault> {
        match &set.listeners {
            None => {
                Some(Fault::new("NotAllowed", "the Gateway's allowedListeners does not take this namespace"))
            }
            Some(_) if self.gateway.refusal.is_some() => {
                Some(Fault::new("ParentNotAccepted", "see the Gateway"))
            }
            Some(listeners) => self.invalid(listeners).filter(|_| !self.any_serves(listeners)),
        }
    }

    fn addresses(&self) -> &[String] {
        self.front.map_or(&[], |front| &front.addresses)
    }

    fn address_fault(&self) -> Option<Fault> {
        let has = |wanted: &IpAddr| self.addresses().iter().any(|address| address.parse() == Ok(*wanted));
        match (&self.gateway.addresses[..], self.front) {
            ([_, _, ..], _) => Some(Fault::new("AddressNotUsable", "only one address can be asked for")),
            (_, None) => Some(Fault::new(
                "Pending",
                "its Service is not there yet; the controller's log says if it cannot be made",
            )),
            ([wanted], _) if !has(wanted) => Some(Fault::new(
                "AddressNotAssigned",
                format!("the load balancer has not given {wanted} to its Service"),
            )),
            _ if self.addresses().is_empty() => Some(Fault::new(
                "AddressNotAssigned",
                "no load balancer has given its Service an address yet",
            )),
            _ => None,
        }
    }

    fn serves(&self, index: usize) -> bool {
        self.security[index].can_serve(&self.plan.listeners[index])
    }

    fn any_serves(&self, listeners: &Range<usize>) -> bool {
        listeners.clone().any(|index| self.serves(index))
    }

    fn invalid(&self, listeners: &Range<usize>) -> Option<Fault> {
        let invalid = listeners.clone().filter(|index| !self.serves(*index));
        let names: Vec<_> = invalid.map(|index| &*self.plan.listeners[index].spec.name).collect();
        (!names.is_empty())
            .then(|| Fault::new("ListenersNotValid", format!("not served: {}", names.join(", "))))
    }

    fn unresolved(&self, index: usize) -> Option<&Fault> {
        self.security[index].unresolved.as_ref().or(self.plan.listeners[index].unknown_kind.as_ref())
    }

    fn listeners(&self, listeners: &Range<usize>) -> Value {
        listeners.clone().map(|index| self.listener(index)).collect()
    }

    fn listener(&self, index: usize) -> Value {
        let listener = &self.plan.listeners[index];
        let unsupported = Fault::new("UnsupportedProtocol", "the protocols are HTTP, HTTPS and TLS");
        let refusal = listener.conflict.clone().or(listener.protocol.is_none().then_some(unsupported));
        let refusal = refusal.or(self.security[index].refusal.clone());
        let unprogrammed = if !self.serves(index) || self.gateway.refusal.is_some() {
            listener.conflict.clone().or(Some(Fault::new("Invalid", "see the other conditions")))
        } else {
            let is_open = self.front.is_some_and(|front| front.ports.contains_key(&listener.spec.port));
            (!is_open).then(|| Fault::new("Pending", "the Gateway's Service does not have this port yet"))
        };
        let conflicted = match listener.conflict.as_ref().filter(|fault| fault.reason != "PortUnavailable") {
            Some(fault) => stating("Conflicted", true, fault.reason, &fault.message),
            None => stating("Conflicted", false, "NoConflicts", ""),
        };
        json!({
            "name": listener.spec.name,
            "supportedKinds": listener.kinds.iter().map(|kind| json!({ "group": GROUP, "kind": kind.name() })).collect::<Value>(),
            "attachedRoutes": self.attached[index],
            "conditions": [
                condition("Accepted", refusal.as_ref()),
                condition("Programmed", unprogrammed.as_ref()),
                condition("ResolvedRefs", self.unresolved(index)),
                conflicted,
            ],
        })
    }
}
