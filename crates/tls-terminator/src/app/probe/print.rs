//! The findings as text and as JSON.

use std::io::{self, Write};

use qat_crypto::Instance;
use serde_json::json;

use super::host::Device;
use super::{Check, Findings, services_of};
use crate::app::report::is_on_device_model;

impl Findings {
    pub(in crate::app) fn to_json(&self) -> serde_json::Value {
        let described = self.instances.iter().map(|instance| {
            json!({
                "name": instance.name,
                "address": instance.address,
                "device": instance.device,
                "part": instance.part,
                "numa_node": instance.numa_node,
                "services": services_of(instance),
                "operations": instance.operations.iter().map(|operation| operation.name()).collect::<Vec<_>>(),
                "completion": completion(instance),
            })
        });
        json!({
            "backends": self.backends,
            "checks": self.checks,
            "cpu_features": self.host.cpu_features,
            "device_model": is_on_device_model(),
            "devices": self.host.devices,
            "instances": described.collect::<Vec<_>>(),
            "library": self.instances.first().map(|it| it.library_version.trim_start_matches("Version ")),
            "memlock_bytes": self.host.memlock_bytes,
            "multibuffer_kernel": self.kernel,
        })
    }

    pub(in crate::app) fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        for Check { name, ok, found, fix } in &self.checks {
            let verdict = if !ok {
                "missing"
            } else if fix.is_some() {
                "advice"
            } else {
                "ok"
            };
            writeln!(out, "{verdict:<8} {name:<10} {found}")?;
            if let Some(fix) = fix {
                writeln!(out, "{:<19} fix: {fix}", "")?;
            }
        }
        if !self.host.devices.is_empty() {
            writeln!(out, "\nDevices")?;
        }
        for Device { address, model, driver, iommu_group, numa_node, .. } in &self.host.devices {
            let (driver, group) =
                (driver.as_deref().unwrap_or("none"), iommu_group.as_deref().unwrap_or("none"));
            let node = numa_node.map_or("unknown".into(), |node| node.to_string());
            writeln!(out, "  {address}  {model}, driver {driver}, IOMMU group {group}, node {node}")?;
        }
        if !self.instances.is_empty() {
            writeln!(out, "\nInstances")?;
        }
        for instance in &self.instances {
            let (services, completion) = (services_of(instance).join("+"), completion(instance));
            let Instance { name, device, numa_node, .. } = instance;
            writeln!(out, "  {name}  on {device}, {services}, node {numa_node}, {completion}")?;
        }
        writeln!(out, "\nBackends: {}", self.backends.join(", "))?;
        if is_on_device_model() {
            writeln!(out, "The QAT device is the software model, not hardware.")?;
        }
        Ok(())
    }
}

fn completion(instance: &Instance) -> &'static str {
    if instance.event_mode { "event" } else { "polled" }
}
