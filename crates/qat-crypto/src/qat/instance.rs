//! Finding and starting qatlib's instances.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use qat_sys as sys;
use qat_sys::{CpaInstanceHandle, CpaStatus, Library};

use super::access::{Access, Handle, check, query};
use super::ring::Ring;
use super::{Feature, Features, Service};
use crate::Operation;

/// A QuickAssist instance: a virtual function's rings for one or two services.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Instance {
    /// qatlib's name for it.
    pub name: String,
    /// The kind of device, as qatlib words it.
    pub part: String,
    /// The version of qatlib, as it words it.
    pub library_version: String,
    /// The virtual function's PCI bus, device and function, as in `6b:00.1`.
    pub address: String,
    /// The same with the PCI domain before it, as in `0000:6b:00.1`. Metrics and logs name a device by this.
    pub device: String,
    /// The NUMA node that the device is attached to.
    pub numa_node: u32,
    /// The operations for which it has at least one algorithm.
    pub operations: Vec<Operation>,
    /// Whether it signals completions (qatlib 26.02 and later), so that it need not be polled on a timer.
    pub event_mode: bool,
}

impl Instance {
    pub(super) fn is_from_26_08(&self) -> bool {
        let numbers = self
            .library_version
            .trim_start_matches("Version ")
            .split('.')
            .map_while(|it| it.parse::<u32>().ok());
        numbers.ge([26, 8])
    }
}

/// An instance that has been started. Its description still has the node that qatlib reports, and no device.
pub(super) struct Started {
    pub(super) description: Instance,
    /// qatlib's number for the virtual function.
    pub(super) function: u16,
    /// qatlib's number for the physical function, or in a virtual machine for the virtual one.
    pub(super) package: u16,
    pub(super) rings: Vec<Ring>,
    /// A copy of the virtual function's eventfd, since qatlib closes its own at a reset.
    pub(super) signal: Option<OwnedFd>,
    pub(super) stop: Stop,
}

pub(super) struct Stop(unsafe extern "C" fn(CpaInstanceHandle) -> CpaStatus, pub(super) Handle);

impl Stop {
    /// # Safety
    /// The library must not have been stopped since the instance was started.
    pub(super) unsafe fn run(self) {
        // SAFETY: as the caller promises. It fails during a reset, when the instance is stopped already.
        unsafe { self.0(self.1.0) };
    }
}

/// The function that qatlib tells of faults and resets, and its argument.
pub(super) type Listener =
    (extern "C" fn(CpaInstanceHandle, *mut c_void, sys::CpaInstanceEvent), *mut c_void);

/// Starts every instance that can be started.
///
/// # Safety
/// The library must have been started, and the listener's argument must stay valid until it is stopped.
pub(super) unsafe fn start_all(library: &Arc<Library>, listener: Listener) -> Vec<Started> {
    let qat = &library.qat;
    // SAFETY: as the caller promises; each handle is of the kind that the function given it expects.
    unsafe {
        let crypto = list(qat.cpaCyGetNumInstances, qat.cpaCyGetInstances);
        let compression = list(qat.cpaDcGetNumInstances, qat.cpaDcGetInstances);
        (crypto.into_iter().filter_map(|handle| start_crypto(library, handle, listener)))
            .chain(compression.into_iter().filter_map(|handle| start_compression(library, handle, listener)))
            .collect()
    }
}

unsafe fn list(
    count: unsafe extern "C" fn(*mut u16) -> CpaStatus,
    get: unsafe extern "C" fn(u16, *mut CpaInstanceHandle) -> CpaStatus,
) -> Vec<CpaInstanceHandle> {
    // SAFETY: the number is written to a local.
    let count = query(|number| unsafe { count(number) }).unwrap_or(0);
    let mut handles = vec![null_mut(); count.into()];
    // SAFETY: the vector has room for `count` handles.
    if count > 0 && check(unsafe { get(count, handles.as_mut_ptr()) }).is_none() {
        handles.clear();
    }
    handles
}

unsafe fn start_crypto(
    library: &Arc<Library>,
    handle: CpaInstanceHandle,
    listener: Listener,
) -> Option<Started> {
    let qat = &library.qat;
    // SAFETY: the handle is a live crypto instance, and every answer is written to a local.
    unsafe {
        let info = query(|info| qat.cpaCyInstanceGetInfo2(handle, info))?;
        let general = query(|capabilities| qat.cpaCyQueryCapabilities(handle, capabilities))?;
        let mut rings = Vec::new();
        let asymmetric = asymmetric_features(&general);
        if asymmetric != Features::default() {
            rings.push(Ring::new(Access::new(library, handle, 0), Service::Asymmetric, asymmetric));
        }
        if is(general.symSupported) {
            let symmetric = query(|capabilities| qat.cpaCySymQueryCapabilities(handle, capabilities))?;
            let metadata = query(|size| qat.cpaCyBufferListGetMetaSize(handle, 1, size))?;
            let features = symmetric_features(&general, &symmetric);
            rings.push(Ring::new(Access::new(library, handle, metadata), Service::Symmetric, features));
        }
        let service = match &rings[..] {
            [] => return None,
            [only] if only.service == Service::Asymmetric => sys::CPA_ACC_SVC_TYPE_CRYPTO_ASYM,
            [_] => sys::CPA_ACC_SVC_TYPE_CRYPTO_SYM,
            _ => sys::CPA_ACC_SVC_TYPE_CRYPTO,
        };
        check(qat.cpaCyInstanceSetNotificationCb(handle, Some(listener.0), listener.1))?;
        check(qat.cpaCySetAddressTranslation(handle, Some(library.usdm.qaeVirtToPhysNUMA)))?;
        check(qat.cpaCyStartInstance(handle))?;
        let signal = enable_events(library, handle, service, qat.icp_sal_CyGetFileDescriptor);
        Some(describe(&info, rings, signal, Stop(qat.cpaCyStopInstance, Handle(handle))))
    }
}

unsafe fn start_compression(
    library: &Arc<Library>,
    handle: CpaInstanceHandle,
    listener: Listener,
) -> Option<Started> {
    let qat = &library.qat;
    // SAFETY: the handle is a live compression instance, and every answer is written to a local.
    unsafe {
        let info = query(|info| qat.cpaDcInstanceGetInfo2(handle, info))?;
        let can = query(|capabilities| qat.cpaDcQueryCapabilities(handle, capabilities))?;
        // Only devices older than any that qatlib drives need intermediate buffers.
        let is_usable = is(can.statelessDeflateCompression)
            && is(can.dynamicHuffman)
            && is(can.compressAndVerify)
            && query(|count| qat.cpaDcGetNumIntermediateBuffers(handle, count))? == 0;
        if !is_usable {
            return None;
        }
        let metadata = query(|size| qat.cpaDcBufferListGetMetaSize(handle, 1, size))?;
        check(qat.cpaDcInstanceSetNotificationCb(handle, Some(listener.0), listener.1))?;
        check(qat.cpaDcSetAddressTranslation(handle, Some(library.usdm.qaeVirtToPhysNUMA)))?;
        check(qat.cpaDcStartInstance(handle, 0, null_mut()))?;
        let service = sys::CPA_ACC_SVC_TYPE_DATA_COMPRESSION;
        let signal = enable_events(library, handle, service, qat.icp_sal_DcGetFileDescriptor);
        let features = Features::from_flags(&[(Feature::Deflate, true)]);
        let rings = vec![Ring::new(Access::new(library, handle, metadata), Service::Compression, features)];
        Some(describe(&info, rings, signal, Stop(qat.cpaDcStopInstance, Handle(handle))))
    }
}

unsafe fn enable_events(
    library: &Library,
    handle: CpaInstanceHandle,
    service: sys::CpaAccelerationServiceType,
    get_descriptor: unsafe extern "C" fn(CpaInstanceHandle, *mut i32) -> CpaStatus,
) -> Option<OwnedFd> {
    let events = library.events.as_ref()?;
    // SAFETY: the instance is live, of that service, and idle; the descriptor stays open while it is copied.
    unsafe {
        check(events.cpaInstanceSetResponseMode(handle, service, sys::CPA_INST_RX_NOTIFY_BY_EVENT))?;
        let descriptor = query(|descriptor| get_descriptor(handle, descriptor)).filter(|&fd| fd >= 0)?;
        BorrowedFd::borrow_raw(descriptor).try_clone_to_owned().ok()
    }
}

fn asymmetric_features(can: &sys::CpaCyCapabilitiesInfo) -> Features {
    Features::from_flags(&[
        (Feature::Rsa, is(can.rsaSupported)),
        (Feature::Ecdsa, is(can.ecdsaSupported)),
        (Feature::NistCurves, is(can.ecSupported)),
        (Feature::X25519, is(can.ecEdMontSupported)),
    ])
}

fn symmetric_features(general: &sys::CpaCyCapabilitiesInfo, can: &sys::CpaCySymCapabilitiesInfo) -> Features {
    let both = |cipher: u32, hash: u32| can.ciphers[0] >> cipher & can.hashes[0] >> hash & 1 == 1;
    Features::from_flags(&[
        (Feature::AesGcm, both(sys::CPA_CY_SYM_CIPHER_AES_GCM, sys::CPA_CY_SYM_HASH_AES_GCM)),
        (Feature::ChaChaPoly, both(sys::CPA_CY_SYM_CIPHER_CHACHA, sys::CPA_CY_SYM_HASH_POLY)),
        (Feature::CbcSha1, both(sys::CPA_CY_SYM_CIPHER_AES_CBC, sys::CPA_CY_SYM_HASH_SHA1)),
        (Feature::CbcSha256, both(sys::CPA_CY_SYM_CIPHER_AES_CBC, sys::CPA_CY_SYM_HASH_SHA256)),
        (Feature::Prf, is(general.keySupported)),
        (Feature::Hkdf, is(general.hkdfSupported)),
    ])
}

fn describe(info: &sys::CpaInstanceInfo2, rings: Vec<Ring>, signal: Option<OwnedFd>, stop: Stop) -> Started {
    let text = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
    };
    let [bus, slot] = info.physInstId.busAddress.to_be_bytes();
    let address = format!("{bus:02x}:{:02x}.{}", slot >> 3, slot & 7);
    let is_served = |operation: &Operation| rings.iter().any(|ring| ring.features.serves(*operation));
    let description = Instance {
        name: text(&info.instName),
        part: text(&info.partName),
        library_version: text(&info.swVersion),
        numa_node: info.nodeAffinity,
        device: String::new(),
        address,
        operations: Operation::ALL.iter().copied().filter(is_served).collect(),
        event_mode: signal.is_some(),
    };
    Started {
        description,
        function: info.physInstId.acceleratorId,
        package: info.physInstId.packageId,
        rings,
        signal,
        stop,
    }
}

fn is(flag: sys::CpaBoolean) -> bool {
    flag != sys::CPA_FALSE
}
