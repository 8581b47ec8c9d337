//! What must be in place before a device can be used, in the order in which it is set up.

use super::host::{Access, Function, Host};
use super::{Check, Version};

/// What qatlib pins for a virtual function at the most, which is with `asym` alone.
const LIBRARY_MIB_PER_FUNCTION: u64 = 22;
/// Our pools, one for each function, begin at the first size and grow to the second.
const POOL_MIB: [u64; 2] = [2, 32];
const ALL_POOLS_MIB: u64 = 256;
/// What qatlib takes when it has neither qatmgr nor `QAT_POLICY`.
const FUNCTIONS_WITHOUT_POLICY: usize = 6;

pub(super) fn library(host: &Host, loaded: Result<Option<Version>, String>) -> Check {
    match loaded {
        Ok(Some(version)) => Check::ok("library", format!("qatlib {version}")),
        Ok(None) => Check::ok("library", "qatlib loads"),
        Err(error) if host.has_out_of_tree_driver => Check::missing(
            "library",
            format!("{error}; this host has Intel's out-of-tree driver"),
            "its libqat_s.so is not qatlib, and the two cannot share a host: uninstall that package, \
             and use the kernel's own driver with qatlib",
        ),
        Err(error) => Check::missing(
            "library",
            error,
            "install qatlib 24.02 or later (dnf install qatlib qatlib-service, or apt install libqat4 \
             qatlib-service), or add its directory to LD_LIBRARY_PATH",
        ),
    }
}

pub(super) fn devices(host: &Host) -> Check {
    let (physical, virtual_) = (host.all(Function::Physical).count(), host.all(Function::Virtual).count());
    let bound = host.devices.iter().filter(|device| device.is_usable()).count();
    let found = format!("{physical} physical and {virtual_} virtual functions, {bound} ready for VFIO");
    let has_no_driver = physical > 0 && host.all(Function::Physical).all(|device| device.driver.is_none());
    let fix = if bound > 0 {
        return Check::ok("devices", found);
    } else if physical + virtual_ == 0 && host.all(Function::Unsupported).count() > 0 {
        "qatlib cannot drive devices before Gen4: use a 4th generation Xeon or later"
    } else if physical + virtual_ == 0 {
        "use a Xeon with QuickAssist (4th generation or later); pass a virtual function into a virtual machine"
    } else if host.has_out_of_tree_driver {
        "Intel's out-of-tree driver holds the devices: uninstall it, and use the kernel's own driver with qatlib"
    } else if has_no_driver && host.kernel_has_driver == Some(false) {
        "this kernel is built without the qat_4xxx driver, as Debian 13's is: use one that has it, such as Fedora's"
    } else if host.devices.iter().all(|device| device.iommu_group.is_none()) {
        "turn on VT-d in the firmware and boot with intel_iommu=on"
    } else if virtual_ > 0 {
        "bind the virtual functions to vfio-pci: systemctl enable qat, and systemctl restart qat"
    } else {
        "load the kernel's QAT driver and firmware (see dmesg), then: systemctl enable --now qat"
    };
    Check::missing("devices", found, fix)
}

pub(super) fn vfio(host: &Host) -> Check {
    let count = |access| host.devices.iter().filter(|device| device.access == Some(access)).count();
    let (open, denied) = (count(Access::Granted), count(Access::Denied));
    let (found, fix) = match host.vfio_container {
        Access::Absent => (
            "there is no /dev/vfio/vfio",
            "modprobe vfio-pci; give a container /dev/vfio/vfio and a group's file",
        ),
        Access::Granted if open > 0 && denied > 0 && host.has_qatmgr => (
            "this user may open only some groups, and qatlib cannot start if qatmgr gives it one of the others",
            "a reset has made them anew: systemctl restart qat; from qatlib 26.02 a udev rule does this",
        ),
        Access::Granted if open > 0 => return Check::ok("vfio", format!("{open} groups can be opened")),
        Access::Granted if denied == 0 && count(Access::Busy) > 0 => (
            "other processes hold every group that this user may open",
            "each process needs a virtual function of its own: stop one, or lower its QAT_POLICY",
        ),
        Access::Granted if denied == 0 => (
            "/dev/vfio has no QAT group",
            "bind a virtual function to vfio-pci; in Kubernetes, request the qat.intel.com resource that the node \
             lists: cy, asym, asym-dc or, on a virtual machine, generic",
        ),
        _ => (
            "this user may not open /dev/vfio",
            "usermod -aG qat USER, then log in again; if the files are not in the group qat, as after a reset or \
             with vfio-pci.ids before qatlib 26.02: chgrp qat and chmod 660 them",
        ),
    };
    Check::missing("vfio", found, fix)
}

/// `in_use` is how many virtual functions qatlib took, if it started.
pub(super) fn memlock(host: &Host, in_use: usize) -> Check {
    let functions = if in_use > 0 { in_use } else { functions_to_expect(host) } as u64;
    let need = |pool: u64| LIBRARY_MIB_PER_FUNCTION * functions + (pool * functions).min(ALL_POOLS_MIB);
    let [least, most] = POOL_MIB.map(need);
    let needs =
        format!("{functions} virtual function(s) need up to {least} MiB to start, and {most} at the most");
    match host.memlock_bytes.map(|bytes| bytes >> 20) {
        None => Check::ok("memlock", format!("unlimited; {needs}")),
        Some(mib) if mib >= most => Check::ok("memlock", format!("{mib} MiB; {needs}")),
        Some(mib) => {
            let (found, kib) = (format!("{mib} MiB; {needs}"), most << 10);
            let fix = format!(
                "set LimitMEMLOCK={most}M in the systemd unit, or ulimit -l {kib}, or grant CAP_IPC_LOCK"
            );
            if mib >= least {
                Check::advice("memlock", found, fix)
            } else {
                Check::missing("memlock", found, fix)
            }
        }
    }
}

fn functions_to_expect(host: &Host) -> usize {
    let usable = host.devices.iter().filter(|device| device.is_usable()).count();
    let count = match (host.has_qatmgr, host.service_policy, host.own_policy) {
        (true, 0, _) => host.all(Function::Physical).count(),
        (true, policy, _) | (false, _, Some(policy)) => policy,
        (false, _, None) => usable.min(FUNCTIONS_WITHOUT_POLICY),
    };
    count.max(1)
}
