//! What the kernel says about this host's CPU, QAT devices and limits.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use serde::Serialize;

/// The flags of `/proc/cpuinfo` that some backend gains from.
const CPU_FEATURES: [&str; 10] =
    ["aes", "vaes", "pclmulqdq", "vpclmulqdq", "sha_ni", "adx", "avx2", "fma", "avx512f", "avx512ifma"];

pub(super) struct Host {
    pub(super) cpu_features: Vec<&'static str>,
    pub(super) devices: Vec<Device>,
    pub(super) vfio_container: Access,
    pub(super) cpus: usize,
    pub(super) has_qatmgr: bool,
    /// qatmgr's `POLICY`, where 0 means one virtual function of each device.
    pub(super) service_policy: usize,
    /// `QAT_POLICY`.
    pub(super) own_policy: Option<usize>,
    pub(super) has_out_of_tree_driver: bool,
    /// `None` if the kernel's modules are out of sight.
    pub(super) kernel_has_driver: Option<bool>,
    /// Whether `vfio-pci` takes a virtual function as soon as it appears.
    pub(super) binds_new_functions: bool,
    pub(super) has_huge_pages: bool,
    /// `None` if this process may pin any amount.
    pub(super) memlock_bytes: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct Device {
    pub(super) address: String,
    pub(super) model: &'static str,
    /// The PCI device ID, in hexadecimal.
    pub(super) id: String,
    pub(super) function: Function,
    pub(super) driver: Option<String>,
    pub(super) iommu_group: Option<String>,
    pub(super) numa_node: Option<u32>,
    /// To its VFIO group, if it has one.
    pub(super) access: Option<Access>,
    /// Of a physical function, from Linux 6.9.
    pub(super) auto_reset: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Function {
    Physical,
    Virtual,
    /// Of a generation that qatlib cannot drive.
    Unsupported,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Access {
    Granted,
    Absent,
    Denied,
    Busy,
}

impl Host {
    /// What cannot be read counts as absent.
    pub(super) fn read(root: &Path) -> Self {
        let read = |path: &str| fs::read_to_string(root.join(path)).unwrap_or_default();
        let has = |directory: &str, name: &str| list(&root.join(directory)).iter().any(|entry| entry == name);
        let cpuinfo = read("proc/cpuinfo");
        let release = read("proc/sys/kernel/osrelease");
        let modules =
            ["dep", "builtin"].map(|kind| read(&format!("lib/modules/{}/modules.{kind}", release.trim())));
        let options = list(&root.join("etc/modprobe.d"))
            .into_iter()
            .map(|name| read(&format!("etc/modprobe.d/{name}")));
        let binds = |line: &str| !line.starts_with('#') && line.contains("vfio") && line.contains("8086:494");
        let policy = |line: &str| line.strip_prefix("POLICY=")?.trim().trim_matches('"').parse().ok();
        let flags = cpuinfo.lines().find(|line| line.starts_with("flags")).unwrap_or_default();
        let groups = iommu_groups(root);
        let addresses = list(&root.join("sys/bus/pci/devices"));
        let may_pin_all =
            capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
        Self {
            cpu_features: CPU_FEATURES
                .into_iter()
                .filter(|name| flags.split(' ').any(|flag| flag == *name))
                .collect(),
            devices: addresses
                .into_iter()
                .filter_map(|address| Device::read(root, address, &groups))
                .collect(),
            vfio_container: access(&root.join("dev/vfio/vfio")),
            cpus: std::thread::available_parallelism().map_or(1, usize::from),
            has_qatmgr: has("run/qat", "qatmgr.sock"),
            service_policy: read("etc/sysconfig/qat").lines().rev().find_map(policy).unwrap_or(0),
            own_policy: std::env::var("QAT_POLICY").ok().and_then(|count| count.parse().ok()),
            has_out_of_tree_driver: has("dev", "usdm_drv")
                || ["usr/local/lib", "usr/lib64", "usr/lib"]
                    .iter()
                    .any(|directory| has(directory, "libqat_s.so")),
            kernel_has_driver: (!modules[0].is_empty())
                .then(|| modules.iter().any(|list| list.contains("qat_4xxx"))),
            binds_new_functions: options.chain([read("proc/cmdline")]).any(|text| text.lines().any(binds)),
            has_huge_pages: read("proc/sys/vm/nr_hugepages").trim().parse().is_ok_and(|pages: u64| pages > 0),
            memlock_bytes: getrlimit(Resource::Memlock).current.filter(|_| !may_pin_all),
        }
    }

    pub(super) fn all(&self, function: Function) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(move |device| device.function == function)
    }
}

impl Device {
    pub(super) fn is_usable(&self) -> bool {
        self.access.is_some()
    }

    fn read(root: &Path, address: String, groups: &HashMap<String, String>) -> Option<Self> {
        let read = |name| fs::read_to_string(root.join("sys/bus/pci/devices").join(&address).join(name)).ok();
        let uevent = read("uevent")?;
        let field = |prefix| uevent.lines().find_map(|line| line.strip_prefix(prefix));
        let id = field("PCI_ID=8086:")?.to_owned();
        let (model, function) = identify(&id)?;
        let (driver, iommu_group) = (field("DRIVER=").map(str::to_owned), groups.get(&address).cloned());
        let is_bound = function != Function::Unsupported && driver.as_deref() == Some("vfio-pci");
        let access = iommu_group.as_ref().filter(|_| is_bound).map(|group| {
            match access(&root.join("dev/vfio").join(group)) {
                Access::Absent => access(&root.join(format!("dev/vfio/noiommu-{group}"))),
                other => other,
            }
        });
        // The kernel writes -1 when it does not know.
        let numa_node = read("numa_node").and_then(|node| node.trim().parse().ok());
        let auto_reset = read("qat/auto_reset").map(|state| state.trim() == "on");
        Some(Self { address, model, id, function, driver, iommu_group, numa_node, access, auto_reset })
    }
}

fn identify(pci_id: &str) -> Option<(&'static str, Function)> {
    use Function::{Physical, Unsupported, Virtual};
    Some(match pci_id {
        "4940" => ("4xxx", Physical),
        "4941" => ("4xxxvf", Virtual),
        "4942" => ("401xx", Physical),
        "4943" => ("401xxvf", Virtual),
        "4944" => ("402xx", Physical),
        "4945" => ("402xxvf", Virtual),
        "4946" => ("420xx", Physical),
        "4947" => ("420xxvf", Virtual),
        "4948" => ("6xxx", Physical),
        "4949" => ("6xxxvf", Virtual),
        "0435" | "0443" => ("dh895xcc", Unsupported),
        "19E2" | "19E3" => ("c3xxx", Unsupported),
        "37C8" | "37C9" => ("c62x", Unsupported),
        "18A0" | "18A1" => ("c4xxx", Unsupported),
        "18EE" | "18EF" => ("200xx", Unsupported),
        "6F54" | "6F55" => ("d15xx", Unsupported),
        _ => return None,
    })
}

/// Each PCI address's group.
fn iommu_groups(root: &Path) -> HashMap<String, String> {
    let directory = root.join("sys/kernel/iommu_groups");
    let members = |group: String| {
        list(&directory.join(&group).join("devices")).into_iter().map(move |address| (address, group.clone()))
    };
    list(&directory).into_iter().flat_map(members).collect()
}

fn list(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

fn access(path: &Path) -> Access {
    match fs::File::options().read(true).write(true).open(path).map_err(|error| error.kind()) {
        Ok(_) => Access::Granted,
        Err(ErrorKind::PermissionDenied) => Access::Denied,
        Err(ErrorKind::ResourceBusy) => Access::Busy,
        Err(_) => Access::Absent,
    }
}
