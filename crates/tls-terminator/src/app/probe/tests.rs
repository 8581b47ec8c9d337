use test_support::Scratch;

use super::advice::{errata, policy, resets};
use super::checks::{devices, library, memlock, vfio};
use super::host::Access;
use super::*;

const PHYSICAL: (&str, &str) = ("sys/bus/pci/devices/0000:6b:00.0/uevent", "DRIVER=4xxx\nPCI_ID=8086:4940\n");
const PHYSICAL_GROUP: (&str, &str) = ("sys/kernel/iommu_groups/7/devices/0000:6b:00.0/uevent", "");
const UNBOUND: (&str, &str) = ("sys/bus/pci/devices/0000:6b:00.1/uevent", "PCI_ID=8086:4941\n");
const BOUND: (&str, &str) = (UNBOUND.0, "DRIVER=vfio-pci\nPCI_ID=8086:4941\n");
const GROUP: (&str, &str) = ("sys/kernel/iommu_groups/8/devices/0000:6b:00.1/uevent", "");
const CONTAINER: (&str, &str) = ("dev/vfio/vfio", "");

fn host(files: &[(&str, &str)]) -> Host {
    let root = Scratch::new();
    for (name, content) in files {
        root.write(name, content);
    }
    Host::read(root.root())
}

#[track_caller]
fn assert_fix(check: Check, expected: &str) {
    assert!(check.fix.as_ref().is_some_and(|fix| fix.contains(expected)), "{check:?}");
}

#[test]
fn each_stage_of_device_set_up_names_the_next_step() {
    assert_fix(devices(&host(&[(PHYSICAL.0, "PCI_ID=8086:1572\n")])), "Xeon with QuickAssist");
    assert_fix(devices(&host(&[(PHYSICAL.0, "PCI_ID=8086:37C8\n")])), "before Gen4");
    assert_fix(devices(&host(&[PHYSICAL])), "intel_iommu=on");
    assert_fix(devices(&host(&[PHYSICAL, PHYSICAL_GROUP])), "driver and firmware");
    assert_fix(devices(&host(&[PHYSICAL, PHYSICAL_GROUP, UNBOUND, GROUP])), "vfio-pci");
    assert!(devices(&host(&[BOUND, GROUP])).ok);
}

#[test]
fn each_obstacle_to_vfio_has_its_own_fix() {
    assert_fix(vfio(&host(&[BOUND, GROUP])), "modprobe");
    assert_fix(vfio(&host(&[BOUND, GROUP, CONTAINER])), "qat.intel.com");
    let mut ready = host(&[BOUND, GROUP, CONTAINER, ("dev/vfio/8", "")]);
    assert!(vfio(&ready).ok);
    for (access, fix) in [(Access::Busy, "QAT_POLICY"), (Access::Denied, "usermod")] {
        ready.devices[0].access = Some(access);
        assert_fix(vfio(&ready), fix);
    }
}

const QATMGR: (&str, &str) = ("run/qat/qatmgr.sock", "");

#[test]
fn a_kernel_without_the_driver_and_the_out_of_tree_driver_are_recognised() {
    let (driverless, release) = ((PHYSICAL.0, "PCI_ID=8086:4940\n"), ("proc/sys/kernel/osrelease", "6.12\n"));
    for (modules, fix) in [("qat_c62x.ko.xz:", "built without"), ("qat_4xxx.ko.xz:", "and firmware")] {
        assert_fix(
            devices(&host(&[driverless, PHYSICAL_GROUP, release, ("lib/modules/6.12/modules.dep", modules)])),
            fix,
        );
    }
    for sign in ["dev/usdm_drv", "usr/local/lib/libqat_s.so"] {
        let host = host(&[PHYSICAL, (sign, "")]);
        assert_fix(library(&host, Err("no libqat".into())), "uninstall");
        assert_fix(devices(&host), "out-of-tree");
    }
    assert_fix(library(&host(&[PHYSICAL]), Err("no libqat".into())), "install qatlib");
}

#[test]
fn the_need_for_locked_memory_follows_the_number_of_functions() {
    let with =
        |mib: u64, files, in_use| memlock(&Host { memlock_bytes: Some(mib << 20), ..host(files) }, in_use);
    assert!(!with(8, &[], 0).ok);
    assert_fix(with(8, &[], 0), "LimitMEMLOCK=54M");
    assert!(with(64, &[], 1).ok && !with(64, &[], 4).ok && with(54, &[], 1).fix.is_none());
    assert_fix(
        with(512, &[QATMGR, ("etc/sysconfig/qat", "# POLICY=2\nPOLICY=16\n")], 0),
        "LimitMEMLOCK=608M",
    );
}

#[test]
fn each_erratum_is_named_only_for_the_versions_and_hosts_that_have_it() {
    let domain = ("sys/bus/pci/devices/0001:6b:00.1/uevent", BOUND.1);
    let (gen6, huge_pages) = ((BOUND.0, "PCI_ID=8086:4949\n"), ("proc/sys/vm/nr_hugepages", "512\n"));
    for (file, met, spared, words) in [
        (domain, Version(24, 2), Version(24, 9), "domain"),
        (gen6, Version(26, 2), Version(26, 8), "Gen6"),
        (huge_pages, Version(25, 8), Version(24, 9), "huge pages"),
    ] {
        assert!(errata(&host(&[file]), met, &[]).found.contains(words));
        assert_eq!(
            (errata(&host(&[file]), spared, &[]).fix, errata(&host(&[BOUND]), met, &[]).fix),
            (None, None)
        );
    }
}

#[test]
fn a_host_is_told_what_a_device_needs_to_come_back_from_a_reset() {
    let auto_reset = |state| ("sys/bus/pci/devices/0000:6b:00.0/qat/auto_reset", state);
    let ids = ("proc/cmdline", "ro vfio-pci.ids=10de:1db6,8086:4941\n");
    let option = ("etc/modprobe.d/qat.conf", "options vfio_pci ids=8086:4941\n");
    assert_fix(resets(&host(&[PHYSICAL, BOUND, auto_reset("off\n"), ids])), "heartbeat");
    assert_fix(resets(&host(&[PHYSICAL, BOUND, auto_reset("on\n")])), "vfio-pci.ids=8086:4941");
    for binding in [ids, option] {
        assert_eq!(resets(&host(&[PHYSICAL, BOUND, auto_reset("on\n"), binding])).fix, None);
    }
}

#[test]
fn too_few_instances_name_the_policy_that_counts() {
    assert_fix(policy(&host(&[]), &[]), "set QAT_POLICY");
    let ignored = policy(&Host { own_policy: Some(4), ..host(&[QATMGR]) }, &[]);
    assert!(ignored.found.contains("ignored"));
    assert_fix(ignored, "/etc/sysconfig/qat");
}
