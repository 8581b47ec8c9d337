//! What the kernel shows of the virtual functions, without qatlib.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

const GROUP_FILES: &str = "/dev/vfio";
const PCI_DEVICES: &str = "/sys/bus/pci/devices";
/// The PCI IDs of the devices that qatlib drives: physical functions are even, and virtual ones odd.
const DEVICE_IDS: std::ops::RangeInclusive<u16> = 0x4940..=0x4949;

/// A virtual function's file in `/dev/vfio`.
pub(super) struct Group {
    pub(super) name: String,
    pub(super) is_permitted: bool,
}

/// The virtual functions that are bound to `vfio-pci`, by PCI address.
pub(super) fn groups() -> BTreeMap<String, Group> {
    let group = |name: String| {
        let members = format!("/sys/kernel/iommu_groups/{}/devices", name.trim_start_matches("noiommu-"));
        let address = list(&members).into_iter().find(|address| is_qat(&members, address))?;
        Some((address, Group { is_permitted: is_permitted(&name), name }))
    };
    list(GROUP_FILES).into_iter().filter_map(group).collect()
}

impl Group {
    /// Whether nobody holds it. A group has one holder at a time, so this is not for asking often.
    pub(super) fn is_free(&self) -> bool {
        fs::File::options().read(true).write(true).open(Path::new(GROUP_FILES).join(&self.name)).is_ok()
    }
}

#[allow(unsafe_code)]
fn is_permitted(group: &str) -> bool {
    let Ok(path) = std::ffi::CString::new(format!("{GROUP_FILES}/{group}")) else { return false };
    // SAFETY: the path is a C string.
    unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), libc::R_OK | libc::W_OK, libc::AT_EACCESS) == 0 }
}

/// Whether the host has a device at all, bound or not.
pub(super) fn has_hardware() -> bool {
    list(PCI_DEVICES).iter().any(|address| is_qat(PCI_DEVICES, address))
}

/// Whether qatlib will ask its service for virtual functions, rather than take what it can open.
pub(super) fn has_qatmgr() -> bool {
    fs::read_dir("/run/qat").into_iter().flatten().flatten().any(|entry| entry.file_name() == "qatmgr.sock")
}

pub(super) fn numa_node(address: &str) -> Option<u32> {
    // The kernel writes -1 when it does not know.
    fs::read_to_string(format!("{PCI_DEVICES}/{address}/numa_node")).ok()?.trim().parse().ok()
}

/// The NUMA node that the calling thread is on just now.
#[allow(unsafe_code)]
pub(super) fn node_of_this_thread() -> u32 {
    unsafe extern "C" {
        fn getcpu(cpu: *mut u32, node: *mut u32) -> i32;
    }
    let (mut cpu, mut node) = (0, 0);
    // SAFETY: getcpu writes two integers. If it fails, node 0 will do.
    unsafe { getcpu(&mut cpu, &mut node) };
    node
}

fn is_qat(directory: &str, address: &str) -> bool {
    let number = |name| {
        let text = fs::read_to_string(format!("{directory}/{address}/{name}")).ok()?;
        u16::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
    };
    number("device").is_some_and(|id| DEVICE_IDS.contains(&id)) && number("vendor") == Some(0x8086)
}

fn list(directory: &str) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}
