//! What `/status` says. No secret gets here: it takes nothing from settings but names and addresses.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use qat_crypto::{Backend, Engine};
use serde_json::{Value, json};

use super::Status;
use crate::publisher::LAST_RELOAD;
use crate::snapshot::{Listener, Service, Snapshot};
use crate::tls::{Dated, DatedKind, date, unix_now};

pub(super) fn report(status: &Status, engine: &Engine) -> Value {
    let (snapshot, bound) = (status.snapshot.load_full(), status.bound.load());
    let listeners =
        snapshot.listeners.iter().map(|it| listener(it, bound.get(&it.name).map(ToString::to_string)));
    let dates = |of_authorities| {
        let wanted = snapshot.dates.iter().filter(|it| (it.kind == DatedKind::Authority) == of_authorities);
        let distinct: BTreeMap<_, _> = wanted.map(|it| ((&it.origin, &it.name, it.valid.end), it)).collect();
        Value::from_iter(distinct.into_values().map(dated))
    };
    let backends = Backend::ALL.iter().map(|backend| {
        let status = engine.status(*backend);
        json!({ "name": backend.name(), "available": status.is_ok(), "detail": status.unwrap_or_else(|why| why) })
    });
    let devices = engine.devices().into_iter().map(|it| {
        json!({
            "device": it.device, "numa_node": it.numa_node, "up": it.is_up, "in_flight": it.in_flight,
            "answers": it.answers, "timeouts": it.timeouts, "wrong_results": it.wrong_results,
        })
    });
    let reload = LAST_RELOAD.load_full();
    let bad =
        snapshot.bad_certificates.iter().map(|(source, error)| json!({ "source": source, "error": error }));
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "time": time(unix_now()),
        "state": status.why_not_ready().unwrap_or("ready"),
        "last_reload": reload.map(|it| json!({ "time": time(it.time), "successful": it.error.is_none(), "error": it.error })),
        "listeners": Value::from_iter(listeners),
        "certificates": certificates(&snapshot),
        "unloaded_certificates": Value::from_iter(bad),
        "acme": acme(&snapshot),
        "spiffe": spiffe(&snapshot),
        "authorities": dates(true),
        "crls": dates(false),
        "upstreams": upstreams(&snapshot),
        "backends": Value::from_iter(backends),
        "devices": Value::from_iter(devices),
    })
}

impl Status {
    pub(super) fn why_not_ready(&self) -> Option<&'static str> {
        let lacks_identity =
            self.snapshot.load().supplies.workload.as_ref().is_some_and(|it| it.state().svid.is_none());
        match (self.stopping.load(Ordering::Acquire), self.loaded.load(Ordering::Acquire)) {
            (true, _) => Some("stopping"),
            (_, false) => Some("starting"),
            _ => lacks_identity.then_some("no SPIFFE identity"),
        }
    }
}

/// `address` is `None` if it is not listening.
fn listener(listener: &Listener, address: Option<String>) -> Value {
    json!({
        "name": listener.name,
        "listening": address.is_some(),
        "address": address.unwrap_or_else(|| listener.address.to_string()),
        "mode": if matches!(listener.service, Service::Tcp(_)) { "tcp" } else { "http" },
        "tls": listener.tls.is_some(),
        "client_certificates": listener.tls.as_ref().is_some_and(|tls| tls.checks_clients()),
    })
}

fn certificates(snapshot: &Snapshot) -> Value {
    let mut users = HashMap::<_, BTreeSet<_>>::new();
    for listener in &snapshot.listeners {
        for identity in listener.tls.iter().flat_map(|tls| tls.certificates()) {
            users.entry(Arc::as_ptr(identity)).or_default().insert(&listener.name);
        }
    }
    Value::from_iter(snapshot.certificates.iter().map(|identity| {
        let serial = identity.leaf().serial_number().to_bn().and_then(|serial| serial.to_hex_str());
        json!({
            "source": identity.origin,
            "names": identity.all_names(),
            "issuer": identity.issuer(),
            "serial": serial.ok().map(|serial| serial.to_string()),
            "key": identity.key_description(),
            "not_before": time(identity.not_before),
            "not_after": time(identity.not_after),
            "expired": identity.not_after < unix_now(),
            "ocsp_stapled": identity.is_stapled(),
            "listeners": users.remove(&Arc::as_ptr(identity)).unwrap_or_default(),
        })
    }))
}

fn acme(snapshot: &Snapshot) -> Value {
    Value::from_iter(snapshot.supplies.acme.iter().map(|wish| {
        let (managed, progress) = (&wish.certificate, wish.certificate.progress().clone());
        json!({
            "name": managed.name,
            "directory": managed.directory.split('?').next(),
            "has_certificate": managed.identity().is_some(),
            "next_order": progress.next_order.map(time),
            "failures": progress.failures,
            "error": progress.error,
        })
    }))
}

fn spiffe(snapshot: &Snapshot) -> Option<Value> {
    let workload = snapshot.supplies.workload.as_ref()?;
    let state = workload.state();
    Some(json!({
        "agent": workload.agent.to_string(),
        "connected": state.is_connected,
        "id": state.svid.as_ref().map(|svid| &svid.id),
        "trust_domains": Vec::from_iter(state.svid.iter().flat_map(|svid| svid.bundles.keys())),
        "error": state.error,
    }))
}

fn dated(dated: &Dated) -> Value {
    let (start, end) = (time(dated.valid.start), (dated.valid.end < i64::MAX).then(|| time(dated.valid.end)));
    let (source, name, expired) = (&dated.origin, &dated.name, dated.valid.end < unix_now());
    match dated.kind {
        DatedKind::Authority => {
            json!({ "source": source, "subject": name, "not_before": start, "not_after": end, "expired": expired })
        }
        kind => json!({
            "source": source, "issuer": name, "delta": kind == DatedKind::DeltaCrl,
            "this_update": start, "next_update": end, "expired": expired,
        }),
    }
}

/// One entry for each address, and one without an address for an upstream that has none.
fn upstreams(snapshot: &Snapshot) -> Value {
    let mut entries = Vec::new();
    for upstream in &snapshot.upstreams {
        let spec = &upstream.spec;
        entries.extend(
            upstream
                .endpoints
                .is_empty()
                .then(|| json!({ "name": spec.name, "address": null, "healthy": false })),
        );
        entries.extend(upstream.endpoints.iter().enumerate().map(|(index, endpoint)| {
            json!({
                "name": spec.name, "address": endpoint.address.to_string(), "healthy": endpoint.is_healthy(),
                "checked": spec.health_check.is_some(), "backup": index >= spec.addresses.len(),
                "active": endpoint.active(), "connect_failures": endpoint.failures(),
            })
        }));
    }
    entries.into()
}

fn time(seconds: i64) -> String {
    date(seconds).to_string()
}
