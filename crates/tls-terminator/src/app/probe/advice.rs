//! What lets a working device down later, or keeps it from its full speed.

use std::collections::BTreeSet;

use qat_crypto::Instance;

use super::host::{Function, Host};
use super::{Check, Version};

/// Intel advises an instance for each thread. With this many, each worker has 8 of a ring's 63 places.
const MOST_WORKERS_PER_INSTANCE: usize = 8;

/// The faults of this version of qatlib that this host would meet.
pub(super) fn errata(host: &Host, version: Version, instances: &[Instance]) -> Check {
    let has = |test: &dyn Fn(&super::host::Device) -> bool| host.all(Function::Virtual).any(test);
    let nodes: BTreeSet<_> = host.all(Function::Virtual).filter_map(|device| device.numa_node).collect();
    let functions: BTreeSet<_> = instances.iter().map(|instance| instance.device.as_str()).collect();
    let buses: BTreeSet<_> =
        functions.iter().filter_map(|address| Some(address.rsplit_once(':')?.0)).collect();
    let shares_device = buses.len() < functions.len() && host.all(Function::Physical).count() > 0;
    let faults = [
        (
            Version(24, 9),
            has(&|it| !it.address.starts_with("0000:")),
            "may not reach devices outside PCI domain 0000",
        ),
        (Version(24, 9), nodes.len() > 1, "is slow on the second socket"),
        (Version(26, 8), has(&|it| it.model == "6xxxvf"), "does not know Gen6 devices"),
        (
            Version(26, 8),
            version >= Version(25, 8) && host.has_huge_pages,
            "cannot start where huge pages are set up that the process may not use",
        ),
        (
            Version(26, 8),
            shares_device && !host.has_qatmgr,
            "cannot safely report resets of two functions of one device without qatmgr, so only deadlines reveal them",
        ),
    ];
    let met: Vec<_> =
        faults.iter().filter(|(fixed, is_met, _)| version < *fixed && *is_met).map(|it| it.2).collect();
    if met.is_empty() {
        return Check::ok("errata", format!("none of those known for qatlib {version} applies"));
    }
    Check::advice(
        "errata",
        format!("qatlib {version} {}", met.join("; it ")),
        "upgrade to qatlib 26.08 or later",
    )
}

/// Whether a device that fails will come back. Only a host that has the physical functions can arrange that.
pub(super) fn resets(host: &Host) -> Check {
    let manual = host.all(Function::Physical).filter(|device| device.auto_reset == Some(false)).count();
    let mut faults = Vec::new();
    if manual > 0 {
        faults.push((
            format!("auto_reset is off for {manual} device(s), which would stay dead after an error"),
            "write on to /sys/bus/pci/devices/*/qat/auto_reset at boot, and read each device's heartbeat/status \
             in debugfs regularly, since the kernel does not look for hangs by itself"
                .to_owned(),
        ));
    }
    if let Some(function) = host.all(Function::Virtual).next().filter(|_| !host.binds_new_functions) {
        faults.push((
            "the virtual functions would come back unbound from a reset".into(),
            format!("boot with vfio-pci.ids=8086:{}", function.id),
        ));
    }
    let (found, fixes): (Vec<_>, Vec<_>) = faults.into_iter().unzip();
    if found.is_empty() {
        return Check::ok("resets", "a device that is reset comes back bound");
    }
    Check::advice("resets", found.join("; "), fixes.join("; "))
}

/// Whether there are enough instances for a worker on each CPU, and some on each node that has a device.
pub(super) fn policy(host: &Host, public_key: &[&Instance]) -> Check {
    let found = format!("{} CPUs share {} public-key instances", host.cpus, public_key.len());
    let is_served = |node: &u32| public_key.iter().any(|instance| instance.numa_node == *node);
    let usable = || host.devices.iter().filter(|device| device.is_usable());
    let bare_node = usable().filter_map(|device| device.numa_node).find(|node| !is_served(node));
    let more = if host.has_qatmgr {
        "set POLICY to the number of virtual functions for each process in /etc/sysconfig/qat, then: \
         systemctl restart qat"
    } else {
        "set QAT_POLICY to the number of virtual functions that the process is to take"
    };
    if host.has_qatmgr && host.own_policy.is_some() {
        Check::advice("policy", format!("{found}; QAT_POLICY is ignored, since qatmgr runs"), more)
    } else if let Some(node) = bare_node {
        Check::advice(
            "policy",
            format!("{found}, none on node {node}"),
            format!("{more}; and use --pin-workers"),
        )
    } else if host.cpus > MOST_WORKERS_PER_INSTANCE * public_key.len() {
        Check::advice("policy", found, format!("{more}; or use fewer --workers"))
    } else {
        Check::ok("policy", found)
    }
}
