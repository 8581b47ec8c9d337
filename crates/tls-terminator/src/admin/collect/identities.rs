//! Certificates by name, and how their suppliers are doing.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::{Output, flag};
use crate::snapshot::{Snapshot, Supplies};

pub(super) fn certificates(snapshot: &Snapshot, out: &mut Output<'_>) -> fmt::Result {
    // Maps, since a file or a name may be listed twice, and a series may not.
    let by_origin: BTreeMap<_, _> = snapshot.certificates.iter().map(|it| (&*it.origin, it)).collect();
    out.family(
        "certificate_expiry_timestamp_seconds",
        "When each certificate expires",
        by_origin.iter().map(|(origin, it)| ([("certificate", *origin)], ConstGauge::new(it.not_after))),
    )?;
    out.family(
        "certificate_start_timestamp_seconds",
        "When each certificate became valid",
        by_origin.iter().map(|(origin, it)| ([("certificate", *origin)], ConstGauge::new(it.not_before))),
    )?;
    let mut by_name = BTreeMap::new();
    for (origin, identity) in by_origin {
        by_name.extend(identity.all_names().into_iter().map(|name| ((name, origin), identity.not_after)));
    }
    out.family(
        "certificate_name_expiry_timestamp_seconds",
        "When each certificate expires, for each name in it",
        by_name.iter().map(|((name, origin), time)| {
            ([("name", &**name), ("certificate", origin)], ConstGauge::new(*time))
        }),
    )
}

pub(super) fn supplies(supplies: &Supplies, out: &mut Output<'_>) -> fmt::Result {
    let managed =
        || supplies.acme.iter().map(|wish| ([("name", &*wish.certificate.name)], &wish.certificate));
    out.family(
        "acme_certificate_missing",
        "1 while the name has no certificate",
        managed().map(|(labels, it)| (labels, flag(it.identity().is_none()))),
    )?;
    out.family(
        "acme_failures",
        "Failed attempts in a row to get the name's certificate",
        managed().map(|(labels, it)| (labels, ConstGauge::new(i64::from(it.progress().failures)))),
    )?;
    out.family(
        "acme_next_order_timestamp_seconds",
        "When the name's next certificate is to be ordered",
        managed().filter_map(|(labels, it)| Some((labels, ConstGauge::new(it.progress().next_order?)))),
    )?;
    out.family(
        "acme_orders",
        "Attempts by this process to get the name's certificate, by result",
        managed().flat_map(|([name], it)| {
            let progress = it.progress();
            let counts = [("success", progress.issued), ("failure", progress.failed)];
            counts.map(|(result, count)| ([name, ("result", result)], ConstCounter::new(count)))
        }),
    )?;
    let Some(state) = supplies.workload.as_ref().map(|workload| workload.state()) else { return Ok(()) };
    out.gauge("spiffe_agent_connected", "1 while the SPIFFE agent answers", state.is_connected.into())?;
    out.gauge(
        "spiffe_identity_missing",
        "1 while there is no SPIFFE identity to use",
        state.svid.is_none().into(),
    )
}
