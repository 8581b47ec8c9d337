//! Where each VF sits: its device, PCI address and NUMA node.

use crate::settings::SETTINGS;

/// The ring banks of a VF.
pub(crate) const BANKS: usize = 4;
const FIRST_BUS: usize = 0x60;

/// The device that a VF belongs to. VFs are dealt out in turn; in a virtual machine each stands alone.
pub(crate) fn device_of(vf: usize) -> usize {
    vf % device_count()
}

/// The first half of the devices is on the first of two nodes, and so on.
pub(crate) fn node_of(device: usize) -> usize {
    device * SETTINGS.nodes / device_count()
}

/// CPUs are dealt out to the nodes in turn.
pub(crate) fn node_of_cpu(cpu: usize) -> usize {
    cpu % SETTINGS.nodes
}

pub(crate) fn vf_address(vf: usize) -> String {
    address(device_of(vf), 1 + vf / device_count())
}

/// Function 0 is the physical one. Devices in domains of their own share a bus number, as on a Xeon 6.
pub(crate) fn address(device: usize, function: usize) -> String {
    let (domain, bus) = if SETTINGS.domains { (device, FIRST_BUS) } else { (0, FIRST_BUS + device) };
    format!("{domain:04x}:{bus:02x}:{:02x}.{}", function / 8, function % 8)
}

fn device_count() -> usize {
    if SETTINGS.devices > 0 { SETTINGS.devices } else { SETTINGS.vfs.len().max(1) }
}
