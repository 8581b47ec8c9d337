//! The QAT virtual functions, one by one.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use qat_crypto::{DeviceStats, Engine};

use super::{Output, flag};

pub(super) fn devices(engine: &Engine, out: &mut Output<'_>) -> fmt::Result {
    let devices = engine.devices();
    let nodes: Vec<_> = devices.iter().map(|device| device.numa_node.to_string()).collect();
    let labelled =
        || devices.iter().zip(&nodes).map(|(it, node)| ([("device", &*it.device), ("node", &**node)], it));
    let counts = |count: fn(&DeviceStats) -> u64| {
        labelled().map(move |(labels, it)| (labels, ConstCounter::new(count(it))))
    };

    out.gauge(
        "qat_device_expected",
        "1 if work should be going to a QAT device",
        engine.expects_device().into(),
    )?;
    let down = devices.iter().filter(|device| !device.is_up).count();
    out.gauge("qat_devices_down", "Virtual functions that are not being given work", down as u64)?;
    out.gauge("qat_pinned_bytes", "Memory pinned for requests", engine.pinned_bytes())?;
    let up = labelled().map(|(labels, device)| (labels, flag(device.is_up)));
    out.family("qat_device_up", "1 while the virtual function is being given work", up)?;
    let in_flight = labelled().map(|(labels, device)| (labels, ConstGauge::new(device.in_flight as i64)));
    out.family("qat_device_in_flight", "Requests that the virtual function holds", in_flight)?;
    out.family("qat_device_answers", "Requests answered in time", counts(|it| it.answers))?;
    out.family("qat_device_timeouts", "Requests that missed their deadline", counts(|it| it.timeouts))?;
    out.family("qat_device_wrong_results", "Answers that failed their check", counts(|it| it.wrong_results))
}
