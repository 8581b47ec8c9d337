//! Ordinary files that stand in for `/dev/vfio` and the parts of sysfs that describe devices.

use std::ffi::{CStr, CString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::settings::{Presence, SETTINGS};
use crate::{Violation, device, layout};

const REPLACED: [&str; 5] =
    ["/dev/vfio", "/sys/kernel/iommu_groups", "/sys/bus/pci", "/sys/module/vfio", QATMGR_DIRECTORY];
const QATMGR_DIRECTORY: &str = "/run/qat";
const FIRST_GROUP: usize = 100;
const FIRST_PHYSICAL_GROUP: usize = 50;

/// A tree for each set of VFs that has been present.
static TREES: Mutex<Vec<Tree>> = Mutex::new(Vec::new());
/// Apart from the trees, since making one reads directories.
static NODES: Mutex<Vec<(FileId, Node)>> = Mutex::new(Vec::new());

/// A device and inode number.
pub(super) type FileId = (u64, u64);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Node {
    Container,
    Group(usize),
    /// A group's `devices` directory.
    DeviceList,
}

struct Tree {
    root: PathBuf,
    presence: Vec<Presence>,
}

/// The stand-in for `path`, if it has one.
pub(super) fn redirect(path: &CStr) -> Option<CString> {
    let path = path.to_bytes();
    REPLACED.iter().find(|prefix| path.starts_with(prefix.as_bytes()))?;
    if let Some((directory, rest)) =
        SETTINGS.qatmgr.as_ref().zip(path.strip_prefix(QATMGR_DIRECTORY.as_bytes()))
    {
        return CString::new([directory.as_bytes(), rest].concat()).ok();
    }
    let presence = device::lock().presence();
    let mut trees = TREES.lock().expect("a panic aborts the model");
    if trees.iter().all(|tree| tree.presence != presence) {
        let failed = |error| Violation(format!("cannot make the device files: {error}")).abort();
        trees.push(Tree::create(presence.clone()).unwrap_or_else(failed));
    }
    let tree = trees.iter().find(|tree| tree.presence == presence)?;
    CString::new([tree.root.as_os_str().as_bytes(), path].concat()).ok()
}

/// The VF whose group file `path` is.
pub(super) fn group_at(path: &CStr) -> Option<usize> {
    let group: usize = path.to_str().ok()?.strip_prefix("/dev/vfio/")?.parse().ok()?;
    group.checked_sub(FIRST_GROUP).filter(|&vf| vf < SETTINGS.vfs.len())
}

pub(super) fn node(file: FileId) -> Option<Node> {
    NODES.lock().expect("a panic aborts the model").iter().find(|(id, _)| *id == file).map(|&(_, node)| node)
}

impl Tree {
    /// Processes with the same devices share one read-only tree, so a killed one leaves nothing more behind.
    fn create(presence: Vec<Presence>) -> io::Result<Self> {
        let (user, pci_id, mut name) =
            (rustix::process::geteuid().as_raw(), SETTINGS.pci_id(), DefaultHasher::new());
        (pci_id, SETTINGS.devices, SETTINGS.nodes, SETTINGS.domains, &presence).hash(&mut name);
        let root = std::env::temp_dir().join(format!("qat-model-{user}-{:x}", name.finish()));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
        if fs::symlink_metadata(&root)?.uid() != user {
            return Err(io::Error::other(format!("{} belongs to another user", root.display())));
        }
        // With no physical function in sight, libqat takes itself to be in a virtual machine.
        fs::create_dir_all(root.join("sys/bus/pci/drivers"))?;
        let tree = Self { root, presence };
        tree.write("dev/vfio/vfio", "")?;
        tree.register("dev/vfio/vfio", Node::Container)?;
        for device in 0..SETTINGS.devices {
            let (address, driver) = (layout::address(device, 0), if SETTINGS.gen6 { "6xxx" } else { "4xxx" });
            tree.add_function(device, &address, FIRST_PHYSICAL_GROUP + device, pci_id - 1, Some(driver))?;
            fs::create_dir_all(tree.root.join(format!("sys/bus/pci/drivers/{driver}/{address}")))?;
            tree.write(&format!("sys/bus/pci/devices/{address}/qat/auto_reset"), "off\n")?;
        }
        for (vf, &presence) in tree.presence.iter().enumerate().filter(|it| *it.1 != Presence::Gone) {
            let (device, address, group) = (layout::device_of(vf), layout::vf_address(vf), FIRST_GROUP + vf);
            let is_bound = presence != Presence::Unbound;
            tree.add_function(device, &address, group, pci_id, is_bound.then_some("vfio-pci"))?;
            if SETTINGS.devices > 0 {
                let parent = format!("PCI_SLOT_NAME={}\n", layout::address(device, 0));
                tree.write(&format!("sys/bus/pci/devices/{address}/physfn/uevent"), &parent)?;
            }
            if is_bound {
                tree.write(&format!("dev/vfio/{group}"), "")?;
                tree.register(&format!("dev/vfio/{group}"), Node::Group(vf))?;
            }
        }
        Ok(tree)
    }

    fn add_function(
        &self,
        device: usize,
        address: &str,
        group: usize,
        id: u16,
        driver: Option<&str>,
    ) -> io::Result<()> {
        let list = format!("sys/kernel/iommu_groups/{group}/devices");
        let driver = driver.map(|name| format!("DRIVER={name}\n")).unwrap_or_default();
        for directory in [&list, "sys/bus/pci/devices"] {
            let file = |name| format!("{directory}/{address}/{name}");
            self.write(&file("vendor"), "0x8086\n")?;
            self.write(&file("device"), &format!("{id:#x}\n"))?;
            self.write(&file("numa_node"), &format!("{}\n", layout::node_of(device)))?;
            self.write(&file("uevent"), &format!("{driver}PCI_ID=8086:{id:X}\n"))?;
        }
        self.register(&list, Node::DeviceList)
    }

    /// Racing processes write the same bytes to the same place, and none truncates.
    fn write(&self, name: &str, content: &str) -> io::Result<()> {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("/")))?;
        let mut file = fs::File::options().write(true).create(true).truncate(false).open(path)?;
        io::Write::write_all(&mut file, content.as_bytes())
    }

    fn register(&self, name: &str, node: Node) -> io::Result<()> {
        let metadata = fs::metadata(self.root.join(name))?;
        NODES.lock().expect("a panic aborts the model").push(((metadata.dev(), metadata.ino()), node));
        Ok(())
    }
}
